#include "base/dtype.h"

#include "base/text.h"

#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are read in the machine's byte order");

size_t tl_dtype_size(tl_dtype type)
{
    static const size_t sizes[] = {[TL_U8] = 1,   [TL_I32] = 4, [TL_I64] = 8, [TL_F16] = 2,
                                   [TL_BF16] = 2, [TL_F32] = 4, [TL_F64] = 8, [TL_I8] = 1,
                                   [TL_I16] = 2,  [TL_U16] = 2, [TL_U32] = 4, [TL_U64] = 8};
    return sizes[type];
}

tl_dtype tl_dtype_of_numpy(const char *name)
{
    static const char *const names[] = {
        [TL_U8] = "u1 b1 uint8 bool", [TL_I8] = "i1 int8",     [TL_U16] = "u2 uint16", [TL_I16] = "i2 int16",
        [TL_U32] = "u4 uint32",       [TL_I32] = "i4 int32",   [TL_U64] = "u8 uint64", [TL_I64] = "i8 int64",
        [TL_F16] = "f2 float16",      [TL_F32] = "f4 float32", [TL_F64] = "f8 float64"};
    for (tl_dtype type = TL_U8; type < TL_COUNT(names); type++)
        if (names[type] && tl_among(name, names[type]))
            return type;
    return TL_NO_NUMBER;
}

/* IEEE 754's binary16 has a sign bit, 5 bits of exponent with a bias of 15, and 10 bits of fraction. */
static double from_half(uint32_t half)
{
    int exponent = (int)(half >> 10 & 31);
    double fraction = half & 1023;

    double size;
    if (exponent == 31)
        size = fraction > 0 ? NAN : INFINITY;
    else if (exponent == 0)
        size = ldexp(fraction, -24);
    else
        size = ldexp(1024 + fraction, exponent - 25);
    return half >> 15 ? -size : size;
}

double tl_dtype_read(const void *array, tl_dtype type, size_t index)
{
    union {
        int64_t i64;
        uint64_t u64;
        int16_t i16;
        int8_t i8;
        uint32_t u32;
        int32_t i32;
        float f32;
        double f64;
    } value = {0};
    size_t size = tl_dtype_size(type);
    memcpy(&value, (const char *)array + index * size, size);

    switch (type) {
    case TL_I8:
        return value.i8;
    case TL_I16:
        return value.i16;
    case TL_U64:
        return (double)value.u64;
    case TL_I32:
        return value.i32;
    case TL_F16:
        return from_half(value.u32);
    case TL_BF16:
        value.u32 <<= 16;
        return value.f32;
    case TL_F32:
        return value.f32;
    case TL_F64:
        return value.f64;
    default: /* int64, and the narrow unsigned types, whose upper bytes are zero here */
        return (double)value.i64;
    }
}
