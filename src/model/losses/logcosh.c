/* The logarithm of the hyperbolic cosine, written so that it cannot overflow: |e| + softplus(-2 |e|) - log 2.
 */
#include "base/ops.h"
#include "model/kinds.h"

#include <math.h>

static tl_tensor terms(tl_ctx *ctx, tl_tensor errors, double parameter)
{
    (void)parameter;
    tl_tensor size = TL_OP("abs", TL_T(errors));
    tl_tensor sum = tl_add(ctx, size, TL_OP("softplus", TL_T(tl_scale(ctx, size, -2))));
    return TL_OP("sub.Scalar", TL_T(sum), TL_R(M_LN2));
}

const tl_loss_kind tl_logcosh_loss = {.kind = {"logcosh",
                                               .anemoi_class = "anemoi.training.losses.LogCoshLoss",
                                               .anemoi_aliases = "WeightedLogCoshLoss"},
                                      .terms = terms};
