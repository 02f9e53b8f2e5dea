#include "loader/source.h"

#include "checks/agreement.h"
#include "checks/scale.h"
#include "loader/ledger.h"

static const tl_limits *limits_of(tl_ctx *ctx, const tl_source *source, int p)
{
    const tl_dataset *dataset = source->grid->parts[p].dataset;
    tl_limits *limits = TL_NEW(ctx, tl_limits, (size_t)source->variables->count);
    for (int v = 0; v < source->variables->count; v++) {
        const tl_variable *variable = &source->variables->items[v];
        if (source->feeds[p][v].field < 0)
            continue;
        const tl_field *field = &dataset->fields[source->feeds[p][v].field];
        bool needed = v < source->variables->n_inputs && source->policy.nan_inputs != TL_FILL_NAN;
        limits[v] = tl_limits_of(ctx, variable, field, p == TL_GLOBE, !source->policy.any_values);
        limits[v].refuses_nan = needed && isnan(variable->fill);
        limits[v].needs_value = needed && !isnan(variable->fill) && !field->typical.empty;
    }
    return limits;
}

static void connect_part(tl_ctx *ctx, tl_source *source, int p, tl_variable_map_rules rules)
{
    const tl_dataset *dataset = source->grid->parts[p].dataset;
    bool is_new = !source->feeds[p];
    if (is_new)
        source->feeds[p] = tl_variable_maps_new(ctx, dataset, source->variables, rules);
    if (!tl_ok(ctx) || dataset->described)
        return;
    source->limits[p] = limits_of(ctx, source, p);
    source->keys[p] = tl_place_keys(ctx, dataset);

    /* The comparison with the globe comes first, since it tells the cause best. */
    if (p == TL_REGION && !rules.globe->described && !rules.any_statistics) {
        source->overlap = tl_overlap_new(ctx, source->grid);
        source->distances = tl_check_agreement(ctx, source, rules);
    }
    if (is_new)
        tl_check_statistics(ctx, dataset, source->variables, source->feeds[p], rules);
}

void tl_source_connect(tl_ctx *ctx, tl_source *source, tl_variable_map_rules rules)
{
    if (!tl_ok(ctx))
        return;
    rules.timestep = source->timestep;
    rules.global = true;
    connect_part(ctx, source, TL_GLOBE, rules);

    rules.global = false;
    rules.globe = source->grid->parts[TL_GLOBE].dataset;
    if (tl_ok(ctx) && source->grid->parts[TL_REGION].dataset)
        connect_part(ctx, source, TL_REGION, rules);
    source->ledger = tl_ledger_new(ctx, rules.globe->n_dates);
}

void tl_source_select(tl_ctx *ctx, tl_source *source, const int32_t *points, size_t count)
{
    int32_t *index = TL_NEW(ctx, int32_t, count), *row = TL_NEW(ctx, int32_t, count);
    size_t first = 0, picked = 0;
    for (int p = 0; p < TL_PARTS; first += source->grid->parts[p++].count) {
        const tl_dataset *dataset = source->grid->parts[p].dataset;
        bool *stretches = TL_NEW(ctx, bool, dataset ? tl_stretches(dataset->n_points) : 0);
        size_t before = picked;
        for (size_t i = 0; i < count; i++) {
            size_t point = points ? (size_t)points[i] : i;
            if (point < first || point >= first + source->grid->parts[p].count)
                continue;
            index[picked] = source->grid->parts[p].index[point - first];
            stretches[index[picked] / TL_STRETCH] = true;
            row[picked++] = (int32_t)i;
        }
        source->picks[p] = (tl_picks){picked - before, index + before, row + before, stretches};
    }
}

/* Whether a dataset is without a date that the state needs. *time becomes that date. With `checker`, the
 * files of those dates are checked too. */
static bool part_lacks(const tl_source *source, int p, int64_t *time, tl_ctx *checker)
{
    const tl_dataset *dataset = source->grid->parts[p].dataset;
    tl_variable_map done = {0};
    for (int v = 0; dataset && v < source->variables->count; v++) {
        tl_variable_map feed = source->feeds[p][v];
        bool repeats = feed.terms == done.terms && feed.period == done.period;
        for (int term = v > 0; !repeats && term < feed.terms; term++) {
            ptrdiff_t index = tl_dataset_date(dataset, *time - term * feed.period);
            if (index < 0) {
                *time -= term * feed.period;
                return true;
            }
            if (checker)
                tl_dataset_check(checker, dataset, (size_t)index);
        }
        done = feed.terms > 1 ? feed : done;
    }
    return false;
}

/* The first such dataset, or NULL. */
static const tl_dataset *lacking(const tl_source *source, int64_t *time, tl_ctx *checker)
{
    for (int p = 0; p < TL_PARTS; p++)
        if (part_lacks(source, p, time, checker))
            return source->grid->parts[p].dataset;
    return NULL;
}

bool tl_source_has(const tl_source *source, int part, int64_t time)
{
    return !(part < TL_PARTS ? part_lacks(source, part, &time, NULL) : lacking(source, &time, NULL) != NULL);
}

const char *tl_describe_dates(tl_ctx *ctx, const tl_dataset *dataset)
{
    return tl_format(ctx, "%s runs from %s to %s every %s", dataset->path,
                     tl_date_label(dataset->dates[0]).text,
                     tl_date_label(dataset->dates[dataset->n_dates - 1]).text,
                     tl_duration_label((double)dataset->frequency).text);
}

void tl_source_require(tl_ctx *ctx, const tl_source *source, int64_t time)
{
    const tl_dataset *dataset = tl_ok(ctx) ? lacking(source, &time, NULL) : NULL;
    if (dataset)
        tl_fail(ctx, "there is no data for %s (%s); choose another date", tl_date_label(time).text,
                tl_describe_dates(ctx, dataset));
}

tl_samples tl_source_samples(tl_ctx *ctx, const tl_source *source, tl_period period,
                             const tl_period *excluded, int steps, const char *key)
{
    if (!tl_ok(ctx))
        return (tl_samples){0};
    const tl_part *parts = source->grid->parts;
    const tl_dataset *global = parts[TL_GLOBE].dataset, *regional = parts[TL_REGION].dataset;
    tl_samples samples = {TL_NEW(ctx, int64_t, global->n_dates), 0, steps};
    bool *used = TL_NEW(ctx, bool, global->n_dates);
    int64_t step = source->timestep;
    for (size_t d = 0; d < global->n_dates; d++) {
        int64_t time = global->dates[d], first = time - (source->input_times - 1) * step,
                last = time + steps * step;
        bool whole = first >= period.first && last <= period.last &&
                     (!excluded || last < excluded->first || first > excluded->last);
        for (int64_t t = first; whole && t <= last; t += step)
            whole = !lacking(source, &(int64_t){t}, NULL);
        for (int64_t t = first; whole && t <= last; t += step)
            used[tl_dataset_date(global, t)] = true;
        if (whole)
            samples.times[samples.count++] = time;
    }
    tl_check(ctx, samples.count > 0,
             "%s holds no %d dates in a row, %s apart, that have data (%s%s%s); choose other dates", key,
             source->input_times + steps, tl_duration_label((double)step).text,
             tl_describe_dates(ctx, global), regional ? "; " : "",
             regional ? tl_describe_dates(ctx, regional) : "");
    for (size_t d = 0; tl_ok(ctx) && d < global->n_dates; d++)
        if (used[d])
            lacking(source, &(int64_t){global->dates[d]}, ctx);
    return samples;
}
