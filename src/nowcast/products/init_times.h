/* init_times.h: the times from which nowcasts start, and the frames around them. */
#pragma once
#include "nowcast/nowcaster.h"

/* The events of a nowcaster's radar whose frames may be used, in the order of their first times. */
typedef struct {
    const tl_nowcaster *nowcaster;
    const tl_event *const *events;
    size_t count;
} tl_event_set;

tl_event_set tl_event_set_all(tl_ctx *ctx, const tl_nowcaster *nowcaster);
tl_event_set tl_event_set_held_out(const tl_nowcaster *nowcaster);

/* A nowcast starts at the latest frame of its context. Steps count from there, so the context ends with step
 * 0, and the leads begin with step 1. */
typedef struct {
    tl_event_set set;
    size_t event; /* an index into the set */
    int64_t time;
} tl_init_time;

/* `date` and `event` are the options as typed, or NULL for the latest frame and for any event. It fails
 * unless the whole context is there. */
tl_init_time tl_init_time_choose(tl_ctx *ctx, tl_event_set set, const char *date, const char *event);
/* The start at the latest frame, whatever else is there. */
tl_init_time tl_init_time_latest(tl_event_set set);
/* Whether the set has the frames of the context, and those of so many leads. */
bool tl_init_time_has_frames(tl_init_time start, int leads);
/* [count, rows, columns], from the step `first` on. A frame that is not there is NaN. */
float *tl_init_time_read(tl_ctx *ctx, tl_init_time start, int first, int count);
/* [context, rows, columns] */
float *tl_init_time_read_context(tl_ctx *ctx, tl_init_time start);
/* A seed that differs from start to start, and is the same in every set that has the start. */
uint64_t tl_init_time_seed(tl_init_time start, uint64_t seed);
/* The name of the start's event if each event is a place of its own, as in SEVIR; otherwise NULL. */
const char *tl_init_time_event(tl_init_time start);
