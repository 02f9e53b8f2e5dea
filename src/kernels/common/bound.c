/* Bounds on outputs. kernels/jobs.h says what each kernel does. */
#include "kernels/common/thread.h"

DEVICE float bounded(const tl_bound_job *job, float x)
{
    float clamped = clamp(x, job->low, job->high);
    return clamped + job->leak * (x - clamped);
}

DEVICE void bound(const tl_bound_job *job, thread t)
{
    float *y = float_at(job->y, t.item, 0), *before = job->before + t.item * (job->count + 1);
    float whole = before[job->count] = job->total >= 0 ? y[job->total] : 1;
    for (int i = 0; i < job->count; i++) {
        before[i] = y[job->columns[i]];
        y[job->columns[i]] = bounded(job, before[i]) * whole;
    }
}
KERNEL(bound, tl_bound_job)

DEVICE void bound_backward(const tl_bound_job *job, thread t)
{
    const float *before = job->before + t.item * (job->count + 1);
    float *g = float_at(job->y, t.item, 0), of_total = 0;
    for (int i = 0; i < job->count; i++) {
        of_total += g[job->columns[i]] * bounded(job, before[i]);
        g[job->columns[i]] *=
            before[job->count] * (before[i] > job->low && before[i] < job->high ? 1 : job->leak);
    }
    if (job->total >= 0)
        g[job->total] += of_total;
}
KERNEL(bound_backward, tl_bound_job)
