/* Declared in writer.h. */
#include "forecast/writer.h"

#include "forecast/grib_message.h"

typedef struct {
    tl_forecast_file base;
    tl_draft *draft;
    tl_grib_writer *grids[TL_PARTS]; /* NULL for a part that is not written */
    float *field, *globe;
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

tl_forecast_file *tl_forecast_grib(tl_ctx *ctx, tl_forecast_form form)
{
    const tl_cutout *grid = form.source->grid;
    const tl_part *region = &grid->parts[TL_REGION];
    const tl_dataset *global = grid->parts[TL_GLOBE].dataset;
    writer *w = TL_NEW(ctx, writer, 1);
    *w = (writer){{write_lead, publish},
                  .field = TL_NEW(ctx, float, grid->count),
                  .globe = TL_NEW(ctx, float, global->n_points),
                  .members = form.members,
                  .variables = form.variables};
    for (int o = 0; o < form.variables->n_outputs; o++)
        tl_grib_writer_check(ctx, tl_output(form.variables, o));
    for (int p = region->dataset ? TL_REGION : TL_GLOBE; p < (form.region_only ? TL_GLOBE : TL_PARTS); p++) {
        tl_scope scope = tl_scope_labelled(ctx, grid->parts[p].dataset->path);
        w->grids[p] = p == TL_REGION ? tl_grib_writer_new(ctx, grid->latitudes, grid->longitudes,
                                                          region->count, region->rows, region->columns)
                                     : tl_grib_writer_new(ctx, global->latitudes, global->longitudes,
                                                          global->n_points, global->rows, global->columns);
        tl_scope_merge(ctx, scope);
    }
    for (size_t i = 0; i < global->n_points; i++)
        w->globe[i] = NAN;
    tl_make_folder(ctx, tl_path_parent(ctx, form.path));
    w->draft = tl_draft_open(ctx, form.path);
    return tl_ok(ctx) ? &w->base : NULL;
}
