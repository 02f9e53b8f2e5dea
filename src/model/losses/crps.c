/* The almost fair CRPS (Lang et al., 2026). For the errors e of M members:
 *
 *     mean_m |e_m| - (M - 1 + alpha) / (2 (M - 1)) mean_mn |e_m - e_n|
 *
 * The parameter is alpha. With 1 this is the fair CRPS, and with 0 the plain one. */
#include "base/ops.h"
#include "kernels/loss.h"
#include "kernels/reference.h"
#include "model/kinds.h"

static tl_tensor terms(tl_ctx *ctx, tl_tensor errors, double alpha)
{
    double members = (double)tl_size(ctx, errors, 0);
    tl_tensor means[2];
    tl_reference_crps_terms(ctx, errors, TL_OP("zeros_like", TL_T(tl_select(ctx, errors, 0))), means);
    return tl_sub(ctx, means[0], tl_scale(ctx, means[1], (members - 1 + alpha) / (2 * (members - 1))));
}

static tl_matrix fused(tl_workspace *w, const tl_loss_tile *tile, double alpha)
{
    int64_t rows = tile->target.rows;
    tl_matrix gradient = tl_scratch(w, tile->count * rows, tile->forecasts.columns);
    tl_crps(w, (tl_crps_job){.first = tile->first,
                             .count = tile->count,
                             .members = tile->members,
                             .y = tl_columns(tile->forecasts, 0, tile->target.columns),
                             .gradient = gradient,
                             .target = tile->target,
                             .column_weights = tile->variable_weights,
                             .regional_rows = tile->regional_rows,
                             .row_weights = tile->point_weights,
                             .alpha = (float)alpha,
                             .scale = tile->scale,
                             .losses = tile->losses});
    return gradient;
}

const tl_loss_kind tl_crps_loss = {.kind = {"crps", .anemoi_class = "anemoi.training.losses.CRPS",
                                            .anemoi_aliases = "KernelCRPS AlmostFairKernelCRPS"},
                                   .of_ensemble = true,
                                   .degree = 1,
                                   .parameter = TL_CRPS_ALPHA,
                                   .terms = terms,
                                   .fused = fused};
