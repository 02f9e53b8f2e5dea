/* transfer.h: from a checkpoint into a network that may have other graphs and other variables. */
#pragma once
#include "checkpoint/account.h"
#include "checkpoint/checkpoint.h"

/* Sets every parameter by name, its columns and rows for variables by their names, and learned rows by their
 * place on the sphere. origins: [graph], the base's graph that each is nearest to. If `moments` is given, as
 * [parameter][TL_MOMENTS], the defined ones move the same way. Returns the account. */
json_t *tl_transfer(tl_ctx *ctx, const tl_checkpoint *base, const tl_network *network, const size_t *origins,
                    const tl_tensor *moments);
