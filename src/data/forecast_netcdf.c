/* Declared in forecast_file.h. */
#include "data/forecast_file.h"

#include "data/products.h"

typedef struct {
    tl_forecast_file base;
    tl_forecast_form form;
    tl_members_file out;
    float *field;
} writer;

static void write_lead(tl_ctx *ctx, tl_forecast_file *base, const tl_outputs *outputs)
{
    const writer *w = (writer *)base;
    for (int o = 0; tl_ok(ctx) && o < outputs->source->variables->n_outputs; o++) {
        tl_outputs_field(ctx, outputs, o, w->field);
        TL_NC(w->out.file,
              nc_put_vara_float(w->out.file->id, w->out.variables[o],
                                (size_t[]){(size_t)outputs->lead - 1, (size_t)outputs->member, 0, 0},
                                w->out.shape, w->field));
    }
}

static void publish(tl_ctx *ctx, tl_forecast_file *base)
{
    const writer *w = (writer *)base;
    if (w->form.members > 1)
        tl_add_products(ctx, &w->out, &w->form);
    tl_netcdf_publish(ctx, w->out.file);
}

static void add_times(tl_ctx *ctx, writer *w, tl_forecast_form form)
{
    double *times = TL_NEW(ctx, double, (size_t)form.steps),
           *hours = TL_NEW(ctx, double, (size_t)form.steps);
    for (int s = 0; s < form.steps; s++) {
        times[s] = (double)(form.start + (s + 1) * form.source->timestep);
        hours[s] = (times[s] - (double)form.start) / 3600;
    }
    w->out.shape[w->out.rank] = 1;
    w->out.dimensions[w->out.rank++] = tl_netcdf_dimension(ctx, w->out.file, "time", (size_t)form.steps);
    tl_netcdf_coordinate(ctx, w->out.file,
                         (tl_netcdf_variable){"time", "time", TL_EPOCH, 1, w->out.dimensions}, times);
    tl_netcdf_coordinate(
        ctx, w->out.file,
        (tl_netcdf_variable){"forecast_period", "forecast_period", "hours", 1, w->out.dimensions}, hours);
    tl_netcdf_coordinate(
        ctx, w->out.file,
        (tl_netcdf_variable){"forecast_reference_time", "forecast_reference_time", TL_EPOCH, 0, NULL},
        &(double){(double)form.start});
}

static void add_members(tl_ctx *ctx, tl_members_file *out, int members)
{
    double *numbers = TL_NEW(ctx, double, (size_t)members);
    for (int m = 0; m < members; m++)
        numbers[m] = m;
    out->shape[out->rank] = 1;
    out->dimensions[out->rank] = tl_netcdf_dimension(ctx, out->file, "member", (size_t)members);
    int id = tl_netcdf_coordinate(
        ctx, out->file, (tl_netcdf_variable){"member", "realization", "1", 1, out->dimensions + out->rank++},
        numbers);
    tl_netcdf_text(ctx, out->file, id, "comment",
                   "Member 0 is the control, which starts from the unperturbed analysis.");
}

static void add_places(tl_ctx *ctx, writer *w, tl_forecast_form form)
{
    const tl_grid *grid = form.source->grid;
    const tl_part *region = &grid->parts[TL_REGION];
    int rank = form.region_only && region->rows ? 2 : 1;
    const int *dimensions = w->out.dimensions + w->out.rank;
    for (int d = 0; d < rank; d++, w->out.rank++) {
        w->out.shape[w->out.rank] = rank == 2          ? (d ? region->columns : region->rows)
                                    : form.region_only ? region->count
                                                       : grid->count;
        w->out.dimensions[w->out.rank] = tl_netcdf_dimension(ctx, w->out.file,
                                                             rank == 1 ? "point"
                                                             : d       ? "x"
                                                                       : "y",
                                                             w->out.shape[w->out.rank]);
    }
    tl_netcdf_coordinate(ctx, w->out.file,
                         (tl_netcdf_variable){"latitude", "latitude", "degrees_north", rank, dimensions},
                         grid->latitudes);
    tl_netcdf_coordinate(ctx, w->out.file,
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
                  form,
                  {tl_netcdf_create(ctx, form.path), TL_NEW(ctx, int, (size_t)variables->n_outputs),
                   .coordinates = "forecast_reference_time forecast_period latitude longitude"},
                  .field = TL_NEW(ctx, float, form.source->grid->count)};
    add_times(ctx, w, form);
    if (form.members > 0)
        add_members(ctx, &w->out, form.members);
    add_places(ctx, w, form);
    for (int o = 0; o < variables->n_outputs; o++) {
        const tl_variable *variable = tl_output(variables, o);
        w->out.variables[o] = tl_netcdf_field(
            ctx, w->out.file,
            (tl_netcdf_variable){variable->name, "", variable->meaning.units, w->out.rank, w->out.dimensions},
            w->out.coordinates);
        tl_netcdf_text(ctx, w->out.file, w->out.variables[o], "cell_methods",
                       cell_methods(ctx, variable, form.source->timestep));
    }
    return tl_ok(ctx) ? &w->base : NULL;
}
