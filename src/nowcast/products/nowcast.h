/* nowcast.h: one nowcast, from the latest frames to its file and picture. docs/nowcast-products.md describes
 * it. */
#pragma once
#include "formats/overwrite.h"
#include "nowcast/sampler.h"

/* The texts are the options as they were typed, and NULL where they were not given. */
typedef struct {
    const char *output, *picture, *date, *event, *thresholds;
    int members;
    tl_sampling sampling; /* a target that follows from the context is filled in later */
    /* Unless this is NaN, the target is the anticipated intensity plus so many standard deviations. */
    double sigmas;
    tl_overwrite *overwrite;
} tl_nowcast_request;

/* Returns what tl-nowcast --json prints, or NULL after an error. */
json_t *tl_nowcast(tl_ctx *ctx, const tl_nowcaster *nowcaster, tl_nowcast_request request);
