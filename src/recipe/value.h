/* value.h: one setting, from and to JSON. A user's values are strings; stored ones may be numbers.
 *
 * `holder` is the struct that has the setting: a tl_domain_recipe for a domain's, and else the tl_recipe. */
#pragma once
#include "recipe/table.h"

/* Stores the value, or the default if that is NULL or null. `key` is for messages. */
void tl_setting_parse(tl_ctx *ctx, const tl_setting *setting, const char *key, const json_t *value,
                      void *holder);
/* A new reference, which tl_setting_parse reads back. */
json_t *tl_setting_json(const tl_setting *setting, const void *holder);
