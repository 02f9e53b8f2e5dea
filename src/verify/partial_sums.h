/* partial_sums.h: the sums behind the scores. They add up over forecasts, and are weighted by area. A point
 * counts where both the forecast and the truth are finite. */
#pragma once
#include "verify/area.h"

/* One field of a forecast. */
typedef struct {
    size_t points;
    int members;
    const float *values;                 /* [member, point] */
    const float *truth, *climate;        /* the second may be NULL */
    const float *mean, *variance, *crps; /* tl_summarise's; the last two are NULL for one member */
    float tiny;                          /* precipitation above zero but below this is tiny; or 0 */
    const bool *buried;                  /* the level lies underground; or NULL */
} tl_case;

/* Adds the mean, the unbiased variance and the fair CRPS (Ferro, 2014) of the members. */
void tl_summarise(tl_ctx *ctx, tl_case *c);

enum {
    TL_WEIGHT,
    TL_ERROR,
    TL_ABSOLUTE,
    TL_SQUARED, /* of the mean */
    TL_CORRELATION,
    TL_CORRELATED, /* of each forecast's anomalies; and their number */
    TL_CRPS,
    TL_VARIANCE,
    TL_TINY_FORECAST,
    TL_TINY_TRUTH,
    TL_BURIED,
    TL_BURIED_SQUARED,
    TL_RUNAWAY,
    TL_SUMS
};
void tl_add_sums(const tl_case *c, const tl_area *area, double sums[TL_SUMS]);
/* ranks: [members + 1], of the truth among the members. Ties are shared evenly. */
void tl_add_ranks(const tl_case *c, const tl_area *area, double *ranks);

/* Sides of the squares in which fractions are taken, in points. */
enum { TL_WINDOWS = 4 };
static const size_t tl_windows[TL_WINDOWS] = {1, 3, 9, 27};

/* Of the event that a value is at least a threshold. The table counts each member as a forecast. */
enum {
    TL_HITS,
    TL_FALSE_ALARMS,
    TL_MISSES,
    TL_REJECTIONS,
    TL_BRIER,
    TL_FRACTIONS, /* for each window, the squared differences of fractions, then the sum of their squares */
    TL_EVENT_SUMS = TL_FRACTIONS + 2 * TL_WINDOWS
};
/* Fractions (Roberts and Lean, 2008) are of the windows that lie wholly in the area's rows and have no gap.
 */
void tl_add_events(tl_ctx *ctx, const tl_case *c, const tl_area *area, float threshold,
                   double sums[TL_EVENT_SUMS]);
