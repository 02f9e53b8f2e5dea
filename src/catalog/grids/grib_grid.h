/* grib_grid.h: the places of a GRIB field's points. */
#pragma once
#include "catalog/lattice.h"

#include <eccodes.h>

/* A grid that cannot be placed is no error: its lattice has a problem. Unless `with_places`, the lattice has
 * at most its mapping. */
tl_lattice tl_grib_grid_read(tl_ctx *ctx, const codes_handle *h, bool with_places);
