/* A Zarr group as xarray writes it. Declared in store.h. */
#include "formats/store.h"

#include "base/file.h"
#include "base/text.h"
#include "formats/zarr_files.h"

#include <math.h>
#include <openssl/evp.h>
#include <stdlib.h>

typedef struct {
    const char *problem; /* why the array has no zarr; an error only for those who read it */
    tl_zarr_buffer buffer;
} member;

typedef struct {
    tl_store store;
    member *members; /* [array] */
} group;

static void release(void *object)
{
    group *g = object;
    for (size_t i = 0; i < g->store.count; i++) {
        free(g->members[i].buffer.room);
        free(g->members[i].buffer.held);
    }
}

static void read_slab(tl_ctx *ctx, tl_store *store, const tl_array *array, const tl_slab *slab,
                      double *values)
{
    member *m = &((group *)store)->members[array - store->arrays];
    if (!tl_require(ctx, array->zarr, "%s", m->problem))
        return;

    size_t n_slots = TL_MAX(array->n_kept, 1);
    if (!m->buffer.room)
        m->buffer = (tl_zarr_buffer){.room = tl_calloc(tl_zarr_room(array->zarr, n_slots), 1),
                                     .n_slots = n_slots,
                                     .held = tl_calloc(n_slots, sizeof *m->buffer.held)};
    tl_zarr_read(ctx, array->zarr, slab, &m->buffer, values);

    /* Only a whole coordinate shows whether its fill values lie in line with the others. */
    bool is_whole = memcmp(slab->count, array->shape, (size_t)array->rank * sizeof *slab->count) == 0;
    if (array->absence == TL_ABSENT_IN_LINE && is_whole) {
        tl_zarr_check_coordinate(ctx, array->zarr, values);
    } else if (array->absence != TL_ABSENT_IS_FILL) {
        const char *lost = tl_zarr_find_absent(ctx, array->zarr, slab);
        if (lost)
            tl_zarr_refuse_absent(ctx, lost);
    }
}

/* Gives the array the attributes that it would have in a netCDF file. In format 2 the fill value marks what
 * is missing. In format 3 an attribute does, and a float's is a double in Base64. */
static void settle_attributes(json_t *attributes, const json_t *metadata, const tl_zarr *zarr)
{
    const char *coded = tl_json_string(attributes, "_FillValue", "");
    unsigned char bytes[12];
    if (strlen(coded) == 12 && coded[11] == '=' &&
        EVP_DecodeBlock(bytes, (const unsigned char *)coded, 12) > 0)
        json_object_set_new(attributes, "_FillValue", json_sprintf("%.17g", tl_dtype_read(bytes, TL_F64, 0)));

    if (zarr->seconds > 0)
        json_object_update_new(attributes, json_pack("{ss sf}", "units", "seconds since 1970-01-01",
                                                     "scale_factor", zarr->seconds));
    else if (tl_json_int(metadata, "zarr_format", 0) == 2 && tl_json_at(metadata, "fill_value") &&
             !json_is_boolean(tl_json_at(metadata, "fill_value")))
        json_object_set_new(attributes, "_FillValue", json_sprintf("%.17g", zarr->fill));
}

/* Whether it is a coordinate that may be 0 all along another's axis, as the steps of analyses are. */
static bool may_repeat(const tl_array *array)
{
    return array->zarr->fill == 0 && tl_array_axis(array, array->name) < 0 &&
           tl_among(array->name,
                    "step forecast_period lead_time leadtime forecast_reference_time number realization");
}

/* Sets the array's rank, shape and dimensions. Returns false after an error, and for an array that is left
 * out because it is empty or has too many axes. */
static bool read_axes(tl_ctx *ctx, const char *path, const json_t *shape, const json_t *names,
                      tl_array *array)
{
    size_t rank = json_array_size(shape);
    if (rank > TL_MAX_RANK ||
        !tl_require(ctx, json_array_size(names) == rank,
                    "%s does not name its dimensions; write it with xarray, and copy hidden files too", path))
        return false;

    array->rank = (int)rank;
    for (size_t d = 0; d < rank; d++) {
        json_int_t length = json_integer_value(json_array_get(shape, d));
        const char *name = json_string_value(json_array_get(names, d));
        if (length == 0 ||
            !tl_require(ctx, name && length > 0 && length <= TL_MAX_LENGTH,
                        "%s has an axis without a name, or of a length outside 1 to %d", path, TL_MAX_LENGTH))
            return false;
        array->dimensions[d] = name;
        array->shape[d] = (size_t)length;
    }
    return true;
}

static void add_array(tl_ctx *ctx, group *g, const tl_zarr_files *files, const char *path)
{
    const json_t *metadata = tl_zarr_metadata(ctx, files, path), *shape = tl_json_at(metadata, "shape");
    json_t *attributes = tl_zarr_attributes(ctx, files, path);
    const json_t *names = tl_json_at(metadata, "dimension_names");
    if (!names)
        names = tl_json_at(attributes, "_ARRAY_DIMENSIONS");

    tl_array array = {
        .name = tl_path_name(ctx, path), .type = tl_zarr_type(metadata), .attributes = attributes};
    if (!array.type || !read_axes(ctx, path, shape, names, &array))
        return;

    member *m = &g->members[g->store.count];
    array.zarr = tl_zarr_describe(ctx, files, path, metadata);
    if (array.zarr) {
        memcpy(array.chunks, array.zarr->chunks, sizeof array.chunks);
        settle_attributes(attributes, metadata, array.zarr);
        array.absence = may_repeat(&array) ? TL_ABSENT_IS_FILL : TL_ABSENT_IN_LINE;
    } else {
        m->problem = tl_recover(ctx);
    }
    g->store.arrays[g->store.count++] = array;
}

tl_store *tl_zarr_group_open(tl_ctx *ctx, const char *path)
{
    const tl_zarr_files *files = tl_zarr_files_open(ctx, path);
    tl_paths entries = tl_zarr_files_list(ctx, files, path);
    if (!tl_require(ctx, entries.count <= TL_MAX_ARRAYS, "it has over %d arrays", TL_MAX_ARRAYS))
        return NULL;

    group *g = TL_NEW(ctx, group, 1);
    *g = (group){.store = {.attributes = tl_zarr_attributes(ctx, files, path),
                           .arrays = TL_NEW(ctx, tl_array, entries.count),
                           .read = read_slab},
                 .members = TL_NEW(ctx, member, entries.count)};
    tl_own(ctx, g, release);

    for (size_t i = 0; tl_ok(ctx) && i < entries.count; i++)
        if (tl_zarr_is_array(ctx, files, entries.items[i]))
            add_array(ctx, g, files, entries.items[i]);
    return tl_ok(ctx) ? &g->store : NULL;
}
