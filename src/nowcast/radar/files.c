#include "nowcast/radar/files.h"

#include "formats/netcdf_lock.h"
#include "nowcast/radar/hdf.h"
#include "nowcast/radar/reader.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_KEPT_BYTES = 1 << 30 };
/* The seconds by which a frame's time may have been rounded since its file was listed. */
enum { MAX_SHIFT = 30 };

/* Scales of reflectivity start at -32 or -31.5 dBZ, and that stands for no echo. Numbers such as -999 are
 * masks that a file has not declared, as is negative rain. */
static const double silent_dbz = -30, masked_dbz = -900, masked_rain = -1e-3;

static void close_slot(tl_composite_slot *slot)
{
    tl_ctx_close(&slot->ctx);
    *slot = (tl_composite_slot){0};
}

void tl_radar_files_close(tl_radar_files *files)
{
    for (size_t i = 0; i < TL_MAX_OPEN_COMPOSITES; i++)
        close_slot(&files->open[i]);
}

static void release(void *object)
{
    tl_radar_files *files = object;
    tl_radar_files_close(files);
    tl_ctx_close(&files->own);
    free(files->paths);
    free(files->frames);
}

tl_radar_files *tl_radar_files_new(tl_ctx *ctx, tl_radar_options options)
{
    tl_radar_files *files = tl_own(ctx, TL_NEW(ctx, tl_radar_files, 1), release);
    bool has_variable = options.variable && *options.variable;
    files->options = options;
    files->options.variable = has_variable ? tl_format(ctx, "%s", options.variable) : NULL;
    bool has_units = options.stored_units && *options.stored_units;
    files->options.stored_units = has_units ? tl_format(ctx, "%s", options.stored_units) : NULL;
    files->options.key = options.key ? tl_format(ctx, "%s", options.key) : NULL;
    return files;
}

int64_t tl_radar_files_most_kept(const tl_radar_files *files)
{
    size_t open = TL_MIN(files->n_paths, (size_t)TL_MAX_OPEN_COMPOSITES);
    return (int64_t)TL_MIN(open * files->first.kept_bytes, (size_t)MAX_KEPT_BYTES);
}

/* Closes the files that were read longest ago, until the others keep little enough. */
static void make_room(tl_radar_files *files, const tl_composite_slot *needed)
{
    for (;;) {
        tl_composite_slot *oldest = NULL;
        size_t bytes = 0;
        for (tl_composite_slot *slot = files->open; slot < files->open + TL_MAX_OPEN_COMPOSITES; slot++) {
            if (!slot->composite)
                continue;
            bytes += slot->composite->kept_bytes;
            if (slot != needed && (!oldest || slot->used < oldest->used))
                oldest = slot;
        }
        if (bytes <= MAX_KEPT_BYTES || !oldest)
            return;
        close_slot(oldest);
    }
}

/* The slot that has the file open, or else an emptied one: a free slot, or that which was
 * used longest ago. */
static tl_composite_slot *slot_for(tl_radar_files *files, uint32_t file)
{
    tl_composite_slot *oldest = files->open;
    for (tl_composite_slot *slot = files->open; slot < files->open + TL_MAX_OPEN_COMPOSITES; slot++) {
        if (slot->composite && slot->file == file)
            return slot;
        /* A file of one frame is seldom wanted twice in a row. */
        if (slot->composite && slot->composite->n_frames == 1)
            close_slot(slot);
        if (slot->used < oldest->used)
            oldest = slot;
    }
    close_slot(oldest);
    return oldest;
}

static void fill_slot(tl_ctx *ctx, tl_radar_files *files, tl_composite_slot *slot, uint32_t file)
{
    const char *path = files->paths[file];
    slot->stamp = tl_stamp_take(path);
    tl_composite *c = tl_radar_reader_open(&slot->ctx, path, &files->options, TL_NOWCASTS_TOO);
    tl_check(ctx, c, "%s", slot->ctx.message);

    const tl_composite *first = &files->first;
    bool unchanged = c && !c->foreign && c->rows == first->rows && c->columns == first->columns &&
                     c->measure == first->measure;
    if (!tl_require(ctx, unchanged, "%s has changed since it was first read; start again", path)) {
        close_slot(slot);
        return;
    }

    slot->composite = c;
    slot->file = file;
    make_room(files, slot);
}

tl_composite *tl_radar_files_open(tl_ctx *ctx, tl_radar_files *files, uint32_t file)
{
    if (!tl_ok(ctx))
        return NULL;

    tl_composite_slot *slot = slot_for(files, file);
    if (slot->composite && tl_stamp_is_stale(&slot->stamp, files->paths[file]))
        close_slot(slot);
    if (!slot->composite)
        fill_slot(ctx, files, slot, file);
    if (slot->composite)
        slot->used = ++files->clock;
    return slot->composite;
}

static double first_positive(double option, double own, double usual)
{
    if (option > 0)
        return option;
    return own > 0 ? own : usual;
}

tl_zr_relation tl_radar_files_relation(const tl_radar_files *files, const tl_composite *c)
{
    return (tl_zr_relation){.a = first_positive(files->options.zr_a, c->zr_a, 200),
                            .b = first_positive(files->options.zr_b, c->zr_b, 1.6)};
}

/* Z, in mm^6 m^-3. */
static double from_decibels(double dbz)
{
    if (dbz == -INFINITY)
        return 0;
    if (dbz <= masked_dbz)
        return NAN;
    return dbz <= silent_dbz ? 0 : pow(10, dbz / 10);
}

static double from_linear(double value, double scale)
{
    if (value < masked_rain)
        return NAN;
    return value <= 0 ? 0 : value * scale;
}

static float echo_of(const tl_composite *c, double value, double scale, tl_zr_relation zr)
{
    if (value == c->no_echo || fabs(value - c->no_echo) <= c->tolerance)
        return 0;

    double echo = c->measure == TL_DECIBELS ? from_decibels(value) : from_linear(value, scale);
    if (c->measure == TL_DECIBELS || c->measure == TL_FACTOR)
        echo = pow(echo / zr.a, 1 / zr.b);
    return echo < 1e30 ? (float)echo : NAN;
}

/* values: [pixel] in the file's order. out: [rows, columns] from the north-west. */
static void arrange(const tl_composite *c, const double *values, float *out)
{
    for (int row = 0; row < c->rows; row++)
        for (int column = 0; column < c->columns; column++)
            *out++ = (float)values[tl_composite_index(c, row, column)];
}

/* The same, and converted to the echo. `period` is that of an accumulation, in seconds. */
static void arrange_as_echo(const tl_composite *c, tl_zr_relation zr, int32_t period, const double *values,
                            float *out)
{
    double scale = c->scale * (c->measure == TL_AMOUNT ? 3600.0 / period : 1);

    /* Most pixels are like the one before, so the last conversion is kept. */
    double last_value = NAN;
    float last_echo = NAN;
    for (int row = 0; row < c->rows; row++) {
        for (int column = 0; column < c->columns; column++) {
            double value = values[tl_composite_index(c, row, column)];
            if (value != last_value && !isnan(value)) {
                last_value = value;
                last_echo = echo_of(c, value, scale, zr);
            }
            *out++ = isnan(value) ? NAN : last_echo;
        }
    }
}

static bool still_has(const tl_composite *c, const tl_frame *frame)
{
    return frame->index < c->n_frames &&
           (c->event_frames || llabs(c->times[frame->index] - frame->time) <= MAX_SHIFT);
}

void tl_radar_files_read(tl_ctx *ctx, tl_radar_files *files, const tl_frame *frame, tl_frame_units units,
                         float *out)
{
    tl_netcdf_lock();
    tl_hdf_silence();
    tl_composite *c = tl_radar_files_open(ctx, files, frame->file);
    tl_scope scope = tl_scope_labelled(ctx, files->paths[frame->file]);
    double *values = TL_NEW(ctx, double, c ? tl_composite_pixels(c) : 0);

    /* Once the lock is gone, another thread may close the file. So the conversion works from a copy. */
    tl_composite copy = {0};
    if (c && tl_require(ctx, still_has(c, frame), "it has changed since it was first read; start again")) {
        c->read(ctx, c, frame->index, values);
        copy = *c;
    }
    tl_netcdf_unlock();

    if (tl_ok(ctx) && units == TL_AS_ECHO)
        arrange_as_echo(&copy, tl_radar_files_relation(files, &copy), frame->period, values, out);
    else if (tl_ok(ctx))
        arrange(&copy, values, out);
    tl_scope_close(ctx, scope);
}
