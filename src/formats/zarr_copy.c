#include "formats/zarr_copy.h"

#include "base/file.h"
#include "base/text.h"
#include "formats/netcdf_seal.h"

#include <stdlib.h>

/* The hash of the group's attributes, of the names of all its files, and of its arrays' metadata. */
static const char *seal_of(tl_ctx *ctx, const char *folder, const json_t *attributes)
{
    json_t *bare = tl_json_own(ctx, json_copy((json_t *)attributes));
    json_object_del(bare, TL_NETCDF_SEAL);
    json_t *all = tl_json_own(ctx, json_pack("[O]", bare));

    tl_paths arrays = tl_path_glob(ctx, folder, "*");
    for (size_t a = 0; tl_ok(ctx) && a < arrays.count; a++) {
        const char *array = arrays.items[a];
        json_array_append_new(all, json_pack("[sIss]", tl_path_name(ctx, array),
                                             (json_int_t)tl_path_glob(ctx, array, "*").count,
                                             tl_file_sha256(ctx, tl_format(ctx, "%s/.zarray", array)),
                                             tl_file_sha256(ctx, tl_format(ctx, "%s/.zattrs", array))));
    }

    char *text = tl_own(ctx, json_dumps(all, JSON_SORT_KEYS), free);
    return text ? tl_sha256(ctx, (tl_bytes){text, strlen(text)}) : "";
}

bool tl_zarr_copy_is_intact(tl_ctx *ctx, const char *folder)
{
    const json_t *attributes = tl_zarr_exists(folder) ? tl_zarr_attributes(ctx, NULL, folder) : NULL;
    const char *seal = tl_json_string(attributes, TL_NETCDF_SEAL, NULL);
    const char *expected = seal ? seal_of(ctx, folder, attributes) : NULL;
    return expected && tl_ok(ctx) && tl_equal(seal, expected);
}

/* A store has every number of an attribute in a list, and xarray expects a lone one to stand alone. */
static json_t *copy_attributes(tl_ctx *ctx, const json_t *stored)
{
    json_t *attributes = tl_json_own(ctx, json_object()), *value;
    const char *name;
    json_object_foreach ((json_t *)stored, name, value)
        json_object_set(attributes, name, json_array_size(value) == 1 ? json_array_get(value, 0) : value);
    return attributes;
}

/* Coordinates are small, and make one chunk. */
static void choose_chunks(const tl_array *array, size_t *chunks)
{
    for (int d = 0; d < array->rank; d++)
        chunks[d] = array->type == TL_F32 && array->chunks[d] ? array->chunks[d] : array->shape[d];
}

static void copy_values(tl_ctx *ctx, tl_store *store, const tl_array *array, const tl_zarr *copy)
{

    size_t n_chunks = 1, size = 1;
    for (int d = 0; d < array->rank; d++) {
        n_chunks *= array->shape[d] / copy->chunks[d];
        size *= copy->chunks[d];
    }

    double *values = TL_NEW(ctx, double, size);
    float *narrowed = TL_NEW(ctx, float, size);
    for (size_t chunk = 0; tl_ok(ctx) && chunk < n_chunks; chunk++) {
        tl_slab slab = {0};
        size_t stride = n_chunks;
        for (int d = 0; d < array->rank; d++) {
            size_t along = array->shape[d] / copy->chunks[d];
            stride /= along;
            slab.start[d] = chunk / stride % along * copy->chunks[d];
            slab.count[d] = copy->chunks[d];
        }

        store->read(ctx, store, array, &slab, values);
        for (size_t i = 0; array->type == TL_F32 && i < size; i++)
            narrowed[i] = (float)values[i];
        tl_zarr_write_chunk(ctx, copy, chunk, array->type == TL_F32 ? (const void *)narrowed : values);
    }
}

/* Also enters its metadata into the group's `consolidated` ones. */
static void copy_array(tl_ctx *ctx, tl_store *store, const tl_array *array, const char *folder,
                       json_t *consolidated)
{
    const char *path = tl_format(ctx, "%s/%s", folder, array->name);
    size_t chunks[TL_MAX_RANK] = {0};
    choose_chunks(array, chunks);
    const tl_zarr *copy = tl_zarr_create_chunked(ctx, path, array->type == TL_F32 ? "<f4" : "<f8",
                                                 array->shape, chunks, array->rank);
    if (!tl_ok(ctx))
        return;
    copy_values(ctx, store, array, copy);

    /* Zarr has the fill value in an array's own metadata, and xarray looks for the dimensions here. */
    json_t *attributes = copy_attributes(ctx, array->attributes), *dimensions = json_array();
    json_object_del(attributes, "_FillValue");
    for (int d = 0; d < array->rank; d++)
        json_array_append_new(dimensions, json_string(array->dimensions[d]));
    json_object_set_new(attributes, "_ARRAY_DIMENSIONS", dimensions);
    tl_json_write(ctx, tl_format(ctx, "%s/.zattrs", path), attributes);

    json_object_set(consolidated, tl_format(ctx, "%s/.zattrs", array->name), attributes);
    json_object_set(consolidated, tl_format(ctx, "%s/.zarray", array->name),
                    (json_t *)tl_zarr_metadata(ctx, NULL, path));
}

void tl_zarr_copy(tl_ctx *ctx, tl_store *store, const char *folder)
{
    json_t *group = tl_json_own(ctx, json_pack("{si}", "zarr_format", 2));
    json_t *attributes = copy_attributes(ctx, store->attributes);
    json_t *consolidated = tl_json_own(ctx, json_pack("{sO sO}", ".zgroup", group, ".zattrs", attributes));
    for (size_t a = 0; tl_ok(ctx) && a < store->count; a++) {
        tl_scope scope = tl_scope_open(ctx);
        copy_array(ctx, store, &store->arrays[a], folder, consolidated);
        tl_scope_close(ctx, scope);
    }

    json_object_set_new(attributes, TL_NETCDF_SEAL, json_string(seal_of(ctx, folder, attributes)));
    tl_json_write(ctx, tl_format(ctx, "%s/.zgroup", folder), group);
    tl_json_write(ctx, tl_format(ctx, "%s/.zattrs", folder), attributes);
    tl_json_write(
        ctx, tl_format(ctx, "%s/.zmetadata", folder),
        tl_json_own(ctx, json_pack("{si sO}", "zarr_consolidated_format", 1, "metadata", consolidated)));
}
