/* sampler.h: the members of a nowcast on a whole composite. */
#pragma once
#include "nowcast/diffusion.h"
#include "nowcast/nowcaster.h"

typedef struct {
    int steps; /* TL_DIFFUSION_STEPS is the ancestral sampler, and fewer are strided */
    uint64_t seed;
    const char *constraint; /* "intensity", "energy", or NULL for no alignment */
    double target;          /* mean of all unmasked pixels and frames in the data's units; or the energy */
    double strength;        /* the paper's lambda, which nowcast.guidance gives by default */
} tl_sampling;

typedef struct {
    double mean, deviation;
} tl_anticipation;

/* The mean of the values that are not masked. */
double tl_sampler_mean_intensity(const float *frame, size_t pixels);
/* Estimates the mean intensity to come from the context alone, which is [context, rows, columns] with NaN
 * where it is masked. */
tl_anticipation tl_sampler_anticipate(tl_ctx *ctx, const tl_nowcaster *nowcaster, const float *context);

/* frames: [frames, rows, columns] in the data's units, NaN where the last frame of the context is masked. */
typedef void tl_member_sink(tl_ctx *ctx, int member, const float *frames, void *payload);

/* Makes the members first, first + 1 and so on, in order, a few at a time. A member's noise depends on the
 * seed and its number alone. */
void tl_sampler_members(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_sampling *sampling,
                        const float *context, int first, int count, tl_member_sink *sink, void *payload);
