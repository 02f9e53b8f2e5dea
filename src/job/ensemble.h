/* ensemble.h: what a recipe's settings under "ensemble" make of a model and its graphs. */
#pragma once
#include "job/layout.h"

/* Sets the model's noise, its truncation, and whether it reads its reference field. */
void tl_job_ensemble_design(tl_ctx *ctx, const tl_recipe *recipe, tl_model_config *config);
/* Gives the layout's graph the truncation and the noise matrix that the model needs. They are the base's as
 * far as they can be. `base` may be NULL. */
void tl_job_ensemble_matrices(tl_ctx *ctx, const tl_model_config *config, const tl_checkpoint *base,
                              const tl_layout *layout);
