/* Huber's loss: e^2 / 2 while |e| is below delta, and delta (|e| - delta / 2) beyond. */
#include "model/kinds.h"

static tl_tensor terms(tl_ctx *ctx, tl_tensor errors, double delta)
{
    enum { NO_REDUCTION = 0 };
    return TL_OP("huber_loss", TL_T(errors), TL_T(TL_OP("zeros_like", TL_T(errors))), TL_I(NO_REDUCTION),
                 TL_R(delta));
}

const tl_loss_kind tl_huber_loss = {
    .kind = {"huber", .anemoi_class = "anemoi.training.losses.HuberLoss",
             .anemoi_aliases = "WeightedHuberLoss"},
    .parameter = {"loss.delta", .initial = 1, .low = 1e-9, .high = 1e9,
                  .help = "the normalised error beyond which the huber loss is linear"},
    .terms = terms};
