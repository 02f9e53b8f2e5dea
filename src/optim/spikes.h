/* spikes.h: tells a gradient that is far larger than those before it. One such gradient would fill AdamW's
 * second moments and all but stop learning for hundreds of steps. The verdict follows from the norms alone.
 */
#pragma once
#include "checkpoint/checkpoint.h"

enum { TL_RECENT_NORMS = 32 };

typedef struct {
    double norms[TL_RECENT_NORMS]; /* of the latest gradients that were no spikes, the oldest first */
    int count;
    int spikes_in_a_row;
} tl_norm_history;

typedef struct {
    tl_norm_history domains[TL_MAX_DOMAINS];
    int count; /* of the run's spikes */
} tl_spikes;

/* Adds the norm of a domain's next gradient. Returns the factor that brings a spike down to the usual norm,
 * and 1 for any other gradient. */
double tl_spikes_add(tl_spikes *spikes, size_t domain, double norm);
/* For when the loss changes its terms, so that earlier norms say nothing of the next. */
void tl_spikes_forget(tl_spikes *spikes);
