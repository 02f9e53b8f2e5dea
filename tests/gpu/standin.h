/* standin.h: a GPU made of the host, on which the commands run as they are.
 *
 * libstandin.so is preloaded. It stands in for the CUDA runtime (cuda.c), for NCCL (nccl.c) and for
 * libtorch's CUDA tensors (tensors.c), and it runs the kernels' source through the emulator (launch.c). It
 * is as unkind as a GPU may be:
 * - The host cannot follow an address of the GPU, nor a kernel one of the host.
 * - Work is queued, and done in the worst order that streams and events allow (streams.c).
 * - New memory holds NaN, which the default stream writes when it gets to it. */
#pragma once
#include "kernels/jobs.h"

/* The GPU's address of a byte is the host's with this bit set, which no process has mapped. */
#define GPU_BIT ((uintptr_t)1 << 52)

static inline bool is_gpu_address(const void *address)
{
    return (uintptr_t)address >> 48 == GPU_BIT >> 48;
}

static inline void *gpu_address(void *host)
{
    return host ? (char *)host + GPU_BIT : NULL;
}

static inline void *host_address(const void *address)
{
    return (char *)address - (is_gpu_address(address) ? GPU_BIT : 0);
}

/* Ends the process with status 98. */
_Noreturn void refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define insist_that(condition, ...) ((condition) ? (void)0 : refuse(__VA_ARGS__))
/* Zeroed. */
void *allocate(size_t bytes) __attribute__((returns_nonnull));

typedef struct CUstream_st stream;

/* The moment at which a stream has done so many tasks. */
typedef struct {
    stream *stream;
    int64_t tasks;
} moment;

stream *default_stream(void);
/* It does not wait for the default one. Streams are never freed, since events may outlive them. */
stream *new_stream(void);
/* The task gets a copy of the payload. */
void enqueue(stream *s, void (*run)(void *payload), const void *payload, size_t size);
void enqueue_wait(stream *s, moment awaited);
moment end_of(stream *s);
bool has_come(moment m);
/* Does what must be done before that moment, and no more. */
void reach(moment m);
void finish_all_streams(void);
/* Releases the object in the first such call, this one included, that finds all streams without work. */
void when_idle(void (*release)(void *object), void *object);

/* How many GPUs CUDA_VISIBLE_DEVICES shows. The machine has 8. */
int visible_gpus(void);
/* Chooses the process's GPU. Every thread must then select that one before it calls CUDA. */
void choose_gpu(int index);
void insist_on_chosen_gpu(const char *call);

/* Reports the host's use of a GPU's address, and turns a kernel's fault into CUDA's lasting error. */
void catch_faults(void);
bool has_faulted(void);
/* Keeps that error for the calling thread's cudaGetLastError. */
void note_fault(void);
