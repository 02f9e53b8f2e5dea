#include "checks/moments.h"

/* By Welford's updates, which stay accurate where the means are large. */
tl_moments tl_moments_of(const float *regional, const float *global, size_t count)
{
    tl_moments moments = {0};
    tl_statistics *region = &moments.of[TL_REGION], *globe = &moments.of[TL_GLOBE];
    double region_squares = 0, globe_squares = 0, products = 0;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(regional[i]) || !isfinite(global[i]))
            continue;
        double region_delta = regional[i] - region->mean, globe_delta = global[i] - globe->mean;
        moments.count++;
        region->mean += region_delta / moments.count;
        globe->mean += globe_delta / moments.count;
        region_squares += region_delta * (regional[i] - region->mean);
        globe_squares += globe_delta * (global[i] - globe->mean);
        products += region_delta * (global[i] - globe->mean);
    }

    double n = fmax(moments.count, 1);
    region->stdev = sqrt(region_squares / n);
    globe->stdev = sqrt(globe_squares / n);
    moments.covariance = products / n;
    return moments;
}

double tl_moments_correlation(tl_moments moments)
{
    double scale = moments.of[TL_REGION].stdev * moments.of[TL_GLOBE].stdev;
    return scale > 0 ? moments.covariance / scale : 0;
}

double tl_moments_cosine(tl_moments moments)
{
    const tl_statistics *region = &moments.of[TL_REGION], *globe = &moments.of[TL_GLOBE];
    return (moments.covariance + region->mean * globe->mean) /
           (hypot(region->mean, region->stdev) * hypot(globe->mean, globe->stdev));
}
