/* keys.h: from the keys that users type to the rows of the table of settings. */
#pragma once
#include "recipe/table.h"

/* The key in its proper letter case. An unknown one is an error that suggests the nearest. `may_be_group`
 * admits such keys as "train". Sets `is_path` to whether the key's value is a path. */
const char *tl_key_resolve(tl_ctx *ctx, const char *typed, bool may_be_group, bool *is_path);
/* Whether a key in its proper letter case is one of this setting's. */
bool tl_key_is_of(tl_ctx *ctx, const tl_setting *setting, const char *key);
/* The setting's key with `name` in place of its first star. */
const char *tl_key_with_name(tl_ctx *ctx, const tl_setting *setting, const char *name);
/* The key of a map, which ends in a star, with the name of an entry in its place. */
const char *tl_key_of_entry(tl_ctx *ctx, const char *key, const char *name);
