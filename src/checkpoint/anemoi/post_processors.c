/* Anemoi's post-processors. They act when its processors are undone, which goes from the last to the first.
 */
#include "base/text.h"
#include "checkpoint/anemoi/processors.h"

#include <stdlib.h>

/* Where a post-processor stands among the others. */
typedef struct {
    const tl_import *import;
    const char *name, *class;
    const json_t *methods;
    bool physical;
} place;

static double number_of(tl_ctx *ctx, place at, const char *method)
{
    char *end;
    double number = strtod(method, &end);
    tl_check(ctx, end != method && !*end && isfinite(number),
             "its data.processors.%s has the method '%.100s', which is no number", at.name, method);
    return number;
}

/* The threshold is stated in physical units, with the method by which it is to be normalised. */
static double normalised_threshold(tl_ctx *ctx, place at, const char *method, const char *variable)
{
    const char *normaliser = tl_json_string(at.methods, "normalizer", "none");
    double threshold = number_of(ctx, at, method);
    if (tl_equal(normaliser, "none"))
        return threshold;

    if (at.physical)
        tl_processors_require_own_statistics(ctx, at.import, at.name, variable);
    return tl_import_normalised(ctx, at.import, normaliser, variable, threshold);
}

static tl_post_range range_of(tl_ctx *ctx, place at, const char *method, const char *variable)
{
    tl_post_range range = {.name = variable, .low = -INFINITY, .high = INFINITY};
    if (tl_equal(at.class, "Postprocessor"))
        tl_check(ctx, tl_post_clamp_named(method, &range),
                 "its data.processors.%s has the method '%.100s', which tlkit does not know", at.name,
                 method);
    else if (tl_equal(at.class, "NormalizedReluPostprocessor"))
        range.low = normalised_threshold(ctx, at, method, variable);
    else if (tl_equal(at.class, "ConditionalZeroPostprocessor"))
        range.low = range.high = number_of(ctx, at, method);
    return range;
}

static tl_post_processor read_one(tl_ctx *ctx, place at, const tl_variable *variables, size_t count)
{
    tl_post_processor p = {.ranges = TL_NEW(ctx, tl_post_range, count), .physical = at.physical};
    if (tl_after(at.class, "Conditional")) {
        p.place =
            tl_equal(at.class, "ConditionalZeroPostprocessor") ? TL_POST_WHERE_ZERO : TL_POST_WHERE_MISSING;
        p.condition = tl_json_string(at.methods, "remap", "nothing");
    }
    for (size_t v = 0; tl_ok(ctx) && v < count; v++) {
        const char *method = tl_processors_method(ctx, at.methods, variables[v].name);
        if (!tl_equal(method, "none"))
            p.ranges[p.count++] = range_of(ctx, at, method, variables[v].name);
    }
    return p;
}

static bool makes_holes(tl_ctx *ctx, place at, const tl_variable *variables, size_t count)
{
    for (size_t v = 0; tl_among(at.class, TL_STATIC_IMPUTERS) && v < count; v++)
        if (variables[v].role == TL_PROGNOSTIC &&
            !tl_equal(tl_processors_method(ctx, at.methods, variables[v].name), "none"))
            return true;
    return false;
}

tl_post_processors tl_processors_read_post(tl_ctx *ctx, const tl_import *import, tl_processor_list list,
                                           const tl_variable *variables, size_t count)
{
    tl_post_processors post = {.items = TL_NEW(ctx, tl_post_processor, list.count)};
    bool physical = false, has_holes = false;
    const char *has_seen_holes = NULL; /* a conditional post-processor that has run after an imputer */
    for (size_t i = list.count; tl_ok(ctx) && i > 0; i--) {
        const tl_processor *processor = &list.items[i - 1];
        place at = {import, processor->name, processor->class, processor->methods, physical};
        physical |= tl_equal(at.class, "InputNormalizer");
        if (makes_holes(ctx, at, variables, count)) {
            tl_check(
                ctx, !has_seen_holes,
                "its data.processors.%s stands between two imputers, which tlkit cannot reproduce; use a "
                "model that lists it before or after both",
                has_seen_holes ? has_seen_holes : "");
            has_holes = true;
        }
        if (!tl_among(at.class, TL_POST_PROCESSORS))
            continue;

        tl_post_processor p = read_one(ctx, at, variables, count);
        p.sees_holes = has_holes;
        if (p.count == 0 || (p.place == TL_POST_WHERE_MISSING && !has_holes))
            continue;
        if (p.condition && has_holes)
            has_seen_holes = at.name;
        post.items[post.count++] = p;
    }
    return post;
}
