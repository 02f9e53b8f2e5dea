/* loader.h: reads states ahead on threads, and brings them to the device.
 *
 * Each thread reads whole states, and takes the next when it is free. States, and errors, come in their
 * order, so the number of threads changes no result. */
#pragma once
#include "loader/future_forcings.h"
#include "loader/perturb.h"
#include "loader/provider.h"

/* Which states a loader gives. A draw is one sample of an endless sequence that passes through all samples
 * again and again. */
typedef struct {
    tl_samples samples;
    int64_t first, end; /* it gives the draws from first to end - 1 */
    bool shuffled;      /* each pass has a new order, which depends only on the seed */
    uint64_t seed;      /* also gives an ensemble's noise, with the draw, the time, the lead and the member */
    /* A sample's states come in order up to last_lead. With `again` they then come back down to lead 1, for a
     * backward pass that computes the steps anew. */
    int last_lead;
    bool again;
    bool preview; /* the states before last_lead first come once more, for a teacher's forecast */
    /* Unless these are 0, the draws are whole batches, whose samples are dealt to the replicas in turn. */
    int64_t batch;
    int replica, replicas;
    const tl_future_forcings
        *future_forcings;    /* if given, later leads have only forcings, and need no data */
    tl_perturber *perturber; /* if given, the inputs are perturbed */
    int member;              /* the ensemble member whose perturbation they get */
    /* A sample with a date that is known to be damaged gives way to another, by the seed and the draw. */
    bool replaces;
    /* If this is zeroed, damage is an error. Otherwise a state may be damaged, and the caller records the
     * readings, joins those of all screeners, and acts on them. */
    tl_screener screener;
} tl_draws;

/* How many samples of a batch a replica gets. */
int64_t tl_loader_share_of(int64_t batch, int replica, int replicas);

/* The key of the white noise of a member's step to a lead, in the sample of this time and draw. */
uint64_t tl_loader_noise_key(uint64_t seed, int64_t time, int64_t draw, int lead, int member);

typedef struct tl_loader tl_loader;

/* The loader holds up to `slots` states ready on the device. For a GPU, each of the source's reading threads
 * holds one more on the host. */
tl_loader *tl_loader_start(tl_ctx *ctx, const tl_source *source, tl_draws draws, tl_placement on, int slots);
/* The device memory that such a loader takes. */
int64_t tl_loader_bytes(const tl_source *source, tl_placement on, int slots);
/* The host memory that each reading thread takes to decode in. For a GPU it also has one pinned state. */
int64_t tl_loader_reader_bytes(const tl_source *source);
int64_t tl_loader_state_bytes(const tl_source *source);

/* The loader as a rollout's provider; NULL for NULL. */
tl_provider *tl_loader_provider(tl_loader *loader);
/* The time of the sample whose state was borrowed last. */
int64_t tl_loader_time(const tl_loader *loader);
/* The seconds for which borrowers have waited while a state was being read. Its copy to a GPU does not count,
 * since that waits for the kernels. */
double tl_loader_waited(const tl_loader *loader);
/* How many states a sample has. */
int64_t tl_loader_states(const tl_loader *loader);
const tl_draws *tl_loader_draws(const tl_loader *loader);

/* Each state that is borrowed from here on writes its reading to the next entry of `readings`. NULL ends
 * that. */
void tl_loader_record(tl_loader *loader, tl_reading *readings);
/* Stops reading ahead, so that the source's log of dates may change. */
void tl_loader_halt(tl_loader *loader);
/* Starts a halted loader again, at this draw. */
void tl_loader_restart(tl_ctx *ctx, tl_loader *loader, int64_t first);
