#include "graph/mesh.h"

#include "geo/kdtree.h"

#include <stdlib.h>

enum { ICOSAHEDRON_VERTICES = 12, ICOSAHEDRON_FACES = 20 };

typedef struct {
    int32_t corner[3]; /* anticlockwise, so the two faces of an edge run along it in opposite ways */
} face;

typedef struct {
    tl_vec place;
    bool kept; /* it becomes a node of the mesh */
} vertex;

typedef struct {
    int32_t source, target;
} edge;

/* The edges from one vertex to later ones that have been halved. A vertex has at most six in one level. */
typedef struct {
    int32_t count, other[6], middle[6];
} halved_edges;

typedef struct {
    vertex *vertices;
    face *faces; /* of the current level */
    edge *edges; /* of all levels so far, between kept vertices */
    size_t n_vertices, n_faces, n_edges, vertex_capacity, edge_capacity;
    bool everywhere; /* the current level covers the globe, and not only the region */
    const tl_kdtree *region;
    double margin; /* around the region, as a chord */
} builder;

static bool is_near_region(const builder *b, tl_vec place, double chord)
{
    tl_neighbour nearest;
    return tl_kdtree_nearest(b->region, place, 1, chord, &nearest) > 0;
}

static int32_t add_vertex(builder *b, tl_vec direction)
{
    tl_vec place = tl_normalise(direction);
    b->vertices = tl_grow(b->vertices, &b->vertex_capacity, b->n_vertices + 1, sizeof(vertex));
    b->vertices[b->n_vertices] =
        (vertex){.place = place, .kept = b->everywhere || is_near_region(b, place, b->margin)};
    return (int32_t)b->n_vertices++;
}

/* Whether three vertices of the icosahedron are neighbours, in anticlockwise order. */
static bool is_face(const builder *b, int32_t i, int32_t j, int32_t k)
{
    tl_vec p = b->vertices[i].place, q = b->vertices[j].place, r = b->vertices[k].place;
    bool adjacent = tl_dot(p, q) > 0 && tl_dot(q, r) > 0 && tl_dot(r, p) > 0;
    return adjacent && tl_dot(p, tl_cross(q, r)) > 0.1;
}

/* The vertices are the cyclic permutations of (+-1, +-golden, 0). */
static void add_icosahedron(builder *b)
{
    const double golden = (1 + sqrt(5)) / 2;
    for (int i = 0; i < ICOSAHEDRON_VERTICES; i++) {
        double at[3] = {0};
        at[i / 4] = i & 1 ? 1 : -1;
        at[(i / 4 + 1) % 3] = i & 2 ? golden : -golden;
        add_vertex(b, (tl_vec){at[0], at[1], at[2]});
    }

    /* Each face starts at its lowest vertex. */
    b->faces = tl_calloc(ICOSAHEDRON_FACES, sizeof(face));
    for (int32_t i = 0; i < ICOSAHEDRON_VERTICES; i++)
        for (int32_t j = i + 1; j < ICOSAHEDRON_VERTICES; j++)
            for (int32_t k = i + 1; k < ICOSAHEDRON_VERTICES; k++)
                if (is_face(b, i, j, k))
                    b->faces[b->n_faces++] = (face){{i, j, k}};
}

/* The vertex between two others. The first of the two faces that ask for it makes it. halved: [vertex]. */
static int32_t middle_of(builder *b, halved_edges *halved, int32_t one, int32_t other)
{
    halved_edges *known = &halved[TL_MIN(one, other)];
    int32_t later = TL_MAX(one, other);
    for (int i = 0; i < known->count; i++)
        if (known->other[i] == later)
            return known->middle[i];

    int32_t middle = add_vertex(b, tl_along(b->vertices[one].place, 1, b->vertices[other].place));
    known->other[known->count] = later;
    known->middle[known->count] = middle;
    known->count++;
    return middle;
}

/* Whether any place in the face can be within the margin. */
static bool may_reach_region(const builder *b, const face *f)
{
    tl_vec p = b->vertices[f->corner[0]].place;
    tl_vec q = b->vertices[f->corner[1]].place;
    tl_vec r = b->vertices[f->corner[2]].place;
    return is_near_region(b, p, b->margin + 1.001 * fmax(tl_chord(p, q), tl_chord(p, r)));
}

/* Cuts each face into four. A regional level drops the faces that are far from the region. */
static void subdivide(builder *b)
{
    halved_edges *halved = tl_calloc(b->n_vertices, sizeof(halved_edges));
    face *finer = tl_calloc(4 * b->n_faces, sizeof(face));
    size_t count = 0;
    for (const face *f = b->faces; f < b->faces + b->n_faces; f++) {
        if (!b->everywhere && !may_reach_region(b, f))
            continue;

        face inner;
        for (int c = 0; c < 3; c++)
            inner.corner[c] = middle_of(b, halved, f->corner[c], f->corner[(c + 1) % 3]);
        for (int c = 0; c < 3; c++)
            finer[count++] = (face){{f->corner[c], inner.corner[c], inner.corner[(c + 2) % 3]}};
        finer[count++] = inner;
    }

    free(halved);
    free(b->faces);
    b->faces = finer;
    b->n_faces = count;
}

static void add_edges_of_faces(builder *b)
{
    b->edges = tl_grow(b->edges, &b->edge_capacity, b->n_edges + 3 * b->n_faces, sizeof(edge));
    for (const face *f = b->faces; f < b->faces + b->n_faces; f++) {
        for (int c = 0; c < 3; c++) {
            edge side = {.source = f->corner[c], .target = f->corner[(c + 1) % 3]};
            if (b->vertices[side.source].kept && b->vertices[side.target].kept)
                b->edges[b->n_edges++] = side;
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

/* The kept vertices from north to south. Fills node_of: [vertex] for those. */
static tl_nodes nodes_of(tl_ctx *ctx, const builder *b, int32_t *node_of)
{
    node *nodes = tl_calloc(b->n_vertices, sizeof(node));
    size_t count = 0;
    for (size_t v = 0; v < b->n_vertices; v++) {
        tl_vec p = b->vertices[v].place;
        if (b->vertices[v].kept)
            nodes[count++] = (node){.latitude = (float)atan2(p.z, hypot(p.x, p.y)),
                                    .longitude = (float)atan2(p.y, p.x),
                                    .vertex = (int32_t)v};
    }
    qsort(nodes, count, sizeof *nodes, north_first);

    float *radians = TL_NEW(ctx, float, 2 * count);
    for (size_t n = 0; n < count; n++) {
        radians[2 * n] = nodes[n].latitude;
        radians[2 * n + 1] = nodes[n].longitude;
        node_of[nodes[n].vertex] = (int32_t)n;
    }
    free(nodes);
    return tl_nodes_new(ctx, radians, count);
}

static void hand_over(tl_ctx *ctx, const builder *b, tl_graph *graph)
{
    int32_t *node_of = tl_calloc(b->n_vertices, sizeof(int32_t));
    graph->mesh = nodes_of(ctx, b, node_of);

    tl_edges edges = tl_edges_new(ctx, b->n_edges);
    for (size_t e = 0; e < b->n_edges; e++)
        tl_edges_add(&edges, node_of[b->edges[e].source], node_of[b->edges[e].target]);
    free(node_of);

    tl_edges_sort(ctx, &edges, graph->mesh.count, graph->mesh.count);
    graph->edges[TL_PROCESSOR] = edges;
}

double tl_mesh_margin_chord(double margin_km)
{
    return 2 * sin(fmin(margin_km / TL_EARTH_KM, M_PI) / 2);
}

void tl_mesh_build(tl_ctx *ctx, tl_graph *graph, tl_levels levels, double margin_km)
{
    /* There are two faces for each node. The largest published meshes have 0.3 million nodes. */
    const size_t max_faces = 12 << 20;
    tl_scope scope = tl_scope_open(ctx);
    builder b = {.everywhere = true,
                 .region = tl_kdtree_new(ctx, graph->points.places, graph->n_regional),
                 .margin = tl_mesh_margin_chord(margin_km)};
    add_icosahedron(&b);

    for (int level = 0; tl_ok(ctx) && level <= levels.regional; level++) {
        b.everywhere = level <= levels.global;
        if (level > 0 && tl_require(ctx, 4 * b.n_faces <= max_faces,
                                    "mesh level %d gives over %zu million nodes; lower mesh_level", level,
                                    max_faces / 2000000))
            subdivide(&b);
        if (level >= levels.lowest)
            add_edges_of_faces(&b);
    }
    tl_scope_close(ctx, scope);

    if (tl_ok(ctx))
        hand_over(ctx, &b, graph);
    free(b.vertices);
    free(b.faces);
    free(b.edges);
}

/* The edges of level l have arcs from 1.107 / 2^l to 1.324 / 2^l. */
int tl_mesh_level_of_edge(double arc)
{
    return (int)lround(fmin(fmax(log2(1.2 / arc), 0), TL_MAX_LEVEL));
}

static bool is_edge_of_level(double arc, int level)
{
    return fabs(ldexp(arc, level) - 1.215) <= 0.115;
}

int tl_mesh_global_level_for(size_t n_points)
{
    double spacing = sqrt(4 * M_PI / (double)n_points);
    return TL_MIN(tl_mesh_level_of_edge(2.2 * spacing), 9);
}

int tl_mesh_regional_level_for(double spacing)
{
    return tl_mesh_level_of_edge(2.8 * spacing);
}

bool tl_mesh_levels(const tl_graph *graph, tl_levels *levels)
{
    const tl_edges *edges = &graph->edges[TL_PROCESSOR];
    size_t counts[TL_MAX_LEVEL + 1] = {0};
    *levels = (tl_levels){.lowest = TL_MAX_LEVEL, .global = -1, .regional = 0};
    for (size_t e = 0; e < edges->count; e++) {
        double arc = tl_arc(graph->mesh.places[edges->source[e]], graph->mesh.places[edges->target[e]]);
        int level = tl_mesh_level_of_edge(arc);
        if (!is_edge_of_level(arc, level))
            return false;
        counts[level]++;
        levels->lowest = TL_MIN(levels->lowest, level);
        levels->regional = TL_MAX(levels->regional, level);
    }

    /* The levels from the lowest to the global one have all their edges, and the finer ones only some. */
    bool all_complete = true;
    for (int level = levels->lowest; level <= levels->regional; level++) {
        size_t complete = (size_t)(3 * ICOSAHEDRON_FACES) << 2 * level;
        all_complete &= counts[level] == complete;
        if (all_complete)
            levels->global = level;
        else if (counts[level] >= complete)
            return false;
    }
    return levels->global >= 0 && (graph->n_regional > 0 || levels->regional == levels->global);
}
