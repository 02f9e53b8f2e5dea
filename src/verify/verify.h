/* verify.h: checkpoints against analyses, beside persistence and climatology. docs/verify.md has the methods.
 */
#pragma once
#include "base/file.h"
#include "base/json.h"

enum { TL_MOST_CHECKPOINTS = 8 };

/* The options are as typed, and NULL if they are not given. */
typedef struct {
    const char *const *paths;
    int count;
    const json_t *settings;
    int steps, members; /* of each ensemble */
    const char *output, *names, *domain, *every, *variables, *thresholds, *areas, *climate, *block, *example,
        *places, *perturbations;
} tl_verification;

/* Writes the report and the scores, and returns those. */
json_t *tl_verify(tl_ctx *ctx, const tl_verification *request);

enum { TL_REPORT, TL_CSV, TL_JSON, TL_RESULTS };

/* Before any forecast, so that a folder that cannot be written shows at once. */
void tl_open_results(tl_ctx *ctx, const char *output, tl_draft *drafts[TL_RESULTS]);
/* Once the report and the CSV are written. The scores gain the files' paths. */
void tl_publish_results(tl_ctx *ctx, tl_draft *drafts[TL_RESULTS], json_t *scores);
