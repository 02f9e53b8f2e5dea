/* hetero.h: a graph as anemoi-graphs keeps it, in PyTorch Geometric's HeteroData. */
#pragma once
#include "formats/pickle_objects.h"
#include "graph/graph.h"
#include "recipe/recipe.h"

typedef struct {
    tl_graph graph;
    bool turned[TL_STAGES]; /* its directions were those of anemoi-graphs before 0.8, and are now today's */
    tl_object *object, *edge_index[TL_STAGES];
    json_t *attributes[TL_STAGES]; /* the names of the edges' attributes, in the order of their features */
} tl_hetero;

/* The names of a truncation's nodes, and of its weights. */
#define TL_COARSE "truncation"
#define TL_COARSE_WEIGHT "gauss_weight"
/* The name of the nodes from which a noise matrix starts. Its weights have the name of a truncation's. */
#define TL_NOISE_NODES "noise"

/* The key of the edges between two sets of nodes. */
tl_object *tl_hetero_key(tl_ctx *ctx, const char *from, const char *to);
/* Anemoi's TruncatedConnection along the edges from data to TL_COARSE, and from there to the nodes `end`. */
tl_object *tl_hetero_connection(tl_ctx *ctx, tl_object *graph, const char *end);
/* The same on a graph of its own, for any two matrices between three sets of nodes with these sizes. */
tl_object *tl_hetero_chain(tl_ctx *ctx, const tl_edges ways[TL_WAYS], const size_t sizes[3]);

typedef struct {
    const tl_recipe *recipe;      /* says how the graph was built, */
    bool cannot_rebuild;          /* unless tlkit cannot build such a graph */
    const tl_model_config *model; /* NULL leaves out the truncation and the noise matrix */
} tl_hetero_origin;

/* Borrows the graph's arrays. */
tl_hetero *tl_hetero_new(tl_ctx *ctx, const tl_graph *graph, tl_hetero_origin origin);

/* Squares, such as AdamW's second moments, change their places in a turn but not their signs. */
typedef enum { TL_SIGNED_VALUES, TL_SQUARED_VALUES } tl_hetero_values;

/* Turns columns 1 and 2 of a matrix by a quarter, as the directions of the edges were turned. */
void tl_hetero_turn_columns(float *values, size_t rows, size_t width, tl_hetero_values kind);
