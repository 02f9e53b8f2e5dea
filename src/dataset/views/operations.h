/* operations.h: Anemoi's operations on one dataset. Each takes the value of its key in a definition, and
 * returns a new view, which is not to be used after an error. */
#pragma once
#include "dataset/views/view.h"

/* Returns the value as a list: itself if it is one, and otherwise a list of it alone. */
const json_t *tl_view_as_list(tl_ctx *ctx, const json_t *value);

/* dates.c. A view that is only described has no dates, so only its frequency can change. */

/* Either limit may be NULL. */
const tl_view *tl_view_between(tl_ctx *ctx, const tl_view *view, const json_t *start, const json_t *end);
const tl_view *tl_view_frequency(tl_ctx *ctx, const tl_view *view, const json_t *frequency);
const tl_view *tl_view_set_missing_dates(tl_ctx *ctx, const tl_view *view, const json_t *dates);

/* variables.c */

const tl_view *tl_view_select(tl_ctx *ctx, const tl_view *view, const json_t *names);
const tl_view *tl_view_drop(tl_ctx *ctx, const tl_view *view, const json_t *names);
const tl_view *tl_view_reorder(tl_ctx *ctx, const tl_view *view, const json_t *order);
const tl_view *tl_view_rename(tl_ctx *ctx, const tl_view *view, const json_t *new_names);
const tl_view *tl_view_rescale(tl_ctx *ctx, const tl_view *view, const json_t *rescalings);
/* These take the statistics of values and of tendencies from another view, or only those of tendencies. */
const tl_view *tl_view_statistics(tl_ctx *ctx, const tl_view *view, const tl_view *other);
const tl_view *tl_view_tendencies(tl_ctx *ctx, const tl_view *view, const tl_view *other);

/* points.c */

const tl_view *tl_view_mask(tl_ctx *ctx, const tl_view *view, const json_t *path);
const tl_view *tl_view_trim_edge(tl_ctx *ctx, const tl_view *view, const json_t *edge);
const tl_view *tl_view_thinning(tl_ctx *ctx, const tl_view *view, const json_t *stride);
const tl_view *tl_view_area(tl_ctx *ctx, const tl_view *view, const json_t *limits);
/* Keeps the points in the bounding box of another view. */
const tl_view *tl_view_area_of(tl_ctx *ctx, const tl_view *view, const tl_view *other);
