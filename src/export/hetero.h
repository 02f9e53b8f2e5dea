/* hetero.h: a graph as anemoi-graphs keeps it, in PyTorch Geometric's HeteroData. */
#pragma once
#include "formats/pickle_objects.h"
#include "graph/graph.h"
#include "recipe/recipe.h"

typedef struct {
    tl_graph graph;
    bool turned[TL_STAGES]; /* its directions were those of anemoi-graphs before 0.8, and are now today's */
    tl_object *object, *edge_index[TL_STAGES];
} tl_hetero;

/* The names of a truncation's nodes, and of its weights. */
#define TL_COARSE "truncation"
#define TL_COARSE_WEIGHT "gauss_weight"
/* The key of one way's edges. */
tl_object *tl_way_key(tl_ctx *ctx, int way);

/* The recipe says how the graph was built; with `foreign`, tlkit cannot build it. The truncation is the
 * spec's, or 0 to leave it out. Borrows the graph's arrays.
 */
tl_hetero *tl_hetero_new(tl_ctx *ctx, const tl_graph *graph, const tl_recipe *recipe, bool foreign,
                         int truncation);
/* Turns columns 1 and 2 of a matrix as the directions were turned. `squares`: they are second moments. */
void tl_turn_columns(float *values, size_t rows, size_t width, bool squares);
