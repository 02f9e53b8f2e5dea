/* nets.h: the networks of PreDiff (Gao et al., 2023), as formulas that autograd differentiates.
 *
 * Tensors that go in and out are float32, with channels last. No sample's result depends on another sample.
 */
#pragma once
#include "nowcast/prediff/discriminator.h"
#include "nowcast/prediff/noise.h"
#include "nowcast/prediff/unet.h"
#include "nowcast/prediff/vae.h"

/* Names and shapes only. Refuses sizes that do not fit together, naming the settings. */
tl_net *tl_net_declare(tl_ctx *ctx, tl_net_kind kind, const tl_prediff_shape *shape);

/* How many values its parameters have. */
size_t tl_net_size(const tl_net *net);
