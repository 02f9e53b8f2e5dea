/* modelled.h: what one model gives at stations: its outputs there, and what follows from them. */
#pragma once
#include "stations/sampler.h"
#include "stations/variables.h"

typedef struct {
    const tl_station_variables *variables;
    tl_sampler sampler;
    const bool *has;              /* [variable]: it is an output of the model */
    tl_station_formula *formulas; /* [variable], of those that are not */
    int temperature;              /* the output at 2 m, or -1 */
    tl_conversion to_kelvin;
} tl_modelled;

tl_modelled tl_modelled_new(tl_ctx *ctx, const tl_station_variables *variables, const bool *has,
                            tl_sampler sampler);

static inline bool tl_modelled_gives(const tl_modelled *model, int variable)
{
    return model->has[variable] || model->formulas[variable].formula;
}

/* Marks the outputs that the variable is made of in needed: [variable]. */
void tl_modelled_mark_outputs(const tl_modelled *model, int variable, bool *needed);
/* Sets values: [site], corrected for height. outputs: [variable][site] has the interpolated outputs that are
 * needed. Wind speed and humidity follow from those as they are, without a correction. */
void tl_modelled_values(tl_ctx *ctx, const tl_modelled *model, int variable, const float *const *outputs,
                        float *values);
