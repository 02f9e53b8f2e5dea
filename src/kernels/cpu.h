/* cpu.h: the CPU kernels, which are compiled once for each instruction set. They take raw pointers and have
 * the form of a tl_parallel_for body. */
#pragma once
#include "kernels/attention.h"

enum { TL_LANES = 8 };

typedef struct {
    const tl_adjacency *edges;
    int64_t samples, heads, width, channels, n_features;
    int64_t padded_heads; /* a multiple of TL_LANES */
    int64_t target_stride, source_stride;
    const float *targets, *sources, *features;
    const float *edge_rows; /* [n_features + 1, channels]: W transposed, then b */
    float *alpha;           /* [sample, edge, padded_heads] */
    float *out;             /* backward reads the gradient of the output here */

    float *d_logit; /* like alpha */
    float *d_targets, *d_sources;
    float *d_features;  /* zeroed, or NULL if not wanted */
    float *d_edge_rows; /* [block, n_features + 1, channels], zeroed */
    int64_t blocks;
} tl_attention_job;

/* Rows that are multiplied at once, and rows that are kept in the cache. */
enum { TL_DENSE_STRIP = 6, TL_DENSE_TILE = 16 * TL_DENSE_STRIP };

typedef struct {
    int64_t rows, in, out;
    int64_t blocks; /* equal shares of the rows */
    bool gelu;
    const float *x, *norm_weight, *norm_bias, *bias, *residual; /* all but x may be NULL */
    const float *panels; /* [panel, depth, column in the panel]: W transposed, and W in backward */
    float *y;

    const float *gradient;
    float *d_x;       /* may be NULL */
    float *d_weight;  /* [block, out up to a whole strip, in up to a whole panel], zeroed; may be NULL */
    float *d_vectors; /* [block, out + 2 in], zeroed: of the bias, and the norm's weight and bias */
} tl_dense_job;

static inline int64_t tl_round_up(int64_t count, int64_t unit)
{
    return (count + unit - 1) / unit * unit;
}

typedef void tl_kernel(void *job, int64_t begin, int64_t end);

struct tl_cpu_kernels {
    const char *name;
    tl_kernel *attention_forward;              /* over targets */
    tl_kernel *attention_targets_backward;     /* over blocks of targets */
    tl_kernel *attention_sources_backward;     /* over sources, afterwards */
    tl_kernel *dense_forward, *dense_backward; /* over blocks */
    int64_t panel;                             /* columns that are multiplied at once */
};

/* The sets that this processor runs, fastest first, and then NULL. */
const tl_cpu_kernels *const *tl_cpu_sets(void);
