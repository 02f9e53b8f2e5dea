/* halo.h: the rows of a matrix that a shard reads, but others own. */
#pragma once
#include "kernels/workspace.h"

typedef struct {
    int rank;
    int64_t first, count;       /* of the peer's rows in our matrix */
    int64_t first_sent, n_sent; /* the part of tl_halo.sent that the peer reads */
} tl_peer;

/* A matrix has the shard's own rows in one run, and those of each peer in another. */
typedef struct {
    int64_t rows, first_own, n_own;
    tl_peer *peers;
    int n_peers;
    const int32_t *sent; /* the indices of our rows that peers read; on the device */
    int64_t n_sent;
} tl_halo;

static inline tl_matrix tl_own_rows(const tl_halo *halo, tl_matrix m)
{
    return tl_rows(m, halo->first_own, halo->n_own);
}

/* Fills the peers' rows of a contiguous matrix with the peers' values. */
void tl_halo_fill(tl_workspace *w, const tl_halo *halo, tl_matrix m);
/* The backward pass of tl_halo_fill. Adds the peers' copies of our rows to ours, in the order of their ranks.
 */
void tl_halo_collect(tl_workspace *w, const tl_halo *halo, tl_matrix m);
