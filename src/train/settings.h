/* settings.h: what a user typed, as one flat JSON object from dotted keys to strings, lists of strings, or
 * null. */
#pragma once
#include "base/json.h"

/* words: an optional recipe file, then key=value overrides. Relative paths among the values become absolute.
 */
json_t *tl_settings_read(tl_ctx *ctx, const char *const *words, size_t count);
/* Adds a YAML document, under `prefix` unless that is empty. A key may appear once. */
void tl_settings_add_yaml(tl_ctx *ctx, json_t *settings, const char *prefix, const char *text, size_t size);
/* A flat object as nested YAML. */
char *tl_settings_yaml(tl_ctx *ctx, const json_t *settings);
