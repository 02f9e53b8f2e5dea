/* shard.h: the part of a graph that one rank computes. It owns the edges into its own nodes. */
#pragma once
#include "graph/partition.h"
#include "parallel/halo.h"
#include "parallel/ranks.h"

typedef struct {
    tl_partition partition;
    int first_rank; /* the rank of shard 0 in this replica */
    /* Their sources are rows of the stage's halo, and their targets count the shard's own nodes. */
    tl_edges edges[TL_STAGES];
    tl_halo halos[TL_STAGES]; /* the encoder's is of the points, and has the shard's own first */
    /* The index in the whole graph of each of the shard's edges, its points (those of the halo too) and its
     * own mesh nodes. NULL if the shard is the whole graph. Those that it owns are in the graph's order. */
    const int32_t *index[TL_SETS];
    int64_t sizes[TL_SETS];
} tl_shard;

/* `rank` counts over all replicas, or is -1 for the shard with the largest halos. `window` is how far a
 * transformer attends. */
tl_shard tl_shard_new(tl_ctx *ctx, const tl_graph *graph, tl_partition partition, int rank, int window);

static inline int64_t tl_shard_own_points(const tl_shard *shard)
{
    return shard->halos[TL_ENCODER].n_own;
}

/* The ranks that have the shards of this copy of the graph. */
tl_ranks tl_shard_ranks(const tl_shard *shard);

/* Picks the shard's rows from rows: [edge or node of the whole graph, width]. If the shard is the whole
 * graph, it returns `rows` itself. */
float *tl_shard_select(tl_ctx *ctx, const tl_shard *shard, tl_set set, float *rows, size_t width);
/* Collects own: [own point, width] from the shards whose ranks start at first_rank. They all call this, and
 * so does rank 0, where it returns [point, width]. */
const float *tl_shard_gather(tl_ctx *ctx, const tl_shard *shard, int first_rank, size_t n_points,
                             const float *own, size_t width);
