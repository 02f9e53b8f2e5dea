/* grib_parameter.h: from a variable's name and units to GRIB2's parameter, level and units. */
#pragma once
#include "dataset/variable.h"
#include "forecast/writers/grib_keys.h"

/* Sets the parameter, the level and the centre. Returns the conversion to the parameter's units. */
tl_conversion tl_grib_parameter_set(tl_ctx *ctx, codes_handle *message, const tl_variable *variable,
                                    long centre);
