/* variable.h: a variable as a model knows it. */
#pragma once
#include "data/dataset.h"

/* Forcings are inputs only, and diagnostics outputs only. */
typedef enum { TL_FORCING, TL_PROGNOSTIC, TL_DIAGNOSTIC, TL_ROLES } tl_role;

typedef struct {
    const char *name;
    tl_role role;
    int position;   /* in the order of the weights, which is that of the first dataset that the model saw */
    float mul, add; /* normalised = physical * mul + add */
    double mean, stdev; /* physical, of the data behind the normaliser; NaN if unknown */
    double loss_weight;
    tl_meaning meaning;
} tl_variable;

/* Sorted by role, so that inputs and outputs are each one run of columns. */
typedef struct {
    tl_variable *items;
    int count, n_forcings, n_inputs, n_outputs;
} tl_variables;
