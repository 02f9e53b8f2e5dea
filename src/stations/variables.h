/* variables.h: the variables that can be had at stations: those of a model, and what follows from them. */
#pragma once
#include "dataset/derived/formulas.h"
#include "dataset/variable.h"
#include "stations/parameters.h"

typedef struct {
    tl_variable *items; /* under ECMWF's names, where those are known */
    const char **names; /* [variable]: as the model has it */
    int count;
} tl_station_variables;

/* The model's outputs, in their order, and then the winds and humidities that are not among them. */
tl_station_variables tl_station_variables_new(tl_ctx *ctx, const tl_variable *outputs, int count);
/* The index of the variable with either of its names, in any letter case; or -1. */
int tl_station_variables_find(const tl_station_variables *variables, const char *name);

/* How one variable is computed from others. */
typedef struct {
    const tl_variable_formula *formula; /* NULL if none has its inputs */
    int inputs[TL_MAX_FORMULA_INPUTS];
    tl_conversion to_formula[TL_MAX_FORMULA_INPUTS], from_formula;
} tl_station_formula;

/* The best formula for the variable whose inputs are all available: [variable]. */
tl_station_formula tl_station_formula_find(tl_ctx *ctx, const tl_station_variables *variables, int variable,
                                           const bool *available);
/* Sets those of values: [site] that are NaN. fields: [variable][site], of which it reads only its inputs. */
void tl_station_formula_fill(const tl_station_formula *formula, const float *const *fields, size_t sites,
                             float *values);
