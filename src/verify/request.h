/* request.h: what a user asks of tl-verify. */
#pragma once
#include "base/json.h"
#include "formats/overwrite.h"

enum { TL_MOST_CHECKPOINTS = 8 };

/* The texts are the options as they were typed, and NULL where they were not given. */
typedef struct {
    const char *const *paths; /* [count]: the checkpoints */
    int count;
    const json_t *settings;
    int members; /* of each ensemble */
    const char *output, *names, *domain, *every, *thresholds;
    const char *shown_start; /* --case */
    tl_overwrite *overwrite;

    /* Only forecasts on graphs use these. */
    int steps;
    const char *variables, *areas, *climate, *block, *places, *perturbations, *boundary;
} tl_verify_request;

/* Which of the starts the report shows: the first within --case, or by default the middle one. */
size_t tl_request_shown_start(tl_ctx *ctx, const tl_verify_request *request, const int64_t *starts,
                              size_t count);
