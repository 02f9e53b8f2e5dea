/* samples.h: what a nowcaster's run trains and validates on in one domain, and the caches that it reads
 * through. */
#pragma once
#include "nowcast/latent/latents.h"
#include "nowcast/training/memory.h"
#include "train/task.h"

typedef struct {
    const tl_nowcast_domain *domain;
    tl_frame_ledger *ledger;
    tl_read_ahead *ahead;
    tl_frame_cache *frames;
    tl_latent_cache *latents; /* NULL unless the part learns from latents */
    tl_clip_windows trained_on, held_out;
} tl_nowcast_samples;

/* Finds the samples from which the part learns in the domain with this index. A resumed run refuses other
 * frames than it has read, and keeps to the windows that it began with, even if the data has grown. */
tl_nowcast_samples tl_nowcast_samples_open(tl_ctx *ctx, tl_training *t, const tl_nowcast_model *model,
                                           int part, const tl_nowcast_domain *domain, size_t index,
                                           tl_nowcast_caches caches);
/* Sets the field of a checkpoint's description by which a resumed run does so. */
void tl_nowcast_samples_store(const tl_nowcast_samples *samples, size_t n_domains, json_t *description);
/* tl_leakage_of_run for a nowcaster. */
tl_run_dates tl_nowcast_samples_leakage(tl_ctx *ctx, const tl_training *t, const tl_nowcast_samples *samples,
                                        size_t n_domains);
