/* verify.h: nowcasters against radar, beside persistence, extrapolation and no rain. This only supplies the
 * cases; src/verify scores them and writes the results. docs/verify.md has the methods. */
#pragma once
#include "nowcast/sampler.h"
#include "verify/request.h"
#include "verify/scoring.h"

extern const tl_scoring tl_nowcast_scoring;

/* Writes the report and the scores, and returns the scores. All ranks call this, and all but rank 0 get NULL.
 */
json_t *tl_verify_nowcasts(tl_ctx *ctx, const tl_verify_request *request, tl_sampling sampling);
