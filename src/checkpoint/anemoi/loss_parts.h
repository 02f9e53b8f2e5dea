/* loss_parts.h: Anemoi's loss as a list of parts, out of the classes that combine and wrap them. loss.c makes
 * settings of each, and scalers.c finds its weights. */
#pragma once
#include "checkpoint/anemoi/rules.h"

typedef struct {
    const char *path;       /* in the config */
    const json_t *settings; /* with those that an enclosing loss hands down */
    const json_t *scalers;  /* the names of those that it gets */
    double weight;
    bool filtered; /* it stands in a FilteringLossWrapper */
} tl_anemoi_part;

typedef struct {
    tl_anemoi_part items[TL_MAX_LOSS_PARTS];
    size_t count;

} tl_anemoi_parts;

/* It has at least one part, whose settings are NULL if the config has no loss. */
tl_anemoi_parts tl_loss_parts_import(tl_ctx *ctx, const tl_import *import);
/* N for anemoi-training 0.N. If the file does not state it, the last release with its layout of the config.
 */
int tl_loss_parts_release(const tl_import *import);
/* Records that training is refused, because "its WHAT is VALUE". */
void tl_loss_parts_refuse(tl_ctx *ctx, const tl_import *import, const char *what, const char *value);
