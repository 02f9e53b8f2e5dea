/* matrices.h: a shard's part of the graph's sparse matrices, which are those of a truncation and of the
 * noise. These are parts of the functions of constants.h. */
#pragma once
#include "model/model.h"

void tl_matrices_prepare(tl_ctx *ctx, tl_model *model);
int64_t tl_matrices_bytes(const tl_model *model);
void tl_matrices_upload(tl_ctx *ctx, tl_model *model, tl_placement on);
