/* extent.h: bytes that lie in a local file, or in an object from which they have yet to be fetched. */
#pragma once
#include "base/ctx.h"

/* It has neither a stream nor an address if there are no such bytes, and after an error. */
typedef struct {
    FILE *stream; /* it may be shared, so it is read with pread */
    const char *address;
    size_t offset, size;
    bool has_crc; /* what is fetched has to have this CRC-32 */
    uint32_t crc;
} tl_extent;

static inline bool tl_extent_exists(tl_extent extent)
{
    return extent.stream || extent.address;
}

/* `offset` counts from the extent's own start. */
static inline tl_extent tl_extent_part(tl_extent extent, size_t offset, size_t size)
{
    return (tl_extent){
        .stream = extent.stream, .address = extent.address, .offset = extent.offset + offset, .size = size};
}

/* Returns the same bytes with a stream, which lasts until the scope closes. */
tl_extent tl_extent_fetch(tl_ctx *ctx, tl_extent extent);
/* Starts to fetch them. */
void tl_extent_ahead(tl_extent extent);
