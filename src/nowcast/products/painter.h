/* painter.h: the parts of a nowcast's picture and of its animation: frames in colour, and the head above
 * them. All lengths are in dots of the picture. */
#pragma once
#include "nowcast/products/init_times.h"
#include "plot/animation.h"

/* The head has the title, a remark and the colour bar. It begins at TL_HEAD_LEFT. */
enum { TL_HEAD_LEFT = 40, TL_HEAD_HEIGHT = 92, TL_HEAD_WIDTH = 720 };

/* The pixels of a frame that are shown. */
typedef struct {
    int top, left, rows, columns;
} tl_shown_pixels;

typedef struct {
    tl_init_time start;
    const tl_nowcaster *nowcaster;
    tl_shown_pixels crop;
    int width, height; /* of a panel */
    uint32_t *dots;    /* [height, width] */
    cairo_t *pen;      /* the caller sets it, once it knows the size of the picture */
} tl_painter;

typedef struct {
    double x, y, size;
    double room; /* the text shrinks to fit this width */
    bool centred;
} tl_text_place;

/* A square panel is `side` across. A border that is masked throughout the context is cut off. */
tl_painter tl_painter_new(tl_ctx *ctx, tl_init_time start, const float *context, int side);
void tl_painter_text(const tl_painter *p, const char *text, tl_text_place at);
void tl_painter_head(tl_ctx *ctx, const tl_painter *p, const char *remark, int room);
/* frame: [rows, columns]. Its upper left corner comes to lie at x and y. */
void tl_painter_panel(const tl_painter *p, const float *frame, int x, int y);
/* Such as "12:30  (+20 min)", for so many steps from the start. */
const char *tl_painter_time(tl_ctx *ctx, const tl_painter *p, int step);
/* The colours that it paints with, and the shades at the edges of its text. */
void tl_painter_colours(uint32_t palette[TL_ANIMATION_COLOURS]);
