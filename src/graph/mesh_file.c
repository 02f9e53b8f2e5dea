#include "graph/mesh_file.h"

#include "base/lists.h"
#include "base/text.h"
#include "formats/npz.h"
#include "formats/store.h"
#include "geo/kdtree.h"

/* Lists of nodes */

static tl_npz_values coordinates(tl_ctx *ctx, const tl_npz *npz, const char *names)
{
    tl_words words = tl_split(ctx, names, " ");
    for (size_t i = 0; i < words.count; i++)
        if (tl_npz_has(ctx, npz, words.items[i]))
            return tl_npz_array(ctx, npz, words.items[i]);
    tl_fail(ctx, "it has no array with one of the names: %s", names);
    return (tl_npz_values){0};
}

static void read_list(tl_ctx *ctx, const char *path, tl_mesh_file *file)
{
    const tl_npz *npz = tl_npz_open(ctx, path);
    tl_npz_values north = coordinates(ctx, npz, "latitudes latitude lats lat"),
                  east = coordinates(ctx, npz, "longitudes longitude lons lon");
    if (tl_require(ctx, north.count == east.count, "it has %zu latitudes and %zu longitudes", north.count,
                   east.count))
        file->nodes = tl_nodes_from_degrees(ctx, north.values, east.values, north.count);
}

/* ICON's grids. Each level bisects the edges of the one before, so a vertex of level l lies between two
 * parents of lower levels. */

typedef struct {
    tl_store *store;
    tl_nodes vertices;
    int *levels; /* [vertex] */
    int finest;
    int32_t (*parents)[2]; /* [vertex]; -1 for those of the root grid, and at the rim of a regional one */
} icon_grid;

/* `rows` is the length of the first axis of a table, or 0 for a list. Sets `count` to that of the last axis.
 */
static const double *read_array(tl_ctx *ctx, const icon_grid *g, const char *name, size_t rows, size_t *count)
{
    const tl_array *array = tl_ok(ctx) ? tl_store_array(g->store, name) : NULL;
    bool fits = array && array->rank == (rows ? 2 : 1) && (!rows || array->shape[0] == rows);
    *count = fits ? array->shape[array->rank - 1] : 0;
    if (!tl_require(
            ctx, *count > 0 && *count <= TL_MAX_NODES,
            "it has no array %s as ICON's grid files do; give such a file with its refinement levels, or "
            "an .npz file of latitudes and longitudes",
            name))
        return NULL;
    return tl_store_read_all(ctx, g->store, array);
}

static tl_nodes read_places(tl_ctx *ctx, const icon_grid *g, const char *latitudes, const char *longitudes)
{
    size_t count, same_count;
    const double *north = read_array(ctx, g, latitudes, 0, &count),
                 *east = read_array(ctx, g, longitudes, 0, &same_count);
    if (!tl_require(ctx, north && east && count == same_count, "its %s and %s differ in length", latitudes,
                    longitudes))
        return (tl_nodes){0};

    float *radians = TL_NEW(ctx, float, 2 * count);
    for (size_t i = 0; i < count; i++) {
        radians[2 * i] = (float)north[i];
        radians[2 * i + 1] = (float)east[i];
    }
    return tl_nodes_new(ctx, radians, count);
}

/* A table [row, item] of vertices, which the file counts from 1. */
static int32_t *read_vertices(tl_ctx *ctx, const icon_grid *g, const char *name, size_t rows, size_t *count)
{
    const double *numbers = read_array(ctx, g, name, rows, count);
    int32_t *vertices = TL_NEW(ctx, int32_t, numbers ? rows * *count : 0);
    for (size_t i = 0; tl_ok(ctx) && i < rows * *count; i++)
        if (tl_require(ctx, numbers[i] >= 1 && numbers[i] <= (double)g->vertices.count,
                       "its %s names a vertex that it lacks", name))
            vertices[i] = (int32_t)numbers[i] - 1;
    return vertices;
}

static void read_levels(tl_ctx *ctx, icon_grid *g)
{
    enum { MAX_BISECTIONS = 32 };
    size_t count;
    const double *levels = read_array(ctx, g, "refinement_level_v", 0, &count);
    tl_check(ctx, count == g->vertices.count, "its refinement_level_v has not one value for each vertex");

    g->levels = TL_NEW(ctx, int, g->vertices.count);
    for (size_t v = 0; tl_ok(ctx) && v < count; v++) {
        if (tl_require(ctx, levels[v] >= 0 && levels[v] <= MAX_BISECTIONS,
                       "its refinement_level_v is damaged"))
            g->levels[v] = (int)levels[v];
        g->finest = TL_MAX(g->finest, g->levels[v]);
    }
}

/* From the edges of a level, finds the parents of its vertices. Returns the edges between those, which are
 * the level's below. */
static tl_edges coarsen(tl_ctx *ctx, const icon_grid *g, const tl_edges *edges, int level)
{
    int *found = TL_NEW(ctx, int, g->vertices.count);
    for (size_t i = 0; i < 2 * edges->count; i++) {
        size_t e = i / 2;
        int32_t child = i % 2 ? edges->source[e] : edges->target[e],
                parent = i % 2 ? edges->target[e] : edges->source[e];
        if (g->levels[child] != level || g->levels[parent] >= level)
            continue;
        if (found[child] < 2)
            g->parents[child][found[child]] = parent;
        found[child]++;
    }

    tl_edges coarse = tl_edges_new(ctx, edges->count / 2);
    for (size_t v = 0; v < g->vertices.count; v++) {
        if (found[v] == 2)
            tl_edges_add(&coarse, g->parents[v][0], g->parents[v][1]);
        else if (g->levels[v] == level)
            g->parents[v][0] = g->parents[v][1] = -1;
    }
    return coarse;
}

static size_t vertices_up_to(const icon_grid *g, int level)
{
    size_t count = 0;
    for (size_t v = 0; v < g->vertices.count; v++)
        count += g->levels[v] <= level;
    return count;
}

/* Sets the mesh's nodes. Returns [vertex]: its index among them, or -1. */
static const int32_t *keep_vertices(tl_ctx *ctx, const icon_grid *g, tl_mesh_file *file)
{
    int32_t *node = TL_NEW(ctx, int32_t, g->vertices.count);
    float *radians = TL_NEW(ctx, float, 2 * vertices_up_to(g, file->level));
    size_t count = 0;
    for (size_t v = 0; v < g->vertices.count; v++) {
        node[v] = g->levels[v] <= file->level ? (int32_t)count : -1;
        if (node[v] >= 0)
            memcpy(radians + 2 * count++, g->vertices.radians + 2 * v, 2 * sizeof *radians);
    }
    file->nodes = tl_nodes_new(ctx, radians, count);
    return node;
}

/* Also finds the parents of all vertices. */
static void link_levels(tl_ctx *ctx, const icon_grid *g, const int32_t *node, tl_mesh_file *file)
{
    size_t count;
    int32_t *ends = read_vertices(ctx, g, "edge_vertices", 2, &count);
    if (!tl_ok(ctx))
        return;

    /* A level has at most half the edges of the next, so all have at most twice as many. Each goes both ways.
     */
    tl_edges edges = {.count = count, .source = ends, .target = ends + count};
    for (int level = g->finest; level >= 0; level--) {
        if (level == file->level)
            file->edges = tl_edges_new(ctx, 4 * edges.count);
        for (size_t e = 0; level <= file->level && e < edges.count; e++) {
            tl_edges_add(&file->edges, node[edges.source[e]], node[edges.target[e]]);
            tl_edges_add(&file->edges, node[edges.target[e]], node[edges.source[e]]);
        }
        if (level > 0)
            edges = coarsen(ctx, g, &edges, level);
    }
    tl_edges_sort(ctx, &file->edges, file->nodes.count, file->nodes.count);
}

/* Replaces a triangle of the level by the one below that it lies in. Returns false if that is not whole. */
static bool widen(const icon_grid *g, int level, int32_t corners[TL_CORNERS])
{
    int32_t wider[2 * TL_CORNERS];
    int count = 0;
    for (int i = 0; i < 2 * TL_CORNERS; i++) {
        int32_t corner = corners[i / 2],
                vertex = g->levels[corner] == level ? g->parents[corner][i % 2] : corner;
        if (vertex < 0)
            return false;
        bool is_new = true;
        for (int j = 0; j < count; j++)
            is_new &= wider[j] != vertex;
        if (is_new)
            wider[count++] = vertex;
    }
    if (count == TL_CORNERS)
        memcpy(corners, wider, TL_CORNERS * sizeof *corners);
    return count == TL_CORNERS;
}

static void find_triangles(tl_ctx *ctx, const icon_grid *g, const int32_t *node, tl_mesh_file *file)
{
    size_t count;
    file->cells = read_places(ctx, g, "clat", "clon");
    const int32_t *own = read_vertices(ctx, g, "vertex_of_cell", TL_CORNERS, &count);
    if (!tl_require(ctx, count == file->cells.count, "its vertex_of_cell has not one triangle for each cell"))
        return;

    file->around = TL_NEW(ctx, int32_t, TL_CORNERS * count);
    for (size_t cell = 0; cell < count; cell++) {
        int32_t corners[TL_CORNERS] = {own[cell], own[count + cell], own[2 * count + cell]};
        bool whole = true;
        for (int level = g->finest; whole && level > file->level; level--)
            whole = widen(g, level, corners);
        for (int i = 0; i < TL_CORNERS; i++)
            file->around[TL_CORNERS * cell + (size_t)i] = whole ? node[corners[i]] : -1;
    }
}

static void read_icon(tl_ctx *ctx, const char *path, int level, size_t n_points, tl_mesh_file *file)
{
    enum { POINTS_TO_A_NODE = 4 };
    icon_grid g = {.store = tl_netcdf_open(ctx, path)};
    g.vertices = read_places(ctx, &g, "vlat", "vlon");
    read_levels(ctx, &g);
    if (!tl_require(ctx, level <= g.finest, "its finest level is %d; lower graph.mesh_level", g.finest))
        return;

    file->level = level < 0 ? g.finest : level;
    while (level < 0 && file->level > 0 && POINTS_TO_A_NODE * vertices_up_to(&g, file->level) > n_points)
        file->level--;

    g.parents = tl_alloc(ctx, g.vertices.count, sizeof *g.parents);
    const int32_t *node = keep_vertices(ctx, &g, file);
    link_levels(ctx, &g, node, file);
    if (tl_ok(ctx))
        find_triangles(ctx, &g, node, file);
}

const tl_mesh_file *tl_mesh_file_read(tl_ctx *ctx, const char *path, int level, size_t n_points)
{
    tl_mesh_file *file = TL_NEW(ctx, tl_mesh_file, 1);
    tl_scope labelled = tl_scope_labelled(ctx, path);
    if (tl_has_ending(path, "npz"))
        read_list(ctx, path, file);
    else
        read_icon(ctx, path, level, n_points, file);
    tl_scope_merge(ctx, labelled);
    return tl_ok(ctx) ? file : NULL;
}

void tl_mesh_file_use_corners(tl_ctx *ctx, const tl_mesh_file *file, const tl_nodes *points, tl_edges *edges)
{
    if (!tl_ok(ctx) || !file->around || edges->count != TL_CORNERS * points->count)
        return;

    tl_scope scope = tl_scope_open(ctx);
    const tl_kdtree *cells = tl_kdtree_new(ctx, file->cells.places, file->cells.count);
    for (size_t point = 0; point < points->count; point++) {
        tl_neighbour cell;
        tl_kdtree_nearest(cells, points->places[point], 1, INFINITY, &cell);
        const int32_t *corners = file->around + TL_CORNERS * (size_t)cell.index;
        if (corners[0] >= 0)
            memcpy(edges->source + TL_CORNERS * point, corners, TL_CORNERS * sizeof *corners);
    }
    tl_scope_close(ctx, scope);
}
