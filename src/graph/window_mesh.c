#include "graph/window_mesh.h"

#include "geo/harmonics.h"
#include "geo/kdtree.h"
#include "graph/match.h"

#include <stdlib.h>

int tl_octahedral_size(const char *name)
{
    char *end = NULL;
    long n = *name == 'o' || *name == 'O' ? strtol(name + 1, &end, 10) : 0;
    return n > 0 && n <= TL_MAX_OCTAHEDRAL && !*end ? (int)n : 0;
}

tl_nodes tl_octahedral_nodes(tl_ctx *ctx, int n)
{
    tl_rings grid = tl_gaussian_rings(ctx, n, 0);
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
    tl_graph scratch = *graph;
    tl_mesh_build(ctx, &scratch, (tl_levels){global, global, regional}, margin_km);
    return scratch.mesh;
}

/* The fine nodes within the margin of the region, and the coarse ones beyond it. */
static tl_nodes refine(tl_ctx *ctx, const tl_graph *graph, tl_nodes coarse, int level, double margin_km)
{
    tl_nodes both[] = {coarse, icosahedral_nodes(ctx, graph, 0, level, margin_km)};
    const tl_kdtree *region = tl_kdtree_new(ctx, graph->points.places, graph->n_regional);
    double margin = tl_margin_chord(margin_km);
    float *radians = TL_NEW(ctx, float, 2 * (both[0].count + both[1].count));
    size_t count = 0;
    tl_neighbour nearest;
    for (size_t fine = 0; fine < 2; fine++) {
        for (size_t n = 0; n < both[fine].count; n++) {
            if (tl_kdtree_nearest(region, both[fine].places[n], 1, margin, &nearest) != fine)
                continue;
            radians[2 * count] = both[fine].radians[2 * n];
            radians[2 * count++ + 1] = both[fine].radians[2 * n + 1];
        }
    }
    return tl_nodes_new(ctx, radians, count);
}

typedef struct {
    float latitude, longitude;
    float rank;    /* the higher, the earlier */
    uint32_t base; /* its index in the base; the largest number for a new node */
} node;

static int in_sequence(const void *one, const void *other)
{
    const node *a = one, *b = other;
    return a->rank != b->rank   ? TL_COMPARE(b->rank, a->rank)
           : a->base != b->base ? TL_COMPARE(a->base, b->base)
                                : TL_COMPARE(a->longitude, b->longitude);
}

/* A Gaussian grid has an order of its own, along its `rows`. */
static tl_nodes put_in_order(tl_ctx *ctx, tl_nodes mesh, const tl_nodes *base, bool rows)
{
    const int32_t *match = base ? tl_match_nodes(ctx, &mesh, base) : NULL;
    bool same = match && tl_match_is_complete(ctx, match, mesh.count, base->count);
    node *nodes = TL_NEW(ctx, node, mesh.count);
    for (size_t n = 0; n < mesh.count; n++) {
        int32_t known = match && (same || !rows) ? match[n] : -1;
        const float *at = known >= 0 ? base->radians + 2 * (size_t)known : mesh.radians + 2 * n;
        nodes[n] = (node){at[0], at[1], same ? 0 : at[0], (uint32_t)known};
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
    tl_levels levels = settings->levels;
    tl_nodes mesh = settings->base_mesh && base ? base->mesh
                    : settings->octahedral ? tl_octahedral_nodes(ctx, settings->octahedral)
                                           : icosahedral_nodes(ctx, graph, levels.global, levels.global, 0);
    if (tl_ok(ctx) && graph->n_regional > 0 && levels.regional > levels.global)
        mesh = refine(ctx, graph, mesh, levels.regional, settings->margin_km);
    if (tl_ok(ctx))
        graph->mesh = put_in_order(ctx, mesh, base ? &base->mesh : NULL, settings->octahedral > 0);
}
