/* A source's points, its dates and samples, and its words for damage. */
#include "loader/source.h"

void tl_source_select(tl_ctx *ctx, tl_source *source, const int32_t *points, size_t count)
{
    /* The parts share these lists, one after the other. */
    int32_t *index = TL_NEW(ctx, int32_t, count), *row = TL_NEW(ctx, int32_t, count);
    size_t first_point = 0;
    for (int p = 0; p < TL_PARTS; p++) {
        const tl_part *part = &source->grid->parts[p];
        bool *stretches = TL_NEW(ctx, bool, part->dataset ? tl_stretches(part->dataset->n_points) : 0);
        int32_t *boundary_rows = TL_NEW(ctx, int32_t, source->grid->output_mask ? count : 0);
        size_t n_selected = 0, n_boundary = 0;
        for (size_t i = 0; i < count; i++) {
            size_t point = points ? (size_t)points[i] : i;
            if (point < first_point || point >= first_point + part->count)
                continue;
            index[n_selected] = part->index[point - first_point];
            row[n_selected] = (int32_t)i;
            stretches[index[n_selected] / TL_STRETCH] = true;
            n_selected++;
            if (!tl_cutout_forecasts(source->grid, point))
                boundary_rows[n_boundary++] = (int32_t)i;
        }

        source->selected[p] = (tl_selected_points){.count = n_selected,
                                                   .index = index,
                                                   .row = row,
                                                   .stretches = stretches,
                                                   .n_boundary = n_boundary,
                                                   .boundary_rows = boundary_rows};
        index += n_selected;
        row += n_selected;
        first_point += part->count;
    }
}

/* Walks through the times that one dataset must have for a state: the state's own, and then the earlier terms
 * of its sums. */
typedef struct {
    const tl_variable_map *maps;
    int n_variables; /* 0 for a part without a dataset */
    int64_t state_time;
    int variable, term;
    tl_variable_map latest_sum; /* whose terms have been given, so that like sums after it are passed over */
} needed_times;

static needed_times times_for(const tl_source *source, int part, int64_t time)
{
    return (needed_times){.maps = source->maps[part],
                          .n_variables = tl_source_dataset(source, part) ? source->variables->count : 0,
                          .state_time = time};
}

/* Returns false at the end. */
static bool next_time(needed_times *walk, int64_t *time)
{
    while (walk->variable < walk->n_variables) {
        const tl_variable_map *map = &walk->maps[walk->variable];
        bool repeats = map->terms == walk->latest_sum.terms && map->period == walk->latest_sum.period;
        if (!repeats && walk->term < map->terms) {
            *time = walk->state_time - walk->term * map->period;
            walk->term++;
            return true;
        }

        if (map->terms > 1)
            walk->latest_sum = *map;
        walk->variable++;
        /* The state's own time was the first variable's term 0. */
        walk->term = 1;
    }
    return false;
}

/* Whether the part's dataset lacks a date that the state at `time` needs. If so, *absent is that date. */
static bool part_lacks(const tl_source *source, int part, int64_t time, int64_t *absent)
{
    needed_times walk = times_for(source, part, time);
    while (next_time(&walk, absent))
        if (tl_dataset_date(tl_source_dataset(source, part), *absent) < 0)
            return true;
    return false;
}

/* The source must have the date. */
static void check_files(tl_ctx *ctx, const tl_source *source, int64_t time)
{
    for (int part = 0; part < TL_PARTS; part++) {
        const tl_dataset *dataset = tl_source_dataset(source, part);
        needed_times walk = times_for(source, part, time);
        int64_t needed;
        while (next_time(&walk, &needed))
            tl_dataset_check(ctx, dataset, (size_t)tl_dataset_date(dataset, needed));
    }
}

bool tl_source_has(const tl_source *source, int part, int64_t time)
{
    int64_t absent;
    if (part == TL_PARTS)
        return !part_lacks(source, TL_REGION, time, &absent) && !part_lacks(source, TL_GLOBE, time, &absent);
    return !part_lacks(source, part, time, &absent);
}

void tl_source_require(tl_ctx *ctx, const tl_source *source, int64_t time)
{
    for (int part = 0; tl_ok(ctx) && part < TL_PARTS; part++) {
        int64_t absent;
        if (part_lacks(source, part, time, &absent))
            tl_fail(ctx, "there is no data for %s (%s); choose another date", tl_date_label(absent).text,
                    tl_dataset_dates_text(ctx, tl_source_dataset(source, part)));
    }
}

const char *tl_source_dates_text(tl_ctx *ctx, const tl_source *source)
{
    const char *global = tl_dataset_dates_text(ctx, tl_source_dataset(source, TL_GLOBE));
    const tl_dataset *region = tl_source_dataset(source, TL_REGION);
    return region ? tl_format(ctx, "%s; %s", global, tl_dataset_dates_text(ctx, region)) : global;
}

static bool has_all_states(const tl_source *source, tl_period span)
{
    for (int64_t time = span.first; time <= span.last; time += source->timestep)
        if (!tl_source_has(source, TL_PARTS, time))
            return false;
    return true;
}

tl_samples tl_source_samples(tl_ctx *ctx, const tl_source *source, tl_period period,
                             const tl_period *excluded, int steps, const char *key)
{
    if (!tl_ok(ctx))
        return (tl_samples){0};
    const tl_dataset *globe = tl_source_dataset(source, TL_GLOBE);
    int64_t step = source->timestep;

    tl_samples samples = {.times = TL_NEW(ctx, int64_t, globe->n_dates), .steps = steps};
    bool *used = TL_NEW(ctx, bool, globe->n_dates);
    for (size_t d = 0; d < globe->n_dates; d++) {
        int64_t time = globe->dates[d];
        tl_period span = {.first = time - (source->input_times - 1) * step, .last = time + steps * step};
        bool inside = span.first >= period.first && span.last <= period.last;
        bool touches_excluded = excluded && span.last >= excluded->first && span.first <= excluded->last;
        if (!inside || touches_excluded || !has_all_states(source, span))
            continue;

        samples.times[samples.count++] = time;
        for (int64_t t = span.first; t <= span.last; t += step)
            used[tl_dataset_date(globe, t)] = true;
    }
    tl_check(ctx, samples.count > 0,
             "%s holds no %d dates in a row, %s apart, that have data (%s); choose other dates", key,
             source->input_times + steps, tl_duration_label((double)step).text,
             tl_source_dates_text(ctx, source));

    for (size_t d = 0; tl_ok(ctx) && d < globe->n_dates; d++)
        if (used[d])
            check_files(ctx, source, globe->dates[d]);
    return samples;
}

const char *tl_source_describe_damage(tl_ctx *ctx, const tl_source *source, const tl_damage *damage)
{
    const char *name = source->variables->items[damage->variable].name;
    return tl_format(ctx, "%s has %s", tl_source_dataset(source, damage->part)->path,
                     tl_screen_describe(ctx, damage, name));
}

const char *tl_source_damage_remedy(const tl_damage *damage)
{
    if (damage->kind == TL_HAS_NAN || damage->kind == TL_EMPTY)
        return ", or fill the gaps with data.missing_inputs=mean";
    if (fabs(damage->value) > TL_ABSURD)
        return "";
    return ", or, if that is real weather, set data.check_dates=false";
}

void tl_source_refuse_damage(tl_ctx *ctx, const tl_source *source, const tl_damage *damage,
                             const char *extent)
{
    tl_fail(ctx, "%s%s; repair the data or choose other dates%s",
            tl_source_describe_damage(ctx, source, damage), extent ? extent : "",
            tl_source_damage_remedy(damage));
}
