/* new_graph.h: a domain's graph, built as the recipe asks, with the mesh levels that it leaves open chosen.
 */
#pragma once
#include "dataset/cutout.h"
#include "graph/graph.h"
#include "recipe/recipe.h"

typedef struct {
    tl_recipe *recipe;
    const json_t *settings;   /* the user's own */
    tl_domain_recipe *domain; /* one of the recipe's */
    const tl_cutout *grid;
    const tl_graph *like; /* the base's graph, else the first domain's, else NULL; it sets the edge features'
                             convention */
    bool has_base;
    bool transformer;                /* the processor attends in a window, and needs no edges */
    bool gnn_mappers, gnn_processor; /* those stages of the base are a GNN's */
} tl_new_graph_request;

/* The setting that asks for the edges of Anemoi's builders in place of the base's kept ones, or NULL. */
const char *tl_new_graph_plain_key(const tl_recipe *recipe, const json_t *settings);
/* Writes the levels and the margin that it chooses into the recipe. NULL after an error. */
tl_graph *tl_new_graph(tl_ctx *ctx, const tl_new_graph_request *r);
