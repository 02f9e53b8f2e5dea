/* gelu.h: GELU and its slope from tables, which is a third of the work of kernels/series.h. The errors are
 * under 1e-4 |x| and 4e-4, and so less than a product in bfloat16 rounds away. */
#pragma once
#include "kernels/cpu/factors.h"

/* A function of a = |x|, as a quadratic in a for each interval of a third up to 5, and zero beyond. Each
 * quadratic agrees with the function at the three Chebyshev points of its interval. */
typedef struct {
    vec constant, linear, square;
} quadratics;

/* P(X <= -a) for a standard normal X, and that less a times the density at a. */
static const quadratics TAIL = {
    .constant = {5.000748e-01F, 5.060121e-01F, 5.182512e-01F, 5.175578e-01F, 4.801987e-01F, 3.998233e-01F,
                 2.934529e-01F, 1.885411e-01F, 1.058882e-01F, 5.203490e-02F, 2.241674e-02F, 8.483921e-03F,
                 2.826494e-03F, 8.304734e-04F, 2.155431e-04F, 0},
    .linear = {-4.029883e-01F, -4.387479e-01F, -4.766026e-01F, -4.764110e-01F, -4.211115e-01F, -3.248413e-01F,
               -2.182717e-01F, -1.280170e-01F, -6.573630e-02F, -2.964272e-02F, -1.176961e-02F, -4.123999e-03F,
               -1.277637e-03F, -3.505202e-04F, -8.527179e-05F, 0},
    .square = {3.261804e-02F, 8.759744e-02F, 1.169943e-01F, 1.174978e-01F, 9.701143e-02F, 6.816067e-02F,
               4.145310e-02F, 2.203378e-02F, 1.029774e-02F, 4.248668e-03F, 1.551798e-03F, 5.027717e-04F,
               1.447171e-04F, 3.705012e-05F, 8.444597e-06F, 0}};
static const quadratics SLOPE = {
    .constant = {5.002951e-01F, 5.210853e-01F, 5.425213e-01F, 4.614328e-01F, 2.115657e-01F, -1.350947e-01F,
                 -4.191455e-01F, -5.290654e-01F, -4.712882e-01F, -3.303191e-01F, -1.902744e-01F,
                 -9.217265e-02F, -3.808053e-02F, -1.354503e-02F, -4.175982e-03F, 0},
    .linear = {-8.138520e-01F, -9.410265e-01F, -1.011874e+00F, -8.548289e-01F, -4.814311e-01F, -6.386047e-02F,
               2.226721e-01F, 3.187151e-01F, 2.761476e-01F, 1.822108e-01F, 9.796364e-02F, 4.424064e-02F,
               1.706605e-02F, 5.682578e-03F, 1.644869e-03F, 0},
    .square = {1.292332e-01F, 3.277312e-01F, 3.860772e-01F, 3.099489e-01F, 1.702719e-01F, 4.442328e-02F,
               -2.787225e-02F, -4.885334e-02F, -4.101308e-02F, -2.536013e-02F, -1.268736e-02F, -5.331178e-03F,
               -1.917787e-03F, -5.972891e-04F, -1.622291e-04F, 0}};

/* Limited to the last interval. NaN stays NaN. */
TL_INLINE vec limited_size(vec x)
{
    return _mm512_min_ps(splat(5.1F), _mm512_abs_ps(x));
}

TL_INLINE vec look_up(const quadratics *table, vec a)
{
    __m512i interval = _mm512_cvttps_epi32(a * 3);
    return (_mm512_permutexvar_ps(interval, table->square) * a +
            _mm512_permutexvar_ps(interval, table->linear)) *
               a +
           _mm512_permutexvar_ps(interval, table->constant);
}

TL_INLINE vec gelu_value(vec x)
{
    vec a = limited_size(x);
    return _mm512_max_ps(splat(0), x) - a * look_up(&TAIL, a);
}

TL_INLINE vec gelu_slope(vec x)
{
    vec below_zero = look_up(&SLOPE, limited_size(x));
    return _mm512_mask_sub_ps(below_zero, _mm512_cmp_ps_mask(x, splat(0), _CMP_GT_OQ), splat(1), below_zero);
}

/* Writes GELU of x as a row of a left factor, and its slope likewise unless that is NULL. */
TL_INLINE void gelu(float *to, float *slope, typed_row from, int64_t width)
{
    for (int64_t c = 0; c < width; c += SPAN) {
        vec low = load_until(from, c, width), high = load_until(from, c + LANES, width);
        store(to + c / PER_WORD, words_along((vec[]){gelu_value(low), gelu_value(high)}));
        if (slope)
            store(slope + c / PER_WORD, words_along((vec[]){gelu_slope(low), gelu_slope(high)}));
    }
}
