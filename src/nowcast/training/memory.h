/* memory.h: the memory of a nowcaster's training: how many samples pass through it at once, and how much is
 * cached. docs/memory.md has the rules. */
#pragma once
#include "job/memory_limit.h"
#include "nowcast/domain.h"
#include "nowcast/model.h"
#include "optim/optimiser.h"

enum { TL_NOWCAST_COMPONENTS = 7 };
extern const char *const tl_nowcast_component_names[TL_NOWCAST_COMPONENTS];

/* Bytes of the host's memory, for one domain. */
typedef struct {
    int64_t ahead, frames, latents;
} tl_nowcast_caches;

typedef struct {
    int at_once;
    int64_t bytes[TL_NOWCAST_COMPONENTS], total; /* on the device, at the peak */
    tl_nowcast_caches caches[TL_MAX_DOMAINS];
} tl_nowcast_memory;

typedef struct {
    tl_nowcast_memory chosen; /* the leanest, if none fits */
    tl_nowcast_memory fastest, leanest;
    tl_memory_limit limit;
    bool fits;
} tl_nowcast_memory_plan;

typedef struct {
    const tl_nowcast_model *model;    /* whose network is laid out */
    int part;                         /* that is trained */
    const tl_nowcast_domain *domains; /* NULL if there is no data */
    const tl_optimiser *optimiser;
    int at_once_before; /* of the run that is resumed, which keeps that if it fits; or 0 */
} tl_nowcast_needs;

/* All ranks call this, and get the same count of samples at once. */
tl_nowcast_memory_plan tl_nowcast_memory_plan_new(tl_ctx *ctx, const tl_job *job, tl_nowcast_needs needs);
/* Refuses a job that does not fit. */
void tl_nowcast_memory_require(tl_ctx *ctx, const tl_nowcast_memory_plan *plan);
/* Such as "4 samples at once, 120 MiB of caches". */
const char *tl_nowcast_memory_text(tl_ctx *ctx, const tl_nowcast_memory *memory);
