/* loss.h: the loss that a recipe asks for. */
#pragma once
#include "model/config.h"
#include "recipe/recipe.h"

/* The loss that loss.function names or, for auto, the model's own. If that does not suit the number of
 * members, the usual loss for them takes its place. */
tl_loss_config tl_job_loss_choose(const tl_recipe *recipe, const tl_model_config *config, bool of_ensemble);
/* Refuses a loss that the user's own settings name in vain. */
void tl_job_loss_check_given(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings,
                             tl_loss_config chosen);
/* For training: checks the chosen loss, and writes it into a recipe that has inherited another. `config`
 * still has the base's loss. */
void tl_job_loss_settle(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings, const tl_model_config *config,
                        tl_loss_config chosen);
/* A line on the loss, unless it is the usual one. */
void tl_job_loss_note(tl_ctx *ctx, tl_loss_config loss);
