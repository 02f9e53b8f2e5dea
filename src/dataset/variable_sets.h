/* variable_sets.h: sets of variables that have a name. */
#pragma once
#include "base/json.h"

/* A list of the names in the set, or NULL if there is no such set. The only one is MLPP-47. */
const json_t *tl_variable_set(tl_ctx *ctx, const char *name);
