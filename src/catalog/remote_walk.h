/* remote_walk.h: tl_files_walk for an address. */
#pragma once
#include "base/ctx.h"

/* Visits the objects and Zarr stores at a bare address, under it, or at what its wildcards match. `visit`
 * runs in a scope of its own, and returns whether the walk goes on. `passes_over` tells by its address what
 * to leave out. */
typedef struct {
    bool (*visit)(tl_ctx *ctx, const char *address, void *payload);
    bool (*passes_over)(tl_ctx *ctx, const char *address);
    void *payload;
    int max_depth;
} tl_remote_walker;

void tl_remote_walk(tl_ctx *ctx, const tl_remote_walker *walker, const char *address);
