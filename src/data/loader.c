#include "data/loader.h"

#include "base/memory.h"
#include "base/random.h"
#include "data/ledger.h"

#include <pthread.h>

typedef struct {
    float *values; /* on the device */
    void *lane;    /* of a GPU */
    int64_t time, draw;
    int lead;
    tl_reading reading;
} slot;

struct tl_loader {
    tl_supply supply;
    const tl_source *source;
    tl_draws draws;
    const tl_transfers *transfers;
    slot *slots;
    int64_t n_slots, per_sample, total;
    int64_t latest, latest_draw; /* of the state that was borrowed last */
    int64_t draw, pass;          /* the next, and that of `order` */
    float *pinned;               /* on the way to a GPU */
    void *room;                  /* for reading */
    size_t *order;               /* of the samples in the current pass */
    tl_ctx reader;               /* the thread's; others may look once it has failed */
    pthread_t thread;
    bool running;
    tl_reading *record; /* of the next state that is borrowed, or NULL */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    int64_t read, taken; /* states */
    bool stopping, failed;
};

static int64_t state_bytes(const tl_source *source)
{
    return tl_source_rows(source) * source->variables->count * (int64_t)sizeof(float);
}

int64_t tl_loader_bytes(const tl_source *source, tl_placement on, int slots)
{
    return slots * state_bytes(source) + (on.device == TS_CPU ? (int64_t)tl_source_room(source) : 0);
}

static bool is_own(const tl_draws *draws, int64_t draw)
{
    return draws->replicas == 0 || draw % draws->batch % draws->replicas == draws->replica;
}

int64_t tl_share_of(int64_t batch, int replica, int replicas)
{
    return (batch + replicas - 1 - replica) / replicas;
}

static int64_t next_time(tl_loader *loader)
{
    const tl_draws *draws = &loader->draws;
    size_t count = draws->samples.count;
    while (!is_own(draws, loader->draw))
        loader->draw++;
    int64_t draw = loader->draw++, pass = draw / (int64_t)count;
    if (pass != loader->pass) {
        tl_random random = tl_random_stream(draws->seed, (uint64_t)pass);
        for (size_t i = 0; i < count; i++) {
            size_t j = draws->shuffled ? tl_random_index(&random, i + 1) : i;
            loader->order[i] = loader->order[j];
            loader->order[j] = i;
        }
    }
    loader->pass = pass;

    int64_t time = draws->samples.times[loader->order[(size_t)draw % count]];
    tl_random others = tl_random_stream(~draws->seed, (uint64_t)draw);
    while (draws->replaces && !tl_is_sound(loader->source, time, draws->samples.steps))
        time = draws->samples.times[tl_random_index(&others, count)];
    return time;
}

static void read_screened(tl_loader *loader, tl_reading *reading, int n_inputs, float *state)
{
    tl_source_read_screened(&loader->reader, loader->source, reading, n_inputs, state, loader->room);
    if (loader->draws.replaces)
        return;
    tl_ledger_check(&loader->reader, loader->source, reading);
    if (reading->damage.flaw)
        tl_refuse_damage(&loader->reader, loader->source, &reading->damage, NULL);
}

static void fill(tl_loader *loader, slot *s, int64_t time, int64_t position)
{
    const tl_source *source = loader->source;
    int lead = (int)position + 1 - source->input_times, last = loader->draws.last_lead;
    s->time = time;
    s->draw = loader->draw - 1;
    s->lead = lead = lead <= last ? lead : 2 * last - lead;
    int n_inputs = lead <= 0                            ? source->variables->n_inputs
                   : lead < loader->draws.samples.steps ? source->variables->n_forcings
                                                        : 0;
    float *state = s->lane ? loader->pinned : s->values;
    s->reading = (tl_reading){.time = time + lead * source->timestep};
    if (lead > 0 && loader->draws.ahead)
        tl_ahead_read(&loader->reader, loader->draws.ahead, time, lead, state, loader->room);
    else
        read_screened(loader, &s->reading, n_inputs, state);
    if (lead <= 0 && loader->draws.perturber)
        tl_perturb(&loader->reader, loader->draws.perturber, loader->draws.member,
                   time + lead * source->timestep, state);
    if (!s->lane)
        return;
    loader->transfers->upload(s->lane, s->values, loader->pinned, state_bytes(source));
    const char *error = loader->transfers->error();
    tl_check(&loader->reader, !error, "cannot copy data to the GPU: %s", error);
}

static void *read_ahead(void *payload)
{
    tl_loader *loader = payload;
    int64_t time = 0;
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping && !loader->failed && loader->read < loader->total) {
        int64_t state = loader->read;
        if (state == loader->taken + loader->n_slots) {
            pthread_cond_wait(&loader->changed, &loader->lock);
            continue;
        }
        pthread_mutex_unlock(&loader->lock);
        if (state % loader->per_sample == 0)
            time = next_time(loader);
        fill(loader, &loader->slots[state % loader->n_slots], time, state % loader->per_sample);
        pthread_mutex_lock(&loader->lock);
        loader->failed = !tl_ok(&loader->reader);
        loader->read += !loader->failed;
        pthread_cond_broadcast(&loader->changed);
    }
    pthread_mutex_unlock(&loader->lock);
    return NULL;
}

void tl_loader_halt(tl_loader *loader)
{
    if (!loader->running)
        return;
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    pthread_cond_broadcast(&loader->changed);
    pthread_mutex_unlock(&loader->lock);
    pthread_join(loader->thread, NULL);
    loader->running = false;
    tl_ctx_close(&loader->reader);
}

static void stop(void *loader)
{
    tl_loader_halt(loader);
}

void tl_loader_restart(tl_ctx *ctx, tl_loader *loader, int64_t first)
{
    const tl_draws *draws = &loader->draws;
    int64_t all = draws->end - first,
            own = draws->replicas > 0
                      ? all / draws->batch * tl_share_of(draws->batch, draws->replica, draws->replicas)
                      : all;
    loader->total = own * loader->per_sample;
    loader->draw = first;
    loader->pass = -1;
    loader->read = loader->taken = 0;
    loader->stopping = loader->failed = false;
    loader->reader = (tl_ctx){0};
    loader->running = tl_require(ctx, pthread_create(&loader->thread, NULL, read_ahead, loader) == 0,
                                 "cannot start a thread to read data");
}

static tl_matrix borrow(tl_ctx *ctx, tl_supply *supply, int lead)
{
    tl_loader *loader = (tl_loader *)supply;
    const slot *s = &loader->slots[loader->taken % loader->n_slots];
    tl_check(ctx, loader->taken < loader->total, "no samples are left");
    pthread_mutex_lock(&loader->lock);
    while (tl_ok(ctx) && loader->read == loader->taken && !loader->failed)
        pthread_cond_wait(&loader->changed, &loader->lock);
    bool ready = loader->read > loader->taken;
    pthread_mutex_unlock(&loader->lock);
    if (tl_require(ctx, ready, "%s", loader->reader.message) &&
        tl_require(ctx, s->lead == lead, "states were asked for out of order")) {
        loader->latest = s->time;
        loader->latest_draw = s->draw;
        if (loader->record)
            *loader->record++ = s->reading;
    }
    return tl_float_matrix(s->values, tl_source_rows(loader->source), loader->source->variables->count);
}

static void give_back(tl_supply *supply)
{
    tl_loader *loader = (tl_loader *)supply;
    if (loader->transfers)
        loader->transfers->release(loader->slots[loader->taken % loader->n_slots].lane);
    pthread_mutex_lock(&loader->lock);
    loader->taken++;
    pthread_cond_broadcast(&loader->changed);
    pthread_mutex_unlock(&loader->lock);
}

static void draw_noise(tl_work *w, tl_supply *supply, int lead, int member, tl_noise_job job)
{
    const tl_loader *loader = (tl_loader *)supply;
    const int64_t parts[] = {loader->latest, loader->latest_draw, lead, member};
    job.key = loader->draws.seed;
    for (size_t i = 0; i < TL_COUNT(parts); i++)
        job.key = tl_random_stream(job.key, (uint64_t)parts[i]).state;
    tl_noise(w, job);
}

tl_loader *tl_loader_start(tl_ctx *ctx, const tl_source *source, tl_draws draws, tl_placement on, int slots)
{
    if (!tl_ok(ctx))
        return NULL;
    int64_t per_sample = source->input_times + draws.last_lead + (draws.again ? draws.last_lead - 1 : 0);
    tl_loader *loader = TL_NEW(ctx, tl_loader, 1);
    *loader = (tl_loader){{borrow, give_back, draw_noise},
                          source,
                          draws,
                          on.kernels->transfers,
                          TL_NEW(ctx, slot, (size_t)slots),
                          slots,
                          per_sample,
                          .order = TL_NEW(ctx, size_t, draws.samples.count),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER};
    loader->room = tl_map(ctx, (int64_t)tl_source_room(source));
    loader->pinned = loader->transfers ? tl_pin(ctx, on, state_bytes(source)) : NULL;
    for (slot *s = loader->slots; s < loader->slots + slots; s++) {
        s->values = tl_reserve(ctx, on, state_bytes(source));
        s->lane = loader->transfers
                      ? tl_own(ctx, loader->transfers->open_lane(), loader->transfers->close_lane)
                      : NULL;
    }
    tl_loader_restart(ctx, loader, draws.first);
    return loader->running ? tl_own(ctx, loader, stop) : NULL;
}

tl_supply *tl_loader_supply(tl_loader *loader)
{
    return loader ? &loader->supply : NULL;
}

int64_t tl_loader_time(const tl_loader *loader)
{
    return loader ? loader->latest : 0;
}

int64_t tl_loader_states(const tl_loader *loader)
{
    return loader->per_sample;
}

void tl_loader_record(tl_loader *loader, tl_reading *readings)
{
    loader->record = readings;
}

tl_samples tl_loader_samples(const tl_loader *loader)
{
    return loader->draws.samples;
}
