/* state.h: what a run knows of itself beside its tensors. Each checkpoint stores this in its description
 * (docs/formats.md), and a resumed run goes on from there. */
#pragma once
#include "optim/spikes.h"
#include "runs/divergence.h"
#include "runs/leakage.h"
#include "runs/validation.h"

/* The samples of one domain as the run first found them. A resumed run keeps to these. */
typedef struct {
    size_t count;        /* 0 if none are recorded */
    int64_t first, last; /* the times of the first and the last; without a record, all times */
    int64_t checksum;    /* the CRC-32 of all their times; -1 if it is not known */
} tl_sample_record;

/* The validation with the least loss. */
typedef struct {
    int64_t step;  /* -1 if there is none */
    double loss;   /* INFINITY if there is none */
    int abandoned; /* the number of the folder that its weights were set aside in, or 0 */
} tl_best;

typedef struct {
    const char *run_id;
    size_t n_domains;
    bool device_chose_precision; /* the recipe's precision was "auto" */
    tl_sample_record samples[TL_MAX_DOMAINS];

    /* The samples, the rate and the validations all follow from the step and the recipe. */
    int64_t step;           /* updates that are done */
    int64_t optimiser_step; /* at the latest save, those and the updates that the moments saw in the base */
    bool finished;          /* as of the latest save */
    double loss;            /* of the latest update's batch; NaN before the first */

    tl_health health;
    int64_t sound_step; /* of the latest checkpoint that a probe found sound */
    tl_spikes spikes;

    tl_validation validation; /* the latest; change it with tl_run_state_set_validation */
    tl_best best;
    int validations_without_gain;
    json_t
        *comparison; /* train/validation/comparison.h, or NULL; change it with tl_run_state_set_comparison */

    /* Reports that the run only passes on to its files and its summary. The state borrows them. */
    json_t *recipe;        /* every setting, by dotted key */
    json_t *parent;        /* runs/lineage.h; NULL from scratch */
    json_t *tensors;       /* checkpoint/transfer_report.h */
    json_t *damaged_dates; /* loader/integrity.h; NULL for data that is not screened */
    tl_run_dates dates;

    tl_ctx validation_memory; /* owns the scores, which must outlive the scope that made them */
} tl_run_state;

/* The state of a run that has not started. */
tl_run_state *tl_run_state_new(tl_ctx *ctx);
/* The state in a checkpoint's description, from which it borrows. What that lacks is as in a new run. */
tl_run_state *tl_run_state_load(tl_ctx *ctx, const json_t *description);
/* The description of a checkpoint of this state. */
json_t *tl_run_state_json(tl_ctx *ctx, const tl_run_state *state);

/* Keeps a copy. */
void tl_run_state_set_validation(tl_run_state *state, const tl_validation *validation);
/* Keeps a reference. `comparison` may be NULL. */
void tl_run_state_set_comparison(tl_run_state *state, json_t *comparison);
/* Whether so many validations in a row have had no gain that train.patience has run out. */
bool tl_run_state_has_stalled(const tl_run_state *state, const tl_recipe *recipe);

/* A new reference; NULL if there is no best validation. */
json_t *tl_best_json(tl_best best);
/* `stored` may be NULL. */
tl_best tl_best_load(const json_t *stored);
