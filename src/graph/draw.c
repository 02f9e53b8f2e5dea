#include "graph/draw.h"

#include "base/seal.h"
#include "base/text.h"
#include "geo/kdtree.h"
#include "graph/statistics.h"

#include <cairo/cairo-svg.h>
#include <strings.h>

/* Pixels. */
enum { SIDE = 460, GAP = 16, CAPTION = 44, PANELS = 4, MAX_DOTS = 6000 };
enum { WIDTH = PANELS * (SIDE + GAP) + GAP };

#define COMMAND "tl-graph"

typedef struct {
    cairo_t *pen;
    const tl_graph *graph;
    const tl_kdtree *points;
    const bool *unfed;
    double *shortest;   /* [mesh node], its shortest edge */
    double least, most; /* of the weights above zero */
} painter;

/* An orthographic view. */
typedef struct {
    tl_vec centre, east, north;
    double scale; /* pixels in the Earth's radius */
} view;

static view view_of(tl_vec centre, double radius)
{
    double longitude = atan2(centre.y, centre.x);
    tl_vec east = {-sin(longitude), cos(longitude), 0};
    return (view){centre, east, tl_cross(centre, east), SIDE / 2.0 / fmin(fmax(radius, 1e-6), 1)};
}

/* False if the place cannot be seen. */
static bool project(const view *v, tl_vec place, double at[2])
{
    at[0] = SIDE / 2.0 + v->scale * tl_dot(place, v->east);
    at[1] = SIDE / 2.0 - v->scale * tl_dot(place, v->north);
    return tl_dot(place, v->centre) > 0 &&
           fmax(fabs(at[0] - SIDE / 2.0), fabs(at[1] - SIDE / 2.0)) < 0.6 * SIDE;
}

static uint32_t weight_colour(const painter *p, double weight)
{
    double t = p->most > p->least ? log(fmax(weight, p->least) / p->least) / log(p->most / p->least) : 0.5;
    return (uint32_t)(240 - 225 * t) << 16 | (uint32_t)(245 - 175 * t) << 8 | (uint32_t)(205 - 75 * t);
}

/* Gives each pixel the colour of its nearest point: by weight, or by whether it is regional. */
static void paint_cells(const painter *p, const view *v, bool weights)
{
    cairo_surface_t *image = cairo_image_surface_create(CAIRO_FORMAT_RGB24, SIDE, SIDE);
    unsigned char *rows = cairo_image_surface_get_data(image);
    for (int y = 0; rows && y < SIDE; y++) {
        for (int x = 0; x < SIDE; x++) {
            double east = (x + 0.5 - SIDE / 2.0) / v->scale, north = (SIDE / 2.0 - y - 0.5) / v->scale,
                   up = 1 - east * east - north * north;
            uint32_t colour = 0xffffff;
            tl_neighbour near;
            tl_vec place =
                tl_along(tl_along(tl_along((tl_vec){0}, sqrt(fmax(up, 0)), v->centre), east, v->east), north,
                         v->north);
            if (up >= 0 && tl_kdtree_nearest(p->points, place, 1, INFINITY, &near))
                colour = weights ? weight_colour(p, p->graph->weights[near.index])
                         : (size_t)near.index < p->graph->n_regional ? 0xffe9b8
                                                                     : 0xe6eff6;
            memcpy(rows + (ptrdiff_t)y * cairo_image_surface_get_stride(image) + (ptrdiff_t)4 * x, &colour,
                   sizeof colour);
        }
    }
    cairo_surface_mark_dirty(image);
    cairo_set_source_surface(p->pen, image, 0, 0);
    cairo_paint(p->pen);
    cairo_surface_destroy(image);
}

/* The finest edges that can be told apart. */
static void draw_edges(const painter *p, const view *v)
{
    const tl_edges *edges = &p->graph->edges[TL_PROCESSOR];
    const tl_vec *places = p->graph->mesh.places;
    for (size_t e = 0; e < edges->count; e++) {
        int32_t a = edges->source[e], b = edges->target[e];
        double length = tl_chord(places[a], places[b]), from[2], to[2];
        bool finest = length < 1.5 * fmax(p->shortest[a], p->shortest[b]);
        if (a < b && length * v->scale >= 5 && (finest || length * v->scale < 10) &&
            project(v, places[a], from) && project(v, places[b], to)) {
            cairo_move_to(p->pen, from[0], from[1]);
            cairo_line_to(p->pen, to[0], to[1]);
        }
    }
    cairo_set_source_rgb(p->pen, 0.15, 0.3, 0.5);
    cairo_set_line_width(p->pen, 0.5);
    cairo_stroke(p->pen);
}

/* The nodes whose flag is `wanted`, or all; none if there would be too many to see. */
static void draw_dots(const painter *p, const view *v, const tl_nodes *nodes, const bool *flags, bool wanted,
                      double size)
{
    size_t visible = 0;
    double at[2];
    for (size_t i = 0; i < nodes->count; i++)
        visible += project(v, nodes->places[i], at);
    for (size_t i = 0; visible <= MAX_DOTS && i < nodes->count; i++)
        if ((!flags || flags[i] == wanted) && project(v, nodes->places[i], at))
            cairo_rectangle(p->pen, at[0] - size / 2, at[1] - size / 2, size, size);
    cairo_fill(p->pen);
}

static void draw_panel(const painter *p, view v, bool weights, const char *title, const char *legend)
{
    const char *lines[] = {title, legend};
    for (int i = 0; i < 2; i++) {
        cairo_set_source_rgb(p->pen, 0.3 * i, 0.3 * i, 0.3 * i);
        cairo_set_font_size(p->pen, 15 - 3 * i);
        cairo_move_to(p->pen, 0, -26 + 17 * i);
        cairo_show_text(p->pen, lines[i]);
    }
    cairo_new_path(p->pen);
    cairo_save(p->pen);
    cairo_rectangle(p->pen, 0, 0, SIDE, SIDE);
    cairo_clip(p->pen);
    paint_cells(p, &v, weights);
    if (!weights) {
        draw_edges(p, &v);
        cairo_set_source_rgb(p->pen, 0.5, 0.5, 0.5);
        draw_dots(p, &v, &p->graph->points, p->unfed, false, 1.5);
        cairo_set_source_rgb(p->pen, 0.85, 0.1, 0.1);
        draw_dots(p, &v, &p->graph->points, p->unfed, true, 2.5);
        cairo_set_source_rgb(p->pen, 0.15, 0.3, 0.5);
        draw_dots(p, &v, &p->graph->mesh, NULL, true, 2.5);
    }
    cairo_restore(p->pen);
    cairo_translate(p->pen, SIDE + GAP, 0);
}

static painter painter_for(tl_ctx *ctx, cairo_t *pen, const tl_graph *graph)
{
    painter p = {pen,
                 graph,
                 tl_kdtree_new(ctx, graph->points.places, graph->points.count),
                 tl_unfed_points(ctx, graph),
                 TL_NEW(ctx, double, graph->mesh.count),
                 INFINITY,
                 0};
    const tl_edges *edges = &graph->edges[TL_PROCESSOR];
    for (size_t e = 0; e < edges->count; e++) {
        double length = tl_chord(graph->mesh.places[edges->source[e]], graph->mesh.places[edges->target[e]]),
               *shortest = &p.shortest[edges->target[e]];
        *shortest = *shortest > 0 ? fmin(*shortest, length) : length;
    }
    for (size_t i = 0; i < graph->points.count; i++) {
        p.least = graph->weights[i] > 0 ? fmin(p.least, graph->weights[i]) : p.least;
        p.most = fmax(p.most, graph->weights[i]);
    }
    return p;
}

static void draw_row(tl_ctx *ctx, cairo_t *pen, const tl_graph *graph)
{
    painter p = painter_for(ctx, pen, graph);
    const tl_vec *places = graph->points.places;
    tl_vec centre = graph->n_regional > 0 ? tl_along((tl_vec){0}, 1e-6, places[0]) : tl_unit(0.8, 0.2);
    for (size_t i = 0; i < graph->n_regional; i++)
        centre = tl_along(centre, 1, places[i]);
    centre = tl_normalise(centre);
    double radius = graph->n_regional > 0 ? 0 : 0.4;
    for (size_t i = 0; i < graph->n_regional; i++)
        radius = fmax(radius, tl_chord(centre, places[i]));
    /* A few hundred points around the first one, which is a corner of the region. */
    tl_vec corner = graph->n_regional > 0 ? places[0] : centre;
    tl_neighbour near[150];
    double close = near[tl_kdtree_nearest(p.points, corner, TL_COUNT(near), INFINITY, near) - 1].chord;
    draw_panel(&p, view_of(centre, 1), false, graph->domain ? graph->domain : "Globe",
               tl_format(ctx, "%zu points, %zu of them regional; %zu mesh nodes", graph->points.count,
                         graph->n_regional, graph->mesh.count));
    draw_panel(&p, view_of(centre, 1.15 * radius), false, graph->n_regional > 0 ? "Region" : "Closer",
               "yellow: regional data; blue: the mesh, down to edges of 5 pixels");
    draw_panel(&p, view_of(corner, close), false,
               tl_format(ctx, "%s, %.0f km across", graph->n_regional > 0 ? "A corner" : "Detail",
                         2 * fmin(close, 1) * TL_EARTH_KM),
               "grey: data points; red: those that feed no mesh node");
    draw_panel(&p, view_of(centre, 4 * radius), true, "Weight of a point in the loss",
               tl_format(ctx, "from %.2g (light) to %.2g (dark), on a logarithmic scale", p.least, p.most));
}

bool tl_is_picture(const char *path)
{
    return strchr(path, '.') &&
           (strcasecmp(tl_last_part(path), "png") == 0 || strcasecmp(tl_last_part(path), "svg") == 0);
}

static tl_seal_format format_of(const char *path)
{
    return strcasecmp(tl_last_part(path), "png") == 0 ? TL_SEAL_PNG : TL_SEAL_MARKUP;
}

/* The first release's pictures have no seal, and are known by their writer and their width. */
bool tl_is_graph_picture(tl_ctx *ctx, const char *path)
{
    tl_bytes file = tl_file_map(ctx, path);
    tl_seal_state seal = tl_seal_check(ctx, file, format_of(path), COMMAND);
    if (seal != TL_UNSEALED)
        return seal == TL_SEAL_INTACT;

    const char *svg = tl_format(ctx, "viewBox=\"0 0 %d ", WIDTH), *glyph = "<g id=\"glyph-0-0\"";
    return tl_seal_bare_png_width(file) == WIDTH || (memmem(file.data, file.size, svg, strlen(svg)) &&
                                                     memmem(file.data, file.size, glyph, strlen(glyph)));
}

static cairo_status_t write_bytes(void *stream, const unsigned char *bytes, unsigned count)
{
    return fwrite(bytes, 1, count, stream) == count ? CAIRO_STATUS_SUCCESS : CAIRO_STATUS_WRITE_ERROR;
}

void tl_graphs_draw(tl_ctx *ctx, const char *path, const tl_graph *graphs, size_t count)
{
    tl_draft *draft = tl_draft_open(ctx, path);
    if (!tl_ok(ctx))
        return;
    bool png = format_of(path) == TL_SEAL_PNG;
    int row = CAPTION + SIDE + GAP, height = (int)count * row;
    cairo_surface_t *surface =
        png ? cairo_image_surface_create(CAIRO_FORMAT_RGB24, WIDTH, height)
            : cairo_svg_surface_create_for_stream(write_bytes, draft->stream, WIDTH, height);
    cairo_t *pen = cairo_create(surface);
    cairo_set_source_rgb(pen, 1, 1, 1);
    cairo_paint(pen);
    for (size_t g = 0; g < count; g++) {
        tl_scope scope = tl_scope_open(ctx);
        cairo_identity_matrix(pen);
        cairo_translate(pen, GAP, CAPTION + (double)g * row);
        draw_row(ctx, pen, &graphs[g]);
        tl_scope_close(ctx, scope);
    }
    cairo_status_t status = cairo_status(pen);
    cairo_destroy(pen);
    if (png && !status)
        status = cairo_surface_write_to_png_stream(surface, write_bytes, draft->stream);
    cairo_surface_finish(surface);
    status = status ? status : cairo_surface_status(surface);
    cairo_surface_destroy(surface);

    tl_draft_flush(ctx, draft);
    tl_check(ctx, !status, "cannot draw %s: %s", path, cairo_status_to_string(status));
    tl_seal_add(ctx, draft, format_of(path), COMMAND);
    tl_draft_publish(ctx, draft);
}
