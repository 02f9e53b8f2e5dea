/* parts.h: the parts of a nowcaster, and what each has learned. A checkpoint stores that in one field of its
 * description (docs/formats.md). */
#pragma once
#include "nowcast/constraint.h"
#include "nowcast/prediff/shape.h"
#include "recipe/recipe.h"

/* The name of that field, by which a nowcaster's checkpoint is known. */
#define TL_NOWCASTER "nowcaster"

/* A part of PreDiff is a tl_net_kind, and from TL_ALIGNER on there is one for each constraint. A nowcaster
 * has either those parts, or the evolution network alone. */
enum { TL_EVOLUTION = TL_ALIGNER + TL_CONSTRAINTS, TL_NOWCAST_PARTS };

static inline bool tl_part_is_aligner(int part)
{
    return part >= TL_ALIGNER && part < TL_EVOLUTION;
}

static inline bool tl_part_learns_from_latents(int part)
{
    return part == TL_DENOISER || tl_part_is_aligner(part);
}

typedef struct {
    bool present; /* the nowcaster has weights for it */
    bool usable;  /* it has been trained, and the VAE has not changed since */
    int64_t steps;
    /* These describe the data that it has learned from. */
    const char *quantity; /* a name of tl_echoes; NULL if it has learned nothing */
    int64_t timestep;     /* seconds; 0 if it is not known */
    double pixel_km;      /* NaN if it is not known */
} tl_part_state;

/* Of the VAE's latents on the training data. */
typedef struct {
    size_t channels;          /* 0 if they have not been measured, or are damaged */
    double *mean, *deviation; /* [channel]; NULL if they have not been measured */
} tl_latent_statistics;

/* The mean intensity of the frames to come, and its standard deviation, each as a multiple of the mean
 * intensity of the context's last frame. */
typedef struct {
    bool measured;
    double ratio, spread;
} tl_intensity_change;

typedef struct {
    tl_part_state items[TL_NOWCAST_PARTS];
    tl_latent_statistics latents;
    tl_intensity_change anticipation;
} tl_parts;

/* What the names of the part's tensors start with, such as "vae" or "alignment.intensity". */
const char *tl_part_name(tl_ctx *ctx, int part);
/* A part that has learned from this quantity, at the recipe's pixel size and time step. */
tl_part_state tl_part_learned(const tl_recipe *recipe, tl_echo echo, int64_t steps);

/* From a checkpoint's description, from which it borrows. NULL has no parts. */
tl_parts tl_parts_load(tl_ctx *ctx, const json_t *description);
void tl_parts_store(tl_ctx *ctx, const tl_parts *parts, json_t *description);
