#include "verify/metric.h"

const tl_metric_name tl_metric_names[TL_METRICS] = {
    {"rmse", "RMSE", -1},
    {"bias", "Bias", -1},
    {"mae", "MAE", -1},
    {"acc", "Anomaly correlation", 1},
    {"crps", "Fair CRPS", -1},
    {"spread", "Spread", 0},
    {"spread_over_error", "Spread over error", 0},
    {"tiny_precipitation", "Share with under 0.1 mm", 0},
    {"tiny_precipitation_observed", "The same in the analysis", 0},
    {"underground_rmse", "RMSE underground", 0},
    {"underground_runaways", "Share of runaway values underground", 0},
    {"frequency", "Observed frequency", 0},
    {"frequency_bias", "Frequency bias", 0},
    {"pod", "Probability of detection", 0},
    {"far", "False alarm ratio", 0},
    {"csi", "Critical success index", 1},
    {"ets", "Equitable threat score", 1},
    {"brier", "Brier score", -1},
    {"fss_1", "Fractions skill, 1 point", 1},
    {"fss_3", "Fractions skill, 3 points", 1},
    {"fss_9", "Fractions skill, 9 points", 1},
    {"fss_27", "Fractions skill, 27 points", 1}};

static double of_events(tl_metric metric, const double *sums)
{
    double hits = sums[TL_HITS], alarms = hits + sums[TL_FALSE_ALARMS], events = hits + sums[TL_MISSES],
           either = alarms + sums[TL_MISSES], all = either + sums[TL_REJECTIONS],
           chance = alarms * events / all;
    switch (metric) {
    case TL_FREQUENCY:
        return events / all;
    case TL_FREQUENCY_BIAS:
        return alarms / events;
    case TL_POD:
        return hits / events;
    case TL_FAR:
        return sums[TL_FALSE_ALARMS] / alarms;
    case TL_CSI:
        return hits / either;
    case TL_ETS:
        return hits < all ? (hits - chance) / (either - chance) : NAN;
    case TL_BRIER_SCORE:
        return sums[TL_BRIER] / all;
    default:
        sums += TL_FRACTIONS + 2 * (size_t)(metric - TL_FSS);
        return 1 - sums[0] / sums[1];
    }
}

static double of_values(tl_metric metric, const double *sums, int members)
{
    double weight = sums[TL_WEIGHT];
    switch (metric) {
    case TL_RMSE:
        return sqrt(sums[TL_SQUARED] / weight);
    case TL_BIAS:
        return sums[TL_ERROR] / weight;
    case TL_MAE:
        return sums[TL_ABSOLUTE] / weight;
    case TL_ACC:
        return sums[TL_CORRELATION] / sums[TL_CORRELATED];
    case TL_FAIR_CRPS:
        return sums[TL_CRPS] / weight;
    case TL_SPREAD:
        return members > 1 ? sqrt(sums[TL_VARIANCE] / weight) : NAN;
    /* 1 for a reliable ensemble of any size (Fortin et al., 2014). */
    case TL_SPREAD_RATIO:
        return members > 1 ? sqrt((members + 1.0) / members * sums[TL_VARIANCE] / sums[TL_SQUARED]) : NAN;
    case TL_TINY:
        return sums[TL_TINY_FORECAST] / weight;
    case TL_TINY_OBSERVED:
        return sums[TL_TINY_TRUTH] / weight;
    case TL_BURIED_RMSE:
        return sqrt(sums[TL_BURIED_SQUARED] / sums[TL_BURIED]);
    default:
        return sums[TL_RUNAWAY] / sums[TL_BURIED];
    }
}

double tl_metric_of(tl_metric metric, const double *sums, int members)
{
    double value = metric >= TL_FIRST_OF_EVENTS ? of_events(metric, sums) : of_values(metric, sums, members);
    return isfinite(value) ? value : NAN;
}
