/* attention.h: attention over the edges of a graph.
 *
 * For each head, and edges j -> i with features f and e = W f + b:
 *     out_i = self_i + sum_j softmax_j(q_i . (k_j + e_ji) / sqrt(width)) (v_j + e_ji) */
#pragma once
#include "kernels/dense.h"

/* Edges sorted by target, with an index by source. */
typedef struct {
    int64_t n_sources, n_targets, n_edges, max_degree;
    const int32_t *source, *target;       /* [edge] */
    int32_t *target_start;                /* [n_targets + 1], into the edges */
    int32_t *source_start;                /* [n_sources + 1], into by_source */
    int32_t *by_source;                   /* [edge] */
    tl_tensor source_index, target_index; /* the same ends, on the device */
} tl_adjacency;

/* Borrows source and target. */
tl_adjacency *tl_adjacency_new(tl_ctx *ctx, const int32_t *source, const int32_t *target, size_t n_edges,
                               size_t n_sources, size_t n_targets, ts_device device);

typedef struct {
    const tl_adjacency *edges;
    int heads;
    tl_tensor targets; /* [sample * target, 2 C]: q, self */
    tl_tensor
        sources; /* [sample * source, 2 C]: k, v. If undefined, they follow in targets, then [.., 4 C] */
    tl_tensor features;  /* [edge, feature], shared by the samples */
    tl_layer edge_layer; /* W [C, feature], b [C] */
} tl_attention_args;

/* Returns float32 [sample * target, C], whatever the type of the inputs. Takes the fastest version that the
 * device has. */
tl_tensor tl_attention(tl_ctx *ctx, tl_attention_args args);

/* From ordinary operators, on any device. Keeps several [edge, C] tensors. */
tl_tensor tl_attention_plain(tl_ctx *ctx, tl_attention_args args);

/* CPU only. Keeps one number per edge and head. The result does not depend on the number of threads. */
tl_tensor tl_attention_fused(tl_ctx *ctx, const tl_cpu_kernels *kernels, tl_attention_args args);
