/* batches.h: a nowcaster's passes over clips, to learn from them and to be judged on them. The functions are
 * those of tl_task, and t->task_state is a tl_nowcast_run. */
#pragma once
#include "nowcast/training/samples.h"

typedef struct {
    tl_nowcast_model *model;
    int part;                   /* that the run trains */
    int at_once;                /* clips that pass through it together */
    tl_nowcast_domain *domains; /* NULL for a run that only imports */
    tl_nowcast_samples samples[TL_MAX_DOMAINS];
    size_t n_sampled;     /* domains that have samples: all, or none in a run of no steps */
    int64_t counted_step; /* up to which the model's parts count the run's steps */
} tl_nowcast_run;

tl_tensor tl_batches_add_gradients(tl_ctx *ctx, tl_training *t, size_t domain);
tl_probe_losses tl_batches_probe(tl_ctx *ctx, tl_training *t);
const tl_validation *tl_batches_validate(tl_ctx *ctx, tl_training *t);
