/* A forecast as GRIB2. Declared in writer.h. */
#include "forecast/writers/writer.h"

#include "forecast/writers/grib_message.h"
#include "forecast/writers/tally.h"
#include "geo/projection.h"

struct tl_forecast_messages {
    /* Those of the outputs, and then those of the quantities that have probabilities. The list is NULL for a
     * part that is not written. */
    const tl_grib_template **templates[TL_PARTS];
};

typedef struct {
    tl_forecast_file base;
    tl_forecast_form form;
    const tl_forecast_messages *messages;
    tl_draft *draft;
    float *globe;    /* [point of the global dataset], with NaN where the region is cut out */
    tl_tally *tally; /* NULL without probabilities */
} writer;

static tl_grib_label label_of(const writer *w, int lead, int member)
{
    int64_t step = w->form.source->timestep;
    return (tl_grib_label){.start = w->form.start,
                           .lead = lead * step,
                           .step = step,
                           .member = member,
                           .members = w->form.members};
}

/* `index` is that of its templates. field: [point] */
static void write_field(tl_ctx *ctx, const writer *w, int index, tl_grib_label label, const float *field)
{
    const tl_part *parts = w->form.source->grid->parts;
    const tl_grib_template **of_region = w->messages->templates[TL_REGION];
    const tl_grib_template **of_globe = w->messages->templates[TL_GLOBE];
    if (of_region)
        tl_grib_template_write(ctx, of_region[index], w->draft, label, field);
    if (!of_globe)
        return;

    for (size_t i = 0; i < parts[TL_GLOBE].count; i++)
        w->globe[parts[TL_GLOBE].index[i]] = field[parts[TL_REGION].count + i];
    tl_grib_template_write(ctx, of_globe[index], w->draft, label, w->globe);
}

static void write_lead(tl_ctx *ctx, tl_forecast_file *base, tl_forecast_lead lead)
{
    const writer *w = (writer *)base;
    for (int o = 0; tl_ok(ctx) && o < w->form.variables->n_outputs; o++)
        write_field(ctx, w, o, label_of(w, lead.lead, lead.member),
                    lead.fields + (size_t)o * w->form.source->grid->count);
    if (w->tally)
        tl_tally_add(ctx, w->tally, lead);
}

static void write_probabilities(tl_ctx *ctx, const writer *w)
{
    float *percentages = TL_NEW(ctx, float, w->form.source->grid->count);
    for (int lead = 1; lead <= w->form.steps; lead++) {
        for (int q = 0; q < w->form.quantities.count; q++) {
            const tl_quantity *quantity = &w->form.quantities.items[q];
            for (int t = 0; tl_ok(ctx) && t < quantity->n_thresholds; t++) {
                tl_grib_label label = label_of(w, lead, t);
                label.threshold = quantity->thresholds[t];
                label.thresholds = quantity->n_thresholds;
                tl_tally_read(ctx, w->tally, lead, q, t, percentages);
                write_field(ctx, w, w->form.variables->n_outputs + q, label, percentages);
            }
        }
    }
}

static void publish(tl_ctx *ctx, tl_forecast_file *base)
{
    const writer *w = (writer *)base;
    if (w->tally)
        write_probabilities(ctx, w);
    tl_draft_publish(ctx, w->draft);
}

/* The region's grid is that of its thinned points, and the globe's that of the whole dataset. */
static tl_grib_writer *open_grid(tl_ctx *ctx, const tl_cutout *grid, int p)
{
    const tl_part *part = &grid->parts[p];
    const tl_dataset *dataset = part->dataset;
    tl_scope scope = tl_scope_labelled(ctx, dataset->path);
    tl_places places = {dataset->latitudes, dataset->longitudes, dataset->n_points, dataset->rows,
                        dataset->columns};
    if (p == TL_REGION)
        places = (tl_places){grid->latitudes, grid->longitudes, part->count, part->rows, part->columns};
    tl_grib_writer *opened =
        tl_grib_writer_new(ctx, places, tl_projection_of_dataset(ctx, dataset->attributes));
    tl_scope_merge(ctx, scope);
    return opened;
}

static const tl_grib_template **templates_of(tl_ctx *ctx, const tl_forecast_form *form, int part)
{
    tl_grib_writer *grid = open_grid(ctx, form->source->grid, part);
    int n_outputs = form->variables->n_outputs;
    const tl_grib_template **templates =
        TL_NEW(ctx, const tl_grib_template *, (size_t)n_outputs + (size_t)form->quantities.count);
    if (grid)
        tl_grib_writer_set_style(grid, form->grib);
    for (int o = 0; o < n_outputs; o++)
        templates[o] = tl_grib_template_new(ctx, grid, tl_output(form->variables, o));

    for (int q = 0; form->has_probabilities && q < form->quantities.count; q++) {
        const tl_quantity *quantity = &form->quantities.items[q];
        tl_variable *variable = tl_duplicate(ctx, quantity->parts[0], 1, sizeof *variable);
        variable->name = quantity->name;
        if (quantity->n_thresholds > 0)
            templates[n_outputs + q] = tl_grib_template_new(ctx, grid, variable);
    }
    return templates;
}

const tl_forecast_messages *tl_forecast_messages_new(tl_ctx *ctx, tl_forecast_form form)
{
    if (!tl_ok(ctx))
        return NULL;
    const tl_cutout *grid = form.source->grid;
    tl_forecast_messages *messages = TL_NEW(ctx, tl_forecast_messages, 1);
    if (grid->parts[TL_REGION].dataset)
        messages->templates[TL_REGION] = templates_of(ctx, &form, TL_REGION);
    if (!form.region_only && tl_cutout_forecasts_in(grid, TL_GLOBE))
        messages->templates[TL_GLOBE] = templates_of(ctx, &form, TL_GLOBE);
    return tl_ok(ctx) ? messages : NULL;
}

tl_forecast_file *tl_forecast_grib(tl_ctx *ctx, tl_forecast_form form, const tl_forecast_messages *messages)
{
    size_t global_points = form.source->grid->parts[TL_GLOBE].dataset->n_points;
    tl_path_make_folder(ctx, tl_path_parent(ctx, form.path));
    tl_draft *draft = tl_draft_open(ctx, form.path);

    writer *w = TL_NEW(ctx, writer, 1);
    *w = (writer){.base = {.draft = draft, .write = write_lead, .publish = publish},
                  .form = form,
                  .messages = messages,
                  .draft = draft,
                  .globe = TL_NEW(ctx, float, global_points),
                  .tally = form.has_probabilities ? tl_tally_new(ctx, &form) : NULL};
    for (size_t i = 0; i < global_points; i++)
        w->globe[i] = NAN;
    return tl_ok(ctx) ? &w->base : NULL;
}
