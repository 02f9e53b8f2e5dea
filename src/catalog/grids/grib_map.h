/* grib_map.h: the grid of a GRIB field as evenly spaced points on a map, in the terms of CF. */
#pragma once
#include "catalog/lattice.h"

#include <eccodes.h>

/* Sets the lattice's mapping, first point and step, unless the grid is of another kind or its header
 * describes no map. Returns the projection of that mapping, or NULL. `type` is the value of the key gridType.
 */
tl_projection *tl_grib_map_read(tl_ctx *ctx, const codes_handle *h, const char *type, tl_lattice *lattice);

/* Whether the header of a polar map says so, by its flag or by the latitude at which the map is true. */
bool tl_grib_map_is_southern(const codes_handle *h);
/* The last point of a Mercator map, plain or transverse, as its header gives it. NaN for other grids. */
tl_xy tl_grib_map_last_point(const codes_handle *h, const char *type, tl_projection *projection);
