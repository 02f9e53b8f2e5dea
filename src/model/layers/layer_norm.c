/* The layer norm (Ba et al., 2016): y = weight (x - mean(x)) / sqrt(variance(x) + eps) + bias. */
#include "model/kinds.h"

static tl_value apply(const tl_layer *norm, double eps, tl_value x)
{
    tl_layer with_eps = *norm;
    with_eps.eps = (float)eps;
    return tl_op_layer_norm(&with_eps, x);
}

const tl_norm_kind tl_layer_norm = {.kind = {"layer_norm", .anemoi_class = "torch.nn.LayerNorm",
                                             .anemoi_aliases = "AutocastLayerNorm ConditionalLayerNorm",
                                             .anemoi_arguments = "eps"},
                                    .has_bias = true,
                                    .eps = 1e-5,
                                    .apply = apply};
