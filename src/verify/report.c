#include "verify/report.h"

#include "base/date.h"
#include "base/text.h"
#include "plot/map.h"
#include "verify/curves.h"
#include "verify/figures.h"
#include "verify/scorecard.h"
#include "verify/strata.h"

#define STRATA_TITLE "Seasons and times of day"

static const char text_style[] =
    "body{font:15px/1.45 system-ui,sans-serif;color:#1c2430;background:#fff}"
    "body{max-width:1400px;margin:auto;padding:12px 20px 60px}"
    "h1{margin-bottom:4px}"
    "h2{margin-top:36px;border-bottom:1px solid #d5dae1}"
    "h3{margin:18px 0 0}"
    "h4{margin:14px 0 2px}"
    "h1,h3,p,li{overflow-wrap:anywhere}"
    ".findings{font-size:17px;border-left:4px solid #2c69ad;padding-left:14px}"
    "p,li{max-width:900px}"
    "nav{display:flex;flex-wrap:wrap;gap:4px 16px}"
    "summary{font-weight:600;font-size:17px;cursor:pointer;margin-top:10px}"
    ".note{color:#535e6e;font-size:13px}"
    ".warning{display:block;background:#fff2cf;padding:6px 10px;margin-top:4px}"
    ".row{display:flex;flex-wrap:wrap;gap:8px 12px}"
    ".legend{position:sticky;top:0;background:#fff;padding:4px 0;margin:0;max-width:none}";

static const char table_style[] =
    ".card{overflow-x:auto;max-width:100%;margin-right:20px}"
    "table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}"
    "caption{text-align:left;font-weight:600;font-size:15px;padding:8px 0 2px}"
    "th,td{padding:3px 7px;text-align:right;white-space:nowrap;border:1px solid #fff}"
    "th[scope=row]{text-align:left}"

    "td{background:#f1f3f5;color:#535e6e}"
    ".better{background:#b9d7f0;color:#0b3057}"
    ".worse{background:#f6c8b4;color:#64170a}"
    ".better.much{background:#2c69ad;color:#fff}"
    ".worse.much{background:#b8402a;color:#fff}";

static void write_head(FILE *out, const char *subject)
{
    fputs("<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">"
          "<meta name=\"viewport\" content=\"width=device-width\">"
          "<meta http-equiv=\"Content-Security-Policy\" "
          "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">",
          out);
    fprintf(out, "<title>Verification: %s</title><style>%s%s%s%s</style></head>", subject, text_style,
            table_style, tl_chart_css, tl_map_css);
    fprintf(out, "<body><h1>Verification: %s</h1>", subject);
}

static void write_navigation(FILE *out, const tl_accumulator *accumulator, const tl_report_content *content)
{
    fputs("<nav><a href=\"#scorecard\">Scorecard</a>", out);
    for (const tl_report_section *s = content->sections; s < content->sections + TL_MOST_SECTIONS; s++)
        if (s->title)
            fprintf(out, "<a href=\"#%s\">%s</a>", s->id, s->title);
    if (accumulator->strata)
        fputs("<a href=\"#strata\">" STRATA_TITLE "</a>", out);
    fprintf(out, "<a href=\"#curves\">%s</a></nav>\n", content->curves_title);
}

static void write_model(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, int model)
{
    const tl_system *system = &accumulator->systems.items[model];
    fputs("<li>", out);
    tl_chart_write_key(ctx, out, tl_figures_system(accumulator, model, NULL));
    fprintf(out, "<code>%s</code>", tl_html(ctx, system->path));
    if (system->members > 1)
        fprintf(out, ", %d members", system->members);
    if (system->interpolated)
        fputs(", interpolated from its own points", out);
    if (tl_equal(system->boundary ? system->boundary : "", "analyses"))
        fputs(", a limited area whose boundary is " TL_ANALYSED_BOUNDARY, out);
    else if (system->boundary)
        fprintf(out, ", a limited area whose boundary is the forecast of <code>%s</code>",
                tl_html(ctx, system->boundary));
    fprintf(out, "%s</li>", tl_leakage_html(system->leakage));
}

static void write_findings(tl_ctx *ctx, FILE *out, const json_t *findings)
{
    fputs("<div class=\"findings\">", out);
    for (size_t i = 0; i < json_array_size(findings); i++)
        fprintf(out, "<p>%s</p>", tl_html(ctx, tl_json_spelling(ctx, json_array_get(findings, i))));
    fputs("</div>\n", out);
}

static void write_summary(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator,
                          const tl_report_content *content)
{
    fprintf(out, "<p>%zu %s to %s, started from %.16s to %.16s UTC, against %s.</p>", accumulator->n_starts,
            content->forecasts, tl_figures_lead(ctx, accumulator, accumulator->leads),
            tl_date_label(accumulator->starts[0]).text,
            tl_date_label(accumulator->starts[accumulator->n_starts - 1]).text, content->truth);

    fputs("<ul>", out);
    for (int model = 0; model < accumulator->systems.n_models; model++)
        write_model(ctx, out, accumulator, model);
    fprintf(out, "</ul><p class=\"note\">%s</p>\n", content->methods);
}

void tl_report_write(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator,
                     const tl_differences *differences, const json_t *findings,
                     const tl_report_content *content)
{
    tl_scope scope = tl_scope_open(ctx);
    write_head(out, tl_html(ctx, accumulator->areas.items->name));
    write_findings(ctx, out, findings);
    write_summary(ctx, out, accumulator, content);
    write_navigation(out, accumulator, content);

    fputs("<h2 id=\"scorecard\">Scorecard</h2>", out);
    tl_scorecard_write(ctx, out, accumulator, differences);

    for (const tl_report_section *s = content->sections; s < content->sections + TL_MOST_SECTIONS; s++) {
        if (!s->title)
            continue;
        fprintf(out, "<h2 id=\"%s\">%s</h2>", s->id, s->title);
        s->write(ctx, out, content->payload);
    }

    if (accumulator->strata) {
        fputs("<h2 id=\"strata\">" STRATA_TITLE "</h2>", out);
        tl_strata_write(ctx, out, accumulator, content->open_quantity);
    }

    const tl_curves curves = {.accumulator = accumulator,
                              .differences = differences,
                              .open_quantity = content->open_quantity,
                              .write_more = content->write_more_curves,
                              .payload = content->payload};
    fprintf(out, "<section><h2 id=\"curves\">%s</h2>", content->curves_title);
    tl_curves_write(ctx, out, &curves);
    fputs("</section><p class=\"note\">tlkit " TL_VERSION "</p></body></html>\n", out);
    tl_scope_close(ctx, scope);
}
