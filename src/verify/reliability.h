/* reliability.h: how often an event happens where an ensemble gives it some probability, which is the share
 * of its members that reach a threshold. It covers the models, in the accumulator's first area and quantity.
 */
#pragma once
#include "verify/accumulator.h"

typedef struct {
    const tl_accumulator *accumulator;
    double *sums; /* [model, lead, threshold, bin, sum]; they add up over ranks */
    size_t n_sums;
} tl_reliability;

tl_reliability tl_reliability_new(tl_ctx *ctx, const tl_accumulator *accumulator);
/* The case must be summarised. One of a baseline is left out. */
void tl_reliability_add(const tl_reliability *reliability, tl_case_id id, const tl_case *c);

/* A new reference to a list, with a row for each model, threshold and lead, and for all leads together. */
json_t *tl_reliability_json(const tl_reliability *reliability);
/* The report's diagrams, over all leads. */
void tl_reliability_write(tl_ctx *ctx, FILE *out, const tl_reliability *reliability);
