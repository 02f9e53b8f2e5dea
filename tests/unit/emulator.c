/* Runs the source of the CUDA kernels on the host, with their blocks, groups and masks.
 *
 * Each thread of a group is a coroutine that runs until its next exchange or synchronisation. The order of
 * the threads alternates, so that a missing synchronisation gives a wrong result. */
#include "kernels/threads/thread.h"

#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

enum { STACK = 1 << 16 };

static struct {
    void (*body)(const void *job, thread t);
    const void *job;
    thread threads[TL_WARP];
    ucontext_t scheduler, contexts[TL_WARP];
    int size, running;
    unsigned mask;
    int waiting[TL_WARP]; /* for an exchange over this distance, or 0 to synchronise; -1 at the end */
    float offered[TL_WARP], received[TL_WARP];
} group;

static void insist(bool condition, const char *problem)
{
    if (!condition) {
        fprintf(stderr, "emulator: %s\n", problem);
        abort();
    }
}

float exchange(unsigned mask, float value, int distance)
{
    int lane = group.running;
    insist(mask == group.mask && distance < group.size, "a mask does not name the threads that take part");
    group.offered[lane] = value;
    group.waiting[lane] = distance;
    if (group.size > 1)
        swapcontext(&group.contexts[lane], &group.scheduler);
    return group.received[lane];
}

void synchronise(unsigned mask)
{
    exchange(mask, 0, 0);
}

static void run_thread(void)
{
    group.body(group.job, group.threads[group.running]);
    group.waiting[group.running] = -1;
}

static void start_thread(int lane)
{
    static char stacks[TL_WARP][STACK];
    getcontext(&group.contexts[lane]);
    group.contexts[lane].uc_stack = (stack_t){.ss_sp = stacks[lane], .ss_size = STACK};
    group.contexts[lane].uc_link = &group.scheduler;
    makecontext(&group.contexts[lane], run_thread, 0);
}

static void run_group(bool backwards)
{
    for (int lane = 0; lane < group.size; lane++)
        start_thread(lane);
    do {
        for (int i = 0; i < group.size; i++) {
            group.running = backwards ? group.size - 1 - i : i;
            swapcontext(&group.scheduler, &group.contexts[group.running]);
        }
        for (int lane = 0; lane < group.size; lane++) {
            insist(group.waiting[lane] == group.waiting[0], "the threads of a group took different paths");
            group.received[lane] = group.offered[group.waiting[lane] > 0 ? lane ^ group.waiting[lane] : lane];
        }
    } while (group.waiting[0] >= 0);
}

void emulate(void (*body)(const void *job, thread t), const void *job, int64_t begin, int64_t end)
{
    group.body = body;
    group.job = job;
    group.size = *(const int *)job;
    insist(end > begin && group.size > 0 && TL_WARP % group.size == 0, "CUDA would refuse this launch");
    for (unsigned block = blocks_for(end - begin, group.size); block-- > 0;) {
        for (unsigned first = 0; first < TL_BLOCK; first += (unsigned)group.size) {
            group.mask = 0;
            for (unsigned lane = 0; lane < (unsigned)group.size; lane++) {
                group.threads[lane] = thread_at(block, first + lane, group.size, begin);
                group.mask |= 1U << (first + lane) % TL_WARP;
            }
            group.running = 0;
            if (group.threads->item < end && group.size == 1)
                run_thread();
            else if (group.threads->item < end)
                run_group(group.threads->item % 2);
        }
    }
}

static void *pin(int64_t bytes)
{
    return malloc((size_t)bytes);
}

static void copy(void *to, const void *from, int64_t bytes)
{
    memcpy(to, from, (size_t)bytes);
}

static void *open_lane(void)
{
    return malloc(1);
}

static void release(void *lane)
{
    insist(lane, "a lane is missing");
}

static void upload(void *lane, void *to, const void *from, int64_t bytes)
{
    release(lane);
    copy(to, from, bytes);
}

static const char *error(void)
{
    return NULL;
}

#define ALL_KERNELS(X)                                                                                       \
    TL_COMMON_KERNELS(X)                                                                                     \
    TL_ATTENTION_KERNELS(X)                                                                                  \
    TL_GPU_KERNELS(X)
ALL_KERNELS(TL_KERNEL_DECLARATION)

static const tl_transfers transfers = {NULL, NULL, pin, free, copy, open_lane, free, release, upload, error};
const tl_kernels emulated_kernels = {
    .name = "emulated CUDA", .transfers = &transfers, ALL_KERNELS(TL_KERNEL_ENTRY)};
