/* The squared error and the CRPS. kernels/jobs.h says what each kernel does. */
#include "kernels/common/thread.h"

DEVICE void loss(const tl_loss_job *job, thread t)
{
    float weight = job->scale * job->row_weights[t.item];
    run sum = zeros();
    RUNS (c, t, job->y.columns) {
        run y = load_run(job->y, t.item, c), target = load_run(job->target, t.item, c),
            g = load_run(job->column_weights, t.item < job->regional_rows, c);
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
        run target = load_run(job->target, t.item, c),
            columns = load_run(job->column_weights, t.item < job->regional_rows, c);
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
