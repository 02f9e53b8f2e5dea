/* Recursive bisection. Points are cut across the same axis as the mesh nodes beside them. */
#include "graph/partition.h"
#include "base/random.h"
#include "graph/limited.h"

typedef struct {
    float key; /* nodes with lower keys go into the lower half of a cut */
    int32_t node;
} keyed_node;

/* Some of the points, or some of the mesh nodes. */
typedef struct {
    keyed_node *items;
    size_t count;
    const tl_nodes *nodes; /* the whole set */
    int32_t *owner;        /* [node of the whole set] */
    /* Of the mesh, [node + 1]: where each node's edges begin among the processor's. */
    const size_t *first_edge;
} group;

/* The shards first to first + count - 1, of which the first n_lower make one half. */
typedef struct {
    int first, count, n_lower;
} shard_range;

static bool precedes(keyed_node a, keyed_node b)
{
    return a.key != b.key ? a.key < b.key : a.node < b.node;
}

/* Moves the first `n_lower` nodes in the order of the keys to the front, by Hoare's selection. */
static void select_lower(group g, size_t n_lower)
{
    tl_random random = tl_random_stream(0, 0);
    ptrdiff_t low = 0, high = (ptrdiff_t)g.count - 1, middle = (ptrdiff_t)n_lower;
    while (low < high) {
        keyed_node pivot = g.items[(size_t)low + tl_random_index(&random, (size_t)(high - low) + 1)];
        ptrdiff_t i = low, j = high;
        while (i <= j) {
            while (precedes(g.items[i], pivot))
                i++;
            while (precedes(pivot, g.items[j]))
                j--;
            if (i <= j) {
                keyed_node swapped = g.items[i];
                g.items[i++] = g.items[j];
                g.items[j--] = swapped;
            }
        }

        if (j < middle)
            low = i;
        if (middle < i)
            high = j;
    }
}

static void set_keys(group g, tl_vec axis)
{
    for (size_t i = 0; i < g.count; i++)
        g.items[i].key = (float)tl_dot(g.nodes->places[g.items[i].node], axis);
}

/* Halves the group, and gives each half's nodes to its first shard. Returns the size of the lower half. */
static size_t cut(group g, shard_range shards)
{
    size_t n_lower = g.count * (size_t)shards.n_lower / (size_t)shards.count;
    select_lower(g, n_lower);
    for (size_t i = 0; i < g.count; i++)
        g.owner[g.items[i].node] = i < n_lower ? shards.first : shards.first + shards.n_lower;
    return n_lower;
}

/* The edges from the upper half of a cut into the lower one. */
static size_t count_crossing(const tl_edges *edges, group mesh, shard_range shards)
{
    size_t count = 0;
    for (size_t i = 0; i < mesh.count; i++) {
        int32_t node = mesh.items[i].node;
        if (mesh.owner[node] != shards.first)
            continue;
        for (size_t e = mesh.first_edge[node]; e < mesh.first_edge[node + 1]; e++)
            count += mesh.owner[edges->source[e]] == shards.first + shards.n_lower;
    }
    return count;
}

/* The axis whose cut crosses the fewest edges. */
static tl_vec choose_axis(const tl_edges *edges, group mesh, shard_range shards)
{
    /* Through the faces, edges and corners of a cube. */
    static const tl_vec axes[] = {{0, 0, 1},  {0, 1, -1}, {0, 1, 0},  {0, 1, 1}, {1, -1, -1},
                                  {1, -1, 0}, {1, -1, 1}, {1, 0, -1}, {1, 0, 0}, {1, 0, 1},
                                  {1, 1, -1}, {1, 1, 0},  {1, 1, 1}};
    size_t best = 0, fewest = SIZE_MAX;
    for (size_t a = 0; a < TL_COUNT(axes); a++) {
        set_keys(mesh, axes[a]);
        cut(mesh, shards);
        size_t crossing = count_crossing(edges, mesh, shards);
        if (crossing < fewest) {
            best = a;
            fewest = crossing;
        }
    }
    return axes[best];
}

static group slice(group g, size_t first, size_t end)
{
    g.items += first;
    g.count = end - first;
    return g;
}

/* The points that are forecast are dealt out evenly, and so are those of a limited area's boundary. */
enum { FORECAST, BOUNDARY, KINDS };

static void bisect(const tl_edges *edges, group mesh, const group points[KINDS], int first, int count)
{
    if (count == 1)
        return;
    shard_range shards = {.first = first, .count = count, .n_lower = count / 2};

    /* A mesh without edges is a sequence, and keeps the keys that it began with. */
    if (edges->count > 0) {
        tl_vec axis = choose_axis(edges, mesh, shards);
        set_keys(mesh, axis);
        for (int kind = 0; kind < KINDS; kind++)
            set_keys(points[kind], axis);
    }
    size_t mesh_cut = cut(mesh, shards);
    group lower[KINDS], upper[KINDS];
    for (int kind = 0; kind < KINDS; kind++) {
        size_t points_cut = cut(points[kind], shards);
        lower[kind] = slice(points[kind], 0, points_cut);
        upper[kind] = slice(points[kind], points_cut, points[kind].count);
    }

    bisect(edges, slice(mesh, 0, mesh_cut), lower, first, shards.n_lower);
    bisect(edges, slice(mesh, mesh_cut, mesh.count), upper, first + shards.n_lower, count - shards.n_lower);
}

static group group_of_all(tl_ctx *ctx, const tl_nodes *nodes, int32_t *owner)
{
    group g = {.items = TL_NEW(ctx, keyed_node, nodes->count),
               .count = nodes->count,
               .nodes = nodes,
               .owner = owner};
    for (size_t i = 0; i < g.count; i++)
        g.items[i].node = (int32_t)i;
    return g;
}

static const size_t *first_edges(tl_ctx *ctx, const tl_edges *edges, size_t n_targets)
{
    size_t *first = TL_NEW(ctx, size_t, n_targets + 1);
    for (size_t target = 0; target <= n_targets; target++)
        first[target] = tl_edges_first(edges, (int32_t)target);
    return first;
}

tl_partition tl_partition_new(tl_ctx *ctx, const tl_graph *graph, int count)
{
    tl_partition partition = {.count = count,
                              .points = TL_NEW(ctx, int32_t, graph->points.count),
                              .mesh = TL_NEW(ctx, int32_t, graph->mesh.count)};
    if (count == 1)
        return partition;

    tl_scope scope = tl_scope_open(ctx);
    group mesh = group_of_all(ctx, &graph->mesh, partition.mesh);
    mesh.first_edge = first_edges(ctx, &graph->edges[TL_PROCESSOR], mesh.count);
    group points = group_of_all(ctx, &graph->points, partition.points);

    /* In a sequence, a point goes with a mesh node that it is decoded from. */
    const tl_edges *decoder = &graph->edges[TL_DECODER];
    for (size_t e = 0; e < decoder->count; e++)
        points.items[decoder->target[e]].key = (float)decoder->source[e];

    /* A point of the boundary goes with a node that it feeds. */
    const tl_edges *encoder = &graph->edges[TL_ENCODER];
    for (size_t e = 0; e < encoder->count; e++)
        if (!tl_limited_forecasts(graph, (size_t)encoder->source[e]))
            points.items[encoder->source[e]].key = (float)encoder->target[e];

    group kinds[KINDS] = {slice(points, 0, 0), slice(points, 0, 0)};
    kinds[BOUNDARY].items = TL_NEW(ctx, keyed_node, points.count - tl_limited_count(graph));
    for (size_t i = 0; i < points.count; i++) {
        group *kind = &kinds[tl_limited_forecasts(graph, i) ? FORECAST : BOUNDARY];
        kind->items[kind->count++] = points.items[i];
    }
    bisect(&graph->edges[TL_PROCESSOR], mesh, kinds, 0, count);
    tl_scope_close(ctx, scope);
    return partition;
}
