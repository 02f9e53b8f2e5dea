#include "verify/metric.h"

static double mse_of_mean(const double *sums, int members)
{
    (void)members;
    return sums[TL_SUM_SQUARED_ERROR] / sums[TL_SUM_WEIGHT];
}

static double rmse(const double *sums, int members)
{
    return sqrt(mse_of_mean(sums, members));
}

/* The members' squared error is that of their mean, plus their variance about it. */
static double mse_of_members(const double *sums, int members)
{
    double variance = (members - 1.0) / members * sums[TL_SUM_VARIANCE] / sums[TL_SUM_WEIGHT];
    return mse_of_mean(sums, members) + variance;
}

static double bias(const double *sums, int members)
{
    (void)members;
    return sums[TL_SUM_ERROR] / sums[TL_SUM_WEIGHT];
}

static double mae_of_mean(const double *sums, int members)
{
    (void)members;
    return sums[TL_SUM_ABSOLUTE_ERROR] / sums[TL_SUM_WEIGHT];
}

static double mae_of_members(const double *sums, int members)
{
    (void)members;
    return sums[TL_SUM_MEMBER_ERROR] / sums[TL_SUM_WEIGHT];
}

static double anomaly_correlation(const double *sums, int members)
{
    (void)members;
    return sums[TL_SUM_CORRELATION] / sums[TL_SUM_CORRELATED_CASES];
}

static double fair_crps(const double *sums, int members)
{
    (void)members;
    return sums[TL_SUM_FAIR_CRPS] / sums[TL_SUM_WEIGHT];
}

/* Both kinds of CRPS are the members' error less half their mean distance from each other. The fair one takes
 * that mean over the M (M - 1) pairs of different members, and the plain one over all M^2 pairs. */
static double plain_crps(const double *sums, int members)
{
    double error = mae_of_members(sums, members);
    double half_distance = error - fair_crps(sums, members);
    return error - half_distance * (members - 1) / members;
}

static double spread(const double *sums, int members)
{
    return members > 1 ? sqrt(sums[TL_SUM_VARIANCE] / sums[TL_SUM_WEIGHT]) : NAN;
}

/* It is 1 for a reliable ensemble of any size (Fortin et al., 2014). */
static double spread_ratio(const double *sums, int members)
{
    if (members == 1)
        return NAN;
    return sqrt((members + 1.0) / members * sums[TL_SUM_VARIANCE] / sums[TL_SUM_SQUARED_ERROR]);
}

static double tiny_forecast(const double *sums, int members)
{
    (void)members;
    return sums[TL_SUM_TINY_FORECAST] / sums[TL_SUM_WEIGHT];
}

static double tiny_observed(const double *sums, int members)
{
    (void)members;
    return sums[TL_SUM_TINY_TRUTH] / sums[TL_SUM_WEIGHT];
}

static double underground_rmse(const double *sums, int members)
{
    (void)members;
    return sqrt(sums[TL_SUM_UNDERGROUND_SQUARED_ERROR] / sums[TL_SUM_UNDERGROUND_WEIGHT]);
}

static double runaways(const double *sums, int members)
{
    (void)members;
    return sums[TL_SUM_RUNAWAYS] / sums[TL_SUM_UNDERGROUND_WEIGHT];
}

static double forecast_events(const double *sums)
{
    return sums[TL_SUM_HITS] + sums[TL_SUM_FALSE_ALARMS];
}

static double observed_events(const double *sums)
{
    return sums[TL_SUM_HITS] + sums[TL_SUM_MISSES];
}

static double events_on_either_side(const double *sums)
{
    return forecast_events(sums) + sums[TL_SUM_MISSES];
}

static double table_total(const double *sums)
{
    return events_on_either_side(sums) + sums[TL_SUM_REJECTIONS];
}

static double frequency(const double *sums, int members)
{
    (void)members;
    return observed_events(sums) / table_total(sums);
}

static double frequency_bias(const double *sums, int members)
{
    (void)members;
    return forecast_events(sums) / observed_events(sums);
}

static double pod(const double *sums, int members)
{
    (void)members;
    return sums[TL_SUM_HITS] / observed_events(sums);
}

static double far(const double *sums, int members)
{
    (void)members;
    return sums[TL_SUM_FALSE_ALARMS] / forecast_events(sums);
}

static double csi(const double *sums, int members)
{
    (void)members;
    return sums[TL_SUM_HITS] / events_on_either_side(sums);
}

static double ets(const double *sums, int members)
{
    (void)members;
    double hits = sums[TL_SUM_HITS], total = table_total(sums);
    double by_chance = forecast_events(sums) * observed_events(sums) / total;
    return hits < total ? (hits - by_chance) / (events_on_either_side(sums) - by_chance) : NAN;
}

static double brier(const double *sums, int members)
{
    (void)members;
    return sums[TL_SUM_BRIER] / table_total(sums);
}

static double fss(const double *sums, int members)
{
    (void)members;
    return 1 - sums[TL_SUM_MISMATCH] / sums[TL_SUM_WORST_MISMATCH];
}

/* The offsets of the n-th size of window, and of pool, within a group of sums. */
#define WINDOW(n) ((n) * TL_WINDOW_SUMS)
#define POOL(n) (TL_FIELD_POOLS + (n) * TL_POOL_SUMS)

const tl_metric_row tl_metrics[TL_METRICS] = {
    [TL_METRIC_RMSE] = {"rmse", "RMSE", .heading = "RMSE", .formula = rmse, .orientation = TL_LESS_IS_BETTER},
    [TL_METRIC_BIAS] = {"bias", "Bias", .heading = "bias", .formula = bias, .orientation = TL_ZERO_IS_BEST},
    [TL_METRIC_SIGNED_BIAS] = {"signed_bias", "Bias", .formula = bias, .orientation = TL_SIGNED},
    [TL_METRIC_MAE] = {"mae", "MAE", .heading = "MAE", .formula = mae_of_mean,
                       .orientation = TL_LESS_IS_BETTER},
    [TL_METRIC_MAE_OF_MEAN] = {"mae_of_mean", "MAE", .formula = mae_of_mean,
                               .orientation = TL_LESS_IS_BETTER},
    [TL_METRIC_MAE_OF_MEMBERS] = {"mae_of_members", "MAE", .heading = "MAE", .formula = mae_of_members,
                                  .orientation = TL_LESS_IS_BETTER, .of_mean = TL_METRIC_MAE_OF_MEAN},
    [TL_METRIC_MSE] = {"mse", "MSE", .heading = "MSE", .formula = mse_of_members,
                       .orientation = TL_LESS_IS_BETTER, .of_mean = TL_METRIC_MSE_OF_MEAN},
    [TL_METRIC_MSE_OF_MEAN] = {"mse_of_mean", "MSE", .formula = mse_of_mean,
                               .orientation = TL_LESS_IS_BETTER},
    [TL_METRIC_ACC] = {"acc", "Anomaly correlation", .heading = "ACC", .formula = anomaly_correlation,
                       .orientation = TL_MORE_IS_BETTER},
    [TL_METRIC_CRPS] = {"crps", "Fair CRPS", .heading = "fair CRPS", .formula = fair_crps,
                        .orientation = TL_LESS_IS_BETTER, .need = TL_NEEDS_ENSEMBLE},
    [TL_METRIC_FAIR_CRPS] = {"fair_crps", "Fair CRPS", .formula = fair_crps, .orientation = TL_LESS_IS_BETTER,
                             .need = TL_NEEDS_ENSEMBLE},
    [TL_METRIC_PLAIN_CRPS] = {"plain_crps", "Plain CRPS", .formula = plain_crps,
                              .orientation = TL_LESS_IS_BETTER, .need = TL_NEEDS_ENSEMBLE},
    [TL_METRIC_SPREAD] = {"spread", "Spread", .formula = spread, .need = TL_NEEDS_ENSEMBLE},
    [TL_METRIC_SPREAD_RATIO] = {"spread_over_error", "Spread over error", .heading = "spread/err",
                                .formula = spread_ratio, .need = TL_NEEDS_ENSEMBLE},
    [TL_METRIC_TINY] = {"tiny_precipitation", "Share with under 0.1 mm", .formula = tiny_forecast,
                        .need = TL_NEEDS_PRECIPITATION, .observed = TL_METRIC_TINY_OBSERVED},
    [TL_METRIC_TINY_OBSERVED] = {"tiny_precipitation_observed", "Observed share with under 0.1 mm",
                                 .formula = tiny_observed, .need = TL_NEEDS_PRECIPITATION},
    [TL_METRIC_UNDERGROUND_RMSE] = {"underground_rmse", "RMSE underground", .formula = underground_rmse,
                                    .need = TL_NEEDS_UNDERGROUND},
    [TL_METRIC_RUNAWAYS] = {"underground_runaways", "Share of runaway values underground",
                            .formula = runaways, .need = TL_NEEDS_UNDERGROUND},

    [TL_METRIC_FREQUENCY] = {"frequency", "Observed frequency", .formula = frequency, .of_events = true},
    [TL_METRIC_FREQUENCY_BIAS] = {"frequency_bias", "Frequency bias", .formula = frequency_bias,
                                  .of_events = true},
    [TL_METRIC_POD] = {"pod", "Probability of detection", .formula = pod, .of_events = true},
    [TL_METRIC_FAR] = {"far", "False alarm ratio", .formula = far, .of_events = true},
    [TL_METRIC_CSI] = {"csi", "Critical success index", .formula = csi, .of_events = true,
                       .orientation = TL_MORE_IS_BETTER},
    [TL_METRIC_ETS] = {"ets", "Equitable threat score", .formula = ets, .of_events = true,
                       .orientation = TL_MORE_IS_BETTER},
    [TL_METRIC_BRIER] = {"brier", "Brier score", .formula = brier, .of_events = true,
                         .orientation = TL_LESS_IS_BETTER, .need = TL_NEEDS_ENSEMBLE},
    [TL_METRIC_FSS_1] = {"fss_1", "Fractions skill, 1 point", .formula = fss, .of_events = true,
                         .offset = TL_AT_FRACTIONS + WINDOW(0), .orientation = TL_MORE_IS_BETTER,
                         .window = 1},
    [TL_METRIC_FSS_3] = {"fss_3", "Fractions skill, 3 points", .formula = fss, .of_events = true,
                         .offset = TL_AT_FRACTIONS + WINDOW(1), .orientation = TL_MORE_IS_BETTER,
                         .window = 3},
    [TL_METRIC_FSS_9] = {"fss_9", "Fractions skill, 9 points", .formula = fss, .of_events = true,
                         .offset = TL_AT_FRACTIONS + WINDOW(2), .orientation = TL_MORE_IS_BETTER,
                         .window = 9},
    [TL_METRIC_FSS_27] = {"fss_27", "Fractions skill, 27 points", .formula = fss, .of_events = true,
                          .offset = TL_AT_FRACTIONS + WINDOW(3), .orientation = TL_MORE_IS_BETTER,
                          .window = 27},

    [TL_METRIC_CSI_1] = {"csi_1", "CSI", .heading = "CSI", .formula = csi, .of_events = true,
                         .offset = TL_AT_MEMBERS + POOL(0), .orientation = TL_MORE_IS_BETTER, .window = 1,
                         .of_mean = TL_METRIC_CSI_1_OF_MEAN},
    [TL_METRIC_CSI_1_OF_MEAN] = {"csi_1_of_mean", "CSI", .formula = csi, .of_events = true,
                                 .offset = TL_AT_MEAN + POOL(0), .orientation = TL_MORE_IS_BETTER,
                                 .window = 1},
    [TL_METRIC_CSI_4] = {"csi_4", "CSI, pools of 4", .heading = "CSI 4", .formula = csi, .of_events = true,
                         .offset = TL_AT_MEMBERS + POOL(1), .orientation = TL_MORE_IS_BETTER, .window = 1,
                         .of_mean = TL_METRIC_CSI_4_OF_MEAN},
    [TL_METRIC_CSI_4_OF_MEAN] = {"csi_4_of_mean", "CSI, pools of 4", .formula = csi, .of_events = true,
                                 .offset = TL_AT_MEAN + POOL(1), .orientation = TL_MORE_IS_BETTER,
                                 .window = 1},
    [TL_METRIC_CSI_16] = {"csi_16", "CSI, pools of 16", .heading = "CSI 16", .formula = csi,
                          .of_events = true, .offset = TL_AT_MEMBERS + POOL(2),
                          .orientation = TL_MORE_IS_BETTER, .window = 1, .of_mean = TL_METRIC_CSI_16_OF_MEAN},
    [TL_METRIC_CSI_16_OF_MEAN] = {"csi_16_of_mean", "CSI, pools of 16", .formula = csi, .of_events = true,
                                  .offset = TL_AT_MEAN + POOL(2), .orientation = TL_MORE_IS_BETTER,
                                  .window = 1},
    [TL_METRIC_FSS_1_OF_MEMBERS] = {"fss_1_of_members", "FSS, 1 point", .formula = fss, .of_events = true,
                                    .offset = TL_AT_MEMBERS + WINDOW(0), .orientation = TL_MORE_IS_BETTER,
                                    .window = 1, .of_mean = TL_METRIC_FSS_1_OF_MEAN},
    [TL_METRIC_FSS_1_OF_MEAN] = {"fss_1_of_mean", "FSS, 1 point", .formula = fss, .of_events = true,
                                 .offset = TL_AT_MEAN + WINDOW(0), .orientation = TL_MORE_IS_BETTER,
                                 .window = 1},
    [TL_METRIC_FSS_3_OF_MEMBERS] = {"fss_3_of_members", "FSS, 3 points", .formula = fss, .of_events = true,
                                    .offset = TL_AT_MEMBERS + WINDOW(1), .orientation = TL_MORE_IS_BETTER,
                                    .window = 3, .of_mean = TL_METRIC_FSS_3_OF_MEAN},
    [TL_METRIC_FSS_3_OF_MEAN] = {"fss_3_of_mean", "FSS, 3 points", .formula = fss, .of_events = true,
                                 .offset = TL_AT_MEAN + WINDOW(1), .orientation = TL_MORE_IS_BETTER,
                                 .window = 3},
    [TL_METRIC_FSS_9_OF_MEMBERS] = {"fss_9_of_members", "FSS, 9 points", .heading = "FSS 9", .formula = fss,
                                    .of_events = true, .offset = TL_AT_MEMBERS + WINDOW(2),
                                    .orientation = TL_MORE_IS_BETTER, .window = 9,
                                    .of_mean = TL_METRIC_FSS_9_OF_MEAN},
    [TL_METRIC_FSS_9_OF_MEAN] = {"fss_9_of_mean", "FSS, 9 points", .formula = fss, .of_events = true,
                                 .offset = TL_AT_MEAN + WINDOW(2), .orientation = TL_MORE_IS_BETTER,
                                 .window = 9},
    [TL_METRIC_FSS_27_OF_MEMBERS] = {"fss_27_of_members", "FSS, 27 points", .formula = fss, .of_events = true,
                                     .offset = TL_AT_MEMBERS + WINDOW(3), .orientation = TL_MORE_IS_BETTER,
                                     .window = 27, .of_mean = TL_METRIC_FSS_27_OF_MEAN},
    [TL_METRIC_FSS_27_OF_MEAN] = {"fss_27_of_mean", "FSS, 27 points", .formula = fss, .of_events = true,
                                  .offset = TL_AT_MEAN + WINDOW(3), .orientation = TL_MORE_IS_BETTER,
                                  .window = 27},
};

double tl_metric_score(tl_metric metric, const double *sums, int members)
{
    double score = tl_metrics[metric].formula(sums + tl_metrics[metric].offset, members);
    return isfinite(score) ? score : NAN;
}
