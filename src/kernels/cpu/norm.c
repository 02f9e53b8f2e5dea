/* Layer norms of whole rows, whose width is a multiple of LANES. kernels/jobs.h says what each kernel does.
 */
#include "kernels/cpu/vector.h"

#include <math.h>

typedef struct {
    float mean, factor; /* the factor gives the row a variance of 1 */
} statistics;

TL_INLINE statistics statistics_of(typed_row x, int64_t width, float eps)
{
    vec sums = {0}, squares = {0};
    for (int64_t c = 0; c < width; c += LANES)
        sums += load_typed(x, c);
    float mean = sum_lanes(sums) / (float)width;

    for (int64_t c = 0; c < width; c += LANES) {
        vec centred = load_typed(x, c) - mean;
        squares += centred * centred;
    }
    return (statistics){mean, 1 / sqrtf(sum_lanes(squares) / (float)width + eps)};
}

void TL_VARIANT(tl_norm_forward)(void *payload, int64_t begin, int64_t end)
{
    const tl_norm_job job = *(tl_norm_job *)payload;
    int64_t width = job.x.columns;
    for (int64_t r = begin; r < end; r++) {
        typed_row x = typed_row_of(job.x, r), extra = optional_row_of(job.extra, r),
                  out = typed_row_of(job.out, r);
        statistics s = statistics_of(x, width, job.eps);
        for (int64_t c = 0; c < width; c += LANES) {
            vec y = (load_typed(x, c) - s.mean) * s.factor * load(job.weight + c) + load(job.bias + c);
            store_typed(out, c, extra.data ? y + load_typed(extra, c) : y);
        }
    }
}

/* sums: [2, width], the gradients of the weight and the bias. */
TL_INLINE void row_backward(const tl_norm_job *job, int64_t r, float *sums)
{
    int64_t width = job->x.columns;
    typed_row x = typed_row_of(job->x, r), gradient = typed_row_of(job->gradient, r),
              extra = optional_row_of(job->extra, r), out = optional_row_of(job->out, r);
    statistics s = statistics_of(x, width, job->eps);

    vec means = {0}, alongs = {0};
    for (int64_t c = 0; c < width; c += LANES) {
        vec standard = (load_typed(x, c) - s.mean) * s.factor, g = load_typed(gradient, c);
        store(sums + c, load(sums + c) + g * standard);
        store(sums + width + c, load(sums + width + c) + g);
        g *= load(job->weight + c);
        means += g;
        alongs += g * standard;
    }

    float mean = sum_lanes(means) / (float)width, along = sum_lanes(alongs) / (float)width;
    for (int64_t c = 0; out.data && c < width; c += LANES) {
        vec standard = (load_typed(x, c) - s.mean) * s.factor,
            dx = s.factor * (load_typed(gradient, c) * load(job->weight + c) - mean - along * standard);
        store_typed(out, c, extra.data ? dx + load_typed(extra, c) : dx);
    }
}

void TL_VARIANT(tl_norm_backward)(void *payload, int64_t begin, int64_t end)
{
    const tl_norm_job job = *(tl_norm_job *)payload;
    for (int64_t block = begin; block < end; block++) {
        float *sums = job.sums + block * 2 * job.x.columns;
        memset(sums, 0, 2 * (size_t)job.x.columns * sizeof *sums);
        for (int64_t r = block * job.block_rows; r < TL_MIN((block + 1) * job.block_rows, job.x.rows); r++)
            row_backward(&job, r, sums);
    }
}
