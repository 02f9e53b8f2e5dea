/* clips.h: samples of a radar network: windows of frames without a gap, cropped, turned and mirrored. */
#pragma once
#include "nowcast/frame_ledger.h"

typedef struct {
    size_t count;
    int64_t *times; /* of their first frames, in order */
    const tl_event **events;
} tl_windows;

/* Those of `length` frames in the events that are held out, or else in those that are trained on. */
tl_windows tl_windows_of(tl_ctx *ctx, const tl_recipe *recipe, size_t domain, const tl_radar *radar,
                         int length, bool held_out);

typedef struct tl_reel tl_reel;

/* Reads through the ledger, and keeps up to `bytes` of frames. */
tl_reel *tl_reel_new(tl_ctx *ctx, const tl_recipe *recipe, const tl_nowcast_domain *coverage,
                     tl_frame_ledger *ledger, int64_t bytes);

typedef struct {
    const tl_event *event;
    int64_t time; /* of the first frame */
    int row, column, symmetry;
    double phase; /* from 0 to 1: how far through the diffusion it is taken */
    uint64_t key; /* of its noise */
} tl_clip;

typedef struct {
    uint64_t seed;
    int64_t number, batch; /* the phases of a batch are spread evenly */
    int judged;            /* wet places are preferred, as this frame of the window shows them */
    bool on_lattice;       /* of few places, so that latents can be cached */
    bool validation;       /* the batch passes through the windows in order, and nothing is turned */
} tl_pick_rule;

/* It depends on the rule and the data alone. */
tl_clip tl_clip_draw(tl_ctx *ctx, tl_reel *reel, const tl_windows *windows, tl_pick_rule rule);
/* out: [crop, crop] in the data's units; NaN where it is masked, or if the event has no frame then. */
void tl_clip_read(tl_ctx *ctx, tl_reel *reel, const tl_clip *clip, int64_t time, float *out);
/* How many places and symmetries a clip on the lattice may have. */
int64_t tl_clip_variants(const tl_reel *reel);
