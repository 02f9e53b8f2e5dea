#include "data/forecast_file.h"

#include "base/file.h"

#include <netcdf.h>
#include <string.h>

struct tl_forecast_file {
    const tl_source *source;
    tl_draft *draft;
    int id, *variables; /* id is -1 when closed */
    size_t n_points, shape[3];
    float *field;
};

#define NC(call) (tl_ok(ctx) ? check(ctx, file, call) : (void)0)

static void check(tl_ctx *ctx, const tl_forecast_file *file, int status)
{
    tl_check(ctx, status == NC_NOERR, "cannot write %s: %s", file->draft->path, nc_strerror(status));
}

static void set_text(tl_ctx *ctx, const tl_forecast_file *file, int variable, const char *name,
                     const char *text)
{
    if (*text)
        NC(nc_put_att_text(file->id, variable, name, strlen(text), text));
}

/* Its standard name is its name. */
static void add_coordinate(tl_ctx *ctx, const tl_forecast_file *file, const char *name, const char *units,
                           int rank, const int *dims, const double *values)
{
    int variable = 0;
    NC(nc_def_var(file->id, name, NC_DOUBLE, rank, dims, &variable));
    set_text(ctx, file, variable, "standard_name", name);
    set_text(ctx, file, variable, "units", units);
    if (strstr(units, " since "))
        set_text(ctx, file, variable, "calendar", "proleptic_gregorian");
    NC(nc_put_var_double(file->id, variable, values));
}

static void abandon(void *object)
{
    tl_forecast_file *file = object;
    if (file->id >= 0)
        nc_close(file->id);
}

tl_forecast_file *tl_forecast_file_create(tl_ctx *ctx, const char *path, const tl_source *source,
                                          int64_t start, int steps, bool region_only)
{
    if (!tl_require(ctx, !region_only || source->grid->parts[TL_REGION].dataset,
                    "--region-only: this model has no region; leave the option out"))
        return NULL;
    const tl_part *region = &source->grid->parts[TL_REGION];
    const tl_variables *variables = source->variables;
    tl_forecast_file *file = TL_NEW(ctx, tl_forecast_file, 1);
    size_t n_points = region_only ? region->count : source->grid->count;
    int rank = region_only && region->rows ? 3 : 2, dims[3] = {0};
    *file = (tl_forecast_file){source,
                               tl_draft_name(ctx, path),
                               -1,
                               TL_NEW(ctx, int, (size_t)variables->n_outputs),
                               n_points,
                               {1, rank == 3 ? region->rows : n_points, region->columns},
                               TL_NEW(ctx, float, n_points)};
    tl_own(ctx, file, abandon);
    tl_make_folder(ctx, tl_path_parent(ctx, path));
    /* Absolute, so that netCDF never takes the name for an address. */
    NC(nc_create(tl_path_absolute(ctx, NULL, file->draft->temporary), NC_NETCDF4 | NC_NOCLOBBER, &file->id));
    set_text(ctx, file, NC_GLOBAL, "Conventions", "CF-1.8");
    set_text(ctx, file, NC_GLOBAL, "source", "tlkit " TL_VERSION);
    NC(nc_def_dim(file->id, "time", (size_t)steps, &dims[0]));
    for (int d = 1; d < rank; d++)
        NC(nc_def_dim(file->id, rank == 2 ? "point" : d == 1 ? "y" : "x", file->shape[d], &dims[d]));

    double *times = TL_NEW(ctx, double, (size_t)steps + 1);
    for (int s = 0; s <= steps; s++)
        times[s] = (double)(start + s * source->timestep);
    const char *epoch = "seconds since 1970-01-01 00:00:00";
    add_coordinate(ctx, file, "time", epoch, 1, dims, times + 1);
    add_coordinate(ctx, file, "forecast_reference_time", epoch, 0, dims, times);
    add_coordinate(ctx, file, "latitude", "degrees_north", rank - 1, dims + 1, source->grid->latitudes);
    add_coordinate(ctx, file, "longitude", "degrees_east", rank - 1, dims + 1, source->grid->longitudes);
    for (int v = 0; v < variables->n_outputs; v++) {
        const tl_variable *variable = &variables->items[variables->n_forcings + v];
        NC(nc_def_var(file->id, variable->name, NC_FLOAT, rank, dims, &file->variables[v]));
        NC(nc_def_var_fill(file->id, file->variables[v], NC_FILL, &(float){NAN}));
        set_text(ctx, file, file->variables[v], "units", variable->meaning.units);
        set_text(ctx, file, file->variables[v], "coordinates", "forecast_reference_time latitude longitude");
    }
    return tl_ok(ctx) ? file : NULL;
}

void tl_forecast_file_write(tl_ctx *ctx, tl_forecast_file *file, int step, const float *outputs,
                            const bool *holes)
{
    for (int v = 0; tl_ok(ctx) && v < file->source->variables->n_outputs; v++) {
        const tl_variables *variables = file->source->variables;
        const tl_variable *variable = &variables->items[variables->n_forcings + v];
        bool finite = true;
        for (size_t i = 0; i < file->n_points; i++) {
            file->field[i] =
                (outputs[i * (size_t)variables->n_outputs + (size_t)v] - variable->add) / variable->mul;
            finite &= isfinite(file->field[i]) != 0;
            if (holes[i * (size_t)variables->n_outputs + (size_t)v])
                file->field[i] = NAN;
        }
        tl_check(ctx, finite,
                 "the forecast of %s is not finite at step %d; the model is unstable there, so ask for fewer "
                 "steps",
                 variable->name, step);
        NC(nc_put_vara_float(file->id, file->variables[v], (size_t[]){(size_t)step - 1, 0, 0}, file->shape,
                             file->field));
    }
}

void tl_forecast_file_publish(tl_ctx *ctx, tl_forecast_file *file)
{
    if (!tl_ok(ctx))
        return;
    NC(nc_close(file->id));
    file->id = -1;
    tl_draft_publish(ctx, file->draft);
}
