/* loader.h: states, read ahead on threads and brought to the device.
 *
 * Each thread reads whole states, and takes the next when it is free. States, and errors, come in their
 * order, so the number of threads changes no result. */
#pragma once
#include "loader/future_forcings.h"
#include "loader/perturb.h"
#include "loader/provider.h"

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
    const tl_future_forcings *ahead; /* if given, later leads have only forcings, and need no data */
    tl_perturber *perturber;         /* if given, the inputs are those of: */
    int member;
    /* A sample with a date that is known to be damaged gives way to another, by the seed and the draw. */
    bool replaces;
    /* Unless this is zeroed, the caller records the readings, and joins and judges those of all screeners. A
     * state may then be damaged. Else damage is an error. */
    tl_screener screener;
} tl_draws;

/* How many of a batch a replica gets. */
int64_t tl_share_of(int64_t batch, int replica, int replicas);

/* The key of the white noise of a member's step to a lead, in the sample of this time and draw. */
uint64_t tl_loader_noise_key(uint64_t seed, int64_t time, int64_t draw, int lead, int member);

typedef struct tl_loader tl_loader;

/* Holds up to `slots` states ready on the device. On a GPU, each of the source's readers has one more. */
tl_loader *tl_loader_start(tl_ctx *ctx, const tl_source *source, tl_draws draws, tl_placement on, int slots);
/* What it takes of the device's memory. */
int64_t tl_loader_bytes(const tl_source *source, tl_placement on, int slots);
/* What each reader takes of the host's memory, beside a GPU: a room to decode in, and a pinned state. */
int64_t tl_reader_room_bytes(const tl_source *source);
int64_t tl_state_bytes(const tl_source *source);
/* NULL for NULL. */
tl_provider *tl_loader_supply(tl_loader *loader);
/* Of the sample whose state was borrowed last. */
int64_t tl_loader_time(const tl_loader *loader);

/* The seconds for which borrowers have waited while a state was being read. Its copy to a GPU does not count,
 * since that waits for the kernels. */
double tl_loader_waited(const tl_loader *loader);

/* How many states a sample has. */
int64_t tl_loader_states(const tl_loader *loader);
/* From now on the reading of each state that is borrowed goes to the next of these; nowhere if they are NULL.
 */
void tl_loader_record(tl_loader *loader, tl_reading *readings);
/* Stops reading ahead, so that the source's ledger may change. */
void tl_loader_halt(tl_loader *loader);
/* Starts a halted loader again, at this draw. */
void tl_loader_restart(tl_ctx *ctx, tl_loader *loader, int64_t first);
const tl_draws *tl_loader_draws(const tl_loader *loader);
