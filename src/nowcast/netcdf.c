#include "nowcast/netcdf.h"

#include "formats/netcdf_write.h"

#include <math.h>

enum { TIME, MEMBER, Y, X, THRESHOLD, AXES };
enum { MEMBERS, MEAN, PROBABILITY, FIELDS };

struct tl_ensemble_file {
    tl_netcdf *netcdf;
    const tl_nowcaster *nowcaster;
    tl_named thresholds;
    int members, axes[AXES], fields[FIELDS];
    size_t size;       /* of a member */
    double *sums;      /* [lead, pixel] */
    uint16_t *reached; /* [threshold, lead, pixel]: by how many members */
};

/* Without values, it has no coordinate. */
static void add_axis(tl_ctx *ctx, tl_ensemble_file *file, int axis, tl_netcdf_variable variable, int length,
                     const double *values)
{
    file->axes[axis] = axis == TIME ? tl_netcdf_records(ctx, file->netcdf, variable.name, (size_t)length)
                                    : tl_netcdf_dimension(ctx, file->netcdf, variable.name, (size_t)length);
    variable.dimensions = &file->axes[axis];
    if (!values)
        return;

    static const char *const letters[AXES] = {
        [TIME] = "T", [MEMBER] = "", [Y] = "Y", [X] = "X", [THRESHOLD] = ""};
    int id = tl_netcdf_coordinate(ctx, file->netcdf, variable, values);
    tl_netcdf_text(ctx, file->netcdf, id, "axis", letters[axis]);
    tl_netcdf_text(ctx, file->netcdf, id, "long_name", axis == THRESHOLD ? "threshold" : "");
}

static const double *steps(tl_ctx *ctx, double first, double step, int count)
{
    double *values = TL_NEW(ctx, double, (size_t)count);
    for (int i = 0; i < count; i++)
        values[i] = first + i * step;
    return values;
}

static void add_times(tl_ctx *ctx, tl_ensemble_file *file, double start)
{
    int leads = file->nowcaster->frames;
    double step = (double)file->nowcaster->timestep;
    add_axis(ctx, file, TIME, (tl_netcdf_variable){"time", "time", TL_EPOCH, 1, NULL}, leads,
             steps(ctx, start + step, step, leads));
    tl_netcdf_coordinate(
        ctx, file->netcdf,
        (tl_netcdf_variable){"forecast_period", "forecast_period", "minutes", 1, &file->axes[TIME]},
        steps(ctx, step / 60, step / 60, leads));
    tl_netcdf_coordinate(
        ctx, file->netcdf,
        (tl_netcdf_variable){"forecast_reference_time", "forecast_reference_time", TL_EPOCH, 0, NULL},
        &start);
}

static void add_places(tl_ctx *ctx, tl_ensemble_file *file, tl_radar_places places)
{
    const tl_netcdf *netcdf = file->netcdf;
    const tl_nowcast_domain *coverage = &file->nowcaster->coverage;
    add_axis(ctx, file, Y, (tl_netcdf_variable){"y", "projection_y_coordinate", "m", 1, NULL}, coverage->rows,
             places.y);
    add_axis(ctx, file, X, (tl_netcdf_variable){"x", "projection_x_coordinate", "m", 1, NULL},
             coverage->columns, places.x);
    if (places.latitude) {
        tl_netcdf_coordinate(ctx, netcdf,
                             (tl_netcdf_variable){"latitude", "latitude", "degrees_north", 2, &file->axes[Y]},
                             places.latitude);
        tl_netcdf_coordinate(
            ctx, netcdf, (tl_netcdf_variable){"longitude", "longitude", "degrees_east", 2, &file->axes[Y]},
            places.longitude);
    }
    if (places.mapping)
        tl_netcdf_attributes(
            ctx, netcdf,
            tl_netcdf_coordinate(ctx, netcdf, (tl_netcdf_variable){"crs", "", "", 0, NULL}, &(double){0}),
            places.mapping);
}

static void add_fields(tl_ctx *ctx, tl_ensemble_file *file, tl_radar_places places)
{
    static const char *const endings[FIELDS] = {"", "_mean", "_probability"},
                             *const titles[FIELDS] = {"members of the nowcast", "mean of the members",
                                                      "share of the members with at least the threshold"};
    const tl_netcdf *netcdf = file->netcdf;
    const tl_nowcast_domain *coverage = &file->nowcaster->coverage;
    const tl_echo_terms *echo = &tl_echoes[coverage->radar->echo];
    for (int f = 0; f < FIELDS; f++) {
        int axes[4] = {file->axes[TIME], file->axes[f == MEMBERS ? MEMBER : THRESHOLD]},
            rank = f == MEAN ? 3 : 4;
        axes[rank - 2] = file->axes[Y];
        axes[rank - 1] = file->axes[X];
        int id = file->fields[f] =
            tl_netcdf_field(ctx, netcdf,
                            (tl_netcdf_variable){tl_format(ctx, "%s%s", echo->name, endings[f]),
                                                 f == MEMBERS ? echo->standard_name : "",
                                                 f == PROBABILITY ? "1" : echo->units, rank, axes},
                            2,
                            places.latitude ? "forecast_reference_time forecast_period latitude longitude"
                                            : "forecast_reference_time forecast_period");
        TL_NC(netcdf, nc_def_var_deflate(netcdf->id, id, true, true, 1));
        tl_netcdf_text(ctx, netcdf, id, "long_name", titles[f]);
        tl_netcdf_text(ctx, netcdf, id, "grid_mapping", places.mapping ? "crs" : "");
    }
}

tl_ensemble_file *tl_ensemble_file_create(tl_ctx *ctx, const char *path, tl_origin origin, int members,
                                          tl_named thresholds, const json_t *attributes)
{
    const tl_nowcaster *nowcaster = origin.holdings.nowcaster;
    const tl_radar *radar = nowcaster->coverage.radar;
    size_t size = (size_t)nowcaster->frames * tl_pixels(nowcaster);
    tl_ensemble_file *file = TL_NEW(ctx, tl_ensemble_file, 1);
    *file = (tl_ensemble_file){tl_netcdf_create(ctx, path, "Nowcast"),
                               nowcaster,
                               thresholds,
                               members,
                               .size = size,
                               .sums = TL_NEW(ctx, double, size),
                               .reached = TL_NEW(ctx, uint16_t, (size_t)thresholds.count * size)};
    tl_radar_places places = tl_radar_locate(ctx, radar, nowcaster->coverage.pooling);
    tl_netcdf_attributes(ctx, file->netcdf, NC_GLOBAL, attributes);
    add_times(ctx, file, (double)origin.time);
    add_axis(ctx, file, MEMBER, (tl_netcdf_variable){"member", "realization", "1", 1, NULL}, members,
             steps(ctx, 0, 1, members));
    add_places(ctx, file, places);
    const tl_echo_terms *echo = &tl_echoes[radar->echo];
    add_axis(ctx, file, THRESHOLD,
             (tl_netcdf_variable){tl_format(ctx, "%s_threshold", echo->name), "", echo->units, 1, NULL},
             thresholds.count, thresholds.numbers);
    add_fields(ctx, file, places);
    return file;
}

/* All leads of one member or threshold, or of the mean. */
static void put(tl_ctx *ctx, const tl_ensemble_file *file, int field, int layer, const float *values)
{
    const tl_nowcast_domain *coverage = &file->nowcaster->coverage;
    size_t leads = (size_t)file->nowcaster->frames, rows = (size_t)coverage->rows,
           columns = (size_t)coverage->columns;
    const size_t start[4] = {0, (size_t)layer},
                 counts[2][4] = {{leads, 1, rows, columns}, {leads, rows, columns}};
    TL_NC(file->netcdf,
          nc_put_vara_float(file->netcdf->id, file->fields[field], start, counts[field == MEAN], values));
}

void tl_ensemble_file_add(tl_ctx *ctx, tl_ensemble_file *file, int member, const float *frames)
{
    put(ctx, file, MEMBERS, member, frames);
    for (size_t i = 0; i < file->size; i++)
        file->sums[i] += frames[i];
    for (int t = 0; t < file->thresholds.count; t++)
        for (size_t i = 0; i < file->size; i++)
            file->reached[(size_t)t * file->size + i] += frames[i] >= (float)file->thresholds.numbers[t];
}

const float *tl_ensemble_file_publish(tl_ctx *ctx, tl_ensemble_file *file)
{
    float *values = TL_NEW(ctx, float, file->size);
    for (int t = 0; t < file->thresholds.count; t++) {
        const uint16_t *reached = file->reached + (size_t)t * file->size;
        for (size_t i = 0; i < file->size; i++)
            values[i] = isnan(file->sums[i]) ? NAN : (float)reached[i] / (float)file->members;
        put(ctx, file, PROBABILITY, t, values);
    }
    for (size_t i = 0; i < file->size; i++)
        values[i] = (float)(file->sums[i] / file->members);
    put(ctx, file, MEAN, 0, values);
    tl_netcdf_publish(ctx, file->netcdf);
    return values;
}
