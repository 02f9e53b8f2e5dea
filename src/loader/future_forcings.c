#include "loader/future_forcings.h"

#include <string.h>

tl_future_forcings *tl_future_forcings_new(tl_ctx *ctx, const tl_source *source)
{
    tl_future_forcings *ahead = TL_NEW(ctx, tl_future_forcings, 1);
    const tl_variables *variables = source->variables;
    ahead->source = source;
    for (int p = 0; p < TL_PARTS; p++) {
        if (!source->feeds[p])
            continue;
        tl_variable_map *feeds = TL_NEW(ctx, tl_variable_map, (size_t)variables->count);
        for (int v = 0; v < variables->count; v++) {
            tl_forcing *compute =
                v < variables->n_forcings ? tl_forcing_named(variables->items[v].name) : NULL;
            feeds[v] = source->feeds[p][v];
            if (compute)
                feeds[v] = (tl_variable_map){.field = -1, .terms = 1, .compute = compute};
        }
        ahead->computing[p] = feeds;
    }
    return ahead;
}

static tl_source computing(const tl_future_forcings *ahead, tl_source source)
{
    memcpy((void *)source.feeds, (const void *)ahead->computing, sizeof source.feeds);
    return source;
}

void tl_future_forcings_read(tl_ctx *ctx, const tl_future_forcings *ahead, int64_t start, int lead,
                             float *state, void *room)
{
    const tl_source *source = ahead->source, beyond = computing(ahead, *source);
    int64_t time = start + lead * source->timestep;
    for (int p = 0; p < TL_PARTS; p++) {
        bool has = tl_source_has(source, p, time);
        tl_source_read_forcings(ctx, has ? source : &beyond, p, has ? time : start, time, state, room);
    }
}

/* In the data's units. */
static double largest_difference(const tl_source *source, int p, int v, const float *one, const float *other)
{
    double largest = 0;
    for (size_t i = 0; i < source->picks[p].count; i++) {
        size_t at = (size_t)source->picks[p].row[i] * (size_t)source->variables->count + (size_t)v;
        largest = fmax(largest, fabsf(one[at] - other[at]));
    }
    return largest / fabsf(source->variables->items[v].mul);
}

/* Does for each earlier input what a later step would do, and compares that with the data. */
static void check_part(tl_ctx *ctx, const tl_future_forcings *ahead, int p, int64_t start, bool hold)
{
    tl_source source = *ahead->source;
    tl_source_select(ctx, &source, NULL, source.grid->count);
    tl_source beyond = computing(ahead, source);
    const tl_dataset *dataset = source.grid->parts[p].dataset;
    const tl_variables *variables = source.variables;
    size_t size = source.grid->count * (size_t)variables->count;
    float *stored = TL_NEW(ctx, float, size), *made = TL_NEW(ctx, float, size);
    char *room = TL_NEW(ctx, char, tl_source_room(&source));
    int64_t time = start - (source.input_times - 1) * source.timestep;
    tl_source_read_forcings(ctx, &source, p, time, time, stored, room);
    tl_source_read_forcings(ctx, &beyond, p, start, time, made, room);
    for (int v = 0; tl_ok(ctx) && v < variables->n_forcings; v++) {
        const char *name = variables->items[v].name;
        const tl_variable_map *feed = &source.feeds[p][v];
        double difference = largest_difference(&source, p, v, stored, made);
        if (beyond.feeds[p][v].compute)
            tl_check(ctx, difference < 0.02,
                     "%s lacks later dates, and its %s is %.2g off what tlkit would compute for them; give "
                     "data for all steps",
                     dataset->path, name, difference);
        else if (feed->field >= 0)
            tl_check(ctx, hold || (difference == 0 && (time < start || dataset->fields[feed->field].forcing)),
                     "%s lacks later dates of the forcing %s, which is not constant and cannot be computed; "
                     "give data for all steps, or keep its latest values with --hold-forcings",
                     dataset->path, name);
    }
}

void tl_future_forcings_check(tl_ctx *ctx, const tl_future_forcings *ahead, int64_t start, int last_lead,
                              bool hold)
{
    const tl_source *source = ahead->source;
    for (int p = 0; tl_ok(ctx) && p < TL_PARTS; p++) {
        bool whole = true;
        for (int lead = 1; lead <= last_lead; lead++)
            whole &= tl_source_has(source, p, start + lead * source->timestep);
        tl_scope scope = tl_scope_open(ctx);
        if (!whole)
            check_part(ctx, ahead, p, start, hold);
        tl_scope_close(ctx, scope);
    }
}
