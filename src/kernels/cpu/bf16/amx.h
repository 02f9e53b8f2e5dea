/* amx.h: the innermost product by Intel's AMX. It offers what kernels/cpu/strip.h does.
 *
 * Each of the eight tile registers holds 16 rows of 16 words. Registers 0 to 3 are the sums, 4 and 5 the two
 * halves of a strip, and 6 and 7 those of a panel. */
#pragma once
#include "kernels/cpu/strip_job.h"

enum { HALF = 16, TILE = 192, STRIP = 2 * HALF, DEPTH = 512 };
enum { VECTORS = 2, PANEL = VECTORS * LANES, STEP = 16 };

/* GCC's intrinsics do not tell the compiler what memory they read. */
TL_INLINE void settle_memory(void)
{
    __asm__ volatile("" ::: "memory");
}

/* Each product configures the registers anew, since oneDNN may have used them on this thread. */
TL_INLINE void begin_strips(void)
{
    static const struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } configuration = {.palette = 1,
                       .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                       .rows = {HALF, HALF, HALF, HALF, HALF, HALF, HALF, HALF}};
    __asm__ volatile("ldtilecfg %0" : : "m"(configuration));
}

TL_INLINE void end_strips(void)
{
    _tile_release();
}

TL_INLINE void multiply_strip(vec sums[STRIP][VECTORS], strip_job job)
{
    const float *a = job.a, *b = job.b;
    const int64_t a_bytes = job.a_row * (int64_t)sizeof *a, b_bytes = PANEL * sizeof *b;
    settle_memory();
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (int64_t k = 0; k < job.depth; k += STEP, job.next += job.pace) {
        _tile_loadd(4, a + k, a_bytes);
        _tile_loadd(6, b + k * PANEL, b_bytes);
        _tile_dpbf16ps(0, 4, 6);
        _tile_loadd(7, b + k * PANEL + LANES, b_bytes);
        _tile_dpbf16ps(1, 4, 7);
        _tile_loadd(5, a + HALF * job.a_row + k, a_bytes);
        _tile_dpbf16ps(2, 5, 6);
        _tile_dpbf16ps(3, 5, 7);
        for (int64_t offset = 0; offset < job.pace; offset += TL_CACHE_LINE)
            __builtin_prefetch(job.next + offset, 0, 2);
    }

    _tile_stored(0, &sums[0][0], sizeof sums[0]);
    _tile_stored(1, &sums[0][1], sizeof sums[0]);
    _tile_stored(2, &sums[HALF][0], sizeof sums[0]);
    _tile_stored(3, &sums[HALF][1], sizeof sums[0]);
    settle_memory();
}
