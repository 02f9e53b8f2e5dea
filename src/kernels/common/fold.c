/* The scale of a folded norm. kernels/fold.h has the equations, and kernels/jobs.h says what each kernel
 * does.
 */
#include "kernels/common/thread.h"

DEVICE run load_floats(tl_matrix m, int64_t row, int64_t column)
{
    return load_packet(float_at(m, row, column), TS_FLOAT32);
}

/* From this thread's part of x . G x, which rounding can take below zero. */
DEVICE float scale_of(const tl_rescale_job *job, thread t, float squares)
{
    return 1 / sqrtf(clamp(group_sum(t, squares), 0, INFINITY) * job->per_channel + job->eps);
}

/* What rounding takes from the first terms goes to the second. */
DEVICE run carry_rounding(run terms)
{
    UNROLLED
    for (int i = 0; i < TL_LANES / 2; i++)
        terms.at[TL_LANES / 2 + i] += terms.at[i] - from_bits(to_bf16_pair(terms.at[i], 0) << 16);
    return terms;
}

DEVICE void rescale(const tl_rescale_job *job, thread t)
{
    float squares = 0;
    RUNS (c, t, job->x.columns)
        squares += dot(load_floats(job->x, t.item, c), load_floats(job->gram_x, t.item, c));
    float scale = scale_of(job, t, squares);

    RUNS (c, t, job->x.columns) {
        run scaled = plus(zeros(), scale, load_floats(job->x, t.item, c));
        if (c == job->two_terms && job->out.type == TS_BFLOAT16)
            scaled = carry_rounding(scaled);
        if (c + TL_LANES == job->x.columns)
            scaled.at[TL_LANES - 1] = 1;
        store_packet(address(job->out, t.item, c), job->out.type, scaled);
    }
}
KERNEL(rescale, tl_rescale_job)

DEVICE void rescale_backward(const tl_rescale_job *job, thread t)
{
    float squares = 0, along = 0;
    RUNS (c, t, job->x.columns) {
        run x = load_floats(job->x, t.item, c);
        squares += dot(x, load_floats(job->gram_x, t.item, c));
        along += dot(x, load_packet(address(job->out, t.item, c), job->out.type));
    }
    float scale = scale_of(job, t, squares);
    float of_squares = -scale * group_sum(t, along) * scale * scale * job->per_channel;

    RUNS (c, t, job->x.columns) {
        void *gradient = address(job->out, t.item, c);
        run direct = plus(zeros(), scale, load_packet(gradient, job->out.type));
        store_packet(gradient, job->out.type, plus(direct, of_squares, load_floats(job->gram_x, t.item, c)));
        store_packet(float_at(job->gram_x, t.item, c), TS_FLOAT32,
                     plus(zeros(), of_squares, load_floats(job->x, t.item, c)));
    }
}
KERNEL(rescale_backward, tl_rescale_job)
