#include "formats/codecs/compression.h"

#include <bzlib.h>
#include <limits.h>
#include <lzma.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

/* The strongest preset of xz needs 65 MiB to decode. */
enum { XZ_MEMORY = 256 << 20 };

struct tl_decoder {
    tl_compression kind;
    bool in_stream, has_ended_one;
    z_stream gzip;
    bz_stream bzip2;
    lzma_stream xz;
    ZSTD_DStream *zstd;
};

tl_compression tl_compression_of(const char *head, size_t size)
{
    if (size < 6)
        return TL_UNCOMPRESSED;
    if (memcmp(head, "\x1f\x8b\x08", 3) == 0)
        return TL_GZIP;
    if (memcmp(head, "BZh", 3) == 0 && head[3] >= '1' && head[3] <= '9')
        return TL_BZIP2;
    if (memcmp(head, "\3757zXZ", 6) == 0)
        return TL_XZ;
    return memcmp(head, "\x28\xb5\x2f\xfd", 4) == 0 ? TL_ZSTD : TL_UNCOMPRESSED;
}

static bool start_stream(tl_decoder *d)
{
    d->in_stream = true;
    switch (d->kind) {
    case TL_GZIP: /* Adding 32 lets it take the header of zlib or that of gzip. */
        return inflateInit2(&d->gzip, MAX_WBITS + 32) == Z_OK;
    case TL_BZIP2:
        return BZ2_bzDecompressInit(&d->bzip2, 0, 0) == BZ_OK;
    case TL_XZ:
        return lzma_auto_decoder(&d->xz, XZ_MEMORY, 0) == LZMA_OK;
    default:
        d->zstd = ZSTD_createDStream();
        return d->zstd != NULL;
    }
}

/* Each library leaves a stream alone that it has not started. */
static void end_stream(void *decoder)
{
    tl_decoder *d = decoder;
    inflateEnd(&d->gzip);
    BZ2_bzDecompressEnd(&d->bzip2);
    lzma_end(&d->xz);
    ZSTD_freeDStream(d->zstd);
    d->zstd = NULL;
    d->in_stream = false;
}

tl_decoder *tl_decoder_new(tl_ctx *ctx, tl_compression kind)
{
    tl_decoder *decoder = TL_NEW(ctx, tl_decoder, 1);
    decoder->kind = kind;
    return tl_own(ctx, decoder, end_stream);
}

/* What one call of a library has done. */
typedef struct {
    size_t taken, given;
    bool ended, damaged;
} step;

static step step_gzip(z_stream *z, const tl_flow *flow)
{
    z->next_in = (Bytef *)flow->in;
    z->avail_in = (uInt)flow->in_left;
    z->next_out = (Bytef *)flow->out;
    z->avail_out = (uInt)flow->out_left;
    int status = inflate(z, Z_NO_FLUSH);
    return (step){.taken = flow->in_left - z->avail_in,
                  .given = flow->out_left - z->avail_out,
                  .ended = status == Z_STREAM_END,
                  .damaged = status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR};
}

static step step_bzip2(bz_stream *bz, const tl_flow *flow)
{
    bz->next_in = (char *)flow->in;
    bz->avail_in = (unsigned)flow->in_left;
    bz->next_out = flow->out;
    bz->avail_out = (unsigned)flow->out_left;
    int status = BZ2_bzDecompress(bz);
    return (step){.taken = flow->in_left - bz->avail_in,
                  .given = flow->out_left - bz->avail_out,
                  .ended = status == BZ_STREAM_END,
                  .damaged = status != BZ_OK && status != BZ_STREAM_END};
}

static step step_xz(lzma_stream *xz, const tl_flow *flow)
{
    xz->next_in = (const uint8_t *)flow->in;
    xz->avail_in = flow->in_left;
    xz->next_out = (uint8_t *)flow->out;
    xz->avail_out = flow->out_left;
    lzma_ret status = lzma_code(xz, LZMA_RUN);
    return (step){.taken = flow->in_left - xz->avail_in,
                  .given = flow->out_left - xz->avail_out,
                  .ended = status == LZMA_STREAM_END,
                  .damaged = status != LZMA_OK && status != LZMA_STREAM_END && status != LZMA_BUF_ERROR};
}

static step step_zstd(ZSTD_DStream *zstd, const tl_flow *flow)
{
    ZSTD_inBuffer in = {.src = flow->in, .size = flow->in_left};
    ZSTD_outBuffer out = {.dst = flow->out, .size = flow->out_left};
    size_t status = ZSTD_decompressStream(zstd, &out, &in);
    return (step){.taken = in.pos, .given = out.pos, .ended = status == 0, .damaged = ZSTD_isError(status)};
}

static step take_step(tl_decoder *d, tl_flow flow)
{
    /* zlib and bzip2 count in 32 bits. */
    flow.in_left = TL_MIN(flow.in_left, UINT_MAX);
    flow.out_left = TL_MIN(flow.out_left, UINT_MAX);
    switch (d->kind) {
    case TL_GZIP:
        return step_gzip(&d->gzip, &flow);
    case TL_BZIP2:
        return step_bzip2(&d->bzip2, &flow);
    case TL_XZ:
        return step_xz(&d->xz, &flow);
    default:
        return step_zstd(d->zstd, &flow);
    }
}

bool tl_decoder_run(tl_decoder *decoder, tl_flow *flow)
{
    for (;;) {
        if (!decoder->in_stream) {
            while (decoder->has_ended_one && flow->in_left > 0 && *flow->in == 0) {
                flow->in++;
                flow->in_left--;
            }
            if (flow->in_left == 0)
                return true;
            if (!start_stream(decoder))
                return false;
        }

        step done = take_step(decoder, *flow);
        *flow = (tl_flow){.in = flow->in + done.taken,
                          .in_left = flow->in_left - done.taken,
                          .out = flow->out + done.given,
                          .out_left = flow->out_left - done.given};
        if (done.ended) {
            end_stream(decoder);
            decoder->has_ended_one = true;
        } else if (done.damaged || done.taken + done.given == 0) {
            return !done.damaged;
        }
    }
}

bool tl_decoder_is_whole(const tl_decoder *decoder)
{
    return decoder->has_ended_one && !decoder->in_stream;
}
