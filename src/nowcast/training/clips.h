/* clips.h: samples of a radar network: windows of frames without a gap, cropped, turned and mirrored. */
#pragma once
#include "nowcast/crop.h"
#include "nowcast/training/frame_ledger.h"
#include "nowcast/training/read_ahead.h"

typedef struct {
    size_t count;
    int64_t *times; /* of their first frames, in order */
    const tl_event **events;
} tl_clip_windows;

/* tl_is_trained_on or tl_is_held_out. */
typedef bool tl_event_filter(const tl_recipe *recipe, size_t domain, const tl_radar *radar,
                             const tl_event *event);

/* The windows of `length` frames in the events that the filter takes. */
tl_clip_windows tl_clip_windows_find(tl_ctx *ctx, const tl_recipe *recipe, size_t domain,
                                     const tl_radar *radar, int length, tl_event_filter *takes);

typedef struct tl_frame_cache tl_frame_cache;

/* Takes its frames from `ahead`, checks them in the ledger, and keeps up to `bytes` of them. */
tl_frame_cache *tl_frame_cache_new(tl_ctx *ctx, const tl_recipe *recipe, const tl_nowcast_domain *domain,
                                   tl_read_ahead *ahead, tl_frame_ledger *ledger, int64_t bytes);
/* The seconds that it has taken to bring frames into the cache. */
double tl_frame_cache_waited(const tl_frame_cache *cache);

typedef struct {
    const tl_event *event;
    int64_t time; /* of the first frame */
    tl_crop crop;
    double phase; /* from 0 to 1: how far through the diffusion it is taken */
    uint64_t key; /* of its noise */
} tl_clip;

typedef struct {
    uint64_t seed;
    int64_t number;  /* of the clip, among all that are drawn with the seed */
    int64_t batch;   /* the phases of so many consecutive clips are spread evenly */
    int judged;      /* the frame of the window in which wet places are preferred */
    bool on_lattice; /* crops lie half a crop apart, so that their latents can be cached */
    bool validation; /* the batch passes through the windows in order, and nothing is turned */
} tl_clip_rule;

/* The clip depends on the rule and the data alone. */
tl_clip tl_clip_draw(tl_ctx *ctx, tl_frame_cache *cache, const tl_clip_windows *windows, tl_clip_rule rule);
/* That clip, but for the place of its crop. It reads nothing. */
tl_clip tl_clip_foresee(const tl_frame_cache *cache, const tl_clip_windows *windows, tl_clip_rule rule);
/* Has the frame at that time read ahead, unless it is cached. */
void tl_clip_expect(const tl_frame_cache *cache, const tl_clip *clip, int64_t time);
/* out: [crop, crop] in the data's units; NaN where it is masked, or if the event has no frame then. */
void tl_clip_read(tl_ctx *ctx, tl_frame_cache *cache, const tl_clip *clip, int64_t time, float *out);
/* How many places and symmetries a clip on the lattice may have. */
int64_t tl_clip_variants(const tl_recipe *recipe, const tl_nowcast_domain *domain);
