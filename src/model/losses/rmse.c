/* The root of one step's weighted mean squared error: sqrt(sum of weight e^2 over all points and outputs). */
#include "base/ops.h"
#include "model/kinds.h"

#include <math.h>

static tl_tensor of_fields(tl_ctx *ctx, tl_loss_fields fields, double parameter)
{
    (void)parameter;
    /* The norm's gradient is 0 for a perfect forecast, where that of sqrt would be infinite. */
    tl_tensor weighted = tl_mul(ctx, fields.errors, TL_OP("sqrt", TL_T(fields.weights)));
    tl_tensor norm = TL_OP("linalg_vector_norm", TL_T(tl_cast(ctx, weighted, TS_FLOAT64)));
    return tl_scale(ctx, norm, 1 / sqrt((double)tl_size(ctx, fields.errors, 0)));
}

const tl_loss_kind tl_rmse_loss = {
    .kind = {"rmse", .anemoi_class = "anemoi.training.losses.RMSELoss", .anemoi_aliases = "WeightedRMSELoss"},
    .of_fields = of_fields};
