/* post.h: what a model does to its outputs in a forecast, and not in training. These are Anemoi's
 * post-processors. rollout/post.h runs them. */
#pragma once
#include "base/json.h"
#include "dataset/variable.h"

/* Where a post-processor acts. */
typedef enum {
    TL_POST_EVERYWHERE,    /* it clamps its outputs */
    TL_POST_WHERE_ZERO,    /* it sets them where its condition is zero */
    TL_POST_WHERE_MISSING, /* it makes them missing where its condition is */
    TL_POST_PLACES
} tl_post_place;

/* The range into which an output is brought. The ends may be infinite, and are equal for a value that is set.
 */
typedef struct {
    const char *name;
    double low, high;
} tl_post_range;

typedef struct {
    tl_post_place place;
    const char *condition; /* the name of an output; NULL for one that acts everywhere */
    tl_post_range *ranges;
    size_t count;
    bool physical; /* its numbers, and its zero, are in physical units and not in normalised ones */
    bool
        sees_holes; /* it runs once the imputers have made outputs missing, and what is missing is not zero */
} tl_post_processor;

/* In the order in which they run. */
typedef struct {
    tl_post_processor *items;
    size_t count;
} tl_post_processors;

/* Anemoi's names for some ranges. The first returns NULL for any other range, and the second false for any
 * other name. */
const char *tl_post_clamp_name(tl_post_range range);
bool tl_post_clamp_named(const char *name, tl_post_range *range);

/* Fails unless all that they name are outputs. */
void tl_post_check(tl_ctx *ctx, tl_post_processors post, const tl_variables *variables);
/* From and to the list in a model's description. The second returns a new reference. */
tl_post_processors tl_post_parse(tl_ctx *ctx, const json_t *list);
json_t *tl_post_json(tl_post_processors post);
