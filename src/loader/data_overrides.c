#include "loader/data_overrides.h"

#include "base/text.h"
#include "checks/typical.h"
#include "dataset/open.h"

#include <stdlib.h>
#include <strings.h>

/* `units` is a unit such as "knot", or a factor such as "x1000". */
static void override_field_units(tl_ctx *ctx, const char *key, tl_field *field, const char *units)
{
    field->units_override = units;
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
    tl_field_rescale(field, (tl_conversion){.scale = factor});
}

/* The key of `units` that names the field itself, or else its parameter. NULL if there is none. */
static const char *key_for(tl_ctx *ctx, const tl_dataset *dataset, const json_t *units, int field)
{
    const char *parameter = tl_parameter_of(ctx, dataset->fields[field].name, NULL);
    const char *name, *of_parameter = NULL;
    json_t *value;
    json_object_foreach ((json_t *)units, name, value) {
        int named = tl_dataset_field(dataset, name);
        if (named == field)
            return name;
        if (named < 0 && strcasecmp(name, parameter) == 0)
            of_parameter = name;
    }
    return of_parameter;
}

static void override_units(tl_ctx *ctx, const tl_dataset *dataset, tl_data_overrides overrides)
{
    json_t *unused = tl_json_own(ctx, json_copy((json_t *)overrides.units));
    for (size_t f = 0; f < dataset->n_fields; f++) {
        const char *name = key_for(ctx, dataset, overrides.units, (int)f);
        if (!name)
            continue;
        const char *units = tl_trim(ctx, json_string_value(json_object_get(overrides.units, name)));
        override_field_units(ctx, tl_format(ctx, "%s.%s", overrides.key, name), &dataset->fields[f], units);
        json_object_del(unused, name);
    }

    const char *unknown = json_object_iter_key(json_object_iter(unused));
    if (unknown)
        tl_fail_usage(ctx, "%s.%s names a variable that %s does not have; correct it, or set it to null",
                      overrides.key, unknown, dataset->path);
}

static void override_periods(const tl_dataset *dataset, int64_t period)
{
    for (tl_field *field = dataset->fields; field < dataset->fields + dataset->n_fields; field++)
        if (field->period_unknown || tl_meaning_has_period(field->name, field->meaning))
            field->meaning.period = period;
}

const tl_dataset *tl_data_overrides_open(tl_ctx *ctx, const char *path, tl_data_overrides overrides)
{
    const tl_dataset *dataset = tl_ok(ctx) ? tl_dataset_open(ctx, path) : NULL;
    if (!dataset)
        return NULL;

    if (!dataset->described)
        override_units(ctx, dataset, overrides);
    if (overrides.period > 0)
        override_periods(dataset, overrides.period);
    tl_typical_measure(ctx, dataset);
    return tl_ok(ctx) ? dataset : NULL;
}
