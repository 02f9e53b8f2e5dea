#include "checkpoint/anemoi/bounds.h"

#include "base/text.h"
#include "checkpoint/anemoi/rules.h"

/* Export takes the first that fits. */
static const tl_bounding boundings[] = {
    {"ReluBounding", TL_ABOVE_ZERO, .leaky = false},
    {"LeakyReluBounding", TL_ABOVE_ZERO, .leaky = true},
    {"HardtanhBounding", TL_IN_INTERVAL, .leaky = false},
    {"LeakyHardtanhBounding", TL_IN_INTERVAL, .leaky = true},
    {"FractionBounding", TL_FRACTION, .leaky = false},
    {"LeakyFractionBounding", TL_FRACTION, .leaky = true},
    {"NormalizedReluBounding", TL_ABOVE_MINIMUM, .leaky = false},
    {"NormalizedLeakyReluBounding", TL_ABOVE_MINIMUM, .leaky = true},
    {"LeakyNormalizedReluBounding", TL_ABOVE_MINIMUM, .leaky = true},
};

const tl_bounding *tl_bounds_named(const char *class)
{
    for (size_t i = 0; i < TL_COUNT(boundings); i++)
        if (tl_equal(boundings[i].class, class))
            return &boundings[i];
    return NULL;
}

const tl_bounding *tl_bounds_like(const tl_named_bound *bound)
{
    bool is_open = isinf(bound->high);
    if (isinf(bound->low) || (is_open && bound->total))
        return NULL;

    tl_bounding_form form = bound->total ? TL_FRACTION : TL_IN_INTERVAL;
    if (is_open)
        form = bound->low == 0 ? TL_ABOVE_ZERO : TL_ABOVE_MINIMUM;
    for (size_t i = 0; i < TL_COUNT(boundings); i++)
        if (boundings[i].form == form && boundings[i].leaky == bound->leaky)
            return &boundings[i];
    return NULL;
}

const char *tl_bounds_classes(tl_ctx *ctx)
{
    const char *classes = "";
    for (size_t i = 0; i < TL_COUNT(boundings); i++)
        classes = tl_rule_add_word(ctx, classes, boundings[i].class);
    return classes;
}

/* Before anemoi-models 0.9 the minima of a NormalizedReluBounding are no buffer, but follow from the
 * statistics. Anemoi itself fails on the other two normalisers that it names. */
static double normalised_minimum(tl_ctx *ctx, const tl_import *import, const json_t *bound, size_t index)
{
    const char *variable = json_string_value(json_array_get(tl_json_at(bound, "variables"), index));
    const json_t *minimum = json_array_get(tl_json_at(bound, "min_val"), index),
                 *method = json_array_get(tl_json_at(bound, "normalizer"), index);
    if (!variable || !json_is_number(minimum) || !json_is_string(method) ||
        !tl_among(json_string_value(method), "mean-std std"))
        return NAN;
    return tl_import_normalised(ctx, import, json_string_value(method), variable, json_number_value(minimum));
}

/* Each variable of `whole` becomes a bound of its own. `minima` is Anemoi's buffer, or NULL. */
static void add_with_minima(tl_ctx *ctx, const tl_import *import, const json_t *settings,
                            const json_t *minima, tl_named_bound whole, tl_named_bounds *bounds)
{
    const char *class = tl_import_class(settings);
    tl_check(ctx, !minima || json_array_size(minima) == whole.count,
             "its %s has not one minimum for each variable", class);

    for (size_t i = 0; tl_ok(ctx) && i < whole.count; i++) {
        tl_scope scope = tl_scope_open(ctx);
        double minimum = minima ? json_number_value(json_array_get(minima, i))
                                : normalised_minimum(ctx, import, settings, i);
        tl_scope_close(ctx, scope);
        tl_check(ctx, isfinite(minimum),
                 "its %s has a minimum that its statistics do not give; use a model whose normalizer "
                 "there is mean-std or std",
                 class);

        tl_named_bound own = whole;
        own.names = whole.names + i;
        own.count = 1;
        own.low = minimum;
        tl_named_bounds_add(ctx, bounds, own);
    }
}

static tl_named_bound read_bound(tl_ctx *ctx, const json_t *settings, const tl_bounding *bounding)
{
    const json_t *names = tl_json_at(settings, "variables");
    tl_named_bound bound = {.names = TL_NEW(ctx, const char *, json_array_size(names)),
                            .count = json_array_size(names),
                            .low = 0,
                            .high = INFINITY,
                            .leaky = bounding->leaky};
    for (size_t i = 0; i < bound.count; i++)
        bound.names[i] = json_string_value(json_array_get(names, i));

    if (bounding->form == TL_IN_INTERVAL || bounding->form == TL_FRACTION) {
        bound.low = tl_json_number(settings, "min_val", -INFINITY);
        bound.high = tl_json_number(settings, "max_val", INFINITY);
    }
    if (bounding->form == TL_FRACTION)
        bound.total = tl_json_string(settings, "total_var", "");
    return bound;
}

tl_named_bounds tl_bounds_import(tl_ctx *ctx, const tl_import *import)
{
    const json_t *listed = tl_import_setting(import, import->config, "model.bounding");
    tl_check(ctx, json_object_size(listed) == 0, "its model.bounding is not a list");

    tl_named_bounds bounds = {0};
    for (size_t i = 0; tl_ok(ctx) && i < json_array_size(listed); i++) {
        const json_t *settings = json_array_get(listed, i);
        const tl_bounding *bounding = tl_bounds_named(tl_import_class(settings));
        if (!tl_require(ctx, bounding, "its model.bounding.%zu names no class", i))
            break;

        tl_named_bound bound = read_bound(ctx, settings, bounding);
        const json_t *minima = json_object_get(import->minima, tl_format(ctx, "%zu", i));
        if (bounding->form == TL_ABOVE_MINIMUM)
            add_with_minima(ctx, import, settings, minima, bound, &bounds);
        else
            tl_named_bounds_add(ctx, &bounds, bound);
    }
    return bounds;
}
