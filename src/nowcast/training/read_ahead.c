#include "nowcast/training/read_ahead.h"

#include "base/memory.h"

#include <pthread.h>
#include <string.h>

enum { MOST_SLOTS = 4096 };

/* Only the thread touches the values of a slot that is BEING_READ. */
typedef enum { FREE, REQUESTED, BEING_READ, READY } slot_state;

typedef struct {
    slot_state state;
    size_t frame;
    int64_t round, turn; /* of its request; the turn counts all requests */
} slot;

struct tl_read_ahead {
    const tl_nowcast_domain *domain;
    size_t pixels, n_slots;
    float *values; /* [slot, pixel] */
    pthread_t thread;

    /* The mutex guards all that follows it. */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    slot *slots;
    int64_t round, turn;
    bool stopping;
};

static float *values_of(const tl_read_ahead *ahead, const slot *s)
{
    return ahead->values + (size_t)(s - ahead->slots) * ahead->pixels;
}

static slot *oldest_request(const tl_read_ahead *ahead)
{
    slot *oldest = NULL;
    for (slot *s = ahead->slots; s < ahead->slots + ahead->n_slots; s++)
        if (s->state == REQUESTED && (!oldest || s->turn < oldest->turn))
            oldest = s;
    return oldest;
}

/* A frame that cannot be read is dropped. Whoever needs it reads it again, and gets the error. */
static void *serve(void *payload)
{
    tl_read_ahead *ahead = payload;
    pthread_mutex_lock(&ahead->mutex);
    while (!ahead->stopping) {
        slot *s = oldest_request(ahead);
        if (!s) {
            pthread_cond_wait(&ahead->changed, &ahead->mutex);
            continue;
        }
        s->state = BEING_READ;
        pthread_mutex_unlock(&ahead->mutex);

        tl_ctx own = {0};
        tl_radar_read(&own, ahead->domain->radar, s->frame, ahead->domain->pooling, values_of(ahead, s));
        bool was_read = tl_ok(&own);
        tl_ctx_close(&own);

        pthread_mutex_lock(&ahead->mutex);
        s->state = was_read ? READY : FREE;
        pthread_cond_broadcast(&ahead->changed);
    }
    pthread_mutex_unlock(&ahead->mutex);
    return NULL;
}

static void stop(void *object)
{
    tl_read_ahead *ahead = object;
    pthread_mutex_lock(&ahead->mutex);
    ahead->stopping = true;
    pthread_cond_broadcast(&ahead->changed);
    pthread_mutex_unlock(&ahead->mutex);
    pthread_join(ahead->thread, NULL);
}

tl_read_ahead *tl_read_ahead_new(tl_ctx *ctx, const tl_nowcast_domain *domain, int64_t bytes)
{
    size_t pixels = (size_t)domain->rows * (size_t)domain->columns;
    size_t n_slots = TL_MIN((size_t)bytes / (pixels * sizeof(float)), (size_t)MOST_SLOTS);
    tl_read_ahead *ahead = TL_NEW(ctx, tl_read_ahead, 1);
    *ahead = (tl_read_ahead){.domain = domain,
                             .pixels = pixels,
                             .n_slots = n_slots,
                             .values = tl_memory_map(ctx, (int64_t)(n_slots * pixels * sizeof(float))),
                             .mutex = PTHREAD_MUTEX_INITIALIZER,
                             .changed = PTHREAD_COND_INITIALIZER,
                             .slots = TL_NEW(ctx, slot, n_slots)};
    if (n_slots > 0 && tl_require(ctx, pthread_create(&ahead->thread, NULL, serve, ahead) == 0,
                                  "cannot start a thread to read radar"))
        tl_own(ctx, ahead, stop);
    return ahead;
}

void tl_read_ahead_begin_round(tl_read_ahead *ahead)
{
    pthread_mutex_lock(&ahead->mutex);
    ahead->round++;
    pthread_mutex_unlock(&ahead->mutex);
}

static slot *slot_with(const tl_read_ahead *ahead, size_t frame)
{
    for (slot *s = ahead->slots; s < ahead->slots + ahead->n_slots; s++)
        if (s->state != FREE && s->frame == frame)
            return s;
    return NULL;
}

static slot *spare_slot(const tl_read_ahead *ahead)
{
    for (slot *s = ahead->slots; s < ahead->slots + ahead->n_slots; s++)
        if (s->state == FREE || (s->state != BEING_READ && s->round < ahead->round - 1))
            return s;
    return NULL;
}

void tl_read_ahead_request(tl_read_ahead *ahead, size_t frame)
{
    pthread_mutex_lock(&ahead->mutex);
    slot *known = slot_with(ahead, frame), *spare = known ? NULL : spare_slot(ahead);
    if (known)
        known->round = ahead->round;
    if (spare) {
        *spare = (slot){.state = REQUESTED, .frame = frame, .round = ahead->round, .turn = ahead->turn++};
        pthread_cond_broadcast(&ahead->changed);
    }
    pthread_mutex_unlock(&ahead->mutex);
}

/* A frame that the thread has not begun is read by the caller, who would otherwise only wait. */
void tl_read_ahead_take(tl_ctx *ctx, tl_read_ahead *ahead, size_t frame, float *out)
{
    pthread_mutex_lock(&ahead->mutex);
    slot *s = slot_with(ahead, frame);
    while (s && s->state == BEING_READ)
        pthread_cond_wait(&ahead->changed, &ahead->mutex);
    bool is_ready = s && s->state == READY;
    if (is_ready)
        memcpy(out, values_of(ahead, s), ahead->pixels * sizeof *out);
    if (s)
        s->state = FREE;
    pthread_mutex_unlock(&ahead->mutex);

    if (!is_ready)
        tl_radar_read(ctx, ahead->domain->radar, frame, ahead->domain->pooling, out);
}
