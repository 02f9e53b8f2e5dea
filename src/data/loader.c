#include "data/loader.h"

#include "base/ops.h"
#include "base/random.h"

#include <pthread.h>

enum { SLOTS = 2 };

struct tl_loader {
    const tl_source *source;
    tl_draws draws;
    tl_tensor slots[SLOTS];
    float *values[SLOTS];
    int64_t times[SLOTS];
    size_t *order; /* of the samples in the current pass */
    tl_ctx reader; /* the thread's; others may look once it has failed */
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    int64_t read, taken; /* draws */
    bool stopping, failed;
};

static int64_t time_of(tl_loader *loader, int64_t draw)
{
    const tl_draws *draws = &loader->draws;
    size_t count = draws->samples.count, place = (size_t)draw % count;
    if (place == 0 || draw == draws->first) {
        tl_random random = tl_random_stream(draws->seed, (uint64_t)draw / count);
        for (size_t i = 0; i < count; i++) {
            size_t j = draws->shuffled ? tl_random_index(&random, i + 1) : i;
            loader->order[i] = loader->order[j];
            loader->order[j] = i;
        }
    }
    return draws->samples.times[loader->order[place]];
}

static void *read_ahead(void *payload)
{
    tl_loader *loader = payload;
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping && !loader->failed && loader->read < loader->draws.end) {
        int64_t draw = loader->read, slot = draw % SLOTS;
        if (draw == loader->taken + SLOTS) {
            pthread_cond_wait(&loader->changed, &loader->lock);
            continue;
        }
        pthread_mutex_unlock(&loader->lock);
        loader->times[slot] = time_of(loader, draw);
        tl_source_read_sample(&loader->reader, loader->source, loader->times[slot],
                              loader->draws.samples.steps, loader->values[slot]);
        pthread_mutex_lock(&loader->lock);
        loader->failed = !tl_ok(&loader->reader);
        loader->read += !loader->failed;
        pthread_cond_broadcast(&loader->changed);
    }
    pthread_mutex_unlock(&loader->lock);
    return NULL;
}

static void stop(void *object)
{
    tl_loader *loader = object;
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    pthread_cond_broadcast(&loader->changed);
    pthread_mutex_unlock(&loader->lock);
    pthread_join(loader->thread, NULL);
    tl_ctx_close(&loader->reader);
}

tl_loader *tl_loader_start(tl_ctx *ctx, const tl_source *source, tl_draws draws)
{
    if (!tl_ok(ctx))
        return NULL;
    tl_loader *loader = TL_NEW(ctx, tl_loader, 1);
    *loader = (tl_loader){.source = source,
                          .draws = draws,
                          .order = TL_NEW(ctx, size_t, draws.samples.count),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER,
                          .read = draws.first,
                          .taken = draws.first};
    for (int s = 0; s < SLOTS; s++) {
        loader->slots[s] = tl_empty(ctx, TS_FLOAT32, TS_CPU,
                                    TL_SHAPE(source->input_times + draws.samples.steps,
                                             (int64_t)source->grid->count, source->variables->count));
        loader->values[s] = tl_floats(ctx, loader->slots[s]);
    }
    if (!tl_require(ctx, pthread_create(&loader->thread, NULL, read_ahead, loader) == 0,
                    "cannot start a thread to read data"))
        return NULL;
    return tl_own(ctx, loader, stop);
}

tl_tensor tl_loader_next(tl_ctx *ctx, tl_loader *loader, int count, ts_device device, int64_t *time)
{
    if (!tl_require(ctx, loader->taken + count <= loader->draws.end, "no samples are left"))
        return (tl_tensor){0};
    tl_scope scope = tl_scope_open(ctx);
    ts_info slot = tl_info(ctx, loader->slots[0]);
    int64_t n_points = slot.shape[1];
    tl_tensor batch =
        tl_empty(ctx, TS_FLOAT32, device, TL_SHAPE(slot.shape[0], count * n_points, slot.shape[2]));
    for (int i = 0; tl_ok(ctx) && i < count; i++) {
        pthread_mutex_lock(&loader->lock);
        while (loader->read == loader->taken && !loader->failed)
            pthread_cond_wait(&loader->changed, &loader->lock);
        bool ready = loader->read > loader->taken;
        pthread_mutex_unlock(&loader->lock);
        if (!tl_require(ctx, ready, "%s", loader->reader.message))
            break;
        tl_copy(ctx, tl_narrow(ctx, batch, 1, i * n_points, n_points), loader->slots[loader->taken % SLOTS]);
        *time = loader->times[loader->taken % SLOTS];
        pthread_mutex_lock(&loader->lock);
        loader->taken++;
        pthread_cond_broadcast(&loader->changed);
        pthread_mutex_unlock(&loader->lock);
    }
    return tl_scope_return(ctx, scope, batch);
}
