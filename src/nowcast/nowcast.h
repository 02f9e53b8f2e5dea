/* nowcast.h: one nowcast, from the latest frames to its file and picture. docs/nowcast-products.md describes
 * it. */
#pragma once
#include "formats/overwrite.h"
#include "nowcast/nowcaster.h"

/* Texts are as typed, and NULL if they are not given. */
typedef struct {
    const char *output, *picture, *date, *event, *thresholds;
    int members;
    tl_sampling sampling;
    double sigmas; /* above the anticipated intensity, where that sets the target; else NaN */
    tl_overwrite *overwrite;
} tl_nowcast_request;

/* Of a constraint, it fills in the target that the context gives. */
json_t *tl_nowcast(tl_ctx *ctx, const tl_nowcaster *nowcaster, tl_nowcast_request request);
