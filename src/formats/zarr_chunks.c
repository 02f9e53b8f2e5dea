/* Reading and writing the chunks of an array. Declared in zarr.h. */
#include "formats/zarr.h"

#include "base/file.h"
#include "formats/blosc_blocks.h"

#include <string.h>
#include <zlib.h>
#include <zstd.h>

enum { MAX_CHUNKS = 1 << 20, CHECKSUM = 4, INDEX_ENTRY = 16 };

static const char damaged[] = "is truncated or damaged; copy the dataset again";

/* chunk: its position among the chunks. */
static char *chunk_path(tl_ctx *ctx, const tl_zarr *array, const size_t *chunk)
{
    char name[24 * TL_MAX_RANK], *end = stpcpy(name, array->prefixed ? "c" : array->rank ? "" : "0");
    for (int d = 0; d < array->rank; d++) {
        if (end > name)
            *end++ = array->separator;
        end += snprintf(end, 21, "%zu", chunk[d] / array->shards[d]);
    }
    return tl_format(ctx, "%s/%s", array->path, name);
}

/* No codec makes more of a chunk. */
static size_t stored_room(const tl_zarr *array)
{
    return array->codec != TL_NO_CODEC || array->checksummed
               ? array->chunk_bytes + array->chunk_bytes / 128 + 1024
               : 0;
}

size_t tl_zarr_room(const tl_zarr *array, size_t n_slots)
{
    return stored_room(array) + n_slots * array->chunk_bytes;
}

static bool read_at(FILE *stream, size_t offset, void *bytes, size_t size)
{
    return fseeko(stream, (off_t)offset, SEEK_SET) == 0 && fread(bytes, 1, size, stream) == size;
}

typedef struct {
    FILE *stream; /* NULL if the chunk is absent */
    const char *path;
    size_t offset, size;
    char header[BLOSC_MIN_HEADER_LENGTH];
} extent;

static extent find_in_shard(tl_ctx *ctx, const tl_zarr *array, const size_t *chunk, extent file)
{
    size_t count = 1, position = 0;
    for (int d = 0; d < array->rank; d++) {
        count *= array->shards[d];
        position = position * array->shards[d] + chunk[d] % array->shards[d];
    }
    size_t index = count * INDEX_ENTRY + (array->index_checksummed ? CHECKSUM : 0);
    uint64_t entry[2] = {0};
    bool read = index <= file.size &&
                read_at(file.stream, (array->index_first ? 0 : file.size - index) + position * INDEX_ENTRY,
                        entry, sizeof entry);
    bool absent = entry[0] == UINT64_MAX && entry[1] == UINT64_MAX;
    tl_check(ctx, read && (absent || (entry[0] <= file.size && entry[1] <= file.size - entry[0])), "%s %s",
             file.path, damaged);
    return (extent){absent ? NULL : file.stream, file.path, .offset = entry[0], .size = entry[1]};
}

/* Also checks the chunk's length, against its header if it has one. */
static extent find_chunk(tl_ctx *ctx, const tl_zarr *array, const size_t *chunk)
{
    extent found = {.path = chunk_path(ctx, array, chunk)};
    if (tl_path_exists(found.path))
        found.stream = tl_file_open(ctx, found.path, &found.size);
    if (found.stream && array->sharded)
        found = find_in_shard(ctx, array, chunk, found);
    tl_check(ctx, found.stream || !array->complete,
             "%s is missing; copy the dataset again, or list the date under missing_dates", found.path);
    if (!found.stream || !tl_ok(ctx))
        return (extent){0};
    size_t trailer = array->checksummed ? CHECKSUM : 0, unpacked = array->chunk_bytes, block = 0,
           packed = array->codec == TL_NO_CODEC ? unpacked : found.size - trailer;
    if (array->codec == TL_BLOSC) {
        read_at(found.stream, found.offset, found.header, sizeof found.header);
        blosc_cbuffer_sizes(found.header, &unpacked, &packed, &block);
    }
    bool sound = found.size > trailer && found.size - trailer == packed && unpacked == array->chunk_bytes &&
                 found.size <= TL_MAX(stored_room(array), unpacked);
    return tl_require(ctx, sound, "%s %s", found.path, damaged) ? found : (extent){0};
}

static uint32_t crc32c(const char *bytes, size_t size)
{
    uint32_t table[256], crc = ~0U;
    for (uint32_t i = 0; i < 256; i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++)
            table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0x82f63b78 : 0);
    }
    for (size_t i = 0; i < size; i++)
        crc = crc >> 8 ^ table[(crc ^ (unsigned char)bytes[i]) & 255];
    return ~crc;
}

static bool inflate_all(const char *stored, size_t size, void *values, size_t expected)
{
    z_stream z = {
        .next_in = (Bytef *)stored, .avail_in = (uInt)size, .next_out = values, .avail_out = (uInt)expected};
    /* 32: with the header of zlib or of gzip. */
    bool whole = inflateInit2(&z, MAX_WBITS + 32) == Z_OK && inflate(&z, Z_FINISH) == Z_STREAM_END;
    inflateEnd(&z);
    return whole && z.avail_out == 0;
}

static bool decode(const tl_zarr *array, const char *stored, size_t size, char *values)
{
    size_t expected = array->chunk_bytes, unpacked = 0;
    if (array->checksummed) {
        size -= CHECKSUM;
        if (tl_dtype_read(stored + size, TL_U32, 0) != crc32c(stored, size))
            return false;
    }
    switch (array->codec) {
    case TL_BLOSC:
        return blosc_cbuffer_validate(stored, size, &unpacked) == 0 &&
               blosc_decompress_ctx(stored, values, expected, 1) == (int)expected;
    case TL_ZLIB:
        return inflate_all(stored, size, values, expected);
    case TL_ZSTD:
        return ZSTD_decompress(values, expected, stored, size) == expected;
    default:
        return stored == values || memcpy(values, stored, expected);
    }
}

static void swap_bytes(char *values, size_t bytes, size_t size)
{
    for (char *value = values; value < values + bytes; value += size) {
        for (size_t i = 0; i < size / 2; i++) {
            char byte = value[i];
            value[i] = value[size - 1 - i];
            value[size - 1 - i] = byte;
        }
    }
}

/* The next position of a box in C order. False after the last. */
static bool advance(const tl_slab *box, int rank, size_t *at)
{
    for (int d = rank; d-- > 0;) {
        if (++at[d] < box->start[d] + box->count[d])
            return true;
        at[d] = box->start[d];
    }
    return false;
}

/* What is to be read of an array. */
typedef struct {
    const tl_zarr *array;
    const tl_slab *slab; /* NULL for whole chunks */
    const bool *wanted;  /* [row, stretch] of the slab, or NULL for all */
} selection;

/* Values that follow each other along the last axis. */
typedef struct {
    size_t from, stride; /* among the chunk's values */
    size_t to, count;    /* among the slab's */
} run;

typedef void run_visitor(run values, void *payload);

static void visit_stretches(const selection *s, run whole, run_visitor *visit, void *payload)
{
    size_t length = s->slab->count[s->array->rank - 1], first = whole.to % length;
    const bool *wanted = s->wanted + whole.to / length * tl_stretches(length);
    for (size_t done = 0, count; done < whole.count; done += count) {
        count = TL_MIN(TL_STRETCH - (first + done) % TL_STRETCH, whole.count - done);
        if (wanted[(first + done) / TL_STRETCH])
            visit((run){whole.from + done * whole.stride, whole.stride, whole.to + done, count}, payload);
    }
}

/* Goes through what the chunk has of the selection. */
static void visit_runs(const selection *s, const size_t *chunk, run_visitor *visit, void *payload)
{
    const tl_zarr *array = s->array;
    const tl_slab *slab = s->slab;
    tl_slab part = {.count = {1}};
    for (int d = 0; d < array->rank; d++) {
        part.start[d] = TL_MAX(slab->start[d], chunk[d] * array->chunks[d]);
        part.count[d] =
            TL_MIN(slab->start[d] + slab->count[d], (chunk[d] + 1) * array->chunks[d]) - part.start[d];
    }
    int last = TL_MAX(array->rank - 1, 0);
    size_t at[TL_MAX_RANK];
    memcpy(at, part.start, sizeof at);
    do {
        run row = {.stride = array->strides[last], .count = part.count[last]};
        for (int d = 0; d < array->rank; d++) {
            row.from += at[d] % array->chunks[d] * array->strides[d];
            row.to = row.to * slab->count[d] + at[d] - slab->start[d];
        }
        if (s->wanted)
            visit_stretches(s, row, visit, payload);
        else
            visit(row, payload);
    } while (advance(&part, last, at));
}

typedef struct {
    size_t value_size, block_size;
    bool *wanted; /* [block] */
} block_marks;

static void mark_blocks(run values, void *payload)
{
    const block_marks *marks = payload;
    size_t first = values.from * marks->value_size,
           end = first + ((values.count - 1) * values.stride + 1) * marks->value_size;
    for (size_t block = first / marks->block_size; block * marks->block_size < end; block++)
        marks->wanted[block] = true;
}

/* [block] that the selection needs. NULL if it needs all, or the chunk cannot be decoded in parts. */
static const bool *blocks_of(tl_ctx *ctx, const selection *s, const size_t *chunk,
                             const tl_blosc_chunk *blosc)
{
    const tl_zarr *array = s->array;
    size_t size = s->slab && array->codec == TL_BLOSC && !array->checksummed ? tl_blosc_block_size(blosc) : 0;
    if (size == 0)
        return NULL;
    size_t count = (array->chunk_bytes + size - 1) / size;
    block_marks marks = {tl_dtype_size(array->type), size, TL_NEW(ctx, bool, count)};
    visit_runs(s, chunk, mark_blocks, &marks);
    return memchr(marks.wanted, false, count) ? marks.wanted : NULL;
}

/* Decodes at least the selected values. False if the chunk is absent. */
static bool read_chunk(tl_ctx *ctx, const selection *s, const size_t *chunk, char *room, char *values)
{
    const tl_zarr *array = s->array;
    tl_scope scope = tl_scope_open(ctx);
    extent found = find_chunk(ctx, array, chunk);
    if (found.stream) {
        tl_blosc_chunk blosc = {.stream = found.stream, .offset = found.offset};
        memcpy(blosc.header, found.header, sizeof blosc.header);
        const bool *blocks = blocks_of(ctx, s, chunk, &blosc);
        char *stored = stored_room(array) ? room : values;
        bool sound = blocks ? tl_blosc_read_blocks(ctx, &blosc, blocks, stored, values)
                            : read_at(found.stream, found.offset, stored, found.size) &&
                                  decode(array, stored, found.size, values);
        if (tl_require(ctx, sound, "%s %s", found.path, damaged) && array->big_endian)
            swap_bytes(values, array->chunk_bytes, tl_dtype_size(array->type));
    }
    tl_scope_close(ctx, scope);
    return found.stream && tl_ok(ctx);
}

/* NULL if it is absent. The slot that was filled first is the next to be used. */
static const char *chunk_values(tl_ctx *ctx, const tl_zarr *array, const size_t *chunk,
                                tl_zarr_buffer *buffer)
{
    for (size_t slot = 0; slot < TL_MIN(buffer->n_decoded, buffer->n_slots); slot++)
        if (memcmp(buffer->held[slot], chunk, sizeof *buffer->held) == 0)
            return buffer->room + tl_zarr_room(array, slot);
    size_t slot = buffer->n_decoded % buffer->n_slots;
    char *values = buffer->room + tl_zarr_room(array, slot);
    if (!read_chunk(ctx, &(selection){.array = array}, chunk, buffer->room, values)) {
        buffer->n_decoded = tl_ok(ctx) ? buffer->n_decoded : 0;
        return NULL;
    }
    memcpy(buffer->held[slot], chunk, sizeof *buffer->held);
    buffer->n_decoded++;
    return values;
}

/* The chunks that hold the slab. */
static tl_slab chunks_of(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab)
{
    tl_slab box = {0};
    double count = 1;
    for (int d = 0; d < array->rank; d++) {
        box.start[d] = slab->start[d] / array->chunks[d];
        box.count[d] = (slab->start[d] + slab->count[d] - 1) / array->chunks[d] + 1 - box.start[d];
        count *= (double)box.count[d];
    }
    tl_check(ctx, count <= MAX_CHUNKS, "%s has over %d chunks for one date; store it in larger ones",
             array->path, MAX_CHUNKS);
    return box;
}

typedef struct {
    const tl_zarr *array;
    const char *chunk; /* its values, or NULL if it is absent */
    tl_dtype type;
    void *values; /* of the slab */
} copy;

static void copy_run(run values, void *payload)
{
    const copy *c = payload;
    size_t size = tl_dtype_size(c->type);
    char *to = (char *)c->values + values.to * size;
    if (c->chunk && c->type == c->array->type && values.stride == 1) {
        memcpy(to, c->chunk + values.from * size, values.count * size);
        return;
    }
    for (size_t i = 0; i < values.count; i++) {
        double value = c->chunk ? tl_dtype_read(c->chunk, c->array->type, values.from + i * values.stride)
                                : c->array->fill;
        if (c->type == TL_F32)
            ((float *)to)[i] = (float)value;
        else
            ((double *)to)[i] = value;
    }
}

bool tl_zarr_is_direct(const tl_zarr *array, const tl_slab *slab)
{
    bool direct = array->type == TL_F32;
    size_t stride = 1;
    for (int d = array->rank; d-- > 0; stride *= array->chunks[d])
        direct &= slab->count[d] == array->chunks[d] && slab->start[d] % array->chunks[d] == 0 &&
                  array->strides[d] == stride;
    return direct;
}

void tl_zarr_read(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab, tl_zarr_buffer *buffer,
                  double *values)
{
    tl_slab box = chunks_of(ctx, array, slab);
    size_t chunk[TL_MAX_RANK];
    memcpy(chunk, box.start, sizeof chunk);
    for (bool more = true; more && tl_ok(ctx); more = advance(&box, array->rank, chunk))
        visit_runs(&(selection){array, slab, NULL}, chunk, copy_run,
                   &(copy){array, chunk_values(ctx, array, chunk, buffer), TL_F64, values});
}

static void note_run(run values, void *any)
{
    (void)values;
    *(bool *)any = true;
}

void tl_zarr_read_wanted(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab, const bool *wanted,
                         char *room, float *values)
{
    const selection s = {array, slab, wanted};
    tl_slab box = chunks_of(ctx, array, slab);
    size_t chunk[TL_MAX_RANK];
    memcpy(chunk, box.start, sizeof chunk);
    bool direct = tl_zarr_is_direct(array, slab);
    char *decoded = direct ? (char *)values : room + tl_zarr_room(array, 0);
    for (bool more = true; more && tl_ok(ctx); more = advance(&box, array->rank, chunk)) {
        bool any = false;
        visit_runs(&s, chunk, note_run, &any);
        bool present = any && read_chunk(ctx, &s, chunk, room, decoded);
        if (any && !(present && direct))
            visit_runs(&s, chunk, copy_run, &(copy){array, present ? decoded : NULL, TL_F32, values});
    }
}

void tl_zarr_check(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab)
{
    tl_slab box = chunks_of(ctx, array, slab);
    size_t chunk[TL_MAX_RANK];
    memcpy(chunk, box.start, sizeof chunk);
    for (bool more = true; more && tl_ok(ctx); more = advance(&box, array->rank, chunk)) {
        tl_scope scope = tl_scope_open(ctx);
        find_chunk(ctx, array, chunk);
        tl_scope_close(ctx, scope);
    }
}

/* The file of the first chunk of the slab that is there or, without `present`, that is not; or NULL. */
static const char *first_chunk(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab, bool present)
{
    tl_slab box = chunks_of(ctx, array, slab);
    size_t chunk[TL_MAX_RANK];
    memcpy(chunk, box.start, sizeof chunk);
    for (bool more = true; more && tl_ok(ctx); more = advance(&box, array->rank, chunk)) {
        tl_scope scope = tl_scope_open(ctx);
        bool found = array->sharded ? find_chunk(ctx, array, chunk).stream != NULL
                                    : tl_path_exists(chunk_path(ctx, array, chunk));
        tl_scope_close(ctx, scope);
        if (found == present && tl_ok(ctx))
            return chunk_path(ctx, array, chunk);
    }
    return NULL;
}

const char *tl_zarr_find_absent(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab)
{
    return first_chunk(ctx, array, slab, false);
}

bool tl_zarr_has_chunks(tl_ctx *ctx, const tl_zarr *array)
{
    tl_slab all = {0};
    memcpy(all.count, array->shape, sizeof all.count);
    return first_chunk(ctx, array, &all, true);
}

double *tl_zarr_read_filled(tl_ctx *ctx, const tl_zarr *array)
{
    if (!tl_require(ctx, array->rank == 1, "%s must have one dimension", array->path))
        return NULL;
    double *values = TL_NEW(ctx, double, array->shape[0]);
    tl_scope scope = tl_scope_open(ctx);
    size_t held[1][TL_MAX_RANK];
    tl_zarr_buffer buffer = {TL_NEW(ctx, char, tl_zarr_room(array, 1)), 1, 0, held};
    tl_zarr_read(ctx, array, &(tl_slab){.count = {array->shape[0]}}, &buffer, values);
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) ? values : NULL;
}

void tl_zarr_write_chunk(tl_ctx *ctx, const tl_zarr *array, size_t index, const void *values)
{
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    size_t size = array->chunk_bytes, room = size + BLOSC_MAX_OVERHEAD;
    char *packed = TL_NEW(ctx, char, room);
    int length = blosc_compress_ctx(5, BLOSC_SHUFFLE, tl_dtype_size(array->type), size, values, packed, room,
                                    "lz4", 0, 1);
    if (tl_require(ctx, length > 0, "cannot compress a chunk of %s", array->path))
        tl_file_write(ctx, chunk_path(ctx, array, (size_t[TL_MAX_RANK]){index}), packed, (size_t)length);
    tl_scope_close(ctx, scope);
}
