/* driving.h: the forecast that drives a limited area, as a dataset. It is read from files, or made by a
 * checkpoint that runs alongside. */
#pragma once
#include "forecast/boundary.h"

/* `origin` is a checkpoint, which is loaded now, or forecast files, in which "{date}" stands for the start.
 * Of several forecasts in the files, a start takes the latest that does not start later. Returns NULL after
 * an error, and for an origin of NULL. `hold_forcings` is for a checkpoint. */
const tl_driving *tl_driving_new(tl_ctx *ctx, const tl_job *driven, const char *origin, bool hold_forcings);

/* The origin of a boundary, as files and reports state it. */
static inline const char *tl_driving_name(const char *origin)
{
    return origin ? origin : "analyses";
}
