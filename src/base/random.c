#include "base/random.h"

#include <inttypes.h>
#include <unistd.h>

/* SplitMix64 (Steele, Lea and Flood, 2014). */
uint64_t tl_random_bits(tl_random *random)
{
    random->state += 0x9e3779b97f4a7c15;
    uint64_t z = random->state;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
}

tl_random tl_random_stream(uint64_t seed, uint64_t stream)
{
    tl_random random = {seed};
    random.state = tl_random_bits(&random) ^ stream;
    random.state = tl_random_bits(&random);
    return random;
}

double tl_random_uniform(tl_random *random, double low, double high)
{
    return low + (high - low) * (double)(tl_random_bits(random) >> 11) * 0x1p-53;
}

size_t tl_random_index(tl_random *random, size_t count)
{
    return tl_random_bits(random) % count;
}

char *tl_random_id(tl_ctx *ctx)
{
    uint64_t bits[2] = {0};
    if (getentropy(bits, sizeof bits) != 0)
        tl_fail(ctx, "the system gives no random numbers");
    return tl_format(ctx, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
}
