/* selftest.h: the kernels against their plain versions, on random problems. */
#pragma once
#include "kernels/workspace.h"

typedef struct {
    uint64_t seed; /* of the values; it also takes turns among the options of an operation */
    int64_t rows;
    int heads;
    int64_t width; /* of a head */
    int64_t out;   /* columns of a linear layer's result, features of an edge, or the reach of a window */
} tl_problem;

typedef enum {
    TL_CHECK_COMBINE,
    TL_CHECK_LINEAR,
    TL_CHECK_HEAD_NORM,
    TL_CHECK_ATTENTION,
    TL_CHECK_LOSS,
    TL_CHECK_ADAMW,
    TL_CHECK_MODULATION,
    TL_CHECK_CRPS,
    TL_CHECK_SPARSE,
    TL_CHECK_NOISE,
    TL_CHECK_EDGES,
    TL_CHECK_NORM,
    TL_CHECK_WINDOW,
    TL_CHECK_FOLD,
    TL_CHECK_ONE_PASS,
    TL_CHECK_PIECES,
    TL_CHECKS
} tl_checked;

/* The largest error of the results and the gradients, each relative to its largest value. Infinite for NaN.
 */
double tl_selftest_error(tl_ctx *ctx, tl_placement on, tl_checked which, tl_problem problem);
/* Fails, naming the kernel, unless each is right on a few small problems. */
void tl_selftest_kernels(tl_ctx *ctx, tl_placement on);
/* Whether the CPU's own products give the linear layers of their plain version. If not, it warns. */
bool tl_selftest_products(tl_ctx *ctx, tl_placement on);
