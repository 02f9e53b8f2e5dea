#include "formats/codecs/checksums.h"

#include <zlib.h>

static uint32_t crc32c(const unsigned char *bytes, size_t size)
{
    uint32_t table[256], crc = ~0U;
    for (uint32_t i = 0; i < 256; i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++)
            table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0x82f63b78 : 0);
    }

    for (size_t i = 0; i < size; i++)
        crc = crc >> 8 ^ table[(crc ^ bytes[i]) & 255];
    return ~crc;
}

/* HDF5's form: it sums words with the high byte first, and folds the carry back in, so that only a sum of
 * zeros is 0. */
static uint32_t fletcher32(const unsigned char *bytes, size_t size)
{
    uint32_t sum = 0, sum_of_sums = 0;
    for (size_t i = 0; i < size; i += 2) {
        sum += (uint32_t)bytes[i] << 8 | (i + 1 < size ? bytes[i + 1] : 0);
        sum = (sum & 0xffff) + (sum >> 16);
        sum_of_sums += sum;
        sum_of_sums = (sum_of_sums & 0xffff) + (sum_of_sums >> 16);
    }
    return sum_of_sums << 16 | sum;
}

static uint32_t checksum_of(tl_codec_kind kind, const unsigned char *bytes, size_t size)
{
    switch (kind) {
    case TL_CODEC_CRC32:
        return (uint32_t)crc32_z(0, bytes, size);
    case TL_CODEC_ADLER32:
        return (uint32_t)adler32_z(1, bytes, size);
    case TL_CODEC_CRC32C:
        return crc32c(bytes, size);
    default:
        return fletcher32(bytes, size);
    }
}

tl_bytes tl_checksum_strip(const tl_codec *codec, tl_bytes bytes)
{
    if (bytes.size <= TL_CHECKSUM_BYTES)
        return (tl_bytes){0};

    tl_bytes inner = {.data = bytes.data + (codec->leads ? TL_CHECKSUM_BYTES : 0),
                      .size = bytes.size - TL_CHECKSUM_BYTES};
    double stated = tl_dtype_read(codec->leads ? bytes.data : bytes.data + inner.size, TL_U32, 0);
    bool fits = stated == checksum_of(codec->kind, (const unsigned char *)inner.data, inner.size);
    return fits ? inner : (tl_bytes){0};
}
