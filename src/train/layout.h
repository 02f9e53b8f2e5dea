/* layout.h: the points and the graph that a recipe asks for. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "data/grid.h"
#include "train/recipe.h"

typedef struct {
    const tl_grid *grid;
    tl_graph *graph;
    bool reused;                /* it is the base's graph, perhaps with its points in another order */
    const char *cannot_rebuild; /* as in a checkpoint; or NULL */
} tl_layout;

/* Replaces the recipe's "auto" settings with what it chose. `settings` are the user's own; `base` may be
 * NULL. With `own_graph`, anything but the base's graph is an error. */
tl_layout tl_layout_new(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings, const tl_checkpoint *base,
                        bool own_graph);
