/* yaml.h: YAML as a tree, or as one flat JSON object from dotted keys to strings, lists of strings or null.
 */
#pragma once
#include "base/json.h"

/* Adds the keys of a document to `settings`, under `prefix` unless that is empty. A key may appear only once.
 */
void tl_yaml_add(tl_ctx *ctx, json_t *settings, const char *prefix, const char *text, size_t size);
json_t *tl_yaml_read(tl_ctx *ctx, const char *path);
/* Says of a dotted key whether a mapping or a list there is one value, which then stays a tree. */
typedef bool tl_yaml_is_whole(const char *key);
/* The same two, with such values. */
void tl_yaml_add_with(tl_ctx *ctx, json_t *settings, const char *prefix, const char *text, size_t size,
                      tl_yaml_is_whole *is_whole);
json_t *tl_yaml_read_with(tl_ctx *ctx, const char *path, tl_yaml_is_whole *is_whole);
/* These return a document as a tree, with its aliases and merge keys resolved, or NULL after an error. A
 * value without quotes is null, a truth value or a number where OmegaConf takes it for one. Dates stay texts.
 */
json_t *tl_yaml_tree(tl_ctx *ctx, const char *text, size_t size);
json_t *tl_yaml_read_tree(tl_ctx *ctx, const char *path);
/* Returns a new reference to what a value without quotes stands for: null for YAML's and Python's spellings
 * of it, and otherwise the string. */
json_t *tl_yaml_plain(const char *text);
/* Whether the name ends in .yaml or .yml. */
bool tl_yaml_has_suffix(const char *path);
/* Writes flat settings as nested YAML. */
char *tl_yaml_text(tl_ctx *ctx, const json_t *settings);
