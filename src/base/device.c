/* Devices, threads and the process's memory. Declared in tensor.h. */
#include "base/tensor.h"

#include <malloc.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>

tl_placement tl_place(tl_ctx *ctx, const char *device, const char *precision, int threads)
{
    /* While files are read, large blocks go back to the system, and leave no holes in the heap. */
    mallopt(M_MMAP_MAX, 1 << 16);
    mallopt(M_MMAP_THRESHOLD, 1 << 17);
    if (threads > 0)
        tl_check(ctx, ts_set_threads(threads), "%s", ts_error());
    int gpus = 0;
    if (strcmp(device, "cpu") != 0)
        tl_check(ctx, ts_cuda_devices(&gpus), "%s", ts_error());
    tl_check(ctx, gpus > 0 || strcmp(device, "cuda") != 0,
             "device: libtorch %s finds no CUDA device; use device=cpu, or build on a GPU node",
             ts_version());
    /* Sums over edges would otherwise use atomics, and a resumed run would drift from an unbroken one. */
    if (gpus > 0)
        tl_check(ctx, ts_be_deterministic(), "%s", ts_error());
    return (tl_placement){gpus > 0 ? TS_CUDA : TS_CPU,
                          strcmp(precision, "bf16") == 0 ? TS_BFLOAT16 : TS_FLOAT32};
}

void tl_keep_freed_memory(void)
{
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
}

int64_t tl_peak_bytes(tl_ctx *ctx, ts_device device)
{
    if (device == TS_CUDA) {
        int64_t bytes = 0;
        tl_check(ctx, ts_cuda_peak_bytes(&bytes), "%s", ts_error());
        return bytes;
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (int64_t)usage.ru_maxrss * 1024;
}

typedef struct {
    void (*body)(void *payload, int64_t begin, int64_t end);
    void *payload;
    int64_t count, grain, threads;
    _Atomic int64_t next;
} shared_loop;

/* Shares shrink towards the end, so that threads finish together even if one was held up. */
static void take_shares(void *payload, int64_t first_thread, int64_t end_thread)
{
    (void)first_thread, (void)end_thread;
    shared_loop *loop = payload;
    for (int64_t begin = loop->next; begin < loop->count; begin = loop->next) {
        int64_t end =
            begin + loop->grain * TL_MAX(1, (loop->count - begin) / (2 * loop->threads * loop->grain));
        if (atomic_compare_exchange_strong(&loop->next, &begin, end))
            loop->body(loop->payload, begin, TL_MIN(end, loop->count));
    }
}

void tl_parallel_for(tl_ctx *ctx, int64_t count, int64_t grain,
                     void (*body)(void *payload, int64_t begin, int64_t end), void *payload)
{
    int64_t threads = TL_MIN(ts_threads(), (count + grain - 1) / grain);
    shared_loop loop = {body, payload, count, threads > 1 ? grain : count, threads, 0};
    tl_check(ctx, ts_parallel_for(threads, 1, take_shares, &loop), "%s", ts_error());
}
