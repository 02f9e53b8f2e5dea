#include "nowcast/radar/hdf.h"

#include "base/text.h"
#include "formats/netcdf_lock.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_NUMBERS = 16, MAX_TEXT = 1 << 12, MAX_NAME = 64 };

static void release(void *id)
{
    tl_netcdf_lock();
    H5Idec_ref(*(hid_t *)id);
    tl_netcdf_unlock();
}

hid_t tl_hdf_own(tl_ctx *ctx, hid_t id)
{
    if (id >= 0)
        tl_own(ctx, memcpy(TL_NEW(ctx, hid_t, 1), &id, sizeof id), release);
    return id;
}

hid_t tl_hdf_open(tl_ctx *ctx, const char *path)
{
    return tl_ok(ctx) ? tl_hdf_own(ctx, H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT)) : H5I_INVALID_HID;
}

bool tl_hdf_has(hid_t file, const char *object)
{
    return H5Lexists(file, object, H5P_DEFAULT) > 0;
}

bool tl_hdf_has_attribute(hid_t file, const char *object, const char *name)
{
    return (tl_equal(object, "/") || tl_hdf_has(file, object)) &&
           H5Aexists_by_name(file, object, name, H5P_DEFAULT) > 0;
}

static hid_t open_attribute(tl_ctx *ctx, hid_t file, const char *object, const char *name)
{
    return tl_hdf_has_attribute(file, object, name)
               ? tl_hdf_own(ctx, H5Aopen_by_name(file, object, name, H5P_DEFAULT, H5P_DEFAULT))
               : H5I_INVALID_HID;
}

static const char *plain_text(tl_ctx *ctx, const char *text, size_t limit)
{
    char *copy = tl_format(ctx, "%.*s", (int)limit, text ? text : "");
    for (unsigned char *c = (unsigned char *)copy; *c; c++)
        *c = *c < ' ' ? ' ' : *c > '~' ? '?' : *c;
    return tl_trim(ctx, copy);
}

/* Of an attribute or a dataset. */
static const char **read_texts(tl_ctx *ctx, hid_t id, size_t count, size_t limit)
{
    bool attribute = H5Iget_type(id) == H5I_ATTR;
    hid_t type = tl_hdf_own(ctx, attribute ? H5Aget_type(id) : H5Dget_type(id)),
          space = tl_hdf_own(ctx, attribute ? H5Aget_space(id) : H5Dget_space(id));
    size_t size = H5Tget_size(type);
    if (H5Tget_class(type) != H5T_STRING || H5Sget_simple_extent_npoints(space) != (hssize_t)count ||
        size > MAX_TEXT)
        return NULL;
    bool pointers = H5Tis_variable_str(type) > 0;
    void *stored = tl_alloc(ctx, count, size);
    if ((attribute ? H5Aread(id, type, stored) : H5Dread(id, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, stored)) <
        0)
        return NULL;
    const char **texts = TL_NEW(ctx, const char *, count);
    for (size_t i = 0; i < count; i++)
        texts[i] = pointers ? plain_text(ctx, ((char **)stored)[i], limit)
                            : plain_text(ctx, (char *)stored + i * size, TL_MIN(size, limit));
    if (pointers)
        H5Treclaim(type, space, H5P_DEFAULT, stored);
    return texts;
}

const char *tl_hdf_text(tl_ctx *ctx, hid_t file, const char *object, const char *name)
{
    hid_t attribute = open_attribute(ctx, file, object, name);
    const char **texts = attribute >= 0 ? read_texts(ctx, attribute, 1, MAX_TEXT) : NULL;
    return texts ? texts[0] : "";
}

const char **tl_hdf_texts(tl_ctx *ctx, hid_t file, const char *dataset, size_t count)
{
    hid_t id = tl_hdf_own(ctx, H5Dopen2(file, dataset, H5P_DEFAULT));
    return id >= 0 ? read_texts(ctx, id, count, MAX_NAME) : NULL;
}

double tl_hdf_number(tl_ctx *ctx, hid_t file, const char *object, const char *name, size_t index,
                     double otherwise)
{
    tl_scope scope = tl_scope_open(ctx);
    hid_t attribute = open_attribute(ctx, file, object, name);
    hssize_t count =
        attribute < 0 ? 0 : H5Sget_simple_extent_npoints(tl_hdf_own(ctx, H5Aget_space(attribute)));
    double numbers[MAX_NUMBERS] = {0};
    bool fits = (hssize_t)index < count && count <= MAX_NUMBERS,
         found = fits && H5Aread(attribute, H5T_NATIVE_DOUBLE, numbers) >= 0;
    const char **texts = fits && !found ? read_texts(ctx, attribute, 1, MAX_TEXT) : NULL;
    if (texts) {
        char *end;
        numbers[0] = strtod(texts[0], &end);
        found = end > texts[0] && !*end;
    }
    tl_scope_close(ctx, scope);
    return found ? numbers[index] : otherwise;
}

hid_t tl_hdf_array(tl_ctx *ctx, hid_t file, const char *name, int rank, hsize_t *shape)
{
    hid_t id = tl_hdf_own(ctx, H5Dopen2(file, name, H5P_DEFAULT)), space = tl_hdf_own(ctx, H5Dget_space(id));
    H5T_class_t kind = H5Tget_class(tl_hdf_own(ctx, H5Dget_type(id)));
    if (tl_require(
            ctx, (kind == H5T_INTEGER || kind == H5T_FLOAT) && H5Sget_simple_extent_ndims(space) == rank,
            "%s is no array of numbers with %d axes; copy the file again if it is damaged", name, rank))
        H5Sget_simple_extent_dims(space, shape, NULL);
    return id;
}

void tl_hdf_check_read(tl_ctx *ctx, herr_t status)
{
    tl_check(
        ctx, status >= 0,
        "its values cannot be read; copy it again if it is damaged, or compress it with gzip if it has a "
        "filter such as LZF");
}

typedef struct {
    hid_t id;
    tl_calibration calibration;
} image;

static void read_image(tl_ctx *ctx, tl_composite *c, size_t frame, double *values)
{
    (void)frame;
    const image *state = c->state;
    tl_calibration k = state->calibration;
    tl_hdf_check_read(ctx, H5Dread(state->id, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values));
    for (size_t i = 0, count = tl_composite_pixels(c); i < count; i++)
        values[i] = values[i] == k.masks[0] || values[i] == k.masks[1] ? NAN
                    : values[i] == k.no_echo                           ? c->no_echo
                                                                       : k.gain * values[i] + k.offset;
}

void tl_hdf_image(tl_ctx *ctx, tl_composite *c, hid_t file, const char *name, tl_calibration calibration)
{
    hsize_t shape[2] = {0};
    image *state = TL_NEW(ctx, image, 1);
    *state = (image){tl_hdf_array(ctx, file, name, 2, shape), calibration};
    tl_calibration *k = &state->calibration;
    hid_t type = tl_hdf_own(ctx, H5Dget_type(state->id));
    bool single = H5Tget_class(type) == H5T_FLOAT && H5Tget_size(type) == sizeof(float);
    k->no_echo = single ? (float)k->no_echo : k->no_echo;
    for (size_t m = 0; m < TL_COUNT(k->masks); m++) {
        k->masks[m] = single ? (float)k->masks[m] : k->masks[m];
        /* Producers also call the bottom of the scale missing, as KNMI does with all its dry pixels. */
        if (k->masks[m] == 0 && k->no_echo == 0)
            k->masks[m] = NAN;
    }
    tl_check(ctx, isfinite(k->gain) && k->gain != 0 && isfinite(k->offset),
             "its gain is %g and its offset %g; correct them", k->gain, k->offset);
    c->no_echo = k->gain * k->no_echo + k->offset;
    c->state = state;
    c->read = read_image;
    tl_composite_shape(ctx, c, shape[0], shape[1]);
    tl_composite_frames(ctx, c, 1);
}
