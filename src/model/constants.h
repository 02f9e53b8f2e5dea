/* constants.h: what a model's kernels read of the graph and the variables. network.h places the parameters.
 */
#pragma once
#include "model/model.h"

/* Makes the tiles and the other constants for one shard, on the host. */
void tl_constants_prepare(tl_ctx *ctx, tl_model *model, tl_shard shard, ts_dtype products, int64_t tile_rows);
/* What they take on a GPU. */
int64_t tl_constants_bytes(const tl_model *model);
void tl_constants_upload(tl_ctx *ctx, tl_model *model, tl_placement on);
