/* duration.h: how long a planned job would take on each known GPU. docs/memory.md lists the fields. */
#pragma once
#include "plan/memory.h"

/* A new reference, for a job on a GPU under the estimate's plan. */
json_t *tl_duration_json(const tl_job *job, const tl_estimate *estimate);
/* A new reference: a copy of one stage's `duration`, whose hours are summed over the reports in `stages`. */
json_t *tl_duration_of_stages(const json_t *duration, const json_t *stages);
