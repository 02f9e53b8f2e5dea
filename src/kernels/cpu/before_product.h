/* before_product.h: the layer norm that a linear layer takes in, one row of float32 at a time. The products
 * in float32 and in bfloat16 both inline it. */
#pragma once
#include "kernels/cpu/vector.h"
#include "kernels/fused_jobs.h"

#include <math.h>

/* The mean of (a - centre) (b - centre), or of a if b is NULL. Several sums keep the processor's pipes full.
 */
TL_INLINE float mean_of(const float *a, const float *b, float centre, int64_t width)
{
    enum { CHAINS = 4, RUN = CHAINS * LANES };
    vec sums[CHAINS] = {0};
    int64_t c = 0;
    for (; c + RUN <= width; c += RUN)
        for (int64_t i = 0, at = c; i < CHAINS; i++, at += LANES)
            sums[i] += b ? (load(a + at) - centre) * (load(b + at) - centre) : load(a + at);
    for (; c + LANES <= width; c += LANES)
        sums[0] += b ? (load(a + c) - centre) * (load(b + c) - centre) : load(a + c);

    float sum = sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; c < width; c++)
        sum += b ? (a[c] - centre) * (b[c] - centre) : a[c];
    return sum / (float)width;
}

/* A run of a conditional norm's weights, or of its biases if `vector` and `table` are theirs. */
TL_INLINE vec modulated(const float *vector, const float *table, const float *noise, int64_t channels,
                        int64_t stride)
{
    vec sum = load(vector);
    for (int64_t k = 0; k < channels; k++)
        sum += noise[k] * load(table + k * stride);
    return sum;
}

TL_INLINE float modulated_singly(float sum, const float *table, const float *noise, int64_t channels,
                                 int64_t stride)
{
    for (int64_t k = 0; k < channels; k++)
        sum += noise[k] * table[k * stride];
    return sum;
}

/* `channels` is a constant where that is the usual number, so that the loops over it unroll. */
enum { USUAL_NOISE = 4 };

TL_INLINE void modulate(const tl_linear_job *job, int64_t r, const float *standard, float *row,
                        int64_t channels)
{
    const float *noise = row_of(job->modulation.noise, r), *table = job->modulation.table.data,
                *weight = job->norm_weight, *bias = job->norm_bias;
    int64_t c = 0, in = job->in;
    for (; c + LANES <= in; c += LANES)
        store(row + c, load(standard + c) * (1 + modulated(weight + c, table + c, noise, channels, 2 * in)) +
                           modulated(bias + c, table + in + c, noise, channels, 2 * in));
    for (; c < in; c++)
        row[c] = standard[c] * (1 + modulated_singly(weight[c], table + c, noise, channels, 2 * in)) +
                 modulated_singly(bias[c], table + in + c, noise, channels, 2 * in);
}

/* Writes the norm of x, which is row r of the job. `standard` receives the standardised row, and may be
 * `row`. Returns the factor that standardised it. */
TL_INLINE float normalise(const tl_linear_job *job, int64_t r, const float *x, float *row, float *standard)
{
    int64_t in = job->in, channels = job->modulation.noise.columns;
    float mean = mean_of(x, NULL, 0, in), factor = 1 / sqrtf(mean_of(x, x, mean, in) + job->eps);
    if (channels == 0) {
        const float *weight = job->norm_weight, *bias = job->norm_bias;
#pragma omp simd
        for (int64_t c = 0; c < in; c++) {
            float standardised = (x[c] - mean) * factor;
            standard[c] = standardised;
            row[c] = standardised * weight[c] + bias[c];
        }
        return factor;
    }

#pragma omp simd
    for (int64_t c = 0; c < in; c++)
        standard[c] = (x[c] - mean) * factor;
    if (channels == USUAL_NOISE)
        modulate(job, r, standard, row, USUAL_NOISE);
    else
        modulate(job, r, standard, row, channels);
    return factor;
}

/* sums: [1 + channels, 2, in]. Multiplies da by the row's weights. */
TL_INLINE void through_modulation(const tl_linear_job *job, int64_t r, float *restrict da,
                                  const float *restrict standard, float *restrict sums, int64_t channels)
{
    const float *noise = row_of(job->modulation.noise, r), *restrict table = job->modulation.table.data;
    int64_t in = job->in, c = 0;
    for (int64_t k = 0; k < channels; k++) {
        float z = noise[k], d_noise = 0, *restrict to = sums + (k + 1) * 2 * in;
        const float *restrict from = table + k * 2 * in;
#pragma omp simd reduction(+ : d_noise)
        for (int64_t i = 0; i < in; i++) {
            float of_weight = da[i] * standard[i];
            to[i] += z * of_weight;
            to[in + i] += z * da[i];
            d_noise += of_weight * from[i] + da[i] * from[in + i];
        }
        row_of(job->modulation.d_noise, r)[k] += d_noise;
    }
    for (; c + LANES <= in; c += LANES)
        store(da + c,
              load(da + c) * (1 + modulated(job->norm_weight + c, table + c, noise, channels, 2 * in)));
    for (; c < in; c++)
        da[c] *= 1 + modulated_singly(job->norm_weight[c], table + c, noise, channels, 2 * in);
}

/* In place. sums: [2, in], the gradients of the norm's weight and bias; then those of any table. */
TL_INLINE void through_norm(const tl_linear_job *job, int64_t r, float *restrict da,
                            const float *restrict standard, float factor, float *restrict sums)
{
    const float *restrict weight = job->norm_weight;
    int64_t width = job->in, channels = job->modulation.noise.columns;
    for (int64_t c = 0; c < width; c++) {
        sums[c] += da[c] * standard[c];
        sums[width + c] += da[c];
    }
    if (channels == USUAL_NOISE)
        through_modulation(job, r, da, standard, sums, USUAL_NOISE);
    else if (channels > 0)
        through_modulation(job, r, da, standard, sums, channels);
    else
        for (int64_t c = 0; c < width; c++)
            da[c] *= weight[c];

    float mean = mean_of(da, NULL, 0, width), along = mean_of(da, standard, 0, width);
    for (int64_t c = 0; c < width; c++)
        da[c] = factor * (da[c] - mean - along * standard[c]);
}
