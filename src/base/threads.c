#include "base/threads.h"

#include "shim.h"

#include <stdatomic.h>

static _Thread_local int64_t thread_index;

int64_t tl_thread_index(void)
{
    return thread_index;
}

enum { MAX_RANGES = 256 };

/* What is left of one thread's part of the loop. Each is on a cache line of its own. */
typedef struct {
    _Alignas(64) _Atomic int64_t next;
    int64_t end;
} range;

typedef struct {
    void (*body)(void *payload, int64_t begin, int64_t end);
    void *payload;
    int64_t grain, threads;
    range ranges[MAX_RANGES];
} shared_loop;

/* A thread starts on its own range, whose rows the previous loop has left in its cache, and then helps the
 * others. Shares shrink towards the end of a range, so that threads finish together even if one was held up.
 */
static void take_shares(void *payload, int64_t first_thread, int64_t end_thread)
{
    (void)end_thread;
    thread_index = first_thread;
    shared_loop *loop = payload;

    for (int64_t i = 0; i < loop->threads; i++) {
        range *r = &loop->ranges[(first_thread + i) % loop->threads];
        for (int64_t begin = r->next; begin < r->end; begin = r->next) {
            int64_t end = begin + loop->grain * TL_MAX(1, (r->end - begin) / (2 * loop->grain));
            if (atomic_compare_exchange_strong(&r->next, &begin, end))
                loop->body(loop->payload, begin, TL_MIN(end, r->end));
        }
    }
}

void tl_parallel_for(tl_ctx *ctx, int64_t count, int64_t grain,
                     void (*body)(void *payload, int64_t begin, int64_t end), void *payload)
{
    int64_t grains = tl_divide_up(count, grain);
    shared_loop loop; /* not zeroed, since most of its 16 KiB of ranges stay unused */
    loop.body = body;
    loop.payload = payload;
    loop.threads = TL_MIN(TL_MIN(ts_threads(), MAX_RANGES), grains);
    loop.grain = loop.threads > 1 ? grain : count;

    for (int64_t t = 0; t < loop.threads; t++) {
        atomic_init(&loop.ranges[t].next, grains * t / loop.threads * grain);
        loop.ranges[t].end = TL_MIN(grains * (t + 1) / loop.threads * grain, count);
    }

    tl_check(ctx, ts_parallel_for(loop.threads, 1, take_shares, &loop), "%s", ts_error());
}
