/* model_config.h: the model that a recipe asks for. */
#pragma once
#include "model/config.h"
#include "recipe/recipe.h"

/* The base's model with the recipe's variables and loss weights, or a new one if `base` is NULL. `settings`
 * are the user's own. The global dataset comes first; with a count of 0, the variables stay as they are. The
 * loss is still the base's: job/loss.h chooses it. */
tl_model_config *tl_model_config_design(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings,
                                        const tl_model_config *base, const tl_dataset *const *datasets,
                                        size_t count);
/* Sets the loss weights of the outputs that `weights` has by name, or by a parameter that stands for its
 * levels. Returns the entries that are of no output. */
json_t *tl_model_config_weigh(tl_ctx *ctx, const json_t *weights, const tl_variables *variables);
/* The kind of processor that the recipe gives a new model. */
const tl_block_kind *tl_model_config_processor(tl_ctx *ctx, const tl_recipe *recipe);
