#include "nowcast/products/painter.h"

#include "base/quantile.h"
#include "nowcast/products/options.h"

#include <math.h>
#include <string.h>

enum { GAP = 6, SWATCH_WIDTH = 40, SWATCH_HEIGHT = 12, LEVELS = 9 };
enum { MASKED_COLOUR = 0xb4b4b4, TEXT_COLOUR = 0x1c2430, OUTLINE_COLOUR = 0x6b7480 };

static const float levels[TL_ECHOES][LEVELS] = {
    [TL_RAIN_RATE] = {0.1f, 0.2f, 0.5f, 1, 2, 5, 10, 20, 50},
    [TL_VIL] = {16, 31, 59, 74, 100, 133, 160, 181, 219},
    [TL_BRIGHTNESS] = {0.1f, 0.2f, 0.3f, 0.4f, 0.5f, 0.6f, 0.7f, 0.8f, 0.9f}};
/* By the number of levels that a value reaches. */
static const uint32_t colours[LEVELS + 1] = {0xffffff, 0xd3ecf5, 0x9ccbe8, 0x5a9fd4, 0x2563b0,
                                             0x2fa36b, 0xf0d32e, 0xf08a24, 0xd12b2b, 0x8a1a86};

void tl_painter_text(const tl_painter *p, const char *text, tl_text_place at)
{
    cairo_t *pen = p->pen;
    cairo_text_extents_t extents;
    cairo_set_font_size(pen, at.size);
    cairo_text_extents(pen, text, &extents);
    cairo_set_font_size(pen, at.size * fmin(1, at.room / fmax(extents.x_advance, 1)));

    double width = fmin(extents.x_advance, at.room);
    cairo_move_to(pen, at.centred ? at.x - width / 2 : at.x, at.y);
    tl_picture_set_colour(pen, TEXT_COLOUR);
    cairo_show_text(pen, text);
    cairo_new_path(pen);
}

static void draw_outline(cairo_t *pen, double x, double y, double width, double height)
{
    cairo_rectangle(pen, x - 0.5, y - 0.5, width + 1, height + 1);
    tl_picture_set_colour(pen, OUTLINE_COLOUR);
    cairo_set_line_width(pen, 1);
    cairo_stroke(pen);
}

/* The smallest rectangle with all pixels that are unmasked in any frame of the context; without any, the
 * frame. */
static tl_shown_pixels crop_of(const tl_nowcaster *nowcaster, const float *context)
{
    int rows = nowcaster->domain.rows, columns = nowcaster->domain.columns;
    int top = rows, left = columns, bottom = 0, right = 0;
    for (size_t i = 0; i < (size_t)nowcaster->context * tl_nowcaster_pixels(nowcaster); i++) {
        if (isnan(context[i]))
            continue;
        int row = (int)(i / (size_t)columns % (size_t)rows), column = (int)(i % (size_t)columns);
        top = TL_MIN(top, row);
        left = TL_MIN(left, column);
        bottom = TL_MAX(bottom, row + 1);
        right = TL_MAX(right, column + 1);
    }

    if (bottom == 0)
        return (tl_shown_pixels){.rows = rows, .columns = columns};
    return (tl_shown_pixels){.top = top, .left = left, .rows = bottom - top, .columns = right - left};
}

tl_painter tl_painter_new(tl_ctx *ctx, tl_init_time start, const float *context, int side)
{
    const tl_nowcaster *nowcaster = start.set.nowcaster;
    tl_painter p = {.start = start, .nowcaster = nowcaster, .crop = crop_of(nowcaster, context)};

    /* Panels have the same area whatever their shape, unless they are very long. */
    double scale = fmin(side / sqrt((double)p.crop.rows * p.crop.columns),
                        1.5 * side / TL_MAX(p.crop.rows, p.crop.columns));
    p.width = (int)ceil(scale * p.crop.columns);
    p.height = (int)ceil(scale * p.crop.rows);
    p.dots = TL_NEW(ctx, uint32_t, (size_t)p.width * (size_t)p.height);
    return p;
}

/* Where a dot of the panel covers several pixels it shows the strongest, so that no storm cell is lost. */
static uint32_t colour_of_dot(const tl_painter *p, const float *frame, int x, int y)
{
    const tl_nowcast_domain *domain = &p->nowcaster->domain;
    int top = y * p->crop.rows / p->height, left = x * p->crop.columns / p->width;
    int bottom = TL_MAX(top + 1, (y + 1) * p->crop.rows / p->height);
    int right = TL_MAX(left + 1, (x + 1) * p->crop.columns / p->width);

    float strongest = -INFINITY;
    for (int row = p->crop.top + top; row < p->crop.top + bottom; row++) {
        const float *values = frame + (size_t)row * (size_t)domain->columns + p->crop.left;
        for (int column = left; column < right; column++)
            strongest = TL_MAX(values[column], strongest);
    }
    if (strongest == -INFINITY)
        return MASKED_COLOUR;

    int reached = 0;
    while (reached < LEVELS && strongest >= levels[domain->radar->echo][reached])
        reached++;
    return colours[reached];
}

void tl_painter_panel(const tl_painter *p, const float *frame, int x, int y)
{
    for (int row = 0; row < p->height; row++)
        for (int column = 0; column < p->width; column++)
            p->dots[row * p->width + column] = colour_of_dot(p, frame, column, row);
    tl_picture_paint(p->pen, p->dots, p->width, p->height, x, y);
    draw_outline(p->pen, x, y, p->width, p->height);

    if (tl_is_all_nan(frame, tl_nowcaster_pixels(p->nowcaster)))
        tl_painter_text(p, "no data",
                        (tl_text_place){.x = x + p->width / 2.0,
                                        .y = y + p->height / 2.0,
                                        .size = 13,
                                        .room = p->width,
                                        .centred = true});
}

static void draw_title(tl_ctx *ctx, const tl_painter *p, const char *remark, int room)
{
    tl_init_time start = p->start;
    const char *event = tl_init_time_event(start);
    const char *title =
        tl_format(ctx, "%s%s from %.16s UTC", p->nowcaster->domain.name,
                  event ? tl_format(ctx, ", event %s", event) : "", tl_date_label(start.time).text);
    tl_painter_text(p, title, (tl_text_place){.x = TL_HEAD_LEFT, .y = 26, .size = 18, .room = room});
    tl_painter_text(p, remark, (tl_text_place){.x = TL_HEAD_LEFT, .y = 46, .size = 13, .room = room});
}

static void draw_swatch(cairo_t *pen, uint32_t colour, int x, int y)
{
    cairo_rectangle(pen, x, y, SWATCH_WIDTH, SWATCH_HEIGHT);
    tl_picture_set_colour(pen, colour);
    cairo_fill(pen);
    draw_outline(pen, x, y, SWATCH_WIDTH, SWATCH_HEIGHT);
}

static void draw_colour_bar(tl_ctx *ctx, const tl_painter *p)
{
    tl_echo echo = p->nowcaster->domain.radar->echo;
    int y = TL_HEAD_HEIGHT - 32;
    for (int reached = 0; reached <= LEVELS; reached++) {
        int x = TL_HEAD_LEFT + reached * SWATCH_WIDTH;
        draw_swatch(p->pen, colours[reached], x, y);
        if (reached > 0)
            tl_painter_text(
                p, tl_format(ctx, "%g", levels[echo][reached - 1]),
                (tl_text_place){.x = x, .y = y + 26, .size = 12, .room = SWATCH_WIDTH, .centred = true});
    }

    int x = TL_HEAD_LEFT + (LEVELS + 1) * SWATCH_WIDTH + 2 * GAP;
    draw_swatch(p->pen, MASKED_COLOUR, x, y);
    tl_painter_text(
        p, "masked",
        (tl_text_place){
            .x = x + SWATCH_WIDTH / 2.0, .y = y + 26, .size = 12, .room = 2 * SWATCH_WIDTH, .centred = true});
    tl_painter_text(p, tl_echo_title(echo),
                    (tl_text_place){.x = x + SWATCH_WIDTH + 3 * GAP, .y = y + 11, .size = 13, .room = 200});
}

void tl_painter_head(tl_ctx *ctx, const tl_painter *p, const char *remark, int room)
{
    draw_title(ctx, p, remark, room);
    draw_colour_bar(ctx, p);
}

const char *tl_painter_time(tl_ctx *ctx, const tl_painter *p, int step)
{
    int64_t timestep = p->nowcaster->timestep, ahead = step * timestep;
    int length = (int)strlen(timestep % 60 == 0 ? "hh:mm" : "hh:mm:ss");
    tl_label date = tl_date_label(p->start.time + ahead);
    return tl_format(ctx, "%.*s  (%+.4g min)", length, strchr(date.text, 'T') + 1, (double)ahead / 60);
}

void tl_painter_colours(uint32_t palette[TL_ANIMATION_COLOURS])
{
    memcpy(palette, colours, sizeof colours);
    int count = LEVELS + 1;
    palette[count++] = MASKED_COLOUR;
    palette[count++] = OUTLINE_COLOUR;

    uint32_t shades = (uint32_t)(TL_ANIMATION_COLOURS - count);
    for (uint32_t shade = 0; shade < shades; shade++) {
        uint32_t colour = 0;
        for (int shift = 0; shift < 24; shift += 8) {
            uint32_t dark = (uint32_t)TEXT_COLOUR >> shift & 255;
            colour |= (dark + (255 - dark) * shade / shades) << shift;
        }
        palette[count++] = colour;
    }
}
