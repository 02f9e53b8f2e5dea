/* The maps and meteograms of the example. Declared in report.h. */
#include "verify/report.h"

#include "base/quantile.h"
#include "plot/map.h"

#include <string.h>

static void write_shown(tl_ctx *ctx, FILE *out, const tl_case_study *example, const tl_map_view *view,
                        int shown)
{
    const tl_accumulator *accumulator = example->accumulator;
    size_t points = accumulator->truth->points;
    int count = accumulator->n_checkpoints, quantity = example->quantities[shown];
    tl_colours values = {accumulator->truth->quantities.items[quantity].millimetre > 0 ? TL_AMOUNT_COLOURS
                                                                                       : TL_PLAIN_COLOURS,
                         INFINITY, -INFINITY},
               of_errors = {TL_SIGNED_COLOURS, INFINITY, -INFINITY},
               of_spread = {TL_AMOUNT_COLOURS, INFINITY, -INFINITY};
    const float *truth = tl_case_study_field(example, count, shown, false);
    float *errors = TL_NEW(ctx, float, (size_t)count * points);
    tl_colours_cover(ctx, &values, view, truth);
    for (int s = 0; s < count; s++) {
        const float *forecast = tl_case_study_field(example, s, shown, false);
        for (size_t i = 0; i < points; i++)
            errors[(size_t)s * points + i] = forecast[i] - truth[i];
        tl_colours_cover(ctx, &values, view, forecast);
        tl_colours_cover(ctx, &of_errors, view, errors + (size_t)s * points);
        tl_colours_cover(ctx, &of_spread, view, tl_case_study_field(example, s, shown, true));
    }
    fprintf(out, "<details%s><summary>%s</summary>", shown < 2 ? " open" : "",
            tl_html(ctx, tl_quantity_title(ctx, accumulator, quantity)));
    for (int s = 0; s < count; s++) {
        const char *name = accumulator->systems[s].name;
        bool ensemble = accumulator->systems[s].members > 1;
        fputs("<div class=\"row\">", out);
        tl_map_write(ctx, out, view, tl_case_study_field(example, s, shown, false), values,
                     tl_format(ctx, "%s: %s", name, ensemble ? "mean" : "forecast"));
        tl_map_write(ctx, out, view, truth, values, "Analysis");
        tl_map_write(ctx, out, view, errors + (size_t)s * points, of_errors,
                     tl_format(ctx, "%s: error", name));
        if (ensemble)
            tl_map_write(ctx, out, view, tl_case_study_field(example, s, shown, true), of_spread,
                         tl_format(ctx, "%s: spread", name));
        fputs("</div>", out);
    }
    fputs("</details>\n", out);
}

void tl_write_maps(tl_ctx *ctx, FILE *out, const tl_case_study *example)
{
    const tl_accumulator *accumulator = example->accumulator;
    fprintf(out,
            "<h2 id=\"maps\">Maps</h2><p class=\"note\">+%g h from %.16s UTC. The error is forecast minus "
            "analysis. Grey has no data.%s</p>\n",
            tl_lead_hours(accumulator, accumulator->starts.steps),
            tl_date_label(accumulator->starts.times[example->start]).text,
            accumulator->truth->land ? " Coasts are those of the data's land-sea mask." : "");
    tl_map_view view = tl_map_view_new(ctx, accumulator->truth->source.grid, accumulator->truth->land);
    for (int shown = 0; shown < example->count; shown++) {
        tl_scope scope = tl_scope_open(ctx);
        write_shown(ctx, out, example, &view, shown);
        tl_scope_close(ctx, scope);
    }
}

/* The first member at each lead. */
static double *line_of(tl_ctx *ctx, const float *series, size_t steps, size_t members)
{
    double *y = TL_NEW(ctx, double, steps);
    for (size_t lead = 0; lead < steps; lead++)
        y[lead] = series[lead * members];
    return y;
}

static double *boxes_of(tl_ctx *ctx, const float *series, size_t steps, size_t members)
{
    static const double levels[TL_BOX_VALUES] = {0, 0.1, 0.25, 0.5, 0.75, 0.9, 1};
    double *y = TL_NEW(ctx, double, steps * TL_BOX_VALUES);
    float *sorted = TL_NEW(ctx, float, members);
    for (size_t lead = 0; lead < steps; lead++) {
        tl_sort_floats(memcpy(sorted, series + lead * members, members * sizeof *sorted), members);
        for (size_t i = 0; i < TL_BOX_VALUES; i++)
            y[lead * TL_BOX_VALUES + i] = tl_quantile(sorted, members, levels[i]);
    }
    return y;
}

/* With the boxes of one ensemble, or of none if that is -1. */
static void write_meteogram(tl_ctx *ctx, FILE *out, const tl_case_study *example, int shown, int place,
                            int ensemble)
{
    const tl_accumulator *accumulator = example->accumulator;
    size_t steps = (size_t)accumulator->starts.steps,
           members = ensemble < 0 ? 0 : (size_t)accumulator->systems[ensemble].members;
    tl_chart chart =
        tl_lead_chart(ctx, accumulator, tl_quantity_title(ctx, accumulator, example->quantities[shown]), NAN);
    chart.legend = true;
    chart.wide = steps > 12;
    if (ensemble >= 0) {
        tl_series boxes = tl_series_of(
            accumulator, ensemble,
            boxes_of(ctx, tl_case_study_series(example, ensemble, shown, place), steps, members));
        boxes.style = TL_BOXES;
        boxes.colour = "#8696a7"; /* which every line shows against */
        tl_chart_add(&chart, boxes);
    }
    for (int s = 0; s < accumulator->n_checkpoints; s++)
        if (accumulator->systems[s].members == 1)
            tl_chart_add(
                &chart, tl_series_of(accumulator, s,
                                     line_of(ctx, tl_case_study_series(example, s, shown, place), steps, 1)));
    tl_chart_add(
        &chart,
        (tl_series){
            "analysis", "#111", TL_DASHES,
            line_of(ctx, tl_case_study_series(example, accumulator->n_checkpoints, shown, place), steps, 1)});
    if (ensemble >= 0)
        tl_chart_add(&chart, (tl_series){"control", "#d1001c", TL_LINE,
                                         line_of(ctx, tl_case_study_series(example, ensemble, shown, place),
                                                 steps, members)});
    tl_chart_write(ctx, out, &chart);
}

void tl_write_meteograms(tl_ctx *ctx, FILE *out, const tl_case_study *example)
{
    const tl_accumulator *accumulator = example->accumulator;
    const tl_cutout *grid = accumulator->truth->source.grid;
    bool ensembles = tl_headline(accumulator) == TL_FAIR_CRPS;
    if (example->n_places > 0)
        fprintf(out,
                "<h2 id=\"meteograms\">Meteograms</h2><p class=\"note\">From %.16s UTC, at the nearest "
                "point.%s</p>\n",
                tl_date_label(accumulator->starts.times[example->start]).text,
                ensembles ? " The wide box holds half of the members, the narrow one 80%, and the whisker "
                            "all; the white line is the median."
                          : "");
    for (int p = 0; p < example->n_places; p++) {
        size_t point = example->places[p].point;
        tl_scope scope = tl_scope_open(ctx);
        fprintf(out, "<h4>%s (%.2f, %.2f)</h4><div class=\"row\">", tl_html(ctx, example->places[p].name),
                grid->latitudes[point], remainder(grid->longitudes[point], 360));
        for (int shown = 0; shown < example->count; shown++)
            for (int s = -1; s < accumulator->n_checkpoints; s++)
                if (s < 0 ? !ensembles : accumulator->systems[s].members > 1)
                    write_meteogram(ctx, out, example, shown, p, s);
        fputs("</div>\n", out);
        tl_scope_close(ctx, scope);
    }
}
