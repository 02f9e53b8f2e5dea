/* job.h: a model on its data, ready to train or to forecast. */
#pragma once
#include "data/source.h"
#include "train/layout.h"

typedef enum { TL_SCRATCH, TL_WARM_START, TL_FORK, TL_RESUME, TL_FORECAST } tl_purpose;

typedef struct {
    tl_purpose purpose;
    const tl_checkpoint *base; /* NULL from scratch */
    tl_recipe *recipe;
    tl_layout layout;
    tl_source source;
    tl_model *model; /* placed, but without values */
} tl_job;

/* Checks the settings against the base and the data. Writes nothing. */
tl_job *tl_job_new(tl_ctx *ctx, tl_purpose purpose, const tl_checkpoint *base, const json_t *settings);
/* A few lines on the model, the data and the graph. */
void tl_job_note(tl_ctx *ctx, const tl_job *job);
