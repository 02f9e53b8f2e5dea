/* The mean squared error: e^2. */
#include "base/ops.h"
#include "kernels/loss.h"
#include "model/kinds.h"

static tl_tensor terms(tl_ctx *ctx, tl_tensor errors, double parameter)
{
    (void)parameter;
    return TL_OP("square", TL_T(errors));
}

static tl_matrix fused(tl_workspace *w, const tl_loss_tile *tile, double parameter)
{
    (void)parameter;
    tl_matrix y = tl_columns(tile->forecasts, 0, tile->target.columns);
    tl_squared_error(w, (tl_loss_job){.y = y,
                                      .target = tile->target,
                                      .gradient = y,
                                      .carried = tile->carried,
                                      .column_weights = tile->variable_weights,
                                      .regional_rows = tile->regional_rows,
                                      .row_weights = tile->point_weights,
                                      .scale = tile->scale,
                                      .losses = tile->losses});
    return tile->forecasts;
}

const tl_loss_kind tl_mse_loss = {
    .kind = {"mse", .anemoi_class = "anemoi.training.losses.MSELoss", .anemoi_aliases = "WeightedMSELoss"},
    .terms = terms,
    .fused = fused};
