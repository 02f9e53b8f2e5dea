/* conventions.h: where a recipe asks for it, a graph's edges are scaled and its points are weighted as
 * anemoi-graphs would, in place of keeping the base's conventions. */
#pragma once
#include "dataset/cutout.h"
#include "graph/graph.h"
#include "recipe/settings.h"

typedef struct {
    const tl_cutout *grid;
    tl_graph *graph;
    bool reused; /* it is the base's own */
} tl_conventions_target;

/* Applies edges.length_norm, edges.direction_norm and loss.area_weights, and settles a loss_share of "auto".
 */
void tl_conventions_apply(tl_ctx *ctx, const tl_recipe *recipe, tl_domain_recipe *domain,
                          tl_conventions_target target);
