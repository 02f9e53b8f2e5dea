/* inherit.h: which operations of a base's dataset definitions apply to data that is given by a plain path.
 * docs/own-data.md has the rules. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "recipe/recipe.h"

/* Finds the recipe's datasets (locate.h), and turns each plain path into a definition where the data needs
 * such operations. Fails where the data does not show whether it does. `base` may be NULL. */
void tl_inherit_datasets(tl_ctx *ctx, tl_recipe *recipe, const tl_checkpoint *base);
