/* ledger.h: starts MPI's operations and keeps account of them, so that those which a failed rank never joined
 * can still be brought to an end. MPI can neither cancel a collective nor finalise with one under way. */
#pragma once
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum { TL_SUM_FLOATS, TL_SUM_DOUBLES, TL_MAX_DOUBLES, TL_BROADCAST, TL_SEND, TL_RECEIVE } tl_action;

typedef struct {
    tl_action action;
    int count; /* of numbers, or else of bytes */
    int rank;  /* the peer, or the root of a broadcast */
} tl_operation;

void tl_ledger_open(void);
/* Starts an operation that tl_ledger_test completes or, given a `request`, that the caller does. */
void tl_ledger_post(tl_operation operation, void *data, MPI_Request *request);
/* Whether all operations without a request of their own are complete. */
bool tl_ledger_test(void);
/* How many collectives this rank has started. */
int64_t tl_ledger_collectives(void);
/* Forgets the collectives so far, once a reduction has shown that all ranks have started them. */
void tl_ledger_trim(void);
/* All ranks call it, with the rank that has started the most collectives. Each joins those that it has not
 * started, with zeros, and takes the messages that wait for it. Afterwards tl_ledger_test is true. */
void tl_ledger_balance(MPI_Comm control, int furthest);
/* Zeroed. The process ends if memory runs out. */
void *tl_mpi_calloc(int64_t count, size_t size);
