/* Bounds, the losses, noise and the update. kernels/jobs.h says what each kernel does. */
#include "kernels/common/thread.h"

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

DEVICE float sign(float x)
{
    return (x > 0 ? 1.0F : 0.0F) - (x < 0 ? 1.0F : 0.0F);
}

/* Each pair's term is at least zero, by the triangle inequality. */
DEVICE void crps(const tl_crps_job *job, thread t)
{
    float weight = job->scale * job->row_weights[t.item], members = (float)job->members,
          pair = 1 / (members * (members - 1)), reward = 1 - (1 - job->alpha) / members;
    int64_t rows = job->target.rows;
    run sum = zeros();
    RUNS (c, t, job->gradient.columns) {
        run target = load_run(job->target, t.item, c), columns = load_run(job->column_weights, 0, c);
        for (int j = job->first; j < job->first + job->count; j++) {
            run x = load_run(job->y, j * rows + t.item, c), terms = zeros(), g = zeros();
            for (int k = 0; k < job->members; k++) {
                if (k == j)
                    continue;
                run other = load_run(job->y, k * rows + t.item, c);
                EACH (i) {
                    terms.at[i] += fabsf(x.at[i] - target.at[i]) + fabsf(other.at[i] - target.at[i]) -
                                   reward * fabsf(x.at[i] - other.at[i]);
                    g.at[i] += sign(x.at[i] - other.at[i]);
                }
            }
            EACH (i) {
                bool present = target.at[i] == target.at[i];
                sum.at[i] += present ? columns.at[i] * terms.at[i] : 0;
                g.at[i] = present ? weight * columns.at[i] *
                                        (sign(x.at[i] - target.at[i]) / members - reward * pair * g.at[i])
                                  : 0;
            }
            store_run(job->gradient, (j - job->first) * rows + t.item, c, g);
        }
    }
    float row = group_sum(t, total(sum));
    if (t.lane == 0)
        job->losses[t.item] += weight * pair / 2 * row;
}
KERNEL(crps, tl_crps_job)

/* A GPU's cosf keeps an array in memory, for angles far larger than these. */
DEVICE float cosine_of_turn(float turn)
{
#ifdef __CUDACC__
    return cospif(2 * turn);
#else
    return cosf(6.2831853F * turn);
#endif
}

/* The finaliser of SplitMix64, then Box and Muller's transform. */
DEVICE void noise(const tl_noise_job *job, thread t)
{
    uint64_t node = (uint64_t)(job->nodes ? job->nodes[t.item] : t.item);
    for (int64_t c = 0; c < job->out.columns; c++) {
        uint64_t z = job->key + (node * (uint64_t)job->out.columns + (uint64_t)c) * 0x9e3779b97f4a7c15;
        z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
        z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
        z ^= z >> 31;
        float radius = sqrtf(-2 * logf((float)((z >> 40) + 1) * 0x1p-24F)),
              turn = (float)(z & 0xffffff) * 0x1p-24F;
        *float_at(job->out, t.item, c) = job->deviation * radius * cosine_of_turn(turn);
    }
}
KERNEL(noise, tl_noise_job)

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
