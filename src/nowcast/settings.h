/* settings.h: the settings that only nowcasters have. They are the extension of src/recipe, and
 * docs/nowcast.md explains each. */
#pragma once
#include "recipe/recipe.h"

typedef struct {
    int channels, depth, heads, groups;
    const char *pattern;
    double dropout;
} tl_unet_recipe;

typedef struct {
    struct {
        const char *part, *constraint, *predicts;
        int context, frames, crop;
        int64_t timestep; /* 0 for that of the data */
        double pixel_km, guidance, matching;
        bool augment, normalise_latents;
    } nowcast;
    struct {
        int channels, depth;
    } evolution;
    struct {
        const json_t *widths;
        int blocks, latent_channels, groups, discriminator_channels, adversarial_start;
        const char *loss;
        double kl_weight, adversarial_weight;
    } vae;
    tl_unet_recipe denoiser, alignment;
} tl_nowcast_recipe;

/* How to read a domain's radar files. */
typedef struct {
    const char *variable, *stored_units;
    double zr_a, zr_b, pixel_km;
    int64_t summed_over;
} tl_radar_recipe;

/* Further properties of settings: they cannot change once that part of a nowcaster has weights. */
enum {
    TL_SHAPES_VAE = TL_FREE_PROPERTY,
    TL_SHAPES_DENOISER = 2 * TL_FREE_PROPERTY,
    TL_SHAPES_ALIGNER = 4 * TL_FREE_PROPERTY,
    TL_SHAPES_EVOLUTION = 8 * TL_FREE_PROPERTY
};

static inline tl_nowcast_recipe *tl_nowcast_settings(const tl_recipe *recipe)
{
    return recipe->extension;
}

static inline const tl_radar_recipe *tl_nowcast_radar_settings(const tl_domain_recipe *domain)
{
    return domain->extension;
}
