#include "nowcast/products/panels.h"

#include "base/quantile.h"
#include "nowcast/products/options.h"

#include <math.h>
#include <string.h>

/* The layout, in dots of the picture. A square panel is SIDE across. */
enum { SIDE = 192, GAP = 6, MARGIN = 14, NAME_WIDTH = 26, HEAD_HEIGHT = 92, TIME_HEIGHT = 22 };
enum { LEFT = MARGIN + NAME_WIDTH, SWATCH_WIDTH = 40, SWATCH_HEIGHT = 12, LEAST_WIDTH = 720 };
enum { MOST_COLUMNS = 10, LEVELS = 9 };
enum { MASKED_COLOUR = 0xb4b4b4, TEXT_COLOUR = 0x1c2430, OUTLINE_COLOUR = 0x6b7480 };

static const float levels[TL_ECHOES][LEVELS] = {
    [TL_RAIN_RATE] = {0.1f, 0.2f, 0.5f, 1, 2, 5, 10, 20, 50},
    [TL_VIL] = {16, 31, 59, 74, 100, 133, 160, 181, 219},
    [TL_BRIGHTNESS] = {0.1f, 0.2f, 0.3f, 0.4f, 0.5f, 0.6f, 0.7f, 0.8f, 0.9f}};
/* By the number of levels that a value reaches. */
static const uint32_t colours[LEVELS + 1] = {0xffffff, 0xd3ecf5, 0x9ccbe8, 0x5a9fd4, 0x2563b0,
                                             0x2fa36b, 0xf0d32e, 0xf08a24, 0xd12b2b, 0x8a1a86};

/* The pixels of a frame that are shown. */
typedef struct {
    int top, left, rows, columns;
} crop;

typedef struct {
    const tl_panels *panels;
    const tl_nowcaster *nowcaster;
    crop crop;
    int width, height; /* of a panel */
    uint32_t *dots;    /* [height, width] */
    cairo_t *pen;
} painter;

void tl_panels_add(tl_panels *panels, const char *name, const float *frames)
{
    size_t size = (size_t)panels->leads * tl_nowcaster_pixels(panels->start.set.nowcaster);
    if (panels->n_rows < TL_MOST_PANEL_ROWS && !tl_is_all_nan(frames, size))
        panels->rows[panels->n_rows++] = (tl_panel_row){.name = name, .frames = frames};
}

typedef struct {
    double x, y, size;
    double room; /* the text shrinks to fit this width */
    bool centred;
} text_place;

static void draw_text(cairo_t *pen, const char *text, text_place at)
{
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
static crop crop_of(const tl_nowcaster *nowcaster, const float *context)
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
        return (crop){.rows = rows, .columns = columns};
    return (crop){.top = top, .left = left, .rows = bottom - top, .columns = right - left};
}

/* Where a dot of the panel covers several pixels it shows the strongest, so that no storm cell is lost. */
static uint32_t colour_of_dot(const painter *p, const float *frame, int64_t x, int64_t y)
{
    const tl_nowcast_domain *domain = &p->nowcaster->domain;
    int64_t top = y * p->crop.rows / p->height, left = x * p->crop.columns / p->width;
    int64_t bottom = TL_MAX(top + 1, (y + 1) * p->crop.rows / p->height);
    int64_t right = TL_MAX(left + 1, (x + 1) * p->crop.columns / p->width);

    float strongest = NAN;
    for (int64_t row = p->crop.top + top; row < p->crop.top + bottom; row++)
        for (int64_t column = p->crop.left + left; column < p->crop.left + right; column++)
            strongest = fmaxf(strongest, frame[row * domain->columns + column]);
    if (isnan(strongest))
        return MASKED_COLOUR;

    int reached = 0;
    while (reached < LEVELS && strongest >= levels[domain->radar->echo][reached])
        reached++;
    return colours[reached];
}

static void draw_panel(const painter *p, const float *frame, int x, int y)
{
    for (int i = 0; i < p->width * p->height; i++)
        p->dots[i] = colour_of_dot(p, frame, i % p->width, i / p->width);
    tl_picture_paint(p->pen, p->dots, p->width, p->height, x, y);
    draw_outline(p->pen, x, y, p->width, p->height);

    if (tl_is_all_nan(frame, tl_nowcaster_pixels(p->nowcaster)))
        draw_text(p->pen, "no data",
                  (text_place){.x = x + p->width / 2.0,
                               .y = y + p->height / 2.0,
                               .size = 13,
                               .room = p->width,
                               .centred = true});
}

/* Which of `count` frames a column shows. If there are too many, those shown are spread evenly up to the
 * last. */
static int frame_in_column(int column, int count)
{
    int shown = TL_MIN(count, MOST_COLUMNS);
    return count - 1 - (shown - 1 - column) * (count - 1) / TL_MAX(shown - 1, 1);
}

static int left_of_column(const painter *p, int column)
{
    return LEFT + column * (p->width + GAP);
}

/* Labels the columns of a row whose top is at y, and whose `count` frames begin at the step `first`. */
static void draw_times(tl_ctx *ctx, const painter *p, int first, int count, int y)
{
    int64_t timestep = p->nowcaster->timestep;
    int length = (int)strlen(timestep % 60 == 0 ? "hh:mm" : "hh:mm:ss");
    for (int column = 0; column < TL_MIN(count, MOST_COLUMNS); column++) {
        int64_t ahead = (first + frame_in_column(column, count)) * timestep;
        tl_label date = tl_date_label(p->panels->start.time + ahead);
        const char *text =
            tl_format(ctx, "%.*s  (%+.4g min)", length, strchr(date.text, 'T') + 1, (double)ahead / 60);
        draw_text(p->pen, text,
                  (text_place){.x = left_of_column(p, column) + p->width / 2.0,
                               .y = y - 6,
                               .size = 13,
                               .room = p->width,
                               .centred = true});
    }
}

static void draw_row(const painter *p, tl_panel_row row, int count, int y)
{
    for (int column = 0; column < TL_MIN(count, MOST_COLUMNS); column++) {
        const float *frame =
            row.frames + (size_t)frame_in_column(column, count) * tl_nowcaster_pixels(p->nowcaster);
        draw_panel(p, frame, left_of_column(p, column), y);
    }

    cairo_save(p->pen);
    cairo_translate(p->pen, LEFT - 10, y + p->height / 2.0);
    cairo_rotate(p->pen, -M_PI / 2);
    draw_text(p->pen, row.name, (text_place){.size = 14, .room = p->height, .centred = true});
    cairo_restore(p->pen);
}

static void draw_title(tl_ctx *ctx, const painter *p, int room)
{
    tl_init_time start = p->panels->start;
    const char *event = tl_init_time_event(start);
    const char *title =
        tl_format(ctx, "%s%s from %.16s UTC", p->nowcaster->domain.name,
                  event ? tl_format(ctx, ", event %s", event) : "", tl_date_label(start.time).text);
    draw_text(p->pen, title, (text_place){.x = LEFT, .y = 26, .size = 18, .room = room});
    draw_text(p->pen, p->panels->remark, (text_place){.x = LEFT, .y = 46, .size = 13, .room = room});
}

static void draw_swatch(cairo_t *pen, uint32_t colour, int x, int y)
{
    cairo_rectangle(pen, x, y, SWATCH_WIDTH, SWATCH_HEIGHT);
    tl_picture_set_colour(pen, colour);
    cairo_fill(pen);
    draw_outline(pen, x, y, SWATCH_WIDTH, SWATCH_HEIGHT);
}

static void draw_colour_bar(tl_ctx *ctx, const painter *p)
{
    tl_echo echo = p->nowcaster->domain.radar->echo;
    int y = HEAD_HEIGHT - 32;
    for (int reached = 0; reached <= LEVELS; reached++) {
        int x = LEFT + reached * SWATCH_WIDTH;
        draw_swatch(p->pen, colours[reached], x, y);
        if (reached > 0)
            draw_text(p->pen, tl_format(ctx, "%g", levels[echo][reached - 1]),
                      (text_place){.x = x, .y = y + 26, .size = 12, .room = SWATCH_WIDTH, .centred = true});
    }

    int x = LEFT + (LEVELS + 1) * SWATCH_WIDTH + 2 * GAP;
    draw_swatch(p->pen, MASKED_COLOUR, x, y);
    draw_text(
        p->pen, "masked",
        (text_place){
            .x = x + SWATCH_WIDTH / 2.0, .y = y + 26, .size = 12, .room = 2 * SWATCH_WIDTH, .centred = true});
    draw_text(p->pen, tl_echo_title(echo),
              (text_place){.x = x + SWATCH_WIDTH + 3 * GAP, .y = y + 11, .size = 13, .room = 200});
}

tl_picture tl_panels_draw(tl_ctx *ctx, const tl_panels *panels)
{
    const tl_nowcaster *nowcaster = panels->start.set.nowcaster;
    painter p = {.panels = panels, .nowcaster = nowcaster, .crop = crop_of(nowcaster, panels->context)};

    /* Panels have the same area whatever their shape, unless they are very long. */
    double scale = fmin(SIDE / sqrt((double)p.crop.rows * p.crop.columns),
                        1.5 * SIDE / TL_MAX(p.crop.rows, p.crop.columns));
    p.width = (int)ceil(scale * p.crop.columns);
    p.height = (int)ceil(scale * p.crop.rows);
    p.dots = TL_NEW(ctx, uint32_t, (size_t)p.width * (size_t)p.height);

    int columns = TL_MIN(TL_MAX(nowcaster->context, panels->leads), MOST_COLUMNS);
    int width = TL_MAX(left_of_column(&p, columns) - GAP + MARGIN, LEAST_WIDTH);
    int row_height = p.height + GAP;
    tl_picture picture = tl_picture_new(
        ctx, width, HEAD_HEIGHT + 2 * TIME_HEIGHT + (1 + panels->n_rows) * row_height + MARGIN);
    p.pen = picture.pen;
    draw_title(ctx, &p, width - LEFT - MARGIN);
    draw_colour_bar(ctx, &p);

    int y = HEAD_HEIGHT + TIME_HEIGHT;
    draw_times(ctx, &p, 1 - nowcaster->context, nowcaster->context, y);
    draw_row(&p, (tl_panel_row){.name = "context", .frames = panels->context}, nowcaster->context, y);

    y += row_height + TIME_HEIGHT;
    if (panels->n_rows > 0)
        draw_times(ctx, &p, 1, panels->leads, y);
    for (int r = 0; r < panels->n_rows; r++)
        draw_row(&p, panels->rows[r], panels->leads, y + r * row_height);
    return picture;
}
