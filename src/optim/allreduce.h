/* allreduce.h: sums the gradients over all ranks, bucket by bucket while the last backward pass goes on.
 *
 * Gradients lie in the order of the blocks, and backward goes from the last to the first, so everything from
 * some place to the end is final. The buckets depend on the network alone. */
#pragma once
#include "model/network.h"

typedef struct {
    const tl_network *network;
    size_t domain;
    int depth;     /* the gradients from this depth on are final */
    int64_t end;   /* the byte up to which no sum of shared gradients has been started */
    int64_t bytes; /* of all sums that have been started */
} tl_allreduce;

tl_allreduce tl_allreduce_new(const tl_network *network, size_t domain);
/* The gradients of this depth and beyond are final, learned rows aside. */
void tl_allreduce_reach(tl_workspace *w, int depth, void *allreduce);
/* Sums the rest, with the domain's learned rows, and waits for all. */
void tl_allreduce_finish(tl_workspace *w, tl_allreduce *allreduce);
