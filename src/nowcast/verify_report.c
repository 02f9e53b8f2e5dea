/* Declared in verify.h. */
#include "nowcast/verify.h"

#include "base/text.h"
#include "nowcast/options.h"
#include "verify/report.h"

#include <openssl/evp.h>
#include <stdlib.h>

typedef struct {
    FILE *out;
    const tl_contest *contest;
    const json_t *scores;
} page;

typedef struct {
    const char *key, *title;
    int sense; /* 1 if more is better, -1 if less is */
} column;

enum { OF_VALUES = 4 };
static const column columns[] = {{"crps", "CRPS", -1},
                                 {"fair_crps", "Fair CRPS", -1},
                                 {"mse", "MSE", -1},
                                 {"mae", "MAE", -1},
                                 {"csi_1", "CSI", 1},
                                 {"csi_4", "CSI, pools of 4", 1},
                                 {"csi_16", "CSI, pools of 16", 1},
                                 {"fss_3", "FSS, 3 pixels", 1},
                                 {"fss_9", "FSS, 9 pixels", 1},
                                 {"fss_27", "FSS, 27 pixels", 1}};

/* Lead 0 is all of them, and threshold -1 likewise. */
static double score(const page *p, const char *key, int system, int lead, int threshold)
{
    int row = lead * (p->contest->count + 1) + system;
    if (threshold >= 0)
        row = row * p->contest->thresholds.count + threshold;
    return tl_json_number(
        json_array_get(json_object_get(p->scores, threshold < 0 ? "scores" : "events"), (size_t)row), key,
        NAN);
}

static const char *key_of(tl_ctx *ctx, column c, bool of_mean)
{
    return tl_format(ctx, "%s%s", c.key, of_mean ? "_of_mean" : "");
}

static tl_series series_of(tl_ctx *ctx, const page *p, int system, bool of_mean, const double *y)
{
    tl_series series = tl_series_of(
        &(tl_accumulator){.systems = p->contest->systems, .n_checkpoints = p->contest->count}, system, y);
    return of_mean ? (tl_series){tl_format(ctx, "%s: mean", series.name), series.colour, TL_DOTS, y} : series;
}

/* The members and, of an ensemble, their mean. */
static int versions(const page *p, int system)
{
    return p->contest->systems[system].members > 1 ? 2 : 1;
}

static void write_summary(tl_ctx *ctx, const page *p)
{
    const tl_contest *contest = p->contest;
    const tl_nowcaster *first = contest->nowcasters[0];
    const tl_nowcast_domain *coverage = &first->coverage;
    double km = tl_json_number(p->scores, "pixel_km", NAN);
    fprintf(p->out,
            "<p>%zu nowcasts of the %s to +%g min, started from %.16s to %.16s UTC, against <code>%s</code> "
            "(%d × %d pixels%s).</p><ul>",
            contest->n_starts, tl_echo_title(coverage->radar->echo),
            (double)(contest->leads * first->timestep) / 60, tl_json_string(p->scores, "first", ""),
            tl_json_string(p->scores, "last", ""), tl_html(ctx, tl_path_name(ctx, coverage->radar->path)),
            coverage->rows, coverage->columns, isnan(km) ? "" : tl_format(ctx, " of %.3g km", km));
    for (int s = 0; s < contest->count; s++) {
        fputs("<li>", p->out);
        tl_legend_entry(ctx, p->out, series_of(ctx, p, s, false, NULL));
        fprintf(p->out, "<code>%s</code>, %d member%s%s</li>", tl_html(ctx, contest->systems[s].path),
                contest->members, contest->members > 1 ? "s" : "",
                tl_leakage_html(contest->systems[s].leakage));
    }
    fputs("</ul><p class=\"note\">Persistence keeps the latest frame. Masked pixels count nowhere.</p>\n",
          p->out);
}

/* With its difference from persistence. */
static void write_cell(tl_ctx *ctx, const page *p, int system, column c, bool of_mean)
{
    const char *key = key_of(ctx, c, of_mean);
    double value = score(p, key, system, 0, -1), low = NAN, high = NAN;
    size_t i;
    const json_t *row;
    json_array_foreach (json_object_get(p->scores, "differences"), i, row) {
        if (tl_equal(tl_json_string(row, "model", ""), p->contest->systems[system].name) &&
            tl_equal(tl_json_string(row, "against", ""), "persistence") &&
            tl_equal(tl_json_string(row, "metric", ""), key)) {
            low = tl_json_number(row, "low", NAN);
            high = tl_json_number(row, "high", NAN);
        }
    }
    int sign = (low > 0) - (high < 0);
    fprintf(p->out, "<td class=\"%s\"", !sign ? "" : sign == c.sense ? "better" : "worse");
    if (!isnan(low))
        fprintf(p->out, " title=\"the difference from persistence lies from %.3g to %.3g\"", low, high);
    fprintf(p->out, ">%s%s</td>", isnan(value) ? "–" : tl_format(ctx, c.sense < 0 ? "%.4g" : "%.3f", value),
            !sign      ? ""
            : sign < 0 ? " ▼"
                       : " ▲");
}

static void write_table(tl_ctx *ctx, const page *p)
{
    fputs("<h2 id=\"scores\">Scores</h2><p class=\"note\">Over all leads. Less is better up to the MAE, and "
          "more from the CSI on. ",
          p->out);
    tl_say_averaged(p->out, p->scores);
    fputs(". ", p->out);
    if (p->contest->blocks < TL_FEWEST_BLOCKS)
        fprintf(p->out,
                "</p><p class=\"note warning\">Intervals need %d events. With %d, these scores may not carry "
                "over to other weather.",
                TL_FEWEST_BLOCKS, p->contest->blocks);
    else
        fprintf(
            p->out,
            "A cell has a colour and an arrow where the 95%% interval of its difference from persistence, "
            "from %d resampled blocks of events, leaves out zero.",
            p->contest->blocks);
    fputs("</p><div class=\"card\"><table><tr><th></th>", p->out);
    for (size_t c = 0; c < TL_COUNT(columns); c++)
        fprintf(p->out, "<th>%s</th>", columns[c].title);
    for (int s = 0; s <= p->contest->count; s++) {
        for (int of_mean = 0; of_mean < versions(p, s); of_mean++) {
            fprintf(p->out, "</tr>\n<tr><th scope=\"row\">%s</th>",
                    tl_html(ctx, series_of(ctx, p, s, of_mean, NULL).name));
            for (size_t c = 0; c < TL_COUNT(columns); c++)
                write_cell(ctx, p, s, columns[c], of_mean);
        }
    }
    fputs("</tr></table></div>\n", p->out);
}

static void write_charts(tl_ctx *ctx, const page *p, const column *first, const column *end, int threshold)
{
    tl_scope scope = tl_scope_open(ctx);
    int leads = p->contest->leads;
    double *minutes = TL_NEW(ctx, double, (size_t)leads);
    for (int lead = 1; lead <= leads; lead++)
        minutes[lead - 1] = score(p, "lead_minutes", 0, lead, -1);
    fputs("<div class=\"row\">", p->out);
    for (const column *c = first; c < end; c++) {
        tl_chart chart = {c->title, "lead, minutes", minutes, leads, .mark = 0};
        for (int s = 0; s <= p->contest->count; s++) {
            for (int of_mean = 0; of_mean < versions(p, s); of_mean++) {
                double *y = TL_NEW(ctx, double, (size_t)leads);
                for (int lead = 1; lead <= leads; lead++)
                    y[lead - 1] = score(p, key_of(ctx, *c, of_mean), s, lead, threshold);
                tl_chart_add(&chart, series_of(ctx, p, s, of_mean, y));
            }
        }
        tl_chart_write(ctx, p->out, &chart);
    }
    fputs("</div>", p->out);
    tl_scope_close(ctx, scope);
}

static void write_curves(tl_ctx *ctx, const page *p)
{
    fputs("<section><h2 id=\"curves\">Curves</h2><p class=\"legend\">", p->out);
    for (int s = 0; s <= p->contest->count; s++)
        for (int of_mean = 0; of_mean < versions(p, s); of_mean++)
            tl_legend_entry(ctx, p->out, series_of(ctx, p, s, of_mean, NULL));
    fputs("</p>\n", p->out);
    write_charts(ctx, p, columns, columns + OF_VALUES, -1);
    for (int t = 0; t < p->contest->thresholds.count; t++) {
        fprintf(p->out, "<details%s><summary>At least %g: %.2g%% of the radar's pixels</summary>",
                t < 2 ? " open" : "", p->contest->thresholds.numbers[t],
                100 * score(p, "frequency", 0, 0, t));
        write_charts(ctx, p, columns + OF_VALUES, columns + TL_COUNT(columns), t);
        fputs("</details>\n", p->out);
    }
    fputs("</section>", p->out);
}

static void write_example(tl_ctx *ctx, FILE *out, const tl_panels *example)
{
    char *bytes = NULL;
    size_t size = 0;
    FILE *png = open_memstream(&bytes, &size);
    if (png)
        tl_panels_write(ctx, png, example);
    bool drawn = png && fclose(png) == 0;
    tl_check(ctx, drawn, "cannot draw the picture");
    unsigned char *text = TL_NEW(ctx, unsigned char, size / 3 * 4 + 5);
    EVP_EncodeBlock(text, tl_own(ctx, bytes, free), (int)size);
    fprintf(
        out,
        "<h2 id=\"case\">One case</h2><img style=\"max-width:100%%\" alt=\"Context, truth, members and mean "
        "from %s\" src=\"data:image/png;base64,%s\">\n",
        tl_date_label(example->origin.time).text, text);
}

void tl_contest_report(tl_ctx *ctx, FILE *out, const tl_contest *contest, const json_t *scores,
                       const tl_panels *example)
{
    tl_scope scope = tl_scope_open(ctx);
    const page p = {out, contest, scores};
    tl_page_begin(ctx, out, contest->nowcasters[0]->coverage.name);
    fputs("<nav><a href=\"#scores\">Scores</a><a href=\"#case\">One case</a><a "
          "href=\"#curves\">Curves</a></nav>\n",
          out);
    write_summary(ctx, &p);
    write_table(ctx, &p);
    write_example(ctx, out, example);
    write_curves(ctx, &p);
    fputs("<p class=\"note\">tlkit " TL_VERSION "</p></body></html>\n", out);
    tl_scope_close(ctx, scope);
}
