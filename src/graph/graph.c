#include "graph/graph.h"

#include <stdlib.h>
#include <string.h>

const char *const tl_set_names[TL_SETS] = {"encoder", "processor", "decoder", "points", "mesh"};

tl_nodes tl_nodes_new(tl_ctx *ctx, float *radians, size_t count)
{
    if (!tl_require(ctx, count > 0 && count <= TL_MAX_NODES,
                    "a graph has %zu nodes in one set, outside the limits of 1 and %d", count, TL_MAX_NODES))
        return (tl_nodes){0};
    tl_nodes nodes = {count, radians, TL_NEW(ctx, tl_vec, count)};
    for (size_t i = 0; i < count; i++) {
        float latitude = radians[2 * i], longitude = radians[2 * i + 1];
        if (!tl_require(ctx, fabsf(latitude) < 1.571F && fabsf(longitude) < 13,
                        "node %zu of the graph is not in radians", i))
            return (tl_nodes){0};
        nodes.places[i] = tl_unit(latitude, longitude);
    }
    return nodes;
}

tl_nodes tl_nodes_from_degrees(tl_ctx *ctx, const double *latitudes, const double *longitudes, size_t count)
{
    float *radians = TL_NEW(ctx, float, 2 * count);
    for (size_t i = 0; i < count; i++) {
        radians[2 * i] = (float)TL_RADIANS(latitudes[i]);
        radians[2 * i + 1] = (float)TL_RADIANS(longitudes[i]);
    }
    return tl_nodes_new(ctx, radians, count);
}

size_t tl_first_edge(const tl_edges *edges, int32_t target)
{
    size_t low = 0, high = edges->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (edges->target[middle] < target)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int32_t tl_find_edge(const tl_edges *edges, int32_t source, int32_t target)
{
    if (source < 0 || target < 0)
        return -1;
    for (size_t e = tl_first_edge(edges, target); e < edges->count && edges->target[e] == target; e++)
        if (edges->source[e] == source)
            return (int32_t)e;
    return -1;
}

static void permute(tl_ctx *ctx, void *rows, size_t row_size, const int32_t *from, size_t count)
{
    tl_scope scope = tl_scope_open(ctx);
    const char *before = memcpy(tl_alloc(ctx, count, row_size), rows, count * row_size);
    for (size_t i = 0; i < count; i++)
        memcpy((char *)rows + i * row_size, before + (size_t)from[i] * row_size, row_size);
    tl_scope_close(ctx, scope);
}

int32_t *tl_edges_sort(tl_ctx *ctx, tl_edges *edges, size_t n_sources, size_t n_targets)
{
    if (!tl_require(ctx, edges->count > 0 && edges->count <= TL_MAX_EDGES,
                    "a graph has %zu edges in one set, outside the limits of 1 and %d", edges->count,
                    TL_MAX_EDGES))
        return NULL;
    int32_t *from = TL_NEW(ctx, int32_t, edges->count);
    tl_scope scope = tl_scope_open(ctx);
    int32_t *next = TL_NEW(ctx, int32_t, n_targets + 1);
    for (size_t e = 0; tl_ok(ctx) && e < edges->count; e++)
        if (tl_require(ctx, (size_t)edges->source[e] < n_sources && (size_t)edges->target[e] < n_targets,
                       "edge %zu of the graph leads to no node", e))
            tl_check(ctx, ++next[edges->target[e] + 1] <= TL_MAX_DEGREE,
                     "a node of the graph has over %d edges", TL_MAX_DEGREE);
    if (tl_ok(ctx)) {
        for (size_t n = 0; n < n_targets; n++)
            next[n + 1] += next[n];
        for (size_t e = 0; e < edges->count; e++)
            from[next[edges->target[e]]++] = (int32_t)e;
        permute(ctx, edges->source, sizeof(int32_t), from, edges->count);
        permute(ctx, edges->target, sizeof(int32_t), from, edges->count);
        if (edges->features)
            permute(ctx, edges->features, TL_EDGE_FEATURES * sizeof(float), from, edges->count);
    }
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) ? from : NULL;
}

size_t tl_set_size(const tl_graph *graph, tl_set set)
{
    return set == TL_POINTS ? graph->points.count
           : set == TL_MESH ? graph->mesh.count
                            : graph->edges[set].count;
}

static void *duplicate(tl_ctx *ctx, const void *items, size_t count, size_t size)
{
    return memcpy(tl_alloc(ctx, count, size), items, count * size);
}

void tl_weights_check(tl_ctx *ctx, const tl_edges *edges, size_t n_sources, size_t n_targets)
{
    for (size_t e = 0; tl_ok(ctx) && e < edges->count; e++)
        tl_check(ctx,
                 (size_t)edges->source[e] < n_sources && (size_t)edges->target[e] < n_targets &&
                     isfinite(edges->features[e]),
                 "its truncation is damaged");
}

tl_edges tl_weights_renumbered(tl_ctx *ctx, const tl_edges *edges, const int32_t *sources,
                               const int32_t *targets, size_t n_targets)
{
    tl_edges out = {0, TL_NEW(ctx, int32_t, edges->count), TL_NEW(ctx, int32_t, edges->count),
                    TL_NEW(ctx, float, edges->count)};
    size_t *next = tl_calloc(n_targets + 1, sizeof *next);
    for (int placing = 0; placing < 2; placing++) {
        for (size_t e = 0; e < edges->count; e++) {
            int32_t source = sources ? sources[edges->source[e]] : edges->source[e],
                    target = targets ? targets[edges->target[e]] : edges->target[e];
            if (source < 0 || target < 0)
                continue;
            size_t at = next[target + 1 - placing]++;
            if (placing) {
                out.source[at] = source;
                out.target[at] = target;
                out.features[at] = edges->features[e];
            }
        }
        for (size_t t = 0; !placing && t < n_targets; t++)
            out.count = next[t + 1] += next[t];
    }
    free(next);
    return out;
}

tl_graph *tl_graph_reorder(tl_ctx *ctx, const tl_graph *graph, const int32_t *from)
{
    tl_graph *copy = duplicate(ctx, graph, 1, sizeof *graph);
    size_t count = graph->points.count;
    float *radians = duplicate(ctx, graph->points.radians, 2 * count, sizeof(float));
    permute(ctx, radians, 2 * sizeof(float), from, count);
    copy->points = tl_nodes_new(ctx, radians, count);
    copy->weights = duplicate(ctx, graph->weights, count, sizeof(float));
    permute(ctx, copy->weights, sizeof(float), from, count);

    int32_t *to = TL_NEW(ctx, int32_t, count);
    for (size_t i = 0; i < count; i++)
        to[from[i]] = (int32_t)i;
    for (tl_set stage = TL_ENCODER; stage <= TL_DECODER; stage += 2) {
        tl_edges *edges = &copy->edges[stage];
        edges->source = duplicate(ctx, edges->source, edges->count, sizeof(int32_t));
        edges->target = duplicate(ctx, edges->target, edges->count, sizeof(int32_t));
        edges->features = duplicate(ctx, edges->features, edges->count, TL_EDGE_FEATURES * sizeof(float));
        int32_t *point = stage == TL_ENCODER ? edges->source : edges->target;
        for (size_t e = 0; e < edges->count; e++)
            point[e] = to[point[e]];
        tl_edges_sort(ctx, edges, tl_sources(copy, stage)->count, tl_targets(copy, stage)->count);
    }
    for (int way = 0; graph->truncation.nodes > 0 && way < TL_WAYS; way++) {
        const tl_edges *all = &graph->truncation.ways[way];
        copy->truncation.ways[way] =
            tl_weights_renumbered(ctx, all, way == TL_TO_COARSE ? to : NULL, way == TL_TO_POINTS ? to : NULL,
                                  way == TL_TO_COARSE ? graph->truncation.nodes : count);
    }
    return copy;
}

void tl_graph_share_loss(tl_ctx *ctx, tl_graph *graph, double share)
{
    if (!tl_ok(ctx))
        return;
    size_t n_equal = isnan(share) ? 0 : graph->n_regional;
    double total = 0;
    for (size_t i = n_equal; i < graph->points.count; i++)
        total += graph->weights[i] >= 0 ? graph->weights[i] : NAN;
    if (!tl_require(ctx, total > 0 && isfinite(total),
                    "the graph's area weights are negative, not finite or all zero"))
        return;
    double scale = (n_equal > 0 ? 1 - share : 1) / total;
    for (size_t i = 0; i < graph->points.count; i++)
        graph->weights[i] = (float)(i < n_equal ? share / (double)n_equal : graph->weights[i] * scale);
}
