#include "verify/scorecard.h"

#include "verify/figures.h"

enum { MOST_LEADS = 6 };

typedef struct {
    FILE *out;
    const tl_accumulator *accumulator;
    const tl_differences *differences;
} page;

/* The class of a table's cell. It is empty unless the difference is significant. */
static const char *verdict(tl_metric metric, tl_difference difference)
{
    if (!tl_difference_is_significant(difference))
        return "";
    bool more_is_better = tl_metrics[metric].orientation == TL_MORE_IS_BETTER;
    return (difference.value > 0) == more_is_better ? "better" : "worse";
}

static const char *arrow(tl_difference difference)
{
    if (!tl_difference_is_significant(difference))
        return "";
    return difference.value < 0 ? " ▼" : " ▲";
}

/* The columns' leads are spread evenly, and include the first and the last. */
static int lead_of(const tl_accumulator *accumulator, int column)
{
    if (accumulator->leads <= MOST_LEADS)
        return column + 1;
    return TL_MAX(column * accumulator->leads / (MOST_LEADS - 1), column + 1);
}

/* The change of the headline score, in per cent. */
static void write_change(const page *p, int system, int against, tl_cell cell)
{
    tl_metric metric = tl_figures_headline(p->accumulator);
    tl_difference difference = tl_differences_get(p->differences, system, against, cell, metric);
    double theirs = tl_accumulator_score(p->accumulator, against, cell, metric);
    double percent = 100 * difference.value / theirs;

    bool is_large = tl_difference_is_significant(difference) && fabs(percent) >= 10;
    fprintf(p->out, "<td class=\"%s%s%s\"", cell.lead == 1 ? "first " : "", verdict(metric, difference),
            is_large ? " much" : "");
    if (!isfinite(percent)) {
        fputs(">–</td>", p->out);
        return;
    }

    fprintf(p->out, " title=\"%.4g against %.4g", theirs + difference.value, theirs);
    if (!isnan(difference.half_interval))
        fprintf(p->out, "; the difference lies from %.3g to %.3g",
                difference.value - difference.half_interval, difference.value + difference.half_interval);
    int decimals = fabs(percent) < 9.95 ? 1 : 0;
    fprintf(p->out, "\">%+.*f%s</td>", decimals, percent, arrow(difference));
}

/* A row for each quantity, and for each area a group of columns of leads. */
static void write_card(tl_ctx *ctx, const page *p, int system, int against)
{
    const tl_accumulator *accumulator = p->accumulator;
    int areas = accumulator->areas.count, columns = TL_MIN(accumulator->leads, MOST_LEADS);

    fprintf(p->out, "<div class=\"card\"><table><caption>%s against %s</caption><tr><th></th>",
            tl_html(ctx, accumulator->systems.items[system].name),
            tl_html(ctx, accumulator->systems.items[against].name));
    for (int a = 0; a < areas; a++)
        fprintf(p->out, "<th class=\"first\" colspan=\"%d\">%s</th>", columns,
                tl_html(ctx, accumulator->areas.items[a].name));

    fputs("</tr><tr><th></th>", p->out);
    for (int a = 0; a < areas; a++)
        for (int c = 0; c < columns; c++)
            fprintf(p->out, "<th%s>%s</th>", c == 0 ? " class=\"first\"" : "",
                    tl_figures_lead(ctx, accumulator, lead_of(accumulator, c)));

    for (int q = 0; q < accumulator->quantities.count; q++) {
        fprintf(p->out, "</tr>\n<tr><th scope=\"row\">%s</th>",
                tl_html(ctx, accumulator->quantities.items[q].name));
        for (int a = 0; a < areas; a++) {
            for (int c = 0; c < columns; c++) {
                tl_cell cell = {
                    .area = a, .quantity = q, .lead = lead_of(accumulator, c), .threshold = TL_NO_THRESHOLD};
                write_change(p, system, against, cell);
            }
        }
    }
    fputs("</tr></table></div>\n", p->out);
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
    fprintf(p->out, "<td class=\"%s\"", verdict(metric, difference));
    if (!isnan(difference.half_interval))
        fprintf(p->out, " title=\"the difference from persistence lies from %.3g to %.3g\"",
                difference.value - difference.half_interval, difference.value + difference.half_interval);
    fprintf(p->out, tl_metrics[metric].of_events ? ">%.3f%s</td>" : ">%.4g%s</td>", score, arrow(difference));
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
    fputs("<div class=\"row\">", out);
    for (int s = systems->n_models - 1; s >= 0; s--)
        for (int against = 0; against < systems->count; against++)
            if (tl_systems_are_compared(systems, s, against))
                write_card(ctx, &p, s, against);
    fputs("</div>\n", out);

    if (accumulator->scoring->summarises) {
        write_overall_note(&p);
        write_overall_table(ctx, &p);
    }
    write_weaknesses(ctx, out, accumulator);
}
