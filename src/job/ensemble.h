/* ensemble.h: the matrices that a job's graphs get for a truncation and for noise. */
#pragma once
#include "job/layout.h"

/* Gives the layout's graph the truncation and the noise matrix that the model needs. They are the base's as
 * far as they can be. `base` may be NULL. */
void tl_job_ensemble_matrices(tl_ctx *ctx, const tl_model_config *config, const tl_checkpoint *base,
                              const tl_layout *layout);
