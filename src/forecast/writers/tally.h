/* tally.h: how many members reach each threshold, at each lead and point. The counts wait in a file, so that
 * memory does not grow with the steps. */
#pragma once
#include "forecast/writers/writer.h"

typedef struct tl_tally tl_tally;

/* Of the form's quantities that have thresholds. The file lies beside the form's. */
tl_tally *tl_tally_new(tl_ctx *ctx, const tl_forecast_form *form);
void tl_tally_add(tl_ctx *ctx, const tl_tally *tally, tl_forecast_lead lead);
/* Sets percentages: [point], which are NaN where any member is. */
void tl_tally_read(tl_ctx *ctx, const tl_tally *tally, int lead, int quantity, int threshold,
                   float *percentages);
