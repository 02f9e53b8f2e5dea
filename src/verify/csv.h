/* csv.h: the scores as CSV, with one number in each row. */
#pragma once
#include "base/json.h"
#include "verify/scoring.h"

/* `scores` is what tl_scores_json returns. */
void tl_csv_write_scores(FILE *out, const tl_scoring *scoring, const json_t *scores);
