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

typedef void tl_kernel(void *job, int64_t begin, int64_t end);

struct tl_cpu_kernels {
    const char *name;
    tl_kernel *attention_forward;          /* over targets */
    tl_kernel *attention_targets_backward; /* over blocks of targets */
    tl_kernel *attention_sources_backward; /* over sources, afterwards */
};

extern const tl_cpu_kernels tl_cpu_portable;
/* The fastest set that this processor runs. */
const tl_cpu_kernels *tl_cpu_best(void);
