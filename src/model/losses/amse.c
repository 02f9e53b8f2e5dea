/* The spectrally adjusted MSE (Subich et al., 2025), which does not reward a forecast for being smooth. With
 * the powers P and Q of forecast and target in a band of wavenumbers, and their coherence c, the band's term
 * is
 *
 *     (sqrt(P) - sqrt(Q))^2 + 2 max(P, Q) (1 - c)
 *
 * The MSE would have sqrt(P Q) in place of max(P, Q). The parameter keeps roots and quotients finite. */
#include "base/ops.h"
#include "model/kinds.h"

static tl_tensor plus(tl_ctx *ctx, tl_tensor x, double number)
{
    return TL_OP("add.Scalar", TL_T(x), TL_R(number));
}

static tl_tensor of_spectra(tl_ctx *ctx, tl_loss_spectra spectra, double eps)
{
    const tl_transform *transform = spectra.transform;
    tl_tensor p = tl_transform_cross_spectrum(ctx, transform, spectra.forecasts, spectra.forecasts),
              q = tl_transform_cross_spectrum(ctx, transform, spectra.target, spectra.target),
              cross = tl_transform_cross_spectrum(ctx, transform, spectra.forecasts, spectra.target);
    tl_tensor root_p = TL_OP("sqrt", TL_T(plus(ctx, p, eps))),
              root_q = TL_OP("sqrt", TL_T(plus(ctx, q, eps)));
    tl_tensor coherence = TL_OP("div.Tensor", TL_T(cross), TL_T(plus(ctx, tl_mul(ctx, root_p, root_q), eps)));

    tl_tensor of_amplitude = TL_OP("square", TL_T(tl_sub(ctx, root_p, root_q)));
    tl_tensor of_phase =
        tl_mul(ctx, TL_OP("maximum", TL_T(p), TL_T(q)), plus(ctx, tl_scale(ctx, coherence, -2), 2));
    return TL_OP("mean.dim", TL_T(tl_add(ctx, of_amplitude, of_phase)), TL_INTS(0, 2));
}

const tl_loss_kind tl_amse_loss = {
    .kind = {"amse", .anemoi_class = "anemoi.training.losses.SpectralAMSELoss"},
    .parameter = {"loss.eps", .initial = 1e-8, .low = 1e-30, .high = 1,
                  .help = "what the amse loss adds to a power before it takes the root"},
    .by_bands = true,
    .of_spectra = of_spectra};
