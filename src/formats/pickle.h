/* pickle.h: a Python pickle, read as data. Nothing in it is imported or called.
 *
 * The objects form a graph that may have cycles. The getters accept NULL, and return NULL or `otherwise` for
 * an object of another kind. */
#pragma once
#include "base/json.h"

typedef enum {
    TL_PY_NONE,
    TL_PY_BOOL,
    TL_PY_INT,
    TL_PY_REAL,
    TL_PY_TEXT,
    TL_PY_BYTES,
    TL_PY_LIST, /* tuples and sets too */
    TL_PY_DICT,
    TL_PY_GLOBAL,     /* text: the name of a class or function, without its module */
    TL_PY_CALL,       /* text: the name of what would be called */
    TL_PY_PERSISTENT, /* args: its id */
} tl_py_kind;

typedef struct tl_py tl_py;
struct tl_py {
    tl_py_kind kind;
    bool keyed;         /* items alternate between key and value */
    size_t count, room; /* of items, or of the bytes of text */
    union {
        int64_t integer;
        double real;
        const char *text; /* followed by a NUL */
    };
    tl_py **items, *args, *state;
};

const tl_py *tl_pickle_read(tl_ctx *ctx, const void *bytes, size_t size);

/* The object that holds the keys and values of a dictionary, or the attributes of an instance. */
const tl_py *tl_py_fields(const tl_py *object);
/* The number of its keys or attributes. */
size_t tl_py_pairs(const tl_py *object);
/* Returns NULL for a key that is absent or None. */
const tl_py *tl_py_get(const tl_py *object, const char *key);
const tl_py *tl_py_item(const tl_py *object, size_t index);
const char *tl_py_text(const tl_py *object, const char *otherwise);
int64_t tl_py_int(const tl_py *object, int64_t otherwise);
/* The arguments, if the object is the result of calling something of that name. */
const tl_py *tl_py_call(const tl_py *object, const char *name);
/* Converts plain values, lists and dictionaries. Any other object becomes its class name in angle brackets.
 */
json_t *tl_py_json(tl_ctx *ctx, const tl_py *object);
/* The values of a NumPy vector and their number, or NULL and 0 if it is anything else. */
double *tl_py_numbers(tl_ctx *ctx, const tl_py *object, size_t *count);
/* The same, but NULL unless it has `count` values. */
double *tl_py_vector(tl_ctx *ctx, const tl_py *object, size_t count);
