/* scorecard.h: the report's tables, which show where a model is significantly better or worse than another.
 */
#pragma once
#include "verify/differences.h"

/* A card for each model against the reference; a table over all leads if the scoring summarises; and a
 * list of known weaknesses that the models show. */
void tl_scorecard_write(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator,
                        const tl_differences *differences);
