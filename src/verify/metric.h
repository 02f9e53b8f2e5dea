/* metric.h: scores, from the sums of partial_sums.h. A score that is undefined is NaN. */
#pragma once
#include "verify/partial_sums.h"

typedef enum {
    TL_RMSE,
    TL_BIAS,
    TL_MAE,
    TL_ACC,
    TL_FAIR_CRPS,
    TL_SPREAD,
    TL_SPREAD_RATIO,
    TL_TINY,
    TL_TINY_OBSERVED,
    TL_BURIED_RMSE,
    TL_RUNAWAYS,
    TL_FIRST_OF_EVENTS,
    TL_FREQUENCY = TL_FIRST_OF_EVENTS,
    TL_FREQUENCY_BIAS,
    TL_POD,
    TL_FAR,
    TL_CSI,
    TL_ETS,
    TL_BRIER_SCORE,
    TL_FSS, /* one for each window */
    TL_FSS_3,
    TL_FSS_9,
    TL_FSS_27,
    TL_METRICS = TL_FSS + TL_WINDOWS
} tl_metric;

typedef struct {
    const char *key, *title;
    int sense; /* of a score that is compared between models: 1 if more is better, -1 if less is; else 0 */
} tl_metric_name;
extern const tl_metric_name tl_metric_names[TL_METRICS];

/* The sums are those of an event for the metrics of events. */
double tl_metric_of(tl_metric metric, const double *sums, int members);
