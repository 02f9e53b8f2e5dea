/* job.h: a network on its data, ready to train or to forecast. */
#pragma once
#include "job/layout.h"
#include "loader/source.h"
#include "tape/recompute.h"

typedef enum { TL_SCRATCH, TL_WARM_START, TL_FORK, TL_RESUME, TL_FORECAST } tl_purpose;

/* A job takes from its base the settings that have any of these properties. */
static inline unsigned tl_job_inherited(tl_purpose purpose)
{
    if (purpose == TL_RESUME)
        return TL_OF_MODEL | TL_OF_RUN | TL_OF_START;
    return purpose == TL_FORK ? TL_OF_MODEL | TL_OF_RUN : TL_OF_MODEL;
}

typedef struct {
    const tl_domain_recipe *recipe;
    tl_layout layout;
    tl_source source; /* of this rank's points, once the job is divided */
    const tl_model *model;
    tl_period validated; /* the dates of its validation, which a resumed run keeps to */
} tl_domain;

typedef struct {
    tl_purpose purpose;
    const tl_checkpoint *base; /* NULL from scratch */
    tl_recipe *recipe;
    const json_t *settings; /* the user's own; may be NULL */
    tl_domain *domains;     /* only a model on graphs has these */
    size_t n_domains;
    tl_network *network;    /* declared; plan/memory.h places it */
    int64_t start_up_bytes; /* the most that was resident while the job was made */
    tl_workspace work;
    tl_plan plan;

    int ranks, rank; /* the rank is -1 in a job that is only planned, and stands for the most burdened one */
    /* A replica has `groups` groups of members, each on `shards` consecutive ranks. */
    int shards, groups, replica, replicas;

    /* forecast/inference.h sets these for the memory plan. */
    int forecast_members;
    int at_once;            /* how many members start from the same inputs together */
    bool keeps_all_members; /* their states exist at the same time, and not one round after another */
    int64_t perturber_bytes;
} tl_job;

/* Checks the settings against the base and the data. Writes nothing. With `planned_ranks`, the job is only
 * planned, for so many: it may have descriptions in place of datasets, and a GPU that is not there. */
tl_job *tl_job_new(tl_ctx *ctx, tl_purpose purpose, const tl_checkpoint *base, const json_t *settings,
                   int planned_ranks);
/* The same for a forecast. `domain` chooses one of the base's domains, and may be NULL if it has only one. */
tl_job *tl_job_for_forecast(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings,
                            const char *domain);
/* The same on the base's own points, without opening a dataset. Its source has the points and the variables,
 * and nothing to read. Settings of the data or the model are refused. */
tl_job *tl_job_without_data(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings,
                            const char *domain);
/* The same on what the base has on record of its datasets, whose stand-ins have fields and dates, but no
 * points and no values. The graph's `data` is that record. */
tl_job *tl_job_on_record(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings);
/* Cuts out this rank's shard of each graph, and makes its tiles. Consecutive ranks form a replica. */
void tl_job_divide(tl_ctx *ctx, tl_job *job, int shards, int groups);

static inline bool tl_job_is_only_planned(const tl_job *job)
{
    return job->rank < 0;
}

/* Gives the placed network the base's weights, and returns tl_transfer's account of them. `moments` may be
 * NULL. */
json_t *tl_job_load(tl_ctx *ctx, const tl_job *job, const tl_tensor *moments);
/* A few lines on the model, the data and the graphs. */
void tl_job_note(tl_ctx *ctx, const tl_job *job);
/* The period of training or of validation: the domain's own, else the recipe's, else NULL. Sets `key` to the
 * setting, for messages. */
const tl_period *tl_job_period(tl_ctx *ctx, const tl_job *job, const tl_domain *domain, bool validation,
                               const char **key);
