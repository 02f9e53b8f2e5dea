#include "loader/loader.h"

#include "base/memory.h"
#include "base/random.h"
#include "loader/ledger.h"

#include <pthread.h>

/* A state on its way. */
typedef struct {
    int64_t number; /* among those since the loader was started */
    int64_t time, draw;
    int lead;
    tl_reading reading;
    double read_at; /* by tl_clock */
} ticket;

typedef struct {
    float *values; /* on the device */
    void *lane;    /* of a GPU */
    ticket holds;
} slot;

typedef struct {
    tl_loader *loader;
    pthread_t thread;
    tl_ctx ctx; /* others may look once it has failed */
    void *room;
    float *pinned; /* on the way to a GPU */
} reader;

struct tl_loader {
    tl_provider provider;
    const tl_source *source;
    tl_draws draws;
    const tl_transfers *transfers;
    slot *slots;
    reader *readers;
    int64_t n_slots, n_readers, per_sample, total;

    /* The borrower's. */
    int running;                 /* readers */
    int64_t latest, latest_draw; /* of the state that was borrowed last */
    tl_reading *record;          /* of the next state that is borrowed, or NULL */
    double waited;

    /* The lock guards the rest, and what each slot holds. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int64_t issued, taken; /* states */
    int64_t time;          /* of the sample of the latest ticket */
    int64_t draw, pass;    /* the next, and that of `order` */
    size_t *order;         /* of the samples in the current pass */
    int64_t end;           /* the first state that has failed, or else `total` */
    const char *failure;   /* the message of that */
    bool stopping;
};

/* A further thread's stack and heap, which holds Blosc's buffers. */
enum { READER_ALLOWANCE = 4 << 20 };

int64_t tl_state_bytes(const tl_source *source)
{
    return tl_source_rows(source) * source->variables->count * (int64_t)sizeof(float);
}

int64_t tl_reader_room_bytes(const tl_source *source)
{
    return (int64_t)tl_source_room(source) + READER_ALLOWANCE;
}

/* On a CPU they read straight into the slots. */
static int readers_of(const tl_source *source, tl_placement on, int slots)
{
    return TL_MAX(tl_like_gpu(on) ? source->readers : TL_MIN(source->readers, slots), 1);
}

int64_t tl_loader_bytes(const tl_source *source, tl_placement on, int slots)
{
    int64_t rooms =
        (int64_t)tl_source_room(source) + (readers_of(source, on, slots) - 1) * tl_reader_room_bytes(source);
    return slots * tl_state_bytes(source) + (on.device == TS_CPU ? rooms : 0);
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

/* False if there is nothing more to read. */
static bool take_ticket(tl_loader *loader, ticket *t)
{
    pthread_mutex_lock(&loader->lock);
    bool more = !loader->stopping && loader->issued < loader->end;
    if (more) {
        int position = (int)(loader->issued % loader->per_sample), last = loader->draws.last_lead,
            lead = position + 1 - loader->source->input_times;
        if (position == 0)
            loader->time = next_time(loader);
        *t = (ticket){loader->issued++, loader->time, loader->draw - 1,
                      .lead = lead <= last ? lead : 2 * last - lead};
    }
    pthread_mutex_unlock(&loader->lock);
    return more;
}

static slot *slot_of(const tl_loader *loader, int64_t state)
{
    return &loader->slots[state % loader->n_slots];
}

/* Until the state before it in its slot has been given back. False if the loader stops first. */
static bool await_slot(tl_loader *loader, const ticket *t)
{
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping && t->number >= loader->taken + loader->n_slots)
        pthread_cond_wait(&loader->changed, &loader->lock);
    bool going_on = !loader->stopping;
    pthread_mutex_unlock(&loader->lock);
    return going_on;
}

static void read_state(reader *r, ticket *t, float *state)
{
    const tl_source *source = r->loader->source;
    const tl_draws *draws = &r->loader->draws;
    int n_inputs = t->lead <= 0                     ? source->variables->n_inputs
                   : t->lead < draws->samples.steps ? source->variables->n_forcings
                                                    : 0;
    t->reading = (tl_reading){.time = t->time + t->lead * source->timestep, .screener = draws->screener};
    if (t->lead > 0 && draws->ahead) {
        tl_future_forcings_read(&r->ctx, draws->ahead, t->time, t->lead, state, r->room);
    } else {
        tl_source_read_screened(&r->ctx, source, &t->reading, n_inputs, state, r->room);
        if (draws->screener.count == 0)
            tl_require_sound(&r->ctx, source, &t->reading);
    }
    if (t->lead <= 0 && draws->perturber)
        tl_perturb(&r->ctx, draws->perturber, draws->member, t->reading.time, state);
    t->read_at = tl_clock();
}

/* Brings the state into its slot, or fails. False if the loader stops first. */
static bool fill_slot(reader *r, ticket *t)
{
    tl_loader *loader = r->loader;
    const slot *s = slot_of(loader, t->number);
    if (loader->transfers)
        read_state(r, t, r->pinned);
    if (!await_slot(loader, t))
        return false;

    if (!loader->transfers) {
        read_state(r, t, s->values);
    } else if (tl_ok(&r->ctx)) {
        /* This selects the lane's GPU for the thread, which makes no other call to one. */
        loader->transfers->upload(s->lane, s->values, r->pinned, tl_state_bytes(loader->source));
        const char *error = loader->transfers->error();
        tl_check(&r->ctx, !error, "cannot copy data to the GPU: %s", error);
    }
    return true;
}

static void *read_ahead(void *payload)
{
    reader *r = payload;
    tl_loader *loader = r->loader;
    for (ticket t; tl_ok(&r->ctx) && take_ticket(loader, &t) && fill_slot(r, &t);) {
        pthread_mutex_lock(&loader->lock);
        if (tl_ok(&r->ctx)) {
            slot_of(loader, t.number)->holds = t;
        } else if (t.number < loader->end) {
            loader->end = t.number;
            loader->failure = r->ctx.message;
        }
        pthread_cond_broadcast(&loader->changed);
        pthread_mutex_unlock(&loader->lock);
    }
    return NULL;
}

void tl_loader_halt(tl_loader *loader)
{
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    pthread_cond_broadcast(&loader->changed);
    pthread_mutex_unlock(&loader->lock);
    while (loader->running > 0) {
        reader *r = &loader->readers[--loader->running];
        pthread_join(r->thread, NULL);
        tl_ctx_close(&r->ctx);
    }
}

static void stop(void *loader)
{
    tl_loader_halt(loader);
}

static int64_t states_from(const tl_loader *loader, int64_t first)
{
    const tl_draws *draws = &loader->draws;
    int64_t all = draws->end - first,
            own = draws->replicas > 0
                      ? all / draws->batch * tl_share_of(draws->batch, draws->replica, draws->replicas)
                      : all;
    return own * loader->per_sample;
}

void tl_loader_restart(tl_ctx *ctx, tl_loader *loader, int64_t first)
{
    loader->total = loader->end = states_from(loader, first);
    loader->draw = first;
    loader->pass = -1;
    loader->issued = loader->taken = 0;
    loader->stopping = false;
    for (slot *s = loader->slots; s < loader->slots + loader->n_slots; s++)
        s->holds.number = -1;
    for (reader *r = loader->readers; r < loader->readers + loader->n_readers; r++) {
        r->ctx = (tl_ctx){0};
        loader->running += tl_require(ctx, pthread_create(&r->thread, NULL, read_ahead, r) == 0,
                                      "cannot start a thread to read data; lower data.threads");
    }
}

/* Until the next state is in its slot. False if it has failed. */
static bool await_state(tl_ctx *ctx, tl_loader *loader)
{
    const slot *s = slot_of(loader, loader->taken);
    pthread_mutex_lock(&loader->lock);
    while (s->holds.number != loader->taken && loader->taken < loader->end)
        pthread_cond_wait(&loader->changed, &loader->lock);
    tl_check(ctx, s->holds.number == loader->taken, "%s", loader->failure);
    pthread_mutex_unlock(&loader->lock);
    return tl_ok(ctx);
}

static tl_matrix borrow(tl_ctx *ctx, tl_provider *provider, int lead)
{
    tl_loader *loader = (tl_loader *)provider;
    const slot *s = slot_of(loader, loader->taken);
    double asked_at = tl_clock();
    if (tl_require(ctx, loader->taken < loader->total, "no samples are left") && await_state(ctx, loader) &&
        tl_require(ctx, s->holds.lead == lead, "states were asked for out of order")) {
        loader->waited += fmax(s->holds.read_at - asked_at, 0);
        loader->latest = s->holds.time;
        loader->latest_draw = s->holds.draw;
        if (loader->record)
            *loader->record++ = s->holds.reading;
    }
    return tl_float_matrix(s->values, tl_source_rows(loader->source), loader->source->variables->count);
}

static void give_back(tl_provider *provider)
{
    tl_loader *loader = (tl_loader *)provider;
    if (loader->transfers)
        loader->transfers->release(slot_of(loader, loader->taken)->lane);
    pthread_mutex_lock(&loader->lock);
    loader->taken++;
    pthread_cond_broadcast(&loader->changed);
    pthread_mutex_unlock(&loader->lock);
}

uint64_t tl_loader_noise_key(uint64_t seed, int64_t time, int64_t draw, int lead, int member)
{
    const int64_t parts[] = {time, draw, lead, member};
    uint64_t key = seed;
    for (size_t i = 0; i < TL_COUNT(parts); i++)
        key = tl_random_stream(key, (uint64_t)parts[i]).state;
    return key;
}

static void draw_noise(tl_workspace *w, tl_provider *provider, int lead, int member, tl_noise_job job)
{
    const tl_loader *loader = (tl_loader *)provider;
    job.key = tl_loader_noise_key(loader->draws.seed, loader->latest, loader->latest_draw, lead, member);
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
                          .n_slots = slots,
                          .per_sample = per_sample,
                          .order = TL_NEW(ctx, size_t, draws.samples.count),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER};
    /* A perturber serves one thread. */
    loader->n_readers =
        TL_MIN(draws.perturber ? 1 : readers_of(source, on, slots), states_from(loader, draws.first));
    loader->readers = TL_NEW(ctx, reader, (size_t)loader->n_readers);
    for (reader *r = loader->readers; r < loader->readers + loader->n_readers; r++) {
        r->loader = loader;
        r->room = tl_map(ctx, (int64_t)tl_source_room(source));
        r->pinned = loader->transfers ? tl_pin(ctx, on, tl_state_bytes(source)) : NULL;
    }
    for (slot *s = loader->slots; s < loader->slots + slots; s++) {
        s->values = tl_reserve(ctx, on, tl_state_bytes(source));
        s->lane = loader->transfers
                      ? tl_own(ctx, loader->transfers->open_lane(), loader->transfers->close_lane)
                      : NULL;
    }
    tl_loader_restart(ctx, tl_own(ctx, loader, stop), draws.first);
    return tl_ok(ctx) ? loader : NULL;
}

tl_provider *tl_loader_supply(tl_loader *loader)
{
    return loader ? &loader->provider : NULL;
}

int64_t tl_loader_time(const tl_loader *loader)
{
    return loader ? loader->latest : 0;
}

double tl_loader_waited(const tl_loader *loader)
{
    return loader->waited;
}

int64_t tl_loader_states(const tl_loader *loader)
{
    return loader->per_sample;
}

void tl_loader_record(tl_loader *loader, tl_reading *readings)
{
    loader->record = readings;
}

const tl_draws *tl_loader_draws(const tl_loader *loader)
{
    return &loader->draws;
}
