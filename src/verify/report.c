#include "verify/report.h"

#include "base/file.h"

static const char *const style =
    "body{font:15px/1.45 "
    "system-ui,sans-serif;color:#1c2430;background:#fff;max-width:1400px;margin:auto;padding:12px 20px 60px}"
    "h1{margin-bottom:4px}h2{margin-top:36px;border-bottom:1px solid #d5dae1}h4{margin:14px 0 "
    "2px}p,li{max-width:900px}"
    "nav a{margin-right:16px}.note{color:#535e6e;font-size:13px}.warning{background:#fff2cf;padding:6px 10px}"
    "summary{font-weight:600;font-size:17px;cursor:pointer;margin-top:10px}"
    ".row{display:flex;flex-wrap:wrap;gap:8px "
    "12px}figure{margin:0;max-width:100%}figcaption{font-size:13px;font-weight:600}"
    "svg{width:100%;display:block}svg "
    "text{font-size:11px;fill:#414b59}.grid{stroke:#e3e7ec}.mark{stroke:#1c2430;stroke-width:.8}"
    ".key{white-space:nowrap;margin-right:10px;font-size:13px}.key "
    "i{display:inline-block;width:24px;margin-right:5px;vertical-align:middle}"
    ".legend{position:sticky;top:0;background:#fff;padding:4px 0;margin:0;max-width:none}"
    ".map{width:330px}.map text{font-size:13px;paint-order:stroke;stroke:#fff;stroke-width:3px}"
    ".bar{height:9px;margin-top:3px}.ends{display:flex;justify-content:space-between;font-size:12px}"
    ".card{overflow-x:auto;max-width:100%;margin-right:20px}table{border-collapse:collapse;font-size:13px;"
    "font-variant-numeric:tabular-nums}"
    "caption{text-align:left;font-weight:600;font-size:15px;padding:8px 0 2px}th,td{padding:3px "
    "7px;text-align:right;white-space:nowrap;border:1px solid #fff}"
    "th[scope=row]{text-align:left}th[colspan]{text-align:center;border-bottom:1px solid "
    "#9aa3b0}.first{border-left:8px solid #fff}"
    "td{background:#f1f3f5;color:#535e6e}.better{background:#b9d7f0;color:#0b3057}.worse{background:#f6c8b4;"
    "color:#64170a}"
    ".better.much{background:#2c69ad;color:#fff}.worse.much{background:#b8402a;color:#fff}";

void tl_page_begin(tl_ctx *ctx, FILE *out, const char *subject)
{
    fprintf(out,
            "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"><meta name=\"viewport\" "
            "content=\"width=device-width\">"
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; img-src data:; "
            "style-src 'unsafe-inline'\">"
            "<title>Verification: %s</title><style>%s</style></head><body><h1>Verification: %s</h1>",
            tl_html(ctx, subject), style, tl_html(ctx, subject));
}

tl_series tl_series_of(const tl_accumulator *accumulator, int system, const double *y)
{
    static const char *const colours[] = {"#1f68b3", "#d9620d", "#1b8a5a", "#b0397f",
                                          "#7a55c7", "#a38500", "#0f9db0", "#8a4b2d"};
    int baseline = system - accumulator->n_checkpoints;
    return (tl_series){accumulator->systems[system].name,
                       baseline < 0 ? colours[(size_t)system % TL_COUNT(colours)] : "#6b7480",
                       baseline < 0                 ? TL_LINE
                       : baseline == TL_PERSISTENCE ? TL_DASHES
                                                    : TL_DOTS,
                       y};
}

tl_chart tl_lead_chart(tl_ctx *ctx, const tl_accumulator *accumulator, const char *title, double mark)
{
    double *hours = TL_NEW(ctx, double, (size_t)accumulator->starts.steps);
    for (int lead = 1; lead <= accumulator->starts.steps; lead++)
        hours[lead - 1] = tl_lead_hours(accumulator, lead);
    return (tl_chart){title, "lead, hours", hours, accumulator->starts.steps, .mark = mark};
}

const char *tl_quantity_title(tl_ctx *ctx, const tl_accumulator *accumulator, int quantity)
{
    const tl_quantity *q = &accumulator->truth->quantities.items[quantity];
    return *q->units ? tl_format(ctx, "%s (%s)", q->name, q->units) : q->name;
}

tl_metric tl_headline(const tl_accumulator *accumulator)
{
    return tl_applies(accumulator, (tl_cell){0, 0, 1, -1}, TL_FAIR_CRPS) ? TL_FAIR_CRPS : TL_RMSE;
}

static void write_summary(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator)
{
    const tl_analysis *truth = accumulator->truth;
    fprintf(out, "<p>%zu forecasts to +%g h, started from %.16s to %.16s UTC, against",
            accumulator->starts.count, tl_lead_hours(accumulator, accumulator->starts.steps),
            tl_date_label(accumulator->starts.times[0]).text,
            tl_date_label(accumulator->starts.times[accumulator->starts.count - 1]).text);
    for (const tl_part *part = truth->source.grid->parts; part < truth->source.grid->parts + TL_PARTS; part++)
        if (part->dataset)
            fprintf(out, " <code>%s</code> (%zu points)%s",
                    tl_html(ctx, tl_path_name(ctx, part->dataset->path)), part->count,
                    part == truth->source.grid->parts ? " and" : ".");
    fputs("</p><ul>", out);
    for (int s = 0; s < accumulator->n_checkpoints; s++) {
        const tl_system *system = &accumulator->systems[s];
        fputs("<li>", out);
        tl_legend_entry(ctx, out, tl_series_of(accumulator, s, NULL));
        fprintf(out, "<code>%s</code>%s%s%s</li>", tl_html(ctx, system->path),
                system->members > 1 ? tl_format(ctx, ", %d members", system->members) : "",
                system->interpolated ? ", interpolated from its own points" : "",
                tl_leakage_html(system->leakage));
    }
    bool apart = truth->left_out.first <= truth->left_out.last ||
                 truth->climate.last < accumulator->starts.times[0] ||
                 truth->climate.first > accumulator->starts.times[accumulator->starts.count - 1];
    fprintf(out,
            "</ul><p class=\"note\">Scores are weighted by area. Persistence keeps the analysis of the "
            "start. Climatology is the "
            "mean at each point and time of day from %.10s to %.10s%s.</p>\n",
            tl_date_label(truth->climate.first).text, tl_date_label(truth->climate.last).text,
            apart ? ", without the verified dates" : ", which includes the verified dates and flatters it");
}

void tl_report_write(tl_ctx *ctx, FILE *out, const tl_case_study *example)
{
    const tl_accumulator *accumulator = example->accumulator;
    tl_scope scope = tl_scope_open(ctx);
    tl_page_begin(ctx, out, accumulator->areas.items->name);
    fprintf(out,
            "<nav><a href=\"#scorecard\">Scorecard</a><a href=\"#maps\">Maps</a>%s<a href=\"#curves\">Curves "
            "and spectra</a></nav>\n",
            example->n_places > 0 ? "<a href=\"#meteograms\">Meteograms</a>" : "");
    write_summary(ctx, out, accumulator);
    tl_write_scorecard(ctx, out, accumulator);
    tl_write_maps(ctx, out, example);
    tl_write_meteograms(ctx, out, example);
    fputs("<section><h2 id=\"curves\">Curves and spectra</h2><p class=\"legend\">", out);
    for (int s = 0; s < accumulator->n_checkpoints + TL_BASELINES; s++)
        tl_legend_entry(ctx, out, tl_series_of(accumulator, s, NULL));
    fputs("</p>\n", out);
    for (int q = 0; q < accumulator->truth->quantities.count; q++) {
        fprintf(out, "<details%s><summary>%s</summary>", q == example->quantities[0] ? " open" : "",
                tl_html(ctx, tl_quantity_title(ctx, accumulator, q)));
        tl_write_curves(ctx, out, accumulator, q);
        fputs("</details>\n", out);
    }
    fputs("</section><p class=\"note\">tlkit " TL_VERSION "</p></body></html>\n", out);
    tl_scope_close(ctx, scope);
}
