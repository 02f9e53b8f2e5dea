/* ancestry.h: the dates that a nowcaster was trained on, and whether it is scored on any of them. */
#pragma once
#include "runs/ancestry.h"
#include "runs/leakage.h"

/* The tl_span_reader of nowcasters. */
void tl_nowcast_span(const tl_sample_span *span, json_t *rows);
/* The dates that the checkpoint and its ancestors were trained on, as rows of checkpoint/training_dates.h. */
json_t *tl_nowcast_training_dates(tl_ctx *ctx, const tl_checkpoint *checkpoint);
/* Compares those with the scored dates, and logs what it finds under the nowcaster's name. */
tl_leakage tl_leakage_of_nowcaster(tl_ctx *ctx, const tl_checkpoint *checkpoint, const char *name,
                                   tl_scored scored);
