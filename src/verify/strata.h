/* strata.h: the scores of forecasts by season and by time of day, over all leads. A forecast counts at the
 * time for which it is valid. */
#pragma once
#include "verify/accumulator.h"

/* Adds the fields "seasons" and "hours" to the JSON of the scores. */
void tl_strata_add_json(const tl_accumulator *accumulator, json_t *scores);
/* Writes the report's section. */
void tl_strata_write(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, int open_quantity);
