#include "plot/map_view.h"

#include "base/text.h"
#include "geo/kdtree.h"
#include "plot/chart.h"
#include "plot/coasts.h"
#include "plot/picture.h"

#include <stdlib.h>

enum { WIDTH = 440, GRATICULE_INK = 45, COAST_INK = 190 };

static tl_vec place_of(const tl_map_projection *p, int column, int row)
{
    double x = p->left + (column + 0.5) * p->pixel_size;
    double y = p->top - (row + 0.5) * p->pixel_size;
    if (!p->is_stereographic)
        return tl_unit(y, x);

    tl_vec place = tl_along((tl_vec){0}, (1 - x * x - y * y) / 2, p->middle);
    place = tl_along(place, x, p->east);
    return tl_normalise(tl_along(place, y, p->north));
}

/* Where the place lies in the plane of a stereographic projection. The far side of the globe is drawn in. */
static tl_map_position in_plane(const tl_map_projection *p, tl_vec place)
{
    double scale = 1 / fmax(1 + tl_dot(place, p->middle), 0.5);
    return (tl_map_position){.x = scale * tl_dot(place, p->east), .y = scale * tl_dot(place, p->north)};
}

tl_map_position tl_map_view_project(const tl_map_view *view, tl_vec place)
{
    const tl_map_projection *p = &view->projection;
    tl_map_position at = p->is_stereographic
                             ? in_plane(p, place)
                             : (tl_map_position){.x = atan2(place.y, place.x), .y = asin(place.z)};
    return (tl_map_position){.x = (at.x - p->left) / p->pixel_size, .y = (p->top - at.y) / p->pixel_size};
}

/* The projection that just holds the places, each with half the spacing around it. */
static tl_map_projection frame(const tl_vec *places, size_t count, double spacing)
{
    tl_vec sum = {0};
    for (size_t i = 0; i < count; i++)
        sum = tl_along(sum, 1, places[i]);
    bool is_compact = count > 0 && tl_length(sum) >= 0.6 * (double)count;
    if (!is_compact)
        return (tl_map_projection){
            .left = -M_PI, .top = M_PI / 2, .pixel_size = 2 * M_PI / WIDTH, .height = WIDTH / 2};

    tl_map_projection p = {.is_stereographic = true, .middle = tl_normalise(sum)};
    bool is_at_pole = fabs(p.middle.z) >= 0.9999;
    tl_vec up = is_at_pole ? (tl_vec){.x = -p.middle.z} : (tl_vec){.z = 1};
    p.east = tl_normalise(tl_cross(up, p.middle));
    p.north = tl_cross(p.middle, p.east);

    double left = 0, right = 0, bottom = 0, top = 0;
    for (size_t i = 0; i < count; i++) {
        tl_map_position at = in_plane(&p, places[i]);
        left = fmin(left, at.x - spacing / 2);
        right = fmax(right, at.x + spacing / 2);
        bottom = fmin(bottom, at.y - spacing / 2);
        top = fmax(top, at.y + spacing / 2);
    }

    p.pixel_size = fmax(right - left, top - bottom) / WIDTH;
    p.height = (int)fmax((top - bottom) / p.pixel_size, 1);
    p.left = (left + right - WIDTH * p.pixel_size) / 2;
    p.top = top;
    return p;
}

/* The radians across a pixel in the middle. There, the stereographic plane has half the scale of the sphere.
 */
static double pixel_arc(const tl_map_projection *p)
{
    return p->pixel_size * (p->is_stereographic ? 2 : 1);
}

/* The degrees between the lines of the graticule. */
static double graticule_step(const tl_map_projection *p)
{
    double span = TL_DEGREES(pixel_arc(p) * WIDTH);
    if (span > 200)
        return 60;
    return span > 100 ? 30 : tl_chart_round_step(span / 6);
}

/* Between which lines of the graticule a pixel lies, counted from the equator and from Greenwich. */
typedef struct {
    long latitude, longitude;
} bands;

static bands bands_of(const tl_map_projection *p, int column, int row, double step)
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
static void draw_graticule(tl_ctx *ctx, tl_map_view *view)
{
    const tl_map_projection *p = &view->projection;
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

static void draw_coasts_of_mask(tl_map_view *view, const float *land)
{
    view->coasts = TL_COASTS_OF_MASK;
    for (int i = view->width + 1; i < view->width * view->height; i++) {
        bool has_left = i % view->width > 0;
        if ((has_left && is_coast(view, land, i, i - 1)) || is_coast(view, land, i, i - view->width))
            view->ink[i] = COAST_INK;
    }
}

typedef struct {
    const tl_map_view *view;
    cairo_t *pen;
} shore_drawing;

static void draw_shore(const tl_vec *places, size_t count, void *payload)
{
    const shore_drawing *drawing = payload;
    tl_map_position last = {.x = INFINITY};
    for (size_t i = 0; i < count; i++) {
        /* A point on the date line may come to lie at either edge of the globe's map. */
        tl_map_position at = tl_map_view_project(drawing->view, places[i]);
        if (!drawing->view->projection.is_stereographic && fabs(at.x - last.x) > WIDTH / 2.0)
            cairo_new_sub_path(drawing->pen);
        cairo_line_to(drawing->pen, at.x, at.y);
        last = at;
    }
    cairo_stroke(drawing->pen);
}

static void draw_coasts_of_earth(tl_ctx *ctx, tl_map_view *view)
{
    const tl_map_projection *p = &view->projection;
    tl_scope scope = tl_scope_open(ctx);
    size_t n_pixels = (size_t)view->width * (size_t)view->height;
    uint32_t *pixels = TL_NEW(ctx, uint32_t, n_pixels);
    tl_picture picture = tl_picture_of_pixels(ctx, pixels, view->width, view->height);
    cairo_set_line_width(picture.pen, 1);
    cairo_set_line_join(picture.pen, CAIRO_LINE_JOIN_BEVEL);

    shore_drawing drawing = {.view = view, .pen = picture.pen};
    const tl_coast_request request = {.middle = place_of(p, view->width / 2, view->height / 2),
                                      .radius = pixel_arc(p) * WIDTH,
                                      .pixel_km = pixel_arc(p) * TL_EARTH_KM,
                                      .draw = draw_shore,
                                      .payload = &drawing};
    if (tl_coasts_trace(ctx, &request)) {
        view->coasts = TL_COASTS_OF_GSHHG;
        cairo_surface_flush(picture.surface);
        /* Four shades of a line's edge look smooth, and compress well. */
        for (size_t i = 0; i < n_pixels; i++)
            view->ink[i] = (uint8_t)TL_MAX(view->ink[i], (pixels[i] >> 30) * COAST_INK / 3);
    }
    tl_scope_close(ctx, scope);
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

/* A view with the graticule, in which no pixel shows a point yet. */
static tl_map_view empty_view(tl_ctx *ctx, tl_map_projection projection)
{
    size_t pixels = (size_t)WIDTH * (size_t)projection.height;
    tl_map_view view = {.width = WIDTH,
                        .height = projection.height,
                        .projection = projection,
                        .point = TL_NEW(ctx, int32_t, pixels),
                        .ink = TL_NEW(ctx, uint8_t, pixels)};
    for (size_t i = 0; i < pixels; i++)
        view.point[i] = -1;
    draw_graticule(ctx, &view);
    return view;
}

tl_map_view tl_map_view_new(tl_ctx *ctx, const tl_cutout *grid, const float *land)
{
    const tl_part *region = &grid->parts[TL_REGION];
    bool is_regional = region->count > 0;
    const tl_part *part = is_regional ? region : &grid->parts[TL_GLOBE];
    double spacing = is_regional ? tl_cutout_spacing(ctx, region) : 0;
    tl_map_view view = empty_view(ctx, frame(region->places, region->count, spacing));

    tl_scope scope = tl_scope_open(ctx);
    const tl_kdtree *tree = tl_kdtree_new(ctx, part->places, part->count);
    for (int i = 0; i < view.width * view.height; i++) {
        tl_vec place = place_of(&view.projection, i % WIDTH, i / WIDTH);
        tl_neighbour nearest;
        tl_kdtree_nearest(tree, place, 1, INFINITY, &nearest);
        if (!is_regional || is_in_region(region, nearest, place, spacing))
            view.point[i] = nearest.index;
    }
    tl_scope_close(ctx, scope);

    if (!tl_after(tl_json_string(part->dataset->attributes, "description", ""), TL_SIMULATED_PLANET))
        draw_coasts_of_earth(ctx, &view);
    if (view.coasts == TL_NO_COASTS && land)
        draw_coasts_of_mask(&view, land);
    return view;
}

tl_map_view tl_map_view_of_places(tl_ctx *ctx, const tl_vec *places, size_t count)
{
    /* The margin is a tenth of the places' extent, and at least that of a map of some 100 km. */
    double extent = frame(places, count, 0.01).pixel_size * WIDTH;
    tl_map_view view = empty_view(ctx, frame(places, count, fmax(extent / 5, 0.01)));
    draw_coasts_of_earth(ctx, &view);
    return view;
}

const char *tl_map_view_credit(const tl_map_view *view)
{
    static const char *const credits[] = {
        [TL_NO_COASTS] = "",
        [TL_COASTS_OF_MASK] = " Coasts are those of the data's land-sea mask.",
        [TL_COASTS_OF_GSHHG] = " Coasts are from GSHHG (Wessel and Smith, 1996)."};
    return credits[view->coasts];
}

tl_map_points tl_map_view_narrow(tl_ctx *ctx, tl_map_view *view)
{
    size_t pixels = (size_t)view->width * (size_t)view->height;
    int32_t last_point = -1;
    for (size_t i = 0; i < pixels; i++)
        last_point = TL_MAX(last_point, view->point[i]);

    tl_map_points shown = {.points = TL_NEW(ctx, int32_t, pixels)};
    tl_scope scope = tl_scope_open(ctx);
    int32_t *number_of = TL_NEW(ctx, int32_t, (size_t)(last_point + 1)); /* from 1 on; 0 if it has none yet */
    for (size_t i = 0; i < pixels; i++) {
        int32_t point = view->point[i];
        if (point < 0)
            continue;
        if (number_of[point] == 0) {
            shown.points[shown.count++] = point;
            number_of[point] = (int32_t)shown.count;
        }
        view->point[i] = number_of[point] - 1;
    }
    tl_scope_close(ctx, scope);
    return shown;
}
