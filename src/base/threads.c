#include "base/threads.h"

#include "base/date.h"
#include "base/team.h"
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
static void take_shares(void *payload, int thread)
{
    thread_index = thread;
    shared_loop *loop = payload;

    for (int64_t i = 0; i < loop->threads; i++) {
        range *r = &loop->ranges[(thread + i) % loop->threads];
        for (int64_t begin = r->next; begin < r->end; begin = r->next) {
            int64_t end = begin + loop->grain * TL_MAX(1, (r->end - begin) / (2 * loop->grain));
            if (atomic_compare_exchange_strong(&r->next, &begin, end))
                loop->body(loop->payload, begin, TL_MIN(end, r->end));
        }
    }
}

/* Seconds. It spans several of the scheduler's time slices. */
static const double review_period = 0.03;

static void add_waiting(void *payload, int thread)
{
    (void)thread;
    atomic_fetch_add((_Atomic int64_t *)payload, (int64_t)(tl_waited_for_a_core() * 1e6));
}

/* The seconds that the threads of a team have waited for cores, together. */
static double waited_by(tl_ctx *ctx, int size)
{
    _Atomic int64_t microseconds = 0;
    if (size > 1)
        tl_check(ctx, ts_on_threads(size, size, add_waiting, (void *)&microseconds), "%s", ts_error());
    return (double)microseconds * 1e-6;
}

/* Each thread that starts loops has a team of its own, as it has in OpenMP. */
static int current_team_size(tl_ctx *ctx)
{
    static _Thread_local struct {
        tl_team team;
        int size;
        double time, waited;
    } last;

    int threads = TL_MIN(ts_threads(), MAX_RANGES), size = tl_team_size(&last.team, threads);
    double now = tl_clock();
    if (size == last.size && now - last.time < review_period)
        return size;

    double waited = waited_by(ctx, size);
    if (size == last.size)
        tl_team_review(&last.team, threads, (waited - last.waited) / (now - last.time));
    last.size = tl_team_size(&last.team, threads);
    last.waited = last.size == size ? waited : waited_by(ctx, last.size);
    last.time = tl_clock();
    return last.size;
}

void tl_parallel_for(tl_ctx *ctx, int64_t count, int64_t grain,
                     void (*body)(void *payload, int64_t begin, int64_t end), void *payload)
{
    int64_t grains = tl_divide_up(count, grain);
    /* A command whose loops are all this short never loads libtorch. */
    if (grains <= 1) {
        thread_index = 0;
        if (count > 0 && tl_ok(ctx))
            body(payload, 0, count);
        return;
    }

    int team_size = current_team_size(ctx);
    shared_loop loop; /* not zeroed, since most of its 16 KiB of ranges stay unused */
    loop.body = body;
    loop.payload = payload;
    loop.threads = TL_MIN(team_size, grains);
    loop.grain = loop.threads > 1 ? grain : count;

    for (int64_t t = 0; t < loop.threads; t++) {
        atomic_init(&loop.ranges[t].next, grains * t / loop.threads * grain);
        loop.ranges[t].end = TL_MIN(grains * (t + 1) / loop.threads * grain, count);
    }

    tl_check(ctx, ts_on_threads(team_size, (int)loop.threads, take_shares, &loop), "%s", ts_error());
}
