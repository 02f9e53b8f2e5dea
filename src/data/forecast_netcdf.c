/* Declared in forecast_file.h. */
#include "data/forecast_file.h"

#include "data/netcdf_out.h"

typedef struct {
    tl_forecast_file base;
    tl_netcdf *file;
    int *variables; /* [output] */
    int rank, dimensions[3];
    size_t shape[3]; /* of one field */
    float *field;
} writer;

static void write_lead(tl_ctx *ctx, tl_forecast_file *base, const tl_outputs *outputs)
{
    const writer *w = (writer *)base;
    for (int o = 0; tl_ok(ctx) && o < outputs->source->variables->n_outputs; o++) {
        tl_outputs_field(ctx, outputs, o, w->field);
        TL_NC(w->file, nc_put_vara_float(w->file->id, w->variables[o],
                                         (size_t[]){(size_t)outputs->lead - 1, 0, 0}, w->shape, w->field));
    }
}

static void publish(tl_ctx *ctx, tl_forecast_file *base)
{
    tl_netcdf_publish(ctx, ((writer *)base)->file);
}

static void add_times(tl_ctx *ctx, writer *w, tl_forecast_form form)
{
    double *times = TL_NEW(ctx, double, (size_t)form.steps),
           *hours = TL_NEW(ctx, double, (size_t)form.steps);
    for (int s = 0; s < form.steps; s++) {
        times[s] = (double)(form.start + (s + 1) * form.source->timestep);
        hours[s] = (times[s] - (double)form.start) / 3600;
    }
    w->shape[w->rank] = 1;
    w->dimensions[w->rank++] = tl_netcdf_dimension(ctx, w->file, "time", (size_t)form.steps);
    tl_netcdf_coordinate(ctx, w->file, (tl_netcdf_variable){"time", "time", TL_EPOCH, 1, w->dimensions},
                         times);
    tl_netcdf_coordinate(
        ctx, w->file, (tl_netcdf_variable){"forecast_period", "forecast_period", "hours", 1, w->dimensions},
        hours);
    tl_netcdf_coordinate(
        ctx, w->file,
        (tl_netcdf_variable){"forecast_reference_time", "forecast_reference_time", TL_EPOCH, 0, NULL},
        &(double){(double)form.start});
}

static void add_places(tl_ctx *ctx, writer *w, tl_forecast_form form)
{
    const tl_grid *grid = form.source->grid;
    const tl_part *region = &grid->parts[TL_REGION];
    int rank = form.region_only && region->rows ? 2 : 1;
    const int *dimensions = w->dimensions + w->rank;
    for (int d = 0; d < rank; d++, w->rank++) {
        w->shape[w->rank] = rank == 2          ? (d ? region->columns : region->rows)
                            : form.region_only ? region->count
                                               : grid->count;
        w->dimensions[w->rank] = tl_netcdf_dimension(ctx, w->file,
                                                     rank == 1 ? "point"
                                                     : d       ? "x"
                                                               : "y",
                                                     w->shape[w->rank]);
    }
    tl_netcdf_coordinate(ctx, w->file,
                         (tl_netcdf_variable){"latitude", "latitude", "degrees_north", rank, dimensions},
                         grid->latitudes);
    tl_netcdf_coordinate(ctx, w->file,
                         (tl_netcdf_variable){"longitude", "longitude", "degrees_east", rank, dimensions},
                         grid->longitudes);
}

static const char *cell_methods(tl_ctx *ctx, const tl_variable *variable, int64_t timestep)
{
    static const char *const methods[] = {"sum", "mean", "maximum", "minimum"};
    if (!tl_has_period(variable->name, variable->meaning) || variable->meaning.process == TL_OTHER_PROCESS)
        return "";
    return tl_format(ctx, "time: %s (comment: over the preceding %g hours)",
                     methods[variable->meaning.process],
                     (double)(variable->meaning.period > 0 ? variable->meaning.period : timestep) / 3600);
}

tl_forecast_file *tl_forecast_netcdf(tl_ctx *ctx, tl_forecast_form form)
{
    const tl_variables *variables = form.source->variables;
    writer *w = TL_NEW(ctx, writer, 1);
    *w = (writer){{write_lead, publish},
                  tl_netcdf_create(ctx, form.path),
                  TL_NEW(ctx, int, (size_t)variables->n_outputs),
                  .field = TL_NEW(ctx, float, form.source->grid->count)};
    add_times(ctx, w, form);
    add_places(ctx, w, form);
    for (int o = 0; o < variables->n_outputs; o++) {
        const tl_variable *variable = tl_output(variables, o);
        w->variables[o] = tl_netcdf_field(
            ctx, w->file,
            (tl_netcdf_variable){variable->name, "", variable->meaning.units, w->rank, w->dimensions},
            "forecast_reference_time forecast_period latitude longitude");
        tl_netcdf_text(ctx, w->file, w->variables[o], "cell_methods",
                       cell_methods(ctx, variable, form.source->timestep));
    }
    return tl_ok(ctx) ? &w->base : NULL;
}
