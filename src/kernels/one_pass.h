/* one_pass.h: a GPU's layer norms and GELU, in one pass with the sums and the casts beside them. As in
 * rows.h, a norm without a weight stands for GELU. */
#pragma once
#include "kernels/rows.h"

/* What the pass that writes a gradient can leave for the linear layer that goes back next. Zero is nothing.
 */
typedef struct {
    tl_matrix rounded; /* the gradient in the type of the products; missing if it has that type itself */
    tl_matrix sums;    /* [block, column] */
    int64_t block_rows;
} tl_by_products;

/* Any block of rows divides this number. */
enum { TL_LARGEST_BLOCK = 32 };

/* `first` is a multiple of TL_LARGEST_BLOCK. */
tl_by_products tl_by_products_rows(tl_by_products all, int64_t first, int64_t count);

/* Whether the norm of x can go forward in one pass. */
bool tl_one_pass_takes_norm(const tl_workspace *w, const tl_layer *norm, tl_matrix x);
/* out = norm(x + addend), and `sum` receives x + addend. Both of those may be missing, or the same. */
void tl_one_pass_norm(tl_workspace *w, const tl_layer *norm, tl_matrix x, tl_matrix addend, tl_matrix sum,
                      tl_matrix out);

typedef struct {
    tl_matrix x, gradient;
    tl_matrix extra, dx; /* as tl_activate_backward takes them */
    bool activates;      /* the norm or GELU of x takes the place of the gradient */
    tl_by_products of_dx;
} tl_one_pass_gradients;

/* Whether it can go back in one pass. */
bool tl_one_pass_takes(const tl_workspace *w, const tl_layer *norm, tl_one_pass_gradients of);
/* Scratch for the by-products of such a pass. */
tl_by_products tl_one_pass_room(tl_workspace *w, const tl_layer *norm, tl_matrix dx);
/* Adds to the norm's gradients. */
void tl_one_pass_backward(tl_workspace *w, const tl_layer *norm, tl_one_pass_gradients of);
