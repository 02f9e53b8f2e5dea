/* The update of AdamW. kernels/jobs.h says what each kernel does. */
#include "kernels/common/thread.h"

DEVICE void adamw(const tl_adamw_job *job, thread t)
{
    int64_t c = t.item * TL_LANES;
    run value = load_run(job->value, 0, c), gradient = load_run(job->gradient, 0, c);
    run mean = load_run(job->mean, 0, c), square = load_run(job->square, 0, c);
    /* GCC makes vector code of this loop only if it has not unrolled it first. */
#ifndef __CUDACC__
#pragma GCC unroll 1
#endif
    EACH (i) {
        float g = clamp(gradient.at[i], -job->clip, job->clip);
        mean.at[i] += job->share1 * (g - mean.at[i]);
        square.at[i] = job->beta2 * square.at[i] + job->share2 * g * g;
        value.at[i] = job->keep * value.at[i] -
                      job->size * mean.at[i] / (sqrtf(square.at[i]) * job->correction + job->epsilon);
    }
    store_run(job->value, 0, c, value);
    store_run(job->gradient, 0, c, zeros());
    store_run(job->mean, 0, c, mean);
    store_run(job->square, 0, c, square);
}
KERNEL(adamw, tl_adamw_job)
