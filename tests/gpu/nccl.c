/* NCCL between the processes of one machine, through shared memory. A group is one task of its stream.
 * Nothing is buffered: a send ends when it has been received. Calls that do not match end the process, where
 * NCCL would hang or mix up the values. With NCCL_NET=Socket, a rank sends at 1 GB/s at most. */
#include "standin.h"

#include <fcntl.h>
#include <nccl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_RANKS = 8, PIECE = 1 << 18, MAX_GROUP = 2048 };

/* What sender and receiver must agree on. */
typedef struct {
    enum { BETWEEN_TWO, BROADCAST, SUM } kind;
    int root;
    size_t bytes;
} label;

/* Carries one piece at a time. */
typedef struct {
    atomic_bool full;
    label label;
    char data[PIECE];
} channel;

typedef struct {
    atomic_int joined;
    struct {
        sem_t changed; /* one of its channels */
        sem_t needed;  /* another rank waits for work in its queue */
        atomic_bool waits_for[MAX_RANKS];
    } ranks[MAX_RANKS];
    channel channels[MAX_RANKS][MAX_RANKS]; /* [from, to] */
} network;

struct ncclComm {
    network *network;
    int rank, size;
    stream *_Atomic stream;
    pthread_t helper;
    atomic_bool closing;
};

typedef struct {
    label label;
    bool sends, finished;
    int peer;
    char *data;
    size_t bytes, moved;
} transfer;

typedef struct {
    struct ncclComm *comm;
    int count;
    transfer calls[MAX_GROUP]; /* only those in use are queued */
} group;

static group open_group;
static int group_depth;

/* True if it got any further. */
static bool move_piece(const struct ncclComm *comm, transfer *t)
{
    channel *c = &comm->network->channels[t->sends ? comm->rank : t->peer][t->sends ? t->peer : comm->rank];
    if (c->full == t->sends)
        return false;
    size_t bytes = t->bytes - t->moved < PIECE ? t->bytes - t->moved : PIECE;
    if (bytes == 0)
        return t->finished = true;

    const char *net = getenv("NCCL_NET");
    if (t->sends) {
        c->label = t->label;
        memcpy(c->data, t->data + t->moved, bytes);
        if (net && strcmp(net, "Socket") == 0)
            usleep((useconds_t)(bytes / 1000));
    } else {
        insist_that(memcmp(&c->label, &t->label, sizeof(label)) == 0,
                    "the calls to NCCL of ranks %d and %d do not match", t->peer, comm->rank);
        memcpy(t->data + t->moved, c->data, bytes);
    }
    t->moved += bytes;
    t->finished = !t->sends && t->moved == t->bytes;
    c->full = t->sends;
    sem_post(&comm->network->ranks[t->peer].changed);
    return true;
}

static void wait_for_peers(const struct ncclComm *comm, bool pending[2][MAX_RANKS])
{
    network *n = comm->network;
    for (int peer = 0; peer < comm->size; peer++)
        if ((n->ranks[comm->rank].waits_for[peer] = pending[0][peer] || pending[1][peer]))
            sem_post(&n->ranks[peer].needed);
    sem_wait(&n->ranks[comm->rank].changed);
    for (int peer = 0; peer < comm->size; peer++)
        n->ranks[comm->rank].waits_for[peer] = false;
}

/* All at once, but those of one channel in their order. */
static void move_all(const struct ncclComm *comm, transfer *transfers, int count)
{
    for (bool unfinished = true; unfinished && !comm->closing;) {
        bool pending[2][MAX_RANKS] = {0}, moved = false;
        unfinished = false;
        for (transfer *t = transfers; t < transfers + count; t++) {
            if (t->finished || pending[t->sends][t->peer])
                continue;
            moved |= move_piece(comm, t);
            unfinished |= pending[t->sends][t->peer] = !t->finished;
        }
        if (unfinished && !moved)
            wait_for_peers(comm, pending);
    }
}

static void broadcast(const struct ncclComm *comm, const transfer *call)
{
    transfer transfers[MAX_RANKS];
    int count = 0, root = call->label.root;
    for (int peer = 0; peer < comm->size; peer++)
        if (peer != comm->rank && (comm->rank == root || peer == root))
            transfers[count++] =
                (transfer){call->label, comm->rank == root, false, peer, call->data, call->bytes, 0};
    move_all(comm, transfers, count);
}

/* Every rank adds up all values, in the order of the ranks. */
static void sum(const struct ncclComm *comm, const transfer *call)
{
    static float terms[MAX_RANKS][PIECE / sizeof(float)];
    for (size_t done = 0; done < call->bytes; done += PIECE) {
        size_t bytes = call->bytes - done < PIECE ? call->bytes - done : PIECE;
        transfer transfers[2 * MAX_RANKS];
        int count = 0;
        for (int peer = 0; peer < comm->size; peer++) {
            transfers[count++] = (transfer){call->label, true, false, peer, call->data + done, bytes, 0};
            transfers[count++] = (transfer){call->label, false, false, peer, (char *)terms[peer], bytes, 0};
        }
        move_all(comm, transfers, count);

        for (int peer = 1; peer < comm->size; peer++)
            for (size_t i = 0; i < bytes / sizeof(float); i++)
                terms[0][i] += terms[peer][i];
        memcpy(call->data + done, terms[0], bytes);
    }
}

static void run_group(void *payload)
{
    group *g = payload;
    for (transfer *call = g->calls; call < g->calls + g->count; call++) {
        if (call->label.kind == BETWEEN_TWO)
            continue;
        (call->label.kind == SUM ? sum : broadcast)(g->comm, call);
        call->finished = true;
    }
    move_all(g->comm, g->calls, g->count);
}

/* A GPU gets to its part of a collective even while its host is busy with something else. */
static void *help_peers(void *payload)
{
    struct ncclComm *comm = payload;
    while (!comm->closing)
        if (sem_wait(&comm->network->ranks[comm->rank].needed) == 0 && comm->stream)
            reach(end_of(comm->stream));
    return NULL;
}

ncclResult_t ncclGroupStart(void)
{
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    insist_that(group_depth > 0, "ncclGroupEnd without a group");
    if (--group_depth > 0 || open_group.count == 0)
        return ncclSuccess;
    const struct ncclComm *comm = open_group.comm;
    enqueue(comm->stream, run_group, &open_group,
            offsetof(group, calls) + (size_t)open_group.count * sizeof(transfer));
    open_group.count = 0;

    for (int peer = 0; peer < comm->size; peer++)
        if (comm->network->ranks[peer].waits_for[comm->rank])
            sem_post(&comm->network->ranks[comm->rank].needed);
    return ncclSuccess;
}

static ncclResult_t add_call(struct ncclComm *comm, stream *s, label what, const void *data, bool sends,
                             int peer)
{
    insist_on_chosen_gpu("a call to NCCL");
    insist_that(what.bytes == 0 || is_gpu_address(data), "NCCL was given memory of the host");
    insist_that(peer >= 0 && peer < comm->size, "there is no rank %d", peer);
    insist_that(open_group.count < MAX_GROUP, "a group has too many calls");
    insist_that(!comm->stream || comm->stream == s, "a communicator is used on two streams");
    comm->stream = s;

    ncclGroupStart();
    open_group.comm = comm;
    if (what.bytes > 0)
        open_group.calls[open_group.count++] =
            (transfer){what, sends, false, peer, host_address(data), what.bytes, 0};
    return ncclGroupEnd();
}

static size_t bytes_of(size_t count, ncclDataType_t type)
{
    insist_that(type == ncclUint8 || type == ncclFloat32, "the stand-in knows only bytes and floats");
    return type == ncclFloat32 ? count * sizeof(float) : count;
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t s)
{
    return add_call(comm, s, (label){BETWEEN_TWO, 0, bytes_of(count, type)}, from, true, peer);
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t s)
{
    return add_call(comm, s, (label){BETWEEN_TWO, 0, bytes_of(count, type)}, to, false, peer);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t s)
{
    insist_that(from == to, "the stand-in broadcasts only in place");
    return add_call(comm, s, (label){BROADCAST, root, bytes_of(count, type)}, to, false, root);
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t s)
{
    insist_that(from == to && type == ncclFloat32 && operation == ncclSum,
                "the stand-in only sums floats in place");
    return add_call(comm, s, (label){SUM, 0, bytes_of(count, type)}, to, false, 0);
}

/* The id is the path of a file in memory, which goes with the process. */
ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    int file = memfd_create("nccl", MFD_CLOEXEC);
    snprintf(id->internal, sizeof id->internal, "/proc/%d/fd/%d", getpid(), file);
    return file >= 0 && ftruncate(file, sizeof(network)) == 0 ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRank(ncclComm_t *made, int size, ncclUniqueId id, int rank)
{
    insist_on_chosen_gpu(__func__);
    insist_that(size <= MAX_RANKS, "the stand-in has at most %d ranks", MAX_RANKS);
    int file = open(id.internal, O_RDWR);
    if (file < 0)
        return ncclSystemError;
    network *n = mmap(NULL, sizeof *n, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (n == MAP_FAILED)
        return ncclSystemError;

    sem_init(&n->ranks[rank].changed, true, 0);
    sem_init(&n->ranks[rank].needed, true, 0);
    for (n->joined++; n->joined < size;)
        usleep(1000);

    struct ncclComm *comm = *made = allocate(sizeof *comm);
    *comm = (struct ncclComm){.network = n, .rank = rank, .size = size};
    return pthread_create(&comm->helper, NULL, help_peers, comm) == 0 ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    insist_that(!comm->stream || has_come(end_of(comm->stream)),
                "a communicator is destroyed while it works");
    comm->closing = true;
    sem_post(&comm->network->ranks[comm->rank].needed);
    pthread_join(comm->helper, NULL);
    munmap(comm->network, sizeof(network));
    free(comm);
    return ncclSuccess;
}

/* What is queued ends at once, with its values undefined, and still refers to the communicator. */
ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    comm->closing = true;
    sem_post(&comm->network->ranks[comm->rank].changed);
    sem_post(&comm->network->ranks[comm->rank].needed);
    pthread_join(comm->helper, NULL);
    return ncclSuccess;
}

/* Shared memory does not fail. */
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
    *state = comm ? ncclSuccess : ncclInvalidArgument;
    return *state;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclSystemError ? "unhandled system error" : "invalid argument";
}

const char *ncclGetLastError(ncclComm_t comm)
{
    (void)comm;
    return "";
}
