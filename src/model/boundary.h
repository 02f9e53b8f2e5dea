/* boundary.h: the rows of a shard's states that a limited-area model does not forecast. */
#pragma once
#include "graph/shard.h"
#include "kernels/workspace.h"

typedef struct {
    int64_t count;         /* of the shard's own points that are in tl_limited_boundary */
    const int32_t *rows;   /* [count]: their rows in a state */
    const int32_t *places; /* [count]: their places among all points of the boundary */
} tl_boundary_rows;

/* Zeroed for a graph without an output mask. The lists are on the host. */
tl_boundary_rows tl_boundary_rows_new(tl_ctx *ctx, const tl_graph *graph, const tl_shard *shard);
void tl_boundary_rows_upload(tl_ctx *ctx, tl_boundary_rows *boundary, tl_placement on);
/* How many of the shard's own points are among those of tl_limited_decoded. */
int64_t tl_boundary_rows_decoded(const tl_graph *graph, const tl_shard *shard);
