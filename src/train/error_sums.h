/* error_sums.h: forecasts from a domain's samples, reduced to weighted sums of their errors over the points.
 * Validation and the probe both read these. All ranks make the calls, and all get the whole sums. */
#pragma once
#include "job/job.h"
#include "rollout/forecast.h"
#include "train/stop.h"
#include "verify/bootstrap.h"

/* How the points are weighted. */
typedef enum {
    TL_INSIDE_REGION,  /* regional points by their area, and the others not at all */
    TL_OUTSIDE_REGION, /* the reverse; this is all of a global model */
    TL_AS_IN_LOSS,
    TL_REGION_AS_IN_LOSS, /* the regional points' part of that */
    TL_WEIGHTINGS
} tl_weighting;

/* Of one output at one lead, in normalised units. A missing target adds to none of them. */
typedef struct {
    double weight;      /* of the targets that are present; it turns the others into means */
    double model;       /* the squared error of the members' mean */
    double persistence; /* the squared error of the start */
    /* These are 0 unless there are several members. The first two are the terms of the CRPS. */
    double member_error; /* the mean absolute error of the members */
    double member_gap;   /* the mean absolute difference of two members */
    double variance;     /* of the members */
} tl_error_terms;

/* Samples of one domain, ready to be scored. */
typedef struct {
    tl_job *job;
    const tl_domain *domain;
    tl_samples samples;
    tl_tensor weights; /* [tl_weighting, own point] */
    bool skips_loss;   /* the sums of the loss stay 0 */
    tl_blocks blocks;  /* unless their count is 0, each has sums of its own */
    /* May be NULL. The ranks that make the first sample's forecast call it with each lead. */
    void (*visit_first)(tl_workspace *w, tl_lead lead, void *payload);
    void *payload;
} tl_scored_samples;

typedef struct {
    size_t n_outputs;
    double *values; /* [lead, term, tl_weighting, output], and then the sums of the loss's parts */
    size_t count;   /* of those values. The same for each further block follow them */
} tl_error_sums;

/* The sums of some samples, for a later validation of the same weights to take over. */
typedef struct {
    tl_samples samples; /* a count of 0 if there are none */
    tl_error_sums sums;
} tl_known_sums;

/* For a job that is placed. */
tl_scored_samples tl_error_sums_prepare(tl_ctx *ctx, tl_job *job, size_t domain, tl_samples samples);
/* The same without measuring the points' areas, which takes seconds on a large globe. The sums by area stay
 * 0. */
tl_scored_samples tl_error_sums_prepare_as_in_loss(tl_ctx *ctx, tl_job *job, size_t domain,
                                                   tl_samples samples);
/* Forecasts from every sample. Returns false after an error, and if `stop`, which may be NULL, cut it short.
 */
bool tl_error_sums_compute(tl_ctx *ctx, const tl_scored_samples *scored, const tl_stop *stop,
                           tl_error_sums *sums);
/* Sums of zero, in so many blocks. */
tl_error_sums tl_error_sums_new(tl_ctx *ctx, const tl_model *model, int steps, int blocks);
/* Adds the first block of `more`, which has as many leads. */
void tl_error_sums_add(tl_error_sums *sums, tl_error_sums more);

tl_error_sums tl_error_sums_of_block(const tl_error_sums *sums, int block);
/* Leads count from 1. */
tl_error_terms tl_error_sums_at(const tl_error_sums *sums, int lead, tl_weighting weighting, size_t output);
/* The almost fair CRPS, as a weighted sum like the terms. With an alpha of 1 it is the fair one. */
double tl_error_terms_crps(tl_error_terms terms, int members, double alpha);
/* A part of the model's loss, summed over the samples and their leads. */
double tl_error_sums_loss(const tl_error_sums *sums, int part);
