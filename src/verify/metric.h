/* metric.h: the table of all metrics. A metric has one key and one formula, whatever is verified.
 * docs/verify.md defines each. */
#pragma once
#include "verify/neighbourhood.h"
#include "verify/partial_sums.h"

typedef enum {
    TL_NO_METRIC, /* ends a list of metrics */

    TL_METRIC_RMSE,
    TL_METRIC_BIAS,
    TL_METRIC_SIGNED_BIAS,
    TL_METRIC_MAE,
    TL_METRIC_MAE_OF_MEAN,
    TL_METRIC_MAE_OF_MEMBERS,
    TL_METRIC_MSE,
    TL_METRIC_MSE_OF_MEAN,
    TL_METRIC_ACC,
    TL_METRIC_CRPS,
    TL_METRIC_FAIR_CRPS,
    TL_METRIC_PLAIN_CRPS,
    TL_METRIC_SPREAD,
    TL_METRIC_SPREAD_RATIO,
    TL_METRIC_TINY,
    TL_METRIC_TINY_OBSERVED,
    TL_METRIC_UNDERGROUND_RMSE,
    TL_METRIC_RUNAWAYS,

    TL_METRIC_FREQUENCY,
    TL_METRIC_FREQUENCY_BIAS,
    TL_METRIC_POD,
    TL_METRIC_FAR,
    TL_METRIC_CSI,
    TL_METRIC_ETS,
    TL_METRIC_BRIER,
    TL_METRIC_FSS_1,
    TL_METRIC_FSS_3,
    TL_METRIC_FSS_9,
    TL_METRIC_FSS_27,

    TL_METRIC_CSI_1,
    TL_METRIC_CSI_1_OF_MEAN,
    TL_METRIC_CSI_4,
    TL_METRIC_CSI_4_OF_MEAN,
    TL_METRIC_CSI_16,
    TL_METRIC_CSI_16_OF_MEAN,
    TL_METRIC_FSS_1_OF_MEMBERS,
    TL_METRIC_FSS_1_OF_MEAN,
    TL_METRIC_FSS_3_OF_MEMBERS,
    TL_METRIC_FSS_3_OF_MEAN,
    TL_METRIC_FSS_9_OF_MEMBERS,
    TL_METRIC_FSS_9_OF_MEAN,
    TL_METRIC_FSS_27_OF_MEMBERS,
    TL_METRIC_FSS_27_OF_MEAN,

    TL_METRICS
} tl_metric;

/* Where each group of sums begins among those of one threshold, after those of the event itself. The last two
 * groups are kept only if a metric needs them. */
enum {
    TL_AT_FRACTIONS = TL_EVENT_SUMS,
    TL_AT_MEMBERS = TL_AT_FRACTIONS + TL_FRACTION_SUMS,
    TL_AT_MEAN = TL_AT_MEMBERS + TL_FIELD_SUMS,
    TL_THRESHOLD_SUMS = TL_AT_MEAN + TL_FIELD_SUMS
};

/* Only metrics that have an orientation are compared between systems. Where nearer to zero is better, it is
 * the size of the score that is compared. */
typedef enum {
    TL_NOT_COMPARED,
    TL_LESS_IS_BETTER,
    TL_MORE_IS_BETTER,
    TL_ZERO_IS_BEST,
    TL_SIGNED
} tl_orientation;

/* What a verification must have for a metric to say anything. */
typedef enum {
    TL_NEEDS_NOTHING,
    TL_NEEDS_ENSEMBLE,
    TL_NEEDS_PRECIPITATION,
    TL_NEEDS_UNDERGROUND
} tl_metric_need;

typedef struct {
    const char *key;     /* in the JSON and the CSV */
    const char *title;   /* in the report */
    const char *heading; /* in the terminal; only metrics that are shown there have one */
    double (*formula)(const double *sums, int members);
    bool of_events; /* the formula takes the sums of a threshold, and not those of values */
    int offset;     /* where among those the formula's sums begin */
    tl_orientation orientation;
    tl_metric_need need;
    size_t window;      /* the points across that an area must have, or 0 */
    tl_metric of_mean;  /* for a score of single members: the same score of their mean */
    tl_metric observed; /* for a property of the forecast: the same property of the truth */
} tl_metric_row;

extern const tl_metric_row tl_metrics[TL_METRICS];

/* `sums` are those of values, or of one threshold for a metric of events. A score that is undefined is NaN.
 */
double tl_metric_score(tl_metric metric, const double *sums, int members);
