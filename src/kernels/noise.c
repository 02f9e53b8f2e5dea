#include "kernels/noise.h"

void tl_noise(tl_workspace *w, tl_noise_job job)
{
    job.group = 1;
    tl_launch(w, w->on.kernels->noise, &job, job.out.rows, 16 * job.out.columns);
}
