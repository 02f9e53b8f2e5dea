/* config.h: Anemoi's config, as the recipe that equals it. */
#pragma once
#include "base/json.h"

/* `path` is a config or a checkpoint of Anemoi's, and each override is "key=value". The report has the
 * "recipe" by dotted key, "notes" and "obstacles". It comes with an error if an obstacle stops all training.
 */
json_t *tl_inspect_config(tl_ctx *ctx, const char *path, const char *const *overrides, size_t count);
/* Whether the file is YAML or JSON, and a config. Fails for one that is Anemoi's but cannot be read. */
bool tl_inspect_takes_for_config(tl_ctx *ctx, const char *path);
bool tl_inspect_is_of_config(const json_t *report);
/* Prints the recipe as YAML, with the notes and obstacles as comments. */
void tl_inspect_print_config(FILE *out, const json_t *report);
