#include "forecast/writers/netcdf_stations.h"

#include "forecast/writers/netcdf_mapping.h"

#include <string.h>

static void add_names(tl_ctx *ctx, const tl_netcdf *file, const tl_sites *sites, int dimension)
{
    size_t width = 1;
    for (size_t s = 0; s < sites->count; s++)
        width = TL_MAX(width, strlen(sites->items[s].name));
    char *names = TL_NEW(ctx, char, sites->count * width);
    for (size_t s = 0; s < sites->count; s++)
        memcpy(names + s * width, sites->items[s].name, strlen(sites->items[s].name));

    int dimensions[] = {dimension, tl_netcdf_dimension(ctx, file, "name_length", width)}, id = 0;
    TL_NC(file, nc_def_var(file->id, "station_name", NC_CHAR, 2, dimensions, &id));
    tl_netcdf_text(ctx, file, id, "long_name", "station");
    tl_netcdf_text(ctx, file, id, "cf_role", "timeseries_id");
    tl_netcdf_text(ctx, file, id, "_Encoding", "utf-8");
    TL_NC(file, nc_put_var_text(file->id, id, names));
}

void tl_netcdf_add_stations(tl_ctx *ctx, const tl_netcdf *file, const tl_sites *sites, const int *dimension)
{
    double *latitudes = TL_NEW(ctx, double, sites->count),
           *longitudes = TL_NEW(ctx, double, sites->count);
    double *elevations = TL_NEW(ctx, double, sites->count);
    for (size_t s = 0; s < sites->count; s++) {
        latitudes[s] = sites->items[s].latitude;
        longitudes[s] = sites->items[s].longitude;
        elevations[s] = sites->items[s].elevation;
    }

    tl_netcdf_text(ctx, file, NC_GLOBAL, "featureType", "timeSeries");
    add_names(ctx, file, sites, *dimension);
    tl_netcdf_coordinate(
        ctx, file, (tl_netcdf_variable){"latitude", "latitude", "degrees_north", 1, dimension}, latitudes);
    tl_netcdf_coordinate(
        ctx, file, (tl_netcdf_variable){"longitude", "longitude", "degrees_east", 1, dimension}, longitudes);
    tl_netcdf_coordinate(ctx, file, (tl_netcdf_variable){"elevation", "surface_altitude", "m", 1, dimension},
                         elevations);
    tl_netcdf_add_mapping(ctx, file, (tl_places){0}, NULL, dimension);
}
