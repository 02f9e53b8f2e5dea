/* vector.h: several floats at a time, in the compiler's vector types. */
#pragma once
#include "base/ctx.h"
#include "kernels/jobs.h"
#include "kernels/series.h"

#include <string.h>
#ifdef __AVX512F__
#include <immintrin.h>
#endif

#define TL_INLINE static inline __attribute__((always_inline))

#define TL_QUOTE_(word) #word
#define TL_QUOTE(word) TL_QUOTE_(word)
#define TL_ISA_NAME TL_QUOTE(TL_ISA)

/* TL_WIDEST, from the build, is the width of the instruction set. It is used unless the file has asked for
 * others. */
#ifndef LANES
#define LANES TL_WIDEST
#endif

typedef float vec __attribute__((vector_size(4 * LANES), aligned(4)));
typedef float four __attribute__((vector_size(16)));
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

/* Whether a vector fits a register. Otherwise the compiler cuts it into parts of four floats. */
#if defined(__AVX2__) || LANES == 4
#define NATIVE_VECTORS true
#else
#define NATIVE_VECTORS false
#endif

/* GCC would fill a vector that fits no register in memory, float by float, and stall as it reads it. */
TL_INLINE vec splat(float x)
{
    if (NATIVE_VECTORS)
        return x - (vec){0};
    union {
        four parts[LANES / 4];
        vec all;
    } v;
    for (int i = 0; i < LANES / 4; i++)
        v.parts[i] = x - (four){0};
    return v.all;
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

/* In a tree of halves. */
TL_INLINE float sum_lanes(vec sums)
{
#if LANES == 4
    four last = sums;
#else
    typedef float eight __attribute__((vector_size(32)));
    union {
        vec all;
        eight parts[LANES / 8];
    } wide = {sums};
    union {
        eight all;
        four parts[2];
    } narrow = {LANES == 8 ? wide.parts[0] : wide.parts[0] + wide.parts[LANES / 8 - 1]};
    four last = narrow.parts[0] + narrow.parts[1];
#endif
    return (last[0] + last[2]) + (last[1] + last[3]);
}

/* A row of float32 or of bfloat16. */
typedef struct {
    void *data;
    bool is_bf16;
} typed_row;

typedef uint16_t halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));

TL_INLINE typed_row typed_row_of(tl_matrix m, int64_t row)
{
    return (typed_row){(char *)m.data + row * m.stride * tl_type_size(m.type), m.type == TS_BFLOAT16};
}

/* Of a matrix that may be missing, whose rows then have no data. */
TL_INLINE typed_row optional_row_of(tl_matrix m, int64_t row)
{
    return tl_has(m) && m.data ? typed_row_of(m, row) : (typed_row){0};
}

/* Compilers make several instructions of the plain conversions, where AVX-512 has one. */
TL_INLINE vec from_bf16(halves h)
{
#if defined(__AVX512F__) && LANES == 16
    return (vec)((bits)_mm512_cvtepu16_epi32((__m256i)h) << 16);
#else
    return (vec)(__builtin_convertvector(h, bits) << 16);
#endif
}

/* To the nearest, and a tie to the even one. NaN stays NaN. */
TL_INLINE halves to_bf16(vec v)
{
#ifdef __AVX512BF16__
    return (halves)_mm512_cvtneps_pbh(v);
#else
    bits all = (bits)v, is_nan = (bits)((all & 0x7fffffff) > 0x7f800000),
         rounded = (all + 0x7fff + (all >> 16 & 1)) >> 16;
    return __builtin_convertvector((rounded & ~is_nan) | (is_nan & 0x7fc0), halves);
#endif
}

TL_INLINE vec load_typed(typed_row row, int64_t column)
{
    return row.is_bf16 ? from_bf16(*(const halves *)((uint16_t *)row.data + column))
                       : load((float *)row.data + column);
}

TL_INLINE void store_typed(typed_row row, int64_t column, vec v)
{
    if (row.is_bf16)
        *(halves *)((uint16_t *)row.data + column) = to_bf16(v);
    else
        store((float *)row.data + column, v);
}
