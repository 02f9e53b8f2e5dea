/* A forecast as GRIB2. Declared in writer.h. */
#include "forecast/writer.h"

#include "forecast/grib_message.h"

typedef struct {
    tl_forecast_file base;
    tl_draft *draft;
    tl_grib_writer *grids[TL_PARTS]; /* NULL for a part that is not written */
    float *field;                    /* [the model's point] */
    float *globe;                    /* [point of the global dataset], with NaN where the region is cut out */
    int members;
    const tl_variables *variables;
} writer;

static void write_lead(tl_ctx *ctx, tl_forecast_file *base, const tl_outputs *outputs)
{
    const writer *w = (writer *)base;
    const tl_source *source = outputs->source;
    const tl_part *parts = source->grid->parts;
    for (int o = 0; tl_ok(ctx) && o < source->variables->n_outputs; o++) {
        tl_grib_label label = {.variable = tl_output(w->variables, o),
                               .start = outputs->start,
                               .lead = outputs->lead * source->timestep,
                               .step = source->timestep,
                               .member = outputs->member,
                               .members = w->members};
        tl_outputs_field(ctx, outputs, o, w->field);
        if (w->grids[TL_REGION])
            tl_grib_writer_write(ctx, w->grids[TL_REGION], w->draft, label, w->field);
        if (!w->grids[TL_GLOBE])
            continue;
        for (size_t i = 0; i < parts[TL_GLOBE].count; i++)
            w->globe[parts[TL_GLOBE].index[i]] = w->field[parts[TL_REGION].count + i];
        tl_grib_writer_write(ctx, w->grids[TL_GLOBE], w->draft, label, w->globe);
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

tl_forecast_file *tl_forecast_grib(tl_ctx *ctx, tl_forecast_form form)
{
    const tl_cutout *grid = form.source->grid;
    size_t global_points = grid->parts[TL_GLOBE].dataset->n_points;
    writer *w = TL_NEW(ctx, writer, 1);
    *w = (writer){.base = {.write = write_lead, .publish = publish},
                  .field = TL_NEW(ctx, float, grid->count),
                  .globe = TL_NEW(ctx, float, global_points),
                  .members = form.members,
                  .variables = form.variables};
    for (size_t i = 0; i < global_points; i++)
        w->globe[i] = NAN;

    for (int o = 0; o < form.variables->n_outputs; o++)
        tl_grib_writer_check(ctx, tl_output(form.variables, o));
    if (grid->parts[TL_REGION].dataset)
        w->grids[TL_REGION] = open_grid(ctx, grid, TL_REGION);
    if (!form.region_only && tl_cutout_forecasts_in(grid, TL_GLOBE))
        w->grids[TL_GLOBE] = open_grid(ctx, grid, TL_GLOBE);

    tl_path_make_folder(ctx, tl_path_parent(ctx, form.path));
    w->draft = tl_draft_open(ctx, form.path);
    return tl_ok(ctx) ? &w->base : NULL;
}
