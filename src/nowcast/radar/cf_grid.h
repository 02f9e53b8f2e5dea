/* cf_grid.h: where the pixels of a composite in CF netCDF lie. */
#pragma once
#include "formats/store.h"
#include "nowcast/radar/composite.h"

typedef struct {
    tl_store *store;
    const tl_array *variable;
    int axes[2];                  /* the variable's two axes in space, the slower first */
    const tl_array *north, *east; /* its latitudes and longitudes if they have two dimensions; else NULL */
} tl_radar_cf_grid;

/* Given the first three members of the grid, sets the others, and the composite's shape, axes and mapping. */
void tl_radar_cf_grid_read(tl_ctx *ctx, tl_radar_cf_grid *grid, tl_composite *c);
/* latitude, longitude: [pixel], in the file's order. Only for a grid that has `north` and `east`. */
void tl_radar_cf_grid_places(tl_ctx *ctx, const tl_radar_cf_grid *grid, double *latitude, double *longitude);
