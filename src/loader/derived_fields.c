#include "loader/derived_fields.h"

#include "checks/typical.h"
#include "dataset/derived/derived.h"
#include "dataset/estimate.h"
#include "dataset/variable_map.h"

/* Some files call a vertical velocity in m/s w. It answers to that name only for a model that has it so. */
static bool is_other_velocity(tl_ctx *ctx, const tl_field *field, const tl_variable *variable)
{
    tl_conversion unused;
    return tl_after(field->name, "wz_") && tl_after(variable->name, "w_") &&
           !tl_units_convert(ctx, variable->meaning.units, "m s-1", "", &unused);
}

json_t *tl_derived_fields_lacking(tl_ctx *ctx, const tl_dataset *dataset, const tl_variables *variables,
                                  const json_t *may_lack, bool global)
{
    json_t *names = tl_json_own(ctx, json_array());
    for (int i = 0; tl_ok(ctx) && i < variables->count; i++) {
        const tl_variable *variable = &variables->items[i];
        int field = tl_variable_map_find_field(dataset, variable);
        bool is_there = field >= 0 && !is_other_velocity(ctx, &dataset->fields[field], variable);
        bool is_optional = global ? variable->regional : tl_json_has(may_lack, variable->name);
        if (is_there || is_optional || tl_forcing_named(variable->name))
            continue;

        json_array_append_new(names, json_string(variable->name));
        if (variable->former_name)
            json_array_append_new(names, json_string(variable->former_name));
    }
    return names;
}

void tl_derived_fields_add(tl_ctx *ctx, const tl_dataset *dataset, const json_t *names)
{
    if (!tl_ok(ctx))
        return;
    size_t first = dataset->n_fields;
    tl_derived_add(ctx, dataset, names);
    if (dataset->n_fields == first)
        return;
    tl_estimate_statistics(ctx, dataset, first);
    tl_typical_measure_from(ctx, dataset, first);
}

void tl_derived_fields_complete(tl_ctx *ctx, const tl_dataset *dataset, const tl_variables *variables)
{
    tl_derived_fields_add(ctx, dataset, tl_derived_fields_lacking(ctx, dataset, variables, NULL, false));
}
