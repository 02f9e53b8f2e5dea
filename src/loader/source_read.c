/* The values of a state. Declared in source.h. */
#include "base/random.h"
#include "checks/agreement.h"
#include "loader/ledger.h"

#include <float.h>
#include <string.h>

enum { CACHE_LINE = 64 };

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

/* What is needed of the variables. Nothing else is decoded. */
typedef struct {
    int first_whole, end_whole; /* these are screened as whole fields, and make the checksum */
    int screened;               /* so many are screened, the others among them only at the state's points */
    int taken;                  /* so many go into the state */
} needs;

static bool is_whole(needs need, int v)
{
    return v >= need.first_whole && v < need.end_whole;
}

/* wanted: [field, stretch] */
static void want(const tl_source *source, int p, needs need, int v, bool *wanted)
{
    size_t count = tl_stretches(source->grid->parts[p].dataset->n_points);
    bool *stretches = wanted + (size_t)source->feeds[p][v].field * count;
    if (is_whole(need, v))
        memset(stretches, true, count);
    else if (v < need.taken)
        for (size_t s = 0; s < count; s++)
            stretches[s] |= source->picks[p].stretches[s];
}

/* Each call is a check, which counts in the same way for all screeners. */
static void enter_check(tl_reading *reading, tl_damage found, int p, int v, int64_t time)
{
    if (reading->damage.flaw)
        return;
    if (found.flaw)
        reading->damage = (tl_damage){found.flaw, p, v, time, found.value, found.expected};
    else
        reading->passed++;
}

static tl_damage screen_whole(const tl_source *source, int p, int v, int64_t time, const float *field,
                              tl_reading *reading)
{
    const tl_part *part = &source->grid->parts[p];
    size_t count = part->dataset->n_points;
    tl_digest digest = tl_digest_of(field, source->keys[p], count);
    reading->checksums[p] += (uint32_t)tl_random_stream(digest.checksum, (uint64_t)(time + v)).state;
    if (reading->with_values)
        reading->with_values[p * source->variables->count + v] +=
            time == reading->time && digest.nans < count;
    return tl_screen_field(&source->limits[p][v], &digest, field, count, part);
}

/* Screens one variable of one date, which is the state's own or a term of its sum. The check of the whole
 * field comes first, so that its words for a bad value are those that all ranks report. */
static void screen(const tl_source *source, int p, needs need, int v, int64_t time, const float *fields,
                   tl_reading *reading)
{
    if (v >= need.screened)
        return;
    const float *field =
        fields + (size_t)source->feeds[p][v].field * source->grid->parts[p].dataset->n_points;
    tl_damage in_field = {0}, at_points = {0};
    if (is_whole(need, v))
        in_field = screen_whole(source, p, v, time, field, reading);
    else
        at_points =
            tl_screen_points(&source->limits[p][v], field, source->picks[p].index, source->picks[p].count);
    enter_check(reading, in_field, p, v, time);
    enter_check(reading, at_points, p, v, time);
}

/* Reads and screens the variables that are `chosen`, into one of the room's dates. */
static float *read_variables(tl_ctx *ctx, const tl_source *source, int p, needs need, const bool *chosen,
                             int64_t time, tl_reading *reading, void *room)
{
    const tl_dataset *dataset = source->grid->parts[p].dataset;
    float *first = room, *fields = time == reading->time ? first : first + date_size(dataset);
    tl_scope scope = tl_scope_open(ctx);
    bool *wanted = TL_NEW(ctx, bool, dataset->n_fields * tl_stretches(dataset->n_points));
    for (int v = 0; v < source->variables->count; v++)
        if (chosen[v])
            want(source, p, need, v, wanted);
    if (tl_ok(ctx))
        tl_dataset_read_wanted(ctx, dataset, (size_t)tl_dataset_date(dataset, time), wanted, fields,
                               (char *)(first + dates_in_room(source, p) * date_size(dataset)));
    tl_scope_close(ctx, scope);

    for (int v = 0; tl_ok(ctx) && v < source->variables->count; v++)
        if (chosen[v])
            screen(source, p, need, v, time, fields, reading);
    return fields;
}

static void add_term(const tl_dataset *dataset, int field, int term, const float *earlier, float *fields)
{
    tl_process process = dataset->fields[field].meaning.process;
    size_t start = (size_t)field * dataset->n_points;
    for (size_t i = start; i < start + dataset->n_points; i++)
        fields[i] = combine(process, fields[i], earlier[i], term);
}

/* Adds the earlier periods to the fields that need them. Each date is read once for each length of period. */
static void add_earlier(tl_ctx *ctx, const tl_source *source, int p, needs need, tl_reading *reading,
                        void *room)
{
    const tl_variable_map *feeds = source->feeds[p];
    int count = TL_MAX(need.screened, need.taken), *done = TL_NEW(ctx, int, (size_t)count);
    bool *chosen = TL_NEW(ctx, bool, (size_t)source->variables->count);
    for (int first = 0; first < count; first++) {
        for (int term = done[first] + 1; tl_ok(ctx) && term < feeds[first].terms; term++) {
            for (int v = 0; v < count; v++)
                chosen[v] = feeds[v].period == feeds[first].period && term < feeds[v].terms && term > done[v];
            const float *earlier = read_variables(ctx, source, p, need, chosen,
                                                  reading->time - term * feeds[first].period, reading, room);
            for (int v = 0; tl_ok(ctx) && v < count; v++) {
                if (!chosen[v])
                    continue;
                add_term(source->grid->parts[p].dataset, feeds[v].field, term, earlier, room);
                done[v] = term;
            }
        }
    }
}

static const float *fetch(tl_ctx *ctx, const tl_source *source, int p, needs need, tl_reading *reading,
                          void *room)
{
    tl_scope scope = tl_scope_open(ctx);
    bool *stored = TL_NEW(ctx, bool, (size_t)source->variables->count);
    for (int v = 0; v < source->variables->count; v++)
        stored[v] = source->feeds[p][v].field >= 0;
    const float *fields = read_variables(ctx, source, p, need, stored, reading->time, reading, room);
    add_earlier(ctx, source, p, need, reading, room);
    tl_scope_close(ctx, scope);
    return fields;
}

const float *tl_source_fetch(tl_ctx *ctx, const tl_source *source, int p, tl_reading *reading, void *room)
{
    int count = source->variables->count;
    return fetch(ctx, source, p, (needs){.end_whole = count, .screened = count}, reading, room);
}

/* Points first to end - 1 of one variable, into its column. False if any value is not finite. */
static bool fill_column(const tl_source *source, int p, size_t v, const tl_moment *moment,
                        const float *fields, size_t first, size_t end, float *column)
{
    const tl_picks *picks = &source->picks[p];
    const tl_dataset *dataset = source->grid->parts[p].dataset;
    tl_variable_map feed = source->feeds[p][v];
    float mul = source->variables->items[v].mul, add = source->variables->items[v].add;
    size_t width = (size_t)source->variables->count;
    bool finite = true;
    /* The fields are more streams than the processor follows by itself. */
    for (size_t i = end; feed.field >= 0 && i < TL_MIN(2 * end - first, picks->count);
         i += CACHE_LINE / sizeof *fields)
        __builtin_prefetch(fields + (size_t)feed.field * dataset->n_points + picks->index[i]);
    for (size_t i = first; i < end; i++) {
        float value = tl_variable_map_value(dataset, &feed, moment, fields, picks->index[i]) * mul + add;
        column[(size_t)picks->row[i] * width] = value;
        finite &= fabsf(value) <= FLT_MAX;
    }
    return finite;
}

/* The first `taken` columns of the part's rows of the state, from its dataset's fields. */
static void fill_rows(tl_ctx *ctx, const tl_source *source, int p, int64_t time, int64_t clock, int n_inputs,
                      int taken, const float *fields, float *state)
{
    enum { TILE = 64 }; /* points whose rows stay in the cache while the fields pass */
    tl_scope scope = tl_scope_open(ctx);
    tl_moment moment = tl_moment_at(clock);
    size_t width = (size_t)taken;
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

static void read_part(tl_ctx *ctx, const tl_source *source, int p, int64_t time, int64_t clock, int n_inputs,
                      int taken, float *state, void *room)
{
    if (!tl_ok(ctx) || source->picks[p].count == 0)
        return;
    tl_reading reading = {.time = time};
    const float *fields = fetch(ctx, source, p, (needs){0, n_inputs, n_inputs, taken}, &reading, room);
    if (reading.damage.flaw)
        tl_refuse_damage(ctx, source, &reading.damage, NULL);
    fill_rows(ctx, source, p, time, clock, n_inputs, taken, fields, state);
}

void tl_source_read_forcings(tl_ctx *ctx, const tl_source *source, int p, int64_t time, int64_t clock,
                             float *state, void *room)
{
    int count = source->variables->n_forcings;
    read_part(ctx, source, p, time, clock, count, count, state, room);
}

void tl_source_read(tl_ctx *ctx, const tl_source *source, int64_t time, int n_inputs, float *state,
                    void *room)
{
    tl_source_require(ctx, source, time);
    for (int p = 0; p < TL_PARTS; p++)
        read_part(ctx, source, p, time, time, n_inputs, source->variables->count, state, room);
}

/* samples: [part, variable, probe]. Only variables with a usual distance between region and globe have any.
 */
static float *sample_of(const tl_source *source, float *samples, int p, int v)
{
    return samples + (size_t)(p * source->variables->count + v) * source->overlap->count;
}

static bool is_compared(const tl_source *source, needs need, int v)
{
    return is_whole(need, v) && source->distances && source->distances[v] > 0 && !source->policy.any_values;
}

static tl_damage compare_parts(const tl_source *source, float *samples, int v)
{
    const float *regional = sample_of(source, samples, TL_REGION, v),
                *global = sample_of(source, samples, TL_GLOBE, v);
    double distance = tl_overlap_distance(source->overlap, regional, global);
    return (tl_damage){.flaw = tl_disagrees(source, v, distance, regional, global) ? TL_DISAGREES : TL_SOUND,
                       .value = distance,
                       .expected = source->distances[v]};
}

/* A screener's variables follow each other, as their fields mostly do in a chunk. */
static needs needs_of(tl_screener screener, int variables, bool has_state)
{
    int count = TL_MAX(screener.count, 1);
    return (needs){screener.index * variables / count, (screener.index + 1) * variables / count, variables,
                   has_state || count > 1 ? variables : 0};
}

void tl_source_read_screened(tl_ctx *ctx, const tl_source *source, tl_reading *reading, int n_inputs,
                             float *state, void *room)
{
    tl_scope scope = tl_scope_open(ctx);
    int width = source->variables->count;
    needs need = needs_of(reading->screener, width, state != NULL);
    float *samples = TL_NEW(ctx, float, source->distances ? TL_PARTS * (size_t)width * source->overlap->count : 0);
    tl_source_require(ctx, source, reading->time);
    reading->made = true;
    /* A shard screens its variables also in a dataset that has none of its points. */
    for (int p = 0; tl_ok(ctx) && p < TL_PARTS; p++) {
        if (!source->grid->parts[p].dataset)
            continue;
        const float *fields = fetch(ctx, source, p, need, reading, room);
        for (int v = 0; tl_ok(ctx) && v < width; v++)
            if (is_compared(source, need, v))
                tl_overlap_sample(source->overlap, p, &source->feeds[p][v], reading->time, fields,
                                  sample_of(source, samples, p, v));
        if (state && !reading->damage.flaw)
            fill_rows(ctx, source, p, reading->time, reading->time, n_inputs, width, fields, state);
    }
    for (int v = 0; tl_ok(ctx) && v < width && !reading->damage.flaw; v++)
        enter_check(reading,
                    is_compared(source, need, v) ? compare_parts(source, samples, v) : (tl_damage){0},
                    TL_REGION, v, reading->time);
    if (state && reading->damage.flaw)
        memset(state, 0, (size_t)(tl_source_rows(source) * width) * sizeof *state);
    tl_scope_close(ctx, scope);
}

void tl_reading_join(tl_reading *reading, const tl_reading *other)
{
    for (int p = 0; p < TL_PARTS; p++)
        reading->checksums[p] += other->checksums[p];
    if (other->damage.flaw && (!reading->damage.flaw || other->passed < reading->passed)) {
        reading->damage = other->damage;
        reading->passed = other->passed;
    }
}
