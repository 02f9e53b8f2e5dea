/* formulas.h: how one variable follows from others at the same place, level and time. */
#pragma once
#include "formats/short_names.h"

enum { TL_MAX_FORMULA_INPUTS = 4 };

typedef struct {
    const char *name, *units;
    const char *parameter; /* the name without its level, such as "r" for "2r" */
} tl_formula_input;

typedef struct {
    const char *units; /* of the result */
    tl_formula_input inputs[TL_MAX_FORMULA_INPUTS];
    size_t n_inputs;
    /* The inputs are in their order and units. A NaN among them gives NaN. */
    float (*compute)(const float *inputs, tl_saturation saturation);
    /* What its relative humidity is taken to refer to, unless the data says otherwise. It is
     * TL_UNSTATED_SATURATION if the formula has no relative humidity. */
    tl_saturation saturation;
} tl_variable_formula;

typedef struct {
    tl_variable_formula *items;
    size_t count;
} tl_formulas;

/* The formulas for a name such as "2d", "10u" or "q_850", the best first. There may be none. The pressure is
 * the input "sp" at 2 m, and "pres_850" at the level 850. */
tl_formulas tl_formulas_for(tl_ctx *ctx, const char *name);
