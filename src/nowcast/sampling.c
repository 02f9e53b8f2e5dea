#include "nowcast/sampling.h"

#include "base/random.h"

#include <math.h>

uint64_t tl_sampling_key(uint64_t seed, int member)
{
    tl_random random = tl_random_stream(seed, (uint64_t)member);
    return tl_random_bits(&random);
}

double tl_sampling_mean_intensity(const float *frame, size_t pixels)
{
    double sum = 0, count = 0;
    for (size_t i = 0; i < pixels; i++) {
        sum += isnan(frame[i]) ? 0 : frame[i];
        count += !isnan(frame[i]);
    }
    return sum / count;
}
