#include "forecast/outputs.h"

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
    for (size_t i = 0; i < points; i++) {
        int part = i < source->grid->parts[TL_REGION].count ? TL_REGION : TL_GLOBE;
        for (size_t o = 0; o < outputs; o++) {
            size_t v = (size_t)variables->n_forcings + o;
            bool is_filled_in =
                state && tl_variable_keeps_holes(&variables->items[v]) && isnan(state[i * width + v]);
            holes[i * outputs + o] = source->maps[part][v].masked || is_filled_in;
        }
    }
    tl_scope_close(ctx, scope);
    return holes;
}

void tl_outputs_field(tl_ctx *ctx, const tl_outputs *outputs, int output, float *field)
{
    const tl_variables *variables = outputs->source->variables;
    const tl_variable *variable = tl_output(variables, output);
    bool finite = true;
    for (size_t i = 0; i < outputs->source->grid->count; i++) {
        if (!tl_cutout_forecasts(outputs->source->grid, i)) {
            field[i] = NAN;
            continue;
        }
        size_t at = i * (size_t)variables->n_outputs + (size_t)output;
        float value = (outputs->values[at] - variable->add) / variable->mul;
        finite &= isfinite(value) != 0;
        field[i] = outputs->holes[at] ? NAN : value;
    }
    tl_check(ctx, finite,
             "the forecast of %s from %s is not finite at step %d; the model is unstable there, so ask for "
             "fewer steps",
             variable->name, tl_date_label(outputs->start).text, outputs->lead);
}
