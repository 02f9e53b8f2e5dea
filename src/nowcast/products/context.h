/* context.h: the frames that a nowcast starts from, and what is amiss with them. */
#pragma once
#include "nowcast/products/init_times.h"

typedef enum {
    TL_SOUND_FRAME,
    TL_PARTIAL_FRAME,  /* it lacks pixels that others of the context have, as when a radar is out */
    TL_REPEATED_FRAME, /* it has echoes, and equals the one before, as when a feed is stuck */
    TL_FILLED_FRAME,   /* it is made from its neighbours */
    TL_FRAME_STATES
} tl_frame_state;

typedef struct {
    tl_init_time start;
    float *values;          /* [context, rows, columns] */
    tl_frame_state *states; /* [context] */
} tl_nowcast_context;

/* The frames as they are. Fails if one cannot be read, or if the latest is masked everywhere. */
tl_nowcast_context tl_nowcast_context_read(tl_ctx *ctx, tl_init_time start);
/* Also fills in earlier frames that are absent, damaged or mostly masked, by moving the next one back along
 * the motion. Fails, and names them, if they are over half of the context or leave no two to take the motion
 * from. */
tl_nowcast_context tl_nowcast_context_mend(tl_ctx *ctx, tl_init_time start);

/* Sets partial_frames, repeated_frames and filled_frames to the times of those, as far as there are any. */
void tl_nowcast_context_describe(tl_ctx *ctx, const tl_nowcast_context *context, json_t *fields);
/* The same for people, such as "12:10 filled in, 12:20 partly masked"; or "". */
const char *tl_nowcast_context_remark(tl_ctx *ctx, const tl_nowcast_context *context);
