/* on_grid.h: scores the models, persistence and climatology at the points of the analyses. */
#pragma once
#include "verify/forecast/fields.h"
#include "verify/forecast/sections.h"

/* The models must have analyses. The sink refers to all three arguments, and notes in the systems which are
 * interpolated. */
tl_field_sink tl_on_grid_sink(tl_ctx *ctx, const tl_accumulator *accumulator,
                              const tl_verified_models *models, const tl_diagnostics *diagnostics);
