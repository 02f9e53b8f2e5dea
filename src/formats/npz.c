#include "formats/npz.h"

#include "base/dtype.h"
#include "base/text.h"
#include "formats/archive.h"
#include "remote/object.h"

#include <stdlib.h>

/* Deflate compresses equal bytes by no more than this. */
enum { MAX_COMPRESSION = 1040 };
enum { MAX_HEADER = 10000, MAX_TEXT = 1000 };

struct tl_npz {
    tl_archive archive;
};

/* A .npy file has a magic word, two bytes of version, the length of its header, that header as a Python
 * dictionary, and the values. */
typedef struct {
    const char *header;
    const char *data;
    size_t size; /* of the data */
} npy;

const tl_npz *tl_npz_open(tl_ctx *ctx, const char *path)
{
    tl_npz *npz = TL_NEW(ctx, tl_npz, 1);
    npz->archive = tl_archive_open(ctx, path, MAX_COMPRESSION);
    return tl_ok(ctx) ? npz : NULL;
}

static int64_t entry_of(tl_ctx *ctx, const tl_npz *npz, const char *name)
{
    return npz ? tl_archive_find(&npz->archive, tl_format(ctx, "%s.npy", name)) : -1;
}

bool tl_npz_has(tl_ctx *ctx, const tl_npz *npz, const char *name)
{
    return entry_of(ctx, npz, name) >= 0;
}

static npy split_npy(tl_ctx *ctx, const char *bytes, size_t size, const char *name)
{
    static const char magic[] = "\x93NUMPY";
    enum { VERSION = 6, LENGTH = 8, SHORTEST = 12 };
    if (!tl_require(ctx, size >= SHORTEST && memcmp(bytes, magic, strlen(magic)) == 0,
                    "its array %s is not in NumPy's format", name))
        return (npy){.header = ""};

    tl_dtype of_length = bytes[VERSION] == 1 ? TL_U16 : TL_U32;
    size_t start = LENGTH + tl_dtype_size(of_length),
           length = (size_t)tl_dtype_read(bytes + LENGTH, of_length, 0);
    if (!tl_require(ctx, length <= MAX_HEADER && start + length <= size, "its array %s has a damaged header",
                    name))
        return (npy){.header = ""};
    return (npy){.header = tl_format(ctx, "%.*s", (int)length, bytes + start),
                 .data = bytes + start + length,
                 .size = size - start - length};
}

static npy read_npy(tl_ctx *ctx, const tl_npz *npz, const char *name)
{
    int64_t index = entry_of(ctx, npz, name);
    if (!tl_require(ctx, index >= 0, "it has no array named %s", name))
        return (npy){.header = ""};

    size_t size = tl_archive_size(ctx, &npz->archive, index, name);
    if (!tl_require(ctx, size / sizeof(double) <= TL_NPZ_MAX_VALUES,
                    "its array %s is over the limit of 2 GiB", name))
        return (npy){.header = ""};
    char *bytes = TL_NEW(ctx, char, size);
    tl_archive_read(ctx, &npz->archive, index, bytes, size);
    return split_npy(ctx, bytes, size, name);
}

/* The header from the value of a key on, or "" if it lacks the key. */
static const char *field(tl_ctx *ctx, npy file, const char *key)
{
    const char *label = tl_format(ctx, "'%s':", key), *found = strstr(file.header, label);
    if (!found)
        return "";
    found += strlen(label);
    return found + strspn(found, " ");
}

/* Such as "f8". It is empty for a type that is big-endian or has fields. */
static const char *type_code(tl_ctx *ctx, npy file)
{
    const char *quoted = field(ctx, file, "descr");
    const char *code = tl_after(quoted, "'<") ? tl_after(quoted, "'<") : tl_after(quoted, "'|");
    return code ? tl_format(ctx, "%.*s", (int)strcspn(code, "'"), code) : "";
}

/* False if the text does not start with a tuple of sizes within the limits. */
static bool parse_shape(const char *text, tl_npz_values *array)
{
    if (*text != '(')
        return false;

    array->count = 1;
    text++;
    while (*text != ')') {
        char *end;
        unsigned long long size = strtoull(text, &end, 10);
        if (end == text || array->rank == TL_NPZ_RANK || size > TL_NPZ_MAX_VALUES ||
            array->count * size > TL_NPZ_MAX_VALUES)
            return false;
        array->shape[array->rank++] = size;
        array->count *= size;
        text = end + strspn(end, ", ");
    }
    return true;
}

/* Where the element with this index in C order lies in Fortran's order. */
static size_t in_fortran_order(const tl_npz_values *array, size_t index)
{
    size_t at = 0;
    for (int d = array->rank - 1; d >= 0; d--) {
        at = at * array->shape[d] + index % array->shape[d];
        index /= array->shape[d];
    }
    return at;
}

static tl_npz_values values_of(tl_ctx *ctx, npy file, const char *name)
{
    tl_dtype type = tl_dtype_of_numpy(type_code(ctx, file));
    tl_npz_values array = {0};
    tl_check(ctx, type != TL_NO_NUMBER, "its array %s does not hold little-endian numbers", name);
    tl_check(ctx, parse_shape(field(ctx, file, "shape"), &array),
             "its array %s has a damaged shape, or is over the limits of %d axes and %d values", name,
             TL_NPZ_RANK, TL_NPZ_MAX_VALUES);
    if (!tl_require(ctx, array.count * tl_dtype_size(type) == file.size,
                    "its array %s does not have the size that its shape needs; copy the file again", name))
        return (tl_npz_values){0};

    bool is_fortran = tl_after(field(ctx, file, "fortran_order"), "True");
    double *values = TL_NEW(ctx, double, array.count);
    for (size_t i = 0; i < array.count; i++)
        values[i] = tl_dtype_read(file.data, type, is_fortran ? in_fortran_order(&array, i) : i);
    array.values = values;
    return array;
}

tl_npz_values tl_npz_array(tl_ctx *ctx, const tl_npz *npz, const char *name)
{
    return values_of(ctx, read_npy(ctx, npz, name), name);
}

tl_npz_values tl_npy_read(tl_ctx *ctx, const char *path)
{
    size_t size;
    const char *bytes =
        tl_file_read(ctx, tl_object_local(ctx, path), TL_NPZ_MAX_VALUES * sizeof(double), &size);
    return bytes ? values_of(ctx, split_npy(ctx, bytes, size, path), path) : (tl_npz_values){0};
}

const char *tl_npz_text(tl_ctx *ctx, const tl_npz *npz, const char *name)
{
    /* NumPy has bytes under the code S, and four bytes for each character under U. */
    npy file = read_npy(ctx, npz, name);
    char code = *type_code(ctx, file);
    if (!tl_require(ctx, (code == 'S' || code == 'U') && file.size <= MAX_TEXT,
                    "its array %s is no short text", name))
        return "";

    size_t width = code == 'U' ? 4 : 1;
    char *text = TL_NEW(ctx, char, file.size / width + 1);
    for (size_t i = 0; i < file.size / width; i++)
        text[i] = file.data[i * width];
    return text;
}
