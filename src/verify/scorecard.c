/* Declared in report.h. */
#include "verify/report.h"

enum { MOST_LEADS = 6 };

/* Evenly spread, with the first and the last. */
static int lead_of(const tl_accumulator *accumulator, int column)
{
    int steps = accumulator->starts.steps;
    return steps <= MOST_LEADS ? column + 1 : TL_MAX(column * steps / (MOST_LEADS - 1), 1 + column);
}

static void write_cell(FILE *out, const tl_accumulator *accumulator, int system, int against, tl_cell cell)
{
    tl_metric metric = tl_headline(accumulator);
    tl_gap gap = tl_gap_of(accumulator, system, against, cell, metric);
    double theirs = tl_score(accumulator, against, cell, metric), percent = 100 * gap.difference / theirs;
    bool clear = fabs(gap.difference) > gap.half;
    fprintf(out, "<td class=\"%s%s%s\"", cell.lead == 1 ? "first " : "",
            !clear        ? ""
            : percent < 0 ? "better"
                          : "worse",
            clear && fabs(percent) >= 10 ? " much" : "");
    if (!isfinite(percent)) {
        fputs(">–</td>", out);
        return;
    }
    fprintf(out, " title=\"%.4g against %.4g", theirs + gap.difference, theirs);
    if (!isnan(gap.half))
        fprintf(out, "; the difference lies from %.3g to %.3g", gap.difference - gap.half,
                gap.difference + gap.half);
    fprintf(out, "\">%+.*f%s</td>", fabs(percent) < 9.95, percent, !clear ? "" : percent < 0 ? " ▼" : " ▲");
}

static void write_card(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, int system, int against)
{
    int columns = TL_MIN(accumulator->starts.steps, MOST_LEADS);
    fprintf(out, "<div class=\"card\"><table><caption>%s against %s</caption><tr><th></th>",
            tl_html(ctx, accumulator->systems[system].name),
            tl_html(ctx, accumulator->systems[against].name));
    for (int a = 0; a < accumulator->areas.count; a++)
        fprintf(out, "<th class=\"first\" colspan=\"%d\">%s</th>", columns,
                tl_html(ctx, accumulator->areas.items[a].name));
    fputs("</tr><tr><th></th>", out);
    for (int i = 0; i < accumulator->areas.count * columns; i++)
        fprintf(out, "<th%s>+%g h</th>", i % columns ? "" : " class=\"first\"",
                tl_lead_hours(accumulator, lead_of(accumulator, i % columns)));
    for (int q = 0; q < accumulator->truth->quantities.count; q++) {
        fprintf(out, "</tr>\n<tr><th scope=\"row\">%s</th>",
                tl_html(ctx, accumulator->truth->quantities.items[q].name));
        for (int i = 0; i < accumulator->areas.count * columns; i++)
            write_cell(out, accumulator, system, against,
                       (tl_cell){i / columns, q, lead_of(accumulator, i % columns), -1});
    }
    fputs("</tr></table></div>\n", out);
}

/* What is known to go wrong with AIFS ENS. */
static const char *weakness(tl_ctx *ctx, const tl_accumulator *accumulator, int system, tl_cell cell,
                            tl_metric metric)
{
    double value = tl_applies(accumulator, cell, metric) ? tl_score(accumulator, system, cell, metric) : NAN;
    if (metric == TL_SPREAD_RATIO && (value > 1.25 || value < 0.75))
        return tl_format(ctx, "%s-dispersed, with a spread of %.2f times its error",
                         value > 1 ? "over" : "under", value);
    if (metric == TL_TINY && value > 0.02 + 1.25 * tl_score(accumulator, system, cell, TL_TINY_OBSERVED))
        return tl_format(ctx,
                         "under 0.1 mm, but not dry, at %.0f%% of the points, where the analysis has %.0f%%",
                         100 * value, 100 * tl_score(accumulator, system, cell, TL_TINY_OBSERVED));
    if (metric == TL_RUNAWAYS && value > 0)
        return tl_format(ctx, "%.2g%% of the values underground have run away", 100 * value);
    return NULL;
}

static void write_weaknesses(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator)
{
    static const tl_metric watched[] = {TL_SPREAD_RATIO, TL_TINY, TL_RUNAWAYS};
    bool any = false;
    for (int s = 0; s < accumulator->n_checkpoints; s++) {
        for (int i = 0; i < accumulator->truth->quantities.count * (int)TL_COUNT(watched); i++) {
            tl_cell cell = {0, i / (int)TL_COUNT(watched), accumulator->starts.steps, -1};
            const char *text = weakness(ctx, accumulator, s, cell, watched[(size_t)i % TL_COUNT(watched)]);
            if (text && !any)
                fprintf(out, "<h4>Weaknesses in %s at +%g h</h4><ul>",
                        tl_html(ctx, accumulator->areas.items->name), tl_lead_hours(accumulator, cell.lead));
            if (text)
                fprintf(out, "<li>%s, %s: %s.</li>", tl_html(ctx, accumulator->systems[s].name),
                        tl_html(ctx, accumulator->truth->quantities.items[cell.quantity].name), text);
            any |= text != NULL;
        }
    }
    fputs(any ? "</ul>\n" : "", out);
}

void tl_write_scorecard(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator)
{
    bool ensemble = tl_headline(accumulator) == TL_FAIR_CRPS;
    fprintf(out,
            "<h2 id=\"scorecard\">Scorecard</h2><p class=\"note\">The change in %s, in per cent: below zero "
            "is better. ",
            ensemble ? "the fair CRPS, which for a single forecast is the MAE" : "the RMSE");
    if (accumulator->bootstrap->blocks < TL_FEWEST_BLOCKS)
        fprintf(out,
                "<span class=\"warning\">The period is too short for intervals, which need %d blocks of "
                "days.</span>",
                TL_FEWEST_BLOCKS);
    else
        fprintf(out,
                "A cell has a colour and an arrow where the 95%% interval, from %d resampled blocks of %.2g "
                "days, leaves out zero.",
                accumulator->bootstrap->blocks, (double)accumulator->block_seconds / 86400);
    fputs("</p><div class=\"row\">", out);
    for (int s = accumulator->n_checkpoints; s-- > 0;)
        for (int against = 0; against < accumulator->n_checkpoints + TL_BASELINES; against++)
            if (tl_is_compared(accumulator, s, against))
                write_card(ctx, out, accumulator, s, against);
    fputs("</div>\n", out);
    write_weaknesses(ctx, out, accumulator);
}
