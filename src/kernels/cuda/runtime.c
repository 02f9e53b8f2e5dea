/* The GPU's table of kernels, and its memory and copies through the CUDA runtime. This runtime and libtorch's
 * share the device's primary context, and with it the default stream. */
#include "kernels/jobs.h"

#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The kernel that this thread has launched since it last asked for an error, or NULL. */
static _Thread_local const char *launched;

/* A fault of a running kernel shows in some later call, unless each launch waits for its kernel. */
static bool may_be_late(cudaError_t status)
{
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    bool fault = status == cudaErrorIllegalAddress || status == cudaErrorMisalignedAddress ||
                 status == cudaErrorIllegalInstruction || status == cudaErrorInvalidAddressSpace ||
                 status == cudaErrorHardwareStackError || status == cudaErrorLaunchFailure ||
                 status == cudaErrorAssert;
    return fault && !(blocking && strcmp(blocking, "1") == 0);
}

/* The runtime keeps each thread's latest failure until it is asked for. */
static const char *error(void)
{
    static _Thread_local char message[400];
    const char *kernel = launched;
    launched = NULL;
    cudaError_t status = cudaGetLastError();
    if (status == cudaSuccess)
        return NULL;

    bool late = may_be_late(status);
    snprintf(message, sizeof message, "%s%s%s%s", cudaGetErrorString(status),
             !kernel ? ""
             : late  ? ", before the kernel "
                     : ", in the kernel ",
             kernel ? kernel : "",
             late ? "; run again with CUDA_LAUNCH_BLOCKING=1, which names the kernel at fault" : "");
    return message;
}

static void select_gpu(int gpu)
{
    cudaSetDevice(gpu);
}

static void measure(int64_t *available, int64_t *total)
{
    size_t sizes[2] = {0};
    cudaMemGetInfo(&sizes[0], &sizes[1]);
    *available = (int64_t)sizes[0];
    *total = (int64_t)sizes[1];
}

static void *pin(int64_t bytes)
{
    void *memory = NULL;
    cudaMallocHost(&memory, (size_t)bytes);
    return memory;
}

static void unpin(void *memory)
{
    cudaDeviceSynchronize(); /* copies may still be queued */
    cudaFreeHost(memory);
}

static void copy(void *to, const void *from, int64_t bytes)
{
    cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyDefault, cudaStreamLegacy);
}

typedef struct {
    int device;
    cudaStream_t stream;
    cudaEvent_t released;
} lane;

static void release(void *object)
{
    cudaEventRecord(((lane *)object)->released, cudaStreamLegacy);
}

static void *open_lane(void)
{
    lane *l = calloc(1, sizeof *l);
    if (!l)
        abort(); /* out of memory */
    cudaGetDevice(&l->device);
    /* Any other stream would wait for the default one. */
    cudaStreamCreateWithFlags(&l->stream, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&l->released, cudaEventDisableTiming);
    /* libtorch hands out memory that kernels in the queue still use. */
    release(l);
    return l;
}

static void close_lane(void *object)
{
    lane *l = object;
    cudaEventDestroy(l->released);
    cudaStreamDestroy(l->stream);
    free(l);
}

static void upload(void *object, void *to, const void *from, int64_t bytes)
{
    const lane *l = object;
    cudaSetDevice(l->device);
    cudaStreamWaitEvent(l->stream, l->released, 0);
    cudaMemcpyAsync(to, from, (size_t)bytes, cudaMemcpyHostToDevice, l->stream);
    cudaStreamSynchronize(l->stream);
}

#define ALL_KERNELS(X)                                                                                       \
    TL_COMMON_KERNELS(X)                                                                                     \
    TL_ATTENTION_KERNELS(X)                                                                                  \
    TL_GPU_KERNELS(X)
ALL_KERNELS(TL_KERNEL_DECLARATION)

#define LAUNCHER(kernel)                                                                                     \
    static void launch_##kernel(void *job, int64_t begin, int64_t end)                                       \
    {                                                                                                        \
        launched = #kernel;                                                                                  \
        TL_VARIANT(tl_##kernel)(job, begin, end);                                                            \
    }
#define LAUNCHER_ENTRY(kernel) .kernel = launch_##kernel,
ALL_KERNELS(LAUNCHER)

static const tl_transfers transfers = {select_gpu, measure,    pin,     unpin,  copy,
                                       open_lane,  close_lane, release, upload, error};
const tl_kernels tl_kernels_cuda = {.name = "CUDA", .transfers = &transfers, ALL_KERNELS(LAUNCHER_ENTRY)};
