#include "loader/stated_dataset.h"

#include "base/text.h"
#include "checks/typical.h"
#include "dataset/variable_map.h"

#include <stdlib.h>
#include <strings.h>

static void state_units(tl_ctx *ctx, const char *key, tl_field *field, const char *units)
{
    field->statement = units;
    if (*units != 'x') {
        field->meaning.units = units;
        return;
    }

    char *end;
    double factor = strtod(units + 1, &end);
    if (*end || !isfinite(factor) || factor == 0)
        tl_fail_usage(ctx, "%s is '%s'; give units such as knot, or a factor such as x1000", key, units);
    /* The product is in the model's units, whatever those are. */
    field->meaning.units = "";
    tl_field_rescale(field, (tl_conversion){factor, 0});
}

/* The entry for the field itself or else for its parameter; or NULL. */
static const char *entry_for(tl_ctx *ctx, const tl_dataset *dataset, const json_t *units, int field)
{
    const char *name, *found = NULL, *parameter = tl_parameter_of(ctx, dataset->fields[field].name, NULL);
    json_t *value;
    json_object_foreach ((json_t *)units, name, value) {
        int named = tl_dataset_field(dataset, name);
        if (named == field)
            return name;
        found = named < 0 && strcasecmp(name, parameter) == 0 ? name : found;
    }
    return found;
}

static void state_all_units(tl_ctx *ctx, const tl_dataset *dataset, tl_statement statement)
{
    json_t *unused = tl_json_own(ctx, json_copy((json_t *)statement.units));
    for (size_t f = 0; f < dataset->n_fields; f++) {
        const char *name = entry_for(ctx, dataset, statement.units, (int)f);
        if (!name)
            continue;
        state_units(ctx, tl_format(ctx, "%s.%s", statement.key, name), &dataset->fields[f],
                    tl_trim(ctx, json_string_value(json_object_get(statement.units, name))));
        json_object_del(unused, name);
    }

    const char *name = json_object_iter_key(json_object_iter(unused));
    if (name)
        tl_fail_usage(ctx, "%s.%s names a variable that %s does not have; correct it, or set it to null",
                      statement.key, name, dataset->path);
}

const tl_dataset *tl_dataset_open_stated(tl_ctx *ctx, const char *path, tl_statement statement)
{
    const tl_dataset *dataset = tl_ok(ctx) ? tl_dataset_open(ctx, path) : NULL;
    if (!dataset || !tl_ok(ctx))
        return NULL;
    if (!dataset->described)
        state_all_units(ctx, dataset, statement);
    for (tl_field *field = dataset->fields; field < dataset->fields + dataset->n_fields; field++)
        if (statement.period > 0 && (field->unstated || tl_has_period(field->name, field->meaning)))
            field->meaning.period = statement.period;
    tl_typical_measure(ctx, dataset);
    return tl_ok(ctx) ? dataset : NULL;
}
