#include "remote/ahead.h"

#include "remote/request.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 12, MAX_WAITING = 1024 };

/* A thread ends when no wish is left, so a process that reads nothing has none. */
static struct {
    pthread_mutex_t mutex;
    pthread_cond_t ended;
    tl_object_range wishes[MAX_WAITING]; /* a ring, which owns the addresses */
    size_t first, count;
    int n_threads;
    atomic_bool stopping;
} pool = {.mutex = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};

static void *work(void *unused)
{
    tl_request_work_ahead(&pool.stopping);
    pthread_mutex_lock(&pool.mutex);
    while (pool.count > 0) {
        tl_object_range wish = pool.wishes[pool.first];
        pool.first = (pool.first + 1) % MAX_WAITING;
        pool.count--;
        pthread_mutex_unlock(&pool.mutex);

        tl_ctx quiet = {0};
        if (!pool.stopping)
            tl_object_probe(&quiet, wish);
        tl_ctx_close(&quiet);
        free((char *)wish.address);
        pthread_mutex_lock(&pool.mutex);
    }
    pool.n_threads--;
    pthread_cond_broadcast(&pool.ended);
    pthread_mutex_unlock(&pool.mutex);
    return unused;
}

/* No thread may be within libcurl, or hold a lock, when the process forks or ends. */
static void stop(void)
{
    pthread_mutex_lock(&pool.mutex);
    pool.stopping = true;
    while (pool.n_threads > 0)
        pthread_cond_wait(&pool.ended, &pool.mutex);
    pool.stopping = false;
    pthread_mutex_unlock(&pool.mutex);
}

static void set_up(void)
{
    pthread_atfork(stop, NULL, NULL);
    atexit(stop);
}

static bool is_waiting(tl_object_range range)
{
    for (size_t i = 0; i < pool.count; i++) {
        const tl_object_range *wish = &pool.wishes[(pool.first + i) % MAX_WAITING];
        if (wish->offset == range.offset && wish->size == range.size &&
            strcmp(wish->address, range.address) == 0)
            return true;
    }
    return false;
}

void tl_ahead_fetch(tl_object_range range)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_up);

    pthread_mutex_lock(&pool.mutex);
    if (pool.count < MAX_WAITING && !is_waiting(range)) {
        pthread_t thread;
        if (pool.n_threads < MAX_THREADS && pthread_create(&thread, NULL, work, NULL) == 0) {
            pthread_detach(thread);
            pool.n_threads++;
        }
        size_t size = strlen(range.address) + 1;
        range.address = memcpy(tl_calloc(size, 1), range.address, size);
        pool.wishes[(pool.first + pool.count++) % MAX_WAITING] = range;
    }
    pthread_mutex_unlock(&pool.mutex);
}
