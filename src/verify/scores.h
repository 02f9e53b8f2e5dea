/* scores.h: a verification's results as JSON, as CSV and as a table. docs/verify.md lists the fields. */
#pragma once
#include "verify/tally.h"

json_t *tl_scores_json(tl_ctx *ctx, const tl_tally *tally);
/* One number to a row. */
void tl_scores_csv(FILE *out, const json_t *scores);
/* The first and the last lead in the first area. */
void tl_scores_table(FILE *out, const json_t *scores);
