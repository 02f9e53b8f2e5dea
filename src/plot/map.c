#include "plot/map.h"

#include "base/quantile.h"
#include "geo/kdtree.h"
#include "plot/chart.h"

#include <cairo/cairo.h>
#include <openssl/evp.h>
#include <stdlib.h>

enum { SIDE = 440, STOPS = 7 };

/* Stereographic, or equirectangular if there is no middle. */
typedef struct {
    tl_vec middle, east, north;
    double left, top, size; /* of a pixel */
} projection;

static tl_vec place_of(const projection *p, int column, int row)
{
    double x = p->left + (column + 0.5) * p->size, y = p->top - (row + 0.5) * p->size;
    if (tl_length(p->middle) == 0)
        return tl_unit(y, x);
    return tl_normalise(tl_along(
        tl_along(tl_along((tl_vec){0}, (1 - x * x - y * y) / 2, p->middle), x, p->east), y, p->north));
}

static projection frame(const tl_part *region, double spacing, tl_map_view *view)
{
    projection p = {0};
    for (size_t i = 0; i < region->count; i++)
        p.middle = tl_along(p.middle, 1, region->places[i]);
    if (tl_length(p.middle) < 0.6 * (double)region->count || region->count == 0) {
        view->width = SIDE;
        view->height = SIDE / 2;
        return (projection){.left = -M_PI, .top = M_PI / 2, .size = 2 * M_PI / SIDE};
    }
    p.middle = tl_normalise(p.middle);
    p.east = tl_normalise(
        tl_cross(fabs(p.middle.z) < 0.9999 ? (tl_vec){0, 0, 1} : (tl_vec){-p.middle.z, 0, 0}, p.middle));
    p.north = tl_cross(p.middle, p.east);
    double left = 0, right = 0, bottom = 0, top = 0;
    for (const tl_vec *place = region->places; place < region->places + region->count; place++) {
        double scale = 1 / fmax(1 + tl_dot(*place, p.middle), 0.5);
        left = fmin(left, scale * tl_dot(*place, p.east) - spacing / 2);
        right = fmax(right, scale * tl_dot(*place, p.east) + spacing / 2);
        bottom = fmin(bottom, scale * tl_dot(*place, p.north) - spacing / 2);
        top = fmax(top, scale * tl_dot(*place, p.north) + spacing / 2);
    }
    p.size = fmax(right - left, top - bottom) / SIDE;
    view->width = SIDE;
    view->height = (int)fmax((top - bottom) / p.size, 1);
    p.left = (left + right - SIDE * p.size) / 2;
    p.top = top;
    return p;
}

/* The band of latitude, or of longitude, that a pixel lies in. */
static long band_of(const projection *p, int column, int row, bool of_longitude, double degrees)
{
    tl_vec place = place_of(p, column, row);
    return (long)floor(TL_DEGREES(of_longitude ? atan2(place.y, place.x) : asin(place.z)) / degrees);
}

/* Labelled where a line crosses the left or the lower edge. */
static void draw_graticule(tl_ctx *ctx, const projection *p, tl_map_view *view)
{
    double span = TL_DEGREES(p->size * SIDE) * (tl_length(p->middle) > 0 ? 2 : 1),
           degrees = span > 200   ? 60
                     : span > 100 ? 30
                                  : tl_round_step(span / 6);
    view->labels = "";
    for (int row = 0; row < view->height; row++) {
        for (int column = 0; column < view->width; column++) {
            for (int axis = 0; axis < 2; axis++) {
                long here = band_of(p, column, row, axis, degrees),
                     right = band_of(p, column + 1, row, axis, degrees),
                     above = band_of(p, column, row - 1, axis, degrees), next = axis ? right : above;
                if (here != right || here != above)
                    view->ink[row * view->width + column] = 45;
                if (here == next || (axis ? row != view->height - 1 || column < 20 || column > SIDE - 20
                                          : column != 0 || row < 16 || row > view->height - 20))
                    continue;
                double line = labs(here - next) > 1 ? 180 : (double)TL_MAX(here, next) * degrees;
                view->labels = tl_format(ctx, "%s<text x=\"%d\" y=\"%d\"%s>%g°%c</text>", view->labels,
                                         column + 2, row - 3, axis ? " text-anchor=\"middle\"" : "",
                                         fabs(line), (axis ? "EW" : "NS")[line < 0]);
            }
        }
    }
}

static void draw_coasts(tl_map_view *view, const float *land)
{
    for (int i = view->width + 1; land && i < view->width * view->height; i++) {
        const int32_t here = view->point[i],
                      others[] = {i % view->width ? view->point[i - 1] : -1, view->point[i - view->width]};
        for (size_t o = 0; o < TL_COUNT(others); o++)
            if (here >= 0 && others[o] >= 0 && (land[here] > 0.5F) != (land[others[o]] > 0.5F))
                view->ink[i] = 190;
    }
}

/* A point's cell reaches half way to the next one, on every side. */
static bool is_in_cell(const tl_part *region, tl_neighbour near, tl_vec place, double spacing)
{
    size_t i = (size_t)near.index, width = region->columns;
    if (!width)
        return near.chord < spacing;
    size_t inner[] = {i < width                    ? i + width
                      : i >= region->count - width ? i - width
                                                   : i,
                      i % width == 0           ? i + 1
                      : i % width == width - 1 ? i - 1
                                               : i};
    bool inside = true;
    for (size_t n = 0; n < TL_COUNT(inner); n++) {
        tl_vec outward = tl_along(region->places[i], -1, region->places[inner[n]]);
        inside &= tl_dot(tl_along(place, -1, region->places[i]), outward) <= tl_dot(outward, outward) / 2;
    }
    return inside;
}

tl_map_view tl_map_view_new(tl_ctx *ctx, const tl_cutout *grid, const float *land)
{
    bool regional = grid->parts[TL_REGION].count > 0;
    const tl_part *part = &grid->parts[regional ? TL_REGION : TL_GLOBE];
    double spacing = regional ? tl_spacing(ctx, part) : 0;
    tl_map_view view = {0};
    projection p = frame(&grid->parts[TL_REGION], spacing, &view);
    view.point = TL_NEW(ctx, int32_t, (size_t)view.width * (size_t)view.height);
    view.ink = TL_NEW(ctx, uint8_t, (size_t)view.width * (size_t)view.height);
    tl_scope scope = tl_scope_open(ctx);
    const tl_kdtree *tree = tl_kdtree_new(ctx, part->places, part->count);
    for (int i = 0; i < view.width * view.height; i++) {
        tl_vec place = place_of(&p, i % view.width, i / view.width);
        tl_neighbour near;
        tl_kdtree_nearest(tree, place, 1, INFINITY, &near);
        view.point[i] = !regional || is_in_cell(part, near, place, spacing) ? near.index : -1;
    }
    tl_scope_close(ctx, scope);
    draw_graticule(ctx, &p, &view);
    draw_coasts(&view, land);
    return view;
}

void tl_colours_cover(tl_ctx *ctx, tl_colours *colours, const tl_map_view *view, const float *field)
{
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
    }
    if (count > 0 && colours->palette != TL_PLAIN_COLOURS) {
        colours->high = fmax(colours->high, -colours->low);
        colours->low = colours->palette == TL_SIGNED_COLOURS ? -colours->high : 0;
    }
    tl_scope_close(ctx, scope);
}

static const uint32_t palettes[][STOPS] = {
    [TL_PLAIN_COLOURS] = {0x3b2a7a, 0x35589c, 0x2b84a0, 0x2fa98f, 0x72c668, 0xc3d945, 0xfbe94f},
    [TL_SIGNED_COLOURS] = {0x1d4f91, 0x4d8fc4, 0xadd0e6, 0xf8f8f6, 0xf6c2a4, 0xd96a4b, 0x961c22},
    [TL_AMOUNT_COLOURS] = {0xfbfbf6, 0xc9e8c2, 0x7fcbbb, 0x3f9fc4, 0x2a64ad, 0x4a3190, 0x6b0f5c}};

static uint32_t colour_of(tl_colours colours, float value, int ink)
{
    double at = fmin(fmax((value - colours.low) / (colours.high - colours.low), 0), 1) * (STOPS - 1);
    /* Steps show gradients as contours do, and compress well. */
    at = colours.high > colours.low             ? round(at * 4) / 4
         : colours.palette == TL_AMOUNT_COLOURS ? 0
                                                : (STOPS - 1) / 2.0;
    int stop = TL_MIN((int)at, STOPS - 2);
    uint32_t colour = 0xff000000;
    for (int shift = 0; shift < 24; shift += 8) {
        double one = palettes[colours.palette][stop] >> shift & 255,
               other = palettes[colours.palette][stop + 1] >> shift & 255;
        colour |= (uint32_t)((isnan(value) ? 200 : one + (at - stop) * (other - one)) * (255 - ink) / 255)
                  << shift;
    }
    return colour;
}

static cairo_status_t encode(void *png, const unsigned char *bytes, unsigned length)
{
    return fwrite(bytes, 1, length, png) == length ? CAIRO_STATUS_SUCCESS : CAIRO_STATUS_WRITE_ERROR;
}

static const char *picture(tl_ctx *ctx, const tl_map_view *view, const float *field, tl_colours colours)
{
    uint32_t *pixels = TL_NEW(ctx, uint32_t, (size_t)view->width * (size_t)view->height);
    for (int i = 0; i < view->width * view->height; i++)
        pixels[i] = view->point[i] >= 0 ? colour_of(colours, field[view->point[i]], view->ink[i])
                                        : (uint32_t)view->ink[i] << 24;
    char *bytes = NULL;
    size_t size = 0;
    FILE *png = open_memstream(&bytes, &size);
    cairo_surface_t *surface = cairo_image_surface_create_for_data(
        (unsigned char *)pixels, CAIRO_FORMAT_ARGB32, view->width, view->height, 4 * view->width);
    bool drawn = png && cairo_surface_write_to_png_stream(surface, encode, png) == CAIRO_STATUS_SUCCESS;
    cairo_surface_destroy(surface);
    drawn = png && fclose(png) == 0 && drawn;
    tl_check(ctx, drawn, "cannot draw a map");
    char *text = TL_NEW(ctx, char, size / 3 * 4 + 5);
    EVP_EncodeBlock((unsigned char *)text, tl_own(ctx, bytes, free), (int)size);
    return text;
}

void tl_map_write(tl_ctx *ctx, FILE *out, const tl_map_view *view, const float *field, tl_colours colours,
                  const char *title)
{
    if (!(colours.low <= colours.high))
        return;
    tl_scope scope = tl_scope_open(ctx);
    title = tl_html(ctx, title);
    fprintf(out,
            "<figure class=\"map\"><figcaption>%s</figcaption><svg viewBox=\"0 0 %d %d\" role=\"img\" "
            "aria-label=\"%s\">"
            "<image width=\"%d\" height=\"%d\" href=\"data:image/png;base64,%s\"/>%s</svg><div class=\"bar\" "
            "style=\"background:linear-gradient(90deg",
            title, view->width, view->height, title, view->width, view->height,
            picture(ctx, view, field, colours), view->labels);
    for (int stop = 0; stop < STOPS; stop++)
        fprintf(out, ",#%06x", palettes[colours.palette][stop]);
    fputs(")\"></div><div class=\"ends\">", out);
    double range = colours.high - colours.low;
    for (int i = 0; i < 3; i++)
        fprintf(out, "<span>%.*f</span>", (int)fmin(fmax(2 - floor(log10(range > 0 ? range : 1)), 0), 12),
                colours.low + i * range / 2);
    fputs("</div></figure>\n", out);
    tl_scope_close(ctx, scope);
}
