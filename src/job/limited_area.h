/* limited_area.h: the points of a limited-area model. graph/limited.h has its graph. */
#pragma once
#include "job/points.h"

/* For a domain with a rim: the inner points of its dataset are the region, and the rim takes the place of the
 * globe. NULL after an error. */
const tl_cutout *tl_limited_area_with_rim(tl_ctx *ctx, const tl_domain_recipe *domain,
                                          const tl_dataset *regional);
/* A limited-area graph has only some of the points around its region. This takes just those from the grid's
 * datasets. With `fewer_regional`, the graph may lack regional points too. If the datasets do not have all of
 * the graph's points, it returns the grid as it is, without a match. */
tl_points tl_limited_area_points(tl_ctx *ctx, const tl_cutout *grid, const tl_graph *graph,
                                 bool fewer_regional);
/* A copy of the grid that knows the graph's output mask, or without one the grid itself. */
const tl_cutout *tl_limited_area_mark(tl_ctx *ctx, const tl_cutout *grid, const tl_graph *graph);
/* Drops inherited settings of a limited area that the user's own have outdated, and refuses those that need a
 * limited area and have none. Returns whether any domain needs the global dataset. */
bool tl_limited_area_settle(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings, bool base_is_limited,
                            bool own_graph);
