/* forecast_state.h: what the run of a forecast model stores beside runs/state.h. */
#pragma once
#include "job/job.h"

typedef struct {
    /* Whether the run began on nodes or edges that its base had not seen, or by adding noise to it. Some
     * groups of parameters then learn faster. */
    bool new_graph, new_noise;
    /* What tlkit cannot reproduce of an imported loss, and of the way that a graph was made; or NULL. */
    const char *cannot_train, *cannot_rebuild;
    json_t *chosen_for_validation;     /* the keys that were auto, as train/validation/validation_size.h gives
                                          them; may be     NULL */
    tl_samples probed[TL_MAX_DOMAINS]; /* a count of 0 until they are chosen */
} tl_forecast_state;

/* What a checkpoint has of the dates of one domain. */
typedef struct {
    bool stored;
    const json_t *checksums;    /* of loader/integrity.h */
    const tl_period *validated; /* the dates of its validation, or NULL */
} tl_dates_read;

/* The state in the job's base if the job resumes that run, and else that of a new run. */
tl_forecast_state tl_forecast_state_load(tl_ctx *ctx, const tl_job *job);
/* Nothing is stored unless the job resumes its base's run. */
tl_dates_read tl_forecast_state_dates_read(tl_ctx *ctx, const tl_job *job, size_t domain);
/* Sets the fields of both, the latter from the ledgers of the job's domains. */
void tl_forecast_state_store(const tl_forecast_state *state, const tl_job *job, json_t *fields);
/* The settings of a fork, with "auto" for what its base chose for its own length and the user leaves open. */
const json_t *tl_forecast_state_fork_settings(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings);
/* A new reference to the list of their times, as a run stores it. */
json_t *tl_samples_json(tl_samples samples);
