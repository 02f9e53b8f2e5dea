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
    /* If not NULL, the imputer adds `fill_scale` times the normalised value of the variable with this name.
     */
    const char *fill_from;
    float fill_scale;
    bool keeps_fill; /* what the imputer fills in counts as data, in the loss and in forecasts */
    bool regional;   /* the global dataset may lack it */
    double loss_weight;
    double tendency_ratio; /* its standard deviation over that of its change in a step; 0 if unknown */
    tl_meaning meaning;
    bool process_is_stated; /* otherwise meaning.process is a guess, which the data may replace */
} tl_variable;

/* The variable's mean in normalised units, or 0 if it is unknown. */
static inline float tl_variable_normalised_mean(const tl_variable *variable)
{
    return isnan(variable->mean) ? 0 : (float)variable->mean * variable->mul + variable->add;
}

/* Whether its forecast is missing wherever the imputer has filled in its earliest input, as in Anemoi. */
static inline bool tl_variable_keeps_holes(const tl_variable *variable)
{
    return variable->role == TL_PROGNOSTIC && !isnan(variable->fill) && !variable->keeps_fill;
}

/* The one value with which an imputer marks the gaps of its input, or NaN if there is none. */
static inline float tl_variable_gap_mark(const tl_variable *variable)
{
    return tl_variable_keeps_holes(variable) && !variable->fill_from ? variable->fill : NAN;
}

/* They are sorted by role, so the first n_inputs are the inputs, and the last n_outputs are the outputs. */
typedef struct {
    tl_variable *items;
    int count, n_forcings, n_inputs, n_outputs;
} tl_variables;

/* The index of the variable with this name, or -1. */
int tl_variables_find(const tl_variables *variables, const char *name);
/* Replaces NaN in a variable that has `fill_from`, in so many rows of a state: [point, variable], normalised.
 * `rows` may be NULL for the first ones. */
void tl_variables_fill_by_copy(const tl_variables *variables, int v, float *state, const int32_t *rows,
                               size_t count);
