/* chain.h: the codecs of a Zarr array, as numcodecs defines them: filters, compressors and checksums. */
#pragma once
#include "base/dtype.h"
#include "base/json.h"

enum { TL_MAX_CODECS = 8 };

typedef enum {
    TL_CODEC_BLOSC,
    TL_CODEC_ZLIB,
    TL_CODEC_ZSTD,
    TL_CODEC_BZ2,
    TL_CODEC_LZMA,
    TL_CODEC_LZ4,
    TL_CODEC_SHUFFLE,
    /* These turn numbers into other numbers. */
    TL_CODEC_PACKBITS,
    TL_CODEC_DELTA,
    TL_CODEC_SCALE_OFFSET,
    TL_CODEC_CAST,
    /* These add four bytes. */
    TL_CODEC_CRC32,
    TL_CODEC_CRC32C,
    TL_CODEC_ADLER32,
    TL_CODEC_FLETCHER32,
    TL_CODEC_KINDS
} tl_codec_kind;

typedef struct {
    tl_dtype type;
    bool big_endian;
} tl_number_form;

typedef struct {
    tl_codec_kind kind;
    tl_number_form decoded, encoded; /* of a filter on numbers */
    double scale, offset;
    size_t element_size; /* of a shuffle */
    bool leads;          /* a checksum comes before its bytes */
} tl_codec;

typedef struct {
    tl_codec codecs[TL_MAX_CODECS]; /* in the order in which they were applied */
    int count;
} tl_chain;

/* Appends the codec with this name and configuration, unless it changes nothing as it decodes. `type` is that
 * of the array, and `path` names the array in an error. */
void tl_chain_add(tl_ctx *ctx, tl_chain *chain, const char *name, const json_t *configuration, tl_dtype type,
                  const char *path);
/* Whether any of the codecs works on numbers, and not on bytes. */
bool tl_chain_has_numbers(const tl_chain *chain);
/* The most bytes that a chunk has as it is stored, or between two codecs. */
size_t tl_chain_largest(const tl_chain *chain, size_t chunk_bytes);
/* The room that decoding needs; 0 if a chunk is stored as it is. */
size_t tl_chain_room(const tl_chain *chain, size_t chunk_bytes);
/* Decodes the `size` bytes at the start of the room into `values`. Returns false if they are damaged. */
bool tl_chain_decode(tl_ctx *ctx, const tl_chain *chain, char *room, size_t size, char *values,
                     size_t chunk_bytes);
