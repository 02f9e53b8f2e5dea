#include "plot/map.h"

#include "base/quantile.h"
#include "plot/chart.h"
#include "plot/picture.h"

enum { STOPS = 7, MISSING_GREY = 200 };

static const uint32_t palettes[][STOPS] = {
    [TL_PLAIN_COLOURS] = {0x3b2a7a, 0x35589c, 0x2b84a0, 0x2fa98f, 0x72c668, 0xc3d945, 0xfbe94f},
    [TL_SIGNED_COLOURS] = {0x1d4f91, 0x4d8fc4, 0xadd0e6, 0xf8f8f6, 0xf6c2a4, 0xd96a4b, 0x961c22},
    [TL_AMOUNT_COLOURS] = {0xfbfbf6, 0xc9e8c2, 0x7fcbbb, 0x3f9fc4, 0x2a64ad, 0x4a3190, 0x6b0f5c}};

const char tl_map_css[] = ".map{width:330px}"
                          ".map text{font-size:13px;paint-order:stroke;stroke:#fff;stroke-width:3px}"
                          ".bar{height:9px;margin-top:3px}"
                          ".ends{display:flex;justify-content:space-between;font-size:12px}";

tl_map_colours tl_map_colours_new(tl_palette palette)
{
    return (tl_map_colours){.palette = palette, .low = INFINITY, .high = -INFINITY};
}

void tl_map_colours_cover(tl_ctx *ctx, tl_map_colours *colours, const tl_map_view *view, const float *field)
{
    /* A sample of the pixels is enough. */
    enum { STRIDE = 7 };
    tl_scope scope = tl_scope_open(ctx);
    size_t pixels = (size_t)view->width * (size_t)view->height, count = 0;
    float *values = TL_NEW(ctx, float, pixels / STRIDE + 1);
    for (size_t i = 0; i < pixels; i += STRIDE)
        if (view->point[i] >= 0 && isfinite(field[view->point[i]]))
            values[count++] = field[view->point[i]];
    tl_sort_floats(values, count);

    if (count > 0) {
        colours->low = fmin(colours->low, values[count / 200]);
        colours->high = fmax(colours->high, values[count - 1 - count / 200]);
        if (colours->palette != TL_PLAIN_COLOURS) {
            colours->high = fmax(colours->high, -colours->low);
            colours->low = colours->palette == TL_SIGNED_COLOURS ? -colours->high : 0;
        }
    }
    tl_scope_close(ctx, scope);
}

/* Where the value lies in the palette, from 0 to STOPS - 1. */
static double position_of(tl_map_colours colours, float value)
{
    if (!(colours.high > colours.low))
        return colours.palette == TL_AMOUNT_COLOURS ? 0 : (STOPS - 1) / 2.0;

    double share = fmin(fmax((value - colours.low) / (colours.high - colours.low), 0), 1);
    /* Four steps between stops show gradients as contours do, and compress well. */
    return round(share * (STOPS - 1) * 4) / 4;
}

static uint32_t colour_of(tl_map_colours colours, float value, int ink)
{
    double position = position_of(colours, value);
    int stop = TL_MIN((int)position, STOPS - 2);

    uint32_t colour = 0xff000000;
    for (int shift = 0; shift < 24; shift += 8) {
        double below = palettes[colours.palette][stop] >> shift & 255;
        double above = palettes[colours.palette][stop + 1] >> shift & 255;
        double channel = isnan(value) ? MISSING_GREY : below + (position - stop) * (above - below);
        colour |= (uint32_t)(channel * (255 - ink) / 255) << shift;
    }
    return colour;
}

/* Outside the region, all but the graticule is transparent. */
static tl_picture paint(tl_ctx *ctx, const tl_map_view *view, const float *field, tl_map_colours colours)
{
    uint32_t *pixels = TL_NEW(ctx, uint32_t, (size_t)view->width * (size_t)view->height);
    for (int i = 0; i < view->width * view->height; i++) {
        if (view->point[i] >= 0)
            pixels[i] = colour_of(colours, field[view->point[i]], view->ink[i]);
        else
            pixels[i] = (uint32_t)view->ink[i] << 24;
    }
    return tl_picture_of_pixels(ctx, pixels, view->width, view->height);
}

/* The low end, the middle and the high end of a colour bar have labels. */
enum { BAR_LABELS = 3 };

/* It has three digits of the range. */
static void write_bar_label(FILE *out, tl_map_colours colours, int index)
{
    double range = colours.high - colours.low;
    double magnitude = range > 0 ? floor(log10(range)) : 0;
    fprintf(out, "%.*f", (int)fmin(fmax(2 - magnitude, 0), 12),
            colours.low + index * range / (BAR_LABELS - 1));
}

static void write_colour_bar(FILE *out, tl_map_colours colours)
{
    fputs("<div class=\"bar\" style=\"background:linear-gradient(90deg", out);
    for (int stop = 0; stop < STOPS; stop++)
        fprintf(out, ",#%06x", palettes[colours.palette][stop]);
    fputs(")\"></div><div class=\"ends\">", out);

    for (int i = 0; i < BAR_LABELS; i++) {
        fputs("<span>", out);
        write_bar_label(out, colours, i);
        fputs("</span>", out);
    }
    fputs("</div>", out);
}

void tl_map_write(tl_ctx *ctx, FILE *out, const tl_map_view *view, const float *field, tl_map_colours colours,
                  const char *title)
{
    if (!(colours.low <= colours.high))
        return;
    tl_scope scope = tl_scope_open(ctx);
    const char *caption = tl_html(ctx, title);
    const char *url = tl_picture_data_url(ctx, paint(ctx, view, field, colours));

    fprintf(out, "<figure class=\"map\"><figcaption>%s</figcaption>", caption);
    fprintf(out, "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">", view->width, view->height,
            caption);
    fprintf(out, "<image width=\"%d\" height=\"%d\" href=\"%s\"/>%s</svg>", view->width, view->height, url,
            view->labels);
    write_colour_bar(out, colours);
    fputs("</figure>\n", out);
    tl_scope_close(ctx, scope);
}

static void write_svg_colour_bar(FILE *out, const tl_map_view *view, tl_map_colours colours)
{
    static const char *const anchors[BAR_LABELS] = {"start", "middle", "end"};
    enum { SHADES = (STOPS - 1) * 4 + 1 };
    tl_map_colours by_shade = {.palette = colours.palette, .high = SHADES - 1};
    for (int shade = 0; shade < SHADES; shade++)
        fprintf(out, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"9\" fill=\"#%06x\"/>",
                shade * view->width / SHADES, view->height + 4, view->width / SHADES + 1,
                colour_of(by_shade, (float)shade, 0) & 0xffffff);

    for (int i = 0; i < BAR_LABELS; i++) {
        fprintf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"%s\">", i * view->width / (BAR_LABELS - 1),
                view->height + TL_MAP_BAR_HEIGHT - 3, anchors[i]);
        write_bar_label(out, colours, i);
        fputs("</text>", out);
    }
}

void tl_map_write_svg(tl_ctx *ctx, FILE *out, const tl_map_view *view, const float *field,
                      tl_map_colours colours)
{
    if (!(colours.low <= colours.high))
        return;
    tl_scope scope = tl_scope_open(ctx);
    fprintf(out, "<svg width=\"%d\" height=\"%d\" font-size=\"13\">", view->width,
            view->height + TL_MAP_BAR_HEIGHT);
    fprintf(out, "<image width=\"%d\" height=\"%d\" href=\"%s\"/>", view->width, view->height,
            tl_picture_data_url(ctx, paint(ctx, view, field, colours)));
    /* The labels come twice, since the first time gives them a white rim. */
    fprintf(out, "<g stroke=\"#fff\" stroke-width=\"3\">%s</g>%s", view->labels, view->labels);
    write_svg_colour_bar(out, view, colours);
    fputs("</svg>\n", out);
    tl_scope_close(ctx, scope);
}
