#include "checks/summary.h"

#include "base/random.h"

#include <string.h>

/* Sums run in single precision and in lanes that the compiler makes vectors of, for so many values at a time.
 */
enum { LANES = 16, BLOCK = 4096 };

const uint32_t *tl_place_keys(tl_ctx *ctx, const tl_dataset *dataset)
{
    uint32_t *keys = TL_NEW(ctx, uint32_t, dataset->n_points);
    for (size_t i = 0; i < dataset->n_points; i++) {
        uint64_t north = (uint64_t)llround(1000 * (dataset->latitudes[i] + 91)),
                 east = (uint64_t)llround(1000 * dataset->longitudes[i]) % 360000;
        keys[i] = (uint32_t)tl_random_stream(north, east).state;
    }
    return keys;
}

typedef struct {
    float sum[LANES], squares[LANES], low[LANES], high[LANES];
    uint32_t nans[LANES], zeros[LANES], checksum[LANES];
} lanes;

static inline uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* NaN is set aside by a mask, since a branch would keep the loop from becoming vectors. */
static inline void add_value(lanes *l, int lane, float value, uint32_t key, float centre)
{
    uint32_t absent = isnan(value) != 0, present = absent - 1;
    uint32_t mixed = (((bits_of(value) & present) | (bits_of(NAN) & ~present)) ^ key) * 0x9e3779b1U;
    float apart = float_of(bits_of(value - centre) & present);

    l->checksum[lane] += mixed ^ mixed >> 15;
    l->sum[lane] += apart;
    l->squares[lane] += apart * apart;
    l->low[lane] = value < l->low[lane] ? value : l->low[lane];
    l->high[lane] = value > l->high[lane] ? value : l->high[lane];
    l->nans[lane] += absent;
    l->zeros[lane] += value == 0;
}

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static lanes add_block(const float *field, const uint32_t *keys, size_t count, float centre)
{
    lanes l = {0};
    for (int lane = 0; lane < LANES; lane++) {
        l.low[lane] = INFINITY;
        l.high[lane] = -INFINITY;
    }

    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
#pragma GCC unroll 1
        for (int lane = 0; lane < LANES; lane++)
            add_value(&l, lane, field[i + (size_t)lane], keys[i + (size_t)lane], centre);
    for (; i < count; i++)
        add_value(&l, 0, field[i], keys[i], centre);
    return l;
}

tl_digest tl_digest_of(const float *field, const uint32_t *keys, size_t count)
{
    /* Sums are taken about the first value, so that a large mean does not drown the deviations. */
    size_t first = 0;
    while (first < count && !isfinite(field[first]))
        first++;
    float centre = first < count ? field[first] : 0;

    tl_digest digest = {.values = {.minimum = INFINITY, .maximum = -INFINITY}};
    double sum = 0, squares = 0;
    for (size_t start = 0; start < count; start += BLOCK) {
        lanes l = add_block(field + start, keys + start, TL_MIN(count - start, BLOCK), centre);
        for (int lane = 0; lane < LANES; lane++) {
            sum += l.sum[lane];
            squares += l.squares[lane];
            digest.values.minimum = TL_MIN(digest.values.minimum, l.low[lane]);
            digest.values.maximum = TL_MAX(digest.values.maximum, l.high[lane]);
            digest.nans += l.nans[lane];
            digest.zeros += l.zeros[lane];
            digest.checksum += l.checksum[lane];
        }
    }

    double present = (double)(count - digest.nans), shift = sum / present;
    digest.values.mean = centre + shift;
    digest.values.stdev = sqrt(fmax(squares / present - shift * shift, 0));
    if (digest.nans == count)
        digest.values = (tl_statistics){NAN, NAN, NAN, NAN};
    return digest;
}
