/* climatology.h: the mean of the analyses at each point and time of day. It is a baseline, and the reference
 * of the anomaly correlation. */
#pragma once
#include "verify/forecast/analysis.h"

typedef struct tl_climate_normal tl_climate_normal;

typedef struct {
    tl_analysis *analysis;
    tl_period dates;    /* the first and the last date that it is made of */
    tl_period left_out; /* the verified dates, where those do not count; otherwise an empty period */

    /* These are private: a cache of the means that were used last. */
    tl_climate_normal *normals;
    size_t n_normals;
    uint64_t uses;
} tl_climatology;

/* `dates` is --climate as typed. If it is NULL, all dates outside the verified period count, or all dates if
 * those make less than five days. */
tl_climatology *tl_climatology_new(tl_ctx *ctx, tl_analysis *analysis, const char *dates, tl_period verified);
/* [quantity, point]: the mean at this time of day. It is over the dates of the same calendar month if there
 * are 28, and otherwise over all; of either, at most 100 are taken, evenly spread. The result holds until the
 * next call. This overwrites the fields of the analysis. */
const float *tl_climatology_at(tl_ctx *ctx, tl_climatology *climatology, int64_t time);
