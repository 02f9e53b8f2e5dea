/* future_forcings.h: the forcings of a forecast's later steps. Where a dataset has the date they are its own.
 * Where it does not, those that follow from place and time are computed, and the others stay as they were at
 * the start. */
#pragma once
#include "loader/source.h"

typedef struct {
    const tl_source *source;
    const tl_variable_map *computing[TL_PARTS]; /* the source's feeds, but computing all that can be */
} tl_future_forcings;

tl_future_forcings *tl_future_forcings_new(tl_ctx *ctx, const tl_source *source);
/* Fails if a forecast from `start` would hold a forcing that changes, unless it may `hold` any; or would
 * compute one that the data defines otherwise. */
void tl_future_forcings_check(tl_ctx *ctx, const tl_future_forcings *ahead, int64_t start, int last_lead,
                              bool hold);
/* As tl_source_read. It sets only the forcings. */
void tl_future_forcings_read(tl_ctx *ctx, const tl_future_forcings *ahead, int64_t start, int lead,
                             float *state, void *room);
