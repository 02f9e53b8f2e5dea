#include "formats/store.h"

#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

const tl_array *tl_store_array(const tl_store *store, const char *name)
{
    for (const tl_array *array = store->arrays; array < store->arrays + store->count; array++)
        if (tl_equal(array->name, name))
            return array;
    return NULL;
}

const char *tl_array_text(const tl_array *array, const char *attribute)
{
    return tl_json_string(array->attributes, attribute, "");
}

double tl_array_number(const tl_array *array, const char *attribute, size_t index, double otherwise)
{
    const json_t *value = tl_json_at(array->attributes, attribute);
    if (json_is_array(value))
        value = json_array_get(value, index);
    else if (index > 0)
        return otherwise;

    if (json_is_number(value))
        return json_number_value(value);
    const char *text = json_string_value(value);
    if (!text)
        return otherwise;
    char *end = NULL;
    double number = strtod(text, &end);
    return end > text ? number : otherwise;
}

int tl_array_axis(const tl_array *array, const char *dimension)
{
    for (int d = 0; d < array->rank; d++)
        if (tl_equal(array->dimensions[d], dimension))
            return d;
    return -1;
}

/* What must be added to a negative value of a signed type whose attribute _Unsigned is true; otherwise 0. */
static double unsigned_wrap(const tl_array *array)
{
    bool is_signed = array->type == TL_I8 || array->type == TL_I16 || array->type == TL_I32;
    if (!is_signed || strcasecmp(tl_array_text(array, "_Unsigned"), "true") != 0)
        return 0;
    return ldexp(1, 8 * (int)tl_dtype_size(array->type));
}

void tl_array_unpack(const tl_array *array, double *values, size_t count)
{
    double wrap = unsigned_wrap(array);
    double scale = tl_array_number(array, "scale_factor", 0, 1);
    double offset = tl_array_number(array, "add_offset", 0, 0);

    /* The stored values that mean "missing", rounded or wrapped as the values are. */
    double marks[] = {
        tl_array_number(array, "_FillValue", 0, NAN), tl_array_number(array, "missing_value", 0, NAN),
        tl_array_number(array, "missing_value", 1, NAN), tl_array_number(array, "missing_value", 2, NAN)};
    for (size_t m = 0; m < TL_COUNT(marks); m++) {
        if (array->type == TL_F32)
            marks[m] = (float)marks[m];
        else if (marks[m] < 0)
            marks[m] += wrap;
    }

    /* Most fields are plain floats, in which only NaN is missing. */
    bool has_marks = !isnan(marks[0]) || !isnan(marks[1]) || !isnan(marks[2]) || !isnan(marks[3]);
    if (!has_marks && wrap == 0 && scale == 1 && offset == 0)
        return;

    for (size_t i = 0; i < count; i++) {
        double value = values[i] + (values[i] < 0 ? wrap : 0);
        bool missing = value == marks[0] || value == marks[1] || value == marks[2] || value == marks[3];
        values[i] = missing ? NAN : value * scale + offset;
    }
}

void tl_store_read(tl_ctx *ctx, tl_store *store, const tl_array *array, const tl_slab *slab, double *values)
{
    if (tl_ok(ctx))
        store->read(ctx, store, array, slab, values);
    if (!tl_ok(ctx))
        return;

    size_t count = 1;
    for (int d = 0; d < array->rank; d++)
        count *= slab->count[d];
    tl_array_unpack(array, values, count);
}

double *tl_store_read_all(tl_ctx *ctx, tl_store *store, const tl_array *array)
{
    tl_slab all = {0};
    double count = 1;
    for (int d = 0; d < array->rank; d++) {
        all.count[d] = array->shape[d];
        count *= (double)array->shape[d];
    }
    if (!tl_require(ctx, count <= TL_MAX_LENGTH, "%s has over %d values", array->name, TL_MAX_LENGTH))
        return NULL;

    double *values = TL_NEW(ctx, double, (size_t)count);
    tl_store_read(ctx, store, array, &all, values);
    return tl_ok(ctx) ? values : NULL;
}
