#include "nowcast/products/movie.h"

#include "nowcast/products/painter.h"

/* The layout, in dots. A square panel is SIDE across. */
enum { SIDE = 330, GAP = 10, MARGIN = 14, LABEL_HEIGHT = 28, TOP = TL_HEAD_HEIGHT + LABEL_HEIGHT };

/* The animation rests on the latest observation, and on its last frame. */
static const double usual_seconds = 0.3, resting_seconds = 1.2;

/* `step` counts from the start, so the context ends with step 0. */
static void draw_step(tl_ctx *ctx, const tl_painter *p, const tl_panels *panels, int step)
{
    size_t pixels = tl_nowcaster_pixels(p->nowcaster);
    for (int r = 0; r < panels->n_rows; r++) {
        const char *name = "radar";
        const float *frame;
        if (step > 0) {
            name = panels->rows[r].name;
            frame = panels->rows[r].frames + (size_t)(step - 1) * pixels;
        } else {
            frame = panels->context + (size_t)(p->nowcaster->context - 1 + step) * pixels;
        }

        int x = TL_HEAD_LEFT + r * (p->width + GAP);
        cairo_rectangle(p->pen, x - 1, TL_HEAD_HEIGHT, p->width + GAP, LABEL_HEIGHT);
        tl_picture_set_colour(p->pen, 0xffffff);
        cairo_fill(p->pen);
        tl_painter_text(p, tl_format(ctx, "%s  %s", tl_painter_time(ctx, p, step), name),
                        (tl_text_place){.x = x, .y = TOP - 8, .size = 15, .room = p->width});
        tl_painter_panel(p, frame, x, TOP);
    }
}

void tl_movie_publish(tl_ctx *ctx, const tl_panels *panels, tl_draft *draft, const char *command)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_painter p = tl_painter_new(ctx, panels->start, panels->context, SIDE);
    int width = TL_MAX(TL_HEAD_LEFT + panels->n_rows * (p.width + GAP) - GAP + MARGIN, TL_HEAD_WIDTH);
    tl_picture canvas = tl_picture_new(ctx, width, TOP + p.height + MARGIN);
    p.pen = canvas.pen;
    tl_painter_head(ctx, &p, panels->remark, width - TL_HEAD_LEFT - MARGIN);

    uint32_t palette[TL_ANIMATION_COLOURS];
    tl_painter_colours(palette);
    tl_animation *animation = tl_animation_new(ctx, draft, canvas, palette);
    for (int step = 1 - p.nowcaster->context; tl_ok(ctx) && step <= panels->leads; step++) {
        draw_step(ctx, &p, panels, step);
        tl_animation_add(ctx, animation,
                         step == 0 || step == panels->leads ? resting_seconds : usual_seconds);
    }
    tl_animation_publish(ctx, animation, command);
    tl_scope_close(ctx, scope);
}
