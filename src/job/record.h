/* record.h: the record of a domain's datasets, from the datasets themselves or from a base that has none. */
#pragma once
#include "dataset/record.h"
#include "job/job.h"

/* The definition of the domain's region or globe. Both are the regional dataset's if the domain has a rim.
 * NULL if there is no such part, or the recipe does not name its data. */
const json_t *tl_job_definition(tl_ctx *ctx, const tl_job *job, const tl_domain *domain, int part);
/* Of a domain whose source is connected. NULL after an error. */
tl_data_record *tl_job_record(tl_ctx *ctx, const tl_job *job, const tl_domain *domain);
/* Gives each of the job's graphs its record, which its checkpoints then carry. */
void tl_job_keep_records(tl_ctx *ctx, const tl_job *job);
