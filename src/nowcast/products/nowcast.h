/* nowcast.h: one nowcast, from the latest frames to its file, picture and animation. docs/nowcast-products.md
 * describes it. */
#pragma once
#include "nowcast/products/context.h"
#include "nowcast/products/outputs.h"
#include "nowcast/sampler.h"
#include "train/stop.h"

/* The texts are the options as they were typed, and NULL where they were not given. */
typedef struct {
    tl_nowcast_outputs outputs;
    const char *date, *event, *thresholds;
    int members;
    tl_sampling sampling; /* a target that follows from the context is filled in later */
    /* Unless this is NaN, the target is the anticipated intensity plus so many standard deviations. */
    double sigmas;
    tl_overwrite *overwrite;
    json_t *attributes;  /* more of them for the file and the result; or NULL */
    const tl_stop *stop; /* makes the nowcast fail between two members; or NULL */
} tl_nowcast_request;

/* Returns what tl-nowcast --json prints, or NULL after an error. */
json_t *tl_nowcast(tl_ctx *ctx, const tl_nowcaster *nowcaster, tl_nowcast_request request);

/* Its two halves, for a caller that makes many nowcasts. The first is called once. */
void tl_nowcast_protect_inputs(tl_ctx *ctx, const tl_nowcaster *nowcaster, tl_overwrite *overwrite);
json_t *tl_nowcast_from(tl_ctx *ctx, const tl_nowcast_context *context, tl_nowcast_request request);
