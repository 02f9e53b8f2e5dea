/* verify.h: forecast models against analyses, beside persistence and climatology. docs/verify.md has the
 * methods. */
#pragma once
#include "verify/request.h"
#include "verify/scoring.h"

extern const tl_scoring tl_forecast_scoring;

/* Writes the report and the scores, and returns the scores. All ranks call this, and all but rank 0 get NULL.
 */
json_t *tl_verify_forecasts(tl_ctx *ctx, const tl_verify_request *request);
