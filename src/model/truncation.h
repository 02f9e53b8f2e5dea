/* truncation.h: reference-field truncation (Lang et al., 2026). A step adds its change to the latest state as
 * a coarse grid has it, so that small-scale noise does not pile up from step to step. */
#pragma once
#include "model/model.h"

/* Parts of tl_model_prepare, tl_constant_bytes and tl_model_upload. */
void tl_truncation_prepare(tl_ctx *ctx, tl_model *model);
int64_t tl_truncation_bytes(const tl_model *model);
void tl_truncation_upload(tl_ctx *ctx, tl_model *model, tl_placement on);

/* The state at all coarse nodes, as scratch; the way up is the caller's. All shards call these together. */
tl_matrix tl_truncate(tl_workspace *w, const tl_model *model, tl_matrix state);
/* From the gradient of the reference field, adds to that of the state. */
void tl_truncate_backward(tl_workspace *w, const tl_model *model, tl_matrix d_reference, tl_matrix d_state);
