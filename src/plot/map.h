/* map.h: fields as pictures within a page. */
#pragma once
#include "dataset/cutout.h"

/* A region, seen from above its middle with north up; else the globe. */
typedef struct {
    int width, height;
    int32_t *point;     /* [pixel], or -1 */
    uint8_t *ink;       /* [pixel]: how dark coasts and the graticule make it */
    const char *labels; /* SVG */
} tl_map_view;

/* `land` is a land-sea mask, or NULL. */
tl_map_view tl_map_view_new(tl_ctx *ctx, const tl_cutout *grid, const float *land);

typedef enum { TL_PLAIN_COLOURS, TL_SIGNED_COLOURS, TL_AMOUNT_COLOURS } tl_palette;

typedef struct {
    tl_palette palette;
    double low, high;
} tl_colours;

/* Widens the range to nearly all of the field that is in view. Start with low above high. */
void tl_colours_cover(tl_ctx *ctx, tl_colours *colours, const tl_map_view *view, const float *field);
void tl_map_write(tl_ctx *ctx, FILE *out, const tl_map_view *view, const float *field, tl_colours colours,
                  const char *title);
