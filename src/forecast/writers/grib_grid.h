/* grib_grid.h: the grid of a GRIB2 message, recognised from its points. */
#pragma once
#include "base/json.h"
#include "forecast/writers/grib_keys.h"
#include "geo/grid_fit.h"

/* Describes the places in the message. Returns [the message's point]: its index among the places. Fails
 * unless ecCodes gives each point back to within 13 m or a hundredth of their spacing. An equal-area map is
 * known only by `mapping`, which is that of the places' dataset or NULL. */
const size_t *tl_grib_grid_set(tl_ctx *ctx, codes_handle *message, tl_places places, const json_t *mapping);
