#include "nowcast/panels.h"

#include "nowcast/options.h"

#include <cairo/cairo.h>
#include <math.h>
#include <string.h>

enum { SIDE = 192, GAP = 6, MARGIN = 14, NAMES = 26, HEAD = 92, LABEL = 22, MOST_COLUMNS = 10 };
enum { LEVELS = 9, SWATCH = 40, LEAST_WIDTH = 720, MASKED = 0xb4b4b4 };

static const float levels[TL_ECHOES][LEVELS] = {
    [TL_RAIN_RATE] = {0.1f, 0.2f, 0.5f, 1, 2, 5, 10, 20, 50},
    [TL_VIL] = {16, 31, 59, 74, 100, 133, 160, 181, 219},
    [TL_BRIGHTNESS] = {0.1f, 0.2f, 0.3f, 0.4f, 0.5f, 0.6f, 0.7f, 0.8f, 0.9f}};
static const uint32_t colours[LEVELS + 1] = {0xffffff, 0xd3ecf5, 0x9ccbe8, 0x5a9fd4, 0x2563b0,
                                             0x2fa36b, 0xf0d32e, 0xf08a24, 0xd12b2b, 0x8a1a86};

typedef struct {
    const tl_panels *sheet;
    const tl_nowcaster *nowcaster;
    cairo_t *pen;
    int top, left, rows, columns; /* what is shown of a frame */
    int width, height;            /* of a panel */
    uint32_t *pixels;
} painter;

void tl_panels_add(tl_panels *sheet, const char *name, const float *frames)
{
    if (sheet->n_strips < TL_MOST_STRIPS &&
        !tl_is_blank(frames, (size_t)sheet->leads * tl_pixels(sheet->origin.holdings.nowcaster)))
        sheet->strips[sheet->n_strips++] = (tl_strip){name, frames};
}

static void use_colour(cairo_t *pen, uint32_t colour)
{
    cairo_set_source_rgb(pen, (colour >> 16 & 255) / 255.0, (colour >> 8 & 255) / 255.0,
                         (colour & 255) / 255.0);
}

/* `anchor` is the share of the text that lies left of x. It shrinks to fit the room. */
static void put_text(cairo_t *pen, const char *text, double x, double y, double size, double anchor,
                     double room)
{
    cairo_text_extents_t extents;
    cairo_set_font_size(pen, size);
    cairo_text_extents(pen, text, &extents);
    cairo_set_font_size(pen, size * fmin(1, room / fmax(extents.x_advance, 1)));
    cairo_move_to(pen, x - anchor * fmin(extents.x_advance, room), y);
    use_colour(pen, 0x1c2430);
    cairo_show_text(pen, text);
    cairo_new_path(pen);
}

static void outline(cairo_t *pen, double x, double y, double width, double height)
{
    cairo_rectangle(pen, x - 0.5, y - 0.5, width + 1, height + 1);
    use_colour(pen, 0x6b7480);
    cairo_set_line_width(pen, 1);
    cairo_stroke(pen);
}

static void choose_view(painter *p)
{
    const tl_nowcast_domain *coverage = &p->nowcaster->coverage;
    const float *value = p->sheet->context;
    int top = coverage->rows, left = coverage->columns, bottom = 0, right = 0;
    for (int f = 0; f < p->nowcaster->context; f++)
        for (int row = 0; row < coverage->rows; row++)
            for (int column = 0; column < coverage->columns; column++)
                if (!isnan(*value++)) {
                    top = TL_MIN(top, row);
                    left = TL_MIN(left, column);
                    bottom = TL_MAX(bottom, row + 1);
                    right = TL_MAX(right, column + 1);
                }
    p->top = bottom ? top : 0;
    p->left = bottom ? left : 0;
    p->rows = bottom ? bottom - top : coverage->rows;
    p->columns = bottom ? right - left : coverage->columns;
    /* Of equal area whatever the shape, but for very long ones. */
    double scale = fmin(SIDE / sqrt((double)p->rows * p->columns), 1.5 * SIDE / TL_MAX(p->rows, p->columns));
    p->width = (int)ceil(scale * p->columns);
    p->height = (int)ceil(scale * p->rows);
}

/* Where a dot of the panel covers several pixels it shows the strongest, so that no cell is lost. */
static uint32_t dot(const painter *p, const float *frame, int64_t x, int64_t y)
{
    int64_t top = y * p->rows / p->height, left = x * p->columns / p->width;
    float most = NAN;
    for (int64_t row = top; row < TL_MAX(top + 1, (y + 1) * p->rows / p->height); row++)
        for (int64_t column = left; column < TL_MAX(left + 1, (x + 1) * p->columns / p->width); column++)
            most = fmaxf(most, frame[(p->top + row) * p->nowcaster->coverage.columns + p->left + column]);
    int level = 0;
    while (level < LEVELS && most >= levels[p->nowcaster->coverage.radar->echo][level])
        level++;
    return isnan(most) ? MASKED : colours[level];
}

static void draw_panel(const painter *p, const float *frame, int x, int y)
{
    for (int i = 0; i < p->width * p->height; i++)
        p->pixels[i] = dot(p, frame, i % p->width, i / p->width);
    cairo_surface_t *image = cairo_image_surface_create_for_data(
        (unsigned char *)p->pixels, CAIRO_FORMAT_RGB24, p->width, p->height, 4 * p->width);
    cairo_set_source_surface(p->pen, image, x, y);
    cairo_paint(p->pen);
    cairo_surface_destroy(image);
    outline(p->pen, x, y, p->width, p->height);
    if (tl_is_blank(frame, tl_pixels(p->nowcaster)))
        put_text(p->pen, "no data", x + p->width / 2.0, y + p->height / 2.0, 13, 0.5, p->width);
}

/* Of `count` frames from the step `first` on. Returns where the next one goes. */
static int draw_strip(tl_ctx *ctx, const painter *p, tl_strip strip, int first, int count, bool times, int y)
{
    int shown = TL_MIN(count, MOST_COLUMNS);
    y += times ? LABEL : 0;
    for (int column = 0; column < shown; column++) {
        int frame = count - 1 - (shown - 1 - column) * (count - 1) / TL_MAX(shown - 1, 1),
            x = MARGIN + NAMES + column * (p->width + GAP);
        int64_t ahead = (first + frame) * p->nowcaster->timestep;
        draw_panel(p, strip.frames + (size_t)frame * tl_pixels(p->nowcaster), x, y);
        if (times)
            put_text(p->pen,
                     tl_format(ctx, "%.*s  (%+.4g min)", p->nowcaster->timestep % 60 ? 8 : 5,
                               strchr(tl_date_label(p->sheet->origin.time + ahead).text, 'T') + 1,
                               (double)ahead / 60),
                     x + p->width / 2.0, y - 6, 13, 0.5, p->width);
    }
    cairo_save(p->pen);
    cairo_translate(p->pen, MARGIN + NAMES - 10, y + p->height / 2.0);
    cairo_rotate(p->pen, -M_PI / 2);
    put_text(p->pen, strip.name, 0, 0, 14, 0.5, p->height);
    cairo_restore(p->pen);
    return y + p->height + GAP;
}

static void draw_head(tl_ctx *ctx, const painter *p, int width)
{
    const tl_nowcast_domain *coverage = &p->nowcaster->coverage;
    const char *event = tl_origin_event(p->sheet->origin);
    int left = MARGIN + NAMES, room = width - left - MARGIN, y = HEAD - 32;
    put_text(p->pen,
             tl_format(ctx, "%s%s%s from %.16s UTC", coverage->name, event ? ", event " : "",
                       event ? event : "", tl_date_label(p->sheet->origin.time).text),
             left, 26, 18, 0, room);
    put_text(p->pen, p->sheet->remark, left, 46, 13, 0, room);
    for (int level = 0; level <= LEVELS + 1; level++) {
        int x = left + level * SWATCH + (level > LEVELS) * 2 * GAP;
        cairo_rectangle(p->pen, x, y, SWATCH, 12);
        use_colour(p->pen, level > LEVELS ? MASKED : colours[level]);
        cairo_fill(p->pen);
        outline(p->pen, x, y, SWATCH, 12);
        if (level > LEVELS)
            put_text(p->pen, "masked", x + SWATCH / 2.0, y + 26, 12, 0.5, 2 * SWATCH);
        else if (level > 0)
            put_text(p->pen, tl_format(ctx, "%g", levels[coverage->radar->echo][level - 1]), x, y + 26, 12,
                     0.5, SWATCH);
    }
    put_text(p->pen, tl_echo_title(coverage->radar->echo), left + (LEVELS + 2) * SWATCH + 5 * GAP, y + 11, 13,
             0, 200);
}

static cairo_status_t write_bytes(void *out, const unsigned char *bytes, unsigned count)
{
    return fwrite(bytes, 1, count, out) == count ? CAIRO_STATUS_SUCCESS : CAIRO_STATUS_WRITE_ERROR;
}

void tl_panels_write(tl_ctx *ctx, FILE *out, const tl_panels *sheet)
{
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    painter p = {sheet, .nowcaster = sheet->origin.holdings.nowcaster};
    choose_view(&p);
    p.pixels = TL_NEW(ctx, uint32_t, (size_t)p.width * (size_t)p.height);
    int context = p.nowcaster->context, columns = TL_MIN(TL_MAX(context, sheet->leads), MOST_COLUMNS),
        width = TL_MAX(2 * MARGIN + NAMES + columns * (p.width + GAP) - GAP, LEAST_WIDTH),
        height = HEAD + 2 * LABEL + (1 + sheet->n_strips) * (p.height + GAP) + MARGIN;
    cairo_surface_t *surface = cairo_image_surface_create(CAIRO_FORMAT_RGB24, width, height);
    p.pen = cairo_create(surface);
    use_colour(p.pen, 0xffffff);
    cairo_paint(p.pen);
    draw_head(ctx, &p, width);
    int y = draw_strip(ctx, &p, (tl_strip){"context", sheet->context}, 1 - context, context, true, HEAD);
    for (int s = 0; s < sheet->n_strips; s++)
        y = draw_strip(ctx, &p, sheet->strips[s], 1, sheet->leads, s == 0, y);
    cairo_status_t status = cairo_status(p.pen);
    if (status == CAIRO_STATUS_SUCCESS)
        status = cairo_surface_write_to_png_stream(surface, write_bytes, out);
    cairo_destroy(p.pen);
    cairo_surface_destroy(surface);
    /* Whoever closes the stream tells why it could not be written. */
    tl_check(ctx, status == CAIRO_STATUS_SUCCESS || ferror(out), "cannot draw the picture: %s",
             cairo_status_to_string(status));
    tl_scope_close(ctx, scope);
}
