/* base_scores.h: the errors of a run's base on the dates of its validation. The base forecasts once, before
 * the run starts, on its own graph, and is interpolated to the run's points as in tl-verify. The run's folder
 * keeps the result. */
#pragma once
#include "train/intake.h"
#include "train/validation/pictures.h"

typedef struct tl_base_scores tl_base_scores;

/* `samples` has an entry for each domain. The job is planned, but has taken no memory yet, and the base gets
 * at most `memory_limit` bytes. A base that cannot forecast is no error: the result then has the reason. All
 * ranks call this. */
tl_base_scores *tl_base_scores_compute(tl_ctx *ctx, const tl_job *job, const tl_validation_samples *samples,
                                       int64_t memory_limit);
/* Writes them into the run's folder, and frees them. */
void tl_base_scores_save(tl_ctx *ctx, tl_base_scores *scores, const char *folder);

/* Sums over points, weighted by area, in physical units. The CRPS of a single forecast is its absolute error.
 */
typedef struct {
    double weight, squared_error, crps;
} tl_base_errors;

/* What the folder has of one domain. */
typedef struct {
    const char *obstacle; /* why the base has no scores, in which case the rest is not set; or NULL */
    tl_samples samples;
    size_t n_outputs;
    const float *sums; /* tl_base_scores_at reads them */
    tl_shown_fields shown;
} tl_base_domain;

/* `samples` are those that the run has now. Only rank 0 may call this. */
tl_base_domain tl_base_scores_load(tl_ctx *ctx, const char *folder, const tl_job *job, size_t domain,
                                   const tl_validation_samples *samples);
/* Of the forecast from a time of the samples. Leads count from 1. It is all 0 for an output that the base
 * lacks. */
tl_base_errors tl_base_scores_at(const tl_base_domain *base, int64_t time, int lead, bool outside,
                                 size_t output);
/* Whether the base has forecast where the model has been scored, to judge by the weights of the two. */
bool tl_base_scores_cover(double base_weight, double model_weight);
