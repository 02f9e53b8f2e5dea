/* network.h: the evolution network. It turns the features of each pixel into the distribution of its echo:
 *
 *     value = unit * max(centre + spread * z, 0) ^ power,   z = sum over bands of weight * noise
 *
 * Each band's noise is standard normal, and so is z. Untrained, the centre is the extrapolated echo. */
#pragma once
#include "nowcast/prediff/net.h"
#include "nowcast/radar/echo.h"

tl_net *tl_evolution_declare(tl_ctx *ctx, int channels, int depth);

typedef struct {
    tl_tensor centre, spread; /* [frame, 1, row, column] */
    tl_tensor weights;        /* [frame, band, row, column]; their squares add up to 1 */
} tl_distribution;

/* From [..., TL_FEATURES] to [..., output]. No pixel's result depends on another's features. */
tl_tensor tl_evolution_evaluate(tl_ctx *ctx, const tl_net *net, tl_pass pass, tl_tensor features);
/* outputs: [frame, row, column, output]. */
tl_distribution tl_evolution_distribution(tl_ctx *ctx, tl_tensor outputs);
/* In the data's units. z is broadcast against the centre. */
tl_tensor tl_evolution_value(tl_ctx *ctx, tl_echo echo, tl_distribution distribution, tl_tensor z);
