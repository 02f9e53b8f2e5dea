#include "kernels/adamw.h"

#include <math.h>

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
