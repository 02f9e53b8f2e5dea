/* linear_layer.h: what describes a linear layer to the ways of running it, which kernels/linear.h offers. */
#pragma once
#include "kernels/one_pass.h"

/* What neighbouring layers hand each other on a GPU, which saves passes. Each has the rows of x, and may be
 * missing. */
typedef struct {
    tl_matrix normalised;      /* the norm of x, in the type of the products */
    const tl_layer *next_norm; /* the pass that adds the residual also writes this norm of y ... */
    tl_matrix next_normalised; /* ... here */
    tl_by_products of_gradient, of_dx;
} tl_handover;

typedef struct {
    tl_layer linear;
    tl_layer norm;                     /* if it has a weight, the input is normalised first */
    bool gelu;                         /* or it passes through GELU first */
    tl_matrix forward, backward, bias; /* the weights as the products read them */
    tl_modulation modulation; /* of the norm; its noise has the rows of x, and its backward needs dx */
    tl_handover handover;
} tl_linear;
