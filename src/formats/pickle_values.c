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

/* An object that is referred to twice is converted twice, so the result has a budget, roughly in bytes. */
static json_t *convert(tl_ctx *ctx, const tl_py *object, int depth, int64_t *budget)
{
    bool named = object->kind == TL_PY_TEXT || object->kind == TL_PY_CALL || object->kind == TL_PY_GLOBAL;
    *budget -= ITEM_COST + (named ? (int64_t)strlen(object->text) : 0);
    if (!tl_require(ctx, depth < MAX_DEPTH && *budget > 0,
                    "its metadata is nested over %d deep or is over 128 MiB", MAX_DEPTH))
        return NULL;
    if (object->keyed || object->kind == TL_PY_LIST) {
        json_t *result = object->keyed ? json_object() : json_array();
        for (size_t i = 0; tl_ok(ctx) && i < object->count; i++) {
            json_t *item = convert(ctx, object->items[i], depth + 1, budget);
            if (!object->keyed) {
                json_array_append_new(result, item ? item : json_null());
                continue;
            }
            char number[32];
            snprintf(number, sizeof number, "%.17g", json_number_value(item));
            json_object_set_new(result, json_is_string(item) ? json_string_value(item) : number,
                                convert(ctx, object->items[++i], depth + 1, budget));
            json_decref(item);
        }
        return result;
    }
    switch (object->kind) {
    case TL_PY_BOOL:
        return json_boolean(object->integer);
    case TL_PY_INT:
        return json_integer(object->integer);
    case TL_PY_REAL:
        return tl_json_real(object->real);
    case TL_PY_TEXT:
        return json_string(object->text);
    default:
        return named ? json_sprintf("<%s>", object->text) : json_null();
    }
}

json_t *tl_py_json(tl_ctx *ctx, const tl_py *object)
{
    int64_t budget = 128 << 20;
    return object ? tl_json_own(ctx, convert(ctx, object, 0, &budget)) : NULL;
}

double *tl_py_vector(tl_ctx *ctx, const tl_py *object, size_t count)
{
    const tl_py *state = tl_py_call(object, "_reconstruct") ? object->state : NULL,
                *stored = tl_py_item(state, 4);
    const char *dtype = tl_py_text(tl_py_item(tl_py_call(tl_py_item(state, 2), "dtype"), 0), "");
    tl_dtype type = tl_equal(dtype, "f8") ? TL_F64 : TL_F32;
    /* Protocol 2 has no bytes, so they come as text with one code point each. */
    if (tl_py_call(stored, "encode"))
        stored = tl_py_item(stored->args, 0);
    if (!tl_among(dtype, "f4 f8") || !stored || (stored->kind != TL_PY_TEXT && stored->kind != TL_PY_BYTES))
        return NULL;
    unsigned char *bytes = TL_NEW(ctx, unsigned char, stored->count);
    const unsigned char *text = (const unsigned char *)stored->text;
    size_t size = 0;
    for (size_t i = 0; i < stored->count; i++) {
        bool pair = stored->kind == TL_PY_TEXT && text[i] >= 0x80;
        bytes[size++] = pair ? (unsigned char)(text[i] << 6 | (text[i + 1] & 63)) : text[i];
        i += pair;
    }
    double *values = size == count * tl_dtype_size(type) ? TL_NEW(ctx, double, count) : NULL;
    for (size_t i = 0; values && i < count; i++)
        values[i] = tl_dtype_read(bytes, type, i);
    return values;
}
