#include "graph/build.h"

#include "base/threads.h"
#include "geo/kdtree.h"
#include "graph/area.h"
#include "graph/features.h"
#include "graph/match.h"
#include "graph/window_mesh.h"

#include <stdlib.h>
#include <string.h>

double tl_largest_spacing(tl_ctx *ctx, const tl_nodes *nodes)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_kdtree *tree = tl_kdtree_new(ctx, nodes->places, nodes->count);
    double largest = 0;
    tl_neighbour near[2];
    for (size_t i = 0; i < nodes->count; i++)
        if (tl_kdtree_nearest(tree, nodes->places[i], 2, INFINITY, near) == 2)
            largest = fmax(largest, near[1].chord);
    tl_scope_close(ctx, scope);
    return largest;
}

typedef struct {
    const tl_kdtree *tree;
    const tl_nodes *sources, *targets;
    size_t k;
    double reach;
    const tl_edges *base_edges; /* or NULL */
    const int32_t *base_sources, *base_targets;
    int32_t *chosen; /* [target, k], filled up with -1 */
} linking;

typedef struct {
    const linking *job;
    int32_t target;
    double last; /* the distance of the k-th neighbour */
} ranking;

/* As far as float32 coordinates can tell. */
static const double tie = TL_SAME_PLACE / 2;

/* 0: nearer than the k-th. 1: tied with it, and linked in the base. 2: tied. */
static int rank_of(const ranking *r, const tl_neighbour *n)
{
    const linking *job = r->job;
    if (n->chord < r->last - tie)
        return 0;
    return job->base_edges && tl_find_edge(job->base_edges, job->base_sources[n->index],
                                           job->base_targets[r->target]) >= 0
               ? 1
               : 2;
}

/* Ends on coordinates, so that the order of the points changes nothing. */
static int compare_neighbours(const void *one, const void *other, void *payload)
{
    const ranking *r = payload;
    const tl_neighbour *a = one, *b = other;
    int rank = rank_of(r, a), order = TL_COMPARE(rank, rank_of(r, b));
    if (order == 0 && rank == 0)
        order = TL_COMPARE(a->chord, b->chord);
    for (size_t axis = 0; order == 0 && axis < 2; axis++)
        order = TL_COMPARE(r->job->sources->radians[2 * (size_t)a->index + axis],
                           r->job->sources->radians[2 * (size_t)b->index + axis]);
    return order ? order : TL_COMPARE(a->index, b->index);
}

static void choose_neighbours(void *payload, int64_t begin, int64_t end)
{
    const linking *job = payload;
    tl_neighbours found = {0};
    found.items = tl_grow(NULL, &found.capacity, job->k + 1, sizeof(tl_neighbour));
    for (int64_t t = begin; t < end; t++) {
        tl_vec place = job->targets->places[t];
        found.count = tl_kdtree_nearest(job->tree, place, job->k + 1, job->reach, found.items);
        if (found.count > job->k && found.items[job->k].chord <= found.items[job->k - 1].chord + tie) {
            ranking r = {job, (int32_t)t, found.items[job->k - 1].chord};
            tl_kdtree_within(job->tree, place, r.last + tie, &found);
            qsort_r(found.items, found.count, sizeof(tl_neighbour), compare_neighbours, &r);
        }
        for (size_t n = 0; n < job->k; n++)
            job->chosen[(size_t)t * job->k + n] = n < found.count ? found.items[n].index : -1;
    }
    free(found.items);
}

static void link_nearest(tl_ctx *ctx, tl_graph *graph, tl_set stage, int k, double reach,
                         const tl_graph *base, const tl_match *match)
{
    linking job = {.sources = tl_sources(graph, stage),
                   .targets = tl_targets(graph, stage),
                   .k = (size_t)k,
                   .reach = reach,
                   .base_edges = base ? &base->edges[stage] : NULL,
                   .base_sources = tl_matched_sources(match, stage),
                   .base_targets = tl_matched_targets(match, stage)};
    size_t room = job.k * job.targets->count;
    if (!tl_require(ctx, room <= TL_MAX_EDGES,
                    "the %s would have %zu edges, over the limit of %d; use fewer neighbours",
                    tl_set_names[stage], room, TL_MAX_EDGES))
        return;
    tl_edges *edges = &graph->edges[stage];
    *edges = (tl_edges){0, TL_NEW(ctx, int32_t, room), TL_NEW(ctx, int32_t, room), NULL};
    tl_scope scope = tl_scope_open(ctx);
    job.tree = tl_kdtree_new(ctx, job.sources->places, job.sources->count);
    job.chosen = edges->source;
    tl_parallel_for(ctx, (int64_t)job.targets->count, 1024, choose_neighbours, &job);
    tl_scope_close(ctx, scope);
    for (size_t e = 0; e < room; e++) {
        if (job.chosen[e] >= 0) {
            edges->source[edges->count] = job.chosen[e];
            edges->target[edges->count++] = (int32_t)(e / job.k);
        }
    }
    tl_check(ctx, edges->count > 0, "no point lies within graph.encoder_cutoff of a mesh node; raise it");
}

static void add_features(tl_ctx *ctx, tl_graph *graph, tl_set stage, const tl_graph *base, tl_match *match)
{
    if (graph->edges[stage].count == 0)
        return;
    if (!base) {
        tl_edge_features(ctx, graph, stage, tl_edge_style_new(graph, stage));
        return;
    }
    tl_edge_style style;
    if (!tl_require(ctx, tl_edge_style_fit(base, stage, &style),
                    "the checkpoint's %s edges have features that are not EdgeLength and EdgeDirection as "
                    "tlkit knows them, so it runs on its own graph only",
                    tl_set_names[stage]))
        return;
    tl_edge_features(ctx, graph, stage, style);
    /* An edge between two nodes at one place has no direction but what rounding gave it, and the base learned
     * that. */
    tl_match_edges(ctx, match, graph, base, stage);
    for (size_t e = 0; e < graph->edges[stage].count; e++)
        if (match->in_base[stage][e] >= 0)
            memcpy(graph->edges[stage].features + e * TL_EDGE_FEATURES,
                   base->edges[stage].features + (size_t)match->in_base[stage][e] * TL_EDGE_FEATURES,
                   TL_EDGE_FEATURES * sizeof(float));
}

static tl_match match_nodes(tl_ctx *ctx, const tl_graph *graph, const tl_graph *base)
{
    tl_match match = {0};
    if (base) {
        match.in_base[TL_POINTS] = tl_match_nodes(ctx, &graph->points, &base->points);
        match.in_base[TL_MESH] = tl_match_nodes(ctx, &graph->mesh, &base->mesh);
    }
    return match;
}

void tl_graph_restyle(tl_ctx *ctx, tl_graph *graph, const tl_graph *base)
{
    tl_match match = match_nodes(ctx, graph, base);
    for (tl_set stage = 0; tl_ok(ctx) && stage < TL_STAGES; stage++)
        add_features(ctx, graph, stage, base, &match);
}

tl_graph *tl_graph_build(tl_ctx *ctx, tl_nodes points, size_t n_regional, const tl_graph_settings *settings,
                         const tl_graph *base)
{
    tl_graph *graph = TL_NEW(ctx, tl_graph, 1);
    *graph = (tl_graph){.points = points, .n_regional = n_regional};
    if (settings->transformer) {
        tl_window_mesh_build(ctx, graph, settings, base);
    } else if (settings->base_mesh) {
        graph->mesh = base->mesh;
        graph->edges[TL_PROCESSOR] = base->edges[TL_PROCESSOR];
    } else {
        tl_mesh_build(ctx, graph, settings->levels, settings->margin_km);
    }
    if (!tl_ok(ctx))
        return NULL;
    tl_match match = match_nodes(ctx, graph, base);
    /* The model sees the longitude of a node at a pole, which could be any. */
    for (size_t n = 0; base && n < graph->mesh.count; n++)
        if (match.in_base[TL_MESH][n] >= 0)
            graph->mesh.radians[2 * n + 1] = base->mesh.radians[2 * (size_t)match.in_base[TL_MESH][n] + 1];
    double reach = settings->encoder_cutoff > 0
                       ? settings->encoder_cutoff * tl_largest_spacing(ctx, &graph->mesh)
                       : INFINITY;
    link_nearest(ctx, graph, TL_ENCODER, settings->encoder_neighbours, reach, base, &match);
    link_nearest(ctx, graph, TL_DECODER, settings->decoder_neighbours, INFINITY, base, &match);
    for (tl_set stage = 0; tl_ok(ctx) && stage < TL_STAGES; stage++)
        if (!graph->edges[stage].features)
            add_features(ctx, graph, stage, base, &match);
    graph->weights = tl_voronoi_weights(ctx, &points, n_regional);
    tl_graph_share_loss(ctx, graph, settings->loss_share);
    return tl_ok(ctx) ? graph : NULL;
}
