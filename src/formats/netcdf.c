/* A group of a netCDF file. Declared in store.h. */
#include "base/file.h"
#include "base/lists.h"
#include "base/text.h"
#include "formats/netcdf_groups.h"
#include "formats/netcdf_lock.h"

#include <math.h>
#include <netcdf.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TEXT = 1 << 16, MAX_NUMBERS = 16 };

typedef struct {
    tl_store store;
    int id, group;                 /* of the root, and of the store's own group */
    tl_netcdf_variable *variables; /* [array] */
    size_t array_capacity, variable_capacity;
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
static json_t *read_attribute(tl_ctx *ctx, file *f, tl_netcdf_variable v, const char *name)
{
    nc_type type = NC_NAT;
    size_t length = 0;
    NC(nc_inq_att(v.group, v.id, name, &type, &length));
    f->least_bytes +=
        ATTRIBUTE_BYTES + padded(strlen(name)) + padded(length * TL_MAX(tl_dtype_size(number_type(type)), 1));

    if (type == NC_CHAR && length <= MAX_TEXT) {
        char *text = TL_NEW(ctx, char, length + 1);
        NC(nc_get_att_text(v.group, v.id, name, text));
        return text_json(ctx, text);
    }
    if (type == NC_STRING && length == 1) {
        char *text = NULL;
        NC(nc_get_att_string(v.group, v.id, name, &text));
        json_t *json = text_json(ctx, text ? text : "");
        nc_free_string(1, &text);
        return json;
    }
    if (!number_type(type) || length > MAX_NUMBERS)
        return NULL;

    double numbers[MAX_NUMBERS] = {0};
    NC(nc_get_att_double(v.group, v.id, name, numbers));
    json_t *list = json_array();
    for (size_t i = 0; i < length; i++)
        json_array_append_new(list,
                              isfinite(numbers[i]) ? json_real(numbers[i]) : json_sprintf("%g", numbers[i]));
    return list;
}

static json_t *read_attributes(tl_ctx *ctx, file *f, tl_netcdf_variable v)
{
    json_t *attributes = tl_json_own(ctx, json_object());
    int count = 0;
    NC(nc_inq_varnatts(v.group, v.id, &count));
    for (int i = 0; tl_ok(ctx) && i < count; i++) {
        tl_scope scope = tl_scope_open(ctx);
        char name[NC_MAX_NAME + 1] = "";
        NC(nc_inq_attname(v.group, v.id, i, name));
        json_object_set_new(attributes, name, read_attribute(ctx, f, v, name));
        tl_scope_close(ctx, scope);
    }
    return attributes;
}

/* `alias` is the array's name, or NULL for the variable's own. */
static void add_array(tl_ctx *ctx, file *f, tl_netcdf_variable v, const char *alias)
{
    char name[NC_MAX_NAME + 1] = "";
    nc_type type = NC_NAT;
    int rank = 0, dimensions[TL_MAX_RANK] = {0}, storage = NC_CONTIGUOUS;
    NC(nc_inq_var(v.group, v.id, name, &type, &rank, NULL, NULL));
    if (rank > TL_MAX_RANK)
        return;

    json_t *attributes = read_attributes(ctx, f, v);
    tl_array array = {.name = tl_format(ctx, "%s", alias ? alias : name),
                      .rank = rank,
                      .type = number_type(type),
                      .attributes = attributes,
                      .borrowed = alias != NULL};
    f->least_bytes += VARIABLE_BYTES + padded(strlen(name)) + BYTES_PER_AXIS * rank;

    NC(nc_inq_vardimid(v.group, v.id, dimensions));
    double count = 1;
    for (int d = 0; d < rank; d++) {
        NC(nc_inq_dim(v.group, dimensions[d], name, &array.shape[d]));
        array.dimensions[d] = tl_format(ctx, "%s", name);
        count *= (double)array.shape[d];
    }
    f->least_bytes += count * (double)TL_MAX(tl_dtype_size(array.type), 1);

    NC(nc_inq_var_chunking(v.group, v.id, &storage, array.chunks));
    if (storage != NC_CHUNKED)
        memset(array.chunks, 0, sizeof array.chunks);

    /* The one text that a reader needs is WRF's dates. It gets the codes of their characters. */
    if (type == NC_CHAR && tl_equal(array.name, "Times"))
        array.type = TL_U8;

    /* Values that were never written have the library's default fill value. */
    if ((type == NC_FLOAT || type == NC_DOUBLE) && !tl_json_at(attributes, "_FillValue"))
        json_object_set_new(attributes, "_FillValue", json_real(NC_FILL_DOUBLE));

    tl_store *store = &f->store;
    if (array.type && count > 0 &&
        tl_require(ctx, store->count < TL_MAX_ARRAYS, "it has over %d variables", TL_MAX_ARRAYS)) {
        f->variables = tl_make_room(ctx, f->variables, &f->variable_capacity, store->count, sizeof v);
        store->arrays = tl_make_room(ctx, store->arrays, &f->array_capacity, store->count, sizeof array);
        f->variables[store->count] = v;
        store->arrays[store->count++] = array;
    }
}

static void borrow_array(tl_ctx *ctx, file *f, tl_netcdf_variable v, const char *name)
{
    if (v.id >= 0 && !tl_store_array(&f->store, name) && tl_netcdf_shares_dimensions(v, f->group))
        add_array(ctx, f, v, name);
}

/* Adds the arrays of a group, which is the store's own or one above it. Returns the group's attributes. */
static json_t *add_group(tl_ctx *ctx, file *f, int group)
{
    int count = 0;
    NC(nc_inq_nvars(group, &count));
    tl_check(ctx, count <= TL_MAX_ARRAYS, "it has over %d variables", TL_MAX_ARRAYS);
    for (tl_netcdf_variable v = {.group = group}; tl_ok(ctx) && v.id < count; v.id++) {
        char name[NC_MAX_NAME + 1] = "";
        NC(nc_inq_varname(group, v.id, name));
        if (group == f->group)
            add_array(ctx, f, v, NULL);
        else
            borrow_array(ctx, f, v, name);
    }
    return read_attributes(ctx, f, (tl_netcdf_variable){.group = group, .id = NC_GLOBAL});
}

/* An attribute may name an array of another group by a path, which then serves as the array's name. */
static void borrow_by_paths(tl_ctx *ctx, file *f)
{
    static const char *const attributes[] = {"coordinates", "grid_mapping", "bounds"};
    for (size_t a = 0; tl_ok(ctx) && a < f->store.count; a++) {
        for (size_t k = 0; k < TL_COUNT(attributes); k++) {
            const char *text = tl_array_text(&f->store.arrays[a], attributes[k]);
            tl_words words = strchr(text, '/') ? tl_split(ctx, text, " :") : (tl_words){0};
            for (size_t w = 0; w < words.count; w++)
                borrow_array(ctx, f, tl_netcdf_follow_path(ctx, f->variables[a].group, words.items[w]),
                             words.items[w]);
        }
    }
}

static void read_characters(tl_ctx *ctx, tl_netcdf_variable v, int rank, const tl_slab *slab, double *values)
{
    size_t count = 1;
    for (int d = 0; d < rank; d++)
        count *= slab->count[d];

    tl_scope scope = tl_scope_open(ctx);
    char *characters = TL_NEW(ctx, char, count);
    NC(nc_get_vara_text(v.group, v.id, slab->start, slab->count, characters));
    for (size_t i = 0; i < count; i++)
        values[i] = (unsigned char)characters[i];
    tl_scope_close(ctx, scope);
}

static void read_slab(tl_ctx *ctx, tl_store *store, const tl_array *array, const tl_slab *slab,
                      double *values)
{
    file *f = (file *)store;
    size_t index = (size_t)(array - store->arrays);
    tl_netcdf_variable v = f->variables[index];
    size_t cache_bytes = tl_dtype_size(array->type) * array->n_kept;
    for (int d = 0; d < array->rank; d++)
        cache_bytes *= array->chunks[d];

    tl_netcdf_lock();
    if (!f->prepared[index] && array->rank > 0 && array->chunks[0] > 0)
        NC(nc_set_var_chunk_cache(v.group, v.id, cache_bytes, 16 * array->n_kept + 1, 0));
    f->prepared[index] = true;

    nc_type type = NC_NAT;
    NC(nc_inq_vartype(v.group, v.id, &type));
    if (type == NC_CHAR)
        read_characters(ctx, v, array->rank, slab, values);
    else
        NC(nc_get_vara_double(v.group, v.id, slab->start, slab->count, values));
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

tl_store *tl_netcdf_open_group(tl_ctx *ctx, const char *path, const char *group)
{
    file *f = TL_NEW(ctx, file, 1);
    *f = (file){.store.read = read_slab, .least_bytes = HEADER_BYTES};
    int n_dimensions = 0;
    tl_netcdf_lock();

    /* A real path has no "://", nor anything else that netCDF could take for a URL. */
    const char *real = tl_own(ctx, realpath(path, NULL), free);
    if (tl_require(ctx, real, "cannot open it; check the path"))
        NC(nc_open(real, NC_NOWRITE, &f->id));
    if (tl_ok(ctx))
        tl_own(ctx, f, release);
    NC(nc_inq_ndims(f->id, &n_dimensions));
    f->group = f->id;
    if (*group)
        tl_check(ctx, nc_inq_grp_full_ncid(f->id, group, &f->group) == NC_NOERR,
                 "it has no group %s; ncdump -h lists its groups", group);

    /* The nearest group's array or attribute of a name counts. */
    json_t *attributes = add_group(ctx, f, f->group);
    for (int above = f->group; tl_ok(ctx) && nc_inq_grp_parent(above, &above) == NC_NOERR;)
        json_object_update_missing(attributes, add_group(ctx, f, above));
    f->store.attributes = attributes;
    borrow_by_paths(ctx, f);
    if (tl_ok(ctx))
        tl_netcdf_list_groups(ctx, f->group, &f->store);

    f->prepared = TL_NEW(ctx, bool, f->store.count);
    if (!f->store.arrays)
        f->store.arrays = TL_NEW(ctx, tl_array, 0);
    check_length(ctx, f, path, n_dimensions);
    tl_netcdf_unlock();
    return tl_ok(ctx) ? &f->store : NULL;
}

tl_store *tl_netcdf_open(tl_ctx *ctx, const char *path)
{
    return tl_netcdf_open_group(ctx, path, "");
}
