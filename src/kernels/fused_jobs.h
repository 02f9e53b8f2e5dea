/* fused_jobs.h: what the CPU's own kernels for linear layers are given. cpu/linear.c has those kernels. */
#pragma once
#include "kernels/jobs.h"

/* An item is TL_PACKED_ROWS rows of the weight. */
typedef struct {
    tl_matrix weight;
    bool transposed; /* as forward reads it */
    tl_matrix panels;
} tl_pack_job;
enum { TL_PACKED_ROWS = 64 };

/* An item is one of `blocks` equal shares of the rows. In the kernel `weights`, it is such a share of the
 * outputs, in one of `parts` shares of the inputs. */
typedef struct {
    int64_t in, out, blocks, parts;
    bool normed, gelu;                           /* what comes before the product */
    const float *norm_weight, *norm_bias, *bias; /* may be NULL */
    float eps;
    tl_modulation modulation;
    tl_matrix panels;         /* the packed weights; missing if backward need not reach the input */
    tl_matrix scratch;        /* [thread, ..] */
    tl_matrix x, residual, y; /* backward adds `residual` to the gradient of x, and writes that to y */

    tl_matrix gradient;
    tl_matrix
        d_vectors; /* [block, out + 2 in + table]: of the bias, the norm's weight and bias, and its table */
    tl_matrix d_partial; /* [block x out, in]: each block's gradient of a small layer's weights */
    tl_matrix activated; /* a large layer's input to the product, packed, from which `weights` adds to: */
    tl_matrix d_weight;
} tl_linear_job;

typedef struct tl_linear_kernels {
    const char *name;
    int64_t
        tile; /* the most rows, or outputs, that a block may have, unless it is a small layer's in backward */
    /* The shape, in float32, of a matrix [depth, columns] once it is packed. */
    tl_matrix (*packed_shape)(int64_t depth, int64_t columns);
    /* The floats of scratch that a thread needs for the job. */
    int64_t (*scratch_size)(const tl_linear_job *job);
    tl_kernel *pack, *forward, *backward, *weights;
} tl_linear_kernels;

/* Those in float32 are part of each set of tl_kernels. */
extern const tl_linear_kernels tl_linear_kernels_bf16, tl_linear_kernels_amx;
