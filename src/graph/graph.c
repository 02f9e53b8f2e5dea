#include "graph/graph.h"

#include <stdlib.h>
#include <string.h>

const char *const tl_set_names[TL_SETS] = {[TL_ENCODER] = "encoder",
                                           [TL_PROCESSOR] = "processor",
                                           [TL_DECODER] = "decoder",
                                           [TL_POINTS] = "points",
                                           [TL_MESH] = "mesh"};

tl_nodes tl_nodes_new(tl_ctx *ctx, float *radians, size_t count)
{
    if (!tl_require(ctx, count > 0 && count <= TL_MAX_NODES,
                    "a graph has %zu nodes in one set, outside the limits of 1 and %d", count, TL_MAX_NODES))
        return (tl_nodes){0};

    tl_nodes nodes = {.count = count, .radians = radians, .places = TL_NEW(ctx, tl_vec, count)};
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

tl_edges tl_edges_new(tl_ctx *ctx, size_t capacity)
{
    return (tl_edges){.source = TL_NEW(ctx, int32_t, capacity),
                      .target = TL_NEW(ctx, int32_t, capacity)};
}

size_t tl_edges_first(const tl_edges *edges, int32_t target)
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

int32_t tl_edges_find(const tl_edges *edges, int32_t source, int32_t target)
{
    if (source < 0 || target < 0)
        return -1;
    for (size_t e = tl_edges_first(edges, target); e < edges->count && edges->target[e] == target; e++)
        if (edges->source[e] == source)
            return (int32_t)e;
    return -1;
}

/* Row i becomes what row from[i] was. */
static void permute(tl_ctx *ctx, void *rows, size_t row_size, const int32_t *from, size_t count)
{
    tl_scope scope = tl_scope_open(ctx);
    const char *before = tl_duplicate(ctx, rows, count, row_size);
    for (size_t i = 0; i < count; i++)
        memcpy((char *)rows + i * row_size, before + (size_t)from[i] * row_size, row_size);
    tl_scope_close(ctx, scope);
}

static bool ends_are_in_range(const tl_edges *edges, size_t e, size_t n_sources, size_t n_targets)
{
    return (size_t)edges->source[e] < n_sources && (size_t)edges->target[e] < n_targets;
}

static void check_edges(tl_ctx *ctx, const tl_edges *edges, size_t n_sources, size_t n_targets)
{
    tl_check(ctx, edges->count > 0,
             "a graph has no edges in one set; for a new graph, raise the mesh_level of its domain");
    if (!tl_require(ctx, edges->count <= TL_MAX_EDGES,
                    "a graph has %zu edges in one set, over the limit of %d", edges->count, TL_MAX_EDGES))
        return;

    tl_scope scope = tl_scope_open(ctx);
    int32_t *degrees = TL_NEW(ctx, int32_t, n_targets);
    for (size_t e = 0; e < edges->count; e++) {
        if (!tl_require(ctx, ends_are_in_range(edges, e, n_sources, n_targets),
                        "edge %zu of the graph leads to no node", e))
            break;
        degrees[edges->target[e]]++;
        tl_check(ctx, degrees[edges->target[e]] <= TL_MAX_DEGREE, "a node of the graph has over %d edges",
                 TL_MAX_DEGREE);
    }
    tl_scope_close(ctx, scope);
}

/* A counting sort, which is stable. Fills from: [edge] with the index that each edge had before. */
static void sort_by_target(tl_ctx *ctx, tl_edges *edges, size_t n_targets, size_t n_features, int32_t *from)
{
    tl_scope scope = tl_scope_open(ctx);
    int32_t *next = TL_NEW(ctx, int32_t, n_targets + 1);
    for (size_t e = 0; e < edges->count; e++)
        next[edges->target[e] + 1]++;
    for (size_t n = 0; n < n_targets; n++)
        next[n + 1] += next[n];
    for (size_t e = 0; e < edges->count; e++)
        from[next[edges->target[e]]++] = (int32_t)e;
    tl_scope_close(ctx, scope);

    permute(ctx, edges->source, sizeof(int32_t), from, edges->count);
    permute(ctx, edges->target, sizeof(int32_t), from, edges->count);
    if (edges->features)
        permute(ctx, edges->features, n_features * sizeof(float), from, edges->count);
}

int32_t *tl_edges_sort(tl_ctx *ctx, tl_edges *edges, size_t n_sources, size_t n_targets)
{
    check_edges(ctx, edges, n_sources, n_targets);
    if (!tl_ok(ctx))
        return NULL;
    int32_t *from = TL_NEW(ctx, int32_t, edges->count);
    sort_by_target(ctx, edges, n_targets, edges->width, from);
    return from;
}

tl_edges tl_weights_new(tl_ctx *ctx, size_t capacity)
{
    tl_edges edges = tl_edges_new(ctx, capacity);
    edges.features = TL_NEW(ctx, float, capacity);
    edges.width = 1;
    return edges;
}

void tl_weights_add(tl_edges *edges, int32_t source, int32_t target, float weight)
{
    edges->features[edges->count] = weight;
    tl_edges_add(edges, source, target);
}

void tl_weights_check(tl_ctx *ctx, const tl_edges *edges, size_t n_sources, size_t n_targets)
{
    for (size_t e = 0; tl_ok(ctx) && e < edges->count; e++)
        tl_check(ctx, ends_are_in_range(edges, e, n_sources, n_targets) && isfinite(edges->features[e]),
                 "the matrix of its truncation or its noise is damaged");
}

tl_edges tl_weights_renumbered(tl_ctx *ctx, const tl_edges *edges, const int32_t *sources,
                               const int32_t *targets, size_t n_targets)
{
    tl_edges copy = tl_weights_new(ctx, edges->count);
    for (size_t e = 0; e < edges->count; e++) {
        int32_t source = sources ? sources[edges->source[e]] : edges->source[e];
        int32_t target = targets ? targets[edges->target[e]] : edges->target[e];
        if (source >= 0 && target >= 0)
            tl_weights_add(&copy, source, target, edges->features[e]);
    }

    tl_scope scope = tl_scope_open(ctx);
    sort_by_target(ctx, &copy, n_targets, 1, TL_NEW(ctx, int32_t, copy.count));
    tl_scope_close(ctx, scope);
    return copy;
}

tl_truncation tl_truncation_renumbered(tl_ctx *ctx, const tl_truncation *truncation, const int32_t *to,
                                       size_t n_points)
{
    tl_truncation copy = {.nodes = truncation->nodes};
    copy.ways[TL_TO_COARSE] =
        tl_weights_renumbered(ctx, &truncation->ways[TL_TO_COARSE], to, NULL, copy.nodes);
    copy.ways[TL_TO_POINTS] = tl_weights_renumbered(ctx, &truncation->ways[TL_TO_POINTS], NULL, to, n_points);
    return copy;
}

size_t tl_set_size(const tl_graph *graph, tl_set set)
{
    if (set == TL_POINTS)
        return graph->points.count;
    if (set == TL_MESH)
        return graph->mesh.count;
    return graph->edges[set].count;
}

/* Replaces the encoder's or the decoder's edges by a copy in which point i has the number to[i]. */
static void renumber_points(tl_ctx *ctx, tl_graph *graph, tl_set stage, const int32_t *to)
{
    tl_edges *edges = &graph->edges[stage];
    edges->source = tl_duplicate(ctx, edges->source, edges->count, sizeof(int32_t));
    edges->target = tl_duplicate(ctx, edges->target, edges->count, sizeof(int32_t));
    edges->features = tl_duplicate(ctx, edges->features, edges->count, edges->width * sizeof(float));

    int32_t *points = stage == TL_ENCODER ? edges->source : edges->target;
    for (size_t e = 0; e < edges->count; e++)
        points[e] = to[points[e]];
    tl_edges_sort(ctx, edges, tl_sources(graph, stage)->count, tl_targets(graph, stage)->count);
}

tl_graph *tl_graph_reorder(tl_ctx *ctx, const tl_graph *graph, const int32_t *from)
{
    tl_graph *copy = tl_duplicate(ctx, graph, 1, sizeof *graph);
    size_t count = graph->points.count;
    float *radians = tl_duplicate(ctx, graph->points.radians, 2 * count, sizeof(float));
    permute(ctx, radians, 2 * sizeof(float), from, count);
    copy->points = tl_nodes_new(ctx, radians, count);
    copy->weights = tl_duplicate(ctx, graph->weights, count, sizeof(float));
    permute(ctx, copy->weights, sizeof(float), from, count);
    if (graph->output_mask) {
        copy->output_mask = tl_duplicate(ctx, graph->output_mask, count, sizeof(bool));
        permute(ctx, copy->output_mask, sizeof(bool), from, count);
    }

    int32_t *to = TL_NEW(ctx, int32_t, count);
    for (size_t i = 0; i < count; i++)
        to[from[i]] = (int32_t)i;
    renumber_points(ctx, copy, TL_ENCODER, to);
    renumber_points(ctx, copy, TL_DECODER, to);

    if (graph->truncation.nodes > 0)
        copy->truncation = tl_truncation_renumbered(ctx, &graph->truncation, to, count);
    return copy;
}

void tl_graph_share_loss(tl_ctx *ctx, tl_graph *graph, double share)
{
    if (!tl_ok(ctx))
        return;

    for (size_t i = 0; graph->output_mask && i < graph->points.count; i++)
        if (!graph->output_mask[i])
            graph->weights[i] = 0;

    /* The first n_equal points get equal weights, and the others keep their proportions. */
    size_t n_equal = isnan(share) || graph->output_mask ? 0 : graph->n_regional;
    double total = 0;
    bool any_negative = false;
    for (size_t i = n_equal; i < graph->points.count; i++) {
        total += graph->weights[i];
        any_negative |= graph->weights[i] < 0;
    }
    if (!tl_require(ctx, !any_negative && total > 0 && isfinite(total),
                    "the graph's area weights are negative, not finite or all zero"))
        return;

    double scale = (n_equal > 0 ? 1 - share : 1) / total;
    for (size_t i = 0; i < n_equal; i++)
        graph->weights[i] = (float)(share / (double)n_equal);
    for (size_t i = n_equal; i < graph->points.count; i++)
        graph->weights[i] = (float)(graph->weights[i] * scale);
}
