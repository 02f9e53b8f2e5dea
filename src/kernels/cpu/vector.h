/* vector.h: several floats at a time, in the compiler's vector types. */
#pragma once
#include "base/ctx.h"
#include "kernels/jobs.h"
#include "kernels/series.h"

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

/* e^x for x <= 0. */
TL_INLINE vec exp_negative(vec x)
{
    vec shifted = x * TL_LOG2_E + TL_ROUNDER, n = shifted - TL_ROUNDER, r = TL_EXP_REMAINDER(x, n);
    vec power_of_two = (vec)(((bits)shifted + 127) << 23);
    return choose((bits)(x < TL_EXP_CUTOFF), splat(0), TL_EXP_SERIES(r) * power_of_two);
}
