/* sampling.h: what is asked of a nowcaster's members, and how they are handed over. */
#pragma once
#include "base/ctx.h"

typedef struct {
    int steps; /* of PreDiff: TL_DIFFUSION_STEPS is the ancestral sampler, and fewer are strided */
    uint64_t seed;
    const char *constraint; /* "intensity", "energy", or NULL for no alignment */
    double target;          /* mean of all unmasked pixels and frames in the data's units; or the energy */
    double strength;        /* of the guidance, which nowcast.guidance gives by default */
} tl_sampling;

typedef struct {
    double mean, deviation;
} tl_anticipation;

/* frames: [frames, rows, columns] in the data's units, NaN where the last frame of the context is masked. */
typedef void tl_member_sink(tl_ctx *ctx, int member, const float *frames, void *payload);

/* The key of a member's noise. */
uint64_t tl_sampling_key(uint64_t seed, int member);
/* The mean of the values that are not masked. */
double tl_sampling_mean_intensity(const float *frame, size_t pixels);
