/* small_product.h: products of matrices that fit the first cache, with sums in float32. */
#pragma once
#include "kernels/cpu/words.h"

/* The values that a factor would hold. */
TL_INLINE vec as_factor(vec v)
{
    return PER_WORD > 1 ? from_bf16(to_bf16(v)) : v;
}

/* The vectors of sums that stay in registers. The rows of a product are a multiple of ROW_STEP. */
#if defined(__AVX512F__) || defined(__aarch64__)
enum { SUMS = 16, ROW_STEP = 4 };
#else
enum { SUMS = 8, ROW_STEP = 4 };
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
            sums[s] =
                multiply_add(sums[s], splat_word(a + s / vectors * p.a_row), load(b + s % vectors * LANES));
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
    multiply_panels(p, column, 1);
}

/* Both sides are whole vectors. */
static inline void transpose_words(float *to, const float *from, int64_t rows, int64_t columns)
{
    for (int64_t r = 0; r < rows; r += LANES)
        for (int64_t c = 0; c < columns; c += LANES)
            transpose_square(to + c * rows + r, rows, from + r * columns + c, columns);
}
