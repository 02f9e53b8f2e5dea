#include "graph/truncation.h"

#include "geo/interpolate.h"
#include "geo/kdtree.h"
#include "graph/window_mesh.h"

static tl_vec *coarse_places(tl_ctx *ctx, const tl_graph *graph, const tl_cutout *grid, int octahedral,
                             size_t *count)
{
    const tl_part *region = &grid->parts[TL_REGION];
    tl_nodes globe = tl_octahedral_nodes(ctx, octahedral);
    size_t known = grid->parts[TL_GLOBE].dataset->n_points,
           stride = (size_t)fmax(round(sqrt((double)known / (double)globe.count)), 1);
    tl_check(ctx, globe.count < known,
             "ensemble.truncation has %zu points, and the global data only %zu; choose a coarser grid",
             globe.count, known);
    tl_vec *places = TL_NEW(ctx, tl_vec, globe.count + region->count);
    const tl_kdtree *points = tl_kdtree_new(ctx, graph->points.places, graph->points.count);
    *count = 0;
    for (size_t i = 0, width = region->columns; i < region->count; i++)
        if (width ? i / width % stride == stride / 2 && i % width % stride == stride / 2
                  : i % (stride * stride) == 0)
            places[(*count)++] = graph->points.places[i];
    for (size_t i = 0; i < globe.count; i++) {
        tl_neighbour near;
        tl_kdtree_nearest(points, globe.places[i], 1, INFINITY, &near);
        if ((size_t)near.index >= graph->n_regional)
            places[(*count)++] = globe.places[i];
    }
    return places;
}

static void add_edge(tl_edges *edges, int32_t source, int32_t target, float weight)
{
    edges->source[edges->count] = source;
    edges->target[edges->count] = target;
    edges->features[edges->count++] = weight;
}

static tl_edges room_for(tl_ctx *ctx, size_t count)
{
    return (tl_edges){0, TL_NEW(ctx, int32_t, count), TL_NEW(ctx, int32_t, count), TL_NEW(ctx, float, count)};
}

/* A node without points of its own takes the nearest one. */
static tl_edges way_down(tl_ctx *ctx, const tl_nodes *points, const tl_vec *coarse, size_t count,
                         const tl_stencil *up)
{
    tl_edges edges = room_for(ctx, points->count + count);
    int32_t *members = TL_NEW(ctx, int32_t, count);
    const tl_kdtree *tree = tl_kdtree_new(ctx, points->places, points->count);
    for (size_t i = 0; i < points->count; i++)
        members[up[i].index[0]]++;
    for (size_t i = 0; i < points->count; i++)
        add_edge(&edges, (int32_t)i, up[i].index[0], 1.0F / (float)members[up[i].index[0]]);
    for (size_t node = 0; node < count; node++) {
        tl_neighbour near;
        if (members[node] == 0 && tl_kdtree_nearest(tree, coarse[node], 1, INFINITY, &near) > 0)
            add_edge(&edges, near.index, (int32_t)node, 1);
    }
    return tl_weights_renumbered(ctx, &edges, NULL, NULL, count);
}

tl_truncation tl_truncation_new(tl_ctx *ctx, const tl_graph *graph, const tl_cutout *grid, int octahedral)
{
    tl_truncation truncation = {0};
    const tl_vec *coarse = coarse_places(ctx, graph, grid, octahedral, &truncation.nodes);
    if (!tl_require(ctx, truncation.nodes > 0, "ensemble.truncation leaves no node; choose a finer grid"))
        return (tl_truncation){0};
    const tl_stencil *stencils =
        tl_stencils_new(ctx, coarse, truncation.nodes, graph->points.places, graph->points.count);
    truncation.ways[TL_TO_COARSE] = way_down(ctx, &graph->points, coarse, truncation.nodes, stencils);
    truncation.ways[TL_TO_POINTS] = room_for(ctx, graph->points.count * TL_STENCIL);
    for (size_t i = 0; i < graph->points.count; i++)
        for (int n = 0; n < stencils[i].count; n++)
            add_edge(&truncation.ways[TL_TO_POINTS], stencils[i].index[n], (int32_t)i, stencils[i].weight[n]);
    return truncation;
}
