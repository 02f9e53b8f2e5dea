/* pairing.h: the values of a region and its globe at the same probes, on a sample of their dates. */
#pragma once
#include "loader/source.h"

/* Dates come in runs of up to three, one step of the model apart, so that changes in time can be compared. */
enum { TL_RUN = 3, TL_MAX_PAIRED = 8 * TL_RUN };

typedef struct {
    const tl_source *source;
    size_t n_dates, n_probes;
    int64_t times[TL_MAX_PAIRED];
    float *values[TL_PARTS]; /* [variable, date, probe]. NaN where either has none, and on damaged dates */
} tl_pairing;

/* Dates that cannot be read are passed over. */
const tl_pairing *tl_pairing_new(tl_ctx *ctx, const tl_source *source);
/* The same dates of the region, with the globe so many steps later; NaN where that has no data. */
const tl_pairing *tl_pairing_lagged(tl_ctx *ctx, const tl_pairing *pairing, int steps);

/* [date, probe] */
static inline float *tl_paired(const tl_pairing *pairing, int part, int variable)
{
    return pairing->values[part] + (size_t)variable * pairing->n_dates * pairing->n_probes;
}

/* Whether the date has the one a step before it, and the one a step after it, beside it. */
bool tl_is_mid_run(const tl_pairing *pairing, size_t date);

/* Of two series, over the entries that both have. */
typedef struct {
    double count;
    tl_statistics of[TL_PARTS]; /* means and deviations */
    double covariance;
} tl_moments;

tl_moments tl_moments_of(const float *regional, const float *global, size_t count);
/* 0 if either is constant. */
double tl_correlation(tl_moments moments);
/* The correlation about zero, which no scale changes. */
double tl_likeness(tl_moments moments);
