#include "forecast/outputs.h"

#include "base/threads.h"

#include <float.h>
#include <stdatomic.h>

/* [point, variable] at the first input time, with NaN where the data has it. NULL if the model imputes
 * nothing. */
static const float *unfilled_state(tl_ctx *ctx, const tl_source *source, int64_t start)
{
    const tl_variables *variables = source->variables;
    bool imputes = false;
    for (int v = 0; v < variables->count; v++)
        imputes |= tl_variable_keeps_holes(&variables->items[v]);
    if (!imputes)
        return NULL;

    tl_source whole = *source;
    whole.fill_targets = false;
    tl_source_select(ctx, &whole, NULL, source->grid->count);
    float *state = TL_NEW(ctx, float, source->grid->count * (size_t)variables->count);
    char *room = TL_NEW(ctx, char, tl_source_scratch_bytes(source));
    tl_source_read(ctx, &whole, start - (source->input_times - 1) * source->timestep, 0, state, room);
    return state;
}

bool *tl_outputs_find_holes(tl_ctx *ctx, const tl_source *source, int64_t start)
{
    const tl_variables *variables = source->variables;
    size_t points = source->grid->count, width = (size_t)variables->count,
           outputs = (size_t)variables->n_outputs;
    bool *holes = TL_NEW(ctx, bool, points * outputs);

    tl_scope scope = tl_scope_open(ctx);
    const float *state = unfilled_state(ctx, source, start);
    size_t regional = source->grid->parts[TL_REGION].count;
    for (size_t o = 0; o < outputs; o++) {
        size_t v = (size_t)variables->n_forcings + o;
        bool may_be_filled_in = state && tl_variable_keeps_holes(&variables->items[v]);
        bool region_masks = regional > 0 && source->maps[TL_REGION][v].masked;
        bool globe_masks = points > regional && source->maps[TL_GLOBE][v].masked;
        for (size_t i = 0; (may_be_filled_in || region_masks || globe_masks) && i < points; i++) {
            bool is_masked = i < regional ? region_masks : globe_masks;
            holes[i * outputs + o] = is_masked || (may_be_filled_in && isnan(state[i * width + v]));
        }
    }
    tl_scope_close(ctx, scope);
    return holes;
}

/* The rows of so many points stay in the cache while their outputs are taken out one by one. */
enum { TILE = 128 };

typedef struct {
    const tl_outputs *outputs;
    int first, count;
    float *fields;
    atomic_bool *unstable; /* [output - first]: it is not finite somewhere */
} conversion;

/* Of one output at the points from `begin` to `end` - 1. Returns whether all that are forecast are finite. */
static bool convert_tile(const tl_outputs *outputs, int output, size_t begin, size_t end, float *field)
{
    const tl_variable *variable = tl_output(outputs->source->variables, output);
    size_t width = (size_t)outputs->source->variables->n_outputs;
    const float *values = outputs->values + output, add = variable->add, mul = variable->mul;
    const bool *holes = outputs->holes + output;
    const tl_cutout grid = *outputs->source->grid;

    bool finite = true;
    for (size_t i = begin; i < end; i++) {
        float value = (values[i * width] - add) / mul;
        bool is_forecast = tl_cutout_forecasts(&grid, i);
        finite &= !is_forecast || fabsf(value) <= FLT_MAX;
        field[i] = is_forecast && !holes[i * width] ? value : NAN;
    }
    return finite;
}

static void convert(void *payload, int64_t begin, int64_t end)
{
    const conversion *c = payload;
    size_t points = c->outputs->source->grid->count;
    for (int64_t tile = begin; tile < end; tile += TILE)
        for (int o = 0; o < c->count; o++)
            if (!convert_tile(c->outputs, c->first + o, (size_t)tile, (size_t)TL_MIN(tile + TILE, end),
                              c->fields + (size_t)o * points))
                c->unstable[o] = true;
}

void tl_outputs_fields(tl_ctx *ctx, const tl_outputs *outputs, int first, int count, float *fields)
{
    enum { VALUES_OF_A_SHARE = 1 << 16 };
    tl_scope scope = tl_scope_open(ctx);
    conversion c = {.outputs = outputs,
                    .first = first,
                    .count = count,
                    .fields = fields,
                    .unstable = TL_NEW(ctx, atomic_bool, (size_t)count)};
    int64_t grain = tl_round_up(VALUES_OF_A_SHARE / count + 1, TILE);
    tl_parallel_for(ctx, (int64_t)outputs->source->grid->count, grain, convert, &c);

    for (int o = 0; o < count; o++)
        tl_check(
            ctx, !c.unstable[o],
            "the forecast of %s from %s is not finite at step %d; the model is unstable there, so ask for "
            "fewer steps",
            tl_output(outputs->source->variables, first + o)->name, tl_date_label(outputs->start).text,
            outputs->lead);
    tl_scope_close(ctx, scope);
}
