/* The root group of a netCDF file. Declared in store.h. */
#include "base/file.h"
#include "formats/netcdf_lock.h"
#include "formats/store.h"

#include <math.h>
#include <netcdf.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TEXT = 1 << 16, MAX_NUMBERS = 16 };

typedef struct {
    tl_store store;
    int id, *variables; /* [array] */
    bool *prepared;     /* [array], whether its chunk cache has been set */
    double least_bytes; /* that a file in the classic format needs for what has been seen of this one */
} file;

/* In the classic format, the bytes of the header's start and those of each entry, apart from names and
 * values. */
enum {
    HEADER_BYTES = 32,
    DIMENSION_BYTES = 8,
    ATTRIBUTE_BYTES = 12,
    VARIABLE_BYTES = 28,
    BYTES_PER_AXIS = 4
};

#define NC(call) (tl_ok(ctx) ? check(ctx, call) : (void)0)

static void check(tl_ctx *ctx, int status)
{
    tl_check(ctx, status == NC_NOERR, "%s; copy the file again if it is truncated or damaged",
             nc_strerror(status));
}

static void release(void *object)
{
    tl_netcdf_lock();
    nc_close(((file *)object)->id);
    tl_netcdf_unlock();
}

static tl_dtype number_type(nc_type type)
{
    static const tl_dtype types[] = {[NC_BYTE] = TL_I8,    [NC_UBYTE] = TL_U8,   [NC_SHORT] = TL_I16,
                                     [NC_USHORT] = TL_U16, [NC_INT] = TL_I32,    [NC_UINT] = TL_U32,
                                     [NC_INT64] = TL_I64,  [NC_UINT64] = TL_U64, [NC_FLOAT] = TL_F32,
                                     [NC_DOUBLE] = TL_F64};
    return type > 0 && type < (nc_type)TL_COUNT(types) ? types[type] : TL_NO_NUMBER;
}

static double padded(size_t bytes)
{
    return (double)tl_round_up((int64_t)bytes, 4);
}

static json_t *latin1_json(tl_ctx *ctx, const char *text, size_t length)
{
    unsigned char *utf8 = TL_NEW(ctx, unsigned char, 2 * length + 1), *to = utf8;
    for (size_t i = 0; i < length; i++) {
        unsigned char c = (unsigned char)text[i];
        if (c < 0x80) {
            *to++ = c;
        } else {
            *to++ = 0xc0 | c >> 6;
            *to++ = 0x80 | (c & 0x3f);
        }
    }
    return json_string((char *)utf8);
}

/* Drops trailing spaces, and takes a text that is not UTF-8 for Latin-1. */
static json_t *text_json(tl_ctx *ctx, const char *text)
{
    size_t length = strnlen(text, MAX_TEXT);
    while (length > 0 && text[length - 1] == ' ')
        length--;
    json_t *json = json_stringn(text, length);
    return json ? json : latin1_json(ctx, text, length);
}

/* Returns a new reference to a text or to a list of numbers, or NULL for any other attribute. */
static json_t *read_attribute(tl_ctx *ctx, file *f, int variable, const char *name)
{
    nc_type type = NC_NAT;
    size_t length = 0;
    NC(nc_inq_att(f->id, variable, name, &type, &length));
    f->least_bytes +=
        ATTRIBUTE_BYTES + padded(strlen(name)) + padded(length * TL_MAX(tl_dtype_size(number_type(type)), 1));

    if (type == NC_CHAR && length <= MAX_TEXT) {
        char *text = TL_NEW(ctx, char, length + 1);
        NC(nc_get_att_text(f->id, variable, name, text));
        return text_json(ctx, text);
    }
    if (type == NC_STRING && length == 1) {
        char *text = NULL;
        NC(nc_get_att_string(f->id, variable, name, &text));
        json_t *json = text_json(ctx, text ? text : "");
        nc_free_string(1, &text);
        return json;
    }
    if (!number_type(type) || length > MAX_NUMBERS)
        return NULL;

    double numbers[MAX_NUMBERS] = {0};
    NC(nc_get_att_double(f->id, variable, name, numbers));
    json_t *list = json_array();
    for (size_t i = 0; i < length; i++)
        json_array_append_new(list,
                              isfinite(numbers[i]) ? json_real(numbers[i]) : json_sprintf("%g", numbers[i]));
    return list;
}

static json_t *read_attributes(tl_ctx *ctx, file *f, int variable)
{
    json_t *attributes = tl_json_own(ctx, json_object());
    int count = 0;
    NC(nc_inq_varnatts(f->id, variable, &count));
    for (int i = 0; tl_ok(ctx) && i < count; i++) {
        tl_scope scope = tl_scope_open(ctx);
        char name[NC_MAX_NAME + 1] = "";
        NC(nc_inq_attname(f->id, variable, i, name));
        json_object_set_new(attributes, name, read_attribute(ctx, f, variable, name));
        tl_scope_close(ctx, scope);
    }
    return attributes;
}

static void add_array(tl_ctx *ctx, file *f, int variable)
{
    char name[NC_MAX_NAME + 1] = "";
    nc_type type = NC_NAT;
    int rank = 0, dimensions[TL_MAX_RANK] = {0}, storage = NC_CONTIGUOUS;
    NC(nc_inq_var(f->id, variable, name, &type, &rank, NULL, NULL));
    if (rank > TL_MAX_RANK)
        return;

    json_t *attributes = read_attributes(ctx, f, variable);
    tl_array array = {.name = tl_format(ctx, "%s", name),
                      .rank = rank,
                      .type = number_type(type),
                      .attributes = attributes};
    f->least_bytes += VARIABLE_BYTES + padded(strlen(name)) + BYTES_PER_AXIS * rank;

    NC(nc_inq_vardimid(f->id, variable, dimensions));
    double count = 1;
    for (int d = 0; d < rank; d++) {
        NC(nc_inq_dim(f->id, dimensions[d], name, &array.shape[d]));
        array.dimensions[d] = tl_format(ctx, "%s", name);
        count *= (double)array.shape[d];
    }
    f->least_bytes += count * (double)TL_MAX(tl_dtype_size(array.type), 1);

    NC(nc_inq_var_chunking(f->id, variable, &storage, array.chunks));
    if (storage != NC_CHUNKED)
        memset(array.chunks, 0, sizeof array.chunks);

    /* Values that were never written have the library's default fill value. */
    if ((type == NC_FLOAT || type == NC_DOUBLE) && !tl_json_at(attributes, "_FillValue"))
        json_object_set_new(attributes, "_FillValue", json_real(NC_FILL_DOUBLE));

    if (array.type && count > 0) {
        f->variables[f->store.count] = variable;
        f->store.arrays[f->store.count++] = array;
    }
}

static void read_slab(tl_ctx *ctx, tl_store *store, const tl_array *array, const tl_slab *slab,
                      double *values)
{
    file *f = (file *)store;
    size_t index = (size_t)(array - store->arrays);
    size_t cache_bytes = tl_dtype_size(array->type) * array->n_kept;
    for (int d = 0; d < array->rank; d++)
        cache_bytes *= array->chunks[d];

    tl_netcdf_lock();
    if (!f->prepared[index] && array->rank > 0 && array->chunks[0] > 0)
        NC(nc_set_var_chunk_cache(f->id, f->variables[index], cache_bytes, 16 * array->n_kept + 1, 0));
    f->prepared[index] = true;
    NC(nc_get_vara_double(f->id, f->variables[index], slab->start, slab->count, values));
    tl_netcdf_unlock();
}

/* netCDF-C reads zeros past the end of a file in the classic formats. */
static void check_length(tl_ctx *ctx, file *f, const char *path, int n_dimensions)
{
    int format = 0, mode = 0;
    NC(nc_inq_format_extended(f->id, &format, &mode));
    if (format != NC_FORMATX_NC3)
        return;

    for (int d = 0; d < n_dimensions; d++) {
        char name[NC_MAX_NAME + 1] = "";
        NC(nc_inq_dimname(f->id, d, name));
        f->least_bytes += DIMENSION_BYTES + padded(strlen(name));
    }

    tl_scope scope = tl_scope_open(ctx);
    size_t size = 0;
    tl_file_open(ctx, path, &size);
    tl_check(ctx, (double)size >= f->least_bytes,
             "it is truncated: it has %zu bytes, and its variables need %.0f; copy it again", size,
             f->least_bytes);
    tl_scope_close(ctx, scope);
}

tl_store *tl_netcdf_open(tl_ctx *ctx, const char *path)
{
    file *f = TL_NEW(ctx, file, 1);
    *f = (file){.store.read = read_slab, .least_bytes = HEADER_BYTES};
    int count = 0, n_dimensions = 0;
    tl_netcdf_lock();

    /* A real path has no "://", nor anything else that netCDF could take for a URL. */
    const char *real = tl_own(ctx, realpath(path, NULL), free);
    if (tl_require(ctx, real, "cannot open it; check the path"))
        NC(nc_open(real, NC_NOWRITE, &f->id));
    if (tl_ok(ctx))
        tl_own(ctx, f, release);
    NC(nc_inq(f->id, &n_dimensions, &count, NULL, NULL));

    if (tl_require(ctx, count <= TL_MAX_ARRAYS, "it has over %d variables", TL_MAX_ARRAYS)) {
        f->store.attributes = read_attributes(ctx, f, NC_GLOBAL);
        f->store.arrays = TL_NEW(ctx, tl_array, (size_t)count);
        f->variables = TL_NEW(ctx, int, (size_t)count);
        f->prepared = TL_NEW(ctx, bool, (size_t)count);
        for (int variable = 0; tl_ok(ctx) && variable < count; variable++)
            add_array(ctx, f, variable);
        check_length(ctx, f, path, n_dimensions);
    }
    tl_netcdf_unlock();
    return tl_ok(ctx) ? &f->store : NULL;
}
