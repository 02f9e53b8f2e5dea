/* nowcaster.h: a trained nowcaster on one radar network. */
#pragma once
#include "checkpoint/checkpoint.h"
#include "nowcast/radar/radar.h"
#include "recipe/recipe.h"

/* A network's frames at the size of a model's pixels. */
typedef struct {
    const char *name; /* of the domain */
    const tl_radar *radar;
    int pooling, rows, columns;
    const tl_event **held_out; /* the events of the dates to validate on */
    size_t n_held_out;
} tl_nowcast_domain;

typedef struct tl_nowcast_model tl_nowcast_model;

typedef struct {
    const char *path, *run_id;
    const tl_recipe *recipe;
    int context, frames, crop; /* frames that go in and come out, and the side of a tile in pixels */
    int64_t timestep;
    tl_nowcast_domain coverage;
    const tl_nowcast_model *model;
    const tl_checkpoint *checkpoint;
} tl_nowcaster;

/* Of one frame. */
static inline size_t tl_pixels(const tl_nowcaster *nowcaster)
{
    return (size_t)nowcaster->coverage.rows * (size_t)nowcaster->coverage.columns;
}

/* Of the values that are not masked. */
double tl_mean_intensity(const float *frame, size_t pixels);

/* Whether the path is a nowcaster's checkpoint or run, or PreDiff's released weights. Reads only headers. */
bool tl_is_nowcaster(tl_ctx *ctx, const char *path);
/* `settings` are those of tl_command_line_settings. `domain` chooses among several, and may be NULL. */
tl_nowcaster *tl_nowcaster_open(tl_ctx *ctx, const char *path, const json_t *settings, const char *domain);

enum { TL_DIFFUSION_STEPS = 1000, TL_DEFAULT_STRIDES = 25 };

typedef struct {
    int steps; /* TL_DIFFUSION_STEPS is the ancestral sampler, and fewer are strided */
    uint64_t seed;
    const char *constraint; /* "intensity", "energy", or NULL for no alignment */
    double target;          /* mean of all unmasked pixels and frames in the data's units; or the energy */
    double strength;        /* the paper's lambda; NaN for the recipe's */
} tl_sampling;

typedef struct {
    double mean, deviation;
} tl_anticipation;

/* Of the mean intensity to come, from the context alone. context: [context, rows, columns], NaN if masked. */
tl_anticipation tl_anticipate(tl_ctx *ctx, const tl_nowcaster *nowcaster, const float *context);

/* frames: [frames, rows, columns] in the data's units, NaN where the last frame of the context is masked. */
typedef void tl_member_sink(tl_ctx *ctx, int member, const float *frames, void *payload);

/* Makes the members first, first + 1 and so on, in order, a few at a time. A member's noise depends on the
 * seed and its number alone. */
void tl_nowcast_members(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_sampling *sampling,
                        const float *context, int first, int count, tl_member_sink *sink, void *payload);
