/* netcdf_mapping.h: the CF grid mapping of a forecast's points. */
#pragma once
#include "formats/netcdf_write.h"
#include "geo/grid_fit.h"

/* The variable that holds it. */
#define TL_NETCDF_MAPPING "crs"

/* If the rows and columns lie along the x and y of a map or a rotated pole, this adds that mapping, and the
 * coordinates of `dimensions`, which are y and x. It is the mapping in the attributes of the points' dataset
 * if that fits, and else one that is found from the points. Any other points are mapped by latitude and
 * longitude.
 */
void tl_netcdf_add_mapping(tl_ctx *ctx, const tl_netcdf *file, tl_places places,
                           const json_t *dataset_attributes, const int *dimensions);
