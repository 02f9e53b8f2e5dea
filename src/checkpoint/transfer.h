/* transfer.h: from a checkpoint into a network that may have other graphs and other variables. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "checkpoint/transfer_report.h"

/* Sets every parameter by name, its columns and rows for variables by their names, and learned rows by their
 * place on the sphere. origins: [graph], the base's graph that each is nearest to. If `moments` is given, as
 * [parameter][TL_MOMENTS], the defined ones move the same way. A deterministic base becomes an
 * ensemble whose members all equal it; the seed is for the embedding of the noise. Returns the account. */
json_t *tl_transfer(tl_ctx *ctx, const tl_checkpoint *base, const tl_network *network, const size_t *origins,
                    const tl_tensor *moments, uint64_t seed);

/* The same for one model, a tensor at a time and on the host. */
typedef struct tl_mover tl_mover;
enum { TL_WEIGHTS = -1 };

tl_mover *tl_mover_new(tl_ctx *ctx, const tl_checkpoint *base, const tl_model *model, size_t origin);
/* The base's tensor behind a parameter, or NULL for a new one. */
const tl_entry *tl_mover_entry(tl_ctx *ctx, const tl_mover *mover, const tl_parameter *parameter);
/* `which` is TL_WEIGHTS or a moment. NULL after an error, and if the base lacks that moment. Weights are
 * entered in the account, which may be NULL. */
const float *tl_move(tl_ctx *ctx, const tl_mover *mover, const tl_parameter *parameter, int which,
                     json_t *account);
