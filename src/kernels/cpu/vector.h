/* vector.h: several floats at a time, in the compiler's vector types. */
#pragma once
#include "base/ctx.h"
#include "kernels/jobs.h"

#include <string.h>

#define TL_INLINE static inline __attribute__((always_inline))

/* TL_WIDEST, from the build, is the width of the instruction set. It is used unless the file has asked for
 * others. */
#ifndef LANES
#define LANES TL_WIDEST
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4)));
typedef uint32_t bits __attribute__((vector_size(4 * LANES), aligned(4)));

TL_INLINE float *row_of(tl_matrix m, int64_t row)
{
    return (float *)m.data + row * m.stride;
}

TL_INLINE vec load(const float *from)
{
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

TL_INLINE void store(float *to, vec v)
{
    memcpy(to, &v, sizeof v);
}

TL_INLINE vec splat(float x)
{
    return x - (vec){0};
}

TL_INLINE vec choose(bits mask, vec yes, vec no)
{
    return (vec)((mask & (bits)yes) | (~mask & (bits)no));
}

/* Gives a where either is NaN. */
TL_INLINE vec larger(vec a, vec b)
{
    return choose((bits)(a < b), b, a);
}

/* e^x for x <= 0, as 2^n e^r with |r| <= ln 2 / 2 and a Taylor series. Gives zero below e^-60, so that later
 * products do not become subnormal, which is slow. */
TL_INLINE vec exp_negative(vec x)
{
    const float round_to_integer = 0x1.8p23F; /* leaves n in the low bits of the sum */
    vec shifted = x * 1.44269504F + round_to_integer;
    vec n = shifted - round_to_integer;
    vec r = x - n * 0.693359375F + n * 2.12194440e-4F;
    vec series = r * (1.0F / 5040) + 1.0F / 720;
    series = ((series * r + 1.0F / 120) * r + 1.0F / 24) * r + 1.0F / 6;
    series = ((series * r + 0.5F) * r + 1) * r + 1;
    return choose((bits)(x < -60), splat(0), series * (vec)(((bits)shifted + 127) << 23));
}
