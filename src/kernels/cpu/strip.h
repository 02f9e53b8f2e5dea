/* strip.h: the innermost product in vector registers, in float32 or by AVX-512 bf16. */
#pragma once
#include "kernels/cpu/strip_job.h"

/* A tile has TILE rows, a strip has STRIP, and a panel has VECTORS vectors. The depth is a multiple of STEP
 * words, and is taken in runs of at most DEPTH. Processors with AVX-512 have twice the registers, and a
 * second cache of 1 MiB or more. */
#ifdef __AVX512F__
enum { TILE = 192, STRIP = 8, DEPTH = 512 };
#else
enum { TILE = 96, STRIP = 6, DEPTH = 256 };
#endif
enum { VECTORS = 2, PANEL = VECTORS * LANES, STEP = 4 };

TL_INLINE void begin_strips(void)
{
}

TL_INLINE void end_strips(void)
{
}

TL_INLINE void multiply_strip(vec sums[STRIP][VECTORS], strip_job job)
{
#pragma GCC unroll 24
    for (int s = 0; s < STRIP * VECTORS; s++)
        sums[s / VECTORS][s % VECTORS] = splat(0);

    for (const float *end = job.a + job.depth; job.a < end; job.a += STEP, job.next += job.pace) {
        __builtin_prefetch(job.next, 0, 2);
#pragma GCC unroll 4
        for (int64_t k = 0; k < STEP; k++, job.b += PANEL) {
#pragma GCC unroll 12
            for (int64_t i = 0; i < STRIP; i++) {
                vec word = splat_word(job.a + i * job.a_row + k);
#pragma GCC unroll 4
                for (int64_t j = 0; j < VECTORS; j++)
                    sums[i][j] = multiply_add(sums[i][j], word, load(job.b + j * LANES));
            }
        }
    }
}
