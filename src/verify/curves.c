#include "verify/curves.h"

#include "verify/figures.h"
#include "verify/verdicts.h"

/* [lead] */
static double *over_leads(tl_ctx *ctx, const tl_accumulator *accumulator, int system, tl_cell cell,
                          tl_metric metric)
{
    double *y = TL_NEW(ctx, double, (size_t)accumulator->leads);
    for (cell.lead = 1; cell.lead <= accumulator->leads; cell.lead++)
        y[cell.lead - 1] = tl_accumulator_score(accumulator, system, cell, metric);
    return y;
}

static void write_curve(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, tl_cell cell,
                        tl_curve curve)
{
    const tl_metric_row *row = &tl_metrics[curve.metric];
    const tl_systems *systems = &accumulator->systems;
    tl_chart chart = tl_figures_lead_chart(ctx, accumulator, row->title, curve.mark);

    /* A property of the forecasts is shown beside that of the truth, in place of the baselines. */
    bool shows_truth = row->observed != TL_NO_METRIC;
    int shown = shows_truth ? systems->n_models : systems->count;
    for (int s = 0; s < shown; s++) {
        const double *scores = over_leads(ctx, accumulator, s, cell, curve.metric);
        tl_chart_add(&chart, tl_figures_system(accumulator, s, scores));
        if (row->of_mean != TL_NO_METRIC && systems->items[s].members > 1) {
            const double *of_mean = over_leads(ctx, accumulator, s, cell, row->of_mean);
            tl_chart_add(&chart, tl_figures_mean(ctx, accumulator, s, of_mean));
        }
    }
    if (shows_truth) {
        tl_series truth = tl_figures_truth(accumulator, over_leads(ctx, accumulator, 0, cell, row->observed));
        if (accumulator->areas.items[cell.area].at_stations)
            truth.name = "reports";
        tl_chart_add(&chart, truth);
        chart.legend = true;
    }
    tl_chart_write(ctx, out, &chart);
}

static void write_curves(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, tl_cell cell,
                         const tl_curve *list)
{
    for (const tl_curve *curve = list; curve->metric != TL_NO_METRIC; curve++)
        if (tl_accumulator_has(accumulator, cell, curve->metric))
            write_curve(ctx, out, accumulator, cell, *curve);
}

/* The headline score of each model minus that of the first; or of a single model minus persistence. */
static void write_difference(tl_ctx *ctx, FILE *out, const tl_curves *curves, tl_cell cell)
{
    const tl_accumulator *accumulator = curves->accumulator;
    const tl_systems *systems = &accumulator->systems;
    int against = tl_verdicts_reference(systems);
    tl_metric metric = tl_figures_headline(accumulator);
    const char *title = tl_format(ctx, "%s minus %s", tl_metrics[metric].title, systems->items[against].name);
    tl_chart chart = tl_figures_lead_chart(ctx, accumulator, title, 0);
    chart.x_title = tl_format(ctx, "%s; bars are 95%% intervals", chart.x_title);

    size_t leads = (size_t)accumulator->leads;
    for (int s = 0; s < systems->n_models; s++) {
        if (s == against)
            continue;

        double *values = TL_NEW(ctx, double, leads), *intervals = TL_NEW(ctx, double, 2 * leads);
        for (size_t i = 0; i < leads; i++) {
            cell.lead = (int)i + 1;
            tl_difference difference = tl_differences_get(curves->differences, s, against, cell, metric);
            values[i] = difference.value;
            intervals[2 * i] = difference.value - difference.half_interval;
            intervals[2 * i + 1] = difference.value + difference.half_interval;
        }

        tl_series line = tl_figures_system(accumulator, s, values);
        tl_chart_add(&chart, (tl_series){.colour = line.colour, .style = TL_BAND, .y = intervals});
        tl_chart_add(&chart, line);
    }
    tl_chart_write(ctx, out, &chart);
}

static void write_events(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, tl_cell cell)
{
    int persistence = tl_systems_baseline(&accumulator->systems, TL_PERSISTENCE);
    tl_cell overall = cell;
    overall.lead = TL_ALL_LEADS;
    double frequency = tl_accumulator_score(accumulator, persistence, overall, TL_METRIC_FREQUENCY);

    fprintf(out, "<h4>%s: at least %g, which %.2g%% of the %s reaches</h4><div class=\"row\">",
            tl_html(ctx, accumulator->areas.items[cell.area].name),
            accumulator->quantities.items[cell.quantity].thresholds[cell.threshold],
            isnan(frequency) ? 0 : 100 * frequency,
            accumulator->areas.items[cell.area].at_stations ? "record" : accumulator->scoring->truth_name);
    if (frequency > 0)
        write_curves(ctx, out, accumulator, cell, accumulator->scoring->event_curves);
    fputs("</div>\n", out);
}

/* Only the main areas have charts of events. */
static void write_area(tl_ctx *ctx, FILE *out, const tl_curves *curves, int area, int quantity)
{
    const tl_accumulator *accumulator = curves->accumulator;
    tl_cell cell = {.area = area, .quantity = quantity, .lead = 1, .threshold = TL_NO_THRESHOLD};
    tl_scope scope = tl_scope_open(ctx);

    fprintf(out, "<h4>%s</h4><div class=\"row\">", tl_html(ctx, accumulator->areas.items[area].name));
    write_difference(ctx, out, curves, cell);
    write_curves(ctx, out, accumulator, cell, accumulator->scoring->value_curves);
    if (curves->write_more)
        curves->write_more(ctx, out, area, quantity, curves->payload);
    fputs("</div>\n", out);

    int thresholds =
        tl_areas_is_main(accumulator->areas, area) ? accumulator->quantities.items[quantity].n_thresholds : 0;
    for (cell.threshold = 0; cell.threshold < thresholds; cell.threshold++)
        write_events(ctx, out, accumulator, cell);
    tl_scope_close(ctx, scope);
}

static bool shows_means(const tl_curve *list)
{
    for (const tl_curve *curve = list; curve->metric != TL_NO_METRIC; curve++)
        if (tl_metrics[curve->metric].of_mean != TL_NO_METRIC)
            return true;
    return false;
}

static void write_legend(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator)
{
    const tl_scoring *scoring = accumulator->scoring;
    bool with_means = shows_means(scoring->value_curves) || shows_means(scoring->event_curves);

    fputs("<p class=\"legend\">", out);
    for (int s = 0; s < accumulator->systems.count; s++) {
        tl_chart_write_key(ctx, out, tl_figures_system(accumulator, s, NULL));
        if (with_means && accumulator->systems.items[s].members > 1)
            tl_chart_write_key(ctx, out, tl_figures_mean(ctx, accumulator, s, NULL));
    }
    fputs("</p>\n", out);
}

static bool is_in_any_area(tl_areas areas, int quantity)
{
    for (int area = 0; area < areas.count; area++)
        if (tl_area_has(&areas.items[area], quantity))
            return true;
    return false;
}

void tl_curves_write(tl_ctx *ctx, FILE *out, const tl_curves *curves)
{
    const tl_accumulator *accumulator = curves->accumulator;
    write_legend(ctx, out, accumulator);

    for (int q = 0; q < accumulator->quantities.count; q++) {
        if (!is_in_any_area(accumulator->areas, q))
            continue;
        fprintf(out, "<details%s><summary>%s</summary>", q == curves->open_quantity ? " open" : "",
                tl_html(ctx, tl_figures_quantity(ctx, accumulator, q)));
        for (int area = 0; area < accumulator->areas.count; area++)
            if (tl_area_has(&accumulator->areas.items[area], q))
                write_area(ctx, out, curves, area, q);
        fputs("</details>\n", out);
    }
}
