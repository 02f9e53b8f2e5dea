/* command_line.h: what a user typed, as one flat JSON object from dotted keys to strings, lists of strings,
 * or null. */
#pragma once
#include "base/json.h"

/* words: an optional recipe file, then key=value overrides. Relative paths among the values become absolute.
 */
json_t *tl_command_line_settings(tl_ctx *ctx, const char *const *words, size_t count);
/* The settings of a file like those in checkpoints/. NULL if it lacks the key "checkpoint". */
json_t *tl_described_base(tl_ctx *ctx, const char *path);
/* Whether a first word is neither a recipe nor key=value. */
bool tl_names_a_base(const char *word);
