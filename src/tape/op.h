/* op.h: the operations that a model's equations are written in. Each records itself on the tape of its
 * inputs, and brings its own backward. They borrow the weights that they are given.
 *
 * A linear layer takes in a layer norm or a GELU before it, and a sum after it, and runs them in one pass.
 * If that norm reads an embedding of few inputs, all three are folded into one narrow product. A layer norm
 * takes in a sum to which it is the second term. */
#pragma once
#include "kernels/attention.h"
#include "kernels/bound.h"
#include "parallel/ranks.h"
#include "tape/tape.h"

typedef struct {
    tl_value first, second;
} tl_pair;

/* An order of the variables that differs between the weights and the data. The lists are on the device. */
typedef struct {
    const int32_t *place;    /* for each variable of the data, its column or row of the weights */
    const int32_t *variable; /* for each place in the weights, the variable of the data */
} tl_order;

/* W x + b. */
tl_value tl_op_linear(const tl_layer *layer, tl_value x);
/* The same. If x is the sources of a stage, the result has the rows of the halo too. */
tl_value tl_op_linear_with_halo(const tl_layer *layer, tl_value x);
/* W [x, x] + b, in a product of half that size. */
tl_value tl_op_linear_twice(const tl_layer *layer, tl_value x);
/* The two halves of a value's columns. Both must be used, and the value itself no further. */
tl_pair tl_op_halves(tl_value both);
/* Two layers of one input, in one product, with any halo. The second must have been declared as joined to the
 * first. */
tl_pair tl_op_linear_pair(const tl_layer *first, const tl_layer *second, tl_value x);
/* W x + b, with a column for each variable in the order of the data, and then zeros up to a multiple of
 * TL_LANES. */
tl_value tl_op_linear_to_variables(const tl_layer *layer, tl_order order, tl_value x);

/* One of the whole values whose columns make up the input of an embedding. */
typedef struct {
    tl_value value;        /* NULL is left out */
    int64_t weight_column; /* the first of its columns in the layer's weight */
    const tl_order *order; /* NULL if its columns have the order of the weight's */
    int copies;            /* if over 1, it has so many runs of columns, which all meet the same weights */
} tl_embedding_part;

typedef struct {
    const tl_layer *layer;
    /* Those that most often have gradients should come first, since backward stops at the last that has. */
    const tl_embedding_part *parts;
    int n_parts;
    tl_side side;   /* the tile's targets, its edges, or the sources that it gathers */
    bool flag;      /* the last input column is 1, and not 0; it belongs to no part */
    bool is_hidden; /* it is a hidden layer of an MLP, and need not be float32 */
    /* Of the whole graph, so that shards and tiles agree on whether a fold pays. With 0, none does. */
    int64_t nodes;
} tl_embedding;

/* W [parts] + b. */
tl_value tl_op_embed(tl_embedding embedding);

/* Exact, by the error function. */
tl_value tl_op_gelu(tl_value x);
/* Normalises each run of columns that is as long as the weight. The bias may be missing. */
tl_value tl_op_layer_norm(const tl_layer *norm, tl_value x);
/* (1 + weight + scale noise) standardised(x) + bias + shift noise, where `noise` is whole. Only linear layers
 * can read the result. */
tl_value tl_op_conditional_layer_norm(const tl_layer *norm, const tl_weights *scale, const tl_weights *shift,
                                      tl_value x, tl_value noise);

/* Returns x, which no linear layer will take in. That saves work if several operations read a norm. */
tl_value tl_op_once(tl_value x);

/* Where a stage's targets are its sources: the tile's rows of a norm of those, so that it is taken once for
 * both. Returns NULL if it is better taken twice, within the linear layers. None may have read it yet. */
tl_value tl_op_norm_at_targets(tl_value norm);

/* For each edge j -> i: edges_ji + of_targets_i + of_sources_j. The sources must have the rows of any halo.
 */
tl_value tl_op_add_ends(tl_value edges, tl_value of_targets, tl_value of_sources);
/* For each target, the sum over its edges. */
tl_value tl_op_sum_edges(tl_value edges);

/* self + attention over the stage's edges, as kernels/attention.h defines it. `features` is NULL, or a value
 * of the edges that replaces the attention's fixed and learned features. */
tl_value tl_op_graph_attention(tl_attention attention, tl_value q, tl_value k, tl_value v, tl_value self,
                               tl_value features);
/* Attention of each target to the sources within `reach` of it, in the order of the nodes. */
tl_value tl_op_window_attention(int heads, int reach, tl_value q, tl_value k, tl_value v);

/* a + b, in float32. Whole values can be added too, between stages. */
tl_value tl_op_add(tl_value a, tl_value b);
/* Adds b to as many of the first columns of a as it has. */
tl_value tl_op_add_to_first_columns(tl_value a, tl_value b);
/* Clamps some columns. */
tl_value tl_op_bound(const tl_bound *bound, tl_value x);

/* Two interpolations and their transposes: from a shard's own points to a coarse grid, and from there to all
 * points that the shard has. */
typedef struct {
    tl_sparse down, up, down_transposed, up_transposed;
    tl_ranks shards; /* each has a part of the points, and all have the whole coarse grid */
} tl_round_trip;

/* up (down x), between stages. x is an input of the tape, and has the shard's own points first. Embeddings
 * can read the result as they read inputs. */
tl_value tl_op_round_trip(const tl_round_trip *trip, tl_value x);

/* Any formula in libtorch's operators that treats each row on its own. The inputs are float32 [row, column],
 * and the weights are [out, in], or [1, width] for a vector. It must not change them. */
typedef tl_tensor tl_formula(tl_ctx *ctx, const tl_tensor *inputs, const tl_tensor *weights,
                             double parameter);

enum { TL_FORMULA_OPERANDS = 4 };

typedef struct {
    tl_value inputs[TL_FORMULA_OPERANDS];           /* all have the same rows; the list ends at a NULL */
    const tl_weights *weights[TL_FORMULA_OPERANDS]; /* this list too */
    int64_t columns;                                /* of the result; 0 stands for those of the first input */
    double parameter;                               /* passed on to the formula */
} tl_formula_operands;

/* Backward runs the formula again, and autograd differentiates it. */
tl_value tl_op_formula(tl_formula *formula, tl_formula_operands operands);
