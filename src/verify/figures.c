#include "verify/figures.h"

#include "base/text.h"

tl_series tl_figures_system(const tl_accumulator *accumulator, int system, const double *y)
{
    static const char *const colours[] = {"#1f68b3", "#d9620d", "#1b8a5a", "#b0397f",
                                          "#7a55c7", "#a38500", "#0f9db0", "#8a4b2d"};
    /* In their order among the systems. Forecasts have two baselines, and nowcasts three. */
    static const tl_series baselines[] = {{.colour = "#6b7480", .style = TL_DASHES},
                                          {.colour = "#6b7480", .style = TL_DOTS},
                                          {.colour = "#c2b280", .style = TL_DASHES}};
    const tl_systems *systems = &accumulator->systems;

    tl_series series = {.name = systems->items[system].name, .y = y};
    if (system < systems->n_models) {
        series.colour = colours[(size_t)system % TL_COUNT(colours)];
        series.style = TL_LINE;
    } else {
        series.colour = baselines[system - systems->n_models].colour;
        series.style = baselines[system - systems->n_models].style;
    }
    return series;
}

tl_series tl_figures_mean(tl_ctx *ctx, const tl_accumulator *accumulator, int system, const double *y)
{
    tl_series series = tl_figures_system(accumulator, system, y);
    series.name = tl_format(ctx, "%s: mean", series.name);
    series.style = TL_DOTS;
    return series;
}

tl_series tl_figures_truth(const tl_accumulator *accumulator, const double *y)
{
    return (tl_series){.name = accumulator->scoring->truth_name, .colour = "#111", .style = TL_LINE, .y = y};
}

const double *tl_figures_lead_times(tl_ctx *ctx, const tl_accumulator *accumulator)
{
    double *times = TL_NEW(ctx, double, (size_t)accumulator->leads);
    for (int lead = 1; lead <= accumulator->leads; lead++)
        times[lead - 1] = tl_accumulator_lead_time(accumulator, lead);
    return times;
}

tl_chart tl_figures_lead_chart(tl_ctx *ctx, const tl_accumulator *accumulator, const char *title, double mark)
{
    return (tl_chart){.title = title,
                      .x_title = tl_format(ctx, "lead, %s", accumulator->scoring->lead_unit.name),
                      .x = tl_figures_lead_times(ctx, accumulator),
                      .count = accumulator->leads,
                      .mark = mark};
}

const char *tl_figures_lead(tl_ctx *ctx, const tl_accumulator *accumulator, int lead)
{
    return tl_format(ctx, "+%g %s", tl_accumulator_lead_time(accumulator, lead),
                     accumulator->scoring->lead_unit.symbol);
}

const char *tl_figures_quantity(tl_ctx *ctx, const tl_accumulator *accumulator, int quantity)
{
    const tl_quantity *q = &accumulator->quantities.items[quantity];
    return *q->units ? tl_format(ctx, "%s (%s)", q->name, q->units) : q->name;
}

tl_metric tl_figures_headline(const tl_accumulator *accumulator)
{
    tl_cell first = {.lead = 1, .threshold = TL_NO_THRESHOLD};
    return tl_accumulator_has(accumulator, first, TL_METRIC_CRPS) ? TL_METRIC_CRPS : TL_METRIC_RMSE;
}

/* The order in which quantities are shown. */
typedef enum { FAMILIAR, AT_SURFACE, ON_LEVEL, PRIORITIES } priority;

static priority priority_of(const tl_quantity *quantity)
{
    if (tl_among(quantity->name, "2t 10si tp msl z_500 t_850"))
        return FAMILIAR;
    return quantity->level < 0 ? AT_SURFACE : ON_LEVEL;
}

const int *tl_figures_familiar_first(tl_ctx *ctx, tl_quantities quantities)
{
    int *order = TL_NEW(ctx, int, (size_t)quantities.count), count = 0;
    for (priority wanted = FAMILIAR; wanted < PRIORITIES; wanted++)
        for (int q = 0; q < quantities.count; q++)
            if (priority_of(&quantities.items[q]) == wanted)
                order[count++] = q;
    return order;
}
