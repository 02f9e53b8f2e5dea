/* init_times.h: the times from which nowcasts start, and the frames around them. */
#pragma once
#include "nowcast/nowcaster.h"

/* The events whose frames may be used, by their first time. */
typedef struct {
    const tl_nowcaster *nowcaster;
    const tl_event *const *events;
    size_t count;
} tl_holdings;

tl_holdings tl_all_holdings(tl_ctx *ctx, const tl_nowcaster *nowcaster);
tl_holdings tl_held_out_holdings(const tl_nowcaster *nowcaster);

/* The latest frame of a context. Steps count from it: the context ends with step 0, and leads begin at 1. */
typedef struct {
    tl_holdings holdings;
    size_t event; /* of the holdings */
    int64_t time;
} tl_origin;

/* Whether each event is a place of its own, as SEVIR's and the simulation's are, so that no window leaves it.
 */
bool tl_events_stand_apart(const tl_radar *radar);
/* As typed, or NULL for the latest frame and for any event. Fails unless the whole context is there. */
tl_origin tl_choose_origin(tl_ctx *ctx, tl_holdings holdings, const char *date, const char *event);
/* Whether the holdings have the context and so many leads. */
bool tl_origin_has(tl_origin origin, int leads);
/* [count, rows, columns], from the step `first` on. A frame that is not there is NaN. */
float *tl_origin_read(tl_ctx *ctx, tl_origin origin, int first, int count);
/* Different for each origin, and the same in all holdings that have it. */
uint64_t tl_origin_seed(tl_origin origin, uint64_t seed);
/* The name of its event where those stand apart, else NULL. */
const char *tl_origin_event(tl_origin origin);

/* Whether every pixel is masked. */
bool tl_is_blank(const float *values, size_t count);
