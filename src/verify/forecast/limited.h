/* limited.h: what models that do not cover the globe change about a verification. */
#pragma once
#include "verify/forecast/model.h"
#include "verify/systems.h"

/* Gives the systems of limited-area checkpoints the origin of their boundary, and warns if that is of
 * analyses. models: [model of the systems]. */
void tl_limited_note_boundaries(tl_ctx *ctx, const tl_verify_request *request,
                                const tl_verified_model *models, tl_systems *systems);
/* The grid, with an output mask of the points that all models forecast. If those are all, the grid itself. */
const tl_cutout *tl_limited_scored_grid(tl_ctx *ctx, const tl_cutout *grid, const tl_verified_model *models,
                                        int count);
