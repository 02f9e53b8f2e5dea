#include "verify/case.h"

#include "base/threads.h"

/* The points that are summarised together, so that their sums stay in the cache. */
enum { CHUNK = 256 };

typedef struct {
    const tl_case *c;
    float *mean;
    double *variance, *member_error, *fair_crps;
} summary;

/* Adds |x_j - x_k| over all pairs j > k of members. */
static inline __attribute__((always_inline)) void add_distances(const tl_case *c, size_t first, size_t count,
                                                                double distances[CHUNK])
{
    for (int j = 1; j < c->members; j++) {
        const float *one = tl_case_member(c, j) + first;
        float to_earlier[CHUNK] = {0};
        for (int k = 0; k < j; k++) {
            const float *other = tl_case_member(c, k) + first;
            for (size_t i = 0; i < count; i++)
                to_earlier[i] += fabsf(one[i] - other[i]);
        }

        for (size_t i = 0; i < count; i++)
            distances[i] += to_earlier[i];
    }
}

#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static void summarise_chunk(const summary *s, size_t first, size_t count)
{
    const tl_case *c = s->c;
    const float *truth = c->truth + first;
    /* Members are summed as offsets from the first one, so that a large mean does not drown the variance. */
    const float *origin = c->values + first;

    double offsets[CHUNK] = {0}, squares[CHUNK] = {0}, errors[CHUNK] = {0}, distances[CHUNK] = {0};
    for (int m = 0; m < c->members; m++) {
        const float *member = tl_case_member(c, m) + first;
        for (size_t i = 0; i < count; i++) {
            double offset = (double)member[i] - origin[i];
            offsets[i] += offset;
            squares[i] += offset * offset;
            errors[i] += fabs((double)member[i] - truth[i]);
        }
    }
    add_distances(c, first, count, distances);

    double members = c->members;
    for (size_t i = 0; i < count; i++) {
        s->mean[first + i] = (float)(origin[i] + offsets[i] / members);
        s->variance[first + i] = (squares[i] - offsets[i] * offsets[i] / members) / (members - 1);
        s->member_error[first + i] = errors[i] / members;
        s->fair_crps[first + i] = (errors[i] - distances[i] / (members - 1)) / members;
    }
}

static void summarise_chunks(void *payload, int64_t begin, int64_t end)
{
    for (int64_t first = begin; first < end; first += CHUNK)
        summarise_chunk(payload, (size_t)first, (size_t)TL_MIN(end - first, CHUNK));
}

void tl_case_summarise(tl_ctx *ctx, tl_case *c)
{
    c->mean = c->values;
    if (c->members == 1)
        return;

    summary s = {.c = c,
                 .mean = TL_NEW(ctx, float, c->points),
                 .variance = TL_NEW(ctx, double, c->points),
                 .member_error = TL_NEW(ctx, double, c->points),
                 .fair_crps = TL_NEW(ctx, double, c->points)};
    tl_parallel_for(ctx, (int64_t)c->points, CHUNK, summarise_chunks, &s);

    c->mean = s.mean;
    c->variance = s.variance;
    c->member_error = s.member_error;
    c->fair_crps = s.fair_crps;
}
