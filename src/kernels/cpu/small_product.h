/* small_product.h: products of matrices that fit the first cache, with sums in float32.
 *
 * A factor consists of words of 32 bits. A word is one float32 or, where the build defines TL_BF16_FACTORS,
 * two bfloat16 that follow each other along the depth of the product. */
#pragma once
#include "kernels/cpu/vector.h"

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

/* The values that a factor would hold. */
TL_INLINE vec as_factor(vec v)
{
    return from_bf16(to_bf16(v));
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

TL_INLINE vec as_factor(vec v)
{
    return v;
}
#endif

/* The vectors of sums that stay in registers. The rows of a product are a multiple of ROW_STEP. */
#if defined(__AVX512F__)
enum { SUMS = 16, ROW_STEP = 4 };
#elif defined(__AVX2__)
enum { SUMS = 8, ROW_STEP = 4 };
#else
enum { SUMS = 4, ROW_STEP = 4 };
#endif

/* c = a b, or c += a b. Each sum takes its terms in the order of the depth, so a product may be cut into
 * parts along any side without changing a bit. */
typedef struct {
    float *c;
    const float *a, *b;
    int64_t rows, depth, columns; /* the depth is in words; b and c have `columns`, in whole vectors */
    int64_t a_row, a_depth;       /* strides */
    bool add;
    const float *fade; /* NULL, or [column]: multiplies c before anything is added */
} small_product;

TL_INLINE void multiply_part(small_product p, int64_t row, int64_t column, int rows, int vectors)
{
    const float *a = p.a + row * p.a_row, *b = p.b + column;
    float *c = p.c + row * p.columns + column;
    vec sums[SUMS];
#pragma GCC unroll 16
    for (int64_t s = 0; s < (int64_t)rows * vectors; s++) {
        sums[s] = p.add ? load(c + s / vectors * p.columns + s % vectors * LANES) : splat(0);
        if (p.fade)
            sums[s] *= load(p.fade + column + s % vectors * LANES);
    }

#pragma GCC unroll 2
    for (int64_t k = p.depth; k > 0; k--, a += p.a_depth, b += p.columns) {
#pragma GCC unroll 16
        for (int64_t s = 0; s < (int64_t)rows * vectors; s++) {
            uint32_t word;
            memcpy(&word, a + s / vectors * p.a_row, sizeof word);
            sums[s] = multiply_add(sums[s], (vec)(word + (bits){0}), load(b + s % vectors * LANES));
        }
    }

#pragma GCC unroll 16
    for (int64_t s = 0; s < (int64_t)rows * vectors; s++)
        store(c + s / vectors * p.columns + s % vectors * LANES, sums[s]);
}

/* Takes panels of so many vectors from `column` on, and returns the first column that is left. */
TL_INLINE int64_t multiply_panels(small_product p, int64_t column, int vectors)
{
    for (int64_t width = (int64_t)vectors * LANES; column + width <= p.columns; column += width) {
        int64_t row = 0;
        for (; row + SUMS / vectors <= p.rows; row += SUMS / vectors)
            multiply_part(p, row, column, SUMS / vectors, vectors);
        for (; SUMS / vectors > ROW_STEP && row < p.rows; row += ROW_STEP)
            multiply_part(p, row, column, ROW_STEP, vectors);
    }
    return column;
}

TL_INLINE void multiply_small(small_product p)
{
    int64_t column = multiply_panels(p, 0, SUMS / ROW_STEP);
    if (SUMS / ROW_STEP > 2)
        column = multiply_panels(p, column, 2);
    if (SUMS / ROW_STEP > 1)
        multiply_panels(p, column, 1);
}

#if LANES == 16
#define ZIP(a, b, i)                                                                                         \
    __builtin_shufflevector(a, b, (i), (i) + 16, (i) + 1, (i) + 17, (i) + 2, (i) + 18, (i) + 3, (i) + 19,    \
                            (i) + 4, (i) + 20, (i) + 5, (i) + 21, (i) + 6, (i) + 22, (i) + 7, (i) + 23)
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

/* Both sides are whole vectors. */
static inline void transpose_words(float *to, const float *from, int64_t rows, int64_t columns)
{
    for (int64_t r = 0; r < rows; r += LANES)
        for (int64_t c = 0; c < columns; c += LANES)
            transpose_square(to + c * rows + r, rows, from + r * columns + c, columns);
}
