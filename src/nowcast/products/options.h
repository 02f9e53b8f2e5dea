/* options.h: the options that tl-nowcast and tl-verify share. Their texts are as typed, or NULL if not given.
 */
#pragma once
#include "base/lists.h"
#include "nowcast/latent/diffusion.h"
#include "nowcast/sampler.h"

/* Sampling without guidance. `steps` is 0 if --sampler-steps is not given. */
tl_sampling tl_nowcast_options_sampling(tl_ctx *ctx, const char *sampler, int steps, int seed);
/* How the members are made, such as "strided sampler with 25 steps". */
const char *tl_sampling_text(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_sampling *sampling);
/* The thresholds are in the quantity's units. They rise, and each stands once. */
tl_named tl_nowcast_options_thresholds(tl_ctx *ctx, tl_echo echo, const char *text);
/* The quantity's name for people, such as "rain rate (mm/h)". */
const char *tl_echo_title(tl_echo echo);
/* The JSON fields that say how a nowcaster was sampled, and where: domain, sampler, sampler_steps, seed and
 * pixel_km. */
json_t *tl_sampling_json(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_sampling *sampling);
