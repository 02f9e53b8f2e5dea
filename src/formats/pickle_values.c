/* Looking into unpickled objects. Declared in pickle.h. */
#include "formats/pickle.h"

#include "base/dtype.h"
#include "base/text.h"

const tl_py *tl_py_fields(const tl_py *object)
{
    if (object && !object->keyed)
        object = object->state;
    return object && object->keyed ? object : NULL;
}

size_t tl_py_pairs(const tl_py *object)
{
    const tl_py *fields = tl_py_fields(object);
    return fields ? fields->count / 2 : 0;
}

const tl_py *tl_py_get(const tl_py *object, const char *key)
{
    const tl_py *fields = tl_py_fields(object);
    for (size_t i = 0; fields && i < fields->count; i += 2)
        if (tl_equal(tl_py_text(fields->items[i], ""), key))
            return fields->items[i + 1]->kind == TL_PY_NONE ? NULL : fields->items[i + 1];
    return NULL;
}

const tl_py *tl_py_item(const tl_py *object, size_t index)
{
    return object && object->items && index < object->count ? object->items[index] : NULL;
}

const char *tl_py_text(const tl_py *object, const char *otherwise)
{
    return object && object->kind == TL_PY_TEXT ? object->text : otherwise;
}

int64_t tl_py_int(const tl_py *object, int64_t otherwise)
{
    return object && object->kind == TL_PY_INT ? object->integer : otherwise;
}

const tl_py *tl_py_call(const tl_py *object, const char *name)
{
    return object && object->kind == TL_PY_CALL && tl_equal(object->text, name) ? object->args : NULL;
}

enum { MAX_DEPTH = 100, ITEM_COST = 64 };

static json_t *convert(tl_ctx *ctx, const tl_py *object, int depth, int64_t *bytes_left);

static json_t *convert_list(tl_ctx *ctx, const tl_py *list, int depth, int64_t *bytes_left)
{
    json_t *result = json_array();
    for (size_t i = 0; tl_ok(ctx) && i < list->count; i++) {
        json_t *item = convert(ctx, list->items[i], depth + 1, bytes_left);
        json_array_append_new(result, item ? item : json_null());
    }
    return result;
}

/* A key that is no string is written as a number. */
static json_t *convert_dictionary(tl_ctx *ctx, const tl_py *dictionary, int depth, int64_t *bytes_left)
{
    json_t *result = json_object();
    for (size_t i = 0; tl_ok(ctx) && i < dictionary->count; i += 2) {
        json_t *key = convert(ctx, dictionary->items[i], depth + 1, bytes_left);
        json_t *value = convert(ctx, dictionary->items[i + 1], depth + 1, bytes_left);

        char number[32];
        snprintf(number, sizeof number, "%.17g", json_number_value(key));
        json_object_set_new(result, json_is_string(key) ? json_string_value(key) : number, value);
        json_decref(key);
    }
    return result;
}

/* An object that is referred to twice is converted twice, so a small pickle could fill the memory.
 * `bytes_left` is roughly how much larger the result may still grow. */
static json_t *convert(tl_ctx *ctx, const tl_py *object, int depth, int64_t *bytes_left)
{
    bool has_text = object->kind == TL_PY_TEXT || object->kind == TL_PY_CALL || object->kind == TL_PY_GLOBAL;
    *bytes_left -= ITEM_COST + (has_text ? (int64_t)strlen(object->text) : 0);
    if (!tl_require(ctx, depth < MAX_DEPTH && *bytes_left > 0,
                    "its metadata is nested over %d deep or is over 128 MiB", MAX_DEPTH))
        return NULL;

    if (object->keyed)
        return convert_dictionary(ctx, object, depth, bytes_left);
    switch (object->kind) {
    case TL_PY_LIST:
        return convert_list(ctx, object, depth, bytes_left);
    case TL_PY_BOOL:
        return json_boolean(object->integer);
    case TL_PY_INT:
        return json_integer(object->integer);
    case TL_PY_REAL:
        return tl_json_real(object->real);
    case TL_PY_TEXT:
        return json_string(object->text);
    default:
        return has_text ? json_sprintf("<%s>", object->text) : json_null();
    }
}

json_t *tl_py_json(tl_ctx *ctx, const tl_py *object)
{
    int64_t bytes_left = 128 << 20;
    return object ? tl_json_own(ctx, convert(ctx, object, 0, &bytes_left)) : NULL;
}

/* Returns the bytes of a NumPy array's data, or NULL. Protocol 2 has no bytes, so there they come as a text
 * with one code point for each, in UTF-8. */
static const unsigned char *array_bytes(tl_ctx *ctx, const tl_py *data, size_t *size)
{
    if (tl_py_call(data, "encode"))
        data = tl_py_item(data->args, 0);
    if (!data || (data->kind != TL_PY_TEXT && data->kind != TL_PY_BYTES))
        return NULL;

    const unsigned char *text = (const unsigned char *)data->text;
    unsigned char *bytes = TL_NEW(ctx, unsigned char, data->count);
    *size = 0;
    for (size_t i = 0; i < data->count; i++) {
        unsigned char byte = text[i];
        if (data->kind == TL_PY_TEXT && byte >= 0x80) {
            i++;
            byte = (unsigned char)(byte << 6 | (text[i] & 63));
        }
        bytes[(*size)++] = byte;
    }
    return bytes;
}

double *tl_py_numbers(tl_ctx *ctx, const tl_py *object, size_t *count)
{
    /* The state of an array is (version, shape, dtype, is in Fortran's order, data). */
    enum { DTYPE = 2, DATA = 4 };
    const tl_py *state = tl_py_call(object, "_reconstruct") ? object->state : NULL;
    tl_dtype type =
        tl_dtype_of_numpy(tl_py_text(tl_py_item(tl_py_call(tl_py_item(state, DTYPE), "dtype"), 0), ""));
    *count = 0;
    if (type == TL_NO_NUMBER)
        return NULL;

    size_t size = 0;
    const unsigned char *bytes = array_bytes(ctx, tl_py_item(state, DATA), &size);
    if (!bytes || size % tl_dtype_size(type) != 0)
        return NULL;

    *count = size / tl_dtype_size(type);
    double *values = TL_NEW(ctx, double, *count);
    for (size_t i = 0; i < *count; i++)
        values[i] = tl_dtype_read(bytes, type, i);
    return values;
}

double *tl_py_vector(tl_ctx *ctx, const tl_py *object, size_t count)
{
    size_t found;
    double *values = tl_py_numbers(ctx, object, &found);
    return found == count ? values : NULL;
}
