#include "formats/codecs/chain.h"

#include "base/text.h"
#include "formats/codecs/checksums.h"
#include "formats/codecs/compression.h"
#include "formats/codecs/filters.h"

#include <blosc.h>
#include <limits.h>
#include <lz4.h>
#include <math.h>
#include <zstd.h>

enum { LZ4_HEADER = 4, LZMA_RAW_FORMAT = 3, MAX_ELEMENT_SIZE = 256 };

static const char *const names[TL_CODEC_KINDS] = {[TL_CODEC_BLOSC] = "blosc",
                                                  [TL_CODEC_ZLIB] = "zlib gzip",
                                                  [TL_CODEC_ZSTD] = "zstd",
                                                  [TL_CODEC_BZ2] = "bz2",
                                                  [TL_CODEC_LZMA] = "lzma",
                                                  [TL_CODEC_LZ4] = "lz4",
                                                  [TL_CODEC_SHUFFLE] = "shuffle",
                                                  [TL_CODEC_PACKBITS] = "packbits",
                                                  [TL_CODEC_DELTA] = "delta",
                                                  [TL_CODEC_SCALE_OFFSET] = "fixedscaleoffset",
                                                  [TL_CODEC_CAST] = "astype quantize",
                                                  [TL_CODEC_CRC32] = "crc32",
                                                  [TL_CODEC_CRC32C] = "crc32c",
                                                  [TL_CODEC_ADLER32] = "adler32",
                                                  [TL_CODEC_FLETCHER32] = "fletcher32"};

static bool has_types(tl_codec_kind kind)
{
    return kind >= TL_CODEC_DELTA && kind <= TL_CODEC_CAST;
}

static bool is_checksum(tl_codec_kind kind)
{
    return kind >= TL_CODEC_CRC32;
}

bool tl_chain_has_numbers(const tl_chain *chain)
{
    for (int c = 0; c < chain->count; c++)
        if (has_types(chain->codecs[c].kind))
            return true;
    return false;
}

/* Reading the configuration */

/* The type under that key, such as "<f4" or "float32". */
static tl_number_form form_at(const json_t *configuration, const char *key, tl_number_form otherwise)
{
    const char *name = tl_json_string(configuration, key, NULL);
    if (!name)
        return otherwise;
    return (tl_number_form){.type = tl_dtype_of_numpy(name + strspn(name, "<>|=")),
                            .big_endian = *name == '>'};
}

/* The form of the numbers that the next codec gets. */
static tl_number_form form_after(const tl_chain *chain, tl_dtype type)
{
    tl_number_form form = {.type = type};
    for (int c = 0; c < chain->count; c++)
        if (has_types(chain->codecs[c].kind))
            form = chain->codecs[c].encoded;
    return form;
}

static tl_codec configured(tl_codec_kind kind, const json_t *configuration, tl_number_form given)
{
    bool leads = kind == TL_CODEC_CRC32 || kind == TL_CODEC_ADLER32;
    const char *location = tl_json_string(configuration, "location", leads ? "start" : "end");
    tl_codec codec = {.kind = kind,
                      .decoded =
                          form_at(configuration, "dtype", form_at(configuration, "decode_dtype", given)),
                      .scale = tl_json_number(configuration, "scale", NAN),
                      .offset = tl_json_number(configuration, "offset", NAN),
                      .element_size = (size_t)TL_MAX(tl_json_int(configuration, "elementsize", -1), 1),
                      .leads = tl_equal(location, "start")};
    codec.encoded = form_at(configuration, "astype", form_at(configuration, "encode_dtype", codec.decoded));
    return codec;
}

static bool can_decode(const tl_codec *codec, const json_t *configuration)
{
    if (codec->kind == TL_CODEC_LZMA)
        return tl_json_int(configuration, "format", 1) != LZMA_RAW_FORMAT;
    if (codec->kind == TL_CODEC_SHUFFLE)
        return tl_json_int(configuration, "elementsize", -1) >= 0 && codec->element_size <= MAX_ELEMENT_SIZE;
    return !has_types(codec->kind) || tl_filter_is_supported(codec);
}

void tl_chain_add(tl_ctx *ctx, tl_chain *chain, const char *name, const json_t *configuration, tl_dtype type,
                  const char *path)
{
    /* Rounding bits is all done as a chunk is written. */
    const char *plain = tl_after(name, "numcodecs.") ? tl_last_part(name) : name;
    if (tl_equal(plain, "bitround"))
        return;

    tl_codec_kind kind = 0;
    while (kind < TL_CODEC_KINDS && !tl_among(plain, names[kind]))
        kind++;
    if (!tl_require(
            ctx, kind < TL_CODEC_KINDS,
            "%s is stored with the codec %.60s, which tlkit does not read; store it with Blosc or zstd", path,
            name))
        return;

    tl_codec codec = configured(kind, configuration, form_after(chain, type));
    if (kind == TL_CODEC_CAST && codec.decoded.type && codec.decoded.type == codec.encoded.type &&
        codec.decoded.big_endian == codec.encoded.big_endian)
        return;
    tl_check(ctx, can_decode(&codec, configuration),
             "%s is stored with the codec %s, in a configuration that tlkit does not read; store it without",
             path, name);
    if (tl_require(ctx, chain->count < TL_MAX_CODECS, "%s has over %d codecs; store it with fewer", path,
                   TL_MAX_CODECS))
        chain->codecs[chain->count++] = codec;
}

/* Sizes */

size_t tl_chain_largest(const tl_chain *chain, size_t chunk_bytes)
{
    /* No number takes over 8 bytes, however many filters widen it. */
    size_t size = chunk_bytes, largest = chunk_bytes;
    for (const tl_codec *codec = chain->codecs; codec < chain->codecs + chain->count; codec++) {
        if (has_types(codec->kind))
            size = TL_MIN(size / tl_dtype_size(codec->decoded.type) * tl_dtype_size(codec->encoded.type),
                          8 * chunk_bytes);
        else if (!is_checksum(codec->kind))
            size += size / (codec->kind == TL_CODEC_BZ2 || codec->kind == TL_CODEC_LZMA ? 32 : 128) + 1024;
        else
            size += TL_CHECKSUM_BYTES;
        largest = TL_MAX(largest, size);
    }
    return largest;
}

size_t tl_chain_room(const tl_chain *chain, size_t chunk_bytes)
{
    /* A checksum is stripped in place, and the first codec decodes straight into the values. */
    size_t halves = chain->count > 0;
    for (int c = 1; c < chain->count; c++)
        if (!is_checksum(chain->codecs[c].kind))
            halves = 2;
    return halves * tl_chain_largest(chain, chunk_bytes);
}

/* Decoding. These return the bytes that they have written, or 0 if the input is damaged or does not fit. */

static size_t decode_blosc(tl_flow flow)
{
    size_t unpacked = 0;
    if (blosc_cbuffer_validate(flow.in, flow.in_left, &unpacked) != 0 || unpacked > flow.out_left ||
        unpacked > BLOSC_MAX_BUFFERSIZE)
        return 0;
    return blosc_decompress_ctx(flow.in, flow.out, unpacked, 1) == (int)unpacked ? unpacked : 0;
}

static size_t decode_zstd(tl_flow flow)
{
    size_t size = ZSTD_decompress(flow.out, flow.out_left, flow.in, flow.in_left);
    return ZSTD_isError(size) ? 0 : size;
}

/* numcodecs puts the decoded size before LZ4's block. */
static size_t decode_lz4(tl_flow flow)
{
    if (flow.in_left <= LZ4_HEADER || flow.in_left > INT_MAX)
        return 0;
    size_t size = (size_t)tl_dtype_read(flow.in, TL_U32, 0);
    if (size > flow.out_left || size > INT_MAX)
        return 0;
    int found =
        LZ4_decompress_safe(flow.in + LZ4_HEADER, flow.out, (int)flow.in_left - LZ4_HEADER, (int)size);
    return found == (int)size ? size : 0;
}

static size_t decode_stream(tl_ctx *ctx, tl_compression kind, tl_flow flow)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t room = flow.out_left;
    tl_decoder *decoder = tl_decoder_new(ctx, kind);
    bool whole = tl_decoder_run(decoder, &flow) && tl_decoder_is_whole(decoder);
    tl_scope_close(ctx, scope);
    return whole ? room - flow.out_left : 0;
}

static size_t decode_one(tl_ctx *ctx, const tl_codec *codec, tl_flow flow)
{
    switch (codec->kind) {
    case TL_CODEC_BLOSC:
        return decode_blosc(flow);
    case TL_CODEC_ZSTD:
        return decode_zstd(flow);
    case TL_CODEC_LZ4:
        return decode_lz4(flow);
    case TL_CODEC_ZLIB:
        return decode_stream(ctx, TL_GZIP, flow);
    case TL_CODEC_BZ2:
        return decode_stream(ctx, TL_BZIP2, flow);
    case TL_CODEC_LZMA:
        return decode_stream(ctx, TL_XZ, flow);
    default:
        return tl_filter_decode(codec, flow);
    }
}

bool tl_chain_decode(tl_ctx *ctx, const tl_chain *chain, char *room, size_t size, char *values,
                     size_t chunk_bytes)
{
    /* The codecs write to the two halves of the room in turn, and the last of them to the values. */
    size_t half = tl_chain_largest(chain, chunk_bytes);
    size_t n_copied = 0;
    tl_bytes bytes = {.data = room, .size = size};
    for (const tl_codec *next = chain->codecs + chain->count; next > chain->codecs && bytes.size > 0;
         next--) {
        const tl_codec *codec = next - 1;
        if (is_checksum(codec->kind)) {
            bytes = tl_checksum_strip(codec, bytes);
            continue;
        }

        n_copied++;
        tl_flow flow = {.in = bytes.data, .in_left = bytes.size, .out = values, .out_left = chunk_bytes};
        if (codec > chain->codecs) {
            flow.out = room + n_copied % 2 * half;
            flow.out_left = half;
        }
        bytes = (tl_bytes){.data = flow.out, .size = decode_one(ctx, codec, flow)};
    }

    if (bytes.size == chunk_bytes && bytes.data != values)
        memcpy(values, bytes.data, chunk_bytes);
    return bytes.size == chunk_bytes;
}
