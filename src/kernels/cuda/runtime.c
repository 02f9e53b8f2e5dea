/* The GPU's table of kernels, and its memory and copies through the CUDA runtime. This runtime and libtorch's
 * share the device's primary context, and with it the default stream. */
#include "kernels/jobs.h"

#include <cuda_runtime_api.h>
#include <stdlib.h>

/* The runtime keeps each thread's latest failure until it is asked for. */
static const char *error(void)
{
    cudaError_t status = cudaGetLastError();
    return status == cudaSuccess ? NULL : cudaGetErrorString(status);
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

static const tl_transfers transfers = {select_gpu, measure,    pin,     unpin,  copy,
                                       open_lane,  close_lane, release, upload, error};
const tl_kernels tl_kernels_cuda = {.name = "CUDA", .transfers = &transfers, ALL_KERNELS(TL_KERNEL_ENTRY)};
