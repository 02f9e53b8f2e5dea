/* events.h: putting a radar's frames in the order of time, and dividing them into events. */
#pragma once
#include "base/ctx.h"

typedef struct tl_radar_files tl_radar_files;

/* Frames of one place and one spell of weather, in the order of time. Some may be missing. */
typedef struct {
    size_t first, count; /* of its frames */
    const char *name;    /* SEVIR's id, or the first time */
} tl_event;

/* Sorts the frames, rounds their times to the beat, gives sums their periods, and drops copies. Returns the
 * usual time between frames in seconds, or 0 if there is only one. */
int64_t tl_events_order(tl_ctx *ctx, tl_radar_files *files);
/* The events of frames that are in order, by their first time. Sets their count. */
tl_event *tl_events_divide(tl_ctx *ctx, const tl_radar_files *files, int64_t step, size_t *count);
