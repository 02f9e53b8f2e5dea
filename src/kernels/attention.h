/* attention.h: attention over the edges of a graph, one tile of targets at a time.
 *
 * For each head, and edges j -> i with features f and e = W f + b:
 *     out_i += sum_j softmax_j(q_i . (k_j + e_ji) / sqrt(width)) (v_j + e_ji)
 * Backward needs one number per edge and head. The result does not depend on the number of threads. */
#pragma once
#include "kernels/rows.h"

typedef struct {
    int heads;
    tl_layer layer;         /* W [C, feature], b [C] */
    tl_matrix fixed;        /* [edge, ..]: the first features */
    tl_weights learned;     /* the others; may be missing */
    tl_matrix rows, d_rows; /* [feature + 1, C]: W transposed, then b */
} tl_attention;

/* q and out have a row for each target of the tile; or their gradients. */
typedef struct {
    tl_matrix q, k, v, out;
} tl_operands;

/* Attention within a window of the nodes' order, which window.h computes. */
typedef struct {
    int64_t heads;
    int64_t reach; /* node i attends to the nodes j with |i - j| <= reach */
    int64_t first; /* the row of k and v that the first row of q and out belongs to */
    int64_t runs;  /* of queries, that flash attention's backward takes as a batch; with 0, it chooses */
} tl_window;

/* Takes scratch. If `backward`, tl_attention_finish must follow the last tile. */
tl_attention tl_attention_prepare(tl_workspace *w, tl_attention attention, bool backward);
/* Returns the weights of the edges. */
tl_matrix tl_attention_forward(tl_workspace *w, const tl_attention *attention, const tl_tile *tile,
                               tl_operands x, bool kept);
/* Reads d.out, writes d.q, and adds to the float32 d.k and d.v, or writes them if the tile is gathered. A GPU
 * can write them in bfloat16 too. */
void tl_attention_backward(tl_workspace *w, const tl_attention *attention, const tl_tile *tile, tl_operands x,
                           tl_matrix alpha, tl_operands d);
/* Adds to the gradients of the layer. */
void tl_attention_finish(tl_workspace *w, const tl_attention *attention);
