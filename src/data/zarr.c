#include "data/zarr.h"

#include "base/file.h"
#include "base/text.h"

#include <blosc.h>

enum { MAX_LENGTH = 1 << 26 };
/* 64 GiB of float32 for one date. */
static const double max_fields = 0x1p34;

static void read_type(tl_ctx *ctx, tl_zarr *array, const char *dtype)
{
    static const struct {
        const char *dtype;
        tl_number_type type;
        double seconds;
    } known[] = {{"<f2", TL_F16, 0},        {"<f4", TL_F32, 0},       {"<f8", TL_F64, 0},
                 {"<i4", TL_I32, 0},        {"<i8", TL_I64, 0},       {"<M8[h]", TL_I64, 3600},
                 {"<M8[m]", TL_I64, 60},    {"<M8[s]", TL_I64, 1},    {"<M8[ms]", TL_I64, 1e-3},
                 {"<M8[us]", TL_I64, 1e-6}, {"<M8[ns]", TL_I64, 1e-9}};
    for (size_t i = 0; i < TL_COUNT(known); i++) {
        if (tl_equal(dtype, known[i].dtype)) {
            array->type = known[i].type;
            array->seconds = known[i].seconds;
        }
    }
    tl_check(ctx, array->type, "%s has values of type '%s'; store them as little-endian floats", array->path,
             dtype);
}

static double chunk_bytes(const tl_zarr *array)
{
    double bytes = (double)tl_number_size(array->type);
    for (int d = 0; d < TL_ZARR_RANK; d++)
        bytes *= (double)array->chunks[d];
    return bytes;
}

static size_t length_at(tl_ctx *ctx, const tl_zarr *array, const json_t *list, int d)
{
    json_int_t length = d < array->rank ? json_integer_value(json_array_get(list, (size_t)d)) : 1;
    bool valid = tl_require(ctx, length > 0 && length <= MAX_LENGTH,
                            "%s has an axis or chunk of length %lld, outside 1 to %d", array->path,
                            (long long)length, MAX_LENGTH);
    return valid ? (size_t)length : 1;
}

tl_zarr *tl_zarr_describe(tl_ctx *ctx, const char *path, const json_t *metadata)
{
    tl_zarr *array = TL_NEW(ctx, tl_zarr, 1);
    array->path = tl_format(ctx, "%s", path);
    const json_t *shape = tl_json_at(metadata, "shape");
    if (tl_require(ctx,
                   tl_json_int(metadata, "zarr_format", 0) == 2 && json_array_size(shape) > 0 &&
                       json_array_size(shape) <= TL_ZARR_RANK,
                   "%s is not a Zarr 2 array of 1 to 4 dimensions", path))
        array->rank = (int)json_array_size(shape);
    for (int d = 0; d < TL_ZARR_RANK; d++) {
        array->shape[d] = length_at(ctx, array, shape, d);
        array->chunks[d] = length_at(ctx, array, tl_json_at(metadata, "chunks"), d);
    }
    read_type(ctx, array, tl_json_string(metadata, "dtype", "?"));
    const char *codec = tl_json_string(metadata, "compressor.id", "?");
    array->blosc = tl_json_at(metadata, "compressor") != NULL;
    array->separator = tl_equal(tl_json_string(metadata, "dimension_separator", "."), "/") ? '/' : '.';
    tl_check(ctx, !array->blosc || tl_equal(codec, "blosc"), "%s is compressed with %s; store it with Blosc",
             path, codec);
    tl_check(ctx, json_array_size(tl_json_at(metadata, "filters")) == 0, "%s uses filters; store it without",
             path);
    tl_check(ctx, array->rank == 1 || tl_equal(tl_json_string(metadata, "order", ""), "C"),
             "%s is in Fortran order; store it in C order", path);
    tl_check(ctx,
             chunk_bytes(array) <= BLOSC_MAX_BUFFERSIZE &&
                 (double)array->shape[1] * (double)array->shape[3] <= max_fields,
             "%s has chunks over 2 GiB or dates over 64 GiB; store it in smaller ones", path);
    return tl_ok(ctx) ? array : NULL;
}

tl_zarr *tl_zarr_open(tl_ctx *ctx, const char *path)
{
    const char *metadata = tl_format(ctx, "%s/.zarray", path);
    tl_check(ctx, tl_path_exists(metadata), "%s is missing; copy the whole dataset, hidden files too",
             metadata);
    return tl_zarr_describe(ctx, path, tl_json_read(ctx, metadata));
}

/* The chunk that holds array[first, second, 0, last]. */
static char *chunk_path(tl_ctx *ctx, const tl_zarr *array, size_t first, size_t second, size_t last)
{
    size_t at[TL_ZARR_RANK] = {first, second, 0, last};
    char *path = tl_format(ctx, "%s/%zu", array->path, first / array->chunks[0]);
    for (int d = 1; d < array->rank; d++)
        path = tl_format(ctx, "%s%c%zu", path, array->separator, at[d] / array->chunks[d]);
    return path;
}

/* Checks the chunk's length against its header and, if `values` is given, decodes it there, by way of
 * `stored`. */
static bool read_chunk(tl_ctx *ctx, const tl_zarr *array, const char *path, void *values, char *stored)
{
    size_t size = 0, expected = (size_t)chunk_bytes(array), unpacked = 0, packed = 0, block = 0;
    tl_check(ctx, tl_path_exists(path),
             "%s is missing; copy the dataset again, or list the date under missing_dates", path);
    FILE *stream = tl_file_open(ctx, path, &size);
    char header[BLOSC_MIN_HEADER_LENGTH];
    if (!array->blosc)
        unpacked = packed = size;
    else if (stream && fread(header, sizeof header, 1, stream) == 1)
        blosc_cbuffer_sizes(header, &unpacked, &packed, &block);
    const char *damaged = "is truncated or damaged; copy the dataset again";
    if (!tl_require(ctx, unpacked == expected && packed == size && size <= expected + BLOSC_MAX_OVERHEAD,
                    "%s %s", path, damaged) ||
        !values)
        return false;
    bool whole = stream && fseek(stream, 0, SEEK_SET) == 0 &&
                 fread(array->blosc ? stored : values, 1, size, stream) == size;
    return tl_require(
        ctx,
        whole && (!array->blosc || (blosc_cbuffer_validate(stored, size, &unpacked) == 0 &&
                                    blosc_decompress_ctx(stored, values, expected, 1) == (int)expected)),
        "%s %s", path, damaged);
}

static size_t stored_room(const tl_zarr *array)
{
    return array->blosc ? (size_t)chunk_bytes(array) + BLOSC_MAX_OVERHEAD : 0;
}

/* Anemoi's layout: a chunk is what a date is read as. */
static bool is_direct(const tl_zarr *array)
{
    return array->type == TL_F32 && array->chunks[0] == 1 && array->chunks[1] == array->shape[1] &&
           array->chunks[2] == 1 && array->chunks[3] == array->shape[3];
}

size_t tl_zarr_room(const tl_zarr *array)
{
    return stored_room(array) + (is_direct(array) ? 0 : (size_t)chunk_bytes(array));
}

double *tl_zarr_read_vector(tl_ctx *ctx, const tl_zarr *array)
{
    if (!tl_require(ctx, array->rank == 1, "%s must have one dimension", array->path))
        return NULL;
    double *values = TL_NEW(ctx, double, array->shape[0]), unit = array->seconds > 0 ? array->seconds : 1;
    for (size_t first = 0; tl_ok(ctx) && first < array->shape[0]; first += array->chunks[0]) {
        tl_scope scope = tl_scope_open(ctx);
        char *chunk = TL_NEW(ctx, char, (size_t)chunk_bytes(array));
        bool read = read_chunk(ctx, array, chunk_path(ctx, array, first, 0, 0), chunk,
                               TL_NEW(ctx, char, stored_room(array)));
        for (size_t i = 0; read && i < array->chunks[0] && first + i < array->shape[0]; i++)
            values[first + i] = tl_number_at(chunk, array->type, i) * unit;
        tl_scope_close(ctx, scope);
    }
    return tl_ok(ctx) ? values : NULL;
}

void tl_zarr_read_fields(tl_ctx *ctx, const tl_zarr *array, size_t index, float *fields, char *room)
{
    char *chunk = !fields || is_direct(array) ? (char *)fields : room + stored_room(array);
    const size_t *shape = array->shape, *chunks = array->chunks;
    for (size_t field = 0; tl_ok(ctx) && field < shape[1]; field += chunks[1]) {
        for (size_t point = 0; tl_ok(ctx) && point < shape[3]; point += chunks[3]) {
            tl_scope scope = tl_scope_open(ctx);
            bool read = read_chunk(ctx, array, chunk_path(ctx, array, index, field, point), chunk, room);
            size_t count = TL_MIN(chunks[3], shape[3] - point);
            for (size_t f = 0; fields && read && !is_direct(array) && f < chunks[1] && field + f < shape[1];
                 f++) {
                size_t first = (index % chunks[0] * chunks[1] + f) * chunks[2] * chunks[3];
                float *to = fields + (field + f) * shape[3] + point;
                if (array->type == TL_F32)
                    memcpy(to, chunk + first * sizeof *to, count * sizeof *to);
                else
                    for (size_t i = 0; i < count; i++)
                        to[i] = (float)tl_number_at(chunk, array->type, first + i);
            }
            tl_scope_close(ctx, scope);
        }
    }
}

void tl_zarr_check_fields(tl_ctx *ctx, const tl_zarr *array, size_t index)
{
    tl_zarr_read_fields(ctx, array, index, NULL, NULL);
}

tl_zarr *tl_zarr_create(tl_ctx *ctx, const char *path, const char *dtype, const size_t *shape, int rank)
{
    json_t *lengths = json_array(), *chunks = json_array();
    for (int d = 0; d < rank; d++) {
        json_array_append_new(lengths, json_integer((json_int_t)shape[d]));
        json_array_append_new(chunks, json_integer(d == 0 && rank > 1 ? 1 : (json_int_t)shape[d]));
    }
    json_t *metadata = tl_json_own(
        ctx, json_pack("{si so so ss ss sn sn s{ss ss si si si}}", "zarr_format", 2, "shape", lengths,
                       "chunks", chunks, "dtype", dtype, "order", "C", "fill_value", "filters", "compressor",
                       "id", "blosc", "cname", "lz4", "clevel", 5, "shuffle", 1, "blocksize", 0));
    tl_make_folder(ctx, path);
    tl_json_write(ctx, tl_format(ctx, "%s/.zarray", path), metadata);
    return tl_zarr_describe(ctx, path, metadata);
}

void tl_zarr_write_chunk(tl_ctx *ctx, const tl_zarr *array, size_t index, const void *values)
{
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    size_t size = (size_t)chunk_bytes(array), room = size + BLOSC_MAX_OVERHEAD;
    char *packed = TL_NEW(ctx, char, room);
    int length = blosc_compress_ctx(5, BLOSC_SHUFFLE, tl_number_size(array->type), size, values, packed, room,
                                    "lz4", 0, 1);
    if (tl_require(ctx, length > 0, "cannot compress a chunk of %s", array->path))
        tl_file_write(ctx, chunk_path(ctx, array, index, 0, 0), packed, (size_t)length);
    tl_scope_close(ctx, scope);
}
