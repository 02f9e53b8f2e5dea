/* frame_ledger.h: the checksums of the radar frames that a run has read, by which it tells other data, in
 * mid-run and on resuming. */
#pragma once
#include "nowcast/domain.h"

typedef struct tl_frame_ledger tl_frame_ledger;

tl_frame_ledger *tl_frame_ledger_new(tl_ctx *ctx, const tl_nowcast_domain *domain);

/* values: a frame that has just been read, with the domain's pooling. Fails if it had others before. */
void tl_frame_ledger_check(tl_ctx *ctx, tl_frame_ledger *ledger, size_t frame, const float *values);
/* For all ranks, before they use what they have read. Frames that are new to the run cannot show that the
 * data has changed, so with them it reads older ones again. Then all ranks learn the new checksums. */
void tl_frame_ledger_settle(tl_ctx *ctx, tl_frame_ledger *ledger);

/* What has been settled, for a checkpoint. A new reference. */
json_t *tl_frame_ledger_json(const tl_frame_ledger *ledger);
/* Takes that over, and reads a part of its frames again. `stored` may be NULL. */
void tl_frame_ledger_restore(tl_ctx *ctx, tl_frame_ledger *ledger, const json_t *stored);
