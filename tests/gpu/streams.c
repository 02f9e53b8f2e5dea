/* Queues that do nothing until someone waits. A stream that is waited for first has the other streams do what
 * it needs of them, and only then does its own tasks. So work beside it runs too early if it lacks a wait for
 * its input, and too late if nothing waits for its output. Tasks run on the thread that waits. */
#include "standin.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct task {
    struct task *next;
    void (*run)(void *payload); /* NULL for a wait */
    max_align_t payload[];
} task;

typedef struct dependency {
    struct dependency *next;
    int64_t position; /* of the task that waits */
    moment awaited;
} dependency;

struct CUstream_st {
    task *first, *last;
    dependency *first_wait, *last_wait;
    int64_t queued, done;
    bool busy;
    stream *older;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t task_done = PTHREAD_COND_INITIALIZER;
static stream legacy, *newest = &legacy;

stream *default_stream(void)
{
    return &legacy;
}

stream *new_stream(void)
{
    stream *s = allocate(sizeof *s);
    pthread_mutex_lock(&lock);
    s->older = newest;
    newest = s;
    pthread_mutex_unlock(&lock);
    return s;
}

static void append(stream *s, task *t)
{
    *(s->first ? &s->last->next : &s->first) = t;
    s->last = t;
    s->queued++;
}

void enqueue(stream *s, void (*run)(void *payload), const void *payload, size_t size)
{
    task *t = allocate(sizeof *t + size);
    t->run = run;
    memcpy(t->payload, payload, size);

    pthread_mutex_lock(&lock);
    append(s, t);
    pthread_mutex_unlock(&lock);
}

void enqueue_wait(stream *s, moment awaited)
{
    dependency *wait = allocate(sizeof *wait);
    pthread_mutex_lock(&lock);
    *wait = (dependency){NULL, s->queued, awaited};
    *(s->first_wait ? &s->last_wait->next : &s->first_wait) = wait;
    s->last_wait = wait;
    append(s, allocate(sizeof(task)));
    pthread_mutex_unlock(&lock);
}

moment end_of(stream *s)
{
    pthread_mutex_lock(&lock);
    moment end = {s, s->queued};
    pthread_mutex_unlock(&lock);
    return end;
}

static bool is_past(moment m)
{
    return m.stream->done >= m.tasks;
}

bool has_come(moment m)
{
    pthread_mutex_lock(&lock);
    bool past = is_past(m);
    pthread_mutex_unlock(&lock);
    return past;
}

/* The first that still holds the stream up, or NULL. */
static const dependency *open_wait(stream *s)
{
    while (s->first_wait && is_past(s->first_wait->awaited)) {
        dependency *over = s->first_wait;
        s->first_wait = over->next;
        free(over);
    }
    return s->first_wait;
}

static void run_next(stream *s)
{
    task *t = s->first;
    s->first = t->next;
    s->busy = true;
    pthread_mutex_unlock(&lock);

    if (t->run)
        t->run(t->payload);
    free(t);

    pthread_mutex_lock(&lock);
    s->busy = false;
    s->done++;
    pthread_cond_broadcast(&task_done);
}

/* With the lock held. */
static void advance(moment goal)
{
    while (!is_past(goal)) {
        const dependency *wait = open_wait(goal.stream);
        if (wait && wait->position < goal.tasks)
            advance(wait->awaited);
        else if (goal.stream->busy)
            pthread_cond_wait(&task_done, &lock);
        else
            run_next(goal.stream);
    }
}

void reach(moment m)
{
    pthread_mutex_lock(&lock);
    advance(m);
    pthread_mutex_unlock(&lock);
}

void finish_all_streams(void)
{
    pthread_mutex_lock(&lock);
    for (stream *s = newest; s; s = s->older)
        advance((moment){s, s->queued});
    pthread_mutex_unlock(&lock);
}

void when_idle(void (*release)(void *object), void *object)
{
    typedef struct leftover {
        struct leftover *next;
        void (*release)(void *object);
        void *object;
    } leftover;
    static leftover *leftovers;
    leftover *added = allocate(sizeof *added);

    pthread_mutex_lock(&lock);
    *added = (leftover){leftovers, release, object};
    bool idle = true;
    for (const stream *s = newest; s; s = s->older)
        idle &= s->done == s->queued;
    leftovers = idle ? NULL : added;
    pthread_mutex_unlock(&lock);

    while (idle && added) {
        leftover *next = added->next;
        added->release(added->object);
        free(added);
        added = next;
    }
}
