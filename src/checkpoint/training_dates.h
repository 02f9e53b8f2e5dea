/* training_dates.h: the dates that weights were trained on, as rows of JSON. docs/formats.md has their keys.
 */
#pragma once
#include "base/date.h"
#include "base/json.h"

/* Fields of a description. The first has the rows of all earlier training, and the second those of the run's
 * own samples, which count from its first step. */
#define TL_BASE_DATES "base_dates"
#define TL_RUN_DATES "run_dates"
/* The "run_id" or "path" of what an Anemoi run started from, whose dates its checkpoint does not have. */
#define TL_STARTED_FROM "started_from"

typedef struct {
    tl_period *items;
    size_t count;
} tl_periods;

/* Who trained on some dates. Each member may be NULL. */
typedef struct {
    const char *run_id, *domain;
    const char *part;          /* of a model whose parts are trained one by one */
    const char *simulation;    /* the path of simulated data, whose dates mean nothing outside it */
    const tl_period *held_out; /* a sample that touches this was not trained on, whatever its dates */
} tl_trainer;

/* Dates on which weights are scored. */
typedef struct {
    tl_periods periods;
    const char *simulation; /* as in tl_trainer */
} tl_scored;

/* Appends a row. An empty period adds none. */
void tl_training_dates_add(json_t *rows, tl_trainer trainer, tl_period period);
/* Appends at most 32 rows for the periods, whose starts rise, by closing their shortest gaps. A gap with
 * dates of `kept_out`, which may be NULL, is closed last. */
void tl_training_dates_add_all(tl_ctx *ctx, json_t *rows, tl_trainer trainer, tl_periods periods,
                               const tl_period *kept_out);
/* Appends a row without dates, for training of which they are not known. `run_id` may be NULL. */
void tl_training_dates_add_unknown(json_t *rows, const char *run_id);
/* Appends those of `more` that say something new. */
void tl_training_dates_merge(json_t *rows, const json_t *more);

/* The rows that have any of the scored dates, each cut to the first and the last of those. */
json_t *tl_training_dates_overlaps(tl_ctx *ctx, const json_t *rows, tl_scored scored);
/* The first row without dates, or NULL. */
const json_t *tl_training_dates_unknown(const json_t *rows);
