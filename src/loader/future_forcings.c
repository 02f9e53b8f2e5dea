#include "loader/future_forcings.h"

static const tl_variable_map *computing_maps(tl_ctx *ctx, const tl_variables *variables,
                                             const tl_variable_map *own)
{
    tl_variable_map *maps = TL_NEW(ctx, tl_variable_map, (size_t)variables->count);
    for (int v = 0; v < variables->count; v++)
        maps[v] = own[v];
    for (int v = 0; v < variables->n_forcings; v++) {
        tl_forcing *compute = tl_forcing_named(variables->items[v].name);
        if (compute)
            maps[v] = (tl_variable_map){.field = -1, .terms = 1, .compute = compute};
    }
    return maps;
}

tl_future_forcings *tl_future_forcings_new(tl_ctx *ctx, const tl_source *source)
{
    tl_future_forcings *future = TL_NEW(ctx, tl_future_forcings, 1);
    future->source = source;
    for (int part = 0; part < TL_PARTS; part++)
        if (source->maps[part])
            future->computing[part] = computing_maps(ctx, source->variables, source->maps[part]);
    return future;
}

/* A copy of the source that computes all forcings that it can. */
static tl_source computing_source(const tl_future_forcings *future, const tl_source *source)
{
    tl_source copy = *source;
    for (int part = 0; part < TL_PARTS; part++)
        copy.maps[part] = future->computing[part];
    return copy;
}

void tl_future_forcings_read(tl_ctx *ctx, const tl_future_forcings *future, int64_t start, int lead,
                             float *state, void *scratch)
{
    const tl_source *source = future->source;
    tl_source computing = computing_source(future, source);
    int64_t time = start + lead * source->timestep;
    for (int part = 0; part < TL_PARTS; part++) {
        if (tl_source_has(source, part, time))
            tl_source_read_forcings(ctx, source, part, time, time, state, scratch);
        else
            tl_source_read_forcings(ctx, &computing, part, start, time, state, scratch);
    }
}

/* Between two states, in one variable at the points of one part. The result is in the data's units. */
static double largest_difference(const tl_source *source, int part, int v, const float *one,
                                 const float *other)
{
    const tl_selected_points *points = &source->selected[part];
    double largest = 0;
    for (size_t i = 0; i < points->count; i++) {
        size_t at = (size_t)points->row[i] * (size_t)source->variables->count + (size_t)v;
        largest = fmax(largest, fabsf(one[at] - other[at]));
    }
    return largest / fabsf(source->variables->items[v].mul);
}

/* Makes the forcings of the earliest input as those of a later step would be made, and compares them with the
 * data's. All ranks compare all points, so that they come to the same verdict. */
static void check_part(tl_ctx *ctx, const tl_future_forcings *future, int part, int64_t start, bool hold)
{
    tl_source source = *future->source;
    tl_source_select(ctx, &source, NULL, source.grid->count);
    tl_source computing = computing_source(future, &source);

    size_t size = source.grid->count * (size_t)source.variables->count;
    float *stored = TL_NEW(ctx, float, size), *predicted = TL_NEW(ctx, float, size);
    char *scratch = TL_NEW(ctx, char, tl_source_scratch_bytes(&source));
    int64_t time = start - (source.input_times - 1) * source.timestep;
    tl_source_read_forcings(ctx, &source, part, time, time, stored, scratch);
    tl_source_read_forcings(ctx, &computing, part, start, time, predicted, scratch);

    const tl_dataset *dataset = tl_source_dataset(&source, part);
    for (int v = 0; tl_ok(ctx) && v < source.variables->n_forcings; v++) {
        const char *name = source.variables->items[v].name;
        int field = source.maps[part][v].field;
        double difference = largest_difference(&source, part, v, stored, predicted);
        if (computing.maps[part][v].compute) {
            tl_check(ctx, difference < 0.02,
                     "%s lacks later dates, and its %s is %.2g off what tlkit would compute for them; give "
                     "data for all steps",
                     dataset->path, name, difference);
        } else if (field >= 0 && !hold) {
            /* With a single input time there is no second date, and only the metadata can tell. */
            bool constant = difference == 0 && (time < start || dataset->fields[field].forcing);
            tl_check(ctx, constant,
                     "%s lacks later dates of the forcing %s, which is not constant and cannot be computed; "
                     "give data for all steps, or keep its latest values with --hold-forcings",
                     dataset->path, name);
        }
    }
}

static bool has_all_leads(const tl_source *source, int part, int64_t start, int last_lead)
{
    for (int lead = 1; lead <= last_lead; lead++)
        if (!tl_source_has(source, part, start + lead * source->timestep))
            return false;
    return true;
}

void tl_future_forcings_check(tl_ctx *ctx, const tl_future_forcings *future, int64_t start, int last_lead,
                              bool hold)
{
    for (int part = 0; tl_ok(ctx) && part < TL_PARTS; part++) {
        if (has_all_leads(future->source, part, start, last_lead))
            continue;
        tl_scope scope = tl_scope_open(ctx);
        check_part(ctx, future, part, start, hold);
        tl_scope_close(ctx, scope);
    }
}
