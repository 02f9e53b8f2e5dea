#include "kernels/autograd.h"

#include "base/ops.h"

tl_tensor tl_autograd_leaf(const tl_workspace *w, tl_matrix m, bool differentiated)
{
    tl_tensor leaf = tl_cast(w->ctx, tl_view(w, m), TS_FLOAT32);
    if (differentiated)
        tl_require_gradient(w->ctx, leaf, true);
    return leaf;
}

void tl_autograd_store(tl_workspace *w, tl_tensor leaf, tl_matrix out, bool add)
{
    tl_ctx *ctx = w->ctx;
    if (!tl_has(out))
        return;

    tl_tensor gradient = tl_gradient(ctx, leaf);
    if (!tl_defined(gradient)) {
        if (!add)
            TL_OP("zero_", TL_T(tl_view(w, out)));
        return;
    }
    TL_OP(add ? "add_.Tensor" : "copy_", TL_T(tl_view(w, out)), TL_T(gradient));
}

void tl_autograd_charge(tl_workspace *w, int64_t elements, bool backward)
{
    /* Each of a formula's operators makes a float32 tensor, for which it reads about two. */
    enum { FORWARD_OPERATORS = 4, BACKWARD_OPERATORS = 10, TENSORS_TOUCHED = 3 };
    int64_t operators = backward ? BACKWARD_OPERATORS : FORWARD_OPERATORS,
            bytes = operators * elements * tl_type_size(TS_FLOAT32);
    w->library = TL_MAX(w->library, bytes);
    tl_charge(w, (tl_cost){TL_COST_OTHER, TENSORS_TOUCHED * (double)bytes, .more_launches = operators - 1});
}
