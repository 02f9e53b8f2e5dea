#include "plot/map_view.h"

#include "geo/kdtree.h"
#include "plot/chart.h"

#include <stdlib.h>

enum { WIDTH = 440, GRATICULE_INK = 45, COAST_INK = 190 };

typedef struct {
    bool is_stereographic; /* otherwise it is equirectangular, and has no use for the vectors */
    tl_vec middle, east, north;
    double left, top, pixel_size; /* in the plane of the projection */
    int height;                   /* pixels */
} projection;

static tl_vec place_of(const projection *p, int column, int row)
{
    double x = p->left + (column + 0.5) * p->pixel_size;
    double y = p->top - (row + 0.5) * p->pixel_size;
    if (!p->is_stereographic)
        return tl_unit(y, x);

    tl_vec place = tl_along((tl_vec){0}, (1 - x * x - y * y) / 2, p->middle);
    place = tl_along(place, x, p->east);
    return tl_normalise(tl_along(place, y, p->north));
}

/* The projection that just holds the region's points, each with half the spacing around it. */
static projection frame(const tl_part *region, double spacing)
{
    tl_vec sum = {0};
    for (size_t i = 0; i < region->count; i++)
        sum = tl_along(sum, 1, region->places[i]);
    bool is_compact = region->count > 0 && tl_length(sum) >= 0.6 * (double)region->count;
    if (!is_compact)
        return (projection){
            .left = -M_PI, .top = M_PI / 2, .pixel_size = 2 * M_PI / WIDTH, .height = WIDTH / 2};

    projection p = {.is_stereographic = true, .middle = tl_normalise(sum)};
    bool is_at_pole = fabs(p.middle.z) >= 0.9999;
    tl_vec up = is_at_pole ? (tl_vec){.x = -p.middle.z} : (tl_vec){.z = 1};
    p.east = tl_normalise(tl_cross(up, p.middle));
    p.north = tl_cross(p.middle, p.east);

    double left = 0, right = 0, bottom = 0, top = 0;
    for (const tl_vec *place = region->places; place < region->places + region->count; place++) {
        double scale = 1 / fmax(1 + tl_dot(*place, p.middle), 0.5);
        double x = scale * tl_dot(*place, p.east), y = scale * tl_dot(*place, p.north);
        left = fmin(left, x - spacing / 2);
        right = fmax(right, x + spacing / 2);
        bottom = fmin(bottom, y - spacing / 2);
        top = fmax(top, y + spacing / 2);
    }

    p.pixel_size = fmax(right - left, top - bottom) / WIDTH;
    p.height = (int)fmax((top - bottom) / p.pixel_size, 1);
    p.left = (left + right - WIDTH * p.pixel_size) / 2;
    p.top = top;
    return p;
}

/* The degrees between the lines of the graticule. */
static double graticule_step(const projection *p)
{
    /* Near its middle, the stereographic plane has half the scale of the sphere. */
    double span = TL_DEGREES(p->pixel_size * WIDTH) * (p->is_stereographic ? 2 : 1);
    if (span > 200)
        return 60;
    return span > 100 ? 30 : tl_chart_round_step(span / 6);
}

/* Between which lines of the graticule a pixel lies, counted from the equator and from Greenwich. */
typedef struct {
    long latitude, longitude;
} bands;

static bands bands_of(const projection *p, int column, int row, double step)
{
    tl_vec place = place_of(p, column, row);
    return (bands){.latitude = (long)floor(TL_DEGREES(asin(place.z)) / step),
                   .longitude = (long)floor(TL_DEGREES(atan2(place.y, place.x)) / step)};
}

static bool are_equal(bands a, bands b)
{
    return a.latitude == b.latitude && a.longitude == b.longitude;
}

/* The degrees of the line between two bands that touch. Their numbers jump at the date line. */
static double line_between(long one, long other, double step)
{
    return labs(one - other) > 1 ? 180 : (double)TL_MAX(one, other) * step;
}

/* Latitudes are labelled at the left edge and longitudes at the lower one, but not close to a corner. */
static void draw_graticule(tl_ctx *ctx, const projection *p, tl_map_view *view)
{
    double step = graticule_step(p);
    view->labels = "";
    for (int row = 0; row < view->height; row++) {
        for (int column = 0; column < view->width; column++) {
            bands here = bands_of(p, column, row, step);
            bands right = bands_of(p, column + 1, row, step), above = bands_of(p, column, row - 1, step);
            if (!are_equal(here, right) || !are_equal(here, above))
                view->ink[row * view->width + column] = GRATICULE_INK;

            bool at_left_edge = column == 0 && row >= 16 && row <= view->height - 20;
            if (at_left_edge && here.latitude != above.latitude) {
                double line = line_between(here.latitude, above.latitude, step);
                view->labels = tl_format(ctx, "%s<text x=\"%d\" y=\"%d\">%g°%c</text>", view->labels,
                                         column + 2, row - 3, fabs(line), line < 0 ? 'S' : 'N');
            }

            bool at_lower_edge = row == view->height - 1 && column >= 20 && column <= view->width - 20;
            if (at_lower_edge && here.longitude != right.longitude) {
                double line = line_between(here.longitude, right.longitude, step);
                view->labels = tl_format(ctx, "%s<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%g°%c</text>",
                                         view->labels, column + 2, row - 3, fabs(line), line < 0 ? 'W' : 'E');
            }
        }
    }
}

static bool is_coast(const tl_map_view *view, const float *land, int pixel, int neighbour)
{
    int32_t one = view->point[pixel], other = view->point[neighbour];
    return one >= 0 && other >= 0 && (land[one] > 0.5F) != (land[other] > 0.5F);
}

static void draw_coasts(tl_map_view *view, const float *land)
{
    for (int i = view->width + 1; i < view->width * view->height; i++) {
        bool has_left = i % view->width > 0;
        if ((has_left && is_coast(view, land, i, i - 1)) || is_coast(view, land, i, i - view->width))
            view->ink[i] = COAST_INK;
    }
}

/* Whether the place lies beyond an edge point by more than half of the way from its inner neighbour to it. */
static bool is_beyond(tl_vec place, tl_vec edge, tl_vec inner)
{
    tl_vec outward = tl_along(edge, -1, inner);
    return tl_dot(tl_along(place, -1, edge), outward) > tl_dot(outward, outward) / 2;
}

/* A point's cell reaches half way to the next point, and as far beyond the region's edge. */
static bool is_in_region(const tl_part *region, tl_neighbour nearest, tl_vec place, double spacing)
{
    size_t i = (size_t)nearest.index, columns = region->columns;
    if (columns == 0)
        return nearest.chord < spacing;

    const tl_vec *places = region->places;
    size_t row = i / columns, column = i % columns;
    if (region->rows > 1 && (row == 0 || row == region->rows - 1) &&
        is_beyond(place, places[i], places[row == 0 ? i + columns : i - columns]))
        return false;
    if (columns > 1 && (column == 0 || column == columns - 1))
        return !is_beyond(place, places[i], places[column == 0 ? i + 1 : i - 1]);
    return true;
}

tl_map_view tl_map_view_new(tl_ctx *ctx, const tl_cutout *grid, const float *land)
{
    const tl_part *region = &grid->parts[TL_REGION];
    bool is_regional = region->count > 0;
    const tl_part *part = is_regional ? region : &grid->parts[TL_GLOBE];
    double spacing = is_regional ? tl_cutout_spacing(ctx, region) : 0;
    projection p = frame(region, spacing);

    size_t pixels = (size_t)WIDTH * (size_t)p.height;
    tl_map_view view = {.width = WIDTH,
                        .height = p.height,
                        .point = TL_NEW(ctx, int32_t, pixels),
                        .ink = TL_NEW(ctx, uint8_t, pixels)};

    tl_scope scope = tl_scope_open(ctx);
    const tl_kdtree *tree = tl_kdtree_new(ctx, part->places, part->count);
    for (int i = 0; i < (int)pixels; i++) {
        tl_vec place = place_of(&p, i % WIDTH, i / WIDTH);
        tl_neighbour nearest;
        tl_kdtree_nearest(tree, place, 1, INFINITY, &nearest);
        bool is_shown = !is_regional || is_in_region(region, nearest, place, spacing);
        view.point[i] = is_shown ? nearest.index : -1;
    }
    tl_scope_close(ctx, scope);

    draw_graticule(ctx, &p, &view);
    if (land)
        draw_coasts(&view, land);
    return view;
}
