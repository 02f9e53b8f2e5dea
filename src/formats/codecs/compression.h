/* compression.h: decoding gzip, zlib, bzip2, xz and zstd, piece by piece. */
#pragma once
#include "base/ctx.h"

typedef enum { TL_UNCOMPRESSED, TL_GZIP, TL_BZIP2, TL_XZ, TL_ZSTD } tl_compression;

/* What the first bytes of a file say. */
tl_compression tl_compression_of(const char *head, size_t size);

/* The bytes that are left to decode, and the room that is left for the result. */
typedef struct {
    const char *in;
    size_t in_left;
    char *out;
    size_t out_left;
} tl_flow;

typedef struct tl_decoder tl_decoder;

/* TL_GZIP takes zlib's header too, and TL_XZ that of the older LZMA. */
tl_decoder *tl_decoder_new(tl_ctx *ctx, tl_compression kind);
/* Advances the flow until its input is used up or its room is full. Streams may follow each other, as those
 * of pbzip2 do, and zeros may pad them. Returns false if the input is damaged. */
bool tl_decoder_run(tl_decoder *decoder, tl_flow *flow);
/* Whether the input so far ends where a stream does, so that nothing has been cut off. */
bool tl_decoder_is_whole(const tl_decoder *decoder);
