#include "nowcast/products/panels.h"

#include "base/quantile.h"
#include "nowcast/products/painter.h"

#include <math.h>

/* The layout, in dots of the picture. A square panel is SIDE across. */
enum { SIDE = 192, GAP = 6, MARGIN = 14, TIME_HEIGHT = 22, LEFT = TL_HEAD_LEFT };
enum { MOST_COLUMNS = 10 };

void tl_panels_add(tl_panels *panels, const char *name, const float *frames)
{
    size_t size = (size_t)panels->leads * tl_nowcaster_pixels(panels->start.set.nowcaster);
    if (panels->n_rows < TL_MOST_PANEL_ROWS && !tl_is_all_nan(frames, size))
        panels->rows[panels->n_rows++] = (tl_panel_row){.name = name, .frames = frames};
}

/* Which of `count` frames a column shows. If there are too many, those shown are spread evenly up to the
 * last. */
static int frame_in_column(int column, int count)
{
    int shown = TL_MIN(count, MOST_COLUMNS);
    return count - 1 - (shown - 1 - column) * (count - 1) / TL_MAX(shown - 1, 1);
}

static int left_of_column(const tl_painter *p, int column)
{
    return LEFT + column * (p->width + GAP);
}

/* Labels the columns of a row whose top is at y, and whose `count` frames begin at the step `first`. */
static void draw_times(tl_ctx *ctx, const tl_painter *p, int first, int count, int y)
{
    for (int column = 0; column < TL_MIN(count, MOST_COLUMNS); column++) {
        const char *text = tl_painter_time(ctx, p, first + frame_in_column(column, count));
        tl_painter_text(p, text,
                        (tl_text_place){.x = left_of_column(p, column) + p->width / 2.0,
                                        .y = y - 6,
                                        .size = 13,
                                        .room = p->width,
                                        .centred = true});
    }
}

static void draw_row(const tl_painter *p, tl_panel_row row, int count, int y)
{
    for (int column = 0; column < TL_MIN(count, MOST_COLUMNS); column++) {
        const float *frame =
            row.frames + (size_t)frame_in_column(column, count) * tl_nowcaster_pixels(p->nowcaster);
        tl_painter_panel(p, frame, left_of_column(p, column), y);
    }

    cairo_save(p->pen);
    cairo_translate(p->pen, LEFT - 10, y + p->height / 2.0);
    cairo_rotate(p->pen, -M_PI / 2);
    tl_painter_text(p, row.name, (tl_text_place){.size = 14, .room = p->height, .centred = true});
    cairo_restore(p->pen);
}

tl_picture tl_panels_draw(tl_ctx *ctx, const tl_panels *panels)
{
    const tl_nowcaster *nowcaster = panels->start.set.nowcaster;
    tl_painter p = tl_painter_new(ctx, panels->start, panels->context, SIDE);
    int columns = TL_MIN(TL_MAX(nowcaster->context, panels->leads), MOST_COLUMNS);
    int width = TL_MAX(left_of_column(&p, columns) - GAP + MARGIN, TL_HEAD_WIDTH);
    int row_height = p.height + GAP;
    tl_picture picture = tl_picture_new(
        ctx, width, TL_HEAD_HEIGHT + 2 * TIME_HEIGHT + (1 + panels->n_rows) * row_height + MARGIN);
    p.pen = picture.pen;
    tl_painter_head(ctx, &p, panels->remark, width - LEFT - MARGIN);

    int y = TL_HEAD_HEIGHT + TIME_HEIGHT;
    draw_times(ctx, &p, 1 - nowcaster->context, nowcaster->context, y);
    draw_row(&p, (tl_panel_row){.name = "context", .frames = panels->context}, nowcaster->context, y);

    y += row_height + TIME_HEIGHT;
    if (panels->n_rows > 0)
        draw_times(ctx, &p, 1, panels->leads, y);
    for (int r = 0; r < panels->n_rows; r++)
        draw_row(&p, panels->rows[r], panels->leads, y + r * row_height);
    return picture;
}
