/* What the metadata of an array says. */
#include "formats/zarr.h"

#include "base/file.h"
#include "base/text.h"
#include "formats/zarr_files.h"

#include <blosc.h>
#include <math.h>
#include <stdlib.h>

bool tl_zarr_is_array(tl_ctx *ctx, const tl_zarr_files *files, const char *path)
{
    return tl_zarr_files_describe(ctx, files, path, ".zarray") ||
           tl_zarr_files_describe(ctx, files, path, "zarr.json");
}

bool tl_zarr_exists(const char *path)
{
    tl_ctx own = {0};
    bool exists = tl_zarr_files_describe(&own, NULL, path, ".zgroup") || tl_zarr_is_array(&own, NULL, path);
    tl_ctx_close(&own);
    return exists;
}

json_t *tl_zarr_attributes(tl_ctx *ctx, const tl_zarr_files *files, const char *path)
{
    json_t *attributes = NULL;
    if (tl_zarr_files_describe(ctx, files, path, "zarr.json"))
        attributes = tl_json_at(tl_zarr_files_read_json(ctx, files, tl_format(ctx, "%s/zarr.json", path)),
                                "attributes");
    else if (tl_zarr_files_describe(ctx, files, path, ".zattrs"))
        attributes = tl_zarr_files_read_json(ctx, files, tl_format(ctx, "%s/.zattrs", path));
    return json_is_object(attributes) ? attributes : tl_json_own(ctx, json_object());
}

const json_t *tl_zarr_metadata(tl_ctx *ctx, const tl_zarr_files *files, const char *path)
{
    const char *name = tl_zarr_files_describe(ctx, files, path, "zarr.json") ? "zarr.json" : ".zarray";
    const char *file = tl_format(ctx, "%s/%s", path, name);
    tl_check(ctx, tl_zarr_files_describe(ctx, files, path, name),
             "%s is missing; copy the whole dataset, hidden files too", file);
    return tl_zarr_files_read_json(ctx, files, file);
}

/* The name of the values' type: NumPy's without the byte order in format 2, and Zarr's own in format 3. */
static const char *type_name(const json_t *metadata)
{
    const char *dtype = tl_json_string(metadata, "dtype", "");
    if (*dtype)
        return dtype + 1;
    return tl_json_string(metadata, "data_type", tl_json_string(metadata, "data_type.name", "?"));
}

static double seconds_per_unit(const json_t *metadata)
{
    static const struct {
        const char *spellings;
        double seconds;
    } units[] = {{"M8[D] D", 86400},  {"M8[h] h", 3600},   {"M8[m] m", 60},    {"M8[s] s", 1},
                 {"M8[ms] ms", 1e-3}, {"M8[us] us", 1e-6}, {"M8[ns] ns", 1e-9}};
    const char *unit = type_name(metadata);
    if (tl_equal(unit, "numpy.datetime64") &&
        tl_json_int(metadata, "data_type.configuration.scale_factor", 1) == 1)
        unit = tl_json_string(metadata, "data_type.configuration.unit", "?");
    for (size_t i = 0; i < TL_COUNT(units); i++)
        if (tl_among(unit, units[i].spellings))
            return units[i].seconds;
    return 0;
}

tl_dtype tl_zarr_type(const json_t *metadata)
{
    tl_dtype type = tl_dtype_of_numpy(type_name(metadata));
    if (type != TL_NO_NUMBER)
        return type;
    return seconds_per_unit(metadata) > 0 ? TL_I64 : TL_NO_NUMBER;
}

static void read_lengths(tl_ctx *ctx, const tl_zarr *array, const json_t *list, size_t *lengths)
{
    for (int d = 0; d < array->rank; d++) {
        json_int_t length = json_integer_value(json_array_get(list, (size_t)d));
        bool valid = tl_require(ctx, length > 0 && length <= TL_MAX_LENGTH,
                                "%s has an axis or chunk of length %lld, outside 1 to %d", array->path,
                                (long long)length, TL_MAX_LENGTH);
        lengths[d] = valid ? (size_t)length : 1;
    }
}

/* `order` lists the axes of a chunk from the slowest to the fastest. It comes in as C order, and is changed
 * if the array has another. */
static void read_format_2(tl_ctx *ctx, tl_zarr *array, const json_t *metadata, int *order)
{
    read_lengths(ctx, array, tl_json_at(metadata, "chunks"), array->chunks);
    array->big_endian = *tl_json_string(metadata, "dtype", "") == '>';
    array->separator = tl_equal(tl_json_string(metadata, "dimension_separator", "."), "/") ? '/' : '.';

    const json_t *filters = tl_json_at(metadata, "filters");
    for (size_t i = 0; i <= json_array_size(filters); i++) {
        const json_t *codec =
            i < json_array_size(filters) ? json_array_get(filters, i) : tl_json_at(metadata, "compressor");
        if (codec)
            tl_chain_add(ctx, &array->codecs, tl_json_string(codec, "id", "?"), codec, array->type,
                         array->path);
    }

    if (tl_json_has(tl_json_at(metadata, "order"), "F"))
        for (int d = 0; d < array->rank; d++)
            order[d] = array->rank - 1 - d;
}

/* Makes the chunks within a shard the array's chunks, and returns their codecs. */
static const json_t *read_sharding(tl_ctx *ctx, tl_zarr *array, const json_t *sharding)
{
    size_t outer[TL_MAX_RANK];
    memcpy(outer, array->chunks, sizeof outer);
    read_lengths(ctx, array, tl_json_at(sharding, "chunk_shape"), array->chunks);
    double count = 1;
    for (int d = 0; d < array->rank; d++) {
        tl_check(ctx, outer[d] % array->chunks[d] == 0, "%s has shards that hold no whole number of chunks",
                 array->path);
        array->shards[d] = outer[d] / array->chunks[d];
        count *= (double)array->shards[d];
    }

    const json_t *index = tl_json_at(sharding, "index_codecs");
    array->sharded = true;
    array->index_first = tl_json_has(tl_json_at(sharding, "index_location"), "start");
    array->index_checksummed = tl_json_has(tl_json_at(json_array_get(index, 1), "name"), "crc32c");
    tl_check(ctx,
             count <= TL_MAX_LENGTH && json_array_size(index) == 1U + array->index_checksummed &&
                 !tl_json_has(tl_json_at(json_array_get(index, 0), "configuration.endian"), "big"),
             "%s has shards with an unusual index; store it without shards", array->path);
    return tl_json_at(sharding, "codecs");
}

static void read_transposition(tl_ctx *ctx, const tl_zarr *array, const json_t *axes, int *order)
{
    unsigned seen = 0;
    for (int d = 0; d < array->rank; d++) {
        json_int_t axis = json_integer_value(json_array_get(axes, (size_t)d));
        order[d] = axis >= 0 && axis < array->rank ? (int)axis : 0;
        seen |= 1U << order[d];
    }
    tl_check(ctx, seen + 1 == 1U << array->rank, "%s is transposed by no order of its axes", array->path);
}

static void read_format_3(tl_ctx *ctx, tl_zarr *array, const json_t *metadata, int *order)
{
    read_lengths(ctx, array, tl_json_at(metadata, "chunk_grid.configuration.chunk_shape"), array->chunks);
    array->prefixed = !tl_json_has(tl_json_at(metadata, "chunk_key_encoding.name"), "v2");
    const char *separator =
        tl_json_string(metadata, "chunk_key_encoding.configuration.separator", array->prefixed ? "/" : ".");
    array->separator = *separator == '/' ? '/' : '.';
    tl_check(ctx, json_array_size(tl_json_at(metadata, "storage_transformers")) == 0,
             "%s uses storage transformers; store it without", array->path);

    const json_t *codecs = tl_json_at(metadata, "codecs"), *first = json_array_get(codecs, 0);
    if (json_array_size(codecs) == 1 && tl_json_has(tl_json_at(first, "name"), "sharding_indexed"))
        codecs = read_sharding(ctx, array, tl_json_at(first, "configuration"));

    bool transposed = false;
    for (size_t i = 0; i < json_array_size(codecs); i++) {
        const json_t *codec = json_array_get(codecs, i), *configuration = tl_json_at(codec, "configuration");
        const char *name = tl_json_string(codec, "name", "?");
        if (tl_equal(name, "bytes")) {
            array->big_endian = tl_json_has(tl_json_at(configuration, "endian"), "big");
        } else if (tl_equal(name, "transpose") && i == 0) {
            read_transposition(ctx, array, tl_json_at(configuration, "order"), order);
            transposed = true;
        } else {
            tl_chain_add(ctx, &array->codecs, name, configuration, array->type, array->path);
        }
    }

    /* numcodecs' filters take numbers as they lie in memory, which such an array leaves to its writer. */
    tl_check(ctx, !tl_chain_has_numbers(&array->codecs) || !(transposed || array->big_endian),
             "%s has filters, and is transposed or big-endian; store it without one of these", array->path);
}

/* A number, a truth value, a word such as "NaN", or the bits of a float in hexadecimal. */
static double read_fill(const tl_zarr *array, const json_t *fill)
{
    const char *text = json_string_value(fill);
    if (text && tl_after(text, "0x"))
        return tl_dtype_read(&(uint64_t){strtoull(text, NULL, 16)}, array->type, 0);
    if (text)
        return strtod(text, NULL);
    return json_is_true(fill) ? 1 : json_number_value(fill);
}

/* Sets the strides and the bytes of a chunk whose axes are in that order. */
static void lay_out_chunk(tl_ctx *ctx, tl_zarr *array, const int *order)
{
    size_t size = tl_dtype_size(array->type), count = 1;
    for (int d = array->rank - 1; d >= 0; d--) {
        array->strides[order[d]] = count;
        count *= array->chunks[order[d]];
        if (!tl_require(ctx, count * size <= BLOSC_MAX_BUFFERSIZE,
                        "%s has chunks over 2 GiB; store it in smaller ones", array->path))
            return;
    }
    array->chunk_bytes = count * size;
}

tl_zarr *tl_zarr_describe(tl_ctx *ctx, const tl_zarr_files *files, const char *path, const json_t *metadata)
{
    const json_t *shape = tl_json_at(metadata, "shape");
    int format = tl_json_int(metadata, "zarr_format", 0);
    bool is_array =
        (format == 2 || format == 3) && json_is_array(shape) && json_array_size(shape) <= TL_MAX_RANK;
    if (!tl_require(ctx, is_array, "%s is not an array of Zarr format 2 or 3 with at most %d dimensions",
                    path, TL_MAX_RANK))
        return NULL;

    tl_zarr *array = TL_NEW(ctx, tl_zarr, 1);
    array->path = tl_format(ctx, "%s", path);
    array->files = files;
    array->rank = (int)json_array_size(shape);
    int order[TL_MAX_RANK];
    for (int d = 0; d < TL_MAX_RANK; d++) {
        order[d] = d;
        array->shape[d] = array->chunks[d] = array->shards[d] = 1;
    }

    array->type = tl_zarr_type(metadata);
    read_lengths(ctx, array, shape, array->shape);
    if (format == 2)
        read_format_2(ctx, array, metadata, order);
    else
        read_format_3(ctx, array, metadata, order);

    array->seconds = seconds_per_unit(metadata);
    tl_check(ctx, array->type, "%s has values of type '%s'; store them as numbers", path,
             type_name(metadata));
    lay_out_chunk(ctx, array, order);
    if (!tl_ok(ctx))
        return NULL;

    array->has_fill = tl_json_at(metadata, "fill_value") != NULL;
    array->fill = read_fill(array, tl_json_at(metadata, "fill_value"));
    return array;
}

tl_zarr *tl_zarr_open_in(tl_ctx *ctx, const tl_zarr_files *files, const char *path)
{
    return tl_zarr_describe(ctx, files, path, tl_zarr_metadata(ctx, files, path));
}

tl_zarr *tl_zarr_open(tl_ctx *ctx, const char *path)
{
    return tl_zarr_open_in(ctx, NULL, path);
}
