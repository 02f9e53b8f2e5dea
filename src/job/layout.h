/* layout.h: the points and the graph of each domain that a recipe asks for. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "dataset/cutout.h"
#include "recipe/recipe.h"

typedef struct {
    const tl_cutout *grid;
    tl_graph *graph;            /* those of all domains are one array */
    size_t origin;              /* the index of the base's graph of the same name, else of the nearest */
    bool reused;                /* it is that graph, perhaps with its points in another order */
    const char *cannot_rebuild; /* why tlkit could not build such a graph itself, or NULL */
} tl_layout;

/* Gets a domain's points before a graph is built for them, and may fail to prevent that. */
typedef struct {
    void (*check)(tl_ctx *ctx, const tl_cutout *grid, const void *payload); /* may be NULL */
    const void *payload;
} tl_before_building;

/* Returns one for each domain of a recipe whose datasets are found (inherit.h). Replaces the recipe's
 * "auto" settings with what it chose. `settings` are the user's own; `base` may be NULL. With `own_graph`,
 * anything but the base's graph is an error. */
tl_layout *tl_layouts_new(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings, const tl_checkpoint *base,
                          bool own_graph, tl_before_building before_building);
/* A few lines on the points and on the graph. */
void tl_layout_note(tl_ctx *ctx, const tl_recipe *recipe, const tl_domain_recipe *domain,
                    const tl_layout *layout);
/* The index of the file's graph that has this domain's name, else of the one whose region is nearest to the
 * place. Either may be NULL. */
size_t tl_layout_nearest_graph(const tl_checkpoint *file, const char *domain, const tl_vec *place);
