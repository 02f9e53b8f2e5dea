/* json.h: conveniences over jansson. The getters accept a root that is NULL. */
#pragma once
#include "base/ctx.h"

#include <jansson.h>

/* Hands a new reference to the current scope. */
json_t *tl_json_own(tl_ctx *ctx, json_t *value);
/* Like json_loadb, but reads Python's dialect too: a bare NaN, Infinity or -Infinity becomes that string.
 * Refuses a text of over 4 million values. */
json_t *tl_json_load(const char *text, size_t size, json_error_t *error);
/* tl_json_load with a result that the scope owns. A damaged text fails with a message that calls it `name`.
 */
json_t *tl_json_parse(tl_ctx *ctx, const char *text, size_t size, const char *name);
json_t *tl_json_read(tl_ctx *ctx, const char *path);
/* `flags` are those of json_dumps. */
char *tl_json_text(tl_ctx *ctx, const json_t *value, size_t flags);
/* A string itself, and any other value as JSON. YAML takes a name or a year such as 2024 for a number. */
const char *tl_json_spelling(tl_ctx *ctx, const json_t *value);
void tl_json_write(tl_ctx *ctx, const char *path, const json_t *value);

/* Returns the value at a dotted path such as "model.processor.num_heads", or NULL if it is absent or null. */
json_t *tl_json_at(const json_t *root, const char *path);
/* These return `otherwise` if the value is absent or of another type. */
const char *tl_json_string(const json_t *root, const char *path, const char *otherwise);
double tl_json_number(const json_t *root, const char *path, double otherwise);
/* Also returns `otherwise` for a number that is not whole or does not fit an int. */
int tl_json_int(const json_t *root, const char *path, int otherwise);
/* Whether the value is the given string, or a list that holds it. */
bool tl_json_has(const json_t *list, const char *text);
/* Returns a new reference to the number, or to null if the number is not finite. */
json_t *tl_json_real(double value);
/* Stores a new reference at a dotted path, and makes the objects on the way that are missing. */
void tl_json_put(json_t *root, const char *path, json_t *value);
