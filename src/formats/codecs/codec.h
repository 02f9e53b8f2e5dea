/* codec.h: one step in the encoding of a Zarr chunk. */
#pragma once
#include "base/dtype.h"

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
