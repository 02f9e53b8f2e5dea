#include "train/validation/pictures.h"

#include "base/text.h"
#include "dataset/variable_map.h"
#include "forecast/outputs.h"
#include "parallel/comm.h"
#include "plot/chart.h"
#include "plot/map.h"
#include "verify/forecast/spectrometer.h"

enum { SPECTRA_IN_A_ROW = 2 };
enum { ANALYSIS, MODEL, BASE, SYSTEMS };
static const char *const system_names[SYSTEMS] = {
    [ANALYSIS] = "analysis", [MODEL] = "model", [BASE] = "base"};

/* Those that forecasters look at first come first, and the model's first outputs fill the list. */
static void choose_outputs(const tl_variables *variables, tl_shown_fields *shown)
{
    static const char usual[] = "2t 10u 10v msl tp z_500 t_850 q_850";
    for (int wants_usual = 1; wants_usual >= 0; wants_usual--)
        for (int output = 0; output < variables->n_outputs && shown->count < TL_MOST_SHOWN_OUTPUTS; output++)
            if (tl_among(tl_output(variables, output)->name, usual) == wants_usual)
                shown->outputs[shown->count++] = output;
}

tl_shown_fields tl_shown_fields_of(const tl_domain *domain, int steps)
{
    const tl_cutout *grid = domain->layout.grid;
    size_t regional = grid->parts[TL_REGION].count;
    tl_shown_fields shown = {.leads = {[TL_OF_SPECTRA] = 1, [TL_OF_MAPS] = steps},
                             .points = regional > 0 ? regional : grid->count};
    choose_outputs(&domain->model->config->variables, &shown);
    return shown;
}

size_t tl_shown_size(const tl_shown_fields *shown)
{
    return (size_t)shown->count * TL_SHOWN_LEADS * shown->points;
}

float *tl_shown_field(const tl_shown_fields *shown, int output, int which_lead)
{
    for (int i = 0; shown->values && i < shown->count; i++)
        if (shown->outputs[i] == output)
            return shown->values + (size_t)(i * TL_SHOWN_LEADS + which_lead) * shown->points;
    return NULL;
}

/* One output of one lead. The fields are [shown point] on rank 0, and that of the base may be NULL. */
typedef struct {
    const tl_variable *variable;
    const float *fields[SYSTEMS];
} shown_output;

/* `own` is [own point, output], or has an ensemble's first member in those rows. */
static const float *gather_field(tl_workspace *w, const tl_pictures *p, tl_matrix own, int output)
{
    tl_ctx *ctx = w->ctx;
    const tl_model *model = p->domain->model;
    tl_matrix column = tl_part_of(own, 0, tl_shard_own_points(&model->shard), output, 1);
    const float *all = tl_shard_gather(ctx, &model->shard, 0, model->graph->points.count,
                                       tl_read(ctx, tl_view(w, column)), 1);
    if (!tl_ok(ctx) || !tl_comm_is_root())
        return NULL;

    const tl_variable *variable = tl_output(&model->config->variables, output);
    float *field = TL_NEW(ctx, float, p->base.points);
    for (size_t i = 0; i < p->base.points; i++)
        field[i] =
            tl_cutout_forecasts(p->domain->layout.grid, i) ? (all[i] - variable->add) / variable->mul : NAN;
    return field;
}

static bool has_values(const float *field, size_t points)
{
    for (size_t i = 0; field && i < points; i++)
        if (isfinite(field[i]))
            return true;
    return false;
}

/* Returns whether this rank has something to draw. */
static bool gather(tl_workspace *w, const tl_pictures *p, const tl_lead *lead, int output, int which_lead,
                   shown_output *shown)
{
    const float *base = tl_shown_field(&p->base, output, which_lead);
    shown->variable = tl_output(&p->domain->model->config->variables, output);
    shown->fields[ANALYSIS] = gather_field(w, p, lead->truth, output);
    shown->fields[MODEL] = gather_field(w, p, lead->forecast, output);
    shown->fields[BASE] = has_values(base, p->base.points) ? base : NULL;
    return shown->fields[MODEL] && has_values(shown->fields[ANALYSIS], p->base.points);
}

static const char *label_of(tl_ctx *ctx, const tl_variable *variable)
{
    const char *units = variable->meaning.units;
    return units && *units ? tl_format(ctx, "%s (%s)", variable->name, units) : variable->name;
}

static void add_heading(tl_ctx *ctx, const tl_pictures *p, tl_sheet *sheet, const tl_lead *lead)
{
    const char *name = p->domain->recipe->name;
    tl_sheet_add_heading(
        ctx, sheet,
        tl_format(ctx, "%s at step %lld: %+g h from %.16s UTC%s", name ? name : "The globe",
                  (long long)p->step, (double)(lead->lead * p->domain->source.timestep) / 3600,
                  tl_date_label(p->start).text, lead->members > 1 ? ", of the first member" : ""));
}

/* Maps */

/* [shown point]; NULL if the data has no land-sea mask. */
static const float *read_land(tl_ctx *ctx, const tl_pictures *p)
{
    const tl_cutout *grid = p->domain->layout.grid;
    const tl_part *part = &grid->parts[grid->parts[TL_REGION].count > 0 ? TL_REGION : TL_GLOBE];
    const tl_dataset *dataset = part->dataset;
    int field = tl_dataset_field(dataset, "lsm");
    ptrdiff_t date = tl_dataset_date(dataset, p->start);
    if (field < 0 || date < 0)
        return NULL;

    float *land = TL_NEW(ctx, float, part->count);
    tl_scope scope = tl_scope_open(ctx);
    size_t stretches = tl_stretches(dataset->n_points);
    bool *wanted = TL_NEW(ctx, bool, dataset->n_fields * stretches);
    memset(wanted + (size_t)field * stretches, true, stretches);
    float *values = TL_NEW(ctx, float, dataset->n_fields * dataset->n_points);
    tl_dataset_read_wanted(ctx, dataset, (size_t)date, wanted, values,
                           TL_NEW(ctx, char, tl_dataset_scratch_bytes(dataset)));
    for (size_t i = 0; i < part->count; i++)
        land[i] = values[(size_t)field * dataset->n_points + (size_t)part->index[i]];
    tl_scope_close(ctx, scope);
    return land;
}

static void add_map(tl_ctx *ctx, tl_sheet *sheet, const tl_map_view *view, const float *field,
                    tl_map_colours colours, const char *caption)
{
    FILE *out = tl_sheet_begin_figure(ctx, sheet, caption, view->width, view->height + TL_MAP_BAR_HEIGHT);
    tl_map_write_svg(ctx, out, view, field, colours);
    tl_sheet_end_figure(sheet);
}

/* The fields share a scale of colours, and so do their errors. */
static void add_row_of_maps(tl_ctx *ctx, const tl_pictures *p, const tl_map_view *view,
                            const shown_output *shown)
{
    int systems = shown->fields[BASE] ? SYSTEMS : BASE;
    tl_map_colours of_values =
        tl_map_colours_new(tl_is_precipitation(shown->variable->name) ? TL_AMOUNT_COLOURS : TL_PLAIN_COLOURS);
    tl_map_colours of_errors = tl_map_colours_new(TL_SIGNED_COLOURS);
    float *errors[SYSTEMS] = {0};
    for (int s = ANALYSIS; s < systems; s++)
        tl_map_colours_cover(ctx, &of_values, view, shown->fields[s]);
    for (int s = MODEL; s < systems; s++) {
        errors[s] = TL_NEW(ctx, float, p->base.points);
        for (size_t i = 0; i < p->base.points; i++)
            errors[s][i] = shown->fields[s][i] - shown->fields[ANALYSIS][i];
        tl_map_colours_cover(ctx, &of_errors, view, errors[s]);
    }

    const char *label = label_of(ctx, shown->variable);
    for (int s = ANALYSIS; s < systems; s++)
        add_map(ctx, p->maps, view, shown->fields[s], of_values,
                tl_format(ctx, "%s: %s", label, system_names[s]));
    for (int s = MODEL; s < systems; s++)
        add_map(ctx, p->maps, view, errors[s], of_errors,
                tl_format(ctx, "%s: %s minus analysis", label, system_names[s]));
    tl_sheet_end_row(p->maps);
}

static void draw_maps(tl_workspace *w, const tl_pictures *p, const tl_lead *lead)
{
    tl_ctx *ctx = w->ctx;
    tl_map_view view = {0};
    if (tl_comm_is_root()) {
        view = tl_map_view_new(ctx, p->domain->layout.grid, read_land(ctx, p));
        add_heading(ctx, p, p->maps, lead);
    }
    for (int i = 0; tl_ok(ctx) && i < p->base.count; i++) {
        tl_scope scope = tl_scope_open(ctx);
        shown_output shown;
        if (gather(w, p, lead, p->base.outputs[i], TL_OF_MAPS, &shown))
            add_row_of_maps(ctx, p, &view, &shown);
        tl_scope_close(ctx, scope);
    }
}

/* Spectra */

/* Returns whether the fields can be measured. */
static bool add_spectrum(tl_ctx *ctx, tl_sheet *sheet, const tl_spectrometer *meter,
                         const shown_output *shown)
{
    static const char *const colours[SYSTEMS] = {
        [ANALYSIS] = "#111", [MODEL] = "#d9620d", [BASE] = "#1f68b3"};
    const char *kind = meter->rows > 0 ? "variance spectrum" : "zonal spectrum from 30° to 60°";
    tl_chart chart = {.title = tl_format(ctx, "%s: %s", label_of(ctx, shown->variable), kind),
                      .x_title = "wavelength, km",
                      .x = meter->wavelengths,
                      .count = meter->bins,
                      .falling_log_x = true,
                      .log_y = true,
                      .mark = NAN};
    for (int s = 0; s < SYSTEMS; s++) {
        if (!shown->fields[s] || !tl_spectrometer_can_measure(meter, shown->fields[s]))
            continue;
        double *power = TL_NEW(ctx, double, (size_t)meter->bins);
        tl_spectrometer_add_power(ctx, meter, shown->fields[s], 1, power);
        tl_chart_add(&chart, (tl_series){.name = system_names[s], .colour = colours[s], .y = power});
    }
    if (!tl_chart_has_values(&chart))
        return false;

    FILE *out = tl_sheet_begin_figure(ctx, sheet, chart.title, TL_CHART_FILE_WIDTH, TL_CHART_FILE_HEIGHT);
    tl_chart_write_svg(ctx, out, &chart);
    tl_sheet_end_figure(sheet);
    return true;
}

static void draw_spectra(tl_workspace *w, const tl_pictures *p, const tl_lead *lead)
{
    tl_ctx *ctx = w->ctx;
    const tl_cutout *grid = p->domain->layout.grid;
    tl_spectrometer meter = {0};
    if (tl_comm_is_root())
        meter = grid->parts[TL_REGION].count > 0 ? tl_spectrometer_regional(ctx, &grid->parts[TL_REGION])
                                                 : tl_spectrometer_zonal(ctx, grid);
    if (meter.bins > 1)
        add_heading(ctx, p, p->spectra, lead);

    int drawn = 0;
    for (int i = 0; tl_ok(ctx) && i < p->base.count; i++) {
        tl_scope scope = tl_scope_open(ctx);
        shown_output shown;
        if (gather(w, p, lead, p->base.outputs[i], TL_OF_SPECTRA, &shown) && meter.bins > 1)
            drawn += add_spectrum(ctx, p->spectra, &meter, &shown);
        if (drawn % SPECTRA_IN_A_ROW == 0)
            tl_sheet_end_row(p->spectra);
        tl_scope_close(ctx, scope);
    }
}

void tl_pictures_draw(tl_workspace *w, tl_lead lead, void *pictures)
{
    const tl_pictures *p = pictures;
    tl_scope scope = tl_scope_open(w->ctx);
    if (lead.lead == p->base.leads[TL_OF_SPECTRA])
        draw_spectra(w, p, &lead);
    tl_scope_close(w->ctx, scope);

    scope = tl_scope_open(w->ctx);
    if (lead.lead == p->base.leads[TL_OF_MAPS])
        draw_maps(w, p, &lead);
    tl_scope_close(w->ctx, scope);
}
