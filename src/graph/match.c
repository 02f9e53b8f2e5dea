#include "graph/match.h"

#include "geo/kdtree.h"

#include <stdlib.h>
#include <string.h>

static double longitudes_apart(float longitude, const tl_nodes *base, size_t other)
{
    float of_base = base->radians[2 * other + 1];
    return longitude == of_base ? 0 : fabs(remainder(longitude - of_base, 2 * M_PI));
}

/* How badly a node of the base fits one at the same place, which has this longitude. Those with the same
 * longitude fit best. Among them, as where a grid lists both 0 and 360 degrees, the first free one does. */
static double cost_of_pairing(float longitude, const tl_nodes *base, size_t other, const bool *taken)
{
    double apart = longitudes_apart(longitude, base, other);
    if (apart >= TL_SAME_PLACE)
        return apart;
    return taken[other] + (double)other / (double)base->count - 2;
}

/* How many nodes from the first on are the base's in its own order. A search would pair each of them with the
 * node of its own number, which is the first free one at its place. */
static size_t count_in_order(const tl_nodes *nodes, const tl_nodes *base)
{
    size_t i = 0;
    while (i < TL_MIN(nodes->count, base->count) &&
           tl_chord(nodes->places[i], base->places[i]) < TL_SAME_PLACE &&
           longitudes_apart(nodes->radians[2 * i + 1], base, i) < TL_SAME_PLACE)
        i++;
    return i;
}

int32_t *tl_match_nodes(tl_ctx *ctx, const tl_nodes *nodes, const tl_nodes *base)
{
    int32_t *match = TL_NEW(ctx, int32_t, nodes->count);
    size_t in_order = count_in_order(nodes, base);
    for (size_t i = 0; i < in_order; i++)
        match[i] = (int32_t)i;
    if (in_order == nodes->count)
        return match;

    tl_scope scope = tl_scope_open(ctx);
    const tl_kdtree *tree = tl_kdtree_new(ctx, base->places, base->count);
    bool *taken = memset(TL_NEW(ctx, bool, base->count), true, in_order);
    tl_neighbours found = {0};

    for (size_t i = in_order; i < nodes->count; i++) {
        tl_kdtree_within(tree, nodes->places[i], TL_SAME_PLACE, &found);
        match[i] = -1;
        double lowest = INFINITY;
        for (size_t f = 0; f < found.count; f++) {
            int32_t other = found.items[f].index;
            double cost = cost_of_pairing(nodes->radians[2 * i + 1], base, (size_t)other, taken);
            if (cost < lowest) {
                lowest = cost;
                match[i] = other;
            }
        }
        if (match[i] >= 0)
            taken[match[i]] = true;
    }

    free(found.items);
    tl_scope_close(ctx, scope);
    return match;
}

bool tl_match_is_complete(tl_ctx *ctx, const int32_t *match, size_t count, size_t base_count)
{
    bool *taken = TL_NEW(ctx, bool, base_count);
    for (size_t i = 0; i < count; i++) {
        if (match[i] < 0 || taken[match[i]])
            return false;
        taken[match[i]] = true;
    }
    return count == base_count;
}

void tl_match_edges(tl_ctx *ctx, tl_match *match, const tl_graph *graph, const tl_graph *base, tl_set stage)
{
    const tl_edges *edges = &graph->edges[stage], *known = &base->edges[stage];
    const int32_t *sources = tl_matched_sources(match, stage), *targets = tl_matched_targets(match, stage);
    int32_t *found = TL_NEW(ctx, int32_t, edges->count);
    match->in_base[stage] = found;

    for (size_t e = 0; e < edges->count; e++) {
        int32_t source = sources[edges->source[e]], target = targets[edges->target[e]];
        /* The edge after the latest match is tried first, which keeps repeated edges apart. */
        size_t next = e > 0 ? (size_t)(found[e - 1] + 1) : 0;
        bool follows = next < known->count && known->source[next] == source && known->target[next] == target;
        found[e] = follows ? (int32_t)next : tl_edges_find(known, source, target);
    }
}

tl_match tl_match_node_sets(tl_ctx *ctx, const tl_graph *graph, const tl_graph *base)
{
    tl_match match = {0};
    match.in_base[TL_POINTS] = tl_match_nodes(ctx, &graph->points, &base->points);
    match.in_base[TL_MESH] = tl_match_nodes(ctx, &graph->mesh, &base->mesh);
    return match;
}

tl_match tl_match_graphs(tl_ctx *ctx, const tl_graph *graph, const tl_graph *base)
{
    tl_match match = tl_match_node_sets(ctx, graph, base);
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        tl_match_edges(ctx, &match, graph, base, stage);
    return match;
}

/* Adds to the row the mean of the four nearest nodes' rows, weighted by inverse square distance. */
static void interpolate(const tl_kdtree *tree, tl_vec place, size_t width, const float *base_rows, float *row)
{
    tl_neighbour near[4];
    size_t count = tl_kdtree_nearest(tree, place, TL_COUNT(near), INFINITY, near);
    double total = 0;
    for (size_t n = 0; n < count; n++)
        total += 1 / (near[n].chord * near[n].chord);

    for (size_t n = 0; n < count; n++)
        for (size_t c = 0; c < width; c++)
            row[c] += (float)(base_rows[(size_t)near[n].index * width + c] /
                              (near[n].chord * near[n].chord * total));
}

size_t tl_match_remap_rows(tl_ctx *ctx, const tl_graph *graph, const tl_graph *base, const tl_match *match,
                           tl_set set, size_t width, const float *base_rows, float *rows)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_nodes *nodes = set == TL_POINTS ? &graph->points : &graph->mesh;
    const tl_nodes *known = set == TL_POINTS ? &base->points : &base->mesh;
    const tl_kdtree *tree = NULL; /* made when a new node needs it */

    size_t copied = 0;
    for (size_t i = 0; i < tl_set_size(graph, set); i++) {
        int32_t same = match->in_base[set][i];
        float *row = rows + i * width;
        memset(row, 0, width * sizeof *row);
        if (same >= 0) {
            memcpy(row, base_rows + (size_t)same * width, width * sizeof *rows);
            copied++;
        } else if (set == TL_POINTS || set == TL_MESH) {
            if (!tree)
                tree = tl_kdtree_new(ctx, known->places, known->count);
            interpolate(tree, nodes->places[i], width, base_rows, row);
        }
    }
    tl_scope_close(ctx, scope);
    return copied;
}

size_t tl_match_copy_rows(const tl_graph *graph, const tl_match *match, tl_set set, size_t width,
                          const float *base_rows, bool *done, float *rows)
{
    size_t copied = 0;
    for (size_t i = 0; i < tl_set_size(graph, set); i++) {
        if (done[i] || match->in_base[set][i] < 0)
            continue;
        memcpy(rows + i * width, base_rows + (size_t)match->in_base[set][i] * width, width * sizeof *rows);
        done[i] = true;
        copied++;
    }
    return copied;
}
