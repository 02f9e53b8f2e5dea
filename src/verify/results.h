/* results.h: the files that tl-verify writes: a report, and the scores as CSV and as JSON. */
#pragma once
#include "base/json.h"
#include "formats/overwrite.h"

enum { TL_REPORT, TL_CSV, TL_JSON, TL_RESULTS };

/* Before any forecast, so that a file that may not or cannot be written shows at once. */
void tl_open_results(tl_ctx *ctx, const char *output, tl_overwrite *overwrite, tl_draft *drafts[TL_RESULTS]);
/* Once the report and the CSV are written. The scores gain the files' paths. */
void tl_publish_results(tl_ctx *ctx, tl_draft *drafts[TL_RESULTS], json_t *scores);
