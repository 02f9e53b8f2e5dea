#include "nowcast/radar/radar.h"

#include "base/lists.h"
#include "formats/netcdf_lock.h"
#include "nowcast/radar/scan.h"

#include <math.h>
#include <stdlib.h>

/* The files' own size if they give one, to three digits, since grids of 2 km come with steps of 1999.3 m. */
static double pixel_size(tl_ctx *ctx, const char *path, const tl_radar_files *files)
{
    const tl_radar_options *options = &files->options;
    const char *setting = tl_radar_options_name(ctx, options, "pixel_km");
    double km = files->first.pixel_km;
    bool stated = km > 1e-4 && km < 1e4;
    if (!stated) {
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

static void list_frames(tl_ctx *ctx, tl_radar *radar)
{
    const tl_radar_files *files = radar->files;
    radar->n_frames = files->n_frames;

    int64_t *times = TL_NEW(ctx, int64_t, files->n_frames);
    float *energy = radar->echo == TL_BRIGHTNESS ? TL_NEW(ctx, float, files->n_frames) : NULL;
    for (size_t f = 0; f < files->n_frames; f++) {
        times[f] = files->frames[f].time;
        if (energy)
            energy[f] = files->frames[f].energy;
    }
    radar->times = times;
    radar->energy = energy;
}

static tl_radar *radar_of(tl_ctx *ctx, const char *path, tl_radar_files *files)
{
    if (!tl_ok(ctx))
        return NULL;

    const tl_composite *first = &files->first;
    tl_radar *radar = TL_NEW(ctx, tl_radar, 1);
    *radar = (tl_radar){.path = tl_format(ctx, "%s", path),
                        .format = first->format,
                        .echo = first->echo,
                        .rows = first->rows,
                        .columns = first->columns,
                        .pixel_km = pixel_size(ctx, path, files),
                        .files = files};

    radar->step = tl_events_order(ctx, files);
    radar->events = tl_events_divide(ctx, files, radar->step, &radar->n_events);
    list_frames(ctx, radar);
    return tl_ok(ctx) ? radar : NULL;
}

tl_radar *tl_radar_open(tl_ctx *ctx, const char *path, tl_radar_options options)
{
    tl_radar_files *files = tl_radar_files_new(ctx, options);
    if (tl_ok(ctx))
        tl_radar_scan(ctx, files, path);
    return radar_of(ctx, path, files);
}

tl_radar *tl_radar_open_files(tl_ctx *ctx, const char *name, const char *const *paths, size_t count,
                              tl_radar_options options)
{
    tl_radar_files *files = tl_radar_files_new(ctx, options);
    tl_radar_scan_files(ctx, files, paths, count);
    return files->n_frames > 0 ? radar_of(ctx, name, files) : NULL;
}

int64_t tl_radar_frame(const tl_radar *radar, const tl_event *event, int64_t time)
{
    const int64_t *found =
        bsearch(&time, radar->times + event->first, event->count, sizeof time, tl_compare_times);
    return found ? found - radar->times : -1;
}

/* The value of the square of pixels whose north-western one is `corner`, in a whole frame. */
static float pool_square(const tl_radar *radar, const float *corner, int pooling)
{
    double sum = 0, maximum = 0;
    int seen = 0;
    for (int row = 0; row < pooling; row++) {
        const float *values = corner + (size_t)row * (size_t)radar->columns;
        for (int column = 0; column < pooling; column++) {
            if (isnan(values[column]))
                continue;
            sum += values[column];
            maximum = TL_MAX(maximum, values[column]);
            seen++;
        }
    }

    if (2 * (int64_t)seen < (int64_t)pooling * pooling)
        return NAN;
    return (float)(radar->echo == TL_VIL ? maximum : sum / seen);
}

void tl_radar_read(tl_ctx *ctx, const tl_radar *radar, size_t frame, int pooling, float *out)
{
    if (!tl_require(ctx, frame < radar->n_frames && pooling >= 1, "%s has no frame %zu pooled by %d",
                    radar->path, frame, pooling))
        return;

    tl_scope scope = tl_scope_open(ctx);
    size_t stride = (size_t)radar->columns;
    float *whole = pooling == 1 ? out : TL_NEW(ctx, float, (size_t)radar->rows * stride);
    tl_radar_files_read(ctx, radar->files, &radar->files->frames[frame], TL_AS_ECHO, whole);

    if (pooling > 1 && tl_ok(ctx))
        for (int row = 0; row + pooling <= radar->rows; row += pooling)
            for (int column = 0; column + pooling <= radar->columns; column += pooling)
                *out++ = pool_square(radar, whole + (size_t)row * stride + column, pooling);
    tl_scope_close(ctx, scope);
}

static double *pool_axis(tl_ctx *ctx, const double *axis, int length, int pooling)
{
    double *pooled = TL_NEW(ctx, double, (size_t)(length / pooling));
    for (int i = 0; i < length / pooling * pooling; i++)
        pooled[i / pooling] += axis[i] / pooling;
    return pooled;
}

/* The mean place of the one or four pixels in the middle of the square that starts at this row and column.
 * north, east: [pixel], in the file's order. */
static tl_lat_lon middle_of_square(const tl_composite *c, const double *north, const double *east, int row,
                                   int column, int pooling)
{
    /* Longitudes are averaged as differences from one of them, since they may cross the date line. */
    double reference = east[tl_composite_index(c, row + pooling / 2, column + pooling / 2)];
    tl_lat_lon middle = {.longitude = reference};
    for (int i = 0; i < 4; i++) {
        size_t at = tl_composite_index(c, row + (pooling - i / 2) / 2, column + (pooling - i % 2) / 2);
        middle.latitude += north[at] / 4;
        middle.longitude += remainder(east[at] - reference, 360) / 4;
    }
    return middle;
}

/* latitude, longitude: [pooled pixel], from the places that the file lists. */
static void pool_places(tl_ctx *ctx, tl_composite *c, int pooling, double *latitude, double *longitude)
{
    tl_scope scope = tl_scope_labelled(ctx, c->path);
    double *north = TL_NEW(ctx, double, tl_composite_pixels(c));
    double *east = TL_NEW(ctx, double, tl_composite_pixels(c));
    c->read_places(ctx, c, north, east);

    for (int row = 0; row + pooling <= c->rows; row += pooling) {
        for (int column = 0; column + pooling <= c->columns; column += pooling) {
            tl_lat_lon middle = middle_of_square(c, north, east, row, column, pooling);
            *latitude++ = middle.latitude;
            *longitude++ = middle.longitude;
        }
    }
    tl_scope_close(ctx, scope);
}

static tl_radar_places locate(tl_ctx *ctx, tl_composite *c, int pooling)
{
    const double *x = c->x ? pool_axis(ctx, c->x, c->columns, pooling) : NULL;
    const double *y = c->x ? pool_axis(ctx, c->y, c->rows, pooling) : NULL;
    tl_radar_places places = {0};
    if (x && !c->angular)
        places = (tl_radar_places){
            .x = x, .y = y, .mapping = tl_projection_for_netcdf(ctx, c->mapping.attributes)};
    if (!c->read_places && !tl_composite_is_projected(c))
        return places;

    size_t columns = (size_t)(c->columns / pooling), count = (size_t)(c->rows / pooling) * columns;
    double *latitude = TL_NEW(ctx, double, count), *longitude = TL_NEW(ctx, double, count);
    if (c->read_places) {
        pool_places(ctx, c, pooling, latitude, longitude);
    } else {
        for (size_t i = 0; x && i < count; i++) {
            tl_lat_lon place = tl_projection_inverse(c->projection, (tl_xy){x[i % columns], y[i / columns]});
            latitude[i] = place.latitude;
            longitude[i] = place.longitude;
        }
    }

    places.latitude = latitude;
    places.longitude = longitude;
    return places;
}

tl_radar_places tl_radar_locate(tl_ctx *ctx, const tl_radar *radar, int pooling)
{
    if (!tl_require(ctx, pooling >= 1, "pixels cannot be pooled by %d", pooling))
        return (tl_radar_places){0};

    /* All files have one grid, and that of the latest frame speaks for them. */
    tl_netcdf_lock();
    tl_composite *c = tl_radar_files_open(ctx, radar->files, radar->files->frames[radar->n_frames - 1].file);
    tl_radar_places places = c ? locate(ctx, c, pooling) : (tl_radar_places){0};
    tl_netcdf_unlock();
    return tl_ok(ctx) ? places : (tl_radar_places){0};
}
