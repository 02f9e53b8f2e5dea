/* read_ahead.h: a thread that reads the frames of the next clips, while the model computes on the present
 * ones.
 *
 * Requests are only hints, so what is read never depends on them. */
#pragma once
#include "nowcast/domain.h"

typedef struct tl_read_ahead tl_read_ahead;

/* It holds up to `bytes` of frames. The thread ends with the scope. */
tl_read_ahead *tl_read_ahead_new(tl_ctx *ctx, const tl_nowcast_domain *domain, int64_t bytes);
/* The requests of this round and of the one before keep their room. Earlier ones give way to new ones. */
void tl_read_ahead_begin_round(tl_read_ahead *ahead);
void tl_read_ahead_request(tl_read_ahead *ahead, size_t frame);
/* As tl_radar_read, with the domain's pooling. */
void tl_read_ahead_take(tl_ctx *ctx, tl_read_ahead *ahead, size_t frame, float *out);
