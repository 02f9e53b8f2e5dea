/* terminal.h: the main scores as a table for the terminal. */
#pragma once
#include "base/json.h"
#include "verify/scoring.h"

/* Shows the first area at the first and the last lead, and over all leads if those are summarised. `scores`
 * is what tl_scores_json returns. */
void tl_terminal_print_scores(FILE *out, const tl_scoring *scoring, const json_t *scores);
