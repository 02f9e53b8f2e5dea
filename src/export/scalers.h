/* scalers.h: the weights of a loss's parts as Anemoi's scalers. */
#pragma once
#include "export/parts.h"

#define TL_SCALERS "anemoi.training.losses.scalers."

/* The blocks of the config under "training". */
typedef struct {
    json_t *groups, *scalers;
    json_t *of_part[TL_MAX_LOSS_PARTS]; /* the names of the scalers of each part's variables */
} tl_variable_scalers;

/* Returns whether Anemoi's scalers can state every output's weight. An export for training fails otherwise.
 */
bool tl_export_scalers(tl_ctx *ctx, const tl_exporter *e, tl_variable_scalers *scalers);
