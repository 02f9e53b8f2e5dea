/* scores.h: the scores of a verification as JSON. docs/verify.md lists the fields. */
#pragma once
#include "verify/differences.h"

/* The fields that every verification has. The caller adds its own. */
json_t *tl_scores_json(tl_ctx *ctx, const tl_accumulator *accumulator, const tl_differences *differences);
/* Appends a row that names the system and the cell to the list, and returns that row. */
json_t *tl_scores_add_row(const tl_accumulator *accumulator, json_t *list, int system, tl_cell cell);
/* A new reference to a list, in which a number that is not finite is null. */
json_t *tl_scores_list(const double *values, int count);
