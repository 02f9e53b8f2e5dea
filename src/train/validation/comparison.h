/* comparison.h: where a run's last weights forecast better or worse than its base. docs/commands.md lists the
 * fields of the JSON. */
#pragma once
#include "train/error_sums.h"
#include "train/intake.h"

/* Forecasts from each domain's compared samples, and draws the first of them into the run's folder. Sets the
 * state's comparison on rank 0, unless the run has no base. Returns false after an error, and if t->stop cut
 * it short. `known` receives the sums of each domain. All ranks call this. */
bool tl_comparison_make(tl_ctx *ctx, tl_training *t, const tl_validation_samples *samples,
                        tl_known_sums *known);
/* The scores of the first and the last lead as a table, and then the verdicts. `comparison` may be NULL. */
void tl_comparison_print(FILE *out, const json_t *comparison);
