#include "graph/build.h"

#include "base/threads.h"
#include "geo/kdtree.h"
#include "graph/area.h"
#include "graph/features.h"
#include "graph/limited.h"
#include "graph/match.h"
#include "graph/window_mesh.h"

#include <stdlib.h>
#include <string.h>

double tl_graph_largest_spacing(tl_ctx *ctx, const tl_nodes *nodes)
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

/* The search for each target's k nearest sources. */
typedef struct {
    const tl_kdtree *tree; /* of the sources */
    const tl_nodes *sources, *targets;
    size_t k;
    double reach;                               /* the longest chord of an edge */
    const tl_edges *base_edges;                 /* NULL without a base */
    const int32_t *base_sources, *base_targets; /* [node]: its index in the base, or -1 */
    int32_t *chosen;                            /* [target, k]: the sources, filled up with -1 */
} search;

/* The choice among sources that are equally far from a target. */
typedef struct {
    const search *job;
    int32_t target;
    double kth_chord; /* the distance of the k-th neighbour */
} tie_break;

/* Chords that differ by less than this are equal, as far as float32 coordinates can tell. */
static const double tie = TL_SAME_PLACE / 2;

typedef enum { NEARER, TIED_AND_IN_BASE, TIED } priority;

static priority priority_of(const tie_break *t, const tl_neighbour *source)
{
    if (source->chord < t->kth_chord - tie)
        return NEARER;

    const search *job = t->job;
    bool in_base = job->base_edges && tl_edges_find(job->base_edges, job->base_sources[source->index],
                                                    job->base_targets[t->target]) >= 0;
    return in_base ? TIED_AND_IN_BASE : TIED;
}

/* What is left of a tie is settled by coordinates, so that the order of the points changes nothing. */
static int by_priority(const void *one, const void *other, void *payload)
{
    const tie_break *t = payload;
    const tl_neighbour *a = one, *b = other;
    priority of_a = priority_of(t, a), of_b = priority_of(t, b);
    if (of_a != of_b)
        return TL_COMPARE(of_a, of_b);
    if (of_a == NEARER && a->chord != b->chord)
        return TL_COMPARE(a->chord, b->chord);

    const float *at_a = t->job->sources->radians + 2 * (size_t)a->index;
    const float *at_b = t->job->sources->radians + 2 * (size_t)b->index;
    for (int axis = 0; axis < 2; axis++)
        if (at_a[axis] != at_b[axis])
            return TL_COMPARE(at_a[axis], at_b[axis]);
    return TL_COMPARE(a->index, b->index);
}

static void choose_neighbours(void *payload, int64_t begin, int64_t end)
{
    const search *job = payload;
    size_t k = job->k;
    tl_neighbours found = {0};
    found.items = tl_grow(NULL, &found.capacity, k + 1, sizeof(tl_neighbour));

    for (int64_t target = begin; target < end; target++) {
        /* One more than is needed shows whether the k-th is tied. */
        tl_vec place = job->targets->places[target];
        found.count = tl_kdtree_nearest(job->tree, place, k + 1, job->reach, found.items);
        if (found.count > k && found.items[k].chord <= found.items[k - 1].chord + tie) {
            tie_break t = {.job = job, .target = (int32_t)target, .kth_chord = found.items[k - 1].chord};
            tl_kdtree_within(job->tree, place, t.kth_chord + tie, &found);
            qsort_r(found.items, found.count, sizeof(tl_neighbour), by_priority, &t);
        }

        for (size_t n = 0; n < k; n++)
            job->chosen[(size_t)target * k + n] = n < found.count ? found.items[n].index : -1;
    }
    free(found.items);
}

/* Gives each target of the stage edges from its k nearest sources within the chord `reach`. */
static void link_nearest(tl_ctx *ctx, tl_graph *graph, tl_set stage, int k, double reach,
                         const tl_graph *base, const tl_match *match)
{
    search job = {.sources = tl_sources(graph, stage),
                  .targets = tl_targets(graph, stage),
                  .k = (size_t)k,
                  .reach = reach,
                  .base_edges = base ? &base->edges[stage] : NULL,
                  .base_sources = tl_matched_sources(match, stage),
                  .base_targets = tl_matched_targets(match, stage)};
    size_t most = job.k * job.targets->count;
    if (!tl_require(ctx, most <= TL_MAX_EDGES,
                    "the %s would have %zu edges, over the limit of %d; use fewer neighbours",
                    tl_set_names[stage], most, TL_MAX_EDGES))
        return;

    /* The choices go into the edges' own array, and the gaps are closed in place. */
    tl_edges edges = tl_edges_new(ctx, most);
    job.chosen = edges.source;
    tl_scope scope = tl_scope_open(ctx);
    job.tree = tl_kdtree_new(ctx, job.sources->places, job.sources->count);
    tl_parallel_for(ctx, (int64_t)job.targets->count, 1024, choose_neighbours, &job);
    tl_scope_close(ctx, scope);
    for (size_t e = 0; e < most; e++)
        if (job.chosen[e] >= 0)
            tl_edges_add(&edges, job.chosen[e], (int32_t)(e / job.k));

    graph->edges[stage] = edges;
}

/* Gives each point edges from its k nearest nodes within the chord `reach`, as the decoder's. */
static void link_to_points(tl_ctx *ctx, tl_graph *graph, const tl_graph_settings *settings, int k,
                           double reach, const tl_graph *base, const tl_match *match)
{
    link_nearest(ctx, graph, TL_DECODER, k, reach, base, match);
    if (settings->mesh_file && k == TL_CORNERS)
        tl_mesh_file_use_corners(ctx, settings->mesh_file, &graph->points, &graph->edges[TL_DECODER]);
}

static void link_encoder(tl_ctx *ctx, tl_graph *graph, const tl_graph_settings *settings,
                         const tl_graph *base, const tl_match *match)
{
    double reach = INFINITY;
    if (settings->encoder_cutoff > 0)
        reach = settings->encoder_cutoff * tl_graph_largest_spacing(ctx, &graph->mesh);
    if (!settings->encoder_reversed) {
        link_nearest(ctx, graph, TL_ENCODER, settings->encoder_neighbours, reach, base, match);
        return;
    }

    tl_graph mirror = *graph;
    link_to_points(ctx, &mirror, settings, settings->encoder_neighbours, reach, base, match);
    tl_edges outward = mirror.edges[TL_DECODER];
    graph->edges[TL_ENCODER] =
        (tl_edges){.count = outward.count, .source = outward.target, .target = outward.source};
    if (tl_ok(ctx))
        tl_edges_sort(ctx, &graph->edges[TL_ENCODER], graph->points.count, graph->mesh.count);
}

/* An edge between two nodes at one place has no direction but what rounding gave it, and the base has learned
 * that. So the edges that the base has keep its very values. */
static void copy_base_features(tl_ctx *ctx, tl_graph *graph, tl_set stage, const tl_graph *base,
                               tl_match *match)
{
    tl_match_edges(ctx, match, graph, base, stage);
    const tl_edges *edges = &graph->edges[stage];
    for (size_t e = 0; e < edges->count; e++) {
        int32_t in_base = match->in_base[stage][e];
        if (in_base >= 0)
            memcpy(edges->features + e * edges->width,
                   base->edges[stage].features + (size_t)in_base * edges->width,
                   edges->width * sizeof(float));
    }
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
    bool recognised = tl_edge_style_fit(base, stage, &style);
    if (!tl_require(ctx, recognised,
                    "the checkpoint's %s edges have features that are not EdgeLength and EdgeDirection as "
                    "tlkit knows them, so it runs on its own graph only",
                    tl_set_names[stage]))
        return;
    tl_edge_features(ctx, graph, stage, style);
    copy_base_features(ctx, graph, stage, base, match);
}

void tl_graph_restyle(tl_ctx *ctx, tl_graph *graph, const tl_graph *base)
{
    tl_match match = base ? tl_match_node_sets(ctx, graph, base) : (tl_match){0};
    for (tl_set stage = 0; tl_ok(ctx) && stage < TL_STAGES; stage++)
        add_features(ctx, graph, stage, base, &match);
}

static void add_mesh(tl_ctx *ctx, tl_graph *graph, const tl_graph_settings *settings, const tl_graph *base)
{
    if (settings->mesh_file) {
        graph->mesh = settings->mesh_file->nodes;
        if (!settings->transformer)
            graph->edges[TL_PROCESSOR] = settings->mesh_file->edges;
    } else if (settings->transformer) {
        tl_window_mesh_build(ctx, graph, settings, base);
    } else if (settings->base_mesh) {
        graph->mesh = base->mesh;
        graph->edges[TL_PROCESSOR] = base->edges[TL_PROCESSOR];
    } else {
        tl_mesh_build(ctx, graph, settings->levels, settings->margin_km);
    }
}

/* The model sees the longitude of a node at a pole, which could be any, so it has to be the base's. */
static void copy_base_longitudes(tl_nodes *mesh, const tl_nodes *base, const int32_t *in_base)
{
    for (size_t n = 0; n < mesh->count; n++)
        if (in_base[n] >= 0)
            mesh->radians[2 * n + 1] = base->radians[2 * (size_t)in_base[n] + 1];
}

/* Adds to the encoder's edges those from the boundary that lie within the chord `reach`. */
static void link_boundary(tl_ctx *ctx, tl_graph *graph, double reach)
{
    size_t first = graph->n_regional;
    tl_graph outer = {.mesh = graph->mesh,
                      .points = {.count = graph->points.count - first,
                                 .radians = graph->points.radians + 2 * first,
                                 .places = graph->points.places + first}};
    link_nearest(ctx, &outer, TL_ENCODER, TL_BOUNDARY_NEIGHBOURS, reach, NULL, &(tl_match){0});

    const tl_edges *before = &graph->edges[TL_ENCODER], *more = &outer.edges[TL_ENCODER];
    tl_edges all = tl_edges_new(ctx, before->count + more->count);
    for (size_t e = 0; e < before->count; e++)
        tl_edges_add(&all, before->source[e], before->target[e]);
    for (size_t e = 0; e < more->count; e++) {
        int32_t source = (int32_t)first + more->source[e];
        if (tl_edges_find(before, source, more->target[e]) < 0)
            tl_edges_add(&all, source, more->target[e]);
    }
    tl_edges_sort(ctx, &all, graph->points.count, graph->mesh.count);
    graph->edges[TL_ENCODER] = all;
}

static void link_limited_area(tl_ctx *ctx, tl_graph *graph, const tl_graph_settings *settings,
                              const tl_graph *base)
{
    if (settings->boundary_cutoff > 0 && tl_ok(ctx))
        link_boundary(ctx, graph, settings->boundary_cutoff * tl_graph_largest_spacing(ctx, &graph->mesh));
    tl_limited_set_mask(ctx, graph, base);
    tl_limited_crop_decoder(ctx, graph);
}

/* The points of a limited area have equal weights, as those of any region do. */
static void finish_limited_area(tl_ctx *ctx, tl_graph *graph)
{
    tl_limited_drop_unconnected(ctx, graph);
    graph->weights = TL_NEW(ctx, float, graph->points.count);
    for (size_t i = 0; i < graph->points.count; i++)
        graph->weights[i] = 1;
}

tl_graph *tl_graph_build(tl_ctx *ctx, tl_nodes points, size_t n_regional, const tl_graph_settings *settings,
                         const tl_graph *base)
{
    tl_graph *graph = TL_NEW(ctx, tl_graph, 1);
    *graph = (tl_graph){.points = points, .n_regional = n_regional};
    add_mesh(ctx, graph, settings, base);
    if (settings->limited && tl_ok(ctx))
        tl_limited_crop_mesh(ctx, graph, settings->margin_km);
    if (!tl_ok(ctx))
        return NULL;

    tl_match match = {0};
    if (base) {
        match = tl_match_node_sets(ctx, graph, base);
        copy_base_longitudes(&graph->mesh, &base->mesh, match.in_base[TL_MESH]);
    }

    link_encoder(ctx, graph, settings, base, &match);
    tl_check(ctx, graph->edges[TL_ENCODER].count > 0,
             "no point lies within graph.encoder_cutoff of a mesh node; raise it");
    link_to_points(ctx, graph, settings, settings->decoder_neighbours, INFINITY, base, &match);
    if (settings->limited)
        link_limited_area(ctx, graph, settings, base);
    for (tl_set stage = 0; tl_ok(ctx) && stage < TL_STAGES; stage++)
        if (!graph->edges[stage].features)
            add_features(ctx, graph, stage, base, &match);

    if (settings->limited)
        finish_limited_area(ctx, graph);
    else
        graph->weights = tl_voronoi_weights(ctx, &points, n_regional);
    tl_graph_share_loss(ctx, graph, settings->loss_share);
    return tl_ok(ctx) ? graph : NULL;
}
