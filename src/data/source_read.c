/* The values of a state. Declared in source.h. */
#include "base/random.h"
#include "data/agreement.h"
#include "data/ledger.h"

#include <float.h>
#include <string.h>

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
            tl_require(ctx, source->policy.nan_inputs == TL_FILL_NAN || imputed || masked,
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

/* Screens one variable of one date, which is the state's own or a term of its sum. */
static void screen(const tl_source *source, int p, int v, int64_t time, const float *fields,
                   tl_reading *reading)
{
    const tl_part *part = &source->grid->parts[p];
    size_t count = part->dataset->n_points;
    const float *field = fields + (size_t)source->feeds[p][v].field * count;
    tl_digest digest = tl_digest_of(field, source->keys[p], count);
    reading->checksums[p] += (uint32_t)tl_random_stream(digest.checksum, (uint64_t)(time + v)).state;
    if (reading->with_values)
        reading->with_values[p * source->variables->count + v] +=
            time == reading->time && digest.nans < count;

    tl_damage damage = tl_screen_field(&source->limits[p][v], &digest, field, count, part);
    if (damage.flaw && !reading->damage.flaw)
        reading->damage = (tl_damage){damage.flaw, p, v, time, damage.value, damage.expected};
}

/* Adds the earlier periods to the fields that need them. Each date is read once for each length of period. */
static void add_earlier(tl_ctx *ctx, const tl_source *source, int p, int screened, float *fields,
                        tl_reading *reading)
{
    const tl_dataset *dataset = source->grid->parts[p].dataset;
    const tl_feed *feeds = source->feeds[p], *end = feeds + source->variables->count;
    int *done = TL_NEW(ctx, int, (size_t)source->variables->count);
    for (const tl_feed *first = feeds; tl_ok(ctx) && first < end; first++) {
        for (int term = done[first - feeds] + 1; term < first->terms; term++) {
            float *earlier = fields + date_size(dataset);
            int64_t time = reading->time - term * first->period;
            tl_dataset_read(ctx, dataset, (size_t)tl_dataset_date(dataset, time), earlier,
                            (char *)(earlier + date_size(dataset)));
            for (const tl_feed *feed = first; tl_ok(ctx) && feed < end; feed++) {
                if (feed->period != first->period || term >= feed->terms || term <= done[feed - feeds])
                    continue;
                if (feed - feeds < screened)
                    screen(source, p, (int)(feed - feeds), time, earlier, reading);
                tl_process process = dataset->fields[feed->field].meaning.process;
                size_t start = (size_t)feed->field * dataset->n_points;
                for (size_t i = start; i < start + dataset->n_points; i++)
                    fields[i] = combine(process, fields[i], earlier[i], term);
                done[feed - feeds] = term;
            }
        }
    }
}

const float *tl_source_fetch(tl_ctx *ctx, const tl_source *source, int p, int screened, tl_reading *reading,
                             void *room)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_dataset *dataset = source->grid->parts[p].dataset;
    float *fields = room;
    if (tl_ok(ctx))
        tl_dataset_read(ctx, dataset, (size_t)tl_dataset_date(dataset, reading->time), fields,
                        (char *)(fields + dates_in_room(source, p) * date_size(dataset)));
    for (int v = 0; tl_ok(ctx) && v < screened; v++)
        if (source->feeds[p][v].field >= 0)
            screen(source, p, v, reading->time, fields, reading);
    add_earlier(ctx, source, p, screened, fields, reading);
    tl_scope_close(ctx, scope);
    return fields;
}

/* Points first to end - 1 of one variable, into its column. False if any value is not finite. */
static bool fill_column(const tl_source *source, int p, size_t v, const tl_moment *moment,
                        const float *fields, size_t first, size_t end, float *column)
{
    const tl_picks *picks = &source->picks[p];
    const tl_dataset *dataset = source->grid->parts[p].dataset;
    tl_feed feed = source->feeds[p][v];
    float mul = source->variables->items[v].mul, add = source->variables->items[v].add;
    size_t width = (size_t)source->variables->count;
    bool finite = true;
    for (size_t i = first; i < end; i++) {
        float value = tl_feed_value(dataset, &feed, moment, fields, picks->index[i]) * mul + add;
        column[(size_t)picks->row[i] * width] = value;
        finite &= fabsf(value) <= FLT_MAX;
    }
    return finite;
}

/* The part's rows of the state, from its dataset's fields. */
static void fill_rows(tl_ctx *ctx, const tl_source *source, int p, int64_t time, int64_t clock, int n_inputs,
                      const float *fields, float *state)
{
    enum { TILE = 64 }; /* points whose rows stay in the cache while the fields pass */
    tl_scope scope = tl_scope_open(ctx);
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

void tl_source_read_part(tl_ctx *ctx, const tl_source *source, int p, int64_t time, int64_t clock,
                         int n_inputs, float *state, void *room)
{
    if (!tl_ok(ctx) || source->picks[p].count == 0)
        return;
    tl_reading reading = {.time = time};
    const float *fields = tl_source_fetch(ctx, source, p, n_inputs, &reading, room);
    if (reading.damage.flaw)
        tl_refuse_damage(ctx, source, &reading.damage, NULL);
    fill_rows(ctx, source, p, time, clock, n_inputs, fields, state);
}

void tl_source_read(tl_ctx *ctx, const tl_source *source, int64_t time, int n_inputs, float *state,
                    void *room)
{
    tl_source_require(ctx, source, time);
    for (int p = 0; p < TL_PARTS; p++)
        tl_source_read_part(ctx, source, p, time, time, n_inputs, state, room);
}

/* samples: [part, variable, probe]. Only variables with a usual distance between region and globe have any.
 */
static float *sample_of(const tl_source *source, float *samples, int p, int v)
{
    return samples + (size_t)(p * source->variables->count + v) * source->overlap->count;
}

static bool is_compared(const tl_source *source, int v)
{
    return source->distances && source->distances[v] > 0 && !source->policy.any_values;
}

static void compare_parts(const tl_source *source, float *samples, tl_reading *reading)
{
    for (int v = 0; v < source->variables->count && !reading->damage.flaw; v++) {
        if (!is_compared(source, v))
            continue;
        const float *regional = sample_of(source, samples, TL_REGION, v),
                    *global = sample_of(source, samples, TL_GLOBE, v);
        double distance = tl_overlap_distance(source->overlap, regional, global);
        if (tl_disagrees(source, v, distance, regional, global))
            reading->damage =
                (tl_damage){TL_DISAGREES, TL_REGION, v, reading->time, distance, source->distances[v]};
    }
}

void tl_source_read_screened(tl_ctx *ctx, const tl_source *source, tl_reading *reading, int n_inputs,
                             float *state, void *room)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t width = (size_t)source->variables->count;
    float *samples =
        source->distances ? TL_NEW(ctx, float, TL_PARTS * width * source->overlap->count) : NULL;
    tl_source_require(ctx, source, reading->time);
    reading->made = true;
    /* A shard reads a dataset without points of its own too, so that all ranks come to one verdict. */
    for (int p = 0; tl_ok(ctx) && p < TL_PARTS; p++) {
        if (!source->grid->parts[p].dataset)
            continue;
        const float *fields = tl_source_fetch(ctx, source, p, (int)width, reading, room);
        for (int v = 0; tl_ok(ctx) && v < (int)width; v++)
            if (is_compared(source, v))
                tl_overlap_sample(source->overlap, p, &source->feeds[p][v], reading->time, fields,
                                  sample_of(source, samples, p, v));
        if (state && !reading->damage.flaw)
            fill_rows(ctx, source, p, reading->time, reading->time, n_inputs, fields, state);
    }
    if (tl_ok(ctx))
        compare_parts(source, samples, reading);
    if (state && reading->damage.flaw)
        memset(state, 0, (size_t)tl_source_rows(source) * width * sizeof *state);
    tl_scope_close(ctx, scope);
}
