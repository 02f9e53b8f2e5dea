#include "kernels/loss.h"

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
