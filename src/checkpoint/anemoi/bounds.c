/* The boundings of Anemoi's outputs. settings.c lists their classes. */
#include "base/text.h"
#include "checkpoint/anemoi/import.h"

/* Before anemoi-models 0.9 the minima of a NormalizedReluBounding are no buffer, but follow from the
 * statistics. Anemoi itself fails on the other two normalisers that it names. */
static double normalised_minimum(tl_ctx *ctx, const tl_import *import, const json_t *bound, size_t index)
{
    const char *variable = json_string_value(json_array_get(tl_json_at(bound, "variables"), index));
    const json_t *minimum = json_array_get(tl_json_at(bound, "min_val"), index),
                 *method = json_array_get(tl_json_at(bound, "normalizer"), index);
    bool centred = tl_json_has(method, "mean-std");
    if (!variable || !json_is_number(minimum) || (!centred && !tl_json_has(method, "std")))
        return NAN;

    double centre = centred ? tl_import_statistic(ctx, import, "mean", variable) : 0;
    return (json_number_value(minimum) - centre) / tl_import_statistic(ctx, import, "stdev", variable);
}

/* Each variable becomes a bound of its own. `minima` is the buffer, or NULL. */
static void describe_normalised(tl_ctx *ctx, const tl_import *import, const json_t *bound,
                                const json_t *minima, json_t *list)
{
    const json_t *names = tl_json_at(bound, "variables");
    const char *class = tl_import_class(bound);
    tl_check(ctx, !minima || json_array_size(minima) == json_array_size(names),
             "its %s has not one minimum for each variable", class);

    for (size_t i = 0; tl_ok(ctx) && i < json_array_size(names); i++) {
        tl_scope scope = tl_scope_open(ctx);
        double minimum =
            minima ? json_number_value(json_array_get(minima, i)) : normalised_minimum(ctx, import, bound, i);
        json_t *name = tl_json_own(ctx, json_pack("[O]", json_array_get(names, i)));
        if (tl_require(ctx, isfinite(minimum),
                       "its %s has a minimum that its statistics do not give; use a model whose normalizer "
                       "there is mean-std or std",
                       class))
            json_array_append_new(list, tl_bound_json(name, minimum, INFINITY, strstr(class, "Leaky"), NULL));
        tl_scope_close(ctx, scope);
    }
}

json_t *tl_import_bounds(tl_ctx *ctx, const tl_import *import)
{
    const json_t *bounds = tl_import_setting(import, import->config, "model.bounding");
    json_t *list = tl_json_own(ctx, json_array());
    tl_check(ctx, json_object_size(bounds) == 0, "its model.bounding is not a list");

    for (size_t i = 0; tl_ok(ctx) && i < json_array_size(bounds); i++) {
        const json_t *bound = json_array_get(bounds, i);
        const char *class = tl_import_class(bound),
                   *total = strstr(class, "Fraction") ? tl_json_string(bound, "total_var", "") : NULL;
        json_t *names = tl_json_at(bound, "variables");
        bool leaky = strstr(class, "Leaky");
        if (strstr(class, "Normalized"))
            describe_normalised(ctx, import, bound, json_object_get(import->minima, tl_format(ctx, "%zu", i)),
                                list);
        else if (strstr(class, "Relu"))
            json_array_append_new(list, tl_bound_json(names, 0, INFINITY, leaky, NULL));
        else
            json_array_append_new(list, tl_bound_json(names, tl_json_number(bound, "min_val", NAN),
                                                      tl_json_number(bound, "max_val", NAN), leaky, total));
    }
    return list;
}
