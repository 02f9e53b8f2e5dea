/* future_forcings.h: the forcings of a forecast's later steps. Where a dataset has the date, they are its
 * own. Where it does not, those that follow from place and time are computed, and the others stay as they
 * were at the start. */
#pragma once
#include "loader/source.h"

typedef struct {
    const tl_source *source;
    /* [variable]: the source's maps, except that they compute every forcing that can be computed. */
    const tl_variable_map *computing[TL_PARTS];
} tl_future_forcings;

tl_future_forcings *tl_future_forcings_new(tl_ctx *ctx, const tl_source *source);
/* Fails if a forecast from `start` would compute a forcing that the data defines otherwise. Unless it may
 * `hold` any forcing, it also fails if it would keep the latest values of one that changes. */
void tl_future_forcings_check(tl_ctx *ctx, const tl_future_forcings *future, int64_t start, int last_lead,
                              bool hold);
/* Sets the forcings of state: [point, variable], `lead` steps after the start. The scratch memory is that of
 * tl_source_read. */
void tl_future_forcings_read(tl_ctx *ctx, const tl_future_forcings *future, int64_t start, int lead,
                             float *state, void *scratch);
