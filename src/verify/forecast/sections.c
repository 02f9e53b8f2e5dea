#include "verify/forecast/sections.h"

#include "base/file.h"
#include "verify/figures.h"
#include "verify/forecast/case_plots.h"
#include "verify/stations/section.h"

static const char *describe_part(tl_ctx *ctx, const tl_part *part)
{
    return tl_format(ctx, "<code>%s</code> (%zu points)",
                     tl_html(ctx, tl_path_name(ctx, part->dataset->path)), part->count);
}

static const char *describe_truth(tl_ctx *ctx, const tl_cutout *grid)
{
    const char *globe = describe_part(ctx, &grid->parts[TL_GLOBE]);
    if (!grid->parts[TL_REGION].dataset)
        return globe;
    return tl_format(ctx, "%s and %s", describe_part(ctx, &grid->parts[TL_REGION]), globe);
}

static const char *describe_methods(tl_ctx *ctx, const tl_accumulator *accumulator,
                                    const tl_climatology *climatology)
{
    tl_period dates = climatology->dates;
    bool leaves_out_verified = climatology->left_out.first <= climatology->left_out.last;
    bool lies_apart =
        dates.last < accumulator->starts[0] || dates.first > accumulator->starts[accumulator->n_starts - 1];
    return tl_format(
        ctx,
        "Scores are weighted by area. Persistence keeps the analysis of the start. Climatology is "
        "the mean at each point and time of day from %.10s to %.10s, %s.",
        tl_date_label(dates.first).text, tl_date_label(dates.last).text,
        leaves_out_verified || lies_apart ? "without the verified dates"
                                          : "which includes the verified dates and flatters it");
}

static void write_maps(tl_ctx *ctx, FILE *out, const void *payload)
{
    const tl_diagnostics *diagnostics = payload;
    tl_case_plots_write_maps(ctx, out, &diagnostics->study);
}

static void write_meteograms(tl_ctx *ctx, FILE *out, const void *payload)
{
    const tl_diagnostics *diagnostics = payload;
    tl_case_plots_write_meteograms(ctx, out, &diagnostics->study);
}

static void write_stations(tl_ctx *ctx, FILE *out, const void *payload)
{
    const tl_diagnostics *diagnostics = payload;
    tl_station_section_write(ctx, out, diagnostics->stations);
}

static void write_rank_histogram(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, int model,
                                 tl_cell cell)
{
    const tl_system *system = &accumulator->systems.items[model];
    int count = system->members + 1;
    double *ranks = TL_NEW(ctx, double, (size_t)count);
    for (int r = 0; r < count; r++)
        ranks[r] = r;

    tl_chart chart = {.title = tl_format(ctx, "Rank histogram of %s, %s", system->name,
                                         tl_figures_lead(ctx, accumulator, cell.lead)),
                      .x_title = accumulator->areas.items[cell.area].at_stations
                                     ? "members below the report"
                                     : "members below the analysis",
                      .x = ranks,
                      .count = count,
                      .mark = 1.0 / count};
    tl_series bars =
        tl_figures_system(accumulator, model, tl_accumulator_rank_shares(ctx, accumulator, model, cell));
    bars.style = TL_BARS;
    tl_chart_add(&chart, bars);
    tl_chart_write(ctx, out, &chart);
}

/* The ensembles' rank histograms at the first and the last lead. */
static void write_ranks_at_stations(tl_ctx *ctx, FILE *out, const tl_accumulator *accumulator, tl_cell cell)
{
    for (cell.lead = 1; cell.lead <= accumulator->leads; cell.lead += TL_MAX(accumulator->leads - 1, 1))
        for (int model = 0; model < accumulator->systems.n_models; model++)
            write_rank_histogram(ctx, out, accumulator, model, cell);
}

/* At each lead that has spectra: those, and in the first area the ensembles' rank histograms. */
static void write_more_curves(tl_ctx *ctx, FILE *out, int area, int quantity, const void *payload)
{
    const tl_diagnostics *diagnostics = payload;
    const tl_spectra *spectra = &diagnostics->spectra;
    const tl_accumulator *accumulator =
        diagnostics->stations ? diagnostics->stations->accumulator : spectra->accumulator;
    if (accumulator->areas.items[area].at_stations) {
        write_ranks_at_stations(ctx, out, accumulator,
                                (tl_cell){.area = area, .quantity = quantity, .threshold = TL_NO_THRESHOLD});
        return;
    }

    for (int which = 0; which < spectra->n_leads; which++) {
        tl_cell cell = {
            .area = area, .quantity = quantity, .lead = spectra->leads[which], .threshold = TL_NO_THRESHOLD};
        for (int model = 0; area == 0 && model < accumulator->systems.n_models; model++)
            write_rank_histogram(ctx, out, accumulator, model, cell);
        tl_spectra_write_chart(ctx, out, spectra, area, quantity, which);
    }
}

tl_report_content tl_sections_of_forecasts(tl_ctx *ctx, const tl_diagnostics *diagnostics,
                                           const tl_climatology *climatology)
{
    const tl_case_study *study = &diagnostics->study;
    const tl_stations *stations = diagnostics->stations;
    tl_report_content content = {
        .forecasts = "forecasts", .write_more_curves = write_more_curves, .payload = diagnostics};
    tl_report_section *section = content.sections;
    if (stations) {
        *section++ = (tl_report_section){.id = "stations", .title = "Stations", .write = write_stations};
        content.truth = tl_station_section_truth(ctx, stations);
    }
    if (stations && !climatology) {
        content.methods = "All stations have the same weight.";
        content.curves_title = "Curves";
        content.open_quantity = stations->quantities->quantity;
        return content;
    }

    const char *analyses = describe_truth(ctx, study->analysis->source.grid);
    content.truth = stations ? tl_format(ctx, "%s, and against %s", analyses, content.truth) : analyses;
    content.methods = describe_methods(ctx, study->accumulator, climatology);
    content.curves_title = "Curves and spectra";
    content.open_quantity = study->shown[0].quantity;
    *section++ = (tl_report_section){.id = "maps", .title = "Maps", .write = write_maps};
    if (study->n_places > 0)
        *section = (tl_report_section){.id = "meteograms", .title = "Meteograms", .write = write_meteograms};
    return content;
}
