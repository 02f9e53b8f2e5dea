/* ensemble_config.h: what a recipe's settings under "ensemble" make of a model. */
#pragma once
#include "model/config.h"
#include "recipe/recipe.h"

/* Sets the model's noise, its truncation, and whether it reads its reference field. */
void tl_ensemble_config_design(tl_ctx *ctx, const tl_recipe *recipe, tl_model_config *config);
