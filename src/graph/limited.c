#include "graph/limited.h"

#include "geo/kdtree.h"
#include "graph/match.h"
#include "graph/mesh.h"
#include "graph/statistics.h"

#include <string.h>

size_t tl_limited_count(const tl_graph *graph)
{
    size_t count = 0;
    for (size_t i = 0; i < graph->points.count; i++)
        count += tl_limited_forecasts(graph, i);
    return count;
}

bool tl_limited_is_region(const tl_graph *graph)
{
    for (size_t i = 0; graph->output_mask && i < graph->points.count; i++)
        if (graph->output_mask[i] != (i < graph->n_regional))
            return false;
    return graph->output_mask != NULL;
}

size_t tl_limited_decoded(const tl_graph *graph)
{
    size_t count = graph->points.count;
    while (graph->n_regional > 0 && count > graph->n_regional && !tl_limited_forecasts(graph, count - 1))
        count--;
    return count;
}

bool *tl_limited_boundary(tl_ctx *ctx, const tl_graph *graph)
{
    bool *boundary = TL_NEW(ctx, bool, graph->points.count);
    tl_scope scope = tl_scope_open(ctx);
    const bool *unfed = tl_graph_unfed_points(ctx, graph);

    /* A truncation reads all points. */
    size_t n_read = graph->truncation.nodes > 0 ? graph->points.count : tl_limited_decoded(graph);
    for (size_t i = 0; i < graph->points.count; i++)
        boundary[i] = !tl_limited_forecasts(graph, i) && (i < n_read || !unfed[i]);
    tl_scope_close(ctx, scope);
    return boundary;
}

static tl_nodes region_of(const tl_graph *graph)
{
    tl_nodes region = graph->points;
    region.count = graph->n_regional;
    return region;
}

void tl_limited_set_mask(tl_ctx *ctx, tl_graph *graph, const tl_graph *base)
{
    size_t count = graph->n_regional;
    graph->output_mask = memset(TL_NEW(ctx, bool, graph->points.count), true, count);
    if (!base || !base->output_mask || base->n_regional != count)
        return;

    tl_scope scope = tl_scope_open(ctx);
    tl_nodes ours = region_of(graph), theirs = region_of(base);
    const int32_t *match = tl_match_nodes(ctx, &ours, &theirs);
    bool same_region = tl_match_is_complete(ctx, match, count, count);
    for (size_t i = 0; same_region && i < count; i++)
        graph->output_mask[i] = base->output_mask[match[i]];
    tl_scope_close(ctx, scope);
}

/* Returns [node]: its number among those that are kept, or -1. */
static int32_t *new_numbers(tl_ctx *ctx, const bool *keep, size_t count)
{
    int32_t *numbers = TL_NEW(ctx, int32_t, count);
    int32_t next = 0;
    for (size_t i = 0; i < count; i++)
        numbers[i] = keep[i] ? next++ : -1;
    return numbers;
}

static tl_nodes kept_nodes(tl_ctx *ctx, const tl_nodes *nodes, const bool *keep)
{
    float *radians = TL_NEW(ctx, float, 2 * nodes->count);
    size_t count = 0;
    for (size_t i = 0; i < nodes->count; i++)
        if (keep[i])
            memcpy(radians + 2 * count++, nodes->radians + 2 * i, 2 * sizeof *radians);
    return tl_nodes_new(ctx, radians, count);
}

/* The edges whose two ends have new numbers, with any features. NULL keeps the numbers of an end. */
static tl_edges kept_edges(tl_ctx *ctx, const tl_edges *edges, const int32_t *sources, const int32_t *targets)
{
    tl_edges kept = tl_edges_new(ctx, edges->count);
    kept.width = edges->width;
    kept.features = edges->features ? TL_NEW(ctx, float, edges->count * edges->width) : NULL;
    for (size_t e = 0; e < edges->count; e++) {
        int32_t source = sources ? sources[edges->source[e]] : edges->source[e];
        int32_t target = targets ? targets[edges->target[e]] : edges->target[e];
        if (source < 0 || target < 0)
            continue;
        if (kept.features)
            memcpy(kept.features + kept.count * kept.width, edges->features + e * kept.width,
                   kept.width * sizeof(float));
        tl_edges_add(&kept, source, target);
    }
    return kept;
}

void tl_limited_crop_mesh(tl_ctx *ctx, tl_graph *graph, double margin_km)
{
    bool *keep = TL_NEW(ctx, bool, graph->mesh.count);
    tl_scope scope = tl_scope_open(ctx);
    const tl_kdtree *region = tl_kdtree_new(ctx, graph->points.places, graph->n_regional);
    double margin = tl_mesh_margin_chord(margin_km);
    size_t count = 0;
    for (size_t n = 0; n < graph->mesh.count; n++) {
        tl_neighbour nearest;
        keep[n] = tl_kdtree_nearest(region, graph->mesh.places[n], 1, margin, &nearest) > 0;
        count += keep[n];
    }
    tl_scope_close(ctx, scope);

    tl_edges *edges = &graph->edges[TL_PROCESSOR];
    bool needs_edges = edges->count > 0;
    const int32_t *numbers = new_numbers(ctx, keep, graph->mesh.count);
    *edges = kept_edges(ctx, edges, numbers, numbers);
    if (tl_require(ctx, count >= 3 && (edges->count > 0 || !needs_edges),
                   "only %zu mesh nodes lie within %g km of the limited area; raise domains.NAME.mesh_level "
                   "or boundary_km",
                   count, margin_km))
        graph->mesh = kept_nodes(ctx, &graph->mesh, keep);
}

void tl_limited_crop_decoder(tl_ctx *ctx, tl_graph *graph)
{
    int32_t *numbers = TL_NEW(ctx, int32_t, graph->points.count);
    for (size_t i = 0; i < graph->points.count; i++)
        numbers[i] = graph->output_mask[i] ? (int32_t)i : -1;
    graph->edges[TL_DECODER] = kept_edges(ctx, &graph->edges[TL_DECODER], NULL, numbers);
}

void tl_limited_drop_unconnected(tl_ctx *ctx, tl_graph *graph)
{
    size_t count = graph->points.count;
    bool *keep = tl_graph_unfed_points(ctx, graph);
    for (size_t i = 0; i < count; i++)
        keep[i] = i < graph->n_regional || !keep[i];

    /* The regional points keep their numbers, so the mask and the decoder's edges stay as they are. */
    const int32_t *numbers = new_numbers(ctx, keep, count);
    graph->edges[TL_ENCODER] = kept_edges(ctx, &graph->edges[TL_ENCODER], numbers, NULL);
    graph->points = kept_nodes(ctx, &graph->points, keep);
    tl_check(ctx, graph->points.count > graph->n_regional,
             "no point of the boundary feeds the limited area's mesh; raise domains.NAME.boundary_km or "
             "graph.boundary_cutoff");
}
