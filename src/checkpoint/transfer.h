/* transfer.h: from a checkpoint into a model that may have another graph. */
#pragma once
#include "checkpoint/checkpoint.h"

/* Sets every parameter: by name, and learned rows by their place on the sphere. If `moments` is given, as
 * [parameter][TL_MOMENTS], they move the same way.
 *
 * Returns the account: for each tensor of the model and of the file, an object with "name", "status" (copied,
 * remapped, new or dropped) and "detail". */
json_t *tl_transfer(tl_ctx *ctx, const tl_checkpoint *base, tl_model *model, const tl_tensor *moments);
/* The account of a model that starts from nothing. */
json_t *tl_account_of_new(tl_ctx *ctx, const tl_model *model);
size_t tl_account_count(const json_t *account, const char *status);
/* A line for each remapped tensor, and one for each group of others. */
void tl_account_note(tl_ctx *ctx, const json_t *account);
