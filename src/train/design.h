/* design.h: the model that a recipe asks for. */
#pragma once
#include "model/spec.h"
#include "train/recipe.h"

/* A new model of the dataset's variables, normalised with its statistics. */
const tl_spec *tl_design_new(tl_ctx *ctx, const tl_recipe *recipe, const tl_dataset *dataset);
/* The base's model with the recipe's loss weights. `settings` are the user's own, and must not ask for
 * another. */
const tl_spec *tl_design_from(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings,
                              const tl_spec *base);
