/* command_line.h: what a user typed, as one flat JSON object from dotted keys to strings, lists of strings,
 * or null. Relative paths among the values become absolute. */
#pragma once
#include "base/json.h"

/* The settings of a recipe file, which may be NULL, under those of overrides that are each "key=value". The
 * file may also be a config or a checkpoint of Anemoi's (anemoi/translate.h). */
json_t *tl_command_line_read(tl_ctx *ctx, const char *file, const char *const *overrides, size_t count);
/* The same of a command's words, among which one may be a recipe file. */
json_t *tl_command_line_settings(tl_ctx *ctx, const char *const *words, size_t count);
/* The settings of a file like those in checkpoints/. NULL if it lacks the key "checkpoint". */
json_t *tl_command_line_described_base(tl_ctx *ctx, const char *path);
/* Whether a first word is neither a recipe nor key=value. */
bool tl_command_line_names_a_base(const char *word);
/* The command followed by the words, quoted for a shell and without passwords, for a run's record. */
const char *tl_command_line_text(tl_ctx *ctx, const char *command, const char *const *words, size_t count);
