#include "verify/scorecard.h"

#include "verify/figures.h"
#include "verify/verdicts.h"

enum { MOST_LEADS = 6 };

typedef struct {
    FILE *out;
    const tl_accumulator *accumulator;
    const tl_differences *differences;
} page;

/* The class of a table's cell. */
static const char *class_of(tl_verdict verdict)
{
    return verdict == TL_BETTER || verdict == TL_WORSE ? tl_verdict_names[verdict] : "";
}

static const char *arrow(tl_verdict verdict, tl_difference difference)
{
    if (!*class_of(verdict))
        return "";
    return difference.value < 0 ? " ▼" : " ▲";
}

static int lead_of(const tl_accumulator *accumulator, int column)
{
    return tl_verdicts_shown_lead(column, MOST_LEADS, accumulator->leads) + 1;
}

/* The change of the headline score, in per cent. */
static void write_change(const page *p, int model, tl_cell cell)
{
    tl_judgement judgement = tl_verdicts_judge(p->accumulator, p->differences, model, cell);
    tl_difference difference = judgement.difference;
    if (!isfinite(judgement.percent)) {
        fputs("<td>–</td>", p->out);
        return;
    }

    bool is_large = *class_of(judgement.verdict) && fabs(judgement.percent) >= 10;
    fprintf(p->out, "<td class=\"%s%s\" title=\"%.4g against %.4g", class_of(judgement.verdict),
            is_large ? " much" : "", judgement.score, judgement.other);
    if (!isnan(difference.half_interval))
        fprintf(p->out, "; the difference lies from %.3g to %.3g",
                difference.value - difference.half_interval, difference.value + difference.half_interval);
    int decimals = fabs(judgement.percent) < 9.95 ? 1 : 0;
    fprintf(p->out, "\">%+.*f%s</td>", decimals, judgement.percent, arrow(judgement.verdict, difference));
}

/* A row for each quantity, and a column for each of a few leads. */
static void write_area(tl_ctx *ctx, const page *p, int model, int area)
{
    const tl_accumulator *accumulator = p->accumulator;
    int columns = TL_MIN(accumulator->leads, MOST_LEADS);
    fprintf(p->out, "<div class=\"card\"><table><caption>%s</caption><tr><th></th>",
            tl_html(ctx, accumulator->areas.items[area].name));
    for (int c = 0; c < columns; c++)
        fprintf(p->out, "<th>%s</th>", tl_figures_lead(ctx, accumulator, lead_of(accumulator, c)));

    const int *order = tl_figures_familiar_first(ctx, accumulator->quantities);
    for (int i = 0; i < accumulator->quantities.count; i++) {
        tl_cell cell = {.area = area, .quantity = order[i], .threshold = TL_NO_THRESHOLD};
        if (!tl_area_has(&accumulator->areas.items[area], cell.quantity))
            continue;
        fprintf(p->out, "</tr>\n<tr><th scope=\"row\">%s</th>",
                tl_html(ctx, accumulator->quantities.items[cell.quantity].name));
        for (int c = 0; c < columns; c++) {
            cell.lead = lead_of(accumulator, c);
            write_change(p, model, cell);
        }
    }
    fputs("</tr></table></div>\n", p->out);
}

/* The areas stand side by side where there is room, with the main ones first. */
static void write_card(tl_ctx *ctx, const page *p, int model)
{
    const tl_systems *systems = &p->accumulator->systems;
    tl_areas areas = p->accumulator->areas;
    fprintf(p->out, "<h3>%s against %s</h3><div class=\"row\">", tl_html(ctx, systems->items[model].name),
            tl_html(ctx, systems->items[tl_verdicts_reference(systems)].name));
    for (int area = 0; area < areas.count; area++)
        if (tl_areas_is_main(areas, area))
            write_area(ctx, p, model, area);
    for (int area = 0; area < areas.count; area++)
        if (!tl_areas_is_main(areas, area))
            write_area(ctx, p, model, area);
    fputs("</div>\n", p->out);
}

/* A score over all leads, marked by its difference from persistence. */
static void write_overall_score(const page *p, int system, tl_metric metric)
{
    const tl_cell cell = {.lead = TL_ALL_LEADS, .threshold = TL_NO_THRESHOLD};
    double score = metric == TL_NO_METRIC ? NAN : tl_accumulator_score(p->accumulator, system, cell, metric);
    if (isnan(score)) {
        fputs("<td>–</td>", p->out);
        return;
    }

    int persistence = tl_systems_baseline(&p->accumulator->systems, TL_PERSISTENCE);
    tl_difference difference = tl_differences_get(p->differences, system, persistence, cell, metric);
    tl_verdict verdict = tl_verdict_of(metric, difference, score);
    fprintf(p->out, "<td class=\"%s\"", class_of(verdict));
    if (!isnan(difference.half_interval))
        fprintf(p->out, " title=\"the difference from persistence lies from %.3g to %.3g\"",
                difference.value - difference.half_interval, difference.value + difference.half_interval);
    fprintf(p->out, tl_metrics[metric].of_events ? ">%.3f%s</td>" : ">%.4g%s</td>", score,
            arrow(verdict, difference));
}

static void write_overall_note(const page *p)
{
    const tl_accumulator *accumulator = p->accumulator;
    int averaged = accumulator->averaged_thresholds[0];

    fputs("<h4>Over all leads</h4><p class=\"note\">Colours and arrows compare with persistence. Less is "
          "better "
          "for errors, and more for scores of events, which ",
          p->out);
    fputs(averaged > 0 ? "are means over the thresholds" : "need a threshold that is reached at every lead",
          p->out);
    for (int t = 0; t < averaged; t++)
        fprintf(p->out, "%s %g", t > 0 ? "," : "", accumulator->quantities.items[0].thresholds[t]);
    fputs(".</p>", p->out);
}

/* The metrics that have curves, for the first area and quantity. An ensemble has a second row for its mean.
 */
static void write_overall_table(tl_ctx *ctx, const page *p)
{
    const tl_accumulator *accumulator = p->accumulator;
    const tl_curve *lists[] = {accumulator->scoring->value_curves, accumulator->scoring->event_curves};
    tl_metric columns[TL_METRICS];
    int n_columns = 0;
    for (size_t i = 0; i < TL_COUNT(lists); i++)
        for (const tl_curve *curve = lists[i]; curve->metric != TL_NO_METRIC; curve++)
            columns[n_columns++] = curve->metric;

    fputs("<div class=\"card\"><table><tr><th></th>", p->out);
    for (int c = 0; c < n_columns; c++)
        fprintf(p->out, "<th>%s</th>", tl_metrics[columns[c]].title);

    for (int s = 0; s < accumulator->systems.count; s++) {
        const char *name = tl_html(ctx, accumulator->systems.items[s].name);
        fprintf(p->out, "</tr>\n<tr><th scope=\"row\">%s</th>", name);
        for (int c = 0; c < n_columns; c++)
            write_overall_score(p, s, columns[c]);
        if (accumulator->systems.items[s].members == 1)
            continue;

        fprintf(p->out, "</tr>\n<tr><th scope=\"row\">%s: mean</th>", name);
        for (int c = 0; c < n_columns; c++)
            write_overall_score(p, s, tl_metrics[columns[c]].of_mean);
    }
    fputs("</tr></table></div>\n", p->out);
}

/* The metrics that show what is known to go wrong with AIFS ENS. */
static const tl_metric watched[] = {TL_METRIC_SPREAD_RATIO, TL_METRIC_TINY, TL_METRIC_RUNAWAYS};

/* Part of a sentence, or NULL if the score gives no cause for concern. */
static const char *weakness(tl_ctx *ctx, const tl_accumulator *accumulator, int system, tl_cell cell,
                            tl_metric metric)
{
    if (!tl_accumulator_has(accumulator, cell, metric))
        return NULL;

    double score = tl_accumulator_score(accumulator, system, cell, metric);
    if (metric == TL_METRIC_SPREAD_RATIO && (score > 1.25 || score < 0.75))
        return tl_format(ctx, "%s-dispersed, with a spread of %.2f times its error",
                         score > 1 ? "over" : "under", score);
    if (metric == TL_METRIC_RUNAWAYS && score > 0)
        return tl_format(ctx, "%.2g%% of the values underground have run away", 100 * score);

    double observed = tl_accumulator_score(accumulator, system, cell, TL_METRIC_TINY_OBSERVED);
    if (metric == TL_METRIC_TINY && score > 0.02 + 1.25 * observed)
        return tl_format(ctx, "under 0.1 mm, but not dry, at %.0f%% of the points, where the %s has %.0f%%",
                         100 * score, accumulator->scoring->truth_name, 100 * observed);
    return NULL;
}

/* Of the first area at the last lead. */
static void write_weaknesses(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator)
{
    bool any = false;
    for (int s = 0; s < accumulator->systems.n_models; s++) {
        for (int q = 0; q < accumulator->quantities.count; q++) {
            tl_cell cell = {.quantity = q, .lead = accumulator->leads, .threshold = TL_NO_THRESHOLD};
            for (size_t w = 0; w < TL_COUNT(watched); w++) {
                const char *text = weakness(ctx, accumulator, s, cell, watched[w]);
                if (!text)
                    continue;
                if (!any)
                    fprintf(out, "<h4>Weaknesses in %s at %s</h4><ul>",
                            tl_html(ctx, accumulator->areas.items->name),
                            tl_figures_lead(ctx, accumulator, cell.lead));
                any = true;
                fprintf(out, "<li>%s, %s: %s.</li>", tl_html(ctx, accumulator->systems.items[s].name),
                        tl_html(ctx, accumulator->quantities.items[q].name), text);
            }
        }
    }
    if (any)
        fputs("</ul>\n", out);
}

static void write_note(FILE *out, const tl_accumulator *accumulator)
{
    const tl_blocks *blocks = &accumulator->blocks;
    bool by_crps = tl_figures_headline(accumulator) == TL_METRIC_CRPS;

    fprintf(out, "<p class=\"note\">The change in %s, in per cent: below zero is better. ",
            by_crps ? "the fair CRPS, which for a single forecast is the MAE" : "the RMSE");
    if (blocks->count < TL_FEWEST_BLOCKS)
        fprintf(
            out,
            "<span class=\"warning\">Intervals need %d blocks of starts. With only %d, these scores may not "
            "carry over to other weather.</span>",
            TL_FEWEST_BLOCKS, blocks->count);
    else
        fprintf(out,
                "A cell has a colour and an arrow where the 95%% interval, from %d resampled blocks of %s, "
                "leaves "
                "out zero.",
                blocks->count, blocks->content);
    fputs("</p>", out);
}

void tl_scorecard_write(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator,
                        const tl_differences *differences)
{
    const page p = {.out = out, .accumulator = accumulator, .differences = differences};
    const tl_systems *systems = &accumulator->systems;
    write_note(out, accumulator);

    /* The last model comes first, since it is usually the one in question. */
    for (int model = systems->n_models - 1; model >= 0; model--)
        if (model != tl_verdicts_reference(systems))
            write_card(ctx, &p, model);

    if (accumulator->scoring->summarises) {
        write_overall_note(&p);
        write_overall_table(ctx, &p);
    }
    write_weaknesses(ctx, out, accumulator);
}
