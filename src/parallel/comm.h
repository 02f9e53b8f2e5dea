/* comm.h: the ranks of a job. Without a launcher there is one, and nothing is sent.
 *
 * Every rank makes the same calls in the same order. A rank that comes to one with an error stops the others,
 * which first finish the last sum, max or any that it has made. From then on, the calls of all ranks fail
 * with that error, or with the lowest rank's if there are several. */
#pragma once
#include "base/json.h"
#include "kernels/workspace.h"
#include "parallel/transport.h"

typedef struct {
    int rank, size, local_rank, local_size; /* local: on this node */
} tl_comm;

/* Starts MPI if mpirun or srun has started several processes. Only rank 0 keeps its log. */
void tl_comm_start(tl_ctx *ctx);
tl_comm tl_comm_own(void);
static inline bool tl_comm_is_root(void)
{
    return tl_comm_own().rank == 0;
}
/* Before the result is printed: waits for all, so that any rank's error is rank 0's. */
void tl_comm_settle(tl_ctx *ctx);
/* After it. */
void tl_comm_end(tl_ctx *ctx);
/* For all ranks, right after each has recovered from an error. True if the device can be read, and the calls
 * work again, except those on GPUs. What an interrupted call was to fill, such as gradients, is undefined. */
bool tl_comm_regroup(tl_ctx *ctx);

/* In place. */
void tl_comm_sum(tl_ctx *ctx, double *values, size_t count);
double tl_comm_max(tl_ctx *ctx, double value);
/* True after an error too. */
bool tl_comm_any(tl_ctx *ctx, bool value);
/* Fails unless all ranks have the same bytes. `what` they are is for the message. */
void tl_comm_compare(tl_ctx *ctx, const void *bytes, size_t size, const char *what);
/* Rank 0's list or object; the others' may be NULL. NULL after an error. */
json_t *tl_comm_share(tl_ctx *ctx, json_t *value);
/* Of the host's memory, between two ranks only. */
void tl_comm_send(tl_ctx *ctx, const void *data, int64_t bytes, int rank);
void tl_comm_receive(tl_ctx *ctx, void *data, int64_t bytes, int rank);

/* On the device's memory, as in transport.h. They do nothing in a trial. */
void tl_comm_start_sum(tl_workspace *w, float *values, int64_t count);
void tl_comm_finish_sums(tl_workspace *w);
void tl_comm_exchange(tl_workspace *w, const tl_message *sends, const tl_message *receives, int count);
void tl_comm_spread(tl_workspace *w, const tl_message *messages, int count);
/* Joins the devices, with NCCL for GPUs, tries each of those four, and notes the bandwidth. From then on, a
 * rank that waits beyond a deadline ends the job. Once; later calls do nothing. */
void tl_comm_connect(tl_ctx *ctx, tl_placement on);
