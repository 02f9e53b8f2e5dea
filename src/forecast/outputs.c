#include "forecast/outputs.h"

const bool *tl_find_holes(tl_ctx *ctx, const tl_source *source, int64_t start)
{
    const tl_variables *variables = source->variables;
    size_t count = source->grid->count, width = (size_t)variables->count,
           outputs = (size_t)variables->n_outputs;
    bool *holes = TL_NEW(ctx, bool, count * outputs);
    tl_scope scope = tl_scope_open(ctx);
    tl_source raw = *source;
    raw.fill_targets = false;
    tl_source_select(ctx, &raw, NULL, count);
    bool imputes = false;
    for (int v = variables->n_forcings; v < variables->n_inputs; v++)
        imputes |= !isnan(variables->items[v].fill);
    float *state = imputes ? TL_NEW(ctx, float, count * width) : NULL;
    if (state)
        tl_source_read(ctx, &raw, start - (source->input_times - 1) * source->timestep, 0, state,
                       TL_NEW(ctx, char, tl_source_room(source)));
    for (size_t i = 0; i < count; i++) {
        const tl_variable_map *feeds =
            source->feeds[i < source->grid->parts[TL_REGION].count ? TL_REGION : TL_GLOBE];
        for (size_t o = 0, v = (size_t)variables->n_forcings; o < outputs; o++, v++)
            holes[i * outputs + o] =
                feeds[v].masked || (state && variables->items[v].role == TL_PROGNOSTIC &&
                                    !isnan(variables->items[v].fill) && isnan(state[i * width + v]));
    }
    tl_scope_close(ctx, scope);
    return holes;
}

void tl_outputs_field(tl_ctx *ctx, const tl_outputs *outputs, int output, float *field)
{
    const tl_variables *variables = outputs->source->variables;
    const tl_variable *variable = tl_output(variables, output);
    bool finite = true;
    for (size_t i = 0, at = (size_t)output; i < outputs->source->grid->count; i++) {
        float value = (outputs->values[at] - variable->add) / variable->mul;
        finite &= isfinite(value) != 0;
        field[i] = outputs->holes[at] ? NAN : value;
        at += (size_t)variables->n_outputs;
    }
    tl_check(ctx, finite,
             "the forecast of %s from %s is not finite at step %d; the model is unstable there, so ask for "
             "fewer steps",
             variable->name, tl_date_label(outputs->start).text, outputs->lead);
}
