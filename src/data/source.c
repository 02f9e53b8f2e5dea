#include "data/source.h"

#include <float.h>

void tl_source_connect(tl_ctx *ctx, tl_source *source, tl_feed_rules rules)
{
    rules.timestep = source->timestep;
    for (int p = 0; p < TL_PARTS; p++) {
        rules.global = p == TL_GLOBE;
        if (tl_ok(ctx) && source->grid->parts[p].dataset && !source->feeds[p])
            source->feeds[p] = tl_feeds_new(ctx, source->grid->parts[p].dataset, source->variables, rules);
    }
}

void tl_source_select(tl_ctx *ctx, tl_source *source, const int32_t *points, size_t count)
{
    int32_t *index = TL_NEW(ctx, int32_t, count), *row = TL_NEW(ctx, int32_t, count);
    size_t first = 0, picked = 0;
    for (int p = 0; p < TL_PARTS; first += source->grid->parts[p++].count) {
        size_t before = picked;
        for (size_t i = 0; i < count; i++) {
            size_t point = points ? (size_t)points[i] : i;
            if (point < first || point >= first + source->grid->parts[p].count)
                continue;
            index[picked] = source->grid->parts[p].index[point - first];
            row[picked++] = (int32_t)i;
        }
        source->picks[p] = (tl_picks){picked - before, index + before, row + before};
    }
}

/* Whether a dataset is without a date that the state needs. *time becomes that date. With `checker`, the
 * files of those dates are checked too. */
static bool part_lacks(const tl_source *source, int p, int64_t *time, tl_ctx *checker)
{
    const tl_dataset *dataset = source->grid->parts[p].dataset;
    tl_feed done = {0};
    for (int v = 0; dataset && v < source->variables->count; v++) {
        tl_feed feed = source->feeds[p][v];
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

static const char *describe_dates(tl_ctx *ctx, const tl_dataset *dataset)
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
                describe_dates(ctx, dataset));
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
             source->input_times + steps, tl_duration_label((double)step).text, describe_dates(ctx, global),
             regional ? "; " : "", regional ? describe_dates(ctx, regional) : "");
    for (size_t d = 0; tl_ok(ctx) && d < global->n_dates; d++)
        if (used[d])
            lacking(source, &(int64_t){global->dates[d]}, ctx);
    return samples;
}

/* Fills or refuses the values of one variable that are not finite. */
static void settle_gaps(tl_ctx *ctx, const tl_source *source, int p, int64_t time, int v, bool input,
                        float *rows)
{
    const tl_part *part = &source->grid->parts[p];
    const tl_variable *variable = &source->variables->items[v];
    bool masked = source->feeds[p][v].masked, imputed = !isnan(variable->fill);
    float fill = imputed ? variable->fill : tl_normal_mean(variable);
    for (size_t i = 0; tl_ok(ctx) && i < source->picks[p].count; i++) {
        float *value = &rows[(size_t)source->picks[p].row[i] * (size_t)source->variables->count + (size_t)v];
        tl_check(ctx, !isinf(*value),
                 "%s has an infinite %s at %s; repair it, or list the date under missing_dates",
                 part->dataset->path, variable->name, tl_date_label(time).text);
        if (isnan(*value) && (input || (imputed && source->fill_targets && !masked)) &&
            tl_require(ctx, source->fill_inputs || imputed || masked,
                       "%s has NaN in the input %s at %s; list the date under missing_dates, or set "
                       "data.missing_inputs=mean",
                       part->dataset->path, variable->name, tl_date_label(time).text))
            *value = fill;
    }
}

static float combine(tl_process process, float so_far, float earlier, int term)
{
    if (isnan(earlier) || process == TL_SUM)
        return so_far + earlier;
    if (process == TL_MEAN)
        return so_far + (earlier - so_far) / (float)(term + 1);
    return (process == TL_MAXIMUM ? earlier > so_far : earlier < so_far) ? earlier : so_far;
}

static size_t date_size(const tl_dataset *dataset)
{
    return dataset->n_fields * dataset->n_points;
}

/* The room for reading holds one date, a second where there are sums over several, and what Zarr needs. */
static size_t dates_in_room(const tl_source *source, int p)
{
    bool sums = false;
    for (int v = 0; v < source->variables->count; v++)
        sums |= source->feeds[p][v].terms > 1;
    return sums ? 2 : 1;
}

size_t tl_source_room(const tl_source *source)
{
    size_t most = 0;
    for (int p = 0; p < TL_PARTS; p++) {
        const tl_dataset *dataset = source->grid->parts[p].dataset;
        if (dataset)
            most = TL_MAX(most, dates_in_room(source, p) * date_size(dataset) * sizeof(float) +
                                    tl_dataset_room(dataset));
    }
    return most;
}

/* Adds the earlier periods to the fields that need them. Each date is read once for each length of period. */
static void add_earlier(tl_ctx *ctx, const tl_source *source, int p, int64_t time, float *fields)
{
    const tl_dataset *dataset = source->grid->parts[p].dataset;
    const tl_feed *feeds = source->feeds[p], *end = feeds + source->variables->count;
    int *done = TL_NEW(ctx, int, (size_t)source->variables->count);
    for (const tl_feed *first = feeds; tl_ok(ctx) && first < end; first++) {
        for (int term = done[first - feeds] + 1; term < first->terms; term++) {
            float *earlier = fields + date_size(dataset);
            tl_dataset_read(ctx, dataset, (size_t)tl_dataset_date(dataset, time - term * first->period),
                            earlier, (char *)(earlier + date_size(dataset)));
            for (const tl_feed *feed = first; tl_ok(ctx) && feed < end; feed++) {
                if (feed->period != first->period || term >= feed->terms || term <= done[feed - feeds])
                    continue;
                tl_process process = dataset->fields[feed->field].meaning.process;
                size_t start = (size_t)feed->field * dataset->n_points;
                for (size_t i = start; i < start + dataset->n_points; i++)
                    fields[i] = combine(process, fields[i], earlier[i], term);
                done[feed - feeds] = term;
            }
        }
    }
}

/* Points first to end - 1 of one variable, into its column. False if any value is not finite. */
static bool fill_column(const tl_source *source, int p, size_t v, const tl_moment *moment,
                        const float *fields, size_t first, size_t end, float *column)
{
    const tl_picks *picks = &source->picks[p];
    const tl_dataset *dataset = source->grid->parts[p].dataset;
    const tl_feed *feed = &source->feeds[p][v];
    const float *field = feed->field >= 0 ? fields + (size_t)feed->field * dataset->n_points : NULL;
    float mul = source->variables->items[v].mul, add = source->variables->items[v].add;
    size_t width = (size_t)source->variables->count;
    bool finite = true;
    for (size_t i = first; i < end; i++) {
        int32_t at = picks->index[i];
        float value = field           ? field[at]
                      : feed->compute ? (float)feed->compute(moment, TL_RADIANS(dataset->latitudes[at]),
                                                             TL_RADIANS(dataset->longitudes[at]))
                                      : NAN;
        finite &= fabsf(column[(size_t)picks->row[i] * width] = value * mul + add) <= FLT_MAX;
    }
    return finite;
}

void tl_source_read_part(tl_ctx *ctx, const tl_source *source, int p, int64_t time, int64_t clock,
                         int n_inputs, float *state, void *room)
{
    if (!tl_ok(ctx) || source->picks[p].count == 0)
        return;
    tl_scope scope = tl_scope_open(ctx);
    float *fields = room;
    enum { TILE = 64 }; /* points whose rows stay in the cache while the fields pass */
    const tl_part *part = &source->grid->parts[p];
    tl_dataset_read(ctx, part->dataset, (size_t)tl_dataset_date(part->dataset, time), fields,
                    (char *)(fields + dates_in_room(source, p) * date_size(part->dataset)));
    add_earlier(ctx, source, p, time, fields);
    tl_moment moment = tl_moment_at(clock);
    size_t width = (size_t)source->variables->count;
    bool *gaps = TL_NEW(ctx, bool, width);
    for (size_t first = 0; tl_ok(ctx) && first < source->picks[p].count; first += TILE)
        for (size_t v = 0; v < width; v++)
            gaps[v] |= !fill_column(source, p, v, &moment, fields, first,
                                    TL_MIN(first + TILE, source->picks[p].count), state + v);
    for (int v = 0; v < (int)width; v++)
        if (gaps[v])
            settle_gaps(ctx, source, p, time, v, v < n_inputs, state);
    tl_scope_close(ctx, scope);
}

void tl_source_read(tl_ctx *ctx, const tl_source *source, int64_t time, int n_inputs, float *state,
                    void *room)
{
    tl_source_require(ctx, source, time);
    for (int p = 0; p < TL_PARTS; p++)
        tl_source_read_part(ctx, source, p, time, time, n_inputs, state, room);
}
