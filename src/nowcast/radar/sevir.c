/* SEVIR's files of vertically integrated liquid, at full size or reduced. Declared in composite.h. */
#include "nowcast/radar/hdf.h"

#include <math.h>
#include <strings.h>

enum {
    EVENT,
    ROW,
    COLUMN,
    FRAME,
    SPAN = 4 * 3600,
    GAPS = 48,
    SIDE_KM = 384,
    MISSING = 255,
    MAX_EVENT = 1 << 28
};

/* Time is the fastest axis, so a whole event is read at once. */
typedef struct {
    hid_t id;
    hsize_t shape[4];
    unsigned char *values;
    size_t held; /* 1 + the event that is there */
} events;

static void read_frame(tl_ctx *ctx, tl_composite *c, size_t frame, double *values)
{
    events *e = c->state;
    size_t event = frame / c->event_frames;
    if (e->held != event + 1) {
        tl_scope scope = tl_scope_open(ctx);
        hsize_t start[4] = {event}, count[4] = {1, e->shape[ROW], e->shape[COLUMN], e->shape[FRAME]};
        hid_t stored = tl_hdf_own(ctx, H5Dget_space(e->id)),
              memory = tl_hdf_own(ctx, H5Screate_simple(4, count, NULL));
        H5Sselect_hyperslab(stored, H5S_SELECT_SET, start, NULL, count, NULL);
        tl_hdf_check_read(ctx, H5Dread(e->id, H5T_NATIVE_UCHAR, memory, stored, H5P_DEFAULT, e->values));
        tl_scope_close(ctx, scope);
        e->held = tl_ok(ctx) ? event + 1 : 0;
    }
    const unsigned char *value = e->values + frame % c->event_frames;
    for (size_t i = 0, count = tl_composite_pixels(c); i < count; i++, value += c->event_frames)
        values[i] = *value == MISSING ? NAN : (double)*value;
}

void tl_sevir_open(tl_ctx *ctx, tl_composite *c, int64_t file, const tl_radar_options *options)
{
    c->format = "SEVIR HDF5";
    if (!tl_hdf_has(file, "vil") || (options->variable && strcasecmp(options->variable, "vil") != 0)) {
        c->foreign = tl_hdf_has(file, "vil") ? tl_format(ctx, "it has only vil; leave %s out",
                                                         tl_radar_setting(ctx, options, "variable"))
                                             : "it has no vil, which is all of SEVIR that is radar";
        return;
    }
    events *e = TL_NEW(ctx, events, 1);
    e->id = tl_hdf_array(ctx, file, "vil", 4, e->shape);
    hid_t type = tl_hdf_own(ctx, H5Dget_type(e->id));
    size_t frames = e->shape[FRAME];
    tl_check(ctx, H5Tget_class(type) == H5T_INTEGER,
             "vil holds fractions; store SEVIR's own values of 0 to 255");
    if (!tl_require(ctx, frames > 1 && GAPS % (frames - 1) == 0,
                    "vil's last axis has %zu entries; store it as [event, y, x, time], with the 49 frames of "
                    "4 hours or "
                    "every second one of them",
                    frames) ||
        !tl_composite_shape(ctx, c, e->shape[ROW], e->shape[COLUMN]) ||
        !tl_require(ctx, tl_composite_pixels(c) * frames <= MAX_EVENT, "an event has over %d values",
                    MAX_EVENT) ||
        !tl_composite_frames(ctx, c, TL_MIN(e->shape[EVENT], (hsize_t)TL_MAX_FRAMES) * frames))
        return;
    for (size_t f = 0; f < c->n_frames; f++)
        c->times[f] = (int64_t)(f % frames * SPAN / (frames - 1));
    c->variable = "vil";
    c->units = tl_echoes[TL_VIL].units;
    c->echo = TL_VIL;
    c->y_rises = true;
    /* Other sizes could be cut out as well as pooled. */
    c->pixel_km = c->rows == c->columns && (c->rows == SIDE_KM || c->rows == SIDE_KM / 3)
                      ? (double)SIDE_KM / c->rows
                      : NAN;
    c->event_frames = frames;
    c->ids = tl_hdf_texts(ctx, file, "id", e->shape[EVENT]);
    c->kept_bytes = tl_composite_pixels(c) * frames;
    e->values = TL_NEW(ctx, unsigned char, c->kept_bytes);
    c->state = e;
    c->read = read_frame;
}
