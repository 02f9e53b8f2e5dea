/* strip.h: the innermost product in vector registers, in float32 or by AVX-512 bf16. */
#pragma once
#include "kernels/cpu/words.h"

/* A strip has STRIP rows, and a panel VECTORS vectors. The depth is a multiple of STEP words, and is taken in
 * runs of at most DEPTH. */
#ifndef X_STRIP
#define X_STRIP 8
#define X_VECTORS 2
#define X_DEPTH 256
#endif
#ifdef __AVX512F__
enum { STRIP = X_STRIP, VECTORS = X_VECTORS };
#else
enum { STRIP = 6, VECTORS = 2 };
#endif
enum { PANEL = VECTORS * LANES, STEP = 4, DEPTH = X_DEPTH };

TL_INLINE void begin_strips(void)
{
}

TL_INLINE void end_strips(void)
{
}

/* sums = a b, for a strip `a` and a panel `b`. After each step, `next` is prefetched and moved on by `pace`
 * bytes. */
TL_INLINE void multiply_strip(vec sums[STRIP][VECTORS], const float *a, int64_t a_row, const float *b,
                              int64_t depth, const char *next, int64_t pace)
{
    vec held[STRIP][VECTORS] = {0};
    for (const float *end = a + depth; a < end; a += STEP, next += pace) {
        __builtin_prefetch(next, 0, 2);
#pragma GCC unroll 4
        for (int64_t k = 0; k < STEP; k++, b += PANEL) {
#pragma GCC unroll 12
            for (int64_t i = 0; i < STRIP; i++) {
                vec word = splat_word(a + i * a_row + k);
#pragma GCC unroll 4
                for (int64_t j = 0; j < VECTORS; j++)
                    held[i][j] = multiply_add(held[i][j], word, load(b + j * LANES));
            }
        }
    }

#pragma GCC unroll 24
    for (int s = 0; s < STRIP * VECTORS; s++)
        sums[s / VECTORS][s % VECTORS] = held[s / VECTORS][s % VECTORS];
}
