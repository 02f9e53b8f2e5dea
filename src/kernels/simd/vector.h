/* vector.h: eight floats at a time, in the compiler's vector types. */
#pragma once
#include "kernels/cpu.h"

#include <string.h>

/* The build defines TL_ISA, and so gives each compilation its own symbols. */
#define TL_JOIN_(a, b) a##_##b
#define TL_JOIN(a, b) TL_JOIN_(a, b)
#define TL_VARIANT(name) TL_JOIN(name, TL_ISA)
#define TL_INLINE static inline __attribute__((always_inline))

tl_kernel TL_VARIANT(tl_attention_forward), TL_VARIANT(tl_attention_targets_backward),
    TL_VARIANT(tl_attention_sources_backward);

typedef float vec __attribute__((vector_size(4 * TL_LANES), aligned(4)));
typedef uint32_t bits __attribute__((vector_size(4 * TL_LANES), aligned(4)));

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
    return (vec){x, x, x, x, x, x, x, x};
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

TL_INLINE vec add_neighbours(vec a, vec b)
{
    return __builtin_shufflevector(a, b, 0, 2, 8, 10, 4, 6, 12, 14) +
           __builtin_shufflevector(a, b, 1, 3, 9, 11, 5, 7, 13, 15);
}

/* Lane i of the result is the sum of the lanes of v[i]. */
TL_INLINE vec sum_each(const vec v[TL_LANES])
{
    vec low = add_neighbours(add_neighbours(v[0], v[1]), add_neighbours(v[2], v[3]));
    vec high = add_neighbours(add_neighbours(v[4], v[5]), add_neighbours(v[6], v[7]));
    return __builtin_shufflevector(low, high, 0, 1, 2, 3, 8, 9, 10, 11) +
           __builtin_shufflevector(low, high, 4, 5, 6, 7, 12, 13, 14, 15);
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
