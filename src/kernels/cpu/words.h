/* words.h: the factors of the CPU's own products, whose sums are always float32.
 *
 * A factor consists of words of 32 bits, which are stored as floats. A word is one float32 or, where the
 * build defines TL_BF16_FACTORS, two bfloat16 that follow each other along the depth of the product. */
#pragma once
#include "kernels/cpu/vector.h"

enum { TL_CACHE_LINE = 64 }; /* bytes */

#ifdef TL_BF16_FACTORS
enum { PER_WORD = 2 };

/* The words of PER_WORD vectors that follow each other in a row. */
TL_INLINE vec words_along(const vec *v)
{
    return (vec)_mm512_cvtne2ps_pbh(v[1], v[0]);
}

/* The words of the same vector of PER_WORD rows. */
TL_INLINE vec words_across(const vec *v)
{
    const bits lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vec)_mm512_permutexvar_epi16((__m512i)(lane | (lane + LANES) << 16), (__m512i)words_along(v));
}

TL_INLINE vec multiply_add(vec sum, vec a, vec b)
{
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}
#else
enum { PER_WORD = 1 };

TL_INLINE vec words_along(const vec *v)
{
    return *v;
}

TL_INLINE vec words_across(const vec *v)
{
    return *v;
}

TL_INLINE vec multiply_add(vec sum, vec a, vec b)
{
    return sum + a * b;
}
#endif

TL_INLINE vec splat_word(const float *at)
{
    if (PER_WORD == 1)
        return splat(*at);
    uint32_t word;
    memcpy(&word, at, sizeof word);
    return (vec)(word + (bits){0});
}

#if LANES == 16
#define ZIP(a, b, i)                                                                                         \
    __builtin_shufflevector(a, b, (i), (i) + 16, (i) + 1, (i) + 17, (i) + 2, (i) + 18, (i) + 3, (i) + 19,    \
                            (i) + 4, (i) + 20, (i) + 5, (i) + 21, (i) + 6, (i) + 22, (i) + 7, (i) + 23)
#elif LANES == 4
#define ZIP(a, b, i) __builtin_shufflevector(a, b, (i), (i) + 4, (i) + 1, (i) + 5)
#else
#define ZIP(a, b, i)                                                                                         \
    __builtin_shufflevector(a, b, (i), (i) + 8, (i) + 1, (i) + 9, (i) + 2, (i) + 10, (i) + 3, (i) + 11)
#endif

/* Of LANES rows of LANES words. Each round interleaves the first half of the rows with the second. */
TL_INLINE void transpose_square(float *to, int64_t to_stride, const float *from, int64_t from_stride)
{
    vec rows[LANES], next[LANES];
    for (int64_t i = 0; i < LANES; i++)
        rows[i] = load(from + i * from_stride);
    for (int round = 1; round < LANES; round *= 2) {
        for (int64_t i = 0; i < LANES / 2; i++) {
            next[2 * i] = ZIP(rows[i], rows[i + LANES / 2], 0);
            next[2 * i + 1] = ZIP(rows[i], rows[i + LANES / 2], LANES / 2);
        }
        for (int64_t i = 0; i < LANES; i++)
            rows[i] = next[i];
    }
    for (int64_t i = 0; i < LANES; i++)
        store(to + i * to_stride, rows[i]);
}
