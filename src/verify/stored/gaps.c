#include "verify/stored/gaps.h"

#include <stdlib.h>
#include <string.h>

struct tl_gaps {
    size_t points, leads, quantities;
    const uint8_t **of_case; /* [start, lead, quantity]: a bit for each point, or NULL */
    /* [quantity]: the bits of its latest case. Most masks never change, so that all cases share them. */
    const uint8_t **latest;
    tl_ctx own;
};

static void release(void *gaps)
{
    tl_ctx_close(&((tl_gaps *)gaps)->own);
}

tl_gaps *tl_gaps_new(tl_ctx *ctx, const tl_accumulator *accumulator, int quantities, size_t points)
{
    size_t cases = accumulator->n_starts * (size_t)accumulator->leads * (size_t)quantities;
    const uint8_t **of_case = TL_NEW(ctx, const uint8_t *, cases);
    tl_gaps *gaps = TL_NEW(ctx, tl_gaps, 1);
    *gaps = (tl_gaps){.points = points,
                      .leads = (size_t)accumulator->leads,
                      .quantities = (size_t)quantities,
                      .of_case = of_case,
                      .latest = TL_NEW(ctx, const uint8_t *, (size_t)quantities)};
    return tl_own(ctx, gaps, release);
}

static size_t index_of(const tl_gaps *gaps, tl_case_id id)
{
    return (id.start * gaps->leads + (size_t)(id.lead - 1)) * gaps->quantities + (size_t)id.quantity;
}

void tl_gaps_keep(tl_gaps *gaps, tl_case_id id, const bool *is_gap)
{
    size_t bytes = (gaps->points + 7) / 8;
    uint8_t *bits = tl_calloc(bytes, 1);
    for (size_t i = 0; i < gaps->points; i++)
        bits[i / 8] |= (uint8_t)(is_gap[i] << i % 8);

    const uint8_t **latest = &gaps->latest[id.quantity];
    if (*latest && memcmp(*latest, bits, bytes) == 0)
        free(bits);
    else
        *latest = tl_own(&gaps->own, bits, free);
    gaps->of_case[index_of(gaps, id)] = *latest;
}

void tl_gaps_apply(const tl_gaps *gaps, tl_case_id id, float *values)
{
    const uint8_t *bits = gaps->of_case[index_of(gaps, id)];
    for (size_t i = 0; bits && i < gaps->points; i++)
        if (bits[i / 8] >> i % 8 & 1)
            values[i] = NAN;
}
