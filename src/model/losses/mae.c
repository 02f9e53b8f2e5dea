/* The mean absolute error: |e|. */
#include "model/kinds.h"

static tl_tensor terms(tl_ctx *ctx, tl_tensor errors, double parameter)
{
    (void)parameter;
    return TL_OP("abs", TL_T(errors));
}

const tl_loss_kind tl_mae_loss = {
    .kind = {"mae", .anemoi_class = "anemoi.training.losses.MAELoss", .anemoi_aliases = "WeightedMAELoss"},
    .degree = 1,
    .terms = terms};
