/* Recursive bisection. Points are cut across the same axis as the mesh nodes beside them. */
#include "graph/partition.h"

#include <stdlib.h>

typedef struct {
    float key;
    int32_t node;
} ranked;

typedef struct {
    ranked *items;
    size_t count;
    const tl_nodes *nodes;
    int32_t *owner;
} group;

static int by_key(const void *one, const void *other)
{
    const ranked *a = one, *b = other;
    return a->key != b->key ? TL_COMPARE(a->key, b->key) : TL_COMPARE(a->node, b->node);
}

/* Gives the first `left` of `count` shards their share of the nodes, and returns it. */
static size_t cut(group g, const tl_vec *axis, int first, int left, int count)
{
    for (size_t i = 0; axis && i < g.count; i++)
        g.items[i].key = (float)tl_dot(g.nodes->places[g.items[i].node], *axis);
    qsort(g.items, g.count, sizeof(ranked), by_key);
    size_t share = g.count * (size_t)left / (size_t)count;
    for (size_t i = 0; i < g.count; i++)
        g.owner[g.items[i].node] = first + (i < share ? 0 : left);
    return share;
}

/* Of 13 axes, the one whose cut crosses the fewest edges. */
static tl_vec choose_axis(const tl_edges *edges, group mesh, int first, int left, int count)
{
    tl_vec best = {0};
    size_t least = SIZE_MAX;
    for (int code = 14; code < 27; code++) {
        int x = code / 9 - 1, y = code / 3 % 3 - 1, z = code % 3 - 1;
        tl_vec axis = {x, y, z};
        cut(mesh, &axis, first, left, count);
        size_t crossed = 0;
        for (size_t i = 0; i < mesh.count; i++) {
            int32_t node = mesh.items[i].node;
            for (size_t e = tl_first_edge(edges, node);
                 mesh.owner[node] == first && e < edges->count && edges->target[e] == node; e++)
                crossed += mesh.owner[edges->source[e]] == first + left;
        }
        best = crossed < least ? axis : best;
        least = TL_MIN(crossed, least);
    }
    return best;
}

static void bisect(const tl_edges *edges, const group both[2], int first, int count)
{
    if (count == 1)
        return;
    int left = count / 2;
    tl_vec axis = edges->count > 0 ? choose_axis(edges, both[0], first, left, count) : (tl_vec){0};
    group lower[2] = {both[0], both[1]}, upper[2] = {both[0], both[1]};
    for (int g = 0; g < 2; g++) {
        lower[g].count = cut(both[g], edges->count > 0 ? &axis : NULL, first, left, count);
        upper[g].items += lower[g].count;
        upper[g].count -= lower[g].count;
    }
    bisect(edges, lower, first, left);
    bisect(edges, upper, first + left, count - left);
}

tl_partition tl_partition_new(tl_ctx *ctx, const tl_graph *graph, int count)
{
    tl_partition partition = {count, TL_NEW(ctx, int32_t, graph->points.count),
                              TL_NEW(ctx, int32_t, graph->mesh.count)};
    if (count == 1)
        return partition;
    tl_scope scope = tl_scope_open(ctx);
    group both[2] = {{NULL, graph->mesh.count, &graph->mesh, partition.mesh},
                     {NULL, graph->points.count, &graph->points, partition.points}};
    for (group *g = both; g < both + 2; g++) {
        g->items = TL_NEW(ctx, ranked, g->count);
        for (size_t i = 0; i < g->count; i++)
            g->items[i] = (ranked){0, (int32_t)i};
    }
    /* In a sequence, a point goes with a node that feeds it. */
    const tl_edges *decoder = &graph->edges[TL_DECODER];
    for (size_t e = 0; e < decoder->count; e++)
        both[1].items[decoder->target[e]].key = (float)decoder->source[e];
    bisect(&graph->edges[TL_PROCESSOR], both, 0, count);
    tl_scope_close(ctx, scope);
    return partition;
}
