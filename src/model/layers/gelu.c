/* GELU (Hendrycks and Gimpel, 2016): y = x P(X <= x), for a standard normal X. */
#include "model/kinds.h"

const tl_activation_kind tl_gelu = {
    .kind = {"gelu", .anemoi_class = "torch.nn.GELU", .anemoi_arguments = "approximate=none"},
    .apply = tl_op_gelu};
