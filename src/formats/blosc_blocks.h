/* blosc_blocks.h: reading a part of a Blosc chunk. Its blocks are compressed one by one, and an index after
 * the header says where each starts. */
#pragma once
#include "base/ctx.h"

#include <blosc.h>

typedef struct {
    FILE *stream;
    size_t offset; /* of the chunk in the file */
    char header[BLOSC_MIN_HEADER_LENGTH];
} tl_blosc_chunk;

/* The decoded bytes of a block; the last may have fewer. 0 if the chunk can only be decoded as a whole. */
size_t tl_blosc_block_size(const tl_blosc_chunk *chunk);
/* Reads and decodes the blocks that are `wanted`, each to its place among the values. `stored` has room for
 * the whole compressed chunk. False if the chunk is damaged. */
bool tl_blosc_read_blocks(tl_ctx *ctx, const tl_blosc_chunk *chunk, const bool *wanted, char *stored,
                          char *values);
