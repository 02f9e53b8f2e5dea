#include "nowcast/radar/radar.h"

#include "base/lists.h"
#include "formats/netcdf_lock.h"
#include "nowcast/radar/files.h"
#include "nowcast/radar/map.h"

#include <math.h>
#include <stdlib.h>

const tl_echo_terms tl_echoes[TL_ECHOES] = {
    [TL_RAIN_RATE] = {"rain_rate", "lwe_precipitation_rate", "mm h-1"},
    [TL_VIL] = {"vil", "", "1"},
    [TL_BRIGHTNESS] = {"brightness", "", "1"}};

static void release(void *object)
{
    tl_radar_files *files = object;
    for (size_t i = 0; i < TL_OPEN_FILES; i++)
        tl_ctx_close(&files->open[i].ctx);
    tl_ctx_close(&files->own);
    free(files->paths);
    free(files->frames);
}

/* To three digits, since grids of 2 km come with steps of 1999.3 m. */
static double pixel_size(tl_ctx *ctx, const char *path, const tl_radar_files *files)
{
    const tl_radar_options *options = &files->options;
    const char *setting = tl_radar_setting(ctx, options, "pixel_km");
    double km = files->first.pixel_km;
    if (!(km > 1e-4 && km < 1e4)) {
        tl_check(ctx, options->pixel_km > 0 || !options->key,
                 "%s does not say how large its pixels are; set %s", path, setting);
        return options->pixel_km > 0 ? options->pixel_km : NAN;
    }
    double unit = pow(10, 2 - floor(log10(km)));
    km = round(km * unit) / unit;
    if (options->pixel_km > 0 && fabs(options->pixel_km / km - 1) > 0.01)
        tl_note(ctx, "%s has pixels of %g km, so %s does not count", path, km, setting);
    return km;
}

tl_radar *tl_radar_open(tl_ctx *ctx, const char *path, tl_radar_options options)
{
    tl_radar_files *files = tl_own(ctx, TL_NEW(ctx, tl_radar_files, 1), release);
    files->options = options;
    files->options.variable =
        options.variable && *options.variable ? tl_format(ctx, "%s", options.variable) : NULL;
    files->options.key = options.key ? tl_format(ctx, "%s", options.key) : NULL;
    if (tl_ok(ctx))
        tl_radar_scan(ctx, files, path);
    if (!tl_ok(ctx))
        return NULL;
    const tl_composite *first = &files->first;
    tl_radar *radar = TL_NEW(ctx, tl_radar, 1);
    *radar = (tl_radar){tl_format(ctx, "%s", path),   first->format, first->echo, first->rows, first->columns,
                        pixel_size(ctx, path, files), .files = files};
    tl_radar_order(ctx, radar);
    return tl_ok(ctx) ? radar : NULL;
}

int64_t tl_radar_frame(const tl_radar *radar, const tl_event *event, int64_t time)
{
    const int64_t *found =
        bsearch(&time, radar->times + event->first, event->count, sizeof time, tl_compare_times);
    return found ? found - radar->times : -1;
}

static double *pool_axis(tl_ctx *ctx, const double *axis, int length, int pooling)
{
    double *pooled = TL_NEW(ctx, double, (size_t)(length / pooling));
    for (int i = 0; i < length / pooling * pooling; i++)
        pooled[i / pooling] += axis[i] / pooling;
    return pooled;
}

/* The mean of the one or four pixels in the middle of each square. */
static void pool_places(tl_ctx *ctx, tl_composite *c, int pooling, double *latitude, double *longitude)
{
    tl_scope scope = tl_scope_labelled(ctx, c->path);
    double *north = TL_NEW(ctx, double, tl_composite_pixels(c)),
           *east = TL_NEW(ctx, double, tl_composite_pixels(c));
    c->read_places(ctx, c, north, east);
    for (int row = 0; row + pooling <= c->rows; row += pooling) {
        for (int column = 0; column + pooling <= c->columns; column += pooling, latitude++, longitude++) {
            double first = *longitude = east[tl_stored_at(c, row + pooling / 2, column + pooling / 2)];
            for (int i = 0; i < 4; i++) {
                size_t at = tl_stored_at(c, row + (pooling - i / 2) / 2, column + (pooling - i % 2) / 2);
                *latitude += north[at] / 4;
                *longitude += remainder(east[at] - first, 360) / 4;
            }
        }
    }
    tl_scope_close(ctx, scope);
}

static tl_radar_places locate(tl_ctx *ctx, tl_composite *c, int pooling)
{
    size_t rows = (size_t)(c->rows / pooling), columns = (size_t)(c->columns / pooling);
    const double *x = c->x ? pool_axis(ctx, c->x, c->columns, pooling) : NULL,
                 *y = c->x ? pool_axis(ctx, c->y, c->rows, pooling) : NULL;
    tl_radar_places places = {0};
    if (x && !c->angular)
        places = (tl_radar_places){x, y, .mapping = tl_json_own(ctx, json_deep_copy(c->mapping))};
    tl_map_projection map;
    bool projected = x && tl_map_new(c->mapping, &map) && c->angular == (map.kind <= TL_ROTATED);
    if (!c->read_places && !projected)
        return places;
    double *latitude = TL_NEW(ctx, double, rows * columns),
           *longitude = TL_NEW(ctx, double, rows * columns);
    if (c->read_places)
        pool_places(ctx, c, pooling, latitude, longitude);
    else
        for (size_t i = 0; i < rows * columns; i++)
            tl_map_place(&map, x[i % columns], y[i / columns], &latitude[i], &longitude[i]);
    places.latitude = latitude;
    places.longitude = longitude;
    return places;
}

tl_radar_places tl_radar_locate(tl_ctx *ctx, const tl_radar *radar, int pooling)
{
    if (!tl_require(ctx, pooling >= 1, "pixels cannot be pooled by %d", pooling))
        return (tl_radar_places){0};
    tl_netcdf_lock();
    tl_composite *c = tl_radar_file(ctx, radar->files, radar->files->frames[radar->n_frames - 1].file);
    tl_radar_places places = c ? locate(ctx, c, pooling) : (tl_radar_places){0};
    tl_netcdf_unlock();
    return tl_ok(ctx) ? places : (tl_radar_places){0};
}
