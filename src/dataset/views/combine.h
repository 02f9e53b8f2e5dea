/* combine.h: Anemoi's ways to make one dataset of several. The result is not to be used after an error. */
#pragma once
#include "dataset/views/parts.h"

/* Along the variables. A later part overrides the variables of an earlier one that have the same name. */
const tl_view *tl_combine_join(tl_ctx *ctx, const tl_combination *c);
/* Along the dates: one part after another, or interleaved. */
const tl_view *tl_combine_concat(tl_ctx *ctx, const tl_combination *c);
const tl_view *tl_combine_merge(tl_ctx *ctx, const tl_combination *c);
/* A plain list is a join if all parts have the same first and last date, and otherwise a concatenation. */
const tl_view *tl_combine_list(tl_ctx *ctx, const tl_combination *c);
/* Along the members. */
const tl_view *tl_combine_ensemble(tl_ctx *ctx, const tl_combination *c);
/* Along the points: all of them, or without those that an earlier part covers. */
const tl_view *tl_combine_grids(tl_ctx *ctx, const tl_combination *c);
const tl_view *tl_combine_cutout(tl_ctx *ctx, const tl_combination *c);

/* The view with missing dates in its gaps, so that its dates are evenly spaced. */
const tl_view *tl_combine_fill_gaps(tl_ctx *ctx, const tl_view *view);
