/* locate.h: where the stored datasets behind a recipe's paths and definitions lie now. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "recipe/recipe.h"

/* Rewrites the recipe's datasets with the paths under which they are found. Fails with a list of all those
 * that the recipe has from its `stored` settings and that are lacking. `stored` may be NULL. */
void tl_locate_datasets(tl_ctx *ctx, tl_recipe *recipe, const json_t *stored);
/* Whether all that a setting's path or definition names is found. `folders` is data.search; both may be NULL.
 */
bool tl_locate_finds(tl_ctx *ctx, const json_t *dataset, const json_t *folders);
/* The user's settings, with "domains" cleared if they give an Anemoi base a global dataset and no region, and
 * the base's own region is not found. Such a run is a global one. `base` may be NULL. */
const json_t *tl_locate_without_lost_region(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings);
