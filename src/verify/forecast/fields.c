#include "verify/forecast/fields.h"

#include "forecast/outputs.h"
#include "verify/stored/gaps.h"

bool tl_fields_suits_period(const tl_accumulator *accumulator, const tl_verified_model *model, int output,
                            int64_t period)
{
    if (model->job)
        return tl_verified_model_sums_to(model, output, period, accumulator->timestep);
    return period == 0 || tl_output(model->variables, output)->meaning.period > 0;
}

tl_field_route tl_fields_route(tl_ctx *ctx, const tl_field_run *run, int system, const tl_field_sink *sink)
{
    const tl_verified_model *model = &run->models->items[system];
    size_t count = (size_t)sink->quantities.count;
    tl_field_route route = {.sink = sink,
                            .prepared = sink->prepare(ctx, system, model, sink->payload),
                            .outputs = TL_NEW(ctx, tl_model_outputs, count),
                            .conversions = tl_alloc(ctx, count, sizeof *route.conversions)};

    for (size_t q = 0; q < count; q++) {
        const tl_quantity *quantity = &sink->quantities.items[q];
        tl_model_outputs found = tl_verified_model_find(ctx, model, quantity);
        if (found.count == 0 || !tl_fields_suits_period(run->accumulator, model, found.outputs[0],
                                                        quantity->parts[0]->meaning.period))
            continue;
        route.outputs[q] = found;
        for (int part = 0; part < found.count; part++)
            route.conversions[q][part] =
                tl_verified_model_conversion(ctx, model, found.outputs[part], quantity);
    }
    return route;
}

void tl_fields_blank(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = NAN;
}

void tl_fields_forecast(tl_ctx *ctx, const tl_field_run *run)
{
    tl_gaps *gaps[TL_MOST_SINKS] = {0};
    if (tl_ok(ctx) && run->beside && run->request->n_forecasts > 0) {
        for (int s = 0; s < run->n_sinks; s++)
            gaps[s] =
                tl_gaps_new(ctx, run->accumulator, run->sinks[s].quantities.count, run->sinks[s].points);
        tl_fields_of_files(ctx, run, gaps);
    }

    for (int m = 0; tl_ok(ctx) && m < run->models->count; m++)
        if (run->models->items[m].job)
            tl_fields_of_checkpoint(ctx, run, m, gaps);
}
