#include "verify/forecast/spectra.h"

#include "verify/figures.h"
#include "verify/scores.h"

enum { MOST_STARTS = 32, MOST_MEMBERS = 4 };

/* A single forecast counts as its one member, and has no spectrum of the mean. */
typedef enum { OF_ANALYSIS, OF_MEMBERS, OF_MEAN, KINDS } kind;

/* Which forecasts a spectrum is of. */
typedef struct {
    const tl_area_spectra *area;
    int model, which_lead, quantity;
} spectrum_id;

static double *sums_of(const tl_spectra *spectra, spectrum_id id, kind of)
{
    size_t row = (size_t)id.model * TL_SPECTRUM_LEADS + (size_t)id.which_lead;
    row = row * (size_t)spectra->accumulator->quantities.count + (size_t)id.quantity;
    return id.area->power + (row * KINDS + of) * (size_t)(id.area->meter.bins + 1);
}

static void add_area(tl_ctx *ctx, tl_spectra *spectra, int area, tl_spectrometer meter)
{
    if (meter.bins <= 1)
        return;

    const tl_accumulator *accumulator = spectra->accumulator;
    size_t rows =
        (size_t)accumulator->systems.n_models * TL_SPECTRUM_LEADS * (size_t)accumulator->quantities.count;
    spectra->areas[spectra->n_areas++] =
        (tl_area_spectra){.area = area,
                          .meter = meter,
                          .power = TL_NEW(ctx, double, rows * KINDS * (size_t)(meter.bins + 1))};
}

tl_spectra tl_spectra_new(tl_ctx *ctx, const tl_accumulator *accumulator, const tl_cutout *grid)
{
    tl_spectra spectra = {.accumulator = accumulator};
    /* The zonal spectrum belongs to the whole globe or, after a region, to what lies outside it. */
    int zonal_area = grid->parts[TL_REGION].dataset ? 1 : 0;
    add_area(ctx, &spectra, 0, tl_spectrometer_regional(ctx, &grid->parts[TL_REGION]));
    if (!grid->output_mask)
        add_area(ctx, &spectra, zonal_area, tl_spectrometer_zonal(ctx, grid));

    for (int lead = 1; lead <= accumulator->leads && spectra.n_leads < TL_SPECTRUM_LEADS; lead++)
        if (lead == 1 || lead == accumulator->leads ||
            tl_accumulator_lead_seconds(accumulator, lead) == 86400)
            spectra.leads[spectra.n_leads++] = lead;
    return spectra;
}

/* Adds the mean spectrum of the fields, [count, point], as that of one start. */
static void add_fields(tl_ctx *ctx, const tl_spectrometer *meter, const float *fields, int count,
                       size_t points, double *sums)
{
    for (int f = 0; f < count; f++)
        tl_spectrometer_add_power(ctx, meter, fields + (size_t)f * points, 1.0 / count, sums);
    sums[meter->bins]++;
}

static void add_case(tl_ctx *ctx, const tl_spectra *spectra, spectrum_id id, const tl_case *c)
{
    const tl_spectrometer *meter = &id.area->meter;
    if (!tl_spectrometer_can_measure(meter, c->truth) || !tl_spectrometer_can_measure(meter, c->mean))
        return;

    /* The last members are taken, since the control starts unperturbed. */
    int members = TL_MIN(c->members, MOST_MEMBERS);
    add_fields(ctx, meter, c->truth, 1, c->points, sums_of(spectra, id, OF_ANALYSIS));
    add_fields(ctx, meter, tl_case_member(c, c->members - members), members, c->points,
               sums_of(spectra, id, OF_MEMBERS));
    if (c->members > 1)
        add_fields(ctx, meter, c->mean, 1, c->points, sums_of(spectra, id, OF_MEAN));
}

void tl_spectra_add(tl_ctx *ctx, const tl_spectra *spectra, tl_case_id id, const tl_case *c)
{
    /* The stride is odd, so that it goes through the times of day. */
    size_t stride = (size_t)tl_divide_up((int64_t)spectra->accumulator->n_starts, MOST_STARTS) | 1;
    if (id.start % stride != 0)
        return;

    for (int which = 0; which < spectra->n_leads; which++) {
        if (spectra->leads[which] != id.lead)
            continue;
        for (int a = 0; a < spectra->n_areas; a++) {
            spectrum_id own = {
                .area = &spectra->areas[a], .model = id.system, .which_lead = which, .quantity = id.quantity};
            add_case(ctx, spectra, own, c);
        }
    }
}

/* [bin], as a mean over the starts; or NULL if none was measured. */
static double *mean_power(tl_ctx *ctx, const tl_spectra *spectra, spectrum_id id, kind of)
{
    int bins = id.area->meter.bins;
    const double *sums = sums_of(spectra, id, of);
    if (sums[bins] == 0)
        return NULL;

    double *power = TL_NEW(ctx, double, (size_t)bins);
    for (int b = 0; b < bins; b++)
        power[b] = sums[b] / sums[bins];
    return power;
}

static double in_shorter_half(const double *power, int bins)
{
    double sum = 0;
    for (int b = bins / 2; b < bins; b++)
        sum += power[b];
    return sum;
}

static void add_row(tl_ctx *ctx, const tl_spectra *spectra, spectrum_id id, json_t *list)
{
    int bins = id.area->meter.bins;
    const double *analysis = mean_power(ctx, spectra, id, OF_ANALYSIS);
    const double *members = mean_power(ctx, spectra, id, OF_MEMBERS);
    const double *mean = mean_power(ctx, spectra, id, OF_MEAN);
    if (!analysis || !members)
        return;

    tl_cell cell = {.area = id.area->area,
                    .quantity = id.quantity,
                    .lead = spectra->leads[id.which_lead],
                    .threshold = TL_NO_THRESHOLD};
    json_t *row = tl_scores_add_row(spectra->accumulator, list, id.model, cell);
    json_object_set_new(row, "small_scale_variance",
                        tl_json_real(in_shorter_half(members, bins) / in_shorter_half(analysis, bins)));
    json_object_set_new(row, "wavelength_km", tl_scores_list(id.area->meter.wavelengths, bins));
    json_object_set_new(row, "analysis", tl_scores_list(analysis, bins));
    json_object_set_new(row, "power", tl_scores_list(members, bins));
    if (mean)
        json_object_set_new(row, "power_of_mean", tl_scores_list(mean, bins));
}

json_t *tl_spectra_json(tl_ctx *ctx, const tl_spectra *spectra)
{
    const tl_accumulator *accumulator = spectra->accumulator;
    json_t *list = json_array();

    spectrum_id id;
    for (id.area = spectra->areas; id.area < spectra->areas + spectra->n_areas; id.area++) {
        for (id.model = 0; id.model < accumulator->systems.n_models; id.model++) {
            tl_scope scope = tl_scope_open(ctx);
            for (id.quantity = 0; id.quantity < accumulator->quantities.count; id.quantity++)
                for (id.which_lead = 0; id.which_lead < spectra->n_leads; id.which_lead++)
                    add_row(ctx, spectra, id, list);
            tl_scope_close(ctx, scope);
        }
    }
    return list;
}

/* Of all models, whichever one `id` names. */
static void write_chart(tl_ctx *ctx, FILE *out, const tl_spectra *spectra, spectrum_id id)
{
    const tl_accumulator *accumulator = spectra->accumulator;
    const tl_spectrometer *meter = &id.area->meter;
    const char *name = meter->rows > 0 ? "Variance spectrum" : "Zonal spectrum, 30° to 60°,";
    tl_chart chart = {.title = tl_format(ctx, "%s at %s", name,
                                         tl_figures_lead(ctx, accumulator, spectra->leads[id.which_lead])),
                      .x_title = "wavelength, km",
                      .x = meter->wavelengths,
                      .count = meter->bins,
                      .falling_log_x = true,
                      .log_y = true,
                      .legend = true,
                      .mark = NAN};

    for (id.model = 0; id.model < accumulator->systems.n_models; id.model++) {
        /* The analysis is shown once, from the first model that has a spectrum. */
        if (chart.n_series == 0)
            tl_chart_add(&chart, tl_figures_truth(accumulator, mean_power(ctx, spectra, id, OF_ANALYSIS)));

        tl_series members =
            tl_figures_system(accumulator, id.model, mean_power(ctx, spectra, id, OF_MEMBERS));
        tl_chart_add(&chart, members);
        tl_chart_add(&chart, (tl_series){.name = "its mean",
                                         .colour = members.colour,
                                         .style = TL_DASHES,
                                         .y = mean_power(ctx, spectra, id, OF_MEAN)});
    }
    tl_chart_write(ctx, out, &chart);
}

void tl_spectra_write_chart(tl_ctx *ctx, FILE *out, const tl_spectra *spectra, int area, int quantity,
                            int which_lead)
{
    for (const tl_area_spectra *own = spectra->areas; own < spectra->areas + spectra->n_areas; own++)
        if (own->area == area)
            write_chart(ctx, out, spectra,
                        (spectrum_id){.area = own, .which_lead = which_lead, .quantity = quantity});
}
