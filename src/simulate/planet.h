/* planet.h: a small simulated planet, as a global and a regional dataset. It is not the Earth's weather. */
#pragma once
#include "base/json.h"
#include "formats/overwrite.h"

typedef struct {
    int days;          /* of six-hourly dates, from 2001-01-01 */
    int octahedral;    /* the global grid is O<this> */
    int rows, columns; /* of the region, which is 24 degrees tall and centred on 47 N */
    int longitude;     /* of its centre, in degrees east */
    uint64_t seed;
    tl_overwrite *overwrite;
} tl_planet_options;

/* Writes global.zarr and region.zarr into the folder. Returns a summary. */
json_t *tl_planet_simulate(tl_ctx *ctx, const char *folder, tl_planet_options simulation);
