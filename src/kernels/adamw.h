/* adamw.h: one AdamW update (Loshchilov and Hutter, 2019), as PyTorch defines it. */
#pragma once
#include "base/tensor.h"

typedef struct {
    double rate, beta1, beta2, epsilon, weight_decay;
    double clip;  /* each element of the gradient is first clamped to +-clip */
    int64_t step; /* counting from 1 */
} tl_adamw;

/* Updates the parameter and its two moments in place. One pass over memory on the CPU. */
void tl_adamw_update(tl_ctx *ctx, const tl_adamw *adamw, tl_tensor parameter, tl_tensor gradient,
                     tl_tensor mean, tl_tensor square);
/* The same from ordinary operators, on any device. */
void tl_adamw_update_plain(tl_ctx *ctx, const tl_adamw *adamw, tl_tensor parameter, tl_tensor gradient,
                           tl_tensor mean, tl_tensor square);
