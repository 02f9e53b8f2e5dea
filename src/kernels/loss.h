/* loss.h: bounds on outputs, losses, noise, and AdamW. All in float32. */
#pragma once
#include "kernels/workspace.h"

/* Clamps some columns. */
typedef struct {
    const int32_t *columns;
    int count;
    double low, high; /* may be infinite */
    bool leaky;       /* a slope of 0.01 remains outside */
    int total;        /* if not -1, the result is a fraction of this column */
} tl_bound;

/* In place. The columns must be on the device. Returns what backward needs, as scratch. */
tl_matrix tl_bound_forward(tl_workspace *w, const tl_bound *bound, tl_matrix y);
/* In place. */
void tl_bound_backward(tl_workspace *w, const tl_bound *bound, tl_matrix before, tl_matrix gradient);
/* A NaN target adds no loss and no gradient. The job's `group` is chosen for it. */
void tl_loss(tl_workspace *w, tl_loss_job job);
void tl_crps(tl_workspace *w, tl_crps_job job);
void tl_noise(tl_workspace *w, tl_noise_job job);

/* As PyTorch defines it (Loshchilov and Hutter, 2019). */
typedef struct {
    double rate, beta1, beta2, epsilon, weight_decay;
    double clip;  /* each element of the gradient is first clamped to +-clip */
    int64_t step; /* counting from 1 */
} tl_adamw;

/* Updates the parameter and its two moments in place, and zeroes the gradient. All are contiguous. */
void tl_adamw_update(tl_workspace *w, const tl_adamw *adamw, tl_matrix value, tl_matrix gradient,
                     tl_matrix mean, tl_matrix square);
