/* GELU (Hendrycks and Gimpel, 2016): y = x P(X <= x), for a standard normal X. */
#include "model/kinds.h"

const tl_activation_kind tl_gelu = {.kind = {"gelu", "torch.nn.GELU"}, .apply = tl_op_gelu};
