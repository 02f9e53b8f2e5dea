#include "formats/blosc_blocks.h"

#include "base/dtype.h"
#include "base/file.h"

#include <stdlib.h>
#include <string.h>

/* Offsets of two bytes in the header; the offset of the index and the bytes of its entries; and a flag that
 * no version of Blosc's format uses yet. */
enum { FLAGS = 2, ITEM_SIZE = 3, INDEX = BLOSC_MIN_HEADER_LENGTH, INDEX_ENTRY = 4, RESERVED_FLAG = 8 };

typedef struct {
    size_t unpacked, packed, block, item; /* bytes */
} sizes;

static sizes sizes_of(const tl_blosc_chunk *chunk)
{
    sizes s = {.item = (unsigned char)chunk->header[ITEM_SIZE]};
    blosc_cbuffer_sizes(chunk->header, &s.unpacked, &s.packed, &s.block);
    return s;
}

size_t tl_blosc_block_size(const tl_blosc_chunk *chunk)
{
    sizes s = sizes_of(chunk);
    bool indexed = !(chunk->header[FLAGS] & (BLOSC_MEMCPYED | RESERVED_FLAG));
    /* Blosc takes a range in items. */
    bool whole_items = s.item > 0 && s.block % s.item == 0 && s.unpacked % s.item == 0;
    return indexed && whole_items && s.block < s.unpacked ? s.block : 0;
}

/* Reads the bytes [first, end) of the compressed chunk to the same place in `stored`. */
static bool load(const tl_blosc_chunk *chunk, size_t first, size_t end, char *stored)
{
    return tl_file_read_at(chunk->stream, chunk->offset + first, stored + first, end - first);
}

static size_t start_of(const char *stored, size_t block)
{
    return (size_t)tl_dtype_read(stored + INDEX, TL_U32, block);
}

static int by_size(const void *one, const void *other)
{
    return TL_COMPARE(*(const size_t *)one, *(const size_t *)other);
}

/* A writer with several threads stores blocks in any order, so a block ends at the next larger start. Returns
 * the starts in rising order, and then the chunk's end; or NULL if they cannot be right. */
static const size_t *read_index(tl_ctx *ctx, const tl_blosc_chunk *chunk, size_t count, char *stored)
{
    size_t packed = sizes_of(chunk).packed, index_end = INDEX + count * INDEX_ENTRY;
    if (index_end > packed || !load(chunk, INDEX, index_end, stored))
        return NULL;
    memcpy(stored, chunk->header, INDEX);

    size_t *bounds = TL_NEW(ctx, size_t, count + 1);
    for (size_t b = 0; b < count; b++)
        bounds[b] = start_of(stored, b);
    qsort(bounds, count, sizeof *bounds, by_size);
    bounds[count] = packed;
    for (size_t b = 0; b < count; b++)
        if (bounds[b] < index_end || bounds[b] >= bounds[b + 1])
            return NULL;
    return bounds;
}

bool tl_blosc_read_blocks(tl_ctx *ctx, const tl_blosc_chunk *chunk, const bool *wanted, char *stored,
                          char *values)
{
    tl_scope scope = tl_scope_open(ctx);
    sizes s = sizes_of(chunk);
    size_t count = (s.unpacked + s.block - 1) / s.block;
    const size_t *bounds = read_index(ctx, chunk, count, stored);
    bool sound = bounds != NULL;

    /* Each call of Blosc allocates, so neighbouring blocks, from `first` to `b`, are decoded in one call. */
    for (size_t b = 0, first = 0; sound && b < count; b++) {
        if (!wanted[b]) {
            first = b + 1;
            continue;
        }

        const size_t *own = bsearch(&(size_t){start_of(stored, b)}, bounds, count, sizeof *bounds, by_size);
        sound = own && load(chunk, own[0], own[1], stored);
        bool next_is_wanted = b + 1 < count && wanted[b + 1];
        if (!sound || next_is_wanted)
            continue;

        size_t start = first * s.block, bytes = TL_MIN((b + 1) * s.block, s.unpacked) - start;
        sound =
            blosc_getitem(stored, (int)(start / s.item), (int)(bytes / s.item), values + start) == (int)bytes;
    }
    tl_scope_close(ctx, scope);
    return sound;
}
