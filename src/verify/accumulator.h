/* accumulator.h: all that is summed over the forecasts of a verification, and the scores that follow. */
#pragma once
#include "train/leakage.h"
#include "verify/forecast/analysis.h"
#include "verify/bootstrap.h"
#include "verify/metric.h"
#include "verify/forecast/spectrometer.h"

/* Checkpoints come first, then these two. */
enum { TL_PERSISTENCE, TL_CLIMATOLOGY, TL_BASELINES };

typedef struct {
    const char *name, *path; /* a baseline has no path */
    int members;
    bool interpolated; /* from its own points */
    tl_leakage leakage;
    double *sums;  /* [block, lead, area, quantity's sums and events] */
    double *ranks; /* [lead, area, quantity, members + 1]; NULL for one member */
} tl_system;

/* Spectra are taken at the first and the last lead, and at 24 hours. */
enum { TL_SPECTRUM_LEADS = 3 };
/* Of the analysis at the same dates; of members, which for a single one is the forecast; of their mean. */
typedef enum { TL_OF_TRUTH, TL_OF_MEMBERS, TL_OF_MEAN, TL_SPECTRA } tl_spectrum_kind;

typedef struct {
    int area;
    tl_spectrometer meter;
    double
        *power; /* [checkpoint, TL_SPECTRUM_LEADS, quantity, TL_SPECTRA, bins + 1]; the last is the count */
} tl_spectra;

/* A score minus another system's, and half its interval. Of a bias it compares the size. */
typedef struct {
    double difference, half;
} tl_gap;

typedef struct {
    tl_analysis *truth;
    tl_areas areas;
    tl_samples starts;
    json_t *damaged_inputs; /* as tl_list_damage lists them */
    int64_t block_seconds;
    int *block_of; /* [start] */
    tl_system *systems;
    int n_checkpoints;
    /* What tl_accumulator_begin adds. */
    const tl_bootstrap *bootstrap;
    size_t *offsets; /* [quantity + 1], of their sums */
    tl_spectra spectra[2];
    int n_spectra, spectrum_leads[TL_SPECTRUM_LEADS], n_spectrum_leads;
    tl_gap *
        *gaps; /* [lead, area, quantity]: [1 + threshold, checkpoint, system, metric]; tl_accumulator_end's */
} tl_accumulator;

/* A block has at least `block_seconds`, and more if there would be too many. */
void tl_accumulator_begin(tl_ctx *ctx, tl_accumulator *accumulator);
/* Takes the values, the climate and the size from the case, and the rest from the truth, which has been read.
 * Completes the case, in the current scope. */
void tl_accumulator_add(tl_ctx *ctx, const tl_accumulator *accumulator, int system, size_t start, int lead,
                        int quantity, tl_case *c);

/* What a score is of. */
typedef struct {
    int area, quantity, lead;
    int threshold; /* -1 for the values themselves */
} tl_cell;

static inline double tl_lead_hours(const tl_accumulator *accumulator, int lead)
{
    return (double)(lead * accumulator->truth->source.timestep) / 3600;
}

/* Whether the metric means anything here. */
bool tl_applies(const tl_accumulator *accumulator, tl_cell cell, tl_metric metric);
double tl_score(const tl_accumulator *accumulator, int system, tl_cell cell, tl_metric metric);
/* [members + 1], summing to 1; or NULL. */
double *tl_rank_shares(tl_ctx *ctx, const tl_accumulator *accumulator, int system, tl_cell cell);
/* [bin], as a mean over the forecasts; or NULL. */
double *tl_mean_power(tl_ctx *ctx, const tl_accumulator *accumulator, const tl_spectra *spectra, int system,
                      int which_lead, int quantity, tl_spectrum_kind kind);

/* Each checkpoint is compared with the first one and with the baselines. */
static inline bool tl_is_compared(const tl_accumulator *accumulator, int system, int against)
{
    return system < accumulator->n_checkpoints && against != system &&
           (against == 0 || against >= accumulator->n_checkpoints);
}

/* Resamples the sums, after the last case. */
void tl_accumulator_end(tl_ctx *ctx, tl_accumulator *accumulator);
/* NaN unless the pair is compared and the metric has a sense. */
tl_gap tl_gap_of(const tl_accumulator *accumulator, int system, int against, tl_cell cell, tl_metric metric);
