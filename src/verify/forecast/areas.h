/* areas.h: the areas of a model's grid in which its forecasts are scored. */
#pragma once
#include "dataset/cutout.h"
#include "verify/area.h"

/* A grid with a region has that region, under its name, and "outside". Any other has "global", "north",
 * "tropics" and "south". The `boxes` follow, which are --areas as typed, or NULL. */
tl_areas tl_areas_of_grid(tl_ctx *ctx, const tl_cutout *grid, const char *region, const char *boxes);
