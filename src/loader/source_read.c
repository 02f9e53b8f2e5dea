/* Reads a source's states. Each dataset's fields are decoded into scratch memory, screened, summed over the
 * model's periods, and then normalised into the state's rows. Declared in source.h. */
#include "base/random.h"
#include "checks/agreement.h"
#include "loader/source.h"

#include <float.h>
#include <string.h>

enum { CACHE_LINE = 64 };

/* What is needed of the variables. Nothing else is decoded. */
typedef struct {
    int first_whole, end_whole; /* these are screened as whole fields, and make the checksum */
    int n_screened;             /* the first so many are screened, if not whole then at the state's points */
    int n_taken;                /* the first so many go into the state */
} needs;

/* The reading of one dataset for one state. */
typedef struct {
    const tl_source *source;
    int part;
    const tl_dataset *dataset;
    const tl_variable_map *maps; /* [variable] */
    needs need;
    tl_reading *reading;
    /* In the scratch memory: */
    float *fields;  /* [field, point] of the state's date */
    float *earlier; /* [field, point] of an earlier term; only there if a variable is summed */
    char *decoding; /* the dataset's own scratch memory */
} part_reader;

/* Scratch memory */

static size_t date_size(const tl_dataset *dataset)
{
    return dataset->n_fields * dataset->n_points;
}

/* The floats of one date, and of a second one if there are sums over several. */
static size_t scratch_floats(const tl_source *source, int part)
{
    bool has_sums = false;
    for (int v = 0; v < source->variables->count; v++)
        has_sums |= source->maps[part][v].terms > 1;
    return (has_sums ? 2 : 1) * date_size(tl_source_dataset(source, part));
}

size_t tl_source_scratch_bytes(const tl_source *source)
{
    size_t most = 0;
    for (int part = 0; part < TL_PARTS; part++) {
        const tl_dataset *dataset = tl_source_dataset(source, part);
        if (!dataset)
            continue;
        size_t bytes = scratch_floats(source, part) * sizeof(float) + tl_dataset_scratch_bytes(dataset);
        most = TL_MAX(most, bytes);
    }
    return most;
}

static part_reader reader_for(const tl_source *source, int part, needs need, tl_reading *reading,
                              void *scratch)
{
    const tl_dataset *dataset = tl_source_dataset(source, part);
    float *fields = scratch;
    return (part_reader){.source = source,
                         .part = part,
                         .dataset = dataset,
                         .maps = source->maps[part],
                         .need = need,
                         .reading = reading,
                         .fields = fields,
                         .earlier = fields + date_size(dataset),
                         .decoding = (char *)(fields + scratch_floats(source, part))};
}

/* Screening */

static bool is_whole(needs need, int v)
{
    return v >= need.first_whole && v < need.end_whole;
}

/* Each call is one check. All screeners make the same calls, also for checks that they leave to another, so
 * that their counts tell whose damage came first. */
static void count_check(tl_reading *reading, tl_damage found, int part, int v, int64_t time)
{
    if (reading->damage.kind)
        return;
    if (!found.kind) {
        reading->passed++;
        return;
    }
    found.part = part;
    found.variable = v;
    found.time = time;
    reading->damage = found;
}

/* Also adds the field to the reading's checksum. */
static tl_damage screen_whole_field(const part_reader *r, int v, int64_t time, const float *field)
{
    const tl_source *source = r->source;
    tl_reading *reading = r->reading;
    size_t count = r->dataset->n_points;
    tl_field_summary summary = tl_field_summary_of(field, source->place_hashes[r->part], count);

    reading->checksums[r->part] += (uint32_t)tl_random_stream(summary.checksum, (uint64_t)(time + v)).state;
    if (reading->with_values && time == reading->time && summary.nans < count)
        reading->with_values[r->part * source->variables->count + v]++;
    return tl_screen_field(&source->limits[r->part][v], &summary, field, count,
                           &source->grid->parts[r->part]);
}

/* Screens one variable of one date, which is the state's own or a term of its sum. The check of the whole
 * field counts first, so that its words for a bad value are those that all ranks report. */
static void screen_variable(const part_reader *r, int v, int64_t time, const float *fields)
{
    const float *field = fields + (size_t)r->maps[v].field * r->dataset->n_points;
    const tl_selected_points *points = &r->source->selected[r->part];
    tl_damage in_field = {0}, at_points = {0};
    if (is_whole(r->need, v))
        in_field = screen_whole_field(r, v, time, field);
    else
        at_points = tl_screen_points(&r->source->limits[r->part][v], field, points->index, points->count);

    count_check(r->reading, in_field, r->part, v, time);
    count_check(r->reading, at_points, r->part, v, time);
}

/* Decoding and summing */

/* Returns [field, stretch]: what has to be decoded for the variables that are `chosen`. */
static const bool *wanted_stretches(tl_ctx *ctx, const part_reader *r, const bool *chosen)
{
    size_t n_stretches = tl_stretches(r->dataset->n_points);
    const bool *selected = r->source->selected[r->part].stretches;
    bool *wanted = TL_NEW(ctx, bool, r->dataset->n_fields * n_stretches);
    for (int v = 0; v < r->source->variables->count; v++) {
        if (!chosen[v])
            continue;
        bool *of_field = wanted + (size_t)r->maps[v].field * n_stretches;
        if (is_whole(r->need, v))
            memset(of_field, true, n_stretches);
        else if (v < r->need.n_taken)
            for (size_t s = 0; s < n_stretches; s++)
                of_field[s] |= selected[s];
    }
    return wanted;
}

/* Reads the variables that are chosen: [variable] into fields: [field, point], and screens them. */
static void read_date(tl_ctx *ctx, const part_reader *r, const bool *chosen, int64_t time, float *fields)
{
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    size_t date = (size_t)tl_dataset_date(r->dataset, time);
    tl_dataset_read_wanted(ctx, r->dataset, date, wanted_stretches(ctx, r, chosen), fields, r->decoding);
    tl_scope_close(ctx, scope);

    for (int v = 0; tl_ok(ctx) && v < r->need.n_screened; v++)
        if (chosen[v])
            screen_variable(r, v, time, fields);
}

/* `so_far` covers the terms 0 to term - 1. A NaN in any term gives NaN. */
static float combine(tl_process process, float so_far, float earlier, int term)
{
    if (isnan(earlier) || process == TL_SUM)
        return so_far + earlier;
    if (process == TL_MEAN)
        return so_far + (earlier - so_far) / (float)(term + 1);

    bool more_extreme = process == TL_MAXIMUM ? earlier > so_far : earlier < so_far;
    return more_extreme ? earlier : so_far;
}

static void add_term(const part_reader *r, int field, int term)
{
    tl_process process = r->dataset->fields[field].meaning.process;
    size_t count = r->dataset->n_points;
    float *total = r->fields + (size_t)field * count;
    const float *earlier = r->earlier + (size_t)field * count;
    for (size_t i = 0; i < count; i++)
        total[i] = combine(process, total[i], earlier[i], term);
}

/* Variables with the same period are summed together, so that each earlier date is read once for all. */
static void add_earlier_terms(tl_ctx *ctx, const part_reader *r)
{
    const tl_variable_map *maps = r->maps;
    int count = TL_MAX(r->need.n_screened, r->need.n_taken);
    int *latest_term = TL_NEW(ctx, int, (size_t)count);
    bool *chosen = TL_NEW(ctx, bool, (size_t)r->source->variables->count);

    for (int first = 0; first < count; first++) {
        int64_t period = maps[first].period;
        for (int term = latest_term[first] + 1; tl_ok(ctx) && term < maps[first].terms; term++) {
            for (int v = 0; v < count; v++)
                chosen[v] = maps[v].period == period && term < maps[v].terms && term > latest_term[v];
            read_date(ctx, r, chosen, r->reading->time - term * period, r->earlier);

            for (int v = 0; tl_ok(ctx) && v < count; v++) {
                if (chosen[v]) {
                    add_term(r, maps[v].field, term);
                    latest_term[v] = term;
                }
            }
        }
    }
}

/* Fills r->fields. */
static void read_fields(tl_ctx *ctx, const part_reader *r)
{
    tl_scope scope = tl_scope_open(ctx);
    int count = r->source->variables->count;
    bool *stored = TL_NEW(ctx, bool, (size_t)count);
    for (int v = 0; v < count; v++)
        stored[v] = r->maps[v].field >= 0;

    read_date(ctx, r, stored, r->reading->time, r->fields);
    add_earlier_terms(ctx, r);
    tl_scope_close(ctx, scope);
}

tl_screened_fields tl_source_read_fields(tl_ctx *ctx, const tl_source *source, int part, int64_t time,
                                         void *scratch)
{
    int count = source->variables->count;
    tl_reading reading = {.time = time};
    part_reader r =
        reader_for(source, part, (needs){.end_whole = count, .n_screened = count}, &reading, scratch);
    read_fields(ctx, &r);
    return (tl_screened_fields){.fields = r.fields, .damaged = reading.damage.kind != TL_NO_DAMAGE};
}

/* Normalising */

/* Writes one variable at the selected points first to end - 1. Returns false if any value is not finite. */
static bool fill_column(const part_reader *r, int v, const tl_moment *moment, size_t first, size_t end,
                        float *state)
{
    const tl_selected_points *points = &r->source->selected[r->part];
    const tl_dataset *dataset = r->dataset;
    const float *fields = r->fields;
    tl_variable_map map = r->maps[v];

    /* The fields are more streams than the processor prefetches by itself, so this asks for the next tile. */
    if (map.field >= 0) {
        size_t next_end = TL_MIN(2 * end - first, points->count);
        for (size_t i = end; i < next_end; i += CACHE_LINE / sizeof *fields)
            __builtin_prefetch(fields + (size_t)map.field * dataset->n_points + points->index[i]);
    }

    const tl_variables *variables = r->source->variables;
    float mul = variables->items[v].mul, add = variables->items[v].add;
    size_t width = (size_t)variables->count;
    float *column = state + v;
    bool finite = true;
    for (size_t i = first; i < end; i++) {
        float value = tl_variable_map_value(dataset, &map, moment, fields, points->index[i]) * mul + add;
        column[(size_t)points->row[i] * width] = value;
        finite &= fabsf(value) <= FLT_MAX;
    }
    return finite;
}

/* Fills or refuses the values of one variable in some rows that are not finite. NaN may stay in a target. */
static void fill_gaps_in(tl_ctx *ctx, const part_reader *r, int v, bool is_input, const int32_t *rows,
                         size_t count, float *state)
{
    const tl_source *source = r->source;
    const tl_variable *variable = &source->variables->items[v];
    bool masked = r->maps[v].masked, imputed = !isnan(variable->fill);
    bool must_fill = is_input || (imputed && (source->fill_targets || variable->keeps_fill) && !masked);
    bool may_fill = source->policy.nan_inputs == TL_FILL_NAN || imputed || masked;
    float fill = imputed ? variable->fill : tl_variable_normalised_mean(variable);

    if (must_fill && variable->fill_from)
        tl_variables_fill_by_copy(source->variables, v, state, rows, count);
    for (size_t i = 0; tl_ok(ctx) && i < count; i++) {
        float *value = &state[(size_t)rows[i] * (size_t)source->variables->count + (size_t)v];
        tl_check(ctx, !isinf(*value),
                 "%s has an infinite %s at %s; repair it, or list the date under missing_dates",
                 r->dataset->path, variable->name, tl_date_label(r->reading->time).text);
        if (!isnan(*value) || !must_fill || variable->fill_from)
            continue;
        if (tl_require(ctx, may_fill,
                       "%s has NaN in the input %s at %s; list the date under missing_dates, or set "
                       "data.missing_inputs=mean",
                       r->dataset->path, variable->name, tl_date_label(r->reading->time).text))
            *value = fill;
    }
}

/* At a limited area's boundary, the prognostic variables are inputs at every lead. */
static void fill_gaps(tl_ctx *ctx, const part_reader *r, int v, bool is_input, float *state)
{
    const tl_selected_points *points = &r->source->selected[r->part];
    fill_gaps_in(ctx, r, v, is_input, points->row, points->count, state);
    if (!is_input && v < r->source->variables->n_inputs)
        fill_gaps_in(ctx, r, v, true, points->boundary_rows, points->n_boundary, state);
}

/* Moves the values that equal the variable's gap mark to the next float, but not to a denormal one. */
static void reserve_gap_mark(const part_reader *r, int v, float *state)
{
    const tl_selected_points *points = &r->source->selected[r->part];
    float mark = tl_variable_gap_mark(&r->source->variables->items[v]);
    float beside = mark == 0 ? FLT_MIN : nextafterf(mark, INFINITY);
    for (size_t i = 0; !isnan(mark) && i < points->count; i++) {
        float *value = &state[(size_t)points->row[i] * (size_t)r->source->variables->count + (size_t)v];
        if (*value == mark)
            *value = beside;
    }
}

/* Writes the variables that are taken into the part's rows of the state. Computed forcings are those of
 * `computed_time`. */
static void fill_rows(tl_ctx *ctx, const part_reader *r, int64_t computed_time, int n_inputs, float *state)
{
    enum { TILE = 64 }; /* points whose rows stay in the cache while the fields pass */
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    tl_moment moment = tl_moment_at(computed_time);
    size_t count = r->source->selected[r->part].count;

    bool *has_gaps = TL_NEW(ctx, bool, (size_t)r->need.n_taken);
    for (size_t first = 0; first < count; first += TILE)
        for (int v = 0; v < r->need.n_taken; v++)
            has_gaps[v] |= !fill_column(r, v, &moment, first, TL_MIN(first + TILE, count), state);

    for (int v = 0; r->source->marks_gaps && v < TL_MIN(n_inputs, r->need.n_taken); v++)
        reserve_gap_mark(r, v, state);

    /* Constants are filled in before copies, which may read them. */
    for (int copies = 0; copies <= 1; copies++)
        for (int v = 0; v < r->need.n_taken; v++)
            if (has_gaps[v] && (r->source->variables->items[v].fill_from != NULL) == copies)
                fill_gaps(ctx, r, v, v < n_inputs, state);
    tl_scope_close(ctx, scope);
}

/* States whose damage is an error */

typedef struct {
    int64_t time, computed_time;
    int n_inputs, n_taken;
} part_request;

static void read_part(tl_ctx *ctx, const tl_source *source, int part, part_request request, float *state,
                      void *scratch)
{
    if (!tl_ok(ctx) || source->selected[part].count == 0)
        return;
    tl_reading reading = {.time = request.time};
    needs need = {.end_whole = request.n_inputs, .n_screened = request.n_inputs, .n_taken = request.n_taken};
    part_reader r = reader_for(source, part, need, &reading, scratch);

    read_fields(ctx, &r);
    if (reading.damage.kind)
        tl_source_refuse_damage(ctx, source, &reading.damage, NULL);
    fill_rows(ctx, &r, request.computed_time, request.n_inputs, state);
}

void tl_source_read_forcings(tl_ctx *ctx, const tl_source *source, int part, int64_t time,
                             int64_t computed_time, float *state, void *scratch)
{
    int count = source->variables->n_forcings;
    part_request request = {
        .time = time, .computed_time = computed_time, .n_inputs = count, .n_taken = count};
    read_part(ctx, source, part, request, state, scratch);
}

void tl_source_read(tl_ctx *ctx, const tl_source *source, int64_t time, int n_inputs, float *state,
                    void *scratch)
{
    tl_source_require(ctx, source, time);
    part_request request = {
        .time = time, .computed_time = time, .n_inputs = n_inputs, .n_taken = source->variables->count};
    for (int part = 0; part < TL_PARTS; part++)
        read_part(ctx, source, part, request, state, scratch);
}

/* States that are screened */

/* Whether this screener compares the variable between region and globe. */
static bool is_compared(const tl_source *source, needs need, int v)
{
    bool has_limit = source->usual_distances && source->usual_distances[v] > 0;
    return has_limit && is_whole(need, v) && !source->policy.any_values;
}

/* Returns [site], from at_sites: [part, variable, site]. */
static float *site_values(const tl_source *source, float *at_sites, int part, int v)
{
    return at_sites + (size_t)(part * source->variables->count + v) * source->overlap->count;
}

static void sample_sites(const part_reader *r, float *at_sites)
{
    const tl_source *source = r->source;
    for (int v = 0; v < source->variables->count; v++)
        if (is_compared(source, r->need, v))
            tl_overlap_sample(source->overlap, r->part, &r->maps[v], r->reading->time, r->fields,
                              site_values(source, at_sites, r->part, v));
}

static void compare_parts(const tl_source *source, needs need, float *at_sites, tl_reading *reading)
{
    for (int v = 0; v < source->variables->count && !reading->damage.kind; v++) {
        tl_damage found = {0};
        if (is_compared(source, need, v))
            found = tl_agreement_screen(
                source->overlap, (tl_agreement_date){.variable = &source->variables->items[v],
                                                     .typical = &source->limits[TL_REGION][v].typical,
                                                     .usual_distance = source->usual_distances[v],
                                                     .regional = site_values(source, at_sites, TL_REGION, v),
                                                     .global = site_values(source, at_sites, TL_GLOBE, v)});
        count_check(reading, found, TL_REGION, v, reading->time);
    }
}

/* A screener's own variables follow each other, as their fields mostly do in a chunk. */
static needs needs_of(tl_screener screener, int n_variables)
{
    int n_screeners = TL_MAX(screener.count, 1);
    return (needs){.first_whole = screener.index * n_variables / n_screeners,
                   .end_whole = (screener.index + 1) * n_variables / n_screeners,
                   .n_screened = n_variables,
                   .n_taken = n_variables};
}

void tl_source_read_screened(tl_ctx *ctx, const tl_source *source, tl_reading *reading, int n_inputs,
                             float *state, void *scratch)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t width = (size_t)source->variables->count;
    size_t n_sites = source->usual_distances ? source->overlap->count : 0;
    float *at_sites = TL_NEW(ctx, float, TL_PARTS * width * n_sites);
    needs need = needs_of(reading->screener, source->variables->count);
    tl_source_require(ctx, source, reading->time);
    reading->made = true;

    /* A shard screens its variables also in a dataset that has none of its points. */
    for (int part = 0; tl_ok(ctx) && part < TL_PARTS; part++) {
        if (!tl_source_dataset(source, part))
            continue;
        part_reader r = reader_for(source, part, need, reading, scratch);
        read_fields(ctx, &r);
        if (tl_ok(ctx))
            sample_sites(&r, at_sites);
        if (state && !reading->damage.kind)
            fill_rows(ctx, &r, reading->time, n_inputs, state);
    }

    if (tl_ok(ctx))
        compare_parts(source, need, at_sites, reading);
    if (state && reading->damage.kind)
        memset(state, 0, (size_t)tl_source_rows(source) * width * sizeof *state);
    tl_scope_close(ctx, scope);
}
