#include "formats/netcdf_write.h"

#include "formats/marks.h"
#include "formats/netcdf_seal.h"
#include "formats/zarr_copy.h"

#include <errno.h>
#include <math.h>
#include <string.h>

void tl_netcdf_begin(void)
{
    tl_netcdf_lock();
    errno = 0;
}

void tl_netcdf_done(tl_ctx *ctx, const tl_netcdf *file, int status)
{
    int cause = errno;
    tl_netcdf_unlock();
    if (status == NC_NOERR)
        return;

    /* netCDF says "Permission denied" whenever HDF5 cannot create a file, and "HDF error" of what follows. */
    bool no_room = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
    tl_fail(ctx, "cannot write %s: %s", file->draft->path,
            no_room ? strerror(cause) : tl_draft_obstacle(file->draft, nc_strerror(status)));
}

static void abandon(void *object)
{
    const tl_netcdf *file = object;
    tl_netcdf_lock();
    if (file->id >= 0)
        nc_close(file->id);
    tl_netcdf_unlock();
}

tl_netcdf *tl_netcdf_create(tl_ctx *ctx, const char *path, const char *title)
{
    tl_netcdf *file = TL_NEW(ctx, tl_netcdf, 1);
    *file = (tl_netcdf){.draft = tl_draft_name(ctx, path), .id = -1};
    tl_own(ctx, file, abandon);
    tl_path_make_folder(ctx, tl_path_parent(ctx, path));

    /* The path is absolute, so that netCDF never takes it for a URL. */
    TL_NC(file,
          nc_create(tl_path_resolve(ctx, file->draft->temporary), NC_NETCDF4 | NC_NOCLOBBER, &file->id));

    tl_netcdf_text(ctx, file, NC_GLOBAL, "Conventions", "CF-1.8");
    tl_netcdf_text(ctx, file, NC_GLOBAL, "source", TL_MARK_SOURCE " " TL_VERSION);
    tl_netcdf_text(ctx, file, NC_GLOBAL, "title", title);
    /* The history leaves out the time of writing, so that the same command gives the same file. */
    tl_netcdf_text(ctx, file, NC_GLOBAL, "history", "Written by tlkit " TL_VERSION);
    return file;
}

int tl_netcdf_dimension(tl_ctx *ctx, const tl_netcdf *file, const char *name, size_t length)
{
    int dimension = 0;
    TL_NC(file, nc_def_dim(file->id, name, length, &dimension));
    return dimension;
}

int tl_netcdf_records(tl_ctx *ctx, tl_netcdf *file, const char *name, size_t length)
{
    file->records = length;
    return tl_netcdf_dimension(ctx, file, name, NC_UNLIMITED);
}

void tl_netcdf_text(tl_ctx *ctx, const tl_netcdf *file, int variable, const char *name, const char *text)
{
    if (*text)
        TL_NC(file, nc_put_att_text(file->id, variable, name, strlen(text), text));
}

/* A lone integer is stored as an int. Any other number, and a list of numbers, is stored as doubles. */
static void put_numbers(tl_ctx *ctx, const tl_netcdf *file, int variable, const char *name,
                        const json_t *value)
{
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    double *numbers = TL_NEW(ctx, double, count);
    for (size_t i = 0; i < count; i++)
        numbers[i] = json_number_value(json_is_array(value) ? json_array_get(value, i) : value);

    nc_type type = json_is_integer(value) ? NC_INT : NC_DOUBLE;
    TL_NC(file, nc_put_att_double(file->id, variable, name, type, count, numbers));
}

void tl_netcdf_attributes(tl_ctx *ctx, const tl_netcdf *file, int variable, const json_t *attributes)
{
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)attributes, name, value) {
        if (json_is_string(value))
            tl_netcdf_text(ctx, file, variable, name, json_string_value(value));
        else if (json_is_number(value) || json_is_array(value))
            put_numbers(ctx, file, variable, name, value);
    }
}

static int define(tl_ctx *ctx, const tl_netcdf *file, tl_netcdf_variable variable, nc_type type)
{
    int id = 0;
    tl_scope scope = tl_scope_labelled(ctx, variable.name);
    TL_NC(file, nc_def_var(file->id, variable.name, type, variable.rank, variable.dimensions, &id));
    tl_scope_close(ctx, scope);
    tl_netcdf_text(ctx, file, id, "standard_name", variable.standard_name);
    tl_netcdf_text(ctx, file, id, "units", variable.units);
    return id;
}

static void find_shape(tl_ctx *ctx, const tl_netcdf *file, tl_netcdf_variable variable, size_t *shape)
{
    int unlimited = -1;
    TL_NC(file, nc_inq_unlimdim(file->id, &unlimited));
    for (int d = 0; d < variable.rank; d++) {
        shape[d] = file->records;
        if (variable.dimensions[d] != unlimited)
            TL_NC(file, nc_inq_dimlen(file->id, variable.dimensions[d], &shape[d]));
    }
}

int tl_netcdf_coordinate(tl_ctx *ctx, const tl_netcdf *file, tl_netcdf_variable variable,
                         const double *values)
{
    int id = define(ctx, file, variable, NC_DOUBLE);
    if (strstr(variable.units, " since "))
        tl_netcdf_text(ctx, file, id, "calendar", "proleptic_gregorian");

    size_t start[TL_NETCDF_RANK] = {0}, shape[TL_NETCDF_RANK] = {0};
    find_shape(ctx, file, variable, shape);
    TL_NC(file, nc_put_vara_double(file->id, id, start, shape, values));
    return id;
}

int tl_netcdf_field(tl_ctx *ctx, const tl_netcdf *file, tl_netcdf_variable variable, int spatial,
                    const char *coordinates)
{
    int id = define(ctx, file, variable, NC_FLOAT);
    TL_NC(file, nc_def_var_fill(file->id, id, NC_FILL, &(float){NAN}));
    tl_netcdf_text(ctx, file, id, "coordinates", coordinates);

    size_t chunk[TL_NETCDF_RANK] = {0};
    find_shape(ctx, file, variable, chunk);
    for (int d = 0; d < variable.rank - spatial; d++)
        chunk[d] = 1;
    TL_NC(file, nc_def_var_chunking(file->id, id, NC_CHUNKED, chunk));
    /* Each value is written once, so a cache would only hold memory. */
    TL_NC(file, nc_set_var_chunk_cache(file->id, id, 1, 1, 1));
    return id;
}

void tl_netcdf_publish(tl_ctx *ctx, tl_netcdf *file)
{
    if (!tl_ok(ctx))
        return;
    tl_netcdf_text(ctx, file, NC_GLOBAL, TL_NETCDF_SEAL, tl_netcdf_seal(ctx, file->id));
    TL_NC(file, nc_close(file->id));
    file->id = -1;
    tl_draft_publish(ctx, file->draft);
}

void tl_netcdf_publish_as_zarr(tl_ctx *ctx, tl_netcdf *file)
{
    if (!tl_ok(ctx))
        return;
    TL_NC(file, nc_close(file->id));
    file->id = -1;

    tl_scope scope = tl_scope_labelled(ctx, file->draft->path);
    tl_draft *group = tl_draft_name(ctx, file->draft->path);
    tl_store *store = tl_ok(ctx) ? tl_netcdf_open(ctx, file->draft->temporary) : NULL;
    if (store)
        tl_zarr_copy(ctx, store, group->temporary);
    tl_draft_publish_over(ctx, group);
    tl_scope_close(ctx, scope);
}
