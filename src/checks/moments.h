/* moments.h: the means, standard deviations and covariance of a regional and a global series of values. */
#pragma once
#include "dataset/cutout.h"

/* They cover only the entries that are finite in both series. */
typedef struct {
    double count;
    tl_statistics of[TL_PARTS]; /* only the means and the standard deviations are set */
    double covariance;
} tl_moments;

tl_moments tl_moments_of(const float *regional, const float *global, size_t count);
/* Pearson's correlation; 0 if either series is constant. */
double tl_moments_correlation(tl_moments moments);
/* The cosine similarity, which is the correlation about zero. A positive factor does not change it. */
double tl_moments_cosine(tl_moments moments);
