/* case.h: the unit of verification, which is one system's forecast of one quantity, from one start and at one
 * lead, beside the truth at the same points. */
#pragma once
#include "base/ctx.h"

#include <math.h>

typedef struct {
    size_t points;
    int members;
    const float *values; /* [member, point] */
    const float *truth;  /* [point] */

    /* These are optional. */
    bool at_stations;        /* the points are stations, so only the areas of stations take it */
    const float *climate;    /* [point]: the climatology, for the anomaly correlation */
    const bool *underground; /* [point]: whether the quantity's pressure level lies below the surface */
    float tiny;              /* precipitation that is above zero but below this amount is tiny */

    /* tl_case_summarise adds these, each [point]. All but the mean are NULL for a single member. */
    const float *mean;
    const double *variance;     /* unbiased */
    const double *member_error; /* the mean absolute error of the members */
    const double *fair_crps;    /* Ferro, 2014 */
} tl_case;

/* What it adds to the case belongs to the current scope. */
void tl_case_summarise(tl_ctx *ctx, tl_case *c);

/* A point is scored if the truth and all members are finite there. */
static inline bool tl_case_is_scored(const tl_case *c, size_t point)
{
    return isfinite(c->mean[point]) && isfinite(c->truth[point]);
}

/* [point] */
static inline const float *tl_case_member(const tl_case *c, int member)
{
    return c->values + (size_t)member * c->points;
}
