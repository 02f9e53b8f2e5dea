/* partial_sums.h: the sums over points from which the scores follow. They are weighted by area, and add up
 * over cases. The functions take a summarised case, and need no context, so that threads can call them. */
#pragma once
#include "verify/area.h"
#include "verify/case.h"

/* The sums of values. The error is the members' mean minus the truth. */
enum {
    TL_SUM_WEIGHT,
    TL_SUM_ERROR,
    TL_SUM_ABSOLUTE_ERROR,
    TL_SUM_SQUARED_ERROR,
    TL_SUM_MEMBER_ERROR,
    TL_SUM_FAIR_CRPS,
    TL_SUM_VARIANCE,
    TL_SUM_CORRELATION,      /* one anomaly correlation for each case, */
    TL_SUM_CORRELATED_CASES, /* and the number of cases that have one */
    TL_SUM_TINY_FORECAST,
    TL_SUM_TINY_TRUTH,
    TL_SUM_UNDERGROUND_WEIGHT,
    TL_SUM_UNDERGROUND_SQUARED_ERROR,
    TL_SUM_RUNAWAYS,
    TL_VALUE_SUMS
};
void tl_partial_sums_add_values(const tl_case *c, const tl_area *area, double sums[TL_VALUE_SUMS]);

/* The sums of an event, which is a value of at least a threshold. The contingency table counts each member as
 * a forecast, with a weight of 1 / members. */
enum { TL_SUM_HITS, TL_SUM_FALSE_ALARMS, TL_SUM_MISSES, TL_SUM_REJECTIONS, TL_SUM_BRIER, TL_EVENT_SUMS };
void tl_partial_sums_add_events(const tl_case *c, const tl_area *area, float threshold,
                                double sums[TL_EVENT_SUMS]);

/* ranks: [members + 1], the weight of the points at which so many members lie below the truth. A point where
 * members equal the truth is shared evenly among the ranks that it could have. */
void tl_partial_sums_add_ranks(const tl_case *c, const tl_area *area, double *ranks);
