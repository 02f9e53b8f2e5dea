/* probe.h: the few fixed training samples by which a forecast model's divergence is judged. */
#pragma once
#include "job/job.h"
#include "runs/divergence.h"

enum { TL_PROBED_SAMPLES = 4 };

/* A sound sample from each quarter of the candidates, for forecasts of so many steps. */
tl_samples tl_probe_choose(tl_ctx *ctx, const tl_job *job, size_t domain, tl_samples candidates, int steps);
/* The squared errors of the model and of persistence, weighted as in the loss. `samples` has an entry for
 * each domain. With `notes_shares`, the log gets each variable's share of the loss. */
tl_probe_losses tl_probe_measure(tl_ctx *ctx, tl_job *job, const tl_samples *samples, bool notes_shares);
