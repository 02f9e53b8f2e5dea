/* limited.h: what limited-area models change about a verification. */
#pragma once
#include "job/job.h"
#include "verify/systems.h"

/* Gives the systems of such models the origin of their boundary, and warns if that is of analyses. */
void tl_limited_note_boundaries(tl_ctx *ctx, const tl_verify_request *request, tl_job *const *jobs,
                                tl_systems *systems);
/* The grid, with an output mask of the points that all models forecast. Without a limited area, the grid
 * itself. */
const tl_cutout *tl_limited_scored_grid(tl_ctx *ctx, const tl_cutout *grid, tl_job *const *jobs, int count);
