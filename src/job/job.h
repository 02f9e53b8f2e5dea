/* job.h: a network on its data, ready to train or to forecast. */
#pragma once
#include "job/domain.h"
#include "loader/source.h"
#include "tape/recompute.h"

typedef enum { TL_SCRATCH, TL_WARM_START, TL_FORK, TL_RESUME, TL_FORECAST } tl_purpose;

/* The properties of the settings that come from the base. */
static inline unsigned tl_inherited(tl_purpose purpose)
{
    return TL_OF_MODEL | (purpose == TL_FORK || purpose == TL_RESUME ? TL_OF_RUN : 0) |
           (purpose == TL_RESUME ? TL_OF_START : 0);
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
    tl_domain *domains; /* a nowcaster has none of these */
    size_t n_domains;
    tl_network *network; /* declared; plan/memory.h places it */
    tl_workspace work;
    tl_plan plan;
    int ranks, rank; /* -1 for the most burdened one of a job that is only planned */
    /* A replica has `groups` groups of members, each on `shards` consecutive ranks. */
    int shards, groups, replica, replicas;
    /* Of a forecast: all members, and those that start from the same inputs together. */
    int forecast_members, at_once;
    int64_t perturber_bytes;
    int64_t start_up_bytes; /* the most that was resident while the job was made */
    const json_t *settings; /* the user's; may be NULL */
} tl_job;

/* Checks the settings against the base and the data. Writes nothing. With `planned_ranks`, the job is only
 * planned, for so many: it may have descriptions in place of datasets, and a GPU that is not there. */
tl_job *tl_job_new(tl_ctx *ctx, tl_purpose purpose, const tl_checkpoint *base, const json_t *settings,
                   int planned_ranks);
/* Cuts out this rank's shard of each graph, and makes its tiles. Consecutive ranks form a replica. */
void tl_job_divide(tl_ctx *ctx, tl_job *job, int shards, int groups);

static inline bool tl_only_planned(const tl_job *job)
{
    return job->rank < 0;
}

/* tl_transfer from the base. */
json_t *tl_job_load(tl_ctx *ctx, const tl_job *job, const tl_tensor *moments);
/* A few lines on the model, the data and the graphs. */
void tl_job_note(tl_ctx *ctx, const tl_job *job);
/* The domain's own period, else the recipe's, with the key that gave it. NULL if there is none. */
const tl_period *tl_period_of(tl_ctx *ctx, const tl_job *job, const tl_domain *domain, bool validation,
                              const char **key);
