#include "kernels/loss.h"

#include <math.h>

void tl_squared_error(tl_workspace *w, tl_loss_job job)
{
    job.group = tl_group_for(job.y.columns);
    tl_charge(w, (tl_cost){TL_COST_OTHER, .bytes = 3 * tl_bytes_of(job.y) + 2 * tl_bytes_of(job.carried)});
    tl_launch(w, w->on.kernels->loss, &job, job.y.rows, job.y.columns);
}

void tl_crps(tl_workspace *w, tl_crps_job job)
{
    job.group = tl_group_for(job.gradient.columns);
    enum { OF_PAIR = 130 }; /* instructions for a run of two members, about */
    tl_charge(w, (tl_cost){TL_COST_OTHER,
                           tl_bytes_of(job.y) + tl_bytes_of(job.target) + tl_bytes_of(job.gradient),
                           .instructions = tl_row_instructions(job.target.rows, job.gradient.columns, 0,
                                                               (double)OF_PAIR * job.count * job.members)});
    tl_launch(w, w->on.kernels->crps, &job, job.target.rows, job.y.columns * job.count * job.members);
}

void tl_noise(tl_workspace *w, tl_noise_job job)
{
    job.group = 1;
    tl_launch(w, w->on.kernels->noise, &job, job.out.rows, 16 * job.out.columns);
}

static tl_matrix flat(tl_matrix m)
{
    return tl_float_matrix(m.data, 1, m.rows * m.columns);
}

void tl_adamw_update(tl_workspace *w, const tl_adamw *adamw, tl_matrix value, tl_matrix gradient,
                     tl_matrix mean, tl_matrix square)
{
    tl_adamw_job job = {.group = 1,
                        .value = flat(value),
                        .gradient = flat(gradient),
                        .mean = flat(mean),
                        .square = flat(square),
                        .clip = (float)adamw->clip,
                        .epsilon = (float)adamw->epsilon,
                        .beta2 = (float)adamw->beta2,
                        .share1 = (float)(1 - adamw->beta1),
                        .share2 = (float)(1 - adamw->beta2),
                        .keep = (float)(1 - adamw->rate * adamw->weight_decay),
                        .size = (float)(adamw->rate / (1 - pow(adamw->beta1, (double)adamw->step))),
                        .correction = (float)(1 / sqrt(1 - pow(adamw->beta2, (double)adamw->step)))};
    tl_launch(w, w->on.kernels->adamw, &job, tl_divide_up(job.value.columns, TL_LANES), TL_LANES);
}
