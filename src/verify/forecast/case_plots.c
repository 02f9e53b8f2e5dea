#include "verify/forecast/case_plots.h"

#include "base/quantile.h"
#include "plot/map.h"
#include "verify/figures.h"

#include <string.h>

enum { NARROW_LEADS = 12 };

static tl_label start_label(const tl_case_study *study)
{
    return tl_date_label(study->accumulator->starts[study->start]);
}

/* The maps of one quantity at one lead. Those of one kind share a scale of colours. */
static void write_map_row(tl_ctx *ctx, FILE *out, const tl_case_study *study, const tl_shown_quantity *shown,
                          int which_lead)
{
    const tl_systems *systems = &study->accumulator->systems;
    const tl_map_view *view = &study->view;
    size_t points = study->mapped.count, first = (size_t)which_lead * points;
    const float *truth = shown->analysis.mean + first;
    bool is_precipitation = study->accumulator->quantities.items[shown->quantity].millimetre > 0;

    tl_map_colours of_values = tl_map_colours_new(is_precipitation ? TL_AMOUNT_COLOURS : TL_PLAIN_COLOURS);
    tl_map_colours of_errors = tl_map_colours_new(TL_SIGNED_COLOURS);
    tl_map_colours of_spread = tl_map_colours_new(TL_AMOUNT_COLOURS);
    float *errors = TL_NEW(ctx, float, (size_t)systems->n_models * points);
    tl_map_colours_cover(ctx, &of_values, view, truth);
    for (int m = 0; m < systems->n_models; m++) {
        const tl_shown_forecast *model = &shown->models[m];
        float *error = errors + (size_t)m * points;
        for (size_t i = 0; i < points; i++)
            error[i] = model->mean[first + i] - truth[i];
        tl_map_colours_cover(ctx, &of_values, view, model->mean + first);
        tl_map_colours_cover(ctx, &of_errors, view, error);
        if (model->spread)
            tl_map_colours_cover(ctx, &of_spread, view, model->spread + first);
    }

    fprintf(out, "<h4>%s</h4><div class=\"maps\">",
            tl_figures_lead(ctx, study->accumulator, study->leads[which_lead]));
    tl_map_write(ctx, out, view, truth, of_values, "Analysis");
    for (int m = 0; m < systems->n_models; m++) {
        const tl_shown_forecast *model = &shown->models[m];
        const char *name = systems->items[m].name;
        tl_map_write(ctx, out, view, model->mean + first, of_values,
                     tl_format(ctx, "%s: %s", name, model->spread ? "mean" : "forecast"));
        tl_map_write(ctx, out, view, errors + (size_t)m * points, of_errors,
                     tl_format(ctx, "%s: error", name));
        if (model->spread)
            tl_map_write(ctx, out, view, model->spread + first, of_spread,
                         tl_format(ctx, "%s: spread", name));
    }
    fputs("</div>", out);
}

void tl_case_plots_write_maps(tl_ctx *ctx, FILE *out, const tl_case_study *study)
{
    fprintf(out,
            "<p class=\"note\">The forecast from %.16s UTC. The error is forecast minus analysis. Grey has "
            "no data.%s</p>\n",
            start_label(study).text, tl_map_view_credit(&study->view));

    for (int i = 0; i < study->n_shown; i++) {
        tl_scope scope = tl_scope_open(ctx);
        fprintf(out, "<details%s><summary>%s</summary>", i == 0 ? " open" : "",
                tl_html(ctx, tl_figures_quantity(ctx, study->accumulator, study->shown[i].quantity)));
        for (int which = 0; which < study->n_leads; which++)
            write_map_row(ctx, out, study, &study->shown[i], which);
        fputs("</details>\n", out);
        tl_scope_close(ctx, scope);
    }
}

/* One quantity at one place. */
typedef struct {
    const tl_case_study *study;
    const tl_shown_quantity *shown;
    int place;
} meteogram;

/* [lead] */
static double *first_member(tl_ctx *ctx, const meteogram *m, const tl_shown_forecast *forecast)
{
    size_t leads = (size_t)m->study->accumulator->leads;
    const float *series = tl_case_study_series(m->study, forecast, m->place);
    double *y = TL_NEW(ctx, double, leads);
    for (size_t lead = 0; lead < leads; lead++)
        y[lead] = series[lead * (size_t)forecast->members];
    return y;
}

/* [lead, TL_BOX_VALUES] */
static double *quantiles(tl_ctx *ctx, const meteogram *m, const tl_shown_forecast *forecast)
{
    static const double levels[TL_BOX_VALUES] = {0, 0.1, 0.25, 0.5, 0.75, 0.9, 1};
    size_t leads = (size_t)m->study->accumulator->leads, members = (size_t)forecast->members;
    const float *series = tl_case_study_series(m->study, forecast, m->place);

    double *y = TL_NEW(ctx, double, leads * TL_BOX_VALUES);
    float *sorted = TL_NEW(ctx, float, members);
    for (size_t lead = 0; lead < leads; lead++) {
        memcpy(sorted, series + lead * members, members * sizeof *sorted);
        tl_sort_floats(sorted, members);
        for (size_t i = 0; i < TL_BOX_VALUES; i++)
            y[lead * TL_BOX_VALUES + i] = tl_quantile(sorted, members, levels[i]);
    }
    return y;
}

static tl_chart empty_chart(tl_ctx *ctx, const meteogram *m)
{
    const tl_accumulator *accumulator = m->study->accumulator;
    tl_chart chart = tl_figures_lead_chart(ctx, accumulator,
                                           tl_figures_quantity(ctx, accumulator, m->shown->quantity), NAN);
    chart.legend = true;
    chart.wide = accumulator->leads > NARROW_LEADS;
    return chart;
}

/* Adds the models that are no ensembles, and the analysis. */
static void add_lines(tl_ctx *ctx, const meteogram *m, tl_chart *chart)
{
    const tl_accumulator *accumulator = m->study->accumulator;
    for (int s = 0; s < accumulator->systems.n_models; s++)
        if (m->shown->models[s].members == 1)
            tl_chart_add(chart,
                         tl_figures_system(accumulator, s, first_member(ctx, m, &m->shown->models[s])));

    tl_series analysis = tl_figures_truth(accumulator, first_member(ctx, m, &m->shown->analysis));
    analysis.style = TL_DASHES;
    tl_chart_add(chart, analysis);
}

static void write_lines(tl_ctx *ctx, FILE *out, const meteogram *m)
{
    tl_chart chart = empty_chart(ctx, m);
    add_lines(ctx, m, &chart);
    tl_chart_write(ctx, out, &chart);
}

static void write_ensemble(tl_ctx *ctx, FILE *out, const meteogram *m, int model)
{
    const tl_shown_forecast *ensemble = &m->shown->models[model];
    tl_chart chart = empty_chart(ctx, m);

    /* The boxes are grey, so that every line shows against them. */
    tl_chart_add(&chart, (tl_series){.name = m->study->accumulator->systems.items[model].name,
                                     .colour = "#8696a7",
                                     .style = TL_BOXES,
                                     .y = quantiles(ctx, m, ensemble)});
    add_lines(ctx, m, &chart);
    tl_chart_add(&chart, (tl_series){.name = "control",
                                     .colour = "#d1001c",
                                     .style = TL_LINE,
                                     .y = first_member(ctx, m, ensemble)});
    tl_chart_write(ctx, out, &chart);
}

/* For each quantity, a chart for each ensemble; or a single chart if there is none. */
static void write_place(tl_ctx *ctx, FILE *out, const tl_case_study *study, int place)
{
    const tl_systems *systems = &study->accumulator->systems;
    const tl_cutout *grid = study->analysis->source.grid;
    size_t point = study->places[place].point;
    fprintf(out, "<h4>%s (%.2f, %.2f)</h4><div class=\"row\">", tl_html(ctx, study->places[place].name),
            grid->latitudes[point], remainder(grid->longitudes[point], 360));

    for (int i = 0; i < study->n_shown; i++) {
        const meteogram m = {.study = study, .shown = &study->shown[i], .place = place};
        if (!tl_systems_have_ensemble(systems))
            write_lines(ctx, out, &m);
        for (int s = 0; s < systems->n_models; s++)
            if (systems->items[s].members > 1)
                write_ensemble(ctx, out, &m, s);
    }
    fputs("</div>\n", out);
}

void tl_case_plots_write_meteograms(tl_ctx *ctx, FILE *out, const tl_case_study *study)
{
    fprintf(out, "<p class=\"note\">From %.16s UTC, at the nearest point.", start_label(study).text);
    if (tl_systems_have_ensemble(&study->accumulator->systems))
        fputs(" The wide box holds half of the members, the narrow one 80%, and the whisker all; the white "
              "line "
              "is the median.",
              out);
    fputs("</p>\n", out);

    for (int p = 0; p < study->n_places; p++) {
        tl_scope scope = tl_scope_open(ctx);
        write_place(ctx, out, study, p);
        tl_scope_close(ctx, scope);
    }
}
