/* pickle_objects.h: Python objects, built to be pickled once. They may be shared, and may have cycles through
 * a state. */
#pragma once
#include "base/dtype.h"
#include "base/json.h"

/* Bytes that are made when they are written, in a scope of their own. */
typedef struct {
    size_t size;
    const void *(*make)(tl_ctx *ctx, const void *payload); /* NULL if the payload is the bytes */
    const void *payload;
} tl_content;

typedef enum {
    TL_SCALAR, /* None, a truth value, a number or text */
    TL_RAW,    /* bytes */
    TL_TUPLE,
    TL_ARRAY,    /* a list */
    TL_DICT,     /* keys and values alternate */
    TL_NAME,     /* a class or function */
    TL_CALL,     /* the result of a call; the items are the arguments */
    TL_INSTANCE, /* made without its constructor */
    TL_STORAGE,  /* of a tensor */
} tl_object_kind;

typedef struct tl_object tl_object;
struct tl_object {
    tl_object_kind kind;
    const json_t *scalar;
    const char *path; /* of a class or function, with its module */
    tl_object **items, *state;
    size_t count, room;
    tl_content content;
    tl_dtype type; /* of a storage; TL_U8 stands for bool */
    uint32_t memo; /* one more than its place in the pickle's memo, once it is written */
};

/* Parses JSON from a printf format in which single quotes stand for double ones. Arguments are not escaped,
 * so they must not hold a user's text. */
json_t *tl_template(tl_ctx *ctx, const char *format, ...) TL_PRINTF(2);
/* A Python dictionary may have numbers as keys, as an imputer's has, but JSON may not. tl_object_of turns a
 * key in this form into a number. */
const char *tl_number_key(tl_ctx *ctx, float value);
bool tl_is_number_key(const char *key);

/* Converts JSON, whose scalars it borrows. NULL becomes None. */
tl_object *tl_object_of(tl_ctx *ctx, const json_t *json);
#define TL_LITERAL(...) tl_object_of(ctx, tl_template(ctx, __VA_ARGS__))
tl_object *tl_object_text(tl_ctx *ctx, const char *text);
/* The items end with NULL. */
tl_object *tl_object_new(tl_ctx *ctx, tl_object_kind kind, const char *path, tl_object *const *items);
#define TL_OBJECT(kind, path, ...) tl_object_new(ctx, kind, path, (tl_object *[]){__VA_ARGS__, NULL})
#define TL_PY_TUPLE(...) TL_OBJECT(TL_TUPLE, NULL, __VA_ARGS__)
#define TL_PY_RESULT(path, ...) TL_OBJECT(TL_CALL, path, __VA_ARGS__)
/* An instance of the class at `path`. Its attributes are a JSON object, or NULL for none. */
tl_object *tl_instance(tl_ctx *ctx, const char *path, const json_t *attributes);

void tl_object_append(tl_ctx *ctx, tl_object *list, tl_object *item);
/* Adds a new key to a dictionary, or a new attribute to anything else. Returns the value. */
tl_object *tl_object_set(tl_ctx *ctx, tl_object *object, const char *key, tl_object *value);
/* Returns the value of a key or attribute, or NULL if there is none. */
tl_object *tl_object_get(const tl_object *object, const char *key);
/* The dictionary {key: value}. */
tl_object *tl_object_pair(tl_ctx *ctx, const char *key, tl_object *value);

/* A torch.Tensor of rank 0 to 2, in C order. The content's size is set here. */
tl_object *tl_object_tensor(tl_ctx *ctx, tl_dtype type, int rank, int64_t rows, int64_t columns,
                            tl_content content);
/* A NumPy vector. Borrows the values. */
tl_object *tl_object_vector(tl_ctx *ctx, const double *values, size_t count);
