/* overrides.h: how one setting lies over others, and over the stages of a recipe.
 *
 * Settings are flat, by dotted key. Each stage has the key "stages.<name>" with the value true, in order. */
#pragma once
#include "base/json.h"

/* Removes what lies at or under the key, and sets it. Null thus clears a group. */
void tl_overrides_set(tl_ctx *ctx, json_t *settings, const char *key, json_t *value);
/* The same for a recipe that has stages. A plain key wins over those of the stages, but a domain's key
 * reaches only the stages that have that domain, if any has. A stage set to null is removed. */
void tl_overrides_apply(tl_ctx *ctx, json_t *settings, const char *key, json_t *value);

json_t *tl_overrides_stage_names(tl_ctx *ctx, const json_t *settings);
/* The stage's own settings over the plain ones. Only the first stage gets the plain edits of the variables.
 */
json_t *tl_overrides_of_stage(tl_ctx *ctx, const json_t *settings, const char *stage);
