/* dense.h: a linear layer with the step before it and the sum after it. */
#pragma once
#include "base/tensor.h"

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
