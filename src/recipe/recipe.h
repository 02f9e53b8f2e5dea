/* recipe.h: a recipe from the user's settings, the stored ones and the defaults; and back to JSON.
 *
 * Settings in JSON are flat, by dotted key. */
#pragma once
#include "recipe/domains.h"
#include "recipe/settings.h"

/* The user's settings over the stored ones that have any of the properties in `inherit`, over the defaults.
 * Either may be NULL. If the user gives any domain's dataset, the user's domains replace the stored ones;
 * where there was one, its settings carry over whatever the name. */
tl_recipe *tl_recipe_new(tl_ctx *ctx, const json_t *settings, const json_t *stored, unsigned inherit);
/* Whether any key, of any stage, is in one of the extension's groups (table.h). */
bool tl_recipe_is_of_extension(const json_t *settings);
/* Without the settings that have any of the properties in `omit`. */
json_t *tl_recipe_json(tl_ctx *ctx, const tl_recipe *recipe, unsigned omit);
/* The first key with the property that the user has set to something other than the stored value, or NULL. Of
 * domains it compares the named one, or all if that is NULL. */
const char *tl_recipe_change(tl_ctx *ctx, const json_t *settings, const json_t *stored, unsigned property,
                             const char *domain);
