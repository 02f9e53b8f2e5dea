#include "graph/window_mesh.h"

#include "geo/harmonics.h"
#include "geo/kdtree.h"
#include "graph/match.h"

#include <stdlib.h>

int tl_octahedral_size(const char *name)
{
    if (*name != 'o' && *name != 'O')
        return 0;
    char *end;
    long n = strtol(name + 1, &end, 10);
    return !*end && n > 0 && n <= TL_MAX_OCTAHEDRAL ? (int)n : 0;
}

tl_nodes tl_octahedral_nodes(tl_ctx *ctx, int n)
{
    tl_rings grid = tl_harmonics_gaussian_rings(ctx, n, 0);
    float *radians = TL_NEW(ctx, float, 2 * grid.n_points), *next = radians;
    for (const tl_ring *ring = grid.rings; ring < grid.rings + grid.n_rings; ring++) {
        for (size_t i = 0; i < ring->count; i++) {
            *next++ = (float)ring->latitude;
            *next++ = (float)((double)i * ring->spacing);
        }
    }
    return tl_nodes_new(ctx, radians, grid.n_points);
}

static tl_nodes icosahedral_nodes(tl_ctx *ctx, const tl_graph *graph, int global, int regional,
                                  double margin_km)
{
    tl_graph copy = *graph;
    tl_mesh_build(ctx, &copy, (tl_levels){.lowest = global, .global = global, .regional = regional},
                  margin_km);
    return copy.mesh;
}

static tl_nodes global_nodes(tl_ctx *ctx, const tl_graph *graph, const tl_graph_settings *settings,
                             const tl_graph *base)
{
    if (settings->base_mesh && base)
        return base->mesh;
    if (settings->octahedral)
        return tl_octahedral_nodes(ctx, settings->octahedral);
    return icosahedral_nodes(ctx, graph, settings->levels.global, settings->levels.global, 0);
}

static bool is_within(const tl_kdtree *region, double margin, tl_vec place)
{
    tl_neighbour nearest;
    return tl_kdtree_nearest(region, place, 1, margin, &nearest) > 0;
}

static void copy_node(const tl_nodes *from, size_t n, float *radians, size_t to)
{
    radians[2 * to] = from->radians[2 * n];
    radians[2 * to + 1] = from->radians[2 * n + 1];
}

/* The coarse nodes beyond the margin of the region, and the nodes of an icosahedral level within it. */
static tl_nodes refine(tl_ctx *ctx, const tl_graph *graph, tl_nodes coarse, int level, double margin_km)
{
    tl_nodes fine = icosahedral_nodes(ctx, graph, 0, level, margin_km);
    const tl_kdtree *region = tl_kdtree_new(ctx, graph->points.places, graph->n_regional);
    double margin = tl_mesh_margin_chord(margin_km);

    float *radians = TL_NEW(ctx, float, 2 * (coarse.count + fine.count));
    size_t count = 0;
    for (size_t n = 0; n < coarse.count; n++)
        if (!is_within(region, margin, coarse.places[n]))
            copy_node(&coarse, n, radians, count++);
    for (size_t n = 0; n < fine.count; n++)
        if (is_within(region, margin, fine.places[n]))
            copy_node(&fine, n, radians, count++);
    return tl_nodes_new(ctx, radians, count);
}

typedef struct {
    float latitude, longitude;
    float rank;       /* nodes of a higher rank come first */
    uint32_t in_base; /* its index in the base, or UINT32_MAX */
} node;

static int in_sequence(const void *one, const void *other)
{
    const node *a = one, *b = other;
    if (a->rank != b->rank)
        return TL_COMPARE(b->rank, a->rank);
    if (a->in_base != b->in_base)
        return TL_COMPARE(a->in_base, b->in_base);
    return TL_COMPARE(a->longitude, b->longitude);
}

/* A mesh with just the base's nodes takes the base's order. Any other runs from north to south, and within
 * one latitude the base's nodes keep their order, except on a Gaussian grid, whose rows run eastward. */
static tl_nodes put_in_order(tl_ctx *ctx, tl_nodes mesh, const tl_nodes *base, bool gaussian)
{
    const int32_t *match = base ? tl_match_nodes(ctx, &mesh, base) : NULL;
    bool same_nodes = match && tl_match_is_complete(ctx, match, mesh.count, base->count);
    bool follows_base = match && (same_nodes || !gaussian);

    node *nodes = TL_NEW(ctx, node, mesh.count);
    for (size_t n = 0; n < mesh.count; n++) {
        bool is_known = follows_base && match[n] >= 0;
        const float *at = is_known ? base->radians + 2 * (size_t)match[n] : mesh.radians + 2 * n;
        nodes[n] = (node){.latitude = at[0],
                          .longitude = at[1],
                          .rank = same_nodes ? 0 : at[0],
                          .in_base = is_known ? (uint32_t)match[n] : UINT32_MAX};
    }
    qsort(nodes, mesh.count, sizeof *nodes, in_sequence);

    float *radians = TL_NEW(ctx, float, 2 * mesh.count);
    for (size_t n = 0; n < mesh.count; n++) {
        radians[2 * n] = nodes[n].latitude;
        radians[2 * n + 1] = nodes[n].longitude;
    }
    return tl_nodes_new(ctx, radians, mesh.count);
}

void tl_window_mesh_build(tl_ctx *ctx, tl_graph *graph, const tl_graph_settings *settings,
                          const tl_graph *base)
{
    tl_nodes mesh = global_nodes(ctx, graph, settings, base);
    bool stretched = graph->n_regional > 0 && settings->levels.regional > settings->levels.global;
    if (tl_ok(ctx) && stretched)
        mesh = refine(ctx, graph, mesh, settings->levels.regional, settings->margin_km);
    if (tl_ok(ctx))
        graph->mesh = put_in_order(ctx, mesh, base ? &base->mesh : NULL, settings->octahedral > 0);
}
