/* verify.h: checkpoints against analyses, beside persistence and climatology. docs/verify.md has the methods.
 */
#pragma once
#include "verify/results.h"

enum { TL_MOST_CHECKPOINTS = 8 };

/* The options are as typed, and NULL if they are not given. */
typedef struct {
    const char *const *paths;
    int count;
    const json_t *settings;
    int steps, members; /* of each ensemble */
    const char *output, *names, *domain, *every, *variables, *thresholds, *areas, *climate, *block, *example,
        *places, *perturbations;
    tl_overwrite *overwrite;
} tl_verification;

/* Writes the report and the scores, and returns those. */
json_t *tl_verify(tl_ctx *ctx, const tl_verification *request);
