/* map.h: a field as a coloured map within a page. */
#pragma once
#include "plot/map_view.h"

/* The palettes are for any values, for values on both sides of zero, for amounts from zero up, and for gains,
 * which are blue as on a scorecard. */
typedef enum { TL_PLAIN_COLOURS, TL_SIGNED_COLOURS, TL_AMOUNT_COLOURS, TL_GAIN_COLOURS } tl_palette;

typedef struct {
    tl_palette palette;
    double low, high; /* the values of its first and its last colour */
} tl_map_colours;

/* Its range is empty. */
tl_map_colours tl_map_colours_new(tl_palette palette);
/* Widens the range to hold the field where it is in view, but for its lowest and highest half per cent. */
void tl_map_colours_cover(tl_ctx *ctx, tl_map_colours *colours, const tl_map_view *view, const float *field);

/* The rules that a page with maps needs in its style sheet, after those of the charts. */
extern const char tl_map_css[];
/* Writes a figure with a colour bar, or nothing if the range of the colours is empty. */
void tl_map_write(tl_ctx *ctx, FILE *out, const tl_map_view *view, const float *field, tl_map_colours colours,
                  const char *title);

/* Places that a map shows as dots, on a view of tl_map_view_of_places. */
typedef struct {
    const tl_map_view *view;
    const tl_vec *places;
    const char *const *names;
    size_t count;
    const char *background; /* the URL of a picture of the view */
} tl_map_dots;

/* Borrows all that it is given. */
tl_map_dots tl_map_dots_new(tl_ctx *ctx, const tl_map_view *view, const tl_vec *places,
                            const char *const *names, size_t count);

/* These are as tl_map_colours_cover and tl_map_write, for values: [place]. A place whose value is NaN has no
 * dot. */
void tl_map_colours_cover_dots(tl_ctx *ctx, tl_map_colours *colours, const tl_map_dots *dots,
                               const float *values);
void tl_map_write_dots(tl_ctx *ctx, FILE *out, const tl_map_dots *dots, const float *values,
                       tl_map_colours colours, const char *title);

enum { TL_MAP_BAR_HEIGHT = 30 };
/* Writes an svg element that needs no style sheet. It has the view's size, and the colour bar below that. */
void tl_map_write_svg(tl_ctx *ctx, FILE *out, const tl_map_view *view, const float *field,
                      tl_map_colours colours);
