/* partition.h: which shard owns each point and mesh node. */
#pragma once
#include "graph/graph.h"

typedef struct {
    int count;
    int32_t *points, *mesh; /* [node], its shard */
} tl_partition;

/* Compact parts with equally many mesh nodes, and equally many points, since each stage waits for the one
 * before. A mesh without edges is a sequence, and is cut into runs. */
tl_partition tl_partition_new(tl_ctx *ctx, const tl_graph *graph, int count);
