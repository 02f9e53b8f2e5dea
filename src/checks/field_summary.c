#include "checks/field_summary.h"

#include "base/random.h"

#include <string.h>

/* Sums run in single precision over a block of values, and in lanes that the compiler turns into vectors. */
enum { LANES = 16, BLOCK = 4096 };

const uint32_t *tl_field_summary_place_hashes(tl_ctx *ctx, const tl_dataset *dataset)
{
    uint32_t *place_hashes = TL_NEW(ctx, uint32_t, dataset->n_points);
    for (size_t i = 0; i < dataset->n_points; i++) {
        /* To a thousandth of a degree, so that the precision of the coordinates does not matter. */
        uint64_t north = (uint64_t)llround(1000 * (dataset->latitudes[i] + 91));
        uint64_t east = (uint64_t)llround(1000 * dataset->longitudes[i]) % 360000;
        place_hashes[i] = (uint32_t)tl_random_stream(north, east).state;
    }
    return place_hashes;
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
static inline void add_value(lanes *l, int lane, float value, uint32_t place_hash, float centre)
{
    uint32_t absent = isnan(value) != 0;
    uint32_t present = absent - 1;                                          /* all bits set, or none */
    uint32_t bits = (bits_of(value) & present) | (bits_of(NAN) & ~present); /* the same for every NaN */
    uint32_t mixed = (bits ^ place_hash) * 0x9e3779b1U;
    float deviation = float_of(bits_of(value - centre) & present);

    l->checksum[lane] += mixed ^ mixed >> 15;
    l->sum[lane] += deviation;
    l->squares[lane] += deviation * deviation;
    l->low[lane] = value < l->low[lane] ? value : l->low[lane];
    l->high[lane] = value > l->high[lane] ? value : l->high[lane];
    l->nans[lane] += absent;
    l->zeros[lane] += value == 0;
}

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static lanes add_block(const float *field, const uint32_t *place_hashes, size_t count, float centre)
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
            add_value(&l, lane, field[i + (size_t)lane], place_hashes[i + (size_t)lane], centre);
    for (; i < count; i++)
        add_value(&l, 0, field[i], place_hashes[i], centre);
    return l;
}

tl_field_summary tl_field_summary_of(const float *field, const uint32_t *place_hashes, size_t count)
{
    /* Sums are taken about the first value, so that a large mean does not drown the deviations. */
    size_t first = 0;
    while (first < count && !isfinite(field[first]))
        first++;
    float centre = first < count ? field[first] : 0;

    tl_field_summary summary = {.values = {.minimum = INFINITY, .maximum = -INFINITY}};
    double sum = 0, squares = 0;
    for (size_t start = 0; start < count; start += BLOCK) {
        lanes l = add_block(field + start, place_hashes + start, TL_MIN(count - start, BLOCK), centre);
        for (int lane = 0; lane < LANES; lane++) {
            sum += l.sum[lane];
            squares += l.squares[lane];
            summary.values.minimum = TL_MIN(summary.values.minimum, l.low[lane]);
            summary.values.maximum = TL_MAX(summary.values.maximum, l.high[lane]);
            summary.nans += l.nans[lane];
            summary.zeros += l.zeros[lane];
            summary.checksum += l.checksum[lane];
        }
    }

    double present = (double)(count - summary.nans), shift = sum / present;
    summary.values.mean = centre + shift;
    summary.values.stdev = sqrt(fmax(squares / present - shift * shift, 0));
    if (summary.nans == count)
        summary.values = TL_NO_STATISTICS;
    return summary;
}
