/* job.h: a network on its data, ready to train or to forecast. */
#pragma once
#include "data/source.h"
#include "model/plan.h"
#include "train/layout.h"

typedef enum { TL_SCRATCH, TL_WARM_START, TL_FORK, TL_RESUME, TL_FORECAST } tl_purpose;

typedef struct {
    const tl_domain_recipe *recipe;
    tl_layout layout;
    tl_source source;
    const tl_model *model;
} tl_domain;

typedef struct {
    tl_purpose purpose;
    const tl_checkpoint *base; /* NULL from scratch */
    tl_recipe *recipe;
    tl_domain *domains;
    size_t n_domains;
    tl_network *network; /* declared; budget.h places it */
    tl_work work;
    tl_plan plan;
    bool only_planned;
    int64_t start_up_bytes; /* the most that was resident while the job was made */
} tl_job;

/* Checks the settings against the base and the data. Writes nothing. A job that is `only_planned` may
 * have descriptions in place of datasets, and a GPU that is not there. */
tl_job *tl_job_new(tl_ctx *ctx, tl_purpose purpose, const tl_checkpoint *base, const json_t *settings, bool only_planned);
/* tl_transfer from the base. */
json_t *tl_job_load(tl_ctx *ctx, const tl_job *job, const tl_tensor *moments);
/* A few lines on the model, the data and the graphs. */
void tl_job_note(tl_ctx *ctx, const tl_job *job);
/* The domain's own period, else the recipe's, with the key that gave it. NULL if there is none. */
const tl_period *tl_period_of(tl_ctx *ctx, const tl_job *job, const tl_domain *domain, bool validation,
                              const char **key);
