/* The calls to the CUDA runtime that tlkit makes. A misuse that CUDA might let pass ends the process. */
#include "standin.h"

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { GPUS = 8, MISUSE = 98 };

static int chosen_gpu = -1;
static _Thread_local int current_gpu;
static _Thread_local cudaError_t last_error;

void refuse(const char *format, ...)
{
    char problem[2000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    fprintf(stderr, "stand-in GPU: %s\n", problem);
    _exit(MISUSE);
}

void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        abort();
    return memory;
}

/* Fills in the machine's number of each GPU that the process sees, and returns their count. */
static int list_gpus(long numbers[GPUS])
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    list = list ? list : "0,1,2,3,4,5,6,7";
    int count = 0;
    for (char *end; count < GPUS; list = end + (*end == ','), count++) {
        numbers[count] = strtol(list, &end, 10);
        if (end == list || numbers[count] < 0 || numbers[count] >= GPUS)
            break;
    }
    return count;
}

int visible_gpus(void)
{
    long numbers[GPUS];
    return list_gpus(numbers);
}

void choose_gpu(int index)
{
    insist_that(chosen_gpu < 0 || chosen_gpu == index, "one process uses two GPUs");
    cudaSetDevice(chosen_gpu = index);
}

void insist_on_chosen_gpu(const char *call)
{
    insist_that(current_gpu == chosen_gpu, "%s on a thread whose GPU is %d, where the process has chosen %d",
                call, current_gpu, chosen_gpu);
}

void note_fault(void)
{
    last_error = cudaErrorIllegalAddress;
}

/* What a call that needs the GPU returns. */
static cudaError_t outcome(const char *call)
{
    insist_on_chosen_gpu(call);
    if (!has_faulted())
        return cudaSuccess;
    note_fault();
    return last_error;
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error)
{
    return error == cudaErrorIllegalAddress ? "an illegal memory access was encountered" : "unknown error";
}

cudaError_t cudaSetDevice(int device)
{
    insist_that(device >= 0 && device < visible_gpus(), "there is no GPU %d", device);
    current_gpu = device;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
    *device = current_gpu;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    long numbers[GPUS] = {0};
    insist_that(device >= 0 && device < list_gpus(numbers), "there is no GPU %d", device);
    *properties = (struct cudaDeviceProp){.name = "stand-in GPU", .major = 9};
    memset(&properties->uuid, 0xf0 + (int)numbers[device], sizeof properties->uuid);
    return cudaSuccess;
}

/* The GPU's memory is among the process's. */
cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    *total = (size_t)80 << 30;
    *available = *total - ((size_t)usage.ru_maxrss << 10);
    return outcome(__func__);
}

cudaError_t cudaDeviceSynchronize(void)
{
    finish_all_streams();
    return outcome(__func__);
}

static stream *stream_of(cudaStream_t handle)
{
    return !handle || handle == cudaStreamLegacy ? default_stream()
                                                 : handle; // NOLINT(performance-no-int-to-ptr)
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest)
{
    *least = *greatest = 0;
    return outcome(__func__);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *handle, unsigned flags)
{
    insist_that(flags == cudaStreamNonBlocking, "a stream that waits for the default one overlaps nothing");
    *handle = new_stream();
    return outcome(__func__);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *handle, unsigned flags, int priority)
{
    (void)priority;
    return cudaStreamCreateWithFlags(handle, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t handle)
{
    insist_that(stream_of(handle) != default_stream(), "the default stream cannot be destroyed");
    return outcome(__func__);
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle)
{
    reach(end_of(stream_of(handle)));
    return outcome(__func__);
}

struct CUevent_st {
    moment recorded;
    bool asked; /* since then, whether it has come */
};

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    (void)flags;
    *event = allocate(sizeof **event);
    (*event)->recorded = (moment){default_stream(), 0};
    return outcome(__func__);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return outcome(__func__);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle)
{
    *event = (struct CUevent_st){end_of(stream_of(handle)), false};
    return outcome(__func__);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags)
{
    (void)flags;
    enqueue_wait(stream_of(handle), event->recorded);
    return outcome(__func__);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    reach(event->recorded);
    return outcome(__func__);
}

static void *reach_and_free(void *goal)
{
    reach(*(moment *)goal);
    free(goal);
    return NULL;
}

/* Whoever polls must see progress, so a thread starts on the work. */
cudaError_t cudaEventQuery(cudaEvent_t event)
{
    if (has_come(event->recorded))
        return outcome(__func__);
    if (!event->asked) {
        moment *goal = allocate(sizeof *goal);
        *goal = event->recorded;
        pthread_t worker;
        insist_that(pthread_create(&worker, NULL, reach_and_free, goal) == 0, "cannot start a thread");
        pthread_detach(worker);
    }
    event->asked = true;
    return cudaErrorNotReady;
}

typedef struct pinned {
    struct pinned *next;
    size_t bytes;
    max_align_t data[];
} pinned;

static pinned *all_pinned;
static pthread_mutex_t pinned_lock = PTHREAD_MUTEX_INITIALIZER;

cudaError_t cudaMallocHost(void **memory, size_t bytes)
{
    pinned *block = allocate(sizeof *block + bytes);
    block->bytes = bytes;
    *memory = memset(block->data, 0xff, bytes);

    pthread_mutex_lock(&pinned_lock);
    block->next = all_pinned;
    all_pinned = block;
    pthread_mutex_unlock(&pinned_lock);
    return outcome(__func__);
}

/* The link to the block that holds these bytes, or the list's end. With the lock held. */
static pinned **find_pinned(const char *start, size_t bytes)
{
    pinned **link = &all_pinned;
    while (*link &&
           !(start >= (char *)(*link)->data && start + bytes <= (char *)(*link)->data + (*link)->bytes))
        link = &(*link)->next;
    return link;
}

cudaError_t cudaFreeHost(void *memory)
{
    pthread_mutex_lock(&pinned_lock);
    pinned **link = find_pinned(memory, 0), *block = *link;
    insist_that(block && (void *)block->data == memory, "cudaFreeHost of memory that is not pinned");
    *link = block->next;
    pthread_mutex_unlock(&pinned_lock);
    free(block);
    return outcome(__func__);
}

static bool is_pageable(const void *start, size_t bytes)
{
    pthread_mutex_lock(&pinned_lock);
    bool pageable = !is_gpu_address(start) && !*find_pinned(start, bytes);
    pthread_mutex_unlock(&pinned_lock);
    return pageable;
}

typedef struct {
    void *to;
    const void *from;
    size_t bytes;
} copy;

static void run_copy(void *payload)
{
    const copy *c = payload;
    insist_that(!is_pageable(c->to, c->bytes) && !is_pageable(c->from, c->bytes),
                "a queued copy uses memory of the host that is not pinned, or no longer");
    memcpy(host_address(c->to), host_address(c->from), c->bytes);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t handle)
{
    static const enum cudaMemcpyKind kinds[2][2] = {{cudaMemcpyHostToHost, cudaMemcpyHostToDevice},
                                                    {cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice}};
    if (bytes == 0)
        return outcome(__func__);
    insist_that(kind == cudaMemcpyDefault || kind == kinds[is_gpu_address(from)][is_gpu_address(to)],
                "a copy's addresses do not fit its direction");
    enqueue(stream_of(handle), run_copy, &(copy){to, from, bytes}, sizeof(copy));
    return outcome(__func__);
}
