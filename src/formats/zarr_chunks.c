/* Reading and writing the chunks of an array. Declared in zarr.h. */
#include "formats/zarr.h"

#include "base/file.h"
#include "formats/blosc_blocks.h"
#include "formats/zarr_files.h"

#include <string.h>

enum { MAX_CHUNKS = 1 << 20, MAX_AHEAD = 512, MAX_ZIPPED_SHARD = INT32_MAX, CHECKSUM = 4, INDEX_ENTRY = 16 };

static const char damaged[] = "is truncated or damaged; copy the dataset again";

/* `chunk` is the chunk's index along each axis. The result is the file that holds it, which may be a shard.
 */
static char *chunk_path(tl_ctx *ctx, const tl_zarr *array, const size_t *chunk)
{
    char name[24 * TL_MAX_RANK] = "", *end = name;
    if (array->prefixed)
        end = stpcpy(name, "c");
    else if (array->rank == 0)
        end = stpcpy(name, "0");

    for (int d = 0; d < array->rank; d++) {
        if (end > name)
            *end++ = array->separator;
        end += snprintf(end, 21, "%zu", chunk[d] / array->shards[d]);
    }
    return tl_format(ctx, "%s/%s", array->path, name);
}

static size_t stored_room(const tl_zarr *array)
{
    return tl_chain_room(&array->codecs, array->chunk_bytes);
}

/* Whether Blosc is the only codec, so that a chunk's header gives its sizes and its blocks. */
static bool is_plain_blosc(const tl_zarr *array)
{
    return array->codecs.count == 1 && array->codecs.codecs[0].kind == TL_CODEC_BLOSC;
}

size_t tl_zarr_room(const tl_zarr *array, size_t n_slots)
{
    return stored_room(array) + n_slots * array->chunk_bytes;
}

static tl_chunk_file file_of(tl_ctx *ctx, const tl_zarr *array, const size_t *chunk)
{
    return (tl_chunk_file){.files = array->files,
                           .array = array->path,
                           .path = chunk_path(ctx, array, chunk),
                           .limit = array->sharded ? MAX_ZIPPED_SHARD : tl_zarr_room(array, 1)};
}

/* A shard's index has an offset and a size for each of its chunks, which are all ones for an absent chunk. */
static tl_extent find_in_shard(tl_ctx *ctx, const tl_zarr *array, const size_t *chunk, tl_chunk_file file)
{
    tl_extent shard = tl_zarr_files_find(ctx, file);
    size_t count = 1, position = 0;
    for (int d = 0; d < array->rank; d++) {
        count *= array->shards[d];
        position = position * array->shards[d] + chunk[d] % array->shards[d];
    }
    size_t index_size = count * INDEX_ENTRY + (array->index_checksummed ? CHECKSUM : 0);
    if (!tl_extent_exists(shard) || !tl_require(ctx, index_size <= shard.size, "%s %s", file.path, damaged))
        return (tl_extent){0};

    tl_extent index = tl_extent_fetch(
        ctx, tl_extent_part(shard, array->index_first ? 0 : shard.size - index_size, index_size));
    struct {
        uint64_t offset, size;
    } entry = {0};
    bool read = index.stream &&
                tl_file_read_at(index.stream, index.offset + position * INDEX_ENTRY, &entry, sizeof entry);

    bool absent = entry.offset == UINT64_MAX && entry.size == UINT64_MAX;
    bool within = entry.offset <= shard.size && entry.size <= shard.size - entry.offset;
    if (!tl_require(ctx, read && (absent || within), "%s %s", file.path, damaged) || absent)
        return (tl_extent){0};
    return tl_extent_part(shard, entry.offset, entry.size);
}

/* Where a stored chunk lies in a local file. */
typedef struct {
    FILE *stream; /* NULL if the chunk is absent */
    const char *path;
    size_t offset, size;
    char header[BLOSC_MIN_HEADER_LENGTH];
} stored_chunk;

/* Opens a chunk's file, and checks the chunk's length, against its header if it has one. */
static stored_chunk find_chunk(tl_ctx *ctx, const tl_zarr *array, const size_t *chunk)
{
    tl_chunk_file file = file_of(ctx, array, chunk);
    tl_extent bytes = array->sharded ? tl_extent_fetch(ctx, find_in_shard(ctx, array, chunk, file))
                                     : tl_zarr_files_fetch(ctx, file);
    stored_chunk found = {
        .stream = bytes.stream, .path = file.path, .offset = bytes.offset, .size = bytes.size};
    tl_check(ctx, found.stream || !array->complete,
             "%s is missing; copy the dataset again, or list the date under missing_dates", found.path);
    if (!found.stream || !tl_ok(ctx))
        return (stored_chunk){0};

    size_t unpacked = array->chunk_bytes, block = 0;
    size_t packed = array->codecs.count == 0 ? unpacked : found.size;
    if (is_plain_blosc(array)) {
        tl_file_read_at(found.stream, found.offset, found.header, sizeof found.header);
        blosc_cbuffer_sizes(found.header, &unpacked, &packed, &block);
    }

    bool sound = found.size > 0 && found.size == packed && unpacked == array->chunk_bytes &&
                 found.size <= tl_chain_largest(&array->codecs, unpacked);
    return tl_require(ctx, sound, "%s %s", found.path, damaged) ? found : (stored_chunk){0};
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

/* Moves `at` to the next position of a box in C order. Returns false after the last. */
static bool advance(const tl_slab *box, int rank, size_t *at)
{
    for (int d = rank - 1; d >= 0; d--) {
        at[d]++;
        if (at[d] < box->start[d] + box->count[d])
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
    size_t from, stride; /* the index of the first in the chunk, and the step there */
    size_t to, count;    /* the index of the first in the slab, where the step is 1, and how many there are */
} run;

typedef void run_visitor(run values, void *payload);

/* Visits the parts of a run that lie in wanted stretches. */
static void visit_stretches(const selection *s, run whole, run_visitor *visit, void *payload)
{
    size_t length = s->slab->count[s->array->rank - 1], first = whole.to % length;
    const bool *wanted = s->wanted + whole.to / length * tl_stretches(length);
    for (size_t done = 0, count; done < whole.count; done += count) {
        count = TL_MIN(TL_STRETCH - (first + done) % TL_STRETCH, whole.count - done);
        if (wanted[(first + done) / TL_STRETCH])
            visit((run){.from = whole.from + done * whole.stride,
                        .stride = whole.stride,
                        .to = whole.to + done,
                        .count = count},
                  payload);
    }
}

/* Calls `visit` for each run of selected values that the chunk holds. */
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

/* Returns, for each block of Blosc, whether the selection needs it. Returns NULL if it needs all, or the
 * chunk cannot be decoded in parts. */
static const bool *blocks_of(tl_ctx *ctx, const selection *s, const size_t *chunk,
                             const tl_blosc_chunk *blosc)
{
    const tl_zarr *array = s->array;
    if (!s->slab || !is_plain_blosc(array))
        return NULL;
    size_t size = tl_blosc_block_size(blosc);
    if (size == 0)
        return NULL;

    size_t count = (array->chunk_bytes + size - 1) / size;
    block_marks marks = {
        .value_size = tl_dtype_size(array->type), .block_size = size, .wanted = TL_NEW(ctx, bool, count)};
    visit_runs(s, chunk, mark_blocks, &marks);
    return memchr(marks.wanted, false, count) ? marks.wanted : NULL;
}

/* Decodes at least the selected values. False if the chunk is absent. */
static bool read_chunk(tl_ctx *ctx, const selection *s, const size_t *chunk, char *room, char *values)
{
    const tl_zarr *array = s->array;
    tl_scope scope = tl_scope_open(ctx);
    stored_chunk found = find_chunk(ctx, array, chunk);
    if (found.stream) {
        tl_blosc_chunk blosc = {.stream = found.stream, .offset = found.offset};
        memcpy(blosc.header, found.header, sizeof blosc.header);
        const bool *blocks = blocks_of(ctx, s, chunk, &blosc);
        char *stored = stored_room(array) ? room : values;

        bool sound;
        if (blocks)
            sound = tl_blosc_read_blocks(ctx, &blosc, blocks, stored, values);
        else
            sound = tl_file_read_at(found.stream, found.offset, stored, found.size) &&
                    tl_chain_decode(ctx, &array->codecs, stored, found.size, values, array->chunk_bytes);
        if (tl_require(ctx, sound, "%s %s", found.path, damaged) && array->big_endian)
            swap_bytes(values, array->chunk_bytes, tl_dtype_size(array->type));
    }
    tl_scope_close(ctx, scope);
    return found.stream && tl_ok(ctx);
}

/* Returns a chunk's decoded values from the buffer, or NULL if the chunk is absent. A chunk that is not in
 * the buffer yet takes the slot that was filled first. */
static const char *chunk_values(tl_ctx *ctx, const tl_zarr *array, const size_t *chunk,
                                tl_zarr_buffer *buffer)
{
    for (size_t slot = 0; slot < TL_MIN(buffer->n_decoded, buffer->n_slots); slot++)
        if (memcmp(buffer->held[slot], chunk, sizeof *buffer->held) == 0)
            return buffer->room + tl_zarr_room(array, slot);

    size_t slot = buffer->n_decoded % buffer->n_slots;
    char *values = buffer->room + tl_zarr_room(array, slot);
    if (!read_chunk(ctx, &(selection){.array = array}, chunk, buffer->room, values)) {
        if (!tl_ok(ctx)) /* the slot may be half overwritten */
            buffer->n_decoded = 0;
        return NULL;
    }

    memcpy(buffer->held[slot], chunk, sizeof *buffer->held);
    buffer->n_decoded++;
    return values;
}

/* Returns the box of the chunks that hold the slab. */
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

/* Copies a run from the chunk to the slab, or fills it if the chunk is absent. */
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
    for (int d = array->rank - 1; d >= 0; d--) {
        bool is_one_chunk = slab->count[d] == array->chunks[d] && slab->start[d] % array->chunks[d] == 0;
        direct &= is_one_chunk && array->strides[d] == stride;
        stride *= array->chunks[d];
    }
    return direct;
}

static void note_run(run values, void *any)
{
    (void)values;
    *(bool *)any = true;
}

static bool holds_any(const selection *s, const size_t *chunk)
{
    bool any = !s->wanted;
    if (!any)
        visit_runs(s, chunk, note_run, &any);
    return any;
}

void tl_zarr_ahead(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab, const bool *wanted)
{
    if (!tl_zarr_files_are_remote(array->files))
        return;
    const selection s = {array, slab, wanted};
    tl_slab box = chunks_of(ctx, array, slab);
    size_t chunk[TL_MAX_RANK], count = 0;
    memcpy(chunk, box.start, sizeof chunk);
    for (bool more = true; more && tl_ok(ctx) && count < MAX_AHEAD;
         more = advance(&box, array->rank, chunk)) {
        if (!holds_any(&s, chunk))
            continue;
        tl_scope scope = tl_scope_open(ctx);
        tl_chunk_file file = file_of(ctx, array, chunk);
        if (array->sharded)
            tl_extent_ahead(find_in_shard(ctx, array, chunk, file));
        else
            tl_zarr_files_ahead(ctx, file);
        tl_scope_close(ctx, scope);
        count++;
    }
}

/* The chunks of a remote slab are fetched side by side. Returns their box. */
static tl_slab start_reading(tl_ctx *ctx, const selection *s)
{
    tl_slab box = chunks_of(ctx, s->array, s->slab);
    bool has_several = false;
    for (int d = 0; d < s->array->rank; d++)
        has_several |= box.count[d] > 1;
    if (has_several)
        tl_zarr_ahead(ctx, s->array, s->slab, s->wanted);
    return box;
}

void tl_zarr_read(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab, tl_zarr_buffer *buffer,
                  double *values)
{
    tl_slab box = start_reading(ctx, &(selection){.array = array, .slab = slab});
    size_t chunk[TL_MAX_RANK];
    memcpy(chunk, box.start, sizeof chunk);
    for (bool more = true; more && tl_ok(ctx); more = advance(&box, array->rank, chunk)) {
        const char *decoded = chunk_values(ctx, array, chunk, buffer);
        visit_runs(&(selection){.array = array, .slab = slab}, chunk, copy_run,
                   &(copy){.array = array, .chunk = decoded, .type = TL_F64, .values = values});
    }
}

void tl_zarr_read_wanted(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab, const bool *wanted,
                         char *room, float *values)
{
    const selection s = {array, slab, wanted};
    bool direct = tl_zarr_is_direct(array, slab);
    tl_slab box = start_reading(ctx, &s);
    size_t chunk[TL_MAX_RANK];
    memcpy(chunk, box.start, sizeof chunk);

    char *decoded = direct ? (char *)values : room + tl_zarr_room(array, 0);
    for (bool more = true; more && tl_ok(ctx); more = advance(&box, array->rank, chunk)) {
        if (!holds_any(&s, chunk))
            continue;

        bool present = read_chunk(ctx, &s, chunk, room, decoded);
        if (!present || !direct)
            visit_runs(
                &s, chunk, copy_run,
                &(copy){.array = array, .chunk = present ? decoded : NULL, .type = TL_F32, .values = values});
    }
}

void tl_zarr_check(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab)
{
    tl_slab box = chunks_of(ctx, array, slab);
    size_t chunk[TL_MAX_RANK];
    memcpy(chunk, box.start, sizeof chunk);
    for (bool more = true; more && tl_ok(ctx); more = advance(&box, array->rank, chunk)) {
        tl_scope scope = tl_scope_open(ctx);
        if (!tl_zarr_files_is_slow_to_find(ctx, file_of(ctx, array, chunk)))
            find_chunk(ctx, array, chunk);
        tl_scope_close(ctx, scope);
    }
}

/* Indexing looks for the chunks of one date after those of another, and dates come first among the axes. */
static void ask_ahead(tl_ctx *ctx, const tl_zarr *array, const size_t *chunk)
{
    enum { STRIDE = 8 };
    if (!tl_zarr_files_are_remote(array->files) || array->rank < 3 || chunk[0] % STRIDE != 0)
        return;
    size_t later[TL_MAX_RANK];
    memcpy(later, chunk, sizeof later);
    for (later[0]++;
         later[0] <= chunk[0] + (size_t)2 * STRIDE && later[0] * array->chunks[0] < array->shape[0];
         later[0]++)
        tl_zarr_files_ask_ahead(file_of(ctx, array, later));
}

typedef enum { ABSENT, PRESENT } presence;

/* Returns the file of the first chunk of the slab that is present, or of the first that is absent; or NULL.
 */
static const char *first_chunk(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab, presence sought)
{
    tl_slab box = chunks_of(ctx, array, slab);
    size_t chunk[TL_MAX_RANK];
    memcpy(chunk, box.start, sizeof chunk);
    for (bool more = true; more && tl_ok(ctx); more = advance(&box, array->rank, chunk)) {
        tl_scope scope = tl_scope_open(ctx);
        tl_chunk_file file = file_of(ctx, array, chunk);
        ask_ahead(ctx, array, chunk);
        bool found = array->sharded ? tl_extent_exists(find_in_shard(ctx, array, chunk, file))
                                    : tl_zarr_files_has(ctx, file);
        tl_scope_close(ctx, scope);
        if (found == (sought == PRESENT) && tl_ok(ctx))
            return chunk_path(ctx, array, chunk);
    }
    return NULL;
}

const char *tl_zarr_find_absent(tl_ctx *ctx, const tl_zarr *array, const tl_slab *slab)
{
    return first_chunk(ctx, array, slab, ABSENT);
}

bool tl_zarr_has_chunks(tl_ctx *ctx, const tl_zarr *array)
{
    tl_slab all = {0};
    memcpy(all.count, array->shape, sizeof all.count);
    return first_chunk(ctx, array, &all, PRESENT) != NULL;
}

double *tl_zarr_read_filled(tl_ctx *ctx, const tl_zarr *array)
{
    if (!tl_require(ctx, array->rank == 1, "%s must have one dimension", array->path))
        return NULL;

    double *values = TL_NEW(ctx, double, array->shape[0]);
    tl_scope scope = tl_scope_open(ctx);
    size_t held[1][TL_MAX_RANK];
    tl_zarr_buffer buffer = {
        .room = TL_NEW(ctx, char, tl_zarr_room(array, 1)), .n_slots = 1, .held = held};
    tl_zarr_read(ctx, array, &(tl_slab){.count = {array->shape[0]}}, &buffer, values);
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) ? values : NULL;
}

/* The arrays that tlkit writes are compressed by Blosc, with these settings and a shuffle of bytes. */
static const char compressor[] = "lz4";
enum { COMPRESSION_LEVEL = 5, AUTOMATIC_BLOCK_SIZE = 0 };

tl_zarr *tl_zarr_create_chunked(tl_ctx *ctx, const char *path, const char *dtype, const size_t *shape,
                                const size_t *chunk_shape, int rank)
{
    json_t *lengths = json_array(), *chunks = json_array();
    for (int d = 0; d < rank; d++) {
        json_array_append_new(lengths, json_integer((json_int_t)shape[d]));
        json_array_append_new(chunks, json_integer((json_int_t)chunk_shape[d]));
    }

    json_t *codec = json_pack("{ss ss si si si}", "id", "blosc", "cname", compressor, "clevel",
                              COMPRESSION_LEVEL, "shuffle", BLOSC_SHUFFLE, "blocksize", AUTOMATIC_BLOCK_SIZE);
    json_t *metadata =
        tl_json_own(ctx, json_pack("{si so so ss ss ss? sn so}", "zarr_format", 2, "shape", lengths, "chunks",
                                   chunks, "dtype", dtype, "order", "C", "fill_value",
                                   rank > 1 ? "NaN" : NULL, "filters", "compressor", codec));

    tl_path_make_folder(ctx, path);
    tl_json_write(ctx, tl_format(ctx, "%s/.zarray", path), metadata);
    return tl_zarr_describe(ctx, NULL, path, metadata);
}

tl_zarr *tl_zarr_create(tl_ctx *ctx, const char *path, const char *dtype, const size_t *shape, int rank)
{
    size_t chunk_shape[TL_MAX_RANK] = {0};
    for (int d = 0; d < rank; d++)
        chunk_shape[d] = d == 0 && rank > 1 ? 1 : shape[d];
    return tl_zarr_create_chunked(ctx, path, dtype, shape, chunk_shape, rank);
}

void tl_zarr_write_chunk(tl_ctx *ctx, const tl_zarr *array, size_t index, const void *values)
{
    if (!tl_ok(ctx))
        return;

    size_t chunk[TL_MAX_RANK] = {index};
    for (int d = array->rank - 1; d > 0; d--) {
        size_t along = array->shape[d] / array->chunks[d];
        chunk[d] = chunk[0] % along;
        chunk[0] /= along;
    }

    tl_scope scope = tl_scope_open(ctx);
    size_t size = array->chunk_bytes, room = size + BLOSC_MAX_OVERHEAD;
    char *packed = TL_NEW(ctx, char, room);
    int length = blosc_compress_ctx(COMPRESSION_LEVEL, BLOSC_SHUFFLE, tl_dtype_size(array->type), size,
                                    values, packed, room, compressor, AUTOMATIC_BLOCK_SIZE, 1);
    if (tl_require(ctx, length > 0, "cannot compress a chunk of %s", array->path))
        tl_file_write(ctx, chunk_path(ctx, array, chunk), packed, (size_t)length);
    tl_scope_close(ctx, scope);
}
