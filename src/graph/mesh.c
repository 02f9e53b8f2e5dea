#include "graph/mesh.h"

#include "geo/kdtree.h"

#include <stdlib.h>

typedef struct {
    int32_t corner[3]; /* anticlockwise, so the two faces of an edge run along it in opposite ways */
} face;

typedef struct {
    tl_vec place;
    bool kept;
} vertex;

typedef struct {
    int32_t source, target;
} link;

/* The edges from a vertex to later ones that have been halved. A vertex has at most six edges in one level.
 */
typedef struct {
    int32_t count, other[6], middle[6];
} halved;

typedef struct {
    vertex *vertices;
    face *faces; /* of the current level */
    link *links;
    size_t n_vertices, n_faces, n_links, vertex_room, link_room;
    const tl_kdtree *region;
    double margin; /* a chord */
} builder;

static int32_t add_vertex(builder *b, tl_vec direction, bool everywhere)
{
    tl_vec place = tl_normalise(direction);
    tl_neighbour nearest;
    b->vertices = tl_grow(b->vertices, &b->vertex_room, b->n_vertices + 1, sizeof(vertex));
    b->vertices[b->n_vertices] =
        (vertex){place, everywhere || tl_kdtree_nearest(b->region, place, 1, b->margin, &nearest) > 0};
    return (int32_t)b->n_vertices++;
}

static void add_icosahedron(builder *b)
{
    const double golden = (1 + sqrt(5)) / 2;
    for (int i = 0; i < 12; i++) {
        double at[3] = {0};
        at[i / 4] = i & 1 ? 1 : -1;
        at[(i / 4 + 1) % 3] = i & 2 ? golden : -golden;
        add_vertex(b, (tl_vec){at[0], at[1], at[2]}, true);
    }
    b->faces = tl_calloc(20, sizeof(face));
    for (int n = 0; n < 12 * 12 * 12; n++) {
        int32_t i = n / 144, j = n / 12 % 12, k = n % 12;
        tl_vec p = b->vertices[i].place, q = b->vertices[j].place, r = b->vertices[k].place;
        bool adjacent = tl_dot(p, q) > 0 && tl_dot(q, r) > 0 && tl_dot(r, p) > 0;
        if (i < j && i < k && adjacent && tl_dot(p, tl_cross(q, r)) > 0.1)
            b->faces[b->n_faces++] = (face){{i, j, k}};
    }
}

static int32_t middle_of(builder *b, halved *known, int32_t one, int32_t other, bool everywhere)
{
    halved *list = &known[TL_MIN(one, other)];
    for (int i = 0; i < list->count; i++)
        if (list->other[i] == TL_MAX(one, other))
            return list->middle[i];
    list->other[list->count] = TL_MAX(one, other);
    return list->middle[list->count++] =
               add_vertex(b, tl_along(b->vertices[one].place, 1, b->vertices[other].place), everywhere);
}

/* Whether any place in the face can be within the margin. */
static bool near_region(const builder *b, face f)
{
    tl_vec p = b->vertices[f.corner[0]].place, q = b->vertices[f.corner[1]].place,
           r = b->vertices[f.corner[2]].place;
    tl_neighbour nearest;
    return tl_kdtree_nearest(b->region, p, 1, b->margin + 1.001 * fmax(tl_chord(p, q), tl_chord(p, r)),
                             &nearest) > 0;
}

static void subdivide(builder *b, bool everywhere)
{
    halved *known = tl_calloc(b->n_vertices, sizeof(halved));
    face *finer = tl_calloc(4 * b->n_faces, sizeof(face));
    size_t count = 0;
    for (const face *f = b->faces; f < b->faces + b->n_faces; f++) {
        if (!everywhere && !near_region(b, *f))
            continue;
        face inner;
        for (int c = 0; c < 3; c++)
            inner.corner[c] = middle_of(b, known, f->corner[c], f->corner[(c + 1) % 3], everywhere);
        for (int c = 0; c < 3; c++)
            finer[count++] = (face){{f->corner[c], inner.corner[c], inner.corner[(c + 2) % 3]}};
        finer[count++] = inner;
    }
    free(known);
    free(b->faces);
    b->faces = finer;
    b->n_faces = count;
}

static void add_links(builder *b)
{
    b->links = tl_grow(b->links, &b->link_room, b->n_links + 3 * b->n_faces, sizeof(link));
    for (const face *f = b->faces; f < b->faces + b->n_faces; f++) {
        for (int c = 0; c < 3; c++) {
            link next = {f->corner[c], f->corner[(c + 1) % 3]};
            if (b->vertices[next.source].kept && b->vertices[next.target].kept)
                b->links[b->n_links++] = next;
        }
    }
}

typedef struct {
    float latitude, longitude;
    int32_t vertex;
} node;

static int north_first(const void *one, const void *other)
{
    const node *a = one, *b = other;
    return a->latitude != b->latitude ? TL_COMPARE(b->latitude, a->latitude)
                                      : TL_COMPARE(a->longitude, b->longitude);
}

static void hand_over(tl_ctx *ctx, const builder *b, tl_graph *graph)
{
    node *nodes = tl_calloc(b->n_vertices, sizeof(node));
    size_t count = 0;
    for (size_t v = 0; v < b->n_vertices; v++) {
        tl_vec p = b->vertices[v].place;
        if (b->vertices[v].kept)
            nodes[count++] = (node){(float)atan2(p.z, hypot(p.x, p.y)), (float)atan2(p.y, p.x), (int32_t)v};
    }
    qsort(nodes, count, sizeof *nodes, north_first);
    float *radians = TL_NEW(ctx, float, 2 * count);
    int32_t *node_of = tl_calloc(b->n_vertices, sizeof(int32_t));
    for (size_t n = 0; n < count; n++) {
        radians[2 * n] = nodes[n].latitude;
        radians[2 * n + 1] = nodes[n].longitude;
        node_of[nodes[n].vertex] = (int32_t)n;
    }
    graph->mesh = tl_nodes_new(ctx, radians, count);
    tl_edges *edges = &graph->edges[TL_PROCESSOR];
    *edges = (tl_edges){b->n_links, TL_NEW(ctx, int32_t, b->n_links), TL_NEW(ctx, int32_t, b->n_links), NULL};
    for (size_t e = 0; e < b->n_links; e++) {
        edges->source[e] = node_of[b->links[e].source];
        edges->target[e] = node_of[b->links[e].target];
    }
    free(nodes);
    free(node_of);
    tl_edges_sort(ctx, edges, count, count);
}

double tl_margin_chord(double margin_km)
{
    return 2 * sin(fmin(margin_km / TL_EARTH_KM, M_PI) / 2);
}

void tl_mesh_build(tl_ctx *ctx, tl_graph *graph, tl_levels levels, double margin_km)
{
    /* Two faces a node. The largest published meshes have 0.3 million nodes. */
    const size_t max_faces = 12 << 20;
    tl_scope scope = tl_scope_open(ctx);
    builder b = {.region = tl_kdtree_new(ctx, graph->points.places, graph->n_regional),
                 .margin = tl_margin_chord(margin_km)};
    add_icosahedron(&b);
    for (int level = 0; tl_ok(ctx) && level <= levels.regional; level++) {
        if (level > 0 && tl_require(ctx, 4 * b.n_faces <= max_faces,
                                    "mesh level %d gives over %zu million nodes; lower mesh_level", level,
                                    max_faces / 2000000))
            subdivide(&b, level <= levels.global);
        if (level >= levels.lowest)
            add_links(&b);
    }
    tl_scope_close(ctx, scope);
    if (tl_ok(ctx))
        hand_over(ctx, &b, graph);
    free(b.vertices);
    free(b.faces);
    free(b.links);
}

/* Edges of level l have arcs from 1.107 to 1.324, over 2^l. */
static int level_for(double arc)
{
    return (int)lround(fmin(fmax(log2(1.2 / arc), 0), TL_MAX_LEVEL));
}

int tl_global_level_for(size_t n_points)
{
    return TL_MIN(level_for(2.2 * sqrt(4 * M_PI / (double)n_points)), 9);
}

int tl_regional_level_for(double spacing)
{
    return level_for(2.8 * spacing);
}

bool tl_mesh_levels(const tl_graph *graph, tl_levels *levels)
{
    const tl_edges *edges = &graph->edges[TL_PROCESSOR];
    size_t counts[TL_MAX_LEVEL + 1] = {0};
    *levels = (tl_levels){TL_MAX_LEVEL, -1, 0};
    for (size_t e = 0; e < edges->count; e++) {
        double arc = tl_arc(graph->mesh.places[edges->source[e]], graph->mesh.places[edges->target[e]]);
        int level = level_for(arc);
        if (fabs(ldexp(arc, level) - 1.215) > 0.115)
            return false;
        counts[level]++;
        levels->lowest = TL_MIN(levels->lowest, level);
        levels->regional = TL_MAX(levels->regional, level);
    }
    for (int level = levels->lowest; level <= levels->regional; level++) {
        size_t all = (size_t)60 << 2 * level;
        if (counts[level] == all && levels->global == (level == levels->lowest ? -1 : level - 1))
            levels->global = level;
        else if (counts[level] >= all)
            return false;
    }
    return levels->global >= 0 && (graph->n_regional > 0 || levels->regional == levels->global);
}
