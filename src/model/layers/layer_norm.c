/* The layer norm (Ba et al., 2016): y = weight (x - mean(x)) / sqrt(variance(x) + 1e-5) + bias. */
#include "model/kinds.h"

const tl_norm_kind tl_layer_norm = {
    .kind = {"layer_norm", "torch.nn.LayerNorm"}, .has_bias = true, .apply = tl_op_layer_norm};
