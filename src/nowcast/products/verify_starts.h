/* verify_starts.h: the nowcasters of a verification, and the starts that all of them hold out. */
#pragma once
#include "nowcast/products/init_times.h"
#include "verify/accumulator.h"

/* The baselines that follow persistence among the systems. */
enum { TL_EXTRAPOLATION = TL_PERSISTENCE + 1, TL_NO_RAIN, TL_NOWCAST_BASELINES };

typedef struct {
    const tl_nowcaster *nowcasters[TL_MOST_CHECKPOINTS];
    int count;
    tl_init_time *starts; /* [start, nowcaster] */
} tl_verify_starts;

/* Opens the checkpoints and their radar. It also sets all that the accumulator needs before it begins, but
 * for its scoring. */
tl_verify_starts tl_verify_starts_open(tl_ctx *ctx, const tl_verify_request *request,
                                       tl_accumulator *accumulator);

static inline tl_init_time tl_verify_starts_get(const tl_verify_starts *shared, size_t start, int nowcaster)
{
    return shared->starts[start * (size_t)shared->count + (size_t)nowcaster];
}
