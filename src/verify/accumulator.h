/* accumulator.h: the partial sums of all cases of a verification, and the scores that follow from them. It
 * knows nothing of where forecasts and truths come from. */
#pragma once
#include "forecast/quantity.h"
#include "verify/bootstrap.h"
#include "verify/scoring.h"
#include "verify/systems.h"

enum { TL_ALL_LEADS = 0, TL_NO_THRESHOLD = -1 };

/* The strata of a case are the season, from December on, and then the hour in UTC for which it is valid. */
enum { TL_SEASONS = 4, TL_HOURS = 24, TL_STRATA = TL_SEASONS + TL_HOURS };

/* What one score is about. */
typedef struct {
    int area, quantity;
    int lead;      /* in steps from 1 on, or TL_ALL_LEADS */
    int threshold; /* one of the quantity's, or TL_NO_THRESHOLD */
} tl_cell;

typedef struct {
    /* The caller sets these. */
    const tl_scoring *scoring;
    tl_systems systems;
    tl_areas areas;
    tl_quantities quantities;
    const int64_t *starts; /* [n_starts] */
    size_t n_starts;
    int leads;
    int64_t timestep;            /* seconds between leads, or at least a time of which all are multiples */
    const int64_t *lead_seconds; /* [leads], rising; NULL if they are one step apart */
    tl_blocks blocks;

    /* tl_accumulator_begin sets these. */
    bool is_scored[TL_METRICS];
    size_t threshold_sums; /* how many sums each threshold has */
    size_t *offsets; /* [quantity + 1]: where its sums begin, which are those of values and thresholds */
    double *sums;    /* [system, block, lead, area, offsets[quantities.count]] */
    size_t n_sums;
    double **ranks; /* [system]: [lead, area, quantity, members + 1], or NULL without a rank histogram */
    double *strata; /* [system, area, quantity, TL_STRATA, TL_VALUE_SUMS], if the scoring has strata */

    /* tl_accumulator_end sets this, [quantity]: how many of the first thresholds the means are taken over. */
    int *averaged_thresholds;
} tl_accumulator;

/* Which forecast a case is. */
typedef struct {
    int system;
    size_t start;
    int lead, quantity;
} tl_case_id;

void tl_accumulator_begin(tl_ctx *ctx, tl_accumulator *accumulator);
/* Summarises the case, in the current scope, and adds it to the sums of every area. */
void tl_accumulator_add(tl_ctx *ctx, const tl_accumulator *accumulator, tl_case_id id, tl_case *c);
/* Call this after the last case, and before any score is taken. */
void tl_accumulator_end(tl_ctx *ctx, tl_accumulator *accumulator);

/* Whether the metric is scored in this cell. */
bool tl_accumulator_has(const tl_accumulator *accumulator, tl_cell cell, tl_metric metric);
/* NaN if it is undefined. A metric of events in a cell without a threshold is the mean over the thresholds.
 */
double tl_accumulator_score(const tl_accumulator *accumulator, int system, tl_cell cell, tl_metric metric);
/* A metric of values over all leads, in one stratum of the cell's area and quantity. */
double tl_accumulator_stratum_score(const tl_accumulator *accumulator, int system, tl_cell cell, int stratum,
                                    tl_metric metric);
/* [members + 1], with a sum of 1; or NULL if the system has no rank histogram in this cell. */
double *tl_accumulator_rank_shares(tl_ctx *ctx, const tl_accumulator *accumulator, int system, tl_cell cell);

static inline int64_t tl_accumulator_lead_seconds(const tl_accumulator *accumulator, int lead)
{
    return accumulator->lead_seconds && lead > 0 ? accumulator->lead_seconds[lead - 1]
                                                 : lead * accumulator->timestep;
}

/* The lead in the scoring's unit of time. */
static inline double tl_accumulator_lead_time(const tl_accumulator *accumulator, int lead)
{
    return (double)tl_accumulator_lead_seconds(accumulator, lead) / accumulator->scoring->lead_unit.seconds;
}

/* The rest is for resampling, which needs a cell's sums block by block. */
enum { TL_MOST_CELL_SUMS = TL_VALUE_SUMS + TL_MAX_NUMBERS * TL_THRESHOLD_SUMS };
size_t tl_accumulator_cell_size(const tl_accumulator *accumulator, tl_cell cell);
/* Adds the cell's sums in one block to `sums`. */
void tl_accumulator_collect(const tl_accumulator *accumulator, int system, tl_cell cell, int block,
                            double *sums);
double tl_accumulator_score_sums(const tl_accumulator *accumulator, int system, tl_cell cell,
                                 tl_metric metric, const double *sums);
