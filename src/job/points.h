/* points.h: the points of a domain, and whether a graph has them. */
#pragma once
#include "dataset/cutout.h"
#include "graph/graph.h"
#include "recipe/recipe.h"

typedef struct {
    const tl_cutout *grid;
    const int32_t *match; /* for each point, the same point of the known graph; NULL unless all pair off */
} tl_points;

/* Thins and cuts out, and settles min_distance_km. `regional` and `known` may be NULL. With `same_cutout`,
 * global points at the region's border are kept or left out as in the known graph.  */
tl_points tl_points_new(tl_ctx *ctx, tl_domain_recipe *domain, const tl_dataset *global,
                        const tl_dataset *regional, const tl_graph *known, bool same_cutout);
/* For each point of the grid, the same point of the graph. NULL unless all pair off, region with region. */
const int32_t *tl_points_pair_off(tl_ctx *ctx, const tl_cutout *grid, const tl_graph *graph);
/* The graph's points in degrees, as a grid that has no datasets and whose parts are empty. */
tl_cutout *tl_points_of_graph(tl_ctx *ctx, const tl_graph *graph);
/* Fails unless the dataset has points all around the globe, as it would not if it were a regional one. */
void tl_points_check_global(tl_ctx *ctx, const tl_dataset *global);
/* The same as a question. */
bool tl_points_cover_globe(tl_ctx *ctx, const tl_dataset *dataset);
