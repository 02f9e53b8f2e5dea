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

void tl_hdf_silence(void)
{
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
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
    if (!tl_hdf_has_attribute(file, object, name))
        return H5I_INVALID_HID;
    return tl_hdf_own(ctx, H5Aopen_by_name(file, object, name, H5P_DEFAULT, H5P_DEFAULT));
}

/* At most `limit` characters of the text, which may be NULL, as printable ASCII. */
static const char *plain_text(tl_ctx *ctx, const char *text, size_t limit)
{
    char *copy = tl_format(ctx, "%.*s", (int)limit, text ? text : "");
    for (unsigned char *c = (unsigned char *)copy; *c; c++) {
        if (*c < ' ')
            *c = ' ';
        else if (*c > '~')
            *c = '?';
    }
    return tl_trim(ctx, copy);
}

/* The strings of an attribute or a dataset, each cut to `limit` characters. NULL unless it has `count`. */
static const char **read_texts(tl_ctx *ctx, hid_t id, size_t count, size_t limit)
{
    bool attribute = H5Iget_type(id) == H5I_ATTR;
    hid_t type = tl_hdf_own(ctx, attribute ? H5Aget_type(id) : H5Dget_type(id));
    hid_t space = tl_hdf_own(ctx, attribute ? H5Aget_space(id) : H5Dget_space(id));
    size_t size = H5Tget_size(type);
    if (H5Tget_class(type) != H5T_STRING || H5Sget_simple_extent_npoints(space) != (hssize_t)count ||
        size > MAX_TEXT)
        return NULL;

    void *stored = tl_alloc(ctx, count, size);
    herr_t status =
        attribute ? H5Aread(id, type, stored) : H5Dread(id, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, stored);
    if (status < 0)
        return NULL;

    /* Strings of variable length come as pointers, and the others one after another. */
    bool pointers = H5Tis_variable_str(type) > 0;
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

static double read_number(tl_ctx *ctx, hid_t attribute, size_t index, double otherwise)
{
    hssize_t count = H5Sget_simple_extent_npoints(tl_hdf_own(ctx, H5Aget_space(attribute)));
    if ((hssize_t)index >= count || count > MAX_NUMBERS)
        return otherwise;

    double numbers[MAX_NUMBERS] = {0};
    if (H5Aread(attribute, H5T_NATIVE_DOUBLE, numbers) >= 0)
        return numbers[index];

    const char **texts = read_texts(ctx, attribute, 1, MAX_TEXT);
    if (!texts)
        return otherwise;
    char *end;
    double spelt = strtod(texts[0], &end);
    return end > texts[0] && !*end ? spelt : otherwise;
}

double tl_hdf_number(tl_ctx *ctx, hid_t file, const char *object, const char *name, size_t index,
                     double otherwise)
{
    tl_scope scope = tl_scope_open(ctx);
    hid_t attribute = open_attribute(ctx, file, object, name);
    double number = attribute < 0 ? otherwise : read_number(ctx, attribute, index, otherwise);
    tl_scope_close(ctx, scope);
    return number;
}

hid_t tl_hdf_array(tl_ctx *ctx, hid_t file, const char *name, int rank, hsize_t *shape)
{
    hid_t id = tl_hdf_own(ctx, H5Dopen2(file, name, H5P_DEFAULT));
    hid_t space = tl_hdf_own(ctx, H5Dget_space(id));
    H5T_class_t kind = H5Tget_class(tl_hdf_own(ctx, H5Dget_type(id)));

    bool fits = (kind == H5T_INTEGER || kind == H5T_FLOAT) && H5Sget_simple_extent_ndims(space) == rank;
    if (tl_require(ctx, fits, "%s is no array of numbers with %d axes; copy the file again if it is damaged",
                   name, rank))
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

    size_t count = tl_composite_pixels(c);
    for (size_t i = 0; i < count; i++) {
        if (values[i] == k.masks[0] || values[i] == k.masks[1])
            values[i] = NAN;
        else if (values[i] == k.no_echo)
            values[i] = c->no_echo;
        else
            values[i] = k.gain * values[i] + k.offset;
    }
}

/* Makes the special values comparable with what the dataset stores. */
static tl_calibration as_stored(tl_ctx *ctx, hid_t dataset, tl_calibration k)
{
    hid_t type = tl_hdf_own(ctx, H5Dget_type(dataset));
    if (H5Tget_class(type) == H5T_FLOAT && H5Tget_size(type) == sizeof(float)) {
        k.no_echo = (float)k.no_echo;
        k.masks[0] = (float)k.masks[0];
        k.masks[1] = (float)k.masks[1];
    }

    /* Producers also call the bottom of the scale missing, as KNMI does with all its dry pixels. */
    for (size_t m = 0; m < TL_COUNT(k.masks); m++)
        if (k.masks[m] == 0 && k.no_echo == 0)
            k.masks[m] = NAN;
    return k;
}

void tl_hdf_image(tl_ctx *ctx, tl_composite *c, hid_t file, const char *name, tl_calibration calibration)
{
    hsize_t shape[2] = {0};
    image *state = TL_NEW(ctx, image, 1);
    state->id = tl_hdf_array(ctx, file, name, 2, shape);
    state->calibration = as_stored(ctx, state->id, calibration);

    const tl_calibration *k = &state->calibration;
    tl_check(ctx, isfinite(k->gain) && k->gain != 0 && isfinite(k->offset),
             "its gain is %g and its offset %g; correct them", k->gain, k->offset);

    c->no_echo = k->gain * k->no_echo + k->offset;
    c->state = state;
    c->read = read_image;
    tl_composite_set_shape(ctx, c, shape[0], shape[1]);
    tl_composite_set_frames(ctx, c, 1);
}
