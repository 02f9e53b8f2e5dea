#include "formats/codecs/filters.h"

#include <math.h>
#include <string.h>

static bool is_float(tl_dtype type)
{
    return type == TL_F16 || type == TL_F32 || type == TL_F64;
}

bool tl_filter_is_supported(const tl_codec *codec)
{
    /* Nothing here rounds to half precision. */
    tl_dtype from = codec->encoded.type, to = codec->decoded.type;
    if (!from || !to || to == TL_F16)
        return false;
    if (codec->kind == TL_CODEC_SCALE_OFFSET)
        return from != TL_F16 && isfinite(codec->scale) && codec->scale != 0 && isfinite(codec->offset);
    if (codec->kind == TL_CODEC_DELTA)
        return is_float(to) || !is_float(from);
    return true;
}

/* The bits of entry `index`, in the low bytes of the result. */
static inline uint64_t load(const char *array, size_t size, bool big_endian, size_t index)
{
    const char *at = array + index * size;
    uint64_t bits = 0;
    if (size == 2)
        memcpy(&bits, at, 2);
    else if (size == 4)
        memcpy(&bits, at, 4);
    else
        memcpy(&bits, at, size);
    return big_endian ? __builtin_bswap64(bits) >> (64 - 8 * size) : bits;
}

static inline void store(char *array, size_t size, bool big_endian, size_t index, uint64_t bits)
{
    if (big_endian)
        bits = __builtin_bswap64(bits) >> (64 - 8 * size);
    if (size == 4)
        memcpy(array + index * 4, &bits, 4);
    else
        memcpy(array + index * size, &bits, size);
}

/* An integer in 64 bits, with its sign extended. */
static uint64_t widened(uint64_t bits, tl_dtype type, size_t size)
{
    uint64_t sign = (uint64_t)1 << (8 * size - 1);
    bool is_signed = type == TL_I8 || type == TL_I16 || type == TL_I32;
    return is_signed ? (bits ^ sign) - sign : bits;
}

/* An integer is the number without its fraction. NumPy leaves open what one beyond its range becomes. */
static uint64_t bits_of(double value, tl_dtype type)
{
    union {
        uint64_t bits;
        float f32;
        double f64;
    } number = {0};
    if (type == TL_F32)
        number.f32 = (float)value;
    else if (type == TL_F64)
        number.f64 = value;
    else if (value >= 0 && value < 0x1p64)
        number.bits = (uint64_t)value;
    else if (value >= -0x1p63 && value < 0)
        number.bits = (uint64_t)(int64_t)value;
    return number.bits;
}

/* `before` is the result for the entry before, in the precision in which NumPy carries it on. */
static double decode_real(const tl_codec *codec, bool in_float32, double value, double before)
{
    if (codec->kind == TL_CODEC_DELTA)
        return in_float32 ? (float)before + (float)value : before + value;
    if (codec->kind == TL_CODEC_CAST)
        return value;
    if (in_float32)
        return (float)value / (float)codec->scale + (float)codec->offset;
    return value / codec->scale + codec->offset;
}

static size_t decode_numbers(const tl_codec *codec, tl_flow flow)
{
    tl_number_form from = codec->encoded, to = codec->decoded;
    size_t from_size = tl_dtype_size(from.type), to_size = tl_dtype_size(to.type);
    size_t count = flow.in_left / from_size;
    if (flow.in_left % from_size != 0 || count > flow.out_left / to_size)
        return 0;

    /* Integers wrap around, and may have more digits than a double. */
    bool of_integers = !is_float(from.type) && !is_float(to.type) && codec->kind != TL_CODEC_SCALE_OFFSET;
    bool in_float32 = from.type == TL_F32;
    if (codec->kind == TL_CODEC_DELTA)
        in_float32 = to.type == TL_F32 && (from.type == TL_F32 || from_size <= 2);

    uint64_t bits = 0;
    double real = -0.0; /* which leaves any first value as it is */
    for (size_t i = 0; i < count; i++) {
        uint64_t stored = load(flow.in, from_size, from.big_endian, i);
        if (of_integers) {
            bits = widened(stored, from.type, from_size) + (codec->kind == TL_CODEC_DELTA ? bits : 0);
        } else {
            real = decode_real(codec, in_float32, tl_dtype_read(&stored, from.type, 0), real);
            bits = bits_of(real, to.type);
        }
        store(flow.out, to_size, to.big_endian, i, bits);
    }
    return count * to_size;
}

/* The first bytes of all elements come first, then their second bytes, and so on. */
static size_t unshuffle(size_t size, tl_flow flow)
{
    size_t count = flow.in_left / size;
    if (flow.in_left % size != 0 || flow.in_left > flow.out_left)
        return 0;
    for (size_t byte = 0; byte < size; byte++)
        for (size_t i = 0; i < count; i++)
            flow.out[i * size + byte] = flow.in[byte * count + i];
    return flow.in_left;
}

/* The first byte counts the bits that pad the last. The highest bit of a byte comes first. */
static size_t unpack_bits(tl_flow flow)
{
    const unsigned char *bytes = (const unsigned char *)flow.in;
    if (flow.in_left < 2 || bytes[0] > 7)
        return 0;
    size_t count = 8 * (flow.in_left - 1) - bytes[0];
    if (count > flow.out_left)
        return 0;
    for (size_t i = 0; i < count; i++)
        flow.out[i] = (char)(bytes[1 + i / 8] >> (7 - i % 8) & 1);
    return count;
}

size_t tl_filter_decode(const tl_codec *codec, tl_flow flow)
{
    if (codec->kind == TL_CODEC_SHUFFLE)
        return unshuffle(codec->element_size, flow);
    return codec->kind == TL_CODEC_PACKBITS ? unpack_bits(flow) : decode_numbers(codec, flow);
}
