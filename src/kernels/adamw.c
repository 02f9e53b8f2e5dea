#include "kernels/adamw.h"

#include "base/ops.h"

#include <math.h>

static double step_size(const tl_adamw *adamw)
{
    return adamw->rate / (1 - pow(adamw->beta1, (double)adamw->step));
}

static double root_correction(const tl_adamw *adamw)
{
    return 1 / sqrt(1 - pow(adamw->beta2, (double)adamw->step));
}

typedef struct {
    const tl_adamw *adamw;
    float *parameter, *mean, *square;
    const float *gradient;
} update;

static void update_range(void *payload, int64_t begin, int64_t end)
{
    const update *job = payload;
    const tl_adamw *adamw = job->adamw;
    float *restrict parameter = job->parameter, *restrict mean = job->mean, *restrict square = job->square;
    const float *restrict gradient = job->gradient;
    const float clip = (float)adamw->clip, epsilon = (float)adamw->epsilon, beta2 = (float)adamw->beta2;
    const float share1 = (float)(1 - adamw->beta1), share2 = (float)(1 - adamw->beta2);
    const float keep = (float)(1 - adamw->rate * adamw->weight_decay);
    const float size = (float)step_size(adamw), correction = (float)root_correction(adamw);
    for (int64_t i = begin; i < end; i++) {
        float g = TL_MIN(gradient[i], clip);
        g = TL_MAX(g, -clip);
        mean[i] += share1 * (g - mean[i]);
        square[i] = beta2 * square[i] + share2 * g * g;
        parameter[i] = keep * parameter[i] - size * mean[i] / (sqrtf(square[i]) * correction + epsilon);
    }
}

void tl_adamw_update(tl_ctx *ctx, const tl_adamw *adamw, tl_tensor parameter, tl_tensor gradient,
                     tl_tensor mean, tl_tensor square)
{
    ts_info info = tl_info(ctx, parameter);
    if (info.device != TS_CPU) {
        tl_adamw_update_plain(ctx, adamw, parameter, gradient, mean, square);
        return;
    }
    update job = {adamw, tl_floats(ctx, parameter), tl_floats(ctx, mean), tl_floats(ctx, square),
                  tl_floats(ctx, gradient)};
    tl_parallel_for(ctx, info.count, 1 << 15, update_range, &job);
}

void tl_adamw_update_plain(tl_ctx *ctx, const tl_adamw *adamw, tl_tensor parameter, tl_tensor gradient,
                           tl_tensor mean, tl_tensor square)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_no_gradients(ctx);
    tl_tensor g = TL_OP("clamp", TL_T(gradient), TL_R(-adamw->clip), TL_R(adamw->clip));
    TL_OP("lerp_.Scalar", TL_T(mean), TL_T(g), TL_R(1 - adamw->beta1));
    TL_OP("mul_.Scalar", TL_T(square), TL_R(adamw->beta2));
    TL_OP("addcmul_", TL_T(square), TL_T(g), TL_T(g), TL_R(1 - adamw->beta2));
    tl_tensor root = tl_scale(ctx, TL_OP("sqrt", TL_T(square)), root_correction(adamw));
    TL_OP("add_.Scalar", TL_T(root), TL_R(adamw->epsilon));
    TL_OP("mul_.Scalar", TL_T(parameter), TL_R(1 - adamw->rate * adamw->weight_decay));
    TL_OP("addcdiv_", TL_T(parameter), TL_T(mean), TL_T(root), TL_R(-step_size(adamw)));
    tl_scope_close(ctx, scope);
}
