/* wind_axes.h: keeps a wind that lies along a grid's axes from feeding one towards east or north. */
#pragma once
#include "dataset/variable.h"

/* True in variables_metadata for a field that was not known as a vector's component and so was not turned,
 * though its files say that their vectors lie along the grid. */
#define TL_UNTURNED_KEY "along_grid_if_vector"

/* Fails if the variable is a vector's component, under either of its names, and the field is such a one. */
void tl_wind_axes_check(tl_ctx *ctx, const tl_dataset *dataset, const tl_field *field,
                        const tl_variable *variable);
