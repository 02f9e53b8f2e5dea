/* variable.h: a variable as a model knows it. */
#pragma once
#include "dataset/dataset.h"

/* Forcings are only inputs, diagnostic variables are only outputs, and prognostic ones are both. */
typedef enum { TL_FORCING, TL_PROGNOSTIC, TL_DIAGNOSTIC, TL_ROLES } tl_role;

typedef struct {
    const char *name;
    const char *former_name; /* another name under which datasets may have it, or NULL */
    tl_role role;
    int position;   /* in the order of the weights, which is that of the first dataset that the model saw */
    float mul, add; /* normalised = physical * mul + add */
    double mean, stdev; /* physical, of the data behind the normaliser; NaN if unknown */
    float fill;         /* normalised: what an imputer puts in place of NaN; NaN if there is no imputer */
    bool regional;      /* the global dataset may lack it */
    double loss_weight;
    tl_meaning meaning;
    bool process_is_stated; /* otherwise meaning.process is a guess, which the data may replace */
} tl_variable;

/* The variable's mean in normalised units, or 0 if it is unknown. */
static inline float tl_variable_normalised_mean(const tl_variable *variable)
{
    return isnan(variable->mean) ? 0 : (float)variable->mean * variable->mul + variable->add;
}

/* They are sorted by role, so the first n_inputs are the inputs, and the last n_outputs are the outputs. */
typedef struct {
    tl_variable *items;
    int count, n_forcings, n_inputs, n_outputs;
} tl_variables;
