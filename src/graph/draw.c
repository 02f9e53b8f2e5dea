#include "graph/draw.h"

#include "base/seal.h"
#include "base/text.h"
#include "geo/kdtree.h"
#include "graph/statistics.h"
#include "plot/picture.h"

#include <strings.h>

#define COMMAND "tl-graph"

/* Pixels. */
enum { SIDE = 460, GAP = 16, CAPTION = 44, PANELS = 4 };
enum { WIDTH = PANELS * (SIDE + GAP) + GAP, ROW_HEIGHT = CAPTION + SIDE + GAP };
/* More nodes than these would hide each other, and are not drawn. */
enum { MOST_DOTS = 6000 };

typedef struct {
    cairo_t *pen;
    const tl_graph *graph;
    const tl_kdtree *points;
    const bool *unfed;                /* [point]: whether it feeds no mesh node */
    double *shortest_edge;            /* [mesh node] */
    double least_weight, most_weight; /* of the weights above zero */
    uint32_t *pixels;                 /* [SIDE, SIDE] */
} painter;

/* An orthographic view of the globe. */
typedef struct {
    tl_vec centre, east, north;
    double scale; /* pixels in the Earth's radius */
} view;

/* Where a place lies in a panel. */
typedef struct {
    double x, y;
    bool visible;
} spot;

/* `radius` is half of what the panel spans, in radii of the Earth. */
static view view_of(tl_vec centre, double radius)
{
    double longitude = atan2(centre.y, centre.x);
    tl_vec east = {.x = -sin(longitude), .y = cos(longitude)};
    return (view){.centre = centre,
                  .east = east,
                  .north = tl_cross(centre, east),
                  .scale = SIDE / 2.0 / fmin(fmax(radius, 1e-6), 1)};
}

static spot project(const view *v, tl_vec place)
{
    double east = v->scale * tl_dot(place, v->east), north = v->scale * tl_dot(place, v->north);
    bool is_in_front = tl_dot(place, v->centre) > 0;
    return (spot){.x = SIDE / 2.0 + east,
                  .y = SIDE / 2.0 - north,
                  .visible = is_in_front && fmax(fabs(east), fabs(north)) < 0.6 * SIDE};
}

/* The point that is nearest to the pixel, or -1 if the pixel lies beside the globe. */
static int32_t point_at(const painter *p, const view *v, int x, int y)
{
    double east = (x + 0.5 - SIDE / 2.0) / v->scale, north = (SIDE / 2.0 - y - 0.5) / v->scale;
    double up_squared = 1 - east * east - north * north;
    if (up_squared < 0)
        return -1;

    tl_vec place = tl_along((tl_vec){0}, sqrt(up_squared), v->centre);
    place = tl_along(tl_along(place, east, v->east), north, v->north);
    tl_neighbour nearest;
    size_t found = tl_kdtree_nearest(p->points, place, 1, INFINITY, &nearest);
    return found > 0 ? nearest.index : -1;
}

static uint32_t colour_of_weight(const painter *p, int32_t point)
{
    double least = p->least_weight, darkness = 0.5;
    if (p->most_weight > least)
        darkness = log(fmax(p->graph->weights[point], least) / least) / log(p->most_weight / least);
    return (uint32_t)(240 - 225 * darkness) << 16 | (uint32_t)(245 - 175 * darkness) << 8 |
           (uint32_t)(205 - 75 * darkness);
}

static uint32_t colour_of_dataset(const painter *p, int32_t point)
{
    return (size_t)point < p->graph->n_regional ? 0xffe9b8 : 0xe6eff6;
}

/* Gives each pixel the colour of its nearest point. */
static void paint_cells(const painter *p, const view *v,
                        uint32_t (*colour_of)(const painter *, int32_t point))
{
    for (int y = 0; y < SIDE; y++) {
        for (int x = 0; x < SIDE; x++) {
            int32_t point = point_at(p, v, x, y);
            p->pixels[y * SIDE + x] = point < 0 ? 0xffffff : colour_of(p, point);
        }
    }
    tl_picture_paint(p->pen, p->pixels, SIDE, SIDE, 0, 0);
}

/* Draws the finest edges of the processor that can be told apart, each in one direction. */
static void draw_edges(const painter *p, const view *v)
{
    const tl_edges *edges = &p->graph->edges[TL_PROCESSOR];
    const tl_vec *places = p->graph->mesh.places;
    for (size_t e = 0; e < edges->count; e++) {
        int32_t source = edges->source[e], target = edges->target[e];
        double length = tl_chord(places[source], places[target]), pixels = length * v->scale;
        bool is_finest = length < 1.5 * fmax(p->shortest_edge[source], p->shortest_edge[target]);
        bool is_legible = pixels >= 5 && (is_finest || pixels < 10);
        if (source >= target || !is_legible)
            continue;

        spot from = project(v, places[source]), to = project(v, places[target]);
        if (from.visible && to.visible) {
            cairo_move_to(p->pen, from.x, from.y);
            cairo_line_to(p->pen, to.x, to.y);
        }
    }
    cairo_set_source_rgb(p->pen, 0.15, 0.3, 0.5);
    cairo_set_line_width(p->pen, 0.5);
    cairo_stroke(p->pen);
}

typedef enum { FEEDING_POINTS, UNFED_POINTS, MESH_NODES } dots;

static void draw_dots(const painter *p, const view *v, dots which, double size)
{
    const tl_nodes *nodes = which == MESH_NODES ? &p->graph->mesh : &p->graph->points;
    size_t visible = 0;
    for (size_t i = 0; i < nodes->count; i++)
        visible += project(v, nodes->places[i]).visible;
    if (visible > MOST_DOTS)
        return;

    for (size_t i = 0; i < nodes->count; i++) {
        spot at = project(v, nodes->places[i]);
        bool is_wanted = which == MESH_NODES || p->unfed[i] == (which == UNFED_POINTS);
        if (at.visible && is_wanted)
            cairo_rectangle(p->pen, at.x - size / 2, at.y - size / 2, size, size);
    }
    cairo_fill(p->pen);
}

static void draw_mesh(const painter *p, const view *v)
{
    paint_cells(p, v, colour_of_dataset);
    draw_edges(p, v);

    cairo_set_source_rgb(p->pen, 0.5, 0.5, 0.5);
    draw_dots(p, v, FEEDING_POINTS, 1.5);
    cairo_set_source_rgb(p->pen, 0.85, 0.1, 0.1);
    draw_dots(p, v, UNFED_POINTS, 2.5);
    cairo_set_source_rgb(p->pen, 0.15, 0.3, 0.5);
    draw_dots(p, v, MESH_NODES, 2.5);
}

static void draw_weights(const painter *p, const view *v)
{
    paint_cells(p, v, colour_of_weight);
}

typedef struct {
    const char *title, *legend;
    view view;
    void (*draw)(const painter *p, const view *v);
} panel;

static void draw_caption(cairo_t *pen, const char *text, double y, double size, double grey)
{
    cairo_set_source_rgb(pen, grey, grey, grey);
    cairo_set_font_size(pen, size);
    cairo_move_to(pen, 0, y);
    cairo_show_text(pen, text);
    cairo_new_path(pen);
}

/* The pen's origin is the panel's upper left corner. */
static void draw_panel(const painter *p, const panel *shown)
{
    draw_caption(p->pen, shown->title, -26, 15, 0);
    draw_caption(p->pen, shown->legend, -9, 12, 0.3);

    cairo_save(p->pen);
    cairo_rectangle(p->pen, 0, 0, SIDE, SIDE);
    cairo_clip(p->pen);
    shown->draw(p, &shown->view);
    cairo_restore(p->pen);
}

static painter painter_new(tl_ctx *ctx, cairo_t *pen, const tl_graph *graph)
{
    painter p = {.pen = pen,
                 .graph = graph,
                 .points = tl_kdtree_new(ctx, graph->points.places, graph->points.count),
                 .unfed = tl_graph_unfed_points(ctx, graph),
                 .shortest_edge = TL_NEW(ctx, double, graph->mesh.count),
                 .least_weight = INFINITY,
                 .pixels = TL_NEW(ctx, uint32_t, (size_t)SIDE * SIDE)};

    const tl_edges *edges = &graph->edges[TL_PROCESSOR];
    for (size_t e = 0; e < edges->count; e++) {
        double length = tl_chord(graph->mesh.places[edges->source[e]], graph->mesh.places[edges->target[e]]);
        double *shortest = &p.shortest_edge[edges->target[e]];
        *shortest = *shortest > 0 ? fmin(*shortest, length) : length;
    }

    for (size_t i = 0; i < graph->points.count; i++) {
        if (graph->weights[i] > 0)
            p.least_weight = fmin(p.least_weight, graph->weights[i]);
        p.most_weight = fmax(p.most_weight, graph->weights[i]);
    }
    return p;
}

/* What the panels look at. */
typedef struct {
    tl_vec centre, corner;
    double radius; /* the chord from the centre to the farthest point */
} focus;

/* The region, whose first point is one of its corners. A graph without a region is shown around the Alps. */
static focus focus_of(const tl_graph *graph)
{
    if (graph->n_regional == 0)
        return (focus){.centre = tl_unit(0.8, 0.2), .corner = tl_unit(0.8, 0.2), .radius = 0.4};

    /* The small first term gives a direction even to points whose sum is zero. */
    const tl_vec *places = graph->points.places;
    tl_vec sum = tl_along((tl_vec){0}, 1e-6, places[0]);
    for (size_t i = 0; i < graph->n_regional; i++)
        sum = tl_along(sum, 1, places[i]);

    focus f = {.centre = tl_normalise(sum), .corner = places[0]};
    for (size_t i = 0; i < graph->n_regional; i++)
        f.radius = fmax(f.radius, tl_chord(f.centre, places[i]));
    return f;
}

static void draw_row(tl_ctx *ctx, cairo_t *pen, const tl_graph *graph)
{
    painter p = painter_new(ctx, pen, graph);
    focus f = focus_of(graph);
    bool is_regional = graph->n_regional > 0;

    /* The detail shows a few hundred points around the corner. */
    tl_neighbour nearest[150];
    size_t found = tl_kdtree_nearest(p.points, f.corner, TL_COUNT(nearest), INFINITY, nearest);
    double detail = nearest[found - 1].chord;

    const panel panels[PANELS] = {
        {.title = graph->domain ? graph->domain : "Globe",
         .legend = tl_format(ctx, "%zu points, %zu of them regional; %zu mesh nodes", graph->points.count,
                             graph->n_regional, graph->mesh.count),
         .view = view_of(f.centre, 1),
         .draw = draw_mesh},
        {.title = is_regional ? "Region" : "Closer",
         .legend = "yellow: regional data; blue: the mesh, down to edges of 5 pixels",
         .view = view_of(f.centre, 1.15 * f.radius),
         .draw = draw_mesh},
        {.title = tl_format(ctx, "%s, %.0f km across", is_regional ? "A corner" : "Detail",
                            2 * fmin(detail, 1) * TL_EARTH_KM),
         .legend = "grey: data points; red: those that feed no mesh node",
         .view = view_of(f.corner, detail),
         .draw = draw_mesh},
        {.title = "Weight of a point in the loss",
         .legend = tl_format(ctx, "from %.2g (light) to %.2g (dark), on a logarithmic scale", p.least_weight,
                             p.most_weight),
         .view = view_of(f.centre, 4 * f.radius),
         .draw = draw_weights}};
    for (int i = 0; i < PANELS; i++) {
        draw_panel(&p, &panels[i]);
        cairo_translate(pen, SIDE + GAP, 0);
    }
}

bool tl_draw_accepts_path(const char *path)
{
    return tl_has_ending(path, "png") || tl_has_ending(path, "svg");
}

bool tl_draw_is_own_picture(tl_ctx *ctx, const char *path)
{
    tl_bytes file = tl_file_map(ctx, path);
    tl_seal_state seal =
        tl_seal_check(ctx, file, tl_has_ending(path, "png") ? TL_SEAL_PNG : TL_SEAL_MARKUP, COMMAND);
    if (seal != TL_UNSEALED)
        return seal == TL_SEAL_INTACT;

    /* The first release's pictures have no seal. They are known by their width and by cairo's marks. */
    const char *view_box = tl_format(ctx, "viewBox=\"0 0 %d ", WIDTH), *glyph = "<g id=\"glyph-0-0\"";
    bool is_own_svg = memmem(file.data, file.size, view_box, strlen(view_box)) &&
                      memmem(file.data, file.size, glyph, strlen(glyph));
    return is_own_svg || tl_seal_bare_png_width(file) == WIDTH;
}

void tl_draw_graphs(tl_ctx *ctx, const char *path, const tl_graph *graphs, size_t count)
{
    tl_draft *draft = tl_draft_open(ctx, path);
    if (!tl_ok(ctx))
        return;
    int height = (int)count * ROW_HEIGHT;
    tl_picture picture = tl_has_ending(path, "png") ? tl_picture_new(ctx, WIDTH, height)
                                                    : tl_picture_new_svg(ctx, draft, WIDTH, height);

    for (size_t g = 0; g < count; g++) {
        tl_scope scope = tl_scope_open(ctx);
        cairo_identity_matrix(picture.pen);
        cairo_translate(picture.pen, GAP, CAPTION + (double)g * ROW_HEIGHT);
        draw_row(ctx, picture.pen, &graphs[g]);
        tl_scope_close(ctx, scope);
    }
    tl_picture_publish(ctx, picture, draft, COMMAND);
}
