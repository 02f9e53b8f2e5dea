/* Runs the source of the CUDA kernels on the host, with their blocks, groups and masks.
 *
 * Each thread of a group is a coroutine that runs until its next exchange or synchronisation. The order of
 * the threads alternates, so that a missing synchronisation gives a wrong result. */
#include "kernels/common/thread.h"

#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

enum { STACK = 1 << 16 };

/* Where a coroutine goes on, as __builtin_setjmp stores it. */
typedef struct {
    void *words[5];
} context;

static struct {
    void (*body)(const void *job, thread t);
    const void *job;
    thread threads[TL_WARP];
    context scheduler, contexts[TL_WARP];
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

__attribute__((no_sanitize_address)) static void jump(context *to)
{
    __builtin_longjmp(to->words, 1);
}

/* Hidden from the compiler, which would conclude that a switch changes no memory and few registers. */
static void (*volatile resume)(context *to) = jump;

/* Unlike swapcontext, it makes no system call. */
__attribute__((noinline, no_sanitize_address)) static void switch_context(context *from, context *to)
{
    if (__builtin_setjmp(from->words) == 0)
        resume(to);
}

float exchange(unsigned mask, float value, int distance)
{
    int lane = group.running;
    insist(mask == group.mask && distance < group.size, "a mask does not name the threads that take part");
    group.offered[lane] = value;
    group.waiting[lane] = distance;
    if (group.size > 1)
        switch_context(&group.contexts[lane], &group.scheduler);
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

/* A lane's coroutine runs one thread after another, for as long as the process lives. */
static void run_lane(void)
{
    for (;;) {
        switch_context(&group.contexts[group.running], &group.scheduler);
        run_thread();
    }
}

__attribute__((noinline, no_sanitize_address)) static void start_lane(int lane)
{
    static char stacks[TL_WARP][STACK];
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack = (stack_t){.ss_sp = stacks[lane], .ss_size = STACK};
    makecontext(&start, run_lane, 0);
    group.running = lane;
    if (__builtin_setjmp(group.scheduler.words) == 0)
        setcontext(&start);
}

static void run_group(bool backwards)
{
    static int started;
    while (started < group.size)
        start_lane(started++);
    do {
        for (int i = 0; i < group.size; i++) {
            group.running = backwards ? group.size - 1 - i : i;
            switch_context(&group.scheduler, &group.contexts[group.running]);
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
