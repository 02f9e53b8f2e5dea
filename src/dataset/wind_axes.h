/* wind_axes.h: keeps a wind along a grid's axes from being read as one towards east or north. */
#pragma once
#include "dataset/variable.h"

/* A key of variables_metadata. It is true for a field whose files say that their vectors lie along the grid,
 * but which was not known as a vector's component, and so was not rotated. */
#define TL_UNROTATED_KEY "along_grid_if_vector"

/* Fails if the field has that mark and the variable is a vector's component, under either of its names. */
void tl_wind_axes_check(tl_ctx *ctx, const tl_dataset *dataset, const tl_field *field,
                        const tl_variable *variable);
