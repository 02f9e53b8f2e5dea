/* dense.h: a linear layer with the step before it and the sum after it. */
#pragma once
#include "base/tensor.h"

#define TL_NORM_EPSILON 1e-5F

typedef struct tl_cpu_kernels tl_cpu_kernels;

/* A linear layer has weight [out, in] and bias [out]; a layer norm has both [in]. */
typedef struct {
    tl_tensor weight, bias;
} tl_layer;

typedef struct {
    tl_layer norm;      /* if defined, the input is normalised first */
    bool gelu;          /* or it passes through GELU first */
    tl_layer linear;    /* the bias may be undefined */
    tl_tensor residual; /* if defined, [row, out], added to the result */
    ts_dtype products;
} tl_dense_args;

/* x: [row, in]. The result is float32 with a residual and of type `products` without. Backward keeps x alone,
 * and repeats the norm or the GELU. */
tl_tensor tl_dense(tl_ctx *ctx, tl_tensor x, tl_dense_args args);

/* The two versions that tl_dense chooses from. With libtorch's operators, on any device: */
tl_tensor tl_dense_plain(tl_ctx *ctx, tl_tensor x, tl_dense_args args);
/* In one pass over memory, for float32 on the CPU. Faster while the weights fit in the cache. */
tl_tensor tl_dense_tiled(tl_ctx *ctx, const tl_cpu_kernels *kernels, tl_tensor x, tl_dense_args args);
