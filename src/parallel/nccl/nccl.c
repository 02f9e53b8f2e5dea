/* The rules of NCCL's user guide, and how they are kept:
 * - Ranks must issue operations in one order, and several communicators can deadlock: there is one, on one
 * stream.
 * - Sends and receives that wait for each other must be in one group. A group is ended even after an error.
 * - A call only queues its work: events order the stream against the default one, on which kernels run.
 * - One thread at a time may use a communicator: a lock keeps the watchdog out.
 * - A network error shows only in ncclCommGetAsyncError, while the host may be waiting for the GPU: the
 * watchdog polls it, and ends the process, upon which the launcher ends the others.
 * - A call that a failed rank never makes holds up the GPU until the communicator is aborted: `abandon` does.
 * - NCCL waits for ever for a rank that is stuck: the watchdog also follows the stream's progress, and a
 * timer ends the process if there is none. Calls to NCCL and to CUDA can block too, so the timer makes none.
 */
#include "parallel/transport.h"

#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

_Static_assert(sizeof(ncclUniqueId) == TL_NCCL_ID_BYTES, "NCCL's id has another size");
_Static_assert(sizeof(cudaUUID_t) == TL_UUID_BYTES, "CUDA's UUID has another size");

enum { TICK_MICROSECONDS = 100000 };

static ncclComm_t communicator;
static cudaStream_t stream;
static cudaEvent_t event, milestone, spreads_done;
static pthread_t watchdog, timer;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool watching, timing;
static atomic_long ticks_without_progress;
static tl_deadline patience;
static char failure[1024];
static int own_rank, own_device;

static void nccl(ncclResult_t result)
{
    if (result != ncclSuccess && !*failure)
        snprintf(failure, sizeof failure, "NCCL: %s %s", ncclGetErrorString(result), ncclGetLastError(NULL));
}

static void cuda(cudaError_t result)
{
    if (result != cudaSuccess && !*failure)
        snprintf(failure, sizeof failure, "CUDA: %s", cudaGetErrorString(result));
}

/* Makes the later stream wait for all that the earlier one has so far. A wait is for the event as it was last
 * recorded, so one event serves all. */
static void order(cudaStream_t earlier, cudaStream_t later)
{
    cuda(cudaEventRecord(event, earlier));
    cuda(cudaStreamWaitEvent(later, event, 0));
}

static bool begin_group(void)
{
    if (*failure)
        return false;
    order(cudaStreamLegacy, stream);
    pthread_mutex_lock(&lock);
    nccl(ncclGroupStart());
    return true;
}

static void end_group(void)
{
    nccl(ncclGroupEnd());
    pthread_mutex_unlock(&lock);
}

static void start_sum(float *values, int64_t count)
{
    if (!begin_group())
        return;
    nccl(ncclAllReduce(values, values, (size_t)count, ncclFloat32, ncclSum, communicator, stream));
    end_group();
}

static void finish_sums(void)
{
    order(stream, cudaStreamLegacy);
}

static void exchange(const tl_message *sends, int n_sends, const tl_message *receives, int n_receives)
{
    if (!begin_group())
        return;
    for (const tl_message *m = sends; m < sends + n_sends; m++)
        if (m->bytes > 0)
            nccl(ncclSend(m->data, (size_t)m->bytes, ncclUint8, m->rank, communicator, stream));
    for (const tl_message *m = receives; m < receives + n_receives; m++)
        if (m->bytes > 0)
            nccl(ncclRecv(m->data, (size_t)m->bytes, ncclUint8, m->rank, communicator, stream));
    end_group();
    finish_sums();
}

static void spread(const tl_message *messages, int count)
{
    /* Older versions take at most 2048 operations in a group. */
    enum { GROUP = 256 };
    for (int first = 0; first < count && begin_group(); first += GROUP) {
        for (const tl_message *m = messages + first; m < messages + count && m < messages + first + GROUP;
             m++)
            nccl(ncclBroadcast(m->data, m->data, (size_t)m->bytes, ncclUint8, m->rank, communicator, stream));
        end_group();
    }
    cuda(cudaEventRecord(spreads_done, stream));
    finish_sums();
}

static const char *error(void)
{
    return *failure ? failure : NULL;
}

static void check_network(void)
{
    ncclResult_t state = ncclSuccess;
    pthread_mutex_lock(&lock);
    ncclResult_t result = ncclCommGetAsyncError(communicator, &state);
    pthread_mutex_unlock(&lock);
    if (result != ncclSuccess || state != ncclSuccess) {
        fprintf(stderr, "tlkit: rank %d: NCCL: %s; resume the run\n", own_rank,
                ncclGetErrorString(result != ncclSuccess ? result : state));
        _exit(1);
    }
}

/* Progress is that the stream has done all that it had at the last milestone, which may be nothing. An error
 * of CUDA is the main thread's to report. */
static void *watch(void *unused)
{
    cudaSetDevice(own_device);
    while (watching) {
        check_network();
        if (cudaEventQuery(milestone) != cudaErrorNotReady) {
            ticks_without_progress = 0;
            cudaEventRecord(milestone, stream);
        }
        usleep(TICK_MICROSECONDS);
    }
    return unused;
}

static void *count_down(void *unused)
{
    while (timing) {
        long ticks = atomic_fetch_add(&ticks_without_progress, 1);
        if ((double)ticks * TICK_MICROSECONDS > patience.seconds * 1e6) {
            fputs(patience.line, stderr);
            _exit(1);
        }
        usleep(TICK_MICROSECONDS);
    }
    return unused;
}

static void start_thread(pthread_t *thread, atomic_bool *running, void *(*body)(void *))
{
    *running = !*failure;
    if (*running && pthread_create(thread, NULL, body, NULL) != 0) {
        *running = false;
        nccl(ncclSystemError);
    }
}

static void stop_thread(pthread_t thread, atomic_bool *running)
{
    if (atomic_exchange(running, false))
        pthread_join(thread, NULL);
}

static void identify(int device, unsigned char uuid[TL_UUID_BYTES])
{
    struct cudaDeviceProp properties = {0};
    cuda(cudaGetDeviceProperties(&properties, device));
    memcpy(uuid, &properties.uuid, TL_UUID_BYTES);
}

static void draw_id(char id[TL_NCCL_ID_BYTES])
{
    ncclUniqueId unique = {0};
    nccl(ncclGetUniqueId(&unique));
    memcpy(id, &unique, sizeof unique);
}

static void join(const char id[TL_NCCL_ID_BYTES], int rank, int size, int device, const tl_deadline *deadline)
{
    ncclUniqueId unique;
    memcpy(&unique, id, sizeof unique);
    own_rank = rank;
    own_device = device;
    patience = *deadline;

    int least = 0, greatest = 0;
    cuda(cudaSetDevice(device));
    cuda(cudaDeviceGetStreamPriorityRange(&least, &greatest));
    cuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest));
    cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    cuda(cudaEventCreateWithFlags(&milestone, cudaEventDisableTiming));
    cuda(cudaEventCreateWithFlags(&spreads_done, cudaEventDisableTiming));

    start_thread(&timer, &timing, count_down);
    if (!*failure)
        nccl(ncclCommInitRank(&communicator, size, unique, rank));
    start_thread(&watchdog, &watching, watch);
}

/* Only after success: destroying waits for operations that a failed rank would never join. */
static void leave(void)
{
    cuda(cudaStreamSynchronize(stream));
    stop_thread(watchdog, &watching);
    nccl(ncclCommDestroy(communicator));
    stop_thread(timer, &timing);
    cuda(cudaEventDestroy(spreads_done));
    cuda(cudaEventDestroy(milestone));
    cuda(cudaEventDestroy(event));
    cuda(cudaStreamDestroy(stream));
}

static void abandon(bool finish_spreads, const tl_deadline *deadline)
{
    stop_thread(timer, &timing);
    patience = *deadline;
    ticks_without_progress = 0;
    *failure = '\0';
    start_thread(&timer, &timing, count_down);

    if (finish_spreads)
        cuda(cudaEventSynchronize(spreads_done));
    stop_thread(watchdog, &watching);
    if (communicator)
        nccl(ncclCommAbort(communicator));
    cuda(cudaDeviceSynchronize());
    stop_thread(timer, &timing);
    snprintf(failure, sizeof failure, "NCCL was stopped after a failure");
}

const tl_nccl_library tl_nccl = {.identify = identify,
                                 .draw_id = draw_id,
                                 .join = join,
                                 .leave = leave,
                                 .abandon = abandon,
                                 .device = {.start_sum = start_sum,
                                            .finish_sums = finish_sums,
                                            .exchange = exchange,
                                            .spread = spread,
                                            .error = error}};
