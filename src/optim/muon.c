#include "optim/muon.h"

#include "base/ops.h"

#include <math.h>

enum { ITERATIONS = 5 };

/* Brings all singular values of x: [rows, columns], with rows <= columns, near to 1. The polynomial of this
 * Newton-Schulz iteration is steep at 0, at the price of ending anywhere from 0.7 to 1.2. */
static tl_tensor orthogonalise(tl_ctx *ctx, tl_tensor x, ts_dtype type)
{
    const double a = 3.4445, b = -4.7750, c = 2.0315;

    tl_tensor norm = TL_OP("clamp_min", TL_T(TL_OP("norm.Scalar", TL_T(x))), TL_R(1e-20));
    x = tl_cast(ctx, TL_OP("div_.Tensor", TL_T(x), TL_T(norm)), type);
    for (int i = 0; i < ITERATIONS; i++) {
        tl_scope scope = tl_scope_open(ctx);
        tl_tensor gram = TL_OP("mm", TL_T(x), TL_T(tl_transpose(ctx, x)));
        tl_tensor polynomial = TL_OP("addmm", TL_T(gram), TL_T(gram), TL_T(gram), TL_R(b), TL_R(c));
        tl_copy(ctx, x, TL_OP("addmm", TL_T(x), TL_T(polynomial), TL_T(x), TL_R(a), TL_R(1)));
        tl_scope_close(ctx, scope);
    }
    return x;
}

void tl_muon_update(tl_workspace *w, const tl_adamw *settings, tl_tensor weight, tl_tensor gradient,
                    tl_tensor mean, tl_tensor square)
{
    tl_ctx *ctx = w->ctx;
    tl_scope scope = tl_scope_open(ctx);
    int64_t rows = tl_size(ctx, weight, 0), columns = tl_size(ctx, weight, 1);

    TL_OP("clamp_", TL_T(gradient), TL_R(-settings->clip), TL_R(settings->clip));
    TL_OP("lerp_.Scalar", TL_T(mean), TL_T(gradient), TL_R(1 - settings->beta1));
    TL_OP("mul_.Scalar", TL_T(square), TL_R(settings->beta2));
    TL_OP("addcmul_", TL_T(square), TL_T(gradient), TL_T(gradient), TL_R(1 - settings->beta2));

    /* Nesterov's direction takes the place of the gradient. */
    TL_OP("lerp_.Scalar", TL_T(gradient), TL_T(mean), TL_R(settings->beta1));

    bool is_tall = rows > columns;
    tl_tensor step = orthogonalise(ctx, is_tall ? tl_transpose(ctx, gradient) : gradient, tl_storage(w->on));

    /* The entries of an orthogonal matrix have a root mean square of 1 / sqrt(its longer side). */
    const double usual_adamw_step = 0.2;
    double size = settings->rate * usual_adamw_step * sqrt((double)TL_MAX(rows, columns));
    TL_OP("mul_.Scalar", TL_T(weight), TL_R(1 - settings->rate * settings->weight_decay));
    TL_OP("add_.Tensor", TL_T(weight), TL_T(is_tall ? tl_transpose(ctx, step) : step), TL_R(-size));
    TL_OP("zero_", TL_T(gradient));
    tl_scope_close(ctx, scope);
}

/* An iteration has three products and a copy. The twelve other operators pass over the matrix twice or so. */
tl_cost tl_muon_cost(tl_placement on, int64_t rows, int64_t columns)
{
    double size = (double)(rows * columns), side = (double)TL_MIN(rows, columns);
    return (tl_cost){TL_COST_PRODUCTS, .bytes = 2 * sizeof(float) * (12 + 2 * ITERATIONS) * size,
                     .operations = ITERATIONS * 2 * side * (2 * size + side * side),
                     .product = tl_storage(on) == TS_BFLOAT16 ? TL_BF16_PRODUCT : TL_FP32_PRODUCT,
                     .more_launches = 11 + 4 * ITERATIONS};
}

/* A copy of the matrix in the products' type, the iteration's result, and two squares of the shorter side. */
int64_t tl_muon_scratch_bytes(int64_t rows, int64_t columns)
{
    int64_t side = TL_MIN(rows, columns);
    return (int64_t)sizeof(float) * (rows * columns + 2 * side * side);
}
