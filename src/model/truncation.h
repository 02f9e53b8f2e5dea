/* truncation.h: the graph's interpolations to a coarse grid and back, for one shard's points. These are parts
 * of the functions of constants.h. */
#pragma once
#include "model/model.h"

void tl_truncation_prepare(tl_ctx *ctx, tl_model *model);
int64_t tl_truncation_bytes(const tl_model *model);
void tl_truncation_upload(tl_ctx *ctx, tl_model *model, tl_placement on);
