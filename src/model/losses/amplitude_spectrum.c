/* The squared difference between the amplitudes of forecast and target in each band of wavenumbers:
 *
 *     (sqrt(P) - sqrt(Q))^2
 *
 * This is the term of the MSE that ignores phases. It has the MSE's units at every scale, so one weight
 * beside the MSE suits all variables. */
#include "base/ops.h"
#include "model/kinds.h"

static tl_tensor amplitudes(tl_ctx *ctx, const tl_transform *transform, tl_tensor coefficients)
{
    /* This keeps the gradient of the root finite where a field is constant. */
    const double least_power = 1e-12;
    tl_tensor power = tl_transform_cross_spectrum(ctx, transform, coefficients, coefficients);
    return TL_OP("sqrt", TL_T(TL_OP("add.Scalar", TL_T(power), TL_R(least_power))));
}

static tl_tensor of_spectra(tl_ctx *ctx, tl_loss_spectra spectra, double parameter)
{
    (void)parameter;
    tl_tensor forecast = amplitudes(ctx, spectra.transform, spectra.forecasts),
              target = amplitudes(ctx, spectra.transform, spectra.target);
    return TL_OP("mean.dim", TL_T(TL_OP("square", TL_T(tl_sub(ctx, forecast, target)))), TL_INTS(0, 2));
}

const tl_loss_kind tl_amplitude_spectrum_loss = {
    .kind = {"amplitude_spectrum"}, .by_bands = true, .of_spectra = of_spectra};
