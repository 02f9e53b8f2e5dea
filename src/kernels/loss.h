/* loss.h: losses, noise, and AdamW. All in float32. */
#pragma once
#include "kernels/workspace.h"

/* A NaN target adds no loss and no gradient. The job's `group` is chosen for it. */
void tl_squared_error(tl_workspace *w, tl_loss_job job);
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
