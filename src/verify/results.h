/* results.h: the files that tl-verify writes: the report, and the scores as CSV and as JSON. */
#pragma once
#include "verify/report.h"

typedef struct {
    tl_draft *report, *csv, *json;
} tl_results;

/* Call this before any forecast, so that a file that may not or cannot be written shows at once. Only rank 0
 * writes, so on other ranks the drafts are NULL. */
tl_results tl_results_open(tl_ctx *ctx, const tl_verify_request *request);
/* Ends the accumulator, writes all three files and returns the JSON; or NULL after an error. `fields` are the
 * caller's additions to the JSON. */
json_t *tl_results_write(tl_ctx *ctx, tl_results results, tl_accumulator *accumulator, json_t *fields,
                         const tl_report_content *content);
