#include "formats/pickle_objects.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdlib.h>

json_t *tl_template(tl_ctx *ctx, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        abort(); /* out of memory */
    va_end(arguments);

    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    json_t *json = tl_json_own(ctx, json_loads(text, JSON_DECODE_ANY, NULL));
    tl_check(ctx, json, "this is no JSON: %s", text);
    free(text);
    return json;
}

const char *tl_number_key(tl_ctx *ctx, float value)
{
    return tl_format(ctx, "%.8e", value);
}

bool tl_is_number_key(const char *key)
{
    char again[32];
    snprintf(again, sizeof again, "%.8e", strtod(key, NULL));
    return strchr(key, '.') && tl_equal(key, again);
}

tl_object *tl_object_new(tl_ctx *ctx, tl_object_kind kind, const char *path, tl_object *const *items)
{
    tl_object *object = TL_NEW(ctx, tl_object, 1);
    *object = (tl_object){.kind = kind, .path = path};
    for (; items && *items; items++)
        tl_object_append(ctx, object, *items);
    return object;
}

void tl_object_append(tl_ctx *ctx, tl_object *list, tl_object *item)
{
    if (list->count == list->room) {
        list->room = 2 * list->room + 4;
        tl_object **items = TL_NEW(ctx, tl_object *, list->room);
        for (size_t i = 0; i < list->count; i++)
            items[i] = list->items[i];
        list->items = items;
    }
    list->items[list->count++] = item;
}

static tl_object_kind kind_of(const json_t *json)
{
    if (json_is_object(json))
        return TL_DICT;
    return json_is_array(json) ? TL_ARRAY : TL_SCALAR;
}

tl_object *tl_object_of(tl_ctx *ctx, const json_t *json)
{
    tl_object *object = tl_object_new(ctx, kind_of(json), NULL, NULL);
    object->scalar = json;

    for (size_t i = 0; i < json_array_size(json); i++)
        tl_object_append(ctx, object, tl_object_of(ctx, json_array_get(json, i)));

    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)json, key, value) {
        tl_object_append(ctx, object,
                         tl_is_number_key(key) ? TL_LITERAL("%s", key) : tl_object_text(ctx, key));
        tl_object_append(ctx, object, tl_object_of(ctx, value));
    }
    return object;
}

tl_object *tl_object_text(tl_ctx *ctx, const char *text)
{
    return tl_object_of(ctx, tl_json_own(ctx, json_string(text)));
}

tl_object *tl_instance(tl_ctx *ctx, const char *path, const json_t *attributes)
{
    tl_object *object = tl_object_new(ctx, TL_INSTANCE, path, NULL);
    object->state = attributes ? tl_object_of(ctx, attributes) : NULL;
    return object;
}

tl_object *tl_object_set(tl_ctx *ctx, tl_object *object, const char *key, tl_object *value)
{
    if (object->kind != TL_DICT && !object->state)
        object->state = tl_object_new(ctx, TL_DICT, NULL, NULL);

    tl_object *dict = object->kind == TL_DICT ? object : object->state;
    tl_object_append(ctx, dict, tl_object_text(ctx, key));
    tl_object_append(ctx, dict, value);
    return value;
}

tl_object *tl_object_get(const tl_object *object, const char *key)
{
    const tl_object *dict = object->kind == TL_DICT ? object : object->state;
    for (size_t i = 0; dict && i < dict->count; i += 2)
        if (tl_json_has(dict->items[i]->scalar, key))
            return dict->items[i + 1];
    return NULL;
}

tl_object *tl_object_pair(tl_ctx *ctx, const char *key, tl_object *value)
{
    return TL_OBJECT(TL_DICT, NULL, tl_object_text(ctx, key), value);
}

static tl_object *integer(tl_ctx *ctx, int64_t value)
{
    return tl_object_of(ctx, tl_json_own(ctx, json_integer(value)));
}

tl_object *tl_object_tensor(tl_ctx *ctx, tl_dtype type, int rank, int64_t rows, int64_t columns,
                            tl_content content)
{
    tl_object *storage = tl_object_new(ctx, TL_STORAGE, NULL, NULL);
    storage->type = type;
    storage->content = content;
    storage->content.size = (size_t)(rows * columns) * tl_dtype_size(type);

    tl_object *shape = TL_PY_TUPLE(NULL), *strides = TL_PY_TUPLE(NULL);
    for (int d = 0; d < rank; d++) {
        tl_object_append(ctx, shape, integer(ctx, d == 0 ? rows : columns));
        tl_object_append(ctx, strides, integer(ctx, d == 0 ? columns : 1));
    }

    /* The arguments are the storage, the offset, shape and strides, requires_grad, and the backward hooks. */
    return TL_PY_RESULT("torch._utils._rebuild_tensor_v2", storage, integer(ctx, 0), shape, strides,
                        tl_object_of(ctx, json_false()), TL_PY_RESULT("collections.OrderedDict", NULL));
}

static tl_object *bytes_of(tl_ctx *ctx, const void *bytes, size_t size)
{
    tl_object *object = tl_object_new(ctx, TL_RAW, NULL, NULL);
    object->content = (tl_content){.size = size, .payload = bytes};
    return object;
}

tl_object *tl_object_vector(tl_ctx *ctx, const double *values, size_t count)
{
    tl_object *array =
        TL_PY_RESULT("numpy._core.multiarray._reconstruct", TL_OBJECT(TL_NAME, "numpy.ndarray", NULL),
                     TL_PY_TUPLE(integer(ctx, 0)), bytes_of(ctx, "b", 1));

    /* The state is (version, shape, dtype, is in Fortran's order, data). */
    array->state =
        TL_PY_TUPLE(integer(ctx, 1), TL_PY_TUPLE(integer(ctx, (int64_t)count)),
                    TL_PY_RESULT("numpy.dtype", tl_object_text(ctx, "f8")), tl_object_of(ctx, json_false()),
                    bytes_of(ctx, values, count * sizeof *values));
    return array;
}
