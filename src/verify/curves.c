/* Declared in report.h. */
#include "verify/report.h"

static double *over_leads(tl_ctx *ctx, const tl_accumulator *accumulator, int system, tl_cell cell,
                          tl_metric metric)
{
    double *y = TL_NEW(ctx, double, (size_t)accumulator->starts.steps);
    for (cell.lead = 1; cell.lead <= accumulator->starts.steps; cell.lead++)
        y[cell.lead - 1] = tl_score(accumulator, system, cell, metric);
    return y;
}

static void write_metric(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, tl_cell cell,
                         tl_metric metric, double mark)
{
    if (!tl_applies(accumulator, cell, metric))
        return;
    tl_chart chart = tl_lead_chart(ctx, accumulator, tl_metric_names[metric].title, mark);
    for (int s = 0; s < accumulator->n_checkpoints + (metric == TL_TINY ? 0 : TL_BASELINES); s++)
        tl_chart_add(&chart, tl_series_of(accumulator, s, over_leads(ctx, accumulator, s, cell, metric)));
    if (metric == TL_TINY)
        tl_chart_add(&chart, (tl_series){"analysis", "#111", TL_LINE,
                                         over_leads(ctx, accumulator, 0, cell, TL_TINY_OBSERVED)});
    chart.legend = metric == TL_TINY;
    tl_chart_write(ctx, out, &chart);
}

static void write_difference(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, tl_cell cell)
{
    int against = accumulator->n_checkpoints > 1 ? 0 : 1 + TL_PERSISTENCE;
    tl_metric metric = tl_headline(accumulator);
    tl_chart chart = tl_lead_chart(
        ctx, accumulator,
        tl_format(ctx, "%s minus %s", tl_metric_names[metric].title, accumulator->systems[against].name), 0);
    chart.x_title = "lead, hours; bars are 95% intervals";
    for (int s = against == 0; s < accumulator->n_checkpoints; s++) {
        double *middle = TL_NEW(ctx, double, (size_t)chart.count),
               *ends = TL_NEW(ctx, double, 2 * (size_t)chart.count);
        for (size_t i = 0; i < (size_t)chart.count; i++) {
            cell.lead = (int)i + 1;
            tl_gap gap = tl_gap_of(accumulator, s, against, cell, metric);
            middle[i] = gap.difference;
            ends[2 * i] = gap.difference - gap.half;
            ends[2 * i + 1] = gap.difference + gap.half;
        }
        tl_chart_add(&chart, (tl_series){NULL, tl_series_of(accumulator, s, NULL).colour, TL_BAND, ends});
        tl_chart_add(&chart, tl_series_of(accumulator, s, middle));
    }
    tl_chart_write(ctx, out, &chart);
}

static void write_ranks(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, int system, tl_cell cell)
{
    int count = accumulator->systems[system].members + 1;
    double *ranks = TL_NEW(ctx, double, (size_t)count);
    for (int r = 0; r < count; r++)
        ranks[r] = r;
    tl_chart chart = {tl_format(ctx, "Rank histogram of %s, +%g h", accumulator->systems[system].name,
                                tl_lead_hours(accumulator, cell.lead)),
                      "members below the analysis", ranks, count, .mark = 1.0 / count};
    tl_chart_add(&chart, (tl_series){NULL, tl_series_of(accumulator, system, NULL).colour, TL_BARS,
                                     tl_rank_shares(ctx, accumulator, system, cell)});
    tl_chart_write(ctx, out, &chart);
}

static void write_spectrum(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator,
                           const tl_spectra *spectra, int which, int quantity)
{
    tl_chart chart = {tl_format(ctx, "%s at +%g h",
                                spectra->meter.rows ? "Variance spectrum" : "Zonal spectrum, 30° to 60°,",
                                tl_lead_hours(accumulator, accumulator->spectrum_leads[which])),
                      "wavelength, km",
                      spectra->meter.wavelengths,
                      spectra->meter.bins,
                      .logarithmic = true,
                      .legend = true,
                      .mark = NAN};
    for (int s = 0; s < accumulator->n_checkpoints; s++) {
        if (chart.n_series == 0)
            tl_chart_add(&chart, (tl_series){"analysis", "#111", TL_LINE,
                                             tl_mean_power(ctx, accumulator, spectra, s, which, quantity,
                                                           TL_OF_TRUTH)});
        tl_series own = tl_series_of(
            accumulator, s, tl_mean_power(ctx, accumulator, spectra, s, which, quantity, TL_OF_MEMBERS));
        tl_chart_add(&chart, own);
        tl_chart_add(&chart,
                     (tl_series){"its mean", own.colour, TL_DASHES,
                                 tl_mean_power(ctx, accumulator, spectra, s, which, quantity, TL_OF_MEAN)});
    }
    tl_chart_write(ctx, out, &chart);
}

static void write_events(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, tl_cell cell)
{
    double frequency = tl_score(accumulator, accumulator->n_checkpoints + TL_PERSISTENCE, cell, TL_FREQUENCY);
    fprintf(out, "<h4>%s: at least %g, which %.2g%% of the analysis reaches</h4><div class=\"row\">",
            tl_html(ctx, accumulator->areas.items[cell.area].name),
            accumulator->truth->quantities.items[cell.quantity].thresholds[cell.threshold],
            isnan(frequency) ? 0 : 100 * frequency);
    if (frequency > 0) {
        write_metric(ctx, out, accumulator, cell, TL_ETS, 0);
        write_metric(ctx, out, accumulator, cell, TL_FREQUENCY_BIAS, 1);
        write_metric(ctx, out, accumulator, cell, TL_BRIER_SCORE, NAN);
        write_metric(ctx, out, accumulator, cell, TL_FSS_3, NAN);
        write_metric(ctx, out, accumulator, cell, TL_FSS_9, NAN);
    }
    fputs("</div>\n", out);
}

static void write_area(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, tl_cell cell)
{
    static const struct {
        tl_metric metric;
        double mark;
    } shown[] = {{TL_RMSE, NAN},       {TL_BIAS, 0}, {TL_ACC, NAN},        {TL_FAIR_CRPS, NAN},
                 {TL_SPREAD_RATIO, 1}, {TL_TINY, 0}, {TL_BURIED_RMSE, NAN}};
    fprintf(out, "<h4>%s</h4><div class=\"row\">", tl_html(ctx, accumulator->areas.items[cell.area].name));
    write_difference(ctx, out, accumulator, cell);
    for (size_t i = 0; i < TL_COUNT(shown); i++)
        write_metric(ctx, out, accumulator, cell, shown[i].metric, shown[i].mark);
    for (int which = 0; which < accumulator->n_spectrum_leads; which++) {
        cell.lead = accumulator->spectrum_leads[which];
        for (int s = 0; cell.area == 0 && s < accumulator->n_checkpoints; s++)
            write_ranks(ctx, out, accumulator, s, cell);
        for (const tl_spectra *s = accumulator->spectra; s < accumulator->spectra + accumulator->n_spectra;
             s++)
            if (s->area == cell.area)
                write_spectrum(ctx, out, accumulator, s, which, cell.quantity);
    }
    fputs("</div>\n", out);
}

void tl_write_curves(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, int quantity)
{
    tl_scope scope = tl_scope_open(ctx);
    for (int area = 0; area < accumulator->areas.count; area++) {
        write_area(ctx, out, accumulator, (tl_cell){area, quantity, 1, -1});
        for (int t = 0; area == 0 && t < accumulator->truth->quantities.items[quantity].n_thresholds; t++)
            write_events(ctx, out, accumulator, (tl_cell){area, quantity, 1, t});
    }
    tl_scope_close(ctx, scope);
}
