/* map_view.h: which point of a grid each pixel of a map shows, and where coasts and the graticule lie. A
 * region is seen from above its middle, with north up. Without a region, or with a very large one, the map is
 * of the globe. */
#pragma once
#include "dataset/cutout.h"

/* The description of a simulated dataset starts with this. Its planet lacks the Earth's coasts. */
#define TL_SIMULATED_PLANET "Simulated, not real weather"

typedef struct {
    bool is_stereographic; /* otherwise it is equirectangular, and has no use for the vectors */
    tl_vec middle, east, north;
    double left, top, pixel_size; /* in the plane of the projection */
    int height;                   /* pixels */
} tl_map_projection;

typedef enum { TL_NO_COASTS, TL_COASTS_OF_MASK, TL_COASTS_OF_GSHHG } tl_map_coasts;

typedef struct {
    int width, height;
    tl_map_projection projection;
    int32_t *point;     /* [pixel]; -1 outside the region */
    uint8_t *ink;       /* [pixel]: how much a coast or the graticule darkens it, from 0 to 255 */
    const char *labels; /* of the graticule, as SVG */
    tl_map_coasts coasts;
} tl_map_view;

/* land: [point], a land-sea mask, or NULL. It gives the coasts unless plot/coasts.h can. */
tl_map_view tl_map_view_new(tl_ctx *ctx, const tl_cutout *grid, const float *land);
/* A view that holds the places with a margin, and in which no pixel shows a point. */
tl_map_view tl_map_view_of_places(tl_ctx *ctx, const tl_vec *places, size_t count);

/* Pixels from the upper left corner of a view. */
typedef struct {
    double x, y;
} tl_map_position;

tl_map_position tl_map_view_project(const tl_map_view *view, tl_vec place);
/* A sentence on where the coasts come from, after a space; or "". */
const char *tl_map_view_credit(const tl_map_view *view);

typedef struct {
    int32_t *points; /* of the grid */
    size_t count;
} tl_map_points;

/* Returns the points that any pixel shows. From then on, the view takes fields of those points alone. */
tl_map_points tl_map_view_narrow(tl_ctx *ctx, tl_map_view *view);
