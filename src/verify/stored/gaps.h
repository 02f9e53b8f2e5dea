/* gaps.h: the points at which forecast files have no value, case by case. No model is scored there, since a
 * model that leaves out what is hard would gain by it. */
#pragma once
#include "verify/accumulator.h"

typedef struct tl_gaps tl_gaps;

tl_gaps *tl_gaps_new(tl_ctx *ctx, const tl_accumulator *accumulator, int quantities, size_t points);
/* Keeps a case's gaps: [point]. Its system does not matter. A case that is not given has none. */
void tl_gaps_keep(tl_gaps *gaps, tl_case_id id, const bool *is_gap);
/* Sets values: [point] to NaN in the case's gaps. */
void tl_gaps_apply(const tl_gaps *gaps, tl_case_id id, float *values);
