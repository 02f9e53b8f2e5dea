/* options.h: the options that tl-nowcast and tl-verify share. The texts are as typed, or NULL. */
#pragma once
#include "base/lists.h"
#include "nowcast/nowcaster.h"

/* Without alignment. `steps` is 0 if it is not given. */
tl_sampling tl_choose_sampling(tl_ctx *ctx, const char *sampler, int steps, int seed);
/* "strided" or "ancestral" */
const char *tl_sampler_name(const tl_sampling *sampling);
/* Rising, each once, and in the quantity's units. */
tl_named tl_choose_thresholds(tl_ctx *ctx, tl_echo echo, const char *text);
/* For people: "rain rate (mm/h)" */
const char *tl_echo_title(tl_echo echo);
