/* yaml.h: YAML as one flat JSON object, from dotted keys to strings, lists of strings, or null. */
#pragma once
#include "base/json.h"

/* Adds a document, under `prefix` unless that is empty. A key may appear once. */
void tl_yaml_add(tl_ctx *ctx, json_t *settings, const char *prefix, const char *text, size_t size);
json_t *tl_yaml_read(tl_ctx *ctx, const char *path);
/* A value without quotes, as a new reference. */
json_t *tl_yaml_plain(const char *text);
/* By its name. */
bool tl_is_yaml(const char *path);
/* Nested again. */
char *tl_yaml_text(tl_ctx *ctx, const json_t *settings);
