/* map_view.h: which point of a grid each pixel of a map shows, and where coasts and the graticule lie. A
 * region is seen from above its middle, with north up. Without a region, or with a very large one, the map is
 * of the globe. */
#pragma once
#include "dataset/cutout.h"

typedef struct {
    int width, height;
    int32_t *point;     /* [pixel]; -1 outside the region */
    uint8_t *ink;       /* [pixel]: how much a coast or the graticule darkens it, from 0 to 255 */
    const char *labels; /* of the graticule, as SVG */
} tl_map_view;

/* land: [point], a land-sea mask; or NULL for a map without coasts. */
tl_map_view tl_map_view_new(tl_ctx *ctx, const tl_cutout *grid, const float *land);
