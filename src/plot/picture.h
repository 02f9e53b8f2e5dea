/* picture.h: a cairo surface to draw on, which becomes a sealed PNG or SVG file, or an image within a page.
 */
#pragma once
#include "base/file.h"

#include <cairo/cairo.h>

typedef struct {
    cairo_surface_t *surface;
    cairo_t *pen;
} tl_picture;

/* A white picture of pixels, for PNG. Like the others, it belongs to the current scope. */
tl_picture tl_picture_new(tl_ctx *ctx, int width, int height);
/* A white picture of vectors, which is written to the draft as SVG. */
tl_picture tl_picture_new_svg(tl_ctx *ctx, tl_draft *draft, int width, int height);
/* pixels: [height, width], as 0xAARRGGBB with the colours multiplied by the alpha. They are not copied. */
tl_picture tl_picture_of_pixels(tl_ctx *ctx, uint32_t *pixels, int width, int height);

/* colour: 0xRRGGBB */
void tl_picture_set_colour(cairo_t *pen, uint32_t colour);
/* pixels: [height, width], as 0xRRGGBB. Their upper left corner comes to lie at x and y. */
void tl_picture_paint(cairo_t *pen, const uint32_t *pixels, int width, int height, double x, double y);

/* Writes the picture to the draft, seals it in the command's name and publishes it. */
void tl_picture_publish(tl_ctx *ctx, tl_picture picture, tl_draft *draft, const char *command);
/* The picture as PNG in a URL: "data:image/png;base64,...". */
const char *tl_picture_data_url(tl_ctx *ctx, tl_picture picture);

enum { TL_PALETTE_COLOURS = 256 };

/* A picture of few colours, which is several times smaller and quicker to compress. */
typedef struct {
    int width, height;
    uint8_t *pixels;                        /* [height, width]: indices into the palette */
    uint8_t palette[TL_PALETTE_COLOURS][4]; /* red, green, blue and alpha */
} tl_indexed_picture;

const char *tl_picture_indexed_data_url(tl_ctx *ctx, const tl_indexed_picture *picture);
