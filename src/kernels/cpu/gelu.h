/* gelu.h: GELU and its slope in float32, from the series of kernels/series.h. */
#pragma once
#include "kernels/cpu/factors.h"

/* Writes GELU of x as a row of a left factor, and its slope likewise unless that is NULL. Three short loops
 * let the processor overlap more of their long chains than one loop would. */
TL_INLINE void gelu(float *to, float *slope, typed_row from, int64_t width)
{
    enum { RUN = 16 };
    for (int64_t first = 0; first < width; first += (int64_t)RUN * LANES) {
        vec density[RUN], t[RUN];
        int64_t count = TL_MIN(RUN, tl_divide_up(width - first, LANES));
        for (int64_t i = 0, c = first; i < count; i++, c += LANES) {
            vec x = load_until(from, c, width);
            store(to + c, x);
            density[i] = x * x * -0.5F;
            t[i] = 1 / TL_TAIL_DENOMINATOR((vec)((bits)x & 0x7fffffff));
        }
        for (int64_t i = 0; i < count; i++)
            density[i] = exp_negative(density[i]);
        for (int64_t i = 0, c = first; i < count; i++, c += LANES) {
            vec x = load(to + c), peak = density[i] * TL_NORMAL_PEAK;
            vec tail = TL_NORMAL_TAIL(peak, t[i]), below = choose((bits)(x < 0), tail, 1 - tail);
            store(to + c, x * below);
            if (slope)
                store(slope + c, below + x * peak);
        }
    }
}
