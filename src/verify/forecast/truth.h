/* truth.h: the points and the variables of the analyses that a verification scores against. */
#pragma once
#include "job/job.h"

/* The reference's own grid. If all checkpoints are global, the recipe may still give a region to score them
 * in. Without a reference, the grid is that of the recipe's datasets, which may be a region alone; it is NULL
 * if the recipe has none. */
const tl_cutout *tl_truth_grid(tl_ctx *ctx, const tl_job *reference, tl_recipe *recipe);
/* The fields of the grid's datasets that change with the weather, all as outputs. */
tl_variables tl_truth_variables(tl_ctx *ctx, const tl_cutout *grid);
/* Whether all datasets of the grid have the date. */
bool tl_truth_has_date(const tl_cutout *grid, int64_t time);
/* Whether the datasets can give the variable over this period, as far as they state their own. */
bool tl_truth_sums_to(const tl_cutout *grid, const tl_variable *variable, int64_t period);
