#include "plot/map.h"

#include "base/quantile.h"
#include "plot/chart.h"
#include "plot/picture.h"

/* Four shades between a palette's stops show gradients as contours do, and compress well. Two more stand for
 * a missing value and for what lies outside the region. Each comes with several amounts of ink. */
enum { STOPS = 7, SHADES_A_STOP = 4, SHADES = (STOPS - 1) * SHADES_A_STOP + 1, MISSING = SHADES, OUTSIDE };
enum { INK_STEP = 32, INKS = 256 / INK_STEP, MISSING_GREY = 200 };

static const uint32_t palettes[][STOPS] = {
    [TL_PLAIN_COLOURS] = {0x3b2a7a, 0x35589c, 0x2b84a0, 0x2fa98f, 0x72c668, 0xc3d945, 0xfbe94f},
    [TL_SIGNED_COLOURS] = {0x1d4f91, 0x4d8fc4, 0xadd0e6, 0xf8f8f6, 0xf6c2a4, 0xd96a4b, 0x961c22},
    [TL_AMOUNT_COLOURS] = {0xfbfbf6, 0xc9e8c2, 0x7fcbbb, 0x3f9fc4, 0x2a64ad, 0x4a3190, 0x6b0f5c},
    [TL_GAIN_COLOURS] = {0x961c22, 0xd96a4b, 0xf6c2a4, 0xf8f8f6, 0xadd0e6, 0x4d8fc4, 0x1d4f91}};

const char tl_map_css[] =
    ".map{width:330px}"
    ".maps{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(220px,45%),1fr));gap:8px 12px}"
    ".maps .map{width:auto}"
    ".map text{font-size:13px;paint-order:stroke;stroke:#fff;stroke-width:3px}"
    ".bar{height:9px;margin-top:3px}"
    ".ends{display:flex;justify-content:space-between;font-size:12px}";

tl_map_colours tl_map_colours_new(tl_palette palette)
{
    return (tl_map_colours){.palette = palette, .low = INFINITY, .high = -INFINITY};
}

/* Sorts the values, and widens the range to hold all but the `spared` lowest and highest. */
static void cover(tl_map_colours *colours, float *values, size_t count, size_t spared)
{
    tl_sort_floats(values, count);

    if (count > 0) {
        colours->low = fmin(colours->low, values[spared]);
        colours->high = fmax(colours->high, values[count - 1 - spared]);
        if (colours->palette != TL_PLAIN_COLOURS) {
            colours->high = fmax(colours->high, -colours->low);
            colours->low = colours->palette == TL_AMOUNT_COLOURS ? 0 : -colours->high;
        }
    }
}

void tl_map_colours_cover_dots(tl_ctx *ctx, tl_map_colours *colours, const tl_map_dots *dots,
                               const float *values)
{
    tl_scope scope = tl_scope_open(ctx);
    float *known = TL_NEW(ctx, float, dots->count);
    size_t count = 0;
    for (size_t i = 0; i < dots->count; i++)
        if (isfinite(values[i]))
            known[count++] = values[i];
    /* A few stations are far off, and would leave the others without colour. */
    cover(colours, known, count, count / 40);
    tl_scope_close(ctx, scope);
}

void tl_map_colours_cover(tl_ctx *ctx, tl_map_colours *colours, const tl_map_view *view, const float *field)
{
    /* A sample of the pixels is enough. */
    enum { STRIDE = 31 };
    tl_scope scope = tl_scope_open(ctx);
    size_t pixels = (size_t)view->width * (size_t)view->height, count = 0;
    float *values = TL_NEW(ctx, float, pixels / STRIDE + 1);
    for (size_t i = 0; i < pixels; i += STRIDE)
        if (view->point[i] >= 0 && isfinite(field[view->point[i]]))
            values[count++] = field[view->point[i]];
    cover(colours, values, count, count / 200);
    tl_scope_close(ctx, scope);
}

static int shade_of(tl_map_colours colours, float value)
{
    if (isnan(value))
        return MISSING;
    if (!(colours.high > colours.low))
        return colours.palette == TL_AMOUNT_COLOURS ? 0 : SHADES / 2;

    double share = (value - colours.low) / (colours.high - colours.low);
    return (int)(TL_MIN(TL_MAX(share, 0), 1) * (SHADES - 1) + 0.5);
}

/* 0xRRGGBB */
static uint32_t colour_of(tl_palette palette, int shade)
{
    int stop = TL_MIN(shade / SHADES_A_STOP, STOPS - 2);
    double beyond = (double)shade / SHADES_A_STOP - stop;

    uint32_t colour = 0;
    for (int shift = 0; shift < 24; shift += 8) {
        double below = palettes[palette][stop] >> shift & 255,
               above = palettes[palette][stop + 1] >> shift & 255;
        colour |= (uint32_t)(shade == MISSING ? MISSING_GREY : below + beyond * (above - below)) << shift;
    }
    return colour;
}

/* Outside the region, all but the ink is transparent. */
static void mix_palette(tl_palette palette, tl_indexed_picture *picture)
{
    for (int index = 0; index < (OUTSIDE + 1) * INKS; index++) {
        int shade = index / INKS, ink = index % INKS * INK_STEP;
        uint32_t colour = shade == OUTSIDE ? 0 : colour_of(palette, shade);
        for (int channel = 0; channel < 3; channel++)
            picture->palette[index][channel] =
                (uint8_t)((colour >> (16 - 8 * channel) & 255) * (255 - ink) / 255);
        picture->palette[index][3] = shade == OUTSIDE ? (uint8_t)ink : 255;
    }
}

/* Returns the picture as a URL. */
static const char *paint(tl_ctx *ctx, const tl_map_view *view, const float *field, tl_map_colours colours)
{
    tl_indexed_picture picture = {.width = view->width,
                                  .height = view->height,
                                  .pixels = TL_NEW(ctx, uint8_t, (size_t)view->width * (size_t)view->height)};
    mix_palette(colours.palette, &picture);
    for (int i = 0; i < view->width * view->height; i++) {
        int shade = view->point[i] >= 0 ? shade_of(colours, field[view->point[i]]) : OUTSIDE;
        picture.pixels[i] =
            (uint8_t)(shade * INKS + TL_MIN((view->ink[i] + INK_STEP / 2) / INK_STEP, INKS - 1));
    }
    return tl_picture_indexed_data_url(ctx, &picture);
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

static void begin_figure(tl_ctx *ctx, FILE *out, const tl_map_view *view, const char *picture,
                         const char *title)
{
    const char *caption = tl_html(ctx, title);
    fprintf(out, "<figure class=\"map\"><figcaption>%s</figcaption>", caption);
    fprintf(out, "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">", view->width, view->height,
            caption);
    fprintf(out, "<image width=\"%d\" height=\"%d\" href=\"%s\"/>%s", view->width, view->height, picture,
            view->labels);
}

static void end_figure(FILE *out, tl_map_colours colours)
{
    fputs("</svg>", out);
    write_colour_bar(out, colours);
    fputs("</figure>\n", out);
}

void tl_map_write(tl_ctx *ctx, FILE *out, const tl_map_view *view, const float *field, tl_map_colours colours,
                  const char *title)
{
    if (!(colours.low <= colours.high))
        return;
    tl_scope scope = tl_scope_open(ctx);
    begin_figure(ctx, out, view, paint(ctx, view, field, colours), title);
    end_figure(out, colours);
    tl_scope_close(ctx, scope);
}

tl_map_dots tl_map_dots_new(tl_ctx *ctx, const tl_map_view *view, const tl_vec *places,
                            const char *const *names, size_t count)
{
    /* No pixel of the view shows a point, so no value is read. */
    const char *background = paint(ctx, view, &(float){NAN}, tl_map_colours_new(TL_PLAIN_COLOURS));
    return (tl_map_dots){
        .view = view, .places = places, .names = names, .count = count, .background = background};
}

void tl_map_write_dots(tl_ctx *ctx, FILE *out, const tl_map_dots *dots, const float *values,
                       tl_map_colours colours, const char *title)
{
    size_t count = 0;
    for (size_t i = 0; i < dots->count; i++)
        count += isfinite(values[i]) != 0;
    if (count == 0)
        return;

    tl_scope scope = tl_scope_open(ctx);
    begin_figure(ctx, out, dots->view, dots->background, title);
    double radius = fmin(fmax(90 / sqrt((double)count), 2), 7);
    fprintf(out, "<g stroke=\"#535e6e\" stroke-width=\"%.1f\">", radius / 8);
    for (size_t i = 0; i < dots->count; i++) {
        if (!isfinite(values[i]))
            continue;
        tl_map_position at = tl_map_view_project(dots->view, dots->places[i]);
        fprintf(out,
                "<circle cx=\"%.0f\" cy=\"%.0f\" r=\"%.2g\" fill=\"#%06x\"><title>%s: %.3g</title></circle>",
                at.x, at.y, radius, colour_of(colours.palette, shade_of(colours, values[i])),
                tl_html(ctx, dots->names[i]), values[i]);
    }
    fputs("</g>", out);
    end_figure(out, colours);
    tl_scope_close(ctx, scope);
}

static void write_svg_colour_bar(FILE *out, const tl_map_view *view, tl_map_colours colours)
{
    static const char *const anchors[BAR_LABELS] = {"start", "middle", "end"};
    for (int shade = 0; shade < SHADES; shade++)
        fprintf(out, "<rect x=\"%d\" y=\"%d\" width=\"%d\" height=\"9\" fill=\"#%06x\"/>",
                shade * view->width / SHADES, view->height + 4, view->width / SHADES + 1,
                colour_of(colours.palette, shade));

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
            paint(ctx, view, field, colours));
    /* The labels come twice, since the first time gives them a white rim. */
    fprintf(out, "<g stroke=\"#fff\" stroke-width=\"3\">%s</g>%s", view->labels, view->labels);
    write_svg_colour_bar(out, view, colours);
    fputs("</svg>\n", out);
    tl_scope_close(ctx, scope);
}
