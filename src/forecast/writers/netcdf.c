/* A forecast as CF netCDF. Declared in writer.h. */
#include "forecast/writers/writer.h"

#include "base/date.h"
#include "forecast/writers/netcdf_mapping.h"
#include "forecast/writers/netcdf_stations.h"
#include "forecast/writers/netcdf_terms.h"
#include "forecast/writers/products.h"

typedef struct {
    tl_forecast_file base;
    tl_forecast_form form;
    tl_members_file out;
} writer;

static void write_lead(tl_ctx *ctx, tl_forecast_file *base, tl_forecast_lead lead)
{
    const writer *w = (writer *)base;
    /* A file without members has space where the member would be, and that member is 0. */
    const size_t corner[] = {(size_t)lead.lead - 1, (size_t)lead.member, 0, 0};
    size_t points = w->form.sites ? w->form.sites->count : w->form.source->grid->count;
    for (int o = 0; o < w->form.variables->n_outputs; o++) {
        const float *field = lead.fields + (size_t)o * points;
        TL_NC(w->out.file,
              nc_put_vara_float(w->out.file->id, w->out.fields[o].id, corner, w->out.shape, field));
    }
}

static void publish(tl_ctx *ctx, tl_forecast_file *base)
{
    const writer *w = (writer *)base;
    if (w->form.members > 1)
        tl_products_add(ctx, &w->out, &w->form);
    if (w->form.format == TL_AS_ZARR)
        tl_netcdf_publish_as_zarr(ctx, w->out.file);
    else
        tl_netcdf_publish(ctx, w->out.file);
}

static const double *times_of(tl_ctx *ctx, const tl_forecast_form *form)
{
    double *times = TL_NEW(ctx, double, (size_t)form->steps);
    for (int s = 0; s < form->steps; s++)
        times[s] = (double)(form->start + (s + 1) * form->source->timestep);
    return times;
}

/* `find` looks for a variable or for a dimension. */
static bool has(const tl_netcdf *file, int (*find)(int, const char *, int *), const char *name, int *id)
{
    tl_netcdf_lock();
    bool found = find(file->id, name, id) == NC_NOERR;
    tl_netcdf_unlock();
    return found;
}

/* A coordinate of the valid times. With a period, its cells are that long and end at those times. */
static int add_time(tl_ctx *ctx, const writer *w, const char *name, int64_t period)
{
    const tl_netcdf *file = w->out.file;
    const double *times = times_of(ctx, &w->form);
    int dimensions[] = {w->out.dimensions[0], 0};
    int id =
        tl_netcdf_coordinate(ctx, file, (tl_netcdf_variable){name, "time", TL_EPOCH, 1, dimensions}, times);
    if (period == 0)
        return id;

    double (*bounds)[2] = tl_alloc(ctx, (size_t)w->form.steps, sizeof *bounds);
    for (int s = 0; s < w->form.steps; s++) {
        bounds[s][0] = times[s] - (double)period;
        bounds[s][1] = times[s];
    }
    if (!has(file, nc_inq_dimid, "bnds", &dimensions[1]))
        dimensions[1] = tl_netcdf_dimension(ctx, file, "bnds", 2);
    const char *bounds_name = tl_format(ctx, "%s_bnds", name);
    tl_netcdf_coordinate(ctx, file, (tl_netcdf_variable){bounds_name, "", "", 2, dimensions}, *bounds);
    tl_netcdf_text(ctx, file, id, "bounds", bounds_name);
    return id;
}

/* The period of all outputs that have one; 0 if none has, or if they differ. */
static int64_t common_period(const tl_variables *variables)
{
    int64_t common = 0;
    for (int o = 0; o < variables->n_outputs; o++) {
        int64_t period = tl_output(variables, o)->meaning.period;
        if (period > 0 && common > 0 && period != common)
            return 0;
        common = TL_MAX(common, period);
    }
    return common;
}

/* Gives all fields one more dimension, of which one write fills `written` entries. Returns where its id is.
 */
static const int *append_dimension(tl_members_file *out, int dimension, size_t written)
{
    out->shape[out->rank] = written;
    out->dimensions[out->rank] = dimension;
    out->rank++;
    return &out->dimensions[out->rank - 1];
}

static void add_times(tl_ctx *ctx, writer *w, tl_forecast_form form)
{
    append_dimension(&w->out, tl_netcdf_records(ctx, w->out.file, "time", (size_t)form.steps), 1);
    tl_netcdf_text(ctx, w->out.file, add_time(ctx, w, "time", common_period(form.variables)), "axis", "T");

    double *hours = TL_NEW(ctx, double, (size_t)form.steps);
    for (int s = 0; s < form.steps; s++)
        hours[s] = (double)((s + 1) * form.source->timestep) / 3600;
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

    const int *dimension =
        append_dimension(out, tl_netcdf_dimension(ctx, out->file, "member", (size_t)members), 1);
    int id = tl_netcdf_coordinate(ctx, out->file,
                                  (tl_netcdf_variable){"member", "realization", "1", 1, dimension}, numbers);
    tl_netcdf_text(ctx, out->file, id, "comment",
                   "Member 0 is the control, which starts from the unperturbed analysis.");
}

static const int *add_space(tl_ctx *ctx, tl_members_file *out, const char *name, size_t size)
{
    return append_dimension(out, tl_netcdf_dimension(ctx, out->file, name, size), size);
}

static void add_places(tl_ctx *ctx, writer *w, tl_forecast_form form)
{
    const tl_cutout *grid = form.source->grid;
    const tl_part *region = &grid->parts[TL_REGION];
    bool is_grid = form.region_only && region->rows > 0;
    const int *dimensions;
    if (is_grid) {
        dimensions = add_space(ctx, &w->out, "y", region->rows);
        add_space(ctx, &w->out, "x", region->columns);
    } else {
        dimensions = add_space(ctx, &w->out, "point", form.region_only ? region->count : grid->count);
    }

    int rank = is_grid ? 2 : 1;
    tl_netcdf_coordinate(ctx, w->out.file,
                         (tl_netcdf_variable){"latitude", "latitude", "degrees_north", rank, dimensions},
                         grid->latitudes);
    tl_netcdf_coordinate(ctx, w->out.file,
                         (tl_netcdf_variable){"longitude", "longitude", "degrees_east", rank, dimensions},
                         grid->longitudes);

    tl_places places = {grid->latitudes, grid->longitudes, region->count, region->rows, region->columns};
    tl_netcdf_add_mapping(ctx, w->out.file, is_grid ? places : (tl_places){0},
                          is_grid ? region->dataset->attributes : NULL, dimensions);
}

/* Returns the name of the level's scalar coordinate, which variables share. */
static const char *add_level(tl_ctx *ctx, const tl_netcdf *file, tl_level level)
{
    static const struct {
        const char *name, *standard_name, *units, *positive;
    } kinds[] = {[TL_PRESSURE_LEVEL] = {"pressure", "air_pressure", "hPa", .positive = "down"},
                 [TL_HEIGHT_LEVEL] = {"height", "height", "m", .positive = "up"},
                 /* Models number their levels in either direction. */
                 [TL_MODEL_LEVEL] = {"model_level", "model_level_number", "1", .positive = ""}};
    const char *name = tl_format(ctx, "%s_%g", kinds[level.kind].name, level.value);
    int id;
    if (has(file, nc_inq_varid, name, &id))
        return name;

    tl_netcdf_variable coordinate = {name, kinds[level.kind].standard_name, kinds[level.kind].units, 0, NULL};
    id = tl_netcdf_coordinate(ctx, file, coordinate, &level.value);
    tl_netcdf_text(ctx, file, id, "positive", kinds[level.kind].positive);
    return name;
}

/* The bounds of `time` hold for all variables, so where periods differ, each has a time of its own. Returns
 * its name. */
static const char *add_period(tl_ctx *ctx, const writer *w, int64_t period)
{
    const char *name = period % 3600 == 0 ? tl_format(ctx, "time_%lldh", (long long)period / 3600)
                                          : tl_format(ctx, "time_%llds", (long long)period);
    int id;
    if (!has(w->out.file, nc_inq_varid, name, &id))
        add_time(ctx, w, name, period);
    return name;
}

static tl_member_field add_output(tl_ctx *ctx, const writer *w, const tl_variable *variable)
{
    const tl_netcdf *file = w->out.file;
    tl_cf_terms terms = tl_cf_terms_of(ctx, variable);
    int64_t period = variable->meaning.period;
    tl_member_field field = {.units = terms.units,
                             .coordinates = "forecast_reference_time forecast_period latitude longitude",
                             .cell_methods = *terms.method ? tl_format(ctx, "time: %s", terms.method) : ""};
    if (w->form.sites)
        field.coordinates = tl_format(ctx, "%s " TL_NETCDF_STATION_COORDINATES, field.coordinates);
    if (terms.level.kind != TL_SINGLE_LEVEL)
        field.coordinates = tl_format(ctx, "%s %s", field.coordinates, add_level(ctx, file, terms.level));
    if (period > 0 && period != common_period(w->form.variables))
        field.coordinates = tl_format(ctx, "%s %s", field.coordinates, add_period(ctx, w, period));
    if (period > 0 && *terms.method)
        field.cell_methods =
            tl_format(ctx, "%s (over the preceding %g hours)", field.cell_methods, (double)period / 3600);

    int rank_of_space = w->out.rank - (w->form.members > 0 ? 2 : 1);
    field.id = tl_netcdf_field(ctx, file,
                               (tl_netcdf_variable){variable->name, terms.standard_name, terms.units,
                                                    w->out.rank, w->out.dimensions},
                               rank_of_space, field.coordinates);
    tl_netcdf_text(ctx, file, field.id, "long_name", terms.long_name);
    tl_netcdf_text(ctx, file, field.id, "cell_methods", field.cell_methods);
    tl_netcdf_text(ctx, file, field.id, "grid_mapping", TL_NETCDF_MAPPING);
    /* CF allows only units that UDUNITS-2 knows. */
    tl_netcdf_text(ctx, file, field.id, "original_units", *terms.units ? "" : variable->meaning.units);
    return field;
}

tl_forecast_file *tl_forecast_netcdf(tl_ctx *ctx, tl_forecast_form form)
{
    const char *title = tl_format(ctx, "Forecast from %s", tl_date_label(form.start).text);
    writer *w = TL_NEW(ctx, writer, 1);
    *w = (writer){.base = {.write = write_lead, .publish = publish},
                  .form = form,
                  .out = {.file = tl_netcdf_create(ctx, form.path, title),
                          .fields = TL_NEW(ctx, tl_member_field, (size_t)form.variables->n_outputs)}};
    w->base.draft = w->out.file->draft;

    tl_netcdf_attributes(ctx, w->out.file, NC_GLOBAL, form.provenance);
    add_times(ctx, w, form);
    if (form.members > 0)
        add_members(ctx, &w->out, form.members);
    if (form.sites)
        tl_netcdf_add_stations(ctx, w->out.file, form.sites,
                               add_space(ctx, &w->out, "station", form.sites->count));
    else
        add_places(ctx, w, form);

    for (int o = 0; tl_ok(ctx) && o < form.variables->n_outputs; o++)
        w->out.fields[o] = add_output(ctx, w, tl_output(form.variables, o));
    return tl_ok(ctx) ? &w->base : NULL;
}
