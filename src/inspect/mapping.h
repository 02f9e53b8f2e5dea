/* mapping.h: how a dataset would feed each variable of a model. */
#pragma once
#include "base/json.h"

/* Whether a command's first two words are a base and a dataset, and not two files of data or a config and its
 * setting. */
bool tl_inspect_takes_for_mapping(tl_ctx *ctx, const char *first, const char *second);
/* `words` are the dataset and then settings, as tl-warmstart takes them. Returns the report that --json
 * prints. What would stop the training is part of the report, and no error. */
json_t *tl_inspect_mapping(tl_ctx *ctx, const char *base, const char *const *words, size_t count);
bool tl_inspect_is_mapping(const json_t *report);
void tl_inspect_print_mapping(FILE *out, const json_t *report);
