#include "parallel/mpi/ledger.h"

#include <stdlib.h>

enum { DATA_TAG };

typedef struct {
    tl_operation operation;
    MPI_Request request;
} entry;

typedef struct {
    entry *items;
    int count, capacity;
} entries;

static struct {
    int ranks;
    entries pending;          /* for tl_ledger_test */
    entries recent;           /* the collectives since the last trim */
    int64_t collectives;      /* ever started */
    int64_t *sent, *received; /* messages, by peer; a receive counts from its start */
} ledger;

void *tl_mpi_calloc(int64_t count, size_t size)
{
    void *memory = calloc((size_t)count + 1, size);
    if (!memory)
        abort();
    return memory;
}

static entry *append(entries *list, tl_operation operation)
{
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 16;
        entry *grown = realloc(list->items, (size_t)list->capacity * sizeof(entry));
        if (!grown)
            abort();
        list->items = grown;
    }
    list->items[list->count] = (entry){operation, MPI_REQUEST_NULL};
    return &list->items[list->count++];
}

void tl_ledger_open(void)
{
    MPI_Comm_size(MPI_COMM_WORLD, &ledger.ranks);
    ledger.sent = tl_mpi_calloc(ledger.ranks, sizeof(int64_t));
    ledger.received = tl_mpi_calloc(ledger.ranks, sizeof(int64_t));
}

void tl_ledger_post(tl_operation operation, void *data, MPI_Request *request)
{
    int count = operation.count, rank = operation.rank;
    if (!request)
        request = &append(&ledger.pending, operation)->request;

    switch (operation.action) {
    case TL_SEND:
        MPI_Isend(data, count, MPI_BYTE, rank, DATA_TAG, MPI_COMM_WORLD, request);
        ledger.sent[rank]++;
        return;
    case TL_RECEIVE:
        MPI_Irecv(data, count, MPI_BYTE, rank, DATA_TAG, MPI_COMM_WORLD, request);
        ledger.received[rank]++;
        return;
    case TL_BROADCAST:
        MPI_Ibcast(data, count, MPI_BYTE, rank, MPI_COMM_WORLD, request);
        break;
    default:
        MPI_Iallreduce(MPI_IN_PLACE, data, count, operation.action == TL_SUM_FLOATS ? MPI_FLOAT : MPI_DOUBLE,
                       operation.action == TL_MAX_DOUBLES ? MPI_MAX : MPI_SUM, MPI_COMM_WORLD, request);
    }
    append(&ledger.recent, operation);
    ledger.collectives++;
}

bool tl_ledger_test(void)
{
    for (entries *pending = &ledger.pending; pending->count > 0; pending->count--) {
        int done = 0;
        MPI_Test(&pending->items[pending->count - 1].request, &done, MPI_STATUS_IGNORE);
        if (!done)
            return false;
    }
    return true;
}

int64_t tl_ledger_collectives(void)
{
    return ledger.collectives;
}

void tl_ledger_trim(void)
{
    ledger.recent.count = 0;
}

/* Learns from the furthest rank which collectives this one has not started, and joins them with zeros. */
static void join_missed_collectives(MPI_Comm control, int furthest)
{
    int rank;
    MPI_Comm_rank(control, &rank);

    int64_t started = ledger.collectives;
    MPI_Bcast(&started, 1, MPI_INT64_T, furthest, control);
    int count = ledger.recent.count;
    MPI_Bcast(&count, 1, MPI_INT, furthest, control);

    tl_operation *recent = tl_mpi_calloc(count, sizeof(tl_operation));
    for (int i = 0; rank == furthest && i < count; i++)
        recent[i] = ledger.recent.items[i].operation;
    MPI_Bcast(recent, count * (int)sizeof(tl_operation), MPI_BYTE, furthest, control);

    for (int64_t i = count - (started - ledger.collectives); i < count; i++) {
        void *zeros = tl_mpi_calloc(recent[i].count, recent[i].action == TL_BROADCAST ? 1 : sizeof(double));
        MPI_Request request;
        tl_ledger_post(recent[i], zeros, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        free(zeros);
    }
    free(recent);
}

static void cancel_receives(void)
{
    for (int i = 0; i < ledger.pending.count; i++) {
        entry *pending = &ledger.pending.items[i];
        if (pending->operation.action != TL_RECEIVE)
            continue;
        MPI_Status status;
        int cancelled = 0;
        MPI_Cancel(&pending->request);
        MPI_Wait(&pending->request, &status);
        MPI_Test_cancelled(&status, &cancelled);
        ledger.received[pending->operation.rank] -= cancelled != 0;
    }
}

/* Receives and drops each message that a peer has sent and this rank has not asked for. */
static void discard_messages(MPI_Comm control)
{
    int64_t *sent_to_us = tl_mpi_calloc(ledger.ranks, sizeof(int64_t));
    MPI_Alltoall(ledger.sent, 1, MPI_INT64_T, sent_to_us, 1, MPI_INT64_T, control);
    for (int peer = 0; peer < ledger.ranks; peer++) {
        for (; ledger.received[peer] < sent_to_us[peer]; ledger.received[peer]++) {
            MPI_Status status;
            int bytes = 0;
            MPI_Probe(peer, DATA_TAG, MPI_COMM_WORLD, &status);
            MPI_Get_count(&status, MPI_BYTE, &bytes);
            void *unwanted = tl_mpi_calloc(bytes, 1);
            MPI_Recv(unwanted, bytes, MPI_BYTE, peer, DATA_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            free(unwanted);
        }
    }
    free(sent_to_us);
}

void tl_ledger_balance(MPI_Comm control, int furthest)
{
    join_missed_collectives(control, furthest);
    cancel_receives();
    discard_messages(control);
    while (!tl_ledger_test())
        continue;
}
