#include "nowcast/radar/sevir.h"

#include <math.h>
#include <strings.h>

/* The axes of the array. */
enum { EVENT, ROW, COLUMN, FRAME, AXES };
/* A full event has 49 frames over 4 hours, and covers a square of 384 km. */
enum { EVENT_SECONDS = 4 * 3600, FULL_GAPS = 48, SIDE_KM = 384 };
enum { MISSING = 255, MAX_EVENT_VALUES = 1 << 28 };

/* Time is the fastest axis, so a whole event is read at once. */
typedef struct {
    hid_t id;
    hsize_t shape[AXES];
    unsigned char *values; /* [row, column, frame] */
    size_t held;           /* 1 + the event that `values` holds, or 0 */
} vil_array;

static void read_event(tl_ctx *ctx, vil_array *vil, size_t event)
{
    tl_scope scope = tl_scope_open(ctx);
    hsize_t start[AXES] = {[EVENT] = event};
    hsize_t count[AXES] = {1, vil->shape[ROW], vil->shape[COLUMN], vil->shape[FRAME]};
    hid_t stored = tl_hdf_own(ctx, H5Dget_space(vil->id));
    hid_t memory = tl_hdf_own(ctx, H5Screate_simple(AXES, count, NULL));
    H5Sselect_hyperslab(stored, H5S_SELECT_SET, start, NULL, count, NULL);
    tl_hdf_check_read(ctx, H5Dread(vil->id, H5T_NATIVE_UCHAR, memory, stored, H5P_DEFAULT, vil->values));
    tl_scope_close(ctx, scope);
    vil->held = tl_ok(ctx) ? event + 1 : 0;
}

static void read_frame(tl_ctx *ctx, tl_composite *c, size_t frame, double *values)
{
    vil_array *vil = c->state;
    size_t event = frame / c->event_frames;
    if (vil->held != event + 1)
        read_event(ctx, vil, event);

    const unsigned char *first = vil->values + frame % c->event_frames;
    size_t count = tl_composite_pixels(c);
    for (size_t i = 0; i < count; i++) {
        unsigned char value = first[i * c->event_frames];
        values[i] = value == MISSING ? NAN : (double)value;
    }
}

/* Opens the array, and sets the composite's shape and its number of frames. NULL after an error. */
static vil_array *open_array(tl_ctx *ctx, tl_composite *c, hid_t file)
{
    vil_array *vil = TL_NEW(ctx, vil_array, 1);
    vil->id = tl_hdf_array(ctx, file, "vil", AXES, vil->shape);
    tl_check(ctx, H5Tget_class(tl_hdf_own(ctx, H5Dget_type(vil->id))) == H5T_INTEGER,
             "vil holds fractions; store SEVIR's own values of 0 to 255");

    size_t frames = vil->shape[FRAME];
    if (!tl_require(ctx, frames > 1 && FULL_GAPS % (frames - 1) == 0,
                    "vil's last axis has %zu entries; store it as [event, y, x, time], with the 49 frames of "
                    "4 hours or every second one of them",
                    frames))
        return NULL;

    tl_composite_set_shape(ctx, c, vil->shape[ROW], vil->shape[COLUMN]);
    tl_check(ctx, tl_composite_pixels(c) * frames <= MAX_EVENT_VALUES, "an event has over %d values",
             MAX_EVENT_VALUES);
    tl_composite_set_frames(ctx, c, TL_MIN(vil->shape[EVENT], (hsize_t)TL_MAX_FRAMES) * frames);
    return tl_ok(ctx) ? vil : NULL;
}

/* Only SEVIR's own sizes are known. Another could have been cut out as well as pooled. */
static double pixel_km(const tl_composite *c)
{
    bool known = c->rows == c->columns && (c->rows == SIDE_KM || c->rows == SIDE_KM / 3);
    return known ? (double)SIDE_KM / c->rows : NAN;
}

void tl_sevir_open(tl_ctx *ctx, tl_composite *c, hid_t file, const tl_radar_options *options)
{
    c->format = "SEVIR HDF5";
    if (!tl_hdf_has(file, "vil"))
        c->foreign = "it has no vil, which is all of SEVIR that is radar";
    else if (options->variable && strcasecmp(options->variable, "vil") != 0)
        c->foreign =
            tl_format(ctx, "it has only vil; leave %s out", tl_radar_options_name(ctx, options, "variable"));
    vil_array *vil = c->foreign ? NULL : open_array(ctx, c, file);
    if (!vil)
        return;

    c->variable = "vil";
    c->units = tl_echoes[TL_VIL].units;
    c->echo = TL_VIL;
    c->y_rises = true;
    c->pixel_km = pixel_km(c);

    size_t frames = vil->shape[FRAME];
    c->event_frames = frames;
    c->ids = tl_hdf_texts(ctx, file, "id", vil->shape[EVENT]);
    for (size_t f = 0; f < c->n_frames; f++)
        c->times[f] = (int64_t)(f % frames * EVENT_SECONDS / (frames - 1));

    c->kept_bytes = tl_composite_pixels(c) * frames;
    vil->values = TL_NEW(ctx, unsigned char, c->kept_bytes);
    c->state = vil;
    c->read = read_frame;
}
