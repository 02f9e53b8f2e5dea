#include "job/lacking.h"

#include "checkpoint/data_record.h"
#include "dataset/variable_map.h"
#include "loader/derived_fields.h"

/* Whether a dataset has a field for a new variable. A height does for a geopotential only if the variable can
 * get its statistics from an earlier dataset. */
static bool is_given(const tl_dataset *const *datasets, size_t index, const char *name)
{
    bool is_anywhere = false;
    for (size_t d = 0; d <= index; d++)
        is_anywhere |= datasets[d] && tl_dataset_field(datasets[d], name) >= 0;
    return is_anywhere && tl_variable_map_find_field(datasets[index], &(tl_variable){.name = name}) >= 0;
}

void tl_lacking_derive(tl_ctx *ctx, const tl_recipe *recipe, const tl_dataset *const *datasets, size_t count,
                       const tl_variables *variables, const json_t *added)
{
    for (size_t d = 0; d < count; d++) {
        /* A limited area with a rim has its region in the globe's place too. */
        if (!datasets[d] || (d == 0 && count > 1 && datasets[0] == datasets[1]))
            continue;
        const json_t *may_lack = d > 0 ? recipe->domains[d - 1].may_lack : NULL;
        json_t *names = tl_derived_fields_lacking(ctx, datasets[d], variables, may_lack, d == 0);
        for (size_t i = 0; i < json_array_size(added); i++) {
            const char *name = json_string_value(json_array_get(added, i));
            if (!tl_json_has(may_lack, name) && !tl_forcing_named(name) && !is_given(datasets, d, name))
                json_array_append(names, json_array_get(added, i));
        }
        tl_derived_fields_add(ctx, datasets[d], names);
    }
}

/* `read` has the fields that the run has on record. A checkpoint without one is older than the tables. */
static const char *name_in_run(const tl_checkpoint *base, const json_t *may_lack, int part,
                               const json_t *read, const tl_field *field)
{
    const tl_variables *variables = &base->config->variables;
    int v = tl_variables_find(variables, field->name);
    bool was_masked =
        v >= 0 && (part == TL_GLOBE ? variables->items[v].regional : tl_json_has(may_lack, field->name));
    const char *former = was_masked ? json_string_value(json_array_get(field->former_names, 0)) : NULL;
    for (int i = 0; i < variables->count; i++)
        if (tl_json_has(field->former_names, variables->items[i].name) && (v < 0 || was_masked))
            former = variables->items[i].name;
    return former && !json_object_get(read, field->name) ? former : field->name;
}

void tl_lacking_keep_former_names(tl_ctx *ctx, const tl_checkpoint *base, size_t graph, const tl_cutout *grid,
                                  const json_t *may_lack)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_data_record *record = NULL;
    for (int part = 0; base->file && part < TL_PARTS; part++) {
        const tl_dataset *dataset = grid->parts[part].dataset;
        for (size_t f = 0; dataset && f < dataset->n_fields; f++) {
            tl_field *field = &dataset->fields[f];
            if (json_array_size(field->former_names) == 0)
                continue;
            record = record ? record : tl_data_record_read(ctx, base, graph);
            const json_t *read = record ? tl_json_at(record->parts[part], "fields") : NULL;
            field->name = name_in_run(base, may_lack, part, read, field);
        }
    }
    tl_scope_close(ctx, scope);
}
