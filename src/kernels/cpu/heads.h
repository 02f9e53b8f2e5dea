/* heads.h: the arithmetic of graph attention on a group of up to HEADS heads.
 *
 * A number for each head is a vector in which lane i belongs to head i % HEADS. */
#pragma once
#include "kernels/cpu/words.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

enum { HEADS = TL_LANES };

/* Where a caller's members are constants, the loops over them unroll. */
typedef struct {
    int64_t first, count;
    int64_t width;      /* the channels of a head */
    bool whole_vectors; /* they are a multiple of LANES */
} head_group;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define EACH_HEAD(h, g) _Pragma("GCC unroll 8") for (int64_t h = 0; h < HEADS; h++) if (h < (g).count)
// NOLINTEND(bugprone-macro-parentheses)

/* Reads at most `count` floats, and gives zero in the other lanes. */
TL_INLINE vec load_first(const float *from, int64_t count)
{
    count = TL_MIN(count, LANES);
#if defined(__AVX512F__) && LANES == 16
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
#elif defined(__AVX2__) && LANES == 8
    return _mm256_maskload_ps(from, (__m256i)((bits){0, 1, 2, 3, 4, 5, 6, 7} < (uint32_t)count));
#else
    if (count == LANES)
        return load(from);
    vec v = {0};
    memcpy(&v, from, (size_t)count * sizeof *from);
    return v;
#endif
}

TL_INLINE void store_first(float *to, int64_t count, vec v)
{
#if defined(__AVX512F__) && LANES == 16
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << TL_MIN(count, LANES)) - 1), v);
#else
    if (count >= LANES)
        store(to, v);
    else
        memcpy(to, &v, (size_t)count * sizeof *to);
#endif
}

/* The channels from d on of head h. `row` points at the group's first channel. */
TL_INLINE vec load_head(head_group g, const float *row, int64_t h, int64_t d)
{
    row += h * g.width + d;
    return g.whole_vectors ? load(row) : load_first(row, g.width - d);
}

TL_INLINE void store_head(head_group g, float *row, int64_t h, int64_t d, vec v)
{
    row += h * g.width + d;
    if (g.whole_vectors)
        store(row, v);
    else
        store_first(row, g.width - d, v);
}

TL_INLINE float *heads_in(head_group g, tl_matrix m, int64_t row)
{
    return row_of(m, row) + g.first * g.width;
}

/* Rows are gathered, and too short for the processor's own prefetcher. */
TL_INLINE void fetch_heads(head_group g, tl_matrix m, int64_t row)
{
    const float *at = heads_in(g, m, row);
#pragma GCC unroll 8
    for (int64_t c = 0; c < g.count * g.width; c += TL_CACHE_LINE / sizeof *at)
        __builtin_prefetch(at + c, 0, 2);
}

typedef float per_head __attribute__((vector_size(4 * HEADS), aligned(4), may_alias));

#if LANES == 16
#define FIRST_HEADS(v) __builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7)
#define REPEAT_HEADS(v) __builtin_shufflevector(v, v, 0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7)
#define NEIGHBOURS(a, b, i)                                                                                  \
    __builtin_shufflevector(a, b, (i), (i) + 2, (i) + 16, (i) + 18, (i) + 4, (i) + 6, (i) + 20, (i) + 22,    \
                            (i) + 8, (i) + 10, (i) + 24, (i) + 26, (i) + 12, (i) + 14, (i) + 28, (i) + 30)
#define QUARTERS(a, b, i, j, k, l) __builtin_shufflevector(a, b, FOUR(i), FOUR(j), FOUR(k), FOUR(l))
#else
#define FIRST_HEADS(v) (v)
#define REPEAT_HEADS(v) (v)
#define NEIGHBOURS(a, b, i)                                                                                  \
    __builtin_shufflevector(a, b, (i), (i) + 2, (i) + 8, (i) + 10, (i) + 4, (i) + 6, (i) + 12, (i) + 14)
#endif
#define FOUR(i) 4 * (i), 4 * (i) + 1, 4 * (i) + 2, 4 * (i) + 3

TL_INLINE vec load_per_head(const float *from)
{
    per_head v = *(const per_head *)from;
    return REPEAT_HEADS(v);
}

TL_INLINE void store_per_head(float *to, vec v)
{
    *(per_head *)to = FIRST_HEADS(v);
}

/* Within each four lanes. */
TL_INLINE vec add_neighbours(vec a, vec b)
{
    return NEIGHBOURS(a, b, 0) + NEIGHBOURS(a, b, 1);
}

/* For each head h, the sum of the lanes of v[h]. */
TL_INLINE vec sum_each(const vec v[HEADS])
{
    vec low = add_neighbours(add_neighbours(v[0], v[1]), add_neighbours(v[2], v[3]));
    vec high = add_neighbours(add_neighbours(v[4], v[5]), add_neighbours(v[6], v[7]));
#if LANES == 16
    vec both = QUARTERS(low, high, 0, 1, 4, 5) + QUARTERS(low, high, 2, 3, 6, 7);
    return QUARTERS(both, both, 0, 2, 0, 2) + QUARTERS(both, both, 1, 3, 1, 3);
#else
    return __builtin_shufflevector(low, high, FOUR(0), FOUR(2)) +
           __builtin_shufflevector(low, high, FOUR(1), FOUR(3));
#endif
}
