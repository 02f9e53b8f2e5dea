/* The squared difference between the powers of forecast and target in each band of wavenumbers. */
#include "base/ops.h"
#include "model/kinds.h"

static tl_tensor of_spectra(tl_ctx *ctx, tl_loss_spectra spectra, double parameter)
{
    (void)parameter;
    tl_tensor p = tl_transform_cross_spectrum(ctx, spectra.transform, spectra.forecasts, spectra.forecasts),
              q = tl_transform_cross_spectrum(ctx, spectra.transform, spectra.target, spectra.target);
    return TL_OP("mean.dim", TL_T(TL_OP("square", TL_T(tl_sub(ctx, p, q)))), TL_INTS(0, 2));
}

const tl_loss_kind tl_power_spectrum_loss = {
    .kind = {"power_spectrum", .anemoi_class = "anemoi.training.losses.PowerSpectrumLoss"},
    .by_bands = true,
    .degree = 4,
    .of_spectra = of_spectra};
