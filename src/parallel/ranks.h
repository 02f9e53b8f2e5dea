/* ranks.h: some of a job's ranks that work on one matrix, such as the shards of a replica. All of them make
 * these calls together. Matrices are contiguous float32. */
#pragma once
#include "kernels/workspace.h"

/* The ranks first, first + stride, and so on. */
typedef struct {
    int first, stride, count;
    int own; /* this rank's place among them */
} tl_ranks;

/* Leaves each rank with the sum of all their matrices. */
void tl_ranks_sum(tl_workspace *w, tl_ranks ranks, tl_matrix m);
/* The matrix has an equal run of rows for each rank. Gives every rank the runs of the others. */
void tl_ranks_gather(tl_workspace *w, tl_ranks ranks, tl_matrix m);
