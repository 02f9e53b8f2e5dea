#include "dataset/estimate.h"

#include "dataset/statistics.h"
#include "remote/object.h"

const bool *tl_estimate_wanted(tl_ctx *ctx, const tl_dataset *dataset, size_t first)
{
    if (first == 0)
        return NULL;
    size_t n_stretches = tl_stretches(dataset->n_points);
    bool *wanted = TL_NEW(ctx, bool, dataset->n_fields * n_stretches);
    memset(wanted + first * n_stretches, true, (dataset->n_fields - first) * n_stretches);
    return wanted;
}

void tl_estimate_statistics(tl_ctx *ctx, const tl_dataset *dataset, size_t first)
{
    enum { AFFORDABLE_VALUES = 1 << 26, FEWEST_DATES = 12, MOST_DATES = 512 };
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    size_t n_points = dataset->n_points, date_size = dataset->n_fields * n_points;
    size_t affordable = (size_t)fmin(fmax(AFFORDABLE_VALUES / (double)date_size, FEWEST_DATES), MOST_DATES);
    tl_date_indices dates = tl_dataset_sample_dates(ctx, dataset, affordable);

    const bool *wanted = tl_estimate_wanted(ctx, dataset, first);
    float *values = TL_NEW(ctx, float, date_size);
    char *scratch = TL_NEW(ctx, char, tl_dataset_scratch_bytes(dataset));
    tl_running_statistics *totals = TL_NEW(ctx, tl_running_statistics, dataset->n_fields);
    for (size_t d = 0, ahead = 0; tl_ok(ctx) && d < dates.count; d++) {
        for (; ahead < TL_MIN(d + TL_DATES_AHEAD, dates.count); ahead++)
            tl_dataset_ahead(dataset, (tl_dataset_request){.date = dates.indices[ahead], .wanted = wanted});
        tl_dataset_read_wanted(ctx, dataset, dates.indices[d], wanted, values, scratch);
        for (size_t f = first; tl_ok(ctx) && f < dataset->n_fields; f++)
            tl_statistics_add(&totals[f], tl_statistics_of(values + f * n_points, n_points));
        if (first > 0 && !tl_ok(ctx) && !tl_object_has_failed(ctx))
            tl_recover(ctx);
    }

    for (size_t f = first; f < dataset->n_fields; f++)
        dataset->fields[f].statistics = tl_statistics_finish(totals[f]);
    tl_scope_close(ctx, scope);
}
