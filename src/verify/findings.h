/* findings.h: what a verification has shown, in a few sentences for a reader who has no time for its tables.
 */
#pragma once
#include "verify/differences.h"

/* A list of paragraphs in plain text: one for each model and main area, and then any that qualify them. */
json_t *tl_findings(tl_ctx *ctx, const tl_accumulator *accumulator, const tl_differences *differences);
