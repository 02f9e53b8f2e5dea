/* Bounds, the loss and the update. jobs.h says what each kernel does. */
#include "kernels/threads/thread.h"

/* NaN stays NaN. */
DEVICE float clamp(float x, float low, float high)
{
    x = x < low ? low : x;
    return x > high ? high : x;
}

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

DEVICE void loss(const tl_loss_job *job, thread t)
{
    float weight = job->scale * job->row_weights[t.item];
    run sum = zeros();
    RUNS (c, t, job->y.columns) {
        run y = load_run(job->y, t.item, c), target = load_run(job->target, t.item, c),
            g = load_run(job->column_weights, 0, c);
        EACH (i) {
            float error = target.at[i] == target.at[i] ? y.at[i] - target.at[i] : 0;
            sum.at[i] += g.at[i] * error * error;
            g.at[i] *= 2 * weight * error;
        }
        if (c < job->carried.columns) {
            g = plus(g, 1, load_run(job->carried, t.item, c));
            store_run(job->carried, t.item, c, zeros());
        }
        store_run(job->gradient, t.item, c, g);
    }
    float row = group_sum(t, total(sum));
    if (t.lane == 0)
        job->losses[t.item] += weight * row;
}
KERNEL(loss, tl_loss_job)

DEVICE void adamw(const tl_adamw_job *job, thread t)
{
    int64_t c = t.item * TL_LANES;
    run value = load_run(job->value, 0, c), gradient = load_run(job->gradient, 0, c);
    run mean = load_run(job->mean, 0, c), square = load_run(job->square, 0, c);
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
