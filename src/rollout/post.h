/* post.h: runs a model's post-processors on each step of a forecast, and its imputers on what is fed back.
 * anemoi-inference feeds back the outputs as it has written them, and so does this. */
#pragma once
#include "model/model.h"

typedef struct tl_post_plan tl_post_plan;

/* `holes` is [point of the graph, output], and says where there is no forecast. This adds those that the
 * post-processors make. Returns NULL if there is nothing to do. */
const tl_post_plan *tl_post_plan_new(tl_ctx *ctx, const tl_model *model, ts_device device, bool *holes);

/* These two do nothing without a plan, or in a trial. Their matrices are of one member and of the shard's own
 * points. This one changes forecast: [point, output], and the same columns of the next state's prognostic
 * variables, which may be missing. */
void tl_post_outputs(tl_workspace *w, const tl_post_plan *plan, tl_matrix forecast, tl_matrix prognostics);
/* Fills the holes of state: [point, input], and any NaN that a boundary has left for an imputer to copy into.
 */
void tl_post_refill(tl_workspace *w, const tl_post_plan *plan, tl_matrix state);
