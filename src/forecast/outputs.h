/* outputs.h: one lead of one member of a forecast, at all points of its grid. */
#pragma once
#include "loader/source.h"

typedef struct {
    const tl_source *source;
    int64_t start; /* the time of the latest input */
    int member, lead;
    const float *values; /* [point, output], normalised */
    const bool *holes;   /* [point, output]: where there is no forecast */
} tl_outputs;

static inline const tl_variable *tl_output(const tl_variables *variables, int output)
{
    return &variables->items[variables->n_forcings + output];
}

/* [point, output]: what is masked, and, as in Anemoi, what an imputer fills in at the first input time. */
bool *tl_outputs_find_holes(tl_ctx *ctx, const tl_source *source, int64_t start);
/* fields: [output, point] of `count` outputs from `first` on, in physical units and with NaN in the holes and
 * outside an output mask. A forecast that is not finite is an error. */
void tl_outputs_fields(tl_ctx *ctx, const tl_outputs *outputs, int first, int count, float *fields);
