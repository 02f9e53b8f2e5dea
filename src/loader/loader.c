#include "loader/loader.h"

#include "base/memory.h"
#include "base/random.h"
#include "loader/integrity.h"
#include "loader/source_ahead.h"

#include <pthread.h>

/* The samples after the present one whose remote data is fetched ahead. */
enum { SAMPLES_AHEAD = 3 };

/* One state that a reader has been told to bring. */
typedef struct {
    int64_t number; /* counts the states since the loader was started */
    int64_t time;   /* of its sample */
    int64_t draw;
    int lead;
    int64_t upcoming[SAMPLES_AHEAD]; /* the times of the next samples */
    int n_upcoming;
    tl_reading reading;
    double read_at; /* when reading ended, by tl_clock */
} ticket;

/* The slots are a ring: state n goes into slot n % n_slots. */
typedef struct {
    float *values; /* [point, variable], on the device */
    void *lane;    /* the stream that uploads to it; NULL on a CPU */
    ticket holds;
} slot;

typedef struct {
    tl_loader *loader;
    pthread_t thread;
    tl_ctx ctx; /* other threads may read its message once it has failed */
    void *scratch;
    float *pinned; /* a state on its way to a GPU */
} reader;

struct tl_loader {
    tl_provider provider;
    const tl_source *source;
    tl_draws draws;
    const tl_transfers *transfers; /* NULL on a CPU */
    slot *slots;
    reader *readers;
    int64_t n_slots, n_readers;
    int64_t per_sample, total; /* states */

    /* Only the borrowing thread uses these. */
    int running;                      /* the readers whose threads have started */
    int64_t latest_time, latest_draw; /* of the state that was borrowed last */
    tl_reading *record;               /* where the next borrowed state's reading goes, or NULL */
    double waited;

    /* The lock guards the rest, and what each slot holds. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    int64_t issued, returned; /* the states that have got a ticket, and that have been given back */
    int64_t time;             /* of the sample of the latest ticket */
    int64_t next_draw;
    int64_t pass;        /* through the samples, which `order` is for */
    size_t *order;       /* [position in the pass]: the index of a sample */
    int64_t end;         /* the first state that has failed, or else `total` */
    const char *failure; /* the message of that state */
    bool stopping;
};

/* A further thread's stack and heap, which holds Blosc's buffers. */
enum { READER_ALLOWANCE = 4 << 20 };

int64_t tl_loader_state_bytes(const tl_source *source)
{
    return tl_source_rows(source) * source->variables->count * (int64_t)sizeof(float);
}

int64_t tl_loader_reader_bytes(const tl_source *source)
{
    return (int64_t)tl_source_scratch_bytes(source) + READER_ALLOWANCE;
}

/* On a CPU the readers write straight into the slots, so there are no more readers than slots. */
static int readers_of(const tl_source *source, tl_placement on, int slots)
{
    int readers = tl_like_gpu(on) ? source->readers : TL_MIN(source->readers, slots);
    return TL_MAX(readers, 1);
}

int64_t tl_loader_bytes(const tl_source *source, tl_placement on, int slots)
{
    int64_t states = slots * tl_loader_state_bytes(source);
    if (on.device != TS_CPU)
        return states;

    int further_readers = readers_of(source, on, slots) - 1;
    return states + (int64_t)tl_source_scratch_bytes(source) +
           further_readers * tl_loader_reader_bytes(source);
}

static bool is_own(const tl_draws *draws, int64_t draw)
{
    return draws->replicas == 0 || draw % draws->batch % draws->replicas == draws->replica;
}

int64_t tl_loader_share_of(int64_t batch, int replica, int replicas)
{
    return (batch + replicas - 1 - replica) / replicas;
}

/* Sets the order of the samples in a pass, by the inside-out Fisher-Yates shuffle. */
static void start_pass(tl_loader *loader, int64_t pass)
{
    const tl_draws *draws = &loader->draws;
    tl_random random = tl_random_stream(draws->seed, (uint64_t)pass);
    for (size_t i = 0; i < draws->samples.count; i++) {
        size_t j = draws->shuffled ? tl_random_index(&random, i + 1) : i;
        loader->order[i] = loader->order[j];
        loader->order[j] = i;
    }
    loader->pass = pass;
}

/* Makes this replica's next draw, and returns the time of its sample. */
static int64_t draw_sample(tl_loader *loader)
{
    const tl_draws *draws = &loader->draws;
    while (!is_own(draws, loader->next_draw))
        loader->next_draw++;
    int64_t draw = loader->next_draw;
    loader->next_draw++;

    size_t count = draws->samples.count;
    int64_t pass = draw / (int64_t)count;
    if (pass != loader->pass)
        start_pass(loader, pass);
    int64_t time = draws->samples.times[loader->order[(size_t)draw % count]];

    tl_random replacements = tl_random_stream(~draws->seed, (uint64_t)draw);
    while (draws->replaces && !tl_integrity_is_intact(loader->source, time, draws->samples.steps))
        time = draws->samples.times[tl_random_index(&replacements, count)];
    return time;
}

static int previewed_states(const tl_source *source, const tl_draws *draws)
{
    return draws->preview ? source->input_times + draws->last_lead - 1 : 0;
}

/* The lead of a sample's state at this position: after any preview, up from the earliest input to the last
 * lead, and then down.
 */
static int lead_at(const tl_loader *loader, int position)
{
    int previewed = previewed_states(loader->source, &loader->draws);
    if (position >= previewed)
        position -= previewed;
    int lead = position + 1 - loader->source->input_times, last = loader->draws.last_lead;
    return lead <= last ? lead : 2 * last - lead;
}

/* Looks no further than the present pass, whose order is known. */
static void foresee(const tl_loader *loader, ticket *t)
{
    const tl_draws *draws = &loader->draws;
    int64_t count = (int64_t)draws->samples.count, end = TL_MIN(draws->end, (loader->pass + 1) * count);
    for (int64_t draw = loader->next_draw; draw < end && t->n_upcoming < SAMPLES_AHEAD; draw++)
        if (is_own(draws, draw))
            t->upcoming[t->n_upcoming++] = draws->samples.times[loader->order[draw % count]];
}

/* Returns false if there is nothing more to read. */
static bool take_ticket(tl_loader *loader, ticket *t)
{
    pthread_mutex_lock(&loader->lock);
    bool more = !loader->stopping && loader->issued < loader->end;
    if (more) {
        int position = (int)(loader->issued % loader->per_sample);
        if (position == 0)
            loader->time = draw_sample(loader);
        *t = (ticket){.number = loader->issued,
                      .time = loader->time,
                      .draw = loader->next_draw - 1,
                      .lead = lead_at(loader, position)};
        foresee(loader, t);
        loader->issued++;
    }
    pthread_mutex_unlock(&loader->lock);
    return more;
}

static slot *slot_of(const tl_loader *loader, int64_t state)
{
    return &loader->slots[state % loader->n_slots];
}

/* Waits until the state before it in its slot has been given back. Returns false if the loader stops first.
 */
static bool await_slot(tl_loader *loader, const ticket *t)
{
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping && t->number >= loader->returned + loader->n_slots)
        pthread_cond_wait(&loader->changed, &loader->lock);
    bool going_on = !loader->stopping;
    pthread_mutex_unlock(&loader->lock);
    return going_on;
}

/* How many of a state's variables the model reads: all inputs at the start, the forcings of later steps, and
 * none of the last target. */
static int inputs_at(const tl_loader *loader, int lead)
{
    const tl_variables *variables = loader->source->variables;
    if (lead <= 0)
        return variables->n_inputs;
    return lead < loader->draws.samples.steps ? variables->n_forcings : 0;
}

static void read_state(reader *r, ticket *t, float *state)
{
    const tl_source *source = r->loader->source;
    const tl_draws *draws = &r->loader->draws;
    t->reading = (tl_reading){.time = t->time + t->lead * source->timestep, .screener = draws->screener};

    if (t->lead > 0 && draws->future_forcings) {
        tl_future_forcings_read(&r->ctx, draws->future_forcings, t->time, t->lead, state, r->scratch);
    } else {
        tl_source_read_screened(&r->ctx, source, &t->reading, inputs_at(r->loader, t->lead), state,
                                r->scratch);
        if (draws->screener.count == 0)
            tl_integrity_require(&r->ctx, source, &t->reading);
    }

    if (t->lead <= 0 && draws->perturber)
        tl_perturb(&r->ctx, draws->perturber, draws->member, t->reading.time, state);
    t->read_at = tl_clock();
}

/* This and fill_gpu_slot bring the state into its slot, or fail in the reader's context. They return false if
 * the loader stops first. */
static bool fill_cpu_slot(reader *r, ticket *t)
{
    if (!await_slot(r->loader, t))
        return false;
    read_state(r, t, slot_of(r->loader, t->number)->values);
    return true;
}

/* The state is read while its slot is still in use. */
static bool fill_gpu_slot(reader *r, ticket *t)
{
    tl_loader *loader = r->loader;
    read_state(r, t, r->pinned);
    if (!await_slot(loader, t))
        return false;

    if (tl_ok(&r->ctx)) {
        /* This selects the lane's GPU for the thread, which makes no other call to one. */
        const slot *s = slot_of(loader, t->number);
        loader->transfers->upload(s->lane, s->values, r->pinned, tl_loader_state_bytes(loader->source));
        const char *error = loader->transfers->error();
        tl_check(&r->ctx, !error, "cannot copy data to the GPU: %s", error);
    }
    return true;
}

/* Tells the borrower of the state, or of the reader's failure. Of several failures the earliest counts. */
static void announce(const reader *r, const ticket *t)
{
    tl_loader *loader = r->loader;
    pthread_mutex_lock(&loader->lock);
    if (tl_ok(&r->ctx)) {
        slot_of(loader, t->number)->holds = *t;
    } else if (t->number < loader->end) {
        loader->end = t->number;
        loader->failure = r->ctx.message;
    }
    pthread_cond_broadcast(&loader->changed);
    pthread_mutex_unlock(&loader->lock);
}

static void fetch_state_ahead(const tl_loader *loader, int64_t time, int lead)
{
    if (lead <= 0 || !loader->draws.future_forcings)
        tl_source_ahead(loader->source, time + lead * loader->source->timestep);
}

/* Asks for the sample's next states, and for the same state of the next samples. */
static void fetch_ahead(const tl_loader *loader, const ticket *t)
{
    for (int lead = t->lead; lead <= TL_MIN(t->lead + SAMPLES_AHEAD, loader->draws.last_lead); lead++)
        fetch_state_ahead(loader, t->time, lead);
    for (int s = 0; s < t->n_upcoming; s++)
        fetch_state_ahead(loader, t->upcoming[s], t->lead);
}

static void *read_ahead(void *payload)
{
    reader *r = payload;
    ticket t;
    while (tl_ok(&r->ctx) && take_ticket(r->loader, &t)) {
        fetch_ahead(r->loader, &t);
        bool going_on = r->loader->transfers ? fill_gpu_slot(r, &t) : fill_cpu_slot(r, &t);
        if (!going_on)
            break;
        announce(r, &t);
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
        loader->running--;
        reader *r = &loader->readers[loader->running];
        pthread_join(r->thread, NULL);
        tl_ctx_close(&r->ctx);
    }
}

static void stop(void *loader)
{
    tl_loader_halt(loader);
}

/* How many states this replica gets from that draw on. */
static int64_t states_from(const tl_loader *loader, int64_t first)
{
    const tl_draws *draws = &loader->draws;
    int64_t samples = draws->end - first;
    if (draws->replicas > 0)
        samples = samples / draws->batch * tl_loader_share_of(draws->batch, draws->replica, draws->replicas);
    return samples * loader->per_sample;
}

void tl_loader_restart(tl_ctx *ctx, tl_loader *loader, int64_t first)
{
    loader->total = states_from(loader, first);
    loader->end = loader->total;
    loader->next_draw = first;
    loader->pass = -1;
    loader->issued = 0;
    loader->returned = 0;
    loader->stopping = false;
    for (slot *s = loader->slots; s < loader->slots + loader->n_slots; s++)
        s->holds.number = -1;

    for (reader *r = loader->readers; tl_ok(ctx) && r < loader->readers + loader->n_readers; r++) {
        r->ctx = (tl_ctx){0};
        int error = pthread_create(&r->thread, NULL, read_ahead, r);
        if (tl_require(ctx, error == 0, "cannot start a thread to read data; lower data.threads"))
            loader->running++;
    }
}

/* Waits until the next state is in its slot, or fails with its reader's message. */
static void await_state(tl_ctx *ctx, tl_loader *loader)
{
    const slot *s = slot_of(loader, loader->returned);
    pthread_mutex_lock(&loader->lock);
    while (s->holds.number != loader->returned && loader->returned < loader->end)
        pthread_cond_wait(&loader->changed, &loader->lock);
    tl_check(ctx, s->holds.number == loader->returned, "%s", loader->failure);
    pthread_mutex_unlock(&loader->lock);
}

static tl_matrix borrow(tl_ctx *ctx, tl_provider *provider, int lead)
{
    tl_loader *loader = (tl_loader *)provider;
    const slot *s = slot_of(loader, loader->returned);
    double asked_at = tl_clock();
    if (tl_require(ctx, loader->returned < loader->total, "no samples are left"))
        await_state(ctx, loader);

    if (tl_require(ctx, s->holds.lead == lead, "states were asked for out of order")) {
        loader->waited += fmax(s->holds.read_at - asked_at, 0);
        loader->latest_time = s->holds.time;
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
        loader->transfers->release(slot_of(loader, loader->returned)->lane);
    pthread_mutex_lock(&loader->lock);
    loader->returned++;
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
    job.key = tl_loader_noise_key(loader->draws.seed, loader->latest_time, loader->latest_draw, lead, member);
    tl_noise(w, job);
}

static void allocate_readers(tl_ctx *ctx, tl_loader *loader, tl_placement on)
{
    /* A perturber serves only one thread. */
    const tl_source *source = loader->source;
    int64_t most = loader->draws.perturber ? 1 : readers_of(source, on, (int)loader->n_slots);
    loader->n_readers = TL_MIN(most, states_from(loader, loader->draws.first));

    loader->readers = TL_NEW(ctx, reader, (size_t)loader->n_readers);
    for (reader *r = loader->readers; r < loader->readers + loader->n_readers; r++) {
        r->loader = loader;
        r->scratch = tl_memory_map(ctx, (int64_t)tl_source_scratch_bytes(source));
        if (loader->transfers)
            r->pinned = tl_pin(ctx, on, tl_loader_state_bytes(source));
    }
}

static void allocate_slots(tl_ctx *ctx, tl_loader *loader, tl_placement on)
{
    const tl_transfers *transfers = loader->transfers;
    loader->slots = TL_NEW(ctx, slot, (size_t)loader->n_slots);
    for (slot *s = loader->slots; s < loader->slots + loader->n_slots; s++) {
        s->values = tl_reserve(ctx, on, tl_loader_state_bytes(loader->source));
        if (transfers)
            s->lane = tl_own(ctx, transfers->open_lane(), transfers->close_lane);
    }
}

tl_loader *tl_loader_start(tl_ctx *ctx, const tl_source *source, tl_draws draws, tl_placement on, int slots)
{
    if (!tl_ok(ctx))
        return NULL;
    int way_back = draws.again ? draws.last_lead - 1 : 0;
    tl_loader *loader = TL_NEW(ctx, tl_loader, 1);
    *loader = (tl_loader){.provider = {.borrow = borrow, .give_back = give_back, .draw = draw_noise},
                          .source = source,
                          .draws = draws,
                          .transfers = on.kernels->transfers,
                          .n_slots = slots,
                          .per_sample = previewed_states(source, &draws) + source->input_times +
                                        draws.last_lead + way_back,
                          .order = TL_NEW(ctx, size_t, draws.samples.count),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER};
    allocate_readers(ctx, loader, on);
    allocate_slots(ctx, loader, on);

    /* This is owned last, so the threads stop before their memory is released. */
    tl_own(ctx, loader, stop);
    tl_loader_restart(ctx, loader, draws.first);
    return tl_ok(ctx) ? loader : NULL;
}

tl_provider *tl_loader_provider(tl_loader *loader)
{
    return loader ? &loader->provider : NULL;
}

int64_t tl_loader_time(const tl_loader *loader)
{
    return loader ? loader->latest_time : 0;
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
