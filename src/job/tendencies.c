#include "job/tendencies.h"

#include "base/date.h"
#include "dataset/variable_map.h"

enum { MEASURED_STEPS = 24 };

typedef struct {
    double count, sum, squares;
} sums;

static void add_changes(const float *before, const float *after, size_t points, sums *of_field)
{
    for (size_t i = 0; i < points; i++) {
        double change = (double)after[i] - before[i];
        if (!isfinite(change))
            continue;
        of_field->count++;
        of_field->sum += change;
        of_field->squares += change * change;
    }
}

/* The step that starts at this date or, failing that, the one that ends at it. False if there is neither. */
static bool find_step(const tl_dataset *dataset, size_t date, int64_t timestep, size_t ends[2])
{
    ptrdiff_t later = tl_dataset_date(dataset, dataset->dates[date] + timestep),
              earlier = tl_dataset_date(dataset, dataset->dates[date] - timestep);
    ends[0] = later >= 0 ? date : (size_t)earlier;
    ends[1] = later >= 0 ? (size_t)later : date;
    return later >= 0 || earlier >= 0;
}

/* Returns [field]: the standard deviation of the changes in a sample of steps, or NaN if there is none. */
static const double *measure(tl_ctx *ctx, const tl_dataset *dataset, int64_t timestep)
{
    double *deviations = TL_NEW(ctx, double, dataset->n_fields);
    tl_scope scope = tl_scope_open(ctx);
    size_t points = dataset->n_points, steps = 0;
    sums *all = TL_NEW(ctx, sums, dataset->n_fields);
    float *before = TL_NEW(ctx, float, dataset->n_fields * points),
          *after = TL_NEW(ctx, float, dataset->n_fields * points);
    char *scratch = TL_NEW(ctx, char, tl_dataset_scratch_bytes(dataset));

    tl_date_indices dates = tl_dataset_sample_dates(ctx, dataset, MEASURED_STEPS);
    for (size_t i = 0; tl_ok(ctx) && i < dates.count; i++) {
        size_t ends[2];
        if (!find_step(dataset, dates.indices[i], timestep, ends))
            continue;
        tl_dataset_ahead(dataset, (tl_dataset_request){.date = ends[1]});
        tl_dataset_read(ctx, dataset, ends[0], before, scratch);
        tl_dataset_read(ctx, dataset, ends[1], after, scratch);
        for (size_t f = 0; f < dataset->n_fields; f++)
            add_changes(before + f * points, after + f * points, points, &all[f]);
        steps++;
    }

    for (size_t f = 0; f < dataset->n_fields; f++)
        deviations[f] = sqrt(all[f].squares / all[f].count - pow(all[f].sum / all[f].count, 2));
    tl_check(
        ctx, steps > 0,
        "%s has no two dates that are %s apart, from which to measure tendencies; set loss.tendency=none",
        dataset->path, tl_duration_label((double)timestep).text);
    if (tl_ok(ctx))
        tl_note(ctx, "tendencies  %s lacks their statistics, so they are measured on %zu steps",
                dataset->path, steps);
    tl_scope_close(ctx, scope);
    return deviations;
}

static void complete_from(tl_ctx *ctx, const tl_variables *variables, int64_t timestep,
                          const tl_dataset *dataset)
{
    const tl_statistics *stored = NULL;
    const double *measured = NULL;
    for (int i = variables->n_forcings; tl_ok(ctx) && i < variables->n_inputs; i++) {
        tl_variable *v = &variables->items[i];
        int field = v->tendency_ratio > 0 ? -1 : tl_variable_map_find_field(dataset, v);
        if (field < 0)
            continue;

        /* A description has no values, and a plan does not depend on weights. */
        v->tendency_ratio = 1;
        if (dataset->described)
            continue;
        stored = stored ? stored : tl_dataset_tendencies(ctx, dataset, timestep);
        if (!tl_ok(ctx))
            return;
        if (isnan(stored[field].stdev) && !measured)
            measured = measure(ctx, dataset, timestep);

        /* A field that never changes keeps the ratio 1. */
        double deviation = measured && isnan(stored[field].stdev) ? measured[field] : stored[field].stdev;
        double ratio = dataset->fields[field].statistics.stdev / deviation;
        if (isfinite(ratio) && ratio > 0)
            v->tendency_ratio = ratio;
    }
}

void tl_tendencies_complete(tl_ctx *ctx, const tl_variables *variables, int64_t timestep,
                            const tl_dataset *const *datasets, size_t count)
{
    for (size_t d = count; d > 0; d--)
        if (datasets[d - 1] && datasets[d - 1]->backend)
            complete_from(ctx, variables, timestep, datasets[d - 1]);

    for (int i = variables->n_forcings; i < variables->n_inputs; i++)
        tl_check(ctx, variables->items[i].tendency_ratio > 0,
                 "loss.tendency needs the tendencies of %s, which no dataset has; give its dataset, or set "
                 "loss.tendency=none",
                 variables->items[i].name);
}
