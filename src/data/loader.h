/* loader.h: states, read ahead on a thread and brought to the device. */
#pragma once
#include "data/ahead.h"
#include "data/perturb.h"
#include "data/supply.h"

/* Draws first to end - 1 of an endless sequence that passes through all samples again and again. */
typedef struct {
    tl_samples samples;
    int64_t first, end;
    bool shuffled; /* anew in each pass, by the seed alone */
    uint64_t seed; /* of an ensemble's noise too, with the draw, the time, the lead and the member */
    /* A sample's states come in order, up to this lead; and then, if `again`, back down to lead 1. */
    int last_lead;
    bool again;
    /* Unless these are 0, the draws are whole batches, whose samples are dealt to the replicas in turn. */
    int64_t batch;
    int replica, replicas;
    const tl_ahead *ahead;   /* if given, later leads have only forcings, and need no data */
    tl_perturber *perturber; /* if given, the inputs are those of: */
    int member;
    /* A sample with a date that is known to be damaged gives way to another, by the seed and the draw. Damage
     * that is new gives a state of zeros, and is for the caller to find among the readings. Else it is an
     * error. */
    bool replaces;
} tl_draws;

/* How many of a batch a replica gets. */
int64_t tl_share_of(int64_t batch, int replica, int replicas);

typedef struct tl_loader tl_loader;

/* Reads up to `slots` states ahead. */
tl_loader *tl_loader_start(tl_ctx *ctx, const tl_source *source, tl_draws draws, tl_placement on, int slots);
/* What it takes of the device's memory. */
int64_t tl_loader_bytes(const tl_source *source, tl_placement on, int slots);
/* NULL for NULL. */
tl_supply *tl_loader_supply(tl_loader *loader);
/* Of the sample whose state was borrowed last. */
int64_t tl_loader_time(const tl_loader *loader);

/* How many states a sample has. */
int64_t tl_loader_states(const tl_loader *loader);
/* From now on the reading of each state that is borrowed goes to the next of these; nowhere if they are NULL.
 */
void tl_loader_record(tl_loader *loader, tl_reading *readings);
/* Stops reading ahead, so that the source's ledger may change. */
void tl_loader_halt(tl_loader *loader);
/* Starts a halted loader again, at this draw. */
void tl_loader_restart(tl_ctx *ctx, tl_loader *loader, int64_t first);
tl_samples tl_loader_samples(const tl_loader *loader);
