/* Reading frames, as the echo. Declared in files.h and radar.h. */
#include "formats/netcdf_lock.h"
#include "nowcast/radar/files.h"
#include "nowcast/radar/hdf.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_KEPT = 1 << 30, MAX_SHIFT = 30 };

/* Scales of reflectivity start at -32 or -31.5 dBZ, and that stands for no echo. Numbers such as -999 are
 * masks that a file has not declared, as is negative rain. */
static const double silent_dbz = -30, masked_dbz = -900, masked_rain = -1e-3;

static void close_file(tl_open_file *slot)
{
    tl_ctx_close(&slot->ctx);
    *slot = (tl_open_file){0};
}

/* Closes the files that were read longest ago, until the others keep little enough. */
static void make_room(tl_radar_files *files, const tl_open_file *needed)
{
    for (;;) {
        tl_open_file *oldest = NULL;
        size_t bytes = 0;
        for (tl_open_file *slot = files->open; slot < files->open + TL_OPEN_FILES; slot++) {
            bytes += slot->composite ? slot->composite->kept_bytes : 0;
            if (slot->composite && slot != needed && (!oldest || slot->used < oldest->used))
                oldest = slot;
        }
        if (bytes <= MAX_KEPT || !oldest)
            return;
        close_file(oldest);
    }
}

tl_composite *tl_radar_file(tl_ctx *ctx, tl_radar_files *files, uint32_t file)
{
    tl_open_file *slot = files->open;
    for (tl_open_file *other = files->open; other < files->open + TL_OPEN_FILES; other++) {
        if (other->composite && other->file == file) {
            other->used = ++files->clock;
            return tl_ok(ctx) ? other->composite : NULL;
        }
        /* A file of one frame is seldom wanted twice in a row. */
        if (other->composite && other->composite->n_frames == 1)
            close_file(other);
        slot = other->used < slot->used ? other : slot;
    }
    close_file(slot);
    tl_composite *c =
        tl_ok(ctx) ? tl_composite_open(&slot->ctx, files->paths[file], &files->options, true) : NULL;
    if (!tl_require(ctx, c, "%s", slot->ctx.message) ||
        !tl_require(ctx,
                    !c->foreign && c->rows == files->first.rows && c->columns == files->first.columns &&
                        c->measure == files->first.measure,
                    "%s has changed since it was first read; start again", files->paths[file])) {
        close_file(slot);
        return NULL;
    }
    slot->composite = c;
    slot->file = file;
    slot->used = ++files->clock;
    make_room(files, slot);
    return c;
}

void tl_radar_relation(const tl_radar_options *options, const tl_composite *c, double *a, double *b)
{
    *a = options->zr_a > 0 ? options->zr_a : c->zr_a > 0 ? c->zr_a : 200;
    *b = options->zr_b > 0 ? options->zr_b : c->zr_b > 0 ? c->zr_b : 1.6;
}

static float echo_of(const tl_composite *c, double value, double scale, double a, double b)
{
    if (value == c->no_echo || fabs(value - c->no_echo) <= c->tolerance)
        return 0;
    double echo = value < masked_rain ? NAN : value <= 0 ? 0 : value * scale;
    if (c->measure == TL_DECIBELS)
        echo = value == -INFINITY    ? 0
               : value <= masked_dbz ? NAN
               : value <= silent_dbz ? 0
                                     : pow(10, value / 10);
    if (c->measure == TL_DECIBELS || c->measure == TL_FACTOR)
        echo = pow(echo / a, 1 / b);
    return echo < 1e30 ? (float)echo : NAN;
}

static void convert(const tl_composite *c, const tl_radar_options *options, const tl_frame *frame,
                    const double *values, bool as_echo, float *out)
{
    double scale = c->scale * (c->measure == TL_AMOUNT ? 3600.0 / frame->period : 1), a, b, last = NAN;
    tl_radar_relation(options, c, &a, &b);
    float echo = NAN;
    for (int row = 0; row < c->rows; row++) {
        for (int column = 0; column < c->columns; column++) {
            double value = values[tl_stored_at(c, row, column)];
            /* Most pixels are like the one before. */
            if (as_echo && value != last && !isnan(value))
                echo = echo_of(c, last = value, scale, a, b);
            *out++ = as_echo && !isnan(value) ? echo : (float)value;
        }
    }
}

void tl_frame_read(tl_ctx *ctx, tl_radar_files *files, const tl_frame *frame, bool as_echo, float *out)
{
    tl_netcdf_lock();
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    tl_composite *c = tl_radar_file(ctx, files, frame->file), copy = {0};
    tl_scope scope = tl_scope_labelled(ctx, files->paths[frame->file]);
    double *values = TL_NEW(ctx, double, c ? tl_composite_pixels(c) : 0);
    if (c && tl_require(ctx,
                        frame->index < c->n_frames &&
                            (c->event_frames || llabs(c->times[frame->index] - frame->time) <= MAX_SHIFT),
                        "it has changed since it was first read; start again")) {
        c->read(ctx, c, frame->index, values);
        copy = *c;
    }
    tl_netcdf_unlock();
    if (tl_ok(ctx))
        convert(&copy, &files->options, frame, values, as_echo, out);
    tl_scope_close(ctx, scope);
}

static float pool(const float *corner, size_t stride, int pooling, bool maximum)
{
    double total = 0;
    int seen = 0;
    for (int row = 0; row < pooling; row++) {
        for (const float *value = corner + (size_t)row * stride, *end = value + pooling; value < end;
             value++) {
            if (!isnan(*value)) {
                total = maximum ? TL_MAX(total, *value) : total + *value;
                seen++;
            }
        }
    }
    return 2 * (int64_t)seen < (int64_t)pooling * pooling ? NAN : (float)(maximum ? total : total / seen);
}

void tl_radar_read(tl_ctx *ctx, const tl_radar *radar, size_t frame, int pooling, float *out)
{
    if (!tl_require(ctx, frame < radar->n_frames && pooling >= 1, "%s has no frame %zu pooled by %d",
                    radar->path, frame, pooling))
        return;
    tl_scope scope = tl_scope_open(ctx);
    size_t stride = (size_t)radar->columns;
    float *full = pooling == 1 ? out : TL_NEW(ctx, float, (size_t)radar->rows * stride);
    tl_frame_read(ctx, radar->files, &radar->files->frames[frame], true, full);
    for (int row = 0; pooling > 1 && tl_ok(ctx) && row + pooling <= radar->rows; row += pooling)
        for (int column = 0; column + pooling <= radar->columns; column += pooling)
            *out++ = pool(full + (size_t)row * stride + column, stride, pooling, radar->echo == TL_VIL);
    tl_scope_close(ctx, scope);
}
