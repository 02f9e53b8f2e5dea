/* layers.h: what PreDiff's networks are made of. Activations are float32, with channels last. */
#pragma once
#include "nowcast/prediff/flow.h"

typedef enum {
    TL_INIT_PLAIN,    /* weight and bias have the variance 1 / (3 inputs), which is PyTorch's default */
    TL_INIT_UNIT,     /* 1 / inputs, and a bias of zero */
    TL_INIT_UNBIASED, /* 1 / inputs, and no bias */
    TL_INIT_ZERO,     /* weight and bias are zero */
} tl_initialiser;

/* Appends a parameter whose initial values have the mean `start`, and returns its index. */
size_t tl_declare_parameter(tl_ctx *ctx, tl_net *net, const char *name, tl_shape shape, double start,
                            double deviation);
/* `prefix.name.weight` and its bias. The shape is [out, in, kernel...]. The prefix may be empty. */
tl_affine tl_declare_product(tl_ctx *ctx, tl_net *net, const char *prefix, const char *name,
                             tl_initialiser start, tl_shape shape);
tl_affine tl_declare_norm(tl_ctx *ctx, tl_net *net, const char *prefix, const char *name, int64_t channels);

#define TL_PERMUTE(x, ...) TL_OP("permute", TL_T(x), TL_INTS(__VA_ARGS__))
tl_tensor tl_silu(tl_ctx *ctx, tl_tensor x);

/* x weight^T + bias, over the last axis. The bias may be undefined. */
tl_tensor tl_flow_product(tl_ctx *ctx, const tl_flow *flow, tl_tensor x, tl_tensor weight, tl_tensor bias);
/* The same with the parameters of a linear layer, or of a convolution over a single cell. */
tl_tensor tl_flow_linear(tl_ctx *ctx, const tl_flow *flow, tl_affine layer, tl_tensor x);
/* A convolution over two or three axes, as many as its kernel has. */
tl_tensor tl_flow_convolve(tl_ctx *ctx, const tl_flow *flow, tl_affine layer, tl_tensor x, int stride,
                           int padding);
/* [n, any, any, in] to [n, side, side, out]: nearest neighbours, then a 3 x 3 convolution. */
tl_tensor tl_flow_enlarge(tl_ctx *ctx, const tl_flow *flow, tl_affine layer, tl_tensor x, int64_t side);
tl_tensor tl_flow_layer_norm(tl_ctx *ctx, const tl_flow *flow, tl_affine layer, tl_tensor x);
tl_tensor tl_flow_group_norm(tl_ctx *ctx, const tl_flow *flow, tl_group_norm norm, tl_tensor x);
/* The first axis of x is the sample, and a sample's mask depends on its key alone. */
tl_tensor tl_flow_dropout(tl_ctx *ctx, tl_flow *flow, tl_tensor x);
/* softmax(q k^T + bias^T) v, over the last two axes. The bias may be undefined. With dropout, the first axis
 * is the sample. */
tl_tensor tl_flow_attend(tl_ctx *ctx, tl_flow *flow, tl_tensor q, tl_tensor k, tl_tensor v, tl_tensor bias);

/* Refuses an input of another shape. Returns the size of the first axis, which `rest` leaves out. */
int64_t tl_samples_in(tl_ctx *ctx, const char *what, tl_tensor x, tl_shape rest);
