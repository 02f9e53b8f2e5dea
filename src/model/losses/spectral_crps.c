/* The almost fair CRPS of spectral coefficients (Nordhagen et al., 2025). The distance between two complex
 * coefficients is the modulus of their difference. For M members x and a target y:
 *
 *     sum_m |x_m - y| / M - (M - 1 + alpha) / (M^2 (M - 1)) sum_(m < n) |x_m - x_n|
 */
#include "base/ops.h"
#include "model/kinds.h"

/* [output]: the sum over the first axis of the mean distance between coefficients. */
static tl_tensor distances(tl_ctx *ctx, const tl_transform *transform, tl_tensor a, tl_tensor b)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor means = tl_transform_mean(ctx, transform, TL_OP("abs", TL_T(tl_sub(ctx, a, b))));
    return tl_scope_return(ctx, scope, tl_sum(ctx, means, 0));
}

static tl_tensor of_spectra(tl_ctx *ctx, tl_loss_spectra spectra, double alpha)
{
    int64_t count = tl_size(ctx, spectra.forecasts, 0);
    double members = (double)count, reward = (members - 1 + alpha) / (members * members * (members - 1));
    tl_tensor loss =
        tl_scale(ctx, distances(ctx, spectra.transform, spectra.forecasts, spectra.target), 1 / members);
    for (int64_t m = 1; m < count; m++) {
        tl_tensor apart = distances(ctx, spectra.transform, tl_narrow(ctx, spectra.forecasts, 0, 0, m),
                                    tl_select(ctx, spectra.forecasts, m));
        loss = tl_sub(ctx, loss, tl_scale(ctx, apart, reward));
    }
    return loss;
}

const tl_loss_kind tl_spectral_crps_loss = {
    .kind = {"spectral_crps", .anemoi_class = "anemoi.training.losses.SpectralCRPSLoss",
             .anemoi_aliases = "AFCRPSFFTLoss"},
    .of_ensemble = true,
    .degree = 1,
    .parameter = TL_CRPS_ALPHA,
    .of_spectra = of_spectra};
