/* A forecast as GRIB2. Declared in writer.h. */
#include "forecast/writers/writer.h"

#include "forecast/writers/grib_message.h"

struct tl_forecast_messages {
    const tl_grib_template **templates[TL_PARTS]; /* [output]; NULL for a part that is not written */
};

typedef struct {
    tl_forecast_file base;
    tl_forecast_form form;
    const tl_forecast_messages *messages;
    tl_draft *draft;
    float *globe; /* [point of the global dataset], with NaN where the region is cut out */
} writer;

static void write_lead(tl_ctx *ctx, tl_forecast_file *base, tl_forecast_lead lead)
{
    const writer *w = (writer *)base;
    const tl_source *source = w->form.source;
    const tl_part *parts = source->grid->parts;
    const tl_grib_template **of_region = w->messages->templates[TL_REGION];
    const tl_grib_template **of_globe = w->messages->templates[TL_GLOBE];
    tl_grib_label label = {.start = w->form.start,
                           .lead = lead.lead * source->timestep,
                           .step = source->timestep,
                           .member = lead.member,
                           .members = w->form.members};

    for (int o = 0; tl_ok(ctx) && o < w->form.variables->n_outputs; o++) {
        const float *field = lead.fields + (size_t)o * source->grid->count;
        if (of_region)
            tl_grib_template_write(ctx, of_region[o], w->draft, label, field);
        if (!of_globe)
            continue;
        for (size_t i = 0; i < parts[TL_GLOBE].count; i++)
            w->globe[parts[TL_GLOBE].index[i]] = field[parts[TL_REGION].count + i];
        tl_grib_template_write(ctx, of_globe[o], w->draft, label, w->globe);
    }
}

static void publish(tl_ctx *ctx, tl_forecast_file *base)
{
    tl_draft_publish(ctx, ((writer *)base)->draft);
}

/* The region's grid is that of its thinned points, and the globe's that of the whole dataset. */
static tl_grib_writer *open_grid(tl_ctx *ctx, const tl_cutout *grid, int p)
{
    const tl_part *part = &grid->parts[p];
    const tl_dataset *dataset = part->dataset;
    tl_scope scope = tl_scope_labelled(ctx, dataset->path);
    tl_grib_writer *opened;
    if (p == TL_REGION)
        opened = tl_grib_writer_new(ctx, grid->latitudes, grid->longitudes, part->count, part->rows,
                                    part->columns);
    else
        opened = tl_grib_writer_new(ctx, dataset->latitudes, dataset->longitudes, dataset->n_points,
                                    dataset->rows, dataset->columns);
    tl_scope_merge(ctx, scope);
    return opened;
}

static const tl_grib_template **templates_of(tl_ctx *ctx, const tl_forecast_form *form, int part)
{
    tl_grib_writer *grid = open_grid(ctx, form->source->grid, part);
    const tl_grib_template **templates =
        TL_NEW(ctx, const tl_grib_template *, (size_t)form->variables->n_outputs);
    for (int o = 0; o < form->variables->n_outputs; o++)
        templates[o] = tl_grib_template_new(ctx, grid, tl_output(form->variables, o));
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
                  .globe = TL_NEW(ctx, float, global_points)};
    for (size_t i = 0; i < global_points; i++)
        w->globe[i] = NAN;
    return tl_ok(ctx) ? &w->base : NULL;
}
