#include "train/leakage.h"

/* Each date of the period that all datasets of the source have. The period may be NULL. */
static tl_periods dates_with_data(tl_ctx *ctx, const tl_source *source, const tl_period *period)
{
    const tl_dataset *global = source->grid->parts[TL_GLOBE].dataset;
    tl_periods dates = {.items = TL_NEW(ctx, tl_period, global->n_dates)};
    for (size_t i = 0; period && i < global->n_dates; i++) {
        int64_t date = global->dates[i];
        if (date >= period->first && date <= period->last && tl_source_has(source, TL_PARTS, date))
            dates.items[dates.count++] = (tl_period){date, date};
    }
    return dates;
}

tl_run_dates tl_leakage_of_forecasts(tl_ctx *ctx, const tl_job *job, const char *run_id,
                                     const tl_samples *samples)
{
    json_t *own = tl_json_own(ctx, json_array());
    tl_scored validated[TL_MAX_DOMAINS] = {0};
    for (size_t d = 0; tl_ok(ctx) && d < job->n_domains; d++) {
        const tl_domain *domain = &job->domains[d];
        const char *key;
        const tl_period *validate = tl_job_period(ctx, job, domain, true, &key);

        tl_trainer trainer = {.run_id = run_id, .domain = domain->recipe->name};
        tl_training_dates_add_all(ctx, own, trainer,
                                  tl_leakage_sample_periods(ctx, &domain->source, samples[d]), validate);
        validated[d].periods = dates_with_data(ctx, &domain->source, validate);
    }
    return tl_leakage_of_run(ctx, job, run_id, tl_ancestry_forecast_span, own, validated);
}
