/* scores.h: a verification's results as JSON, as CSV and as a table. docs/verify.md lists the fields. */
#pragma once
#include "verify/accumulator.h"

json_t *tl_scores_json(tl_ctx *ctx, const tl_accumulator *accumulator);
/* One number to a row. */
void tl_scores_csv(FILE *out, const json_t *scores);
/* The first and the last lead in the first area. */
void tl_scores_table(FILE *out, const json_t *scores);

/* The row's entries under the keys, which end with NULL; then the metric, its value and its interval. */
void tl_csv_row(FILE *out, const char *const *keys, const json_t *row, const char *metric,
                const json_t *value);
/* The row's text under the key, padded to the width. */
void tl_table_name(FILE *out, const json_t *row, const char *key, int width);
