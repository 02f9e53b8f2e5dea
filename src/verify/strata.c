#include "verify/strata.h"

#include "verify/figures.h"
#include "verify/verdicts.h"

static const char *const season_keys[TL_SEASONS] = {"DJF", "MAM", "JJA", "SON"};
static const char *const season_titles[TL_SEASONS] = {"Dec–Feb", "Mar–May", "Jun–Aug", "Sep–Nov"};

static const tl_metric stratified[] = {TL_METRIC_RMSE, TL_METRIC_BIAS, TL_METRIC_MAE, TL_METRIC_CRPS,
                                       TL_METRIC_SPREAD_RATIO};

static bool has_cases(const tl_accumulator *accumulator, int system, tl_cell cell, int stratum)
{
    return !isnan(tl_accumulator_stratum_score(accumulator, system, cell, stratum, TL_METRIC_RMSE));
}

static void add_row(const tl_accumulator *accumulator, json_t *scores, int system, tl_cell cell, int stratum)
{
    bool is_season = stratum < TL_SEASONS;
    json_t *row =
        json_pack("{ss ss ss so}", "model", accumulator->systems.items[system].name, "area",
                  accumulator->areas.items[cell.area].name, "variable",
                  accumulator->quantities.items[cell.quantity].name, is_season ? "season" : "hour",
                  is_season ? json_string(season_keys[stratum]) : json_integer(stratum - TL_SEASONS));
    for (const tl_metric *metric = stratified; metric < stratified + TL_COUNT(stratified); metric++)
        if (tl_accumulator_has(accumulator, cell, *metric))
            json_object_set_new(
                row, tl_metrics[*metric].key,
                tl_json_real(tl_accumulator_stratum_score(accumulator, system, cell, stratum, *metric)));
    json_array_append_new(tl_json_at(scores, is_season ? "seasons" : "hours"), row);
}

void tl_strata_add_json(const tl_accumulator *accumulator, json_t *scores)
{
    json_object_update_new(scores, json_pack("{s[] s[]}", "seasons", "hours"));
    tl_cell cell = {.lead = TL_ALL_LEADS, .threshold = TL_NO_THRESHOLD};
    for (cell.area = 0; cell.area < accumulator->areas.count; cell.area++)
        for (cell.quantity = 0; cell.quantity < accumulator->quantities.count; cell.quantity++)
            for (int stratum = 0; stratum < TL_STRATA; stratum++)
                for (int system = 0; system < accumulator->systems.count; system++)
                    if (has_cases(accumulator, system, cell, stratum))
                        add_row(accumulator, scores, system, cell, stratum);
}

/* A score, and its change from that of the reference. */
static void write_season(FILE *out, const tl_accumulator *accumulator, int system, tl_cell cell, int season)
{
    tl_metric metric = tl_figures_headline(accumulator);
    int reference = tl_verdicts_reference(&accumulator->systems);
    double score = tl_accumulator_stratum_score(accumulator, system, cell, season, metric);
    double other = tl_accumulator_stratum_score(accumulator, reference, cell, season, metric);
    if (isnan(score))
        fputs("<td>–</td>", out);
    else if (system == reference || !(other > 0))
        fprintf(out, "<td>%.4g</td>", score);
    else
        fprintf(out, "<td>%.4g (%+.0f%%)</td>", score, 100 * (score / other - 1));
}

/* Only the seasons that have been verified get a column. */
static void write_seasons(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, tl_cell cell)
{
    const tl_systems *systems = &accumulator->systems;
    fprintf(out, "<div class=\"card\"><table><caption>%s by season</caption><tr><th></th>",
            tl_metrics[tl_figures_headline(accumulator)].title);
    for (int season = 0; season < TL_SEASONS; season++)
        if (has_cases(accumulator, 0, cell, season))
            fprintf(out, "<th>%s</th>", season_titles[season]);

    for (int system = 0; system < systems->count; system++) {
        if (system >= systems->n_models && system != tl_verdicts_reference(systems))
            continue;
        fprintf(out, "</tr>\n<tr><th scope=\"row\">%s</th>", tl_html(ctx, systems->items[system].name));
        for (int season = 0; season < TL_SEASONS; season++)
            if (has_cases(accumulator, 0, cell, season))
                write_season(out, accumulator, system, cell, season);
    }
    fputs("</tr></table></div>\n", out);
}

static void write_hours(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, tl_cell cell,
                        tl_curve curve)
{
    double hours[TL_HOURS];
    tl_chart chart = {.title = tl_format(ctx, "%s by time of day", tl_metrics[curve.metric].title),
                      .x_title = "hour, UTC",
                      .x = hours,
                      .legend = true,
                      .mark = curve.mark};
    for (int hour = 0; hour < TL_HOURS; hour++)
        if (has_cases(accumulator, 0, cell, TL_SEASONS + hour))
            hours[chart.count++] = hour;

    for (int model = 0; model < accumulator->systems.n_models; model++) {
        double *scores = TL_NEW(ctx, double, TL_HOURS);
        for (int i = 0; i < chart.count; i++)
            scores[i] = tl_accumulator_stratum_score(accumulator, model, cell, TL_SEASONS + (int)hours[i],
                                                     curve.metric);
        tl_chart_add(&chart, tl_figures_system(accumulator, model, scores));
    }
    tl_chart_write(ctx, out, &chart);
}

static void write_area(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, tl_cell cell)
{
    fprintf(out, "<h4>%s</h4><div class=\"row\">", tl_html(ctx, accumulator->areas.items[cell.area].name));
    write_hours(ctx, out, accumulator, cell, (tl_curve){tl_figures_headline(accumulator), .mark = NAN});
    write_hours(ctx, out, accumulator, cell, (tl_curve){TL_METRIC_BIAS, .mark = 0});
    write_seasons(ctx, out, accumulator, cell);
    fputs("</div>\n", out);
}

void tl_strata_write(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, int open_quantity)
{
    fputs("<p class=\"note\">These scores are over all leads, by the time for which a forecast is valid, and "
          "have no "
          "intervals. Unless forecasts start around the clock, the hours also differ in their leads.</p>\n",
          out);

    tl_cell cell = {.lead = TL_ALL_LEADS, .threshold = TL_NO_THRESHOLD};
    for (cell.quantity = 0; cell.quantity < accumulator->quantities.count; cell.quantity++) {
        tl_scope scope = tl_scope_open(ctx);
        fprintf(out, "<details%s><summary>%s</summary>", cell.quantity == open_quantity ? " open" : "",
                tl_html(ctx, tl_figures_quantity(ctx, accumulator, cell.quantity)));
        for (cell.area = 0; cell.area < accumulator->areas.count; cell.area++)
            if (tl_areas_is_main(accumulator->areas, cell.area) &&
                tl_area_has(&accumulator->areas.items[cell.area], cell.quantity))
                write_area(ctx, out, accumulator, cell);
        fputs("</details>\n", out);
        tl_scope_close(ctx, scope);
    }
}
