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
/* Waits for all ranks, so that any rank's error becomes rank 0's too. Call it before printing a result. */
void tl_comm_settle(tl_ctx *ctx);
/* Leaves NCCL and MPI. Call it last, after the result or the error has been printed. */
void tl_comm_end(tl_ctx *ctx);
/* All ranks call this right after they have recovered from an error. Returns true if the device can be read,
 * and the calls work again, except those on GPUs. What an interrupted call was to fill, such as gradients, is
 * undefined. */
bool tl_comm_regroup(tl_ctx *ctx);

/* Replaces each value by its sum over all ranks. */
void tl_comm_sum(tl_ctx *ctx, double *values, size_t count);
double tl_comm_max(tl_ctx *ctx, double value);
/* Whether the value is true on any rank. It also returns true after an error. */
bool tl_comm_any(tl_ctx *ctx, bool value);
/* Fails unless all ranks have the same bytes. `what` names them in the message. */
void tl_comm_compare(tl_ctx *ctx, const void *bytes, size_t size, const char *what);
/* Returns rank 0's list or object on every rank, or NULL after an error. The other ranks may pass NULL. */
json_t *tl_comm_share(tl_ctx *ctx, json_t *value);
/* These pass bytes in the host's memory between two ranks. Only those two make the calls. */
void tl_comm_send(tl_ctx *ctx, const void *data, int64_t bytes, int rank);
void tl_comm_receive(tl_ctx *ctx, void *data, int64_t bytes, int rank);

/* These work on the device's memory, as transport.h describes. They do nothing in the trial run that sizes a
 * workspace. */
void tl_comm_start_sum(tl_workspace *w, float *values, int64_t count);
void tl_comm_finish_sums(tl_workspace *w);
void tl_comm_exchange(tl_workspace *w, const tl_message *sends, const tl_message *receives, int count);
void tl_comm_broadcast(tl_workspace *w, const tl_message *messages, int count);
/* Joins the devices, with NCCL for GPUs, tries each of those four, and notes the bandwidth. From then on, a
 * rank that waits beyond a deadline ends the job. Later calls do nothing. */
void tl_comm_connect(tl_ctx *ctx, tl_placement on);
