/* memory.h: the memory of a nowcaster's training, and how many samples pass through it at once. */
#pragma once
#include "nowcast/model.h"
#include "optim/optimiser.h"

typedef struct {
    int at_once;
    int64_t planned_bytes;
    int64_t frame_bytes, latent_bytes; /* of the host's memory, for the two caches of each domain */
} tl_nowcast_memory;

/* For a network that is laid out. Refuses a job that does not fit. */
tl_nowcast_memory tl_nowcast_memory_of(tl_ctx *ctx, const tl_nowcast_model *model, int part,
                                       const tl_optimiser *optimiser);
