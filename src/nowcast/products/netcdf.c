#include "nowcast/products/netcdf.h"

#include "formats/netcdf_write.h"

#include <math.h>

struct tl_nowcast_netcdf {
    tl_netcdf *netcdf;
    const tl_nowcaster *nowcaster;
    tl_named thresholds;
    int members;

    /* The ids of the dimensions and of the variables. */
    int time, member, y, x, threshold;
    int of_members, of_mean, of_probabilities;

    size_t size;       /* the values of one member */
    double *sums;      /* [lead, pixel], over the members */
    uint16_t *reached; /* [threshold, lead, pixel]: how many members have at least the threshold */
};

static const double *evenly_spaced(tl_ctx *ctx, double first, double step, int count)
{
    double *values = TL_NEW(ctx, double, (size_t)count);
    for (int i = 0; i < count; i++)
        values[i] = first + i * step;
    return values;
}

static tl_netcdf_variable along(const int *dimension, const char *name, const char *standard_name,
                                const char *units)
{
    return (tl_netcdf_variable){
        .name = name, .standard_name = standard_name, .units = units, .rank = 1, .dimensions = dimension};
}

static void add_times(tl_ctx *ctx, tl_nowcast_netcdf *file, double start)
{
    int leads = file->nowcaster->frames;
    double step = (double)file->nowcaster->timestep;
    file->time = tl_netcdf_records(ctx, file->netcdf, "time", (size_t)leads);
    int id = tl_netcdf_coordinate(ctx, file->netcdf, along(&file->time, "time", "time", TL_EPOCH),
                                  evenly_spaced(ctx, start + step, step, leads));
    tl_netcdf_text(ctx, file->netcdf, id, "axis", "T");

    tl_netcdf_coordinate(ctx, file->netcdf,
                         along(&file->time, "forecast_period", "forecast_period", "minutes"),
                         evenly_spaced(ctx, step / 60, step / 60, leads));
    tl_netcdf_variable reference = {
        .name = "forecast_reference_time", .standard_name = "forecast_reference_time", .units = TL_EPOCH};
    tl_netcdf_coordinate(ctx, file->netcdf, reference, &start);
}

static void add_members(tl_ctx *ctx, tl_nowcast_netcdf *file)
{
    file->member = tl_netcdf_dimension(ctx, file->netcdf, "member", (size_t)file->members);
    tl_netcdf_coordinate(ctx, file->netcdf, along(&file->member, "member", "realization", "1"),
                         evenly_spaced(ctx, 0, 1, file->members));
}

/* Adds the dimension y or x, and returns its id. It has a coordinate only if there are values. */
static int add_axis(tl_ctx *ctx, const tl_netcdf *netcdf, const char *name, const char *axis, int length,
                    const double *values)
{
    int dimension = tl_netcdf_dimension(ctx, netcdf, name, (size_t)length);
    if (values) {
        const char *standard_name = tl_format(ctx, "projection_%s_coordinate", name);
        int id = tl_netcdf_coordinate(ctx, netcdf, along(&dimension, name, standard_name, "m"), values);
        tl_netcdf_text(ctx, netcdf, id, "axis", axis);
    }
    return dimension;
}

static void add_places(tl_ctx *ctx, tl_nowcast_netcdf *file, tl_radar_places places)
{
    const tl_netcdf *netcdf = file->netcdf;
    file->y = add_axis(ctx, netcdf, "y", "Y", file->nowcaster->domain.rows, places.y);
    file->x = add_axis(ctx, netcdf, "x", "X", file->nowcaster->domain.columns, places.x);

    if (places.latitude) {
        const int plane[] = {file->y, file->x};
        tl_netcdf_variable latitude = {.name = "latitude",
                                       .standard_name = "latitude",
                                       .units = "degrees_north",
                                       .rank = 2,
                                       .dimensions = plane};
        tl_netcdf_variable longitude = {.name = "longitude",
                                        .standard_name = "longitude",
                                        .units = "degrees_east",
                                        .rank = 2,
                                        .dimensions = plane};
        tl_netcdf_coordinate(ctx, netcdf, latitude, places.latitude);
        tl_netcdf_coordinate(ctx, netcdf, longitude, places.longitude);
    }

    if (places.mapping) {
        tl_netcdf_variable crs = {.name = "crs", .standard_name = "", .units = ""};
        int id = tl_netcdf_coordinate(ctx, netcdf, crs, &(double){0});
        tl_netcdf_attributes(ctx, netcdf, id, places.mapping);
    }
}

static void add_thresholds(tl_ctx *ctx, tl_nowcast_netcdf *file, const tl_echo_terms *echo)
{
    const char *name = tl_format(ctx, "%s_threshold", echo->name);
    file->threshold = tl_netcdf_dimension(ctx, file->netcdf, name, (size_t)file->thresholds.count);
    int id = tl_netcdf_coordinate(ctx, file->netcdf, along(&file->threshold, name, "", echo->units),
                                  file->thresholds.numbers);
    tl_netcdf_text(ctx, file->netcdf, id, "long_name", "threshold");
}

static int add_field(tl_ctx *ctx, const tl_netcdf *netcdf, tl_radar_places places,
                     tl_netcdf_variable variable, const char *title)
{
    const char *coordinates = places.latitude ? "forecast_reference_time forecast_period latitude longitude"
                                              : "forecast_reference_time forecast_period";
    int id = tl_netcdf_field(ctx, netcdf, variable, 2, coordinates);

    const int shuffle = 1, deflate = 1, level = 1;
    TL_NC(netcdf, nc_def_var_deflate(netcdf->id, id, shuffle, deflate, level));
    tl_netcdf_text(ctx, netcdf, id, "long_name", title);
    if (places.mapping)
        tl_netcdf_text(ctx, netcdf, id, "grid_mapping", "crs");
    return id;
}

static void add_fields(tl_ctx *ctx, tl_nowcast_netcdf *file, const tl_echo_terms *echo,
                       tl_radar_places places)
{
    tl_netcdf_variable members = {.name = echo->name,
                                  .standard_name = echo->standard_name,
                                  .units = echo->units,
                                  .rank = 4,
                                  .dimensions = (int[]){file->time, file->member, file->y, file->x}};
    file->of_members = add_field(ctx, file->netcdf, places, members, "members of the nowcast");

    tl_netcdf_variable mean = {.name = tl_format(ctx, "%s_mean", echo->name),
                               .standard_name = "",
                               .units = echo->units,
                               .rank = 3,
                               .dimensions = (int[]){file->time, file->y, file->x}};
    file->of_mean = add_field(ctx, file->netcdf, places, mean, "mean of the members");

    tl_netcdf_variable probabilities = {.name = tl_format(ctx, "%s_probability", echo->name),
                                        .standard_name = "",
                                        .units = "1",
                                        .rank = 4,
                                        .dimensions = (int[]){file->time, file->threshold, file->y, file->x}};
    file->of_probabilities = add_field(ctx, file->netcdf, places, probabilities,
                                       "share of the members with at least the threshold");
}

tl_nowcast_netcdf *tl_nowcast_netcdf_create(tl_ctx *ctx, const char *path, tl_init_time start, int members,
                                            tl_named thresholds, const json_t *attributes)
{
    const tl_nowcaster *nowcaster = start.set.nowcaster;
    const tl_radar *radar = nowcaster->domain.radar;
    size_t size = (size_t)nowcaster->frames * tl_nowcaster_pixels(nowcaster);
    tl_nowcast_netcdf *file = TL_NEW(ctx, tl_nowcast_netcdf, 1);
    *file = (tl_nowcast_netcdf){.netcdf = tl_netcdf_create(ctx, path, "Nowcast"),
                                .nowcaster = nowcaster,
                                .thresholds = thresholds,
                                .members = members,
                                .size = size,
                                .sums = TL_NEW(ctx, double, size),
                                .reached = TL_NEW(ctx, uint16_t, (size_t)thresholds.count * size)};

    tl_radar_places places = tl_radar_locate(ctx, radar, nowcaster->domain.pooling);
    tl_netcdf_attributes(ctx, file->netcdf, NC_GLOBAL, attributes);
    add_times(ctx, file, (double)start.time);
    add_members(ctx, file);
    add_places(ctx, file, places);
    add_thresholds(ctx, file, &tl_echoes[radar->echo]);
    add_fields(ctx, file, &tl_echoes[radar->echo], places);
    return file;
}

/* Writes all leads of one member, or of one threshold's probability. */
static void write_layer(tl_ctx *ctx, const tl_nowcast_netcdf *file, int variable, int layer,
                        const float *values)
{
    const tl_nowcaster *nowcaster = file->nowcaster;
    const size_t start[] = {0, (size_t)layer, 0, 0};
    const size_t count[] = {(size_t)nowcaster->frames, 1, (size_t)nowcaster->domain.rows,
                            (size_t)nowcaster->domain.columns};
    TL_NC(file->netcdf, nc_put_vara_float(file->netcdf->id, variable, start, count, values));
}

static void write_mean(tl_ctx *ctx, const tl_nowcast_netcdf *file, const float *values)
{
    const tl_nowcaster *nowcaster = file->nowcaster;
    const size_t start[] = {0, 0, 0};
    const size_t count[] = {(size_t)nowcaster->frames, (size_t)nowcaster->domain.rows,
                            (size_t)nowcaster->domain.columns};
    TL_NC(file->netcdf, nc_put_vara_float(file->netcdf->id, file->of_mean, start, count, values));
}

void tl_nowcast_netcdf_add(tl_ctx *ctx, tl_nowcast_netcdf *file, int member, const float *frames)
{
    write_layer(ctx, file, file->of_members, member, frames);

    for (size_t i = 0; i < file->size; i++)
        file->sums[i] += frames[i];
    for (int t = 0; t < file->thresholds.count; t++) {
        uint16_t *reached = file->reached + (size_t)t * file->size;
        for (size_t i = 0; i < file->size; i++)
            reached[i] += frames[i] >= (float)file->thresholds.numbers[t];
    }
}

const float *tl_nowcast_netcdf_publish(tl_ctx *ctx, tl_nowcast_netcdf *file)
{
    float *values = TL_NEW(ctx, float, file->size);
    for (int t = 0; t < file->thresholds.count; t++) {
        const uint16_t *reached = file->reached + (size_t)t * file->size;
        for (size_t i = 0; i < file->size; i++)
            values[i] = isnan(file->sums[i]) ? NAN : (float)reached[i] / (float)file->members;
        write_layer(ctx, file, file->of_probabilities, t, values);
    }

    for (size_t i = 0; i < file->size; i++)
        values[i] = (float)(file->sums[i] / file->members);
    write_mean(ctx, file, values);
    tl_netcdf_publish(ctx, file->netcdf);
    return values;
}
