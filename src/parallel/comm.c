#include "parallel/comm.h"

#include "base/date.h"
#include "base/ops.h"
#include "base/text.h"
#include "kernels/rows.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

static const tl_world *world;         /* NULL for one process */
static const tl_nccl_library *nccl;   /* while it has a communicator */
static const tl_collectives *devices; /* for the device's memory: NCCL's or MPI's, once connected */
/* Spreads carry updated weights, which are whole only if every rank has queued the same ones. */
static int64_t spreads;
/* After a failure, whether the weights on all devices are whole (SOUND) or may be half updated (TORN). */
static enum { UNTROUBLED, DEVICES_SOUND, DEVICES_TORN } aftermath;

/* A rank that waits for its GPU hears no alarm, so with NCCL the others do not wait long for it. */
enum { NCCL_MEETING_SECONDS = 20 };
/* The deadlines of a job on GPUs. In NCCL, a rank waits for the others' data and kernels. In MPI, it also
 * waits for what rank 0 does alone, such as saving. */
enum { NCCL_SECONDS = 600, MPI_SECONDS = 7200 };
/* In bytes a second. An estimate of what lies between TCP sockets and the slowest of InfiniBand and PCIe. */
#define LEAST_GPU_BANDWIDTH 5e9

/* The number of processes that Open MPI's, MPICH's or Slurm's launcher says it has started. */
static long launched(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < TL_COUNT(names); i++) {
        const char *value = getenv(names[i]);
        if (value)
            return strtol(value, NULL, 10);
    }
    return 1;
}

static const void *load(tl_ctx *ctx, const char *file, const char *symbol, const char *remedy)
{
    /* The parts of MPI that it loads itself need its symbols. */
    void *library = dlopen(file, RTLD_NOW | RTLD_GLOBAL);
    const void *found = library ? dlsym(library, symbol) : NULL;
    tl_check(ctx, found, "several ranks need %s (%s); %s", file, dlerror(), remedy);
    return found;
}

void tl_comm_start(tl_ctx *ctx)
{
    long expected = launched();
    if (expected <= 1)
        return;
    const tl_mpi_library *mpi = load(ctx, "libtlmpi.so", "tl_mpi", "build tlkit with MPI");
    if (!mpi)
        return;

    world = mpi->start();
    tl_check(ctx, world->size == expected,
             "%ld processes were launched, but MPI sees %d, so each would work alone; use the mpirun of the "
             "MPI that tlkit was built with, or srun --mpi=pmix",
             expected, world->size);
    if (world->rank > 0)
        ctx->log = NULL;
}

tl_comm tl_comm_own(void)
{
    if (!world)
        return (tl_comm){.size = 1, .local_size = 1};
    return (tl_comm){.rank = world->rank,
                     .size = world->size,
                     .local_rank = world->local_rank,
                     .local_size = world->local_size};
}

typedef struct {
    char text[300];
} rank_name;

static rank_name own_name(void)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    rank_name name;
    snprintf(name.text, sizeof name.text, "rank %d on %s", tl_comm_own().rank, host);
    return name;
}

static void raise_alarm(tl_status status, const char *message)
{
    tl_failure failure = {.status = (int)status};
    if (world->rank > 0)
        snprintf(failure.message, sizeof failure.message, "%s: %s", own_name().text, message);
    else
        snprintf(failure.message, sizeof failure.message, "%s", message);
    world->alarm(&failure);
}

/* What the ranks must agree on for their weights to be whole. A negative token agrees with none. */
static int64_t soundness_token(void)
{
    if (!nccl)
        return 0;
    return nccl->device.error() ? -1 : spreads;
}

/* Ends what NCCL still has queued. This must happen once after each meeting, and before anything waits for a
 * GPU, as freeing pinned memory does. */
static void release_devices(void)
{
    if (aftermath != UNTROUBLED)
        return;
    bool sound = world->agree(soundness_token());
    aftermath = sound ? DEVICES_SOUND : DEVICES_TORN;
    if (!nccl)
        return;

    tl_deadline deadline = {.seconds = 3 * NCCL_MEETING_SECONDS};
    snprintf(deadline.line, sizeof deadline.line, "tlkit: %s\n", world->failure()->message);
    nccl->abandon(sound, &deadline);
    nccl = NULL;
}

/* Passes this rank's error to the others, and takes over theirs or the transport's. Returns whether
 * a call through that transport can be made, which is false for one process and after an error. */
static bool in_touch(tl_ctx *ctx, const tl_collectives *through)
{
    if (through)
        tl_check(ctx, !through->error(), "%s", through->error());

    if (world && !tl_ok(ctx) && !world->failure()) {
        raise_alarm(ctx->status, ctx->message);
        ctx->status = (tl_status)world->failure()->status;
    }
    if (world && world->failure()) {
        release_devices();
        tl_report(ctx, (tl_status)world->failure()->status, "%s", world->failure()->message);
    }
    return through && tl_ok(ctx);
}

static const tl_collectives *hosts(void)
{
    return world ? &world->host : NULL;
}

/* Makes a call of a transport, and exchanges errors before and after it. */
#define SEND(through, call)                                                                                  \
    do {                                                                                                     \
        if (in_touch(ctx, through)) {                                                                        \
            call;                                                                                            \
            in_touch(ctx, through);                                                                          \
        }                                                                                                    \
    } while (0)

void tl_comm_sum(tl_ctx *ctx, double *values, size_t count)
{
    SEND(hosts(), world->reduce(values, (int)count, false));
}

double tl_comm_max(tl_ctx *ctx, double value)
{
    SEND(hosts(), world->reduce(&value, 1, true));
    return value;
}

bool tl_comm_any(tl_ctx *ctx, bool value)
{
    return tl_comm_max(ctx, value) > 0 || !tl_ok(ctx);
}

void tl_comm_compare(tl_ctx *ctx, const void *bytes, size_t size, const char *what)
{
    double own = world && tl_ok(ctx) ? (double)crc32_z(0, bytes, size) : 0;
    double largest = tl_comm_max(ctx, own);
    bool differ = tl_comm_any(ctx, own != largest);
    tl_check(ctx, !differ, "the ranks have different %s; give all the same settings, and the same files",
             what);
}

void tl_comm_settle(tl_ctx *ctx)
{
    tl_comm_any(ctx, false);
}

bool tl_comm_regroup(tl_ctx *ctx)
{
    if (!world)
        return true;
    /* The error came after this rank's last call. The context still has its text. */
    if (!world->failure())
        raise_alarm(TL_FAILED, ctx->message);
    release_devices();

    if (aftermath == DEVICES_TORN || !world->regroup())
        return false;
    aftermath = UNTROUBLED;
    return true;
}

void tl_comm_end(tl_ctx *ctx)
{
    if (nccl && tl_ok(ctx))
        nccl->leave();
    if (world)
        world->end((int)ctx->status);
    world = NULL;
    nccl = NULL;
    devices = NULL;
}

static void from_root(tl_ctx *ctx, void *data, int64_t bytes)
{
    SEND(hosts(), world->host.spread(&(tl_message){data, bytes, 0}, 1));
}

json_t *tl_comm_share(tl_ctx *ctx, json_t *value)
{
    if (!in_touch(ctx, hosts()))
        return tl_ok(ctx) ? value : NULL;

    char *text = tl_comm_is_root() ? tl_json_text(ctx, value, 0) : NULL;
    size_t size = (size_t)tl_comm_max(ctx, text ? (double)strlen(text) : 0);
    if (!text)
        text = TL_NEW(ctx, char, size);
    from_root(ctx, text, (int64_t)size);

    /* No rank refuses the value before all have it. */
    tl_comm_settle(ctx);
    return tl_ok(ctx) ? tl_json_parse(ctx, text, size, "what rank 0 sent") : NULL;
}

void tl_comm_send(tl_ctx *ctx, const void *data, int64_t bytes, int rank)
{
    SEND(hosts(), world->host.exchange(&(tl_message){(void *)data, bytes, rank}, 1, NULL, 0));
}

void tl_comm_receive(tl_ctx *ctx, void *data, int64_t bytes, int rank)
{
    SEND(hosts(), world->host.exchange(NULL, 0, &(tl_message){data, bytes, rank}, 1));
}

void tl_comm_start_sum(tl_workspace *w, float *values, int64_t count)
{
    tl_ctx *ctx = w->ctx;
    for (int64_t done = 0; w->block && done < count; done += TL_BUCKET)
        SEND(devices, devices->start_sum(values + done, TL_MIN(count - done, TL_BUCKET)));
}

void tl_comm_finish_sums(tl_workspace *w)
{
    tl_ctx *ctx = w->ctx;
    if (w->block)
        SEND(devices, devices->finish_sums());
}

void tl_comm_exchange(tl_workspace *w, const tl_message *sends, const tl_message *receives, int count)
{
    tl_ctx *ctx = w->ctx;
    if (w->block)
        SEND(devices, devices->exchange(sends, count, receives, count));
}

void tl_comm_broadcast(tl_workspace *w, const tl_message *messages, int count)
{
    tl_ctx *ctx = w->ctx;
    if (!w->block || !in_touch(ctx, devices))
        return;

    spreads++;
    devices->spread(messages, count);
    in_touch(ctx, devices);
}

/* Tries a sum, an exchange around the ring and a spread, each on a row of its own. Every row starts out
 * filled with the rank's number plus one. */
static void try_devices(tl_ctx *ctx, tl_placement on)
{
    enum { SUMMED, SENT, RECEIVED, SPREAD, ROWS, COUNT = 1 << 12 };
    tl_scope scope = tl_scope_open(ctx);
    tl_comm comm = tl_comm_own();
    tl_workspace w = {ctx, on, .peak = {.scratch = (int64_t)4 * ROWS * COUNT}};
    tl_workspace_begin(&w);
    tl_matrix m = tl_scratch(&w, ROWS, COUNT);
    TL_OP("fill_.Scalar", TL_T(tl_view(&w, m)), TL_R(comm.rank + 1));

    int next = (comm.rank + 1) % comm.size, previous = (comm.rank + comm.size - 1) % comm.size;
    const int64_t bytes = (int64_t)4 * COUNT;
    tl_clear(&w, tl_rows(m, RECEIVED, 1));
    tl_comm_start_sum(&w, m.data, COUNT);
    tl_comm_exchange(&w, &(tl_message){tl_rows(m, SENT, 1).data, bytes, next},
                     &(tl_message){tl_rows(m, RECEIVED, 1).data, bytes, previous}, 1);
    tl_comm_finish_sums(&w);
    tl_comm_broadcast(&w, &(tl_message){tl_rows(m, SPREAD, 1).data, bytes, comm.size - 1}, 1);

    const double expected[ROWS] = {[SUMMED] = comm.size * (comm.size + 1) / 2.0,
                                   [SENT] = comm.rank + 1,
                                   [RECEIVED] = previous + 1,
                                   [SPREAD] = comm.size};
    const float *found = tl_read(ctx, tl_view(&w, m));
    for (int i = 0; found && i < ROWS * COUNT; i++)
        tl_check(ctx, found[i] == (float)expected[i / COUNT],
                 "%s gave wrong values in a trial, so it cannot be trusted; check its installation",
                 nccl ? "NCCL" : "MPI");
    tl_scope_close(ctx, scope);
}

/* Returns the seconds until the slowest rank has the sum. */
static double time_sum(tl_workspace *w, tl_matrix values)
{
    double began = tl_clock();
    tl_comm_start_sum(w, values.data, values.columns);
    tl_comm_finish_sums(w);
    tl_item(w->ctx, tl_view(w, tl_columns(values, 0, 1)));
    return tl_comm_max(w->ctx, tl_clock() - began);
}

/* The bytes a second that each rank sends in a sum around a ring, which NCCL's own tests call the bus
 * bandwidth. GPUs sum a whole bucket. CPUs sum less, to stay within the memory that plans allow for MPI. */
static double measure_bandwidth(tl_ctx *ctx, tl_placement on)
{
    enum { MOST_ROUNDS = 8 };
    const double enough_seconds = 0.03;
    int64_t count = nccl ? TL_BUCKET : TL_BUCKET / 4;
    tl_scope scope = tl_scope_open(ctx);
    tl_workspace w = {ctx, on, .peak = {.scratch = 4 * count}};
    tl_workspace_begin(&w);
    tl_matrix values = tl_scratch(&w, 1, count);
    tl_clear(&w, values);

    /* The first round may have to make connections. */
    double fastest = time_sum(&w, values), spent = 0;
    for (int round = 0; tl_ok(ctx) && round < MOST_ROUNDS && spent < enough_seconds; round++) {
        double seconds = time_sum(&w, values);
        fastest = fmin(fastest, seconds);
        spent += seconds;
    }
    tl_scope_close(ctx, scope);
    return 2.0 * (world->size - 1) / world->size * 4 * (double)count / fastest;
}

static void note_bandwidth(tl_ctx *ctx, tl_placement on)
{
    double bandwidth = measure_bandwidth(ctx, on);
    if (!tl_ok(ctx))
        return;
    tl_note(ctx, "network     %.3g GB/s between %d ranks, in sums through %s", bandwidth / 1e9, world->size,
            nccl ? "NCCL" : "MPI");
    if (nccl && bandwidth < LEAST_GPU_BANDWIDTH)
        tl_note(
            ctx,
            "warning     under %g GB/s, GPUs wait for the network. NCCL may be using sockets: "
            "NCCL_DEBUG=INFO shows its choice, which your site's NCCL_* settings or network plug-in change",
            LEAST_GPU_BANDWIDTH / 1e9);
}

/* The deadline for waits in "MPI" or "NCCL". TL_<library>_DEADLINE overrides the default `seconds`. */
static tl_deadline deadline_of(tl_ctx *ctx, const char *library, double seconds)
{
    const char *variable = tl_format(ctx, "TL_%s_DEADLINE", library), *text = tl_environment(variable);
    char *end = "";
    tl_deadline deadline = {.seconds = text ? strtod(text, &end) : seconds};
    if (*end || !(deadline.seconds >= 1))
        tl_fail_usage(ctx, "%s is '%s'; give a number of seconds from 1 on, or inf", variable,
                      text ? text : "");

    snprintf(
        deadline.line, sizeof deadline.line,
        "tlkit: %s has waited %s in %s for a rank that is stuck or cannot be reached; resume the run or, "
        "if such a wait is normal, set %s to more seconds\n",
        own_name().text, tl_duration_label(deadline.seconds).text, library, variable);
    return deadline;
}

/* A launcher may show each rank one GPU, and it may be the same one. */
static void refuse_shared_gpus(tl_ctx *ctx, const tl_nccl_library *library, tl_placement on)
{
    tl_comm comm = tl_comm_own();
    unsigned char own[TL_UUID_BYTES];
    library->identify(on.gpu, own);
    in_touch(ctx, devices);

    double (*all)[TL_UUID_BYTES] = tl_alloc(ctx, (size_t)comm.size, sizeof *all);
    for (int i = 0; i < TL_UUID_BYTES; i++)
        all[comm.rank][i] = own[i];
    tl_comm_sum(ctx, *all, (size_t)comm.size * TL_UUID_BYTES);

    for (int other = comm.rank + 1; other < comm.size; other++) {
        bool same = true;
        for (int i = 0; i < TL_UUID_BYTES; i++)
            same &= all[other][i] == own[i];
        tl_check(
            ctx, !same,
            "ranks %d and %d have the same GPU; start one rank for each GPU, and let it see its own or all "
            "of the node's",
            comm.rank, other);
    }
}

static void join_gpus(tl_ctx *ctx, tl_placement on)
{
    tl_deadline deadline = deadline_of(ctx, "NCCL", NCCL_SECONDS);
    const tl_nccl_library *library = load(ctx, "libtlnccl.so", "tl_nccl", "build tlkit with make CUDA=12");
    if (!library)
        return;
    devices = &library->device;
    refuse_shared_gpus(ctx, library, on);

    char id[TL_NCCL_ID_BYTES] = "";
    if (tl_comm_is_root() && tl_ok(ctx))
        library->draw_id(id);
    in_touch(ctx, devices);
    from_root(ctx, id, sizeof id);
    /* Joining would wait for a rank that has failed. */
    if (tl_comm_any(ctx, false))
        return;

    nccl = library;
    nccl->join(id, tl_comm_own().rank, tl_comm_own().size, on.gpu, &deadline);
    if (world)
        world->limit_meetings(NCCL_MEETING_SECONDS);
}

void tl_comm_connect(tl_ctx *ctx, tl_placement on)
{
    if (devices)
        return;

    bool gpus = on.device == TS_CUDA;
    bool some = tl_comm_any(ctx, gpus);
    tl_check(ctx, gpus == some,
             "device: other ranks have a GPU, but this one finds none; check the node, or set device=cpu");

    tl_deadline deadline = deadline_of(ctx, "MPI", gpus ? MPI_SECONDS : INFINITY);
    if (world && tl_ok(ctx))
        world->limit_waits(&deadline);

    devices = hosts();
    if (gpus && tl_ok(ctx))
        join_gpus(ctx, on);
    if (in_touch(ctx, devices))
        try_devices(ctx, on);
    if (world && in_touch(ctx, devices))
        note_bandwidth(ctx, on);
}
