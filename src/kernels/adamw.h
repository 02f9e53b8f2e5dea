/* adamw.h: the update of AdamW, in float32. */
#pragma once
#include "kernels/workspace.h"

/* As PyTorch defines it (Loshchilov and Hutter, 2019). */
typedef struct {
    double rate, beta1, beta2, epsilon, weight_decay;
    double clip;  /* each element of the gradient is first clamped to +-clip */
    int64_t step; /* counting from 1 */
} tl_adamw;

/* Updates the parameter and its two moments in place, and zeroes the gradient. All are contiguous. */
void tl_adamw_update(tl_workspace *w, const tl_adamw *adamw, tl_matrix value, tl_matrix gradient,
                     tl_matrix mean, tl_matrix square);
