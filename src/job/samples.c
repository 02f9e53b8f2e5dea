#include "job/samples.h"

#include "job/data_dates.h"

tl_samples tl_job_training_samples(tl_ctx *ctx, const tl_job *job, const tl_domain *domain, int rollout)
{
    const char *key, *validate_key;
    const tl_period *train = tl_job_period(ctx, job, domain, false, &key);
    const tl_period *validate = tl_job_period(ctx, job, domain, true, &validate_key);
    tl_period period = tl_data_dates_narrow(ctx, job->recipe, domain->recipe,
                                            train ? *train : (tl_period){INT64_MIN, INT64_MAX});
    if (train)
        return tl_source_samples(ctx, &domain->source, period, NULL, rollout, key);
    return tl_source_samples(ctx, &domain->source, period, validate, rollout,
                             validate ? "split.train, which is all but split.validate,"
                                      : "split.train, which is all dates,");
}
