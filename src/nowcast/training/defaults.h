/* defaults.h: what a nowcaster's run does where its recipe is silent. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "recipe/recipe.h"

/* Settles nowcast.part and the settings of training that follow from it, and returns the part that the run
 * trains. Refuses one that does not go with the base, which may be NULL. `settings` are the user's. */
int tl_nowcast_defaults_settle(tl_ctx *ctx, tl_recipe *recipe, const tl_checkpoint *base,
                               const json_t *settings);
