/* graph.h: data points, mesh nodes, and the three sets of edges between them. */
#pragma once
#include "base/ctx.h"
#include "geo/sphere.h"

enum { TL_MAX_NODES = 1 << 26, TL_MAX_EDGES = 1 << 30, TL_MAX_DEGREE = 4096, TL_MAX_LEVEL = 13 };
enum { TL_MAX_OCTAHEDRAL = 640 };

typedef struct {
    size_t count;
    float *radians; /* [node, 2]: latitude and longitude, as the model sees them */
    tl_vec *places;
} tl_nodes;

/* Borrows the array of radians, and checks its values. */
tl_nodes tl_nodes_new(tl_ctx *ctx, float *radians, size_t count);
tl_nodes tl_nodes_from_degrees(tl_ctx *ctx, const double *latitudes, const double *longitudes, size_t count);

/* Usually an edge has its length, and two components of its direction. */
enum { TL_USUAL_EDGE_WIDTH = 3, TL_MAX_EDGE_WIDTH = 64 };

/* The edges of a finished graph are sorted by target. */
typedef struct {
    size_t count;
    int32_t *source, *target;
    float *features; /* [edge, width] */
    size_t width;
} tl_edges;

/* An empty set without features, to which up to `capacity` edges may be added. */
tl_edges tl_edges_new(tl_ctx *ctx, size_t capacity);

static inline void tl_edges_add(tl_edges *edges, int32_t source, int32_t target)
{
    edges->source[edges->count] = source;
    edges->target[edges->count] = target;
    edges->count++;
}

/* The same edges, each from its target to its source. They share their arrays, and are not sorted. */
static inline tl_edges tl_edges_reversed(tl_edges edges)
{
    tl_edges reversed = edges;
    reversed.source = edges.target;
    reversed.target = edges.source;
    return reversed;
}

/* The first edge whose target is not below the given one. */
size_t tl_edges_first(const tl_edges *edges, int32_t target);
/* The edge between two nodes, or -1. Either node may be -1. */
int32_t tl_edges_find(const tl_edges *edges, int32_t source, int32_t target);
/* Checks the ends, and sorts stably by target. Returns [edge]: the index that it had before. */
int32_t *tl_edges_sort(tl_ctx *ctx, tl_edges *edges, size_t n_sources, size_t n_targets);

/* A graph's three sets of edges, which are its stages, and its two sets of nodes. Each can have learned
 * values. */
typedef enum {
    TL_ENCODER,
    TL_PROCESSOR,
    TL_DECODER,
    TL_STAGES,
    TL_POINTS = TL_STAGES,
    TL_MESH,
    TL_SETS
} tl_set;
extern const char *const tl_set_names[TL_SETS];

/* A sparse matrix is a set of edges with one feature, the weight. This makes an empty one. */
tl_edges tl_weights_new(tl_ctx *ctx, size_t capacity);
void tl_weights_add(tl_edges *edges, int32_t source, int32_t target, float weight);
/* Fails unless the ends are in range and the weights finite. */
void tl_weights_check(tl_ctx *ctx, const tl_edges *edges, size_t n_sources, size_t n_targets);
/* Copies a sparse matrix, whose edges may be in any order, and sorts it stably by target. `sources` and
 * `targets` give the new number of each old node: NULL keeps the numbers, and -1 drops the node's edges. */
tl_edges tl_weights_renumbered(tl_ctx *ctx, const tl_edges *edges, const int32_t *sources,
                               const int32_t *targets, size_t n_targets);

/* A truncation is two sparse matrices: from the points to the nodes of a coarse grid, and back. */
enum { TL_TO_COARSE, TL_TO_POINTS, TL_WAYS };
typedef struct {
    size_t nodes; /* of the coarse grid; 0 if the graph has no truncation */
    tl_edges ways[TL_WAYS];
} tl_truncation;

/* A copy in which point i has the number to[i]. */
tl_truncation tl_truncation_renumbered(tl_ctx *ctx, const tl_truncation *truncation, const int32_t *to,
                                       size_t n_points);

/* A sparse matrix from the nodes at which an ensemble's white noise is drawn, to those of the mesh. */
typedef struct {
    size_t nodes; /* 0 if the noise is drawn at the mesh itself */
    tl_edges weights;
} tl_noise_matrix;

typedef struct {
    const char *domain; /* its name among several graphs of one model, else NULL */
    tl_nodes points, mesh;
    size_t n_regional;         /* these come first among the points */
    tl_edges edges[TL_STAGES]; /* a transformer's processor has none */
    bool keeps_edges;          /* they follow those of a base (keep.h), and are not what a builder makes */
    float *weights;            /* [point], of the loss; they sum to 1 */
    bool *output_mask;         /* [point]: those that a limited-area model forecasts; NULL if all are */
    tl_truncation truncation;
    tl_noise_matrix noise;
    const struct tl_data_record
        *data; /* of its datasets (dataset/record.h), where a job has made one; else NULL */
} tl_graph;

size_t tl_set_size(const tl_graph *graph, tl_set set);

static inline const tl_nodes *tl_sources(const tl_graph *graph, tl_set stage)
{
    return stage == TL_ENCODER ? &graph->points : &graph->mesh;
}

static inline const tl_nodes *tl_targets(const tl_graph *graph, tl_set stage)
{
    return stage == TL_DECODER ? &graph->points : &graph->mesh;
}

/* The same graph with its points in another order: point i is point from[i] of the original. Shares the mesh.
 */
tl_graph *tl_graph_reorder(tl_ctx *ctx, const tl_graph *graph, const int32_t *from);
/* Gives the regional points equal weights that sum to `share`, and scales the others to the rest. With no
 * region or a share of NaN, it only scales. A limited area has the whole loss, whatever the share. */
void tl_graph_share_loss(tl_ctx *ctx, tl_graph *graph, double share);
