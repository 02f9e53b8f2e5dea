/* terminal.h: a compact scorecard and the findings, for the terminal. */
#pragma once
#include "base/json.h"
#include "verify/scoring.h"

/* Shows the main areas at a few leads, and a table over all leads if the scoring summarises. `scores` is what
 * tl_results_write returns. */
void tl_terminal_print_scores(FILE *out, const tl_scoring *scoring, const json_t *scores);
