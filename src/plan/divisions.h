/* divisions.h: the ways to divide a job's ranks into replicas, groups of members and shards. */
#pragma once
#include "job/job.h"

/* One sample takes shards x groups ranks. */
typedef struct {
    int shards, groups;
} tl_division;

typedef struct {
    tl_division *items;
    size_t count; /* 0 after an error */
} tl_divisions;

/* Those that the settings allow, in the order in which they are to be tried: the fewest ranks to a sample,
 * and of those the most groups, since members exchange far less than shards. */
tl_divisions tl_divisions_for_training(tl_ctx *ctx, const tl_job *job);
/* The same for a forecast, whose one sample takes all ranks. */
tl_divisions tl_divisions_for_forecast(tl_ctx *ctx, const tl_job *job);
