#include "plan/host.h"

#include "base/memory.h"
#include "kernels/device.h"
#include "loader/loader.h"
#include "parallel/comm.h"

#include <sched.h>
#include <unistd.h>

static const char *const component_names[TL_HOST_COMPONENTS] = {
    [TL_HOST_PROGRAM] = "program", [TL_HOST_GRAPHS] = "graphs",           [TL_HOST_READING] = "reading",
    [TL_HOST_PINNED] = "pinned",   [TL_HOST_CHECKPOINTS] = "checkpoints", [TL_HOST_FORECASTS] = "forecasts"};

/* Two readers let one decode while the other waits for the disk. */
enum { FEWEST_READERS = 2, MOST_READERS = 8 };
/* A node that is only planned for has so many ranks, and enough cores. */
enum { PLANNED_GPUS = 4 };
/* An estimate of what a process that has its GPU has yet to touch, such as cuBLAS's code. */
enum { RUN_ALLOWANCE = 256 << 20 };
/* An estimate of CUDA's libraries, which a process without a GPU has not loaded. NCCL and MPI take as much
 * again. */
enum { CUDA_ALLOWANCE = 1 << 30 };

static int ranks_of_a_node(const tl_job *job)
{
    return tl_job_is_only_planned(job) ? TL_MIN(job->ranks, PLANNED_GPUS)
                                       : TL_MAX(tl_comm_own().local_size, 1);
}

/* A launcher may have bound the process to its share already. */
static int own_cores(const tl_job *job)
{
    int share = (int)sysconf(_SC_NPROCESSORS_ONLN) / ranks_of_a_node(job);
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? TL_MIN(CPU_COUNT(&allowed), share) : share;
}

/* Files that are used directly are decoded by one thread at a time. */
static bool reads_files(const tl_job *job)
{
    for (const tl_domain *d = job->domains; d < job->domains + job->n_domains; d++)
        for (const tl_part *part = d->source.grid->parts; part < d->source.grid->parts + TL_PARTS; part++)
            if (part->dataset && part->dataset->backend->serial)
                return true;
    return false;
}

int tl_host_readers_wanted(const tl_job *job)
{
    if (job->recipe->data.threads > 0)
        return job->recipe->data.threads;
    /* A CPU's cores are the model's. */
    if (job->work.on.device == TS_CPU)
        return 1;
    /* After its first states, a forecast reads only forcings. */
    if (job->purpose == TL_FORECAST || reads_files(job))
        return FEWEST_READERS;
    /* One core queues the kernels. */
    int spare = tl_device_is_present(job->work.on) ? own_cores(job) - 1 : MOST_READERS;
    return TL_MIN(TL_MAX(spare, FEWEST_READERS), MOST_READERS);
}

static void find_limit(tl_ctx *ctx, const tl_job *job, tl_host_needs *needs)
{
    int64_t available = INT64_MAX;
    if (tl_device_is_present(job->work.on)) {
        double own_share = 0.97 * (double)tl_available_bytes(ctx, "") / ranks_of_a_node(job);
        available = (int64_t)-tl_comm_max(ctx, -own_share); /* the smallest of any rank */
    }

    int64_t given = job->recipe->train.host_memory_limit;
    bool takes_given = given > 0 && (given <= available || tl_job_is_only_planned(job));
    needs->limit = takes_given ? given : available;
    needs->origin =
        takes_given ? "train.host_memory_limit" : "its share of what the node and its cgroup have free";
}

/* Rank 0 holds a step's outputs as they come from the GPU, as they are gathered and as they are written, and
 * their holes. */
static int64_t forecast_bytes(const tl_job *job)
{
    const tl_source *source = &job->domains->source;
    int64_t of_a_value = 3 * sizeof(float) + sizeof(bool);
    if (job->purpose != TL_FORECAST)
        return 0;
    return of_a_value * (int64_t)source->grid->count * source->variables->n_outputs;
}

static void take_largest(tl_ctx *ctx, int64_t *bytes)
{
    *bytes = (int64_t)tl_comm_max(ctx, (double)*bytes);
}

tl_host_needs tl_host_needs_of(tl_ctx *ctx, const tl_job *job, int64_t graphs, int64_t checkpoints)
{
    tl_return_freed_memory();
    int64_t absent = 0;
    if (!tl_device_is_present(job->work.on))
        absent = (int64_t)CUDA_ALLOWANCE * (job->ranks > 1 ? 2 : 1);

    tl_host_needs needs = {
        .fixed = {[TL_HOST_PROGRAM] = TL_MAX(tl_resident_bytes() - graphs, 0) + absent + RUN_ALLOWANCE,
                  [TL_HOST_GRAPHS] = graphs,
                  [TL_HOST_READING] = job->perturber_bytes,
                  [TL_HOST_CHECKPOINTS] = checkpoints,
                  [TL_HOST_FORECASTS] = forecast_bytes(job)},
        .start_up = job->start_up_bytes + absent,
        .ranks = (int)tl_comm_max(ctx, ranks_of_a_node(job))};
    for (const tl_domain *d = job->domains; d < job->domains + job->n_domains; d++) {
        needs.of_a_reader[TL_HOST_READING] += tl_loader_reader_bytes(&d->source);
        needs.of_a_reader[TL_HOST_PINNED] += tl_loader_state_bytes(&d->source);
    }

    for (tl_host_component c = 0; c < TL_HOST_COMPONENTS; c++) {
        take_largest(ctx, &needs.fixed[c]);
        take_largest(ctx, &needs.of_a_reader[c]);
    }
    take_largest(ctx, &needs.start_up);
    find_limit(ctx, job, &needs);
    return needs;
}

static int64_t bytes_with(const tl_host_needs *needs, int readers)
{
    int64_t bytes = 0;
    for (tl_host_component c = 0; c < TL_HOST_COMPONENTS; c++)
        bytes += needs->fixed[c] + readers * needs->of_a_reader[c];
    return bytes;
}

int64_t tl_host_spare(const tl_host_needs *needs)
{
    return TL_MAX(needs->limit - bytes_with(needs, 1), 0);
}

tl_host_plan tl_host_plan_of(const tl_host_needs *needs, int64_t offloaded, int readers)
{
    while (readers > 1 && bytes_with(needs, readers) + offloaded > needs->limit)
        readers--;
    int64_t in_steps = bytes_with(needs, readers) + offloaded;

    tl_host_plan plan = {.needs = *needs, .readers = readers, .total = TL_MAX(in_steps, needs->start_up)};
    for (tl_host_component c = 0; c < TL_HOST_COMPONENTS; c++)
        plan.bytes[c] = needs->fixed[c] + readers * needs->of_a_reader[c];
    plan.bytes[TL_HOST_PINNED] += offloaded;
    /* Building the graphs may take more than the steps do. */
    plan.bytes[TL_HOST_GRAPHS] += plan.total - in_steps;
    plan.fits = plan.total <= needs->limit;
    return plan;
}

const char *tl_largest_parts(tl_ctx *ctx, const char *const *names, const int64_t *bytes, int count,
                             int64_t total)
{
    const char *parts = "";
    for (int c = 0; c < count; c++)
        if (bytes[c] > total / 50)
            parts = tl_format(ctx, "%s%s%s %s", parts, *parts ? ", " : "", names[c],
                              tl_bytes_label(bytes[c]).text);
    return parts;
}

void tl_host_require(tl_ctx *ctx, const tl_host_plan *plan)
{
    if (plan->fits)
        return;
    const tl_host_needs *needs = &plan->needs;
    const char *of_the_node = "";
    if (needs->ranks > 1)
        of_the_node = tl_format(ctx, ", so that the %d ranks of a node have %s", needs->ranks,
                                tl_bytes_label(needs->ranks * plan->total).text);
    tl_fail(ctx, "a rank needs at least %s of the host's memory (%s), but %s is %s; raise that%s",
            tl_bytes_label(plan->total).text,
            tl_largest_parts(ctx, component_names, plan->bytes, TL_HOST_COMPONENTS, plan->total),
            needs->origin, tl_bytes_label(needs->limit).text, of_the_node);
}

json_t *tl_host_json(const tl_host_plan *plan)
{
    if (plan->readers == 0)
        return NULL;
    json_t *components = json_object();
    for (tl_host_component c = 0; c < TL_HOST_COMPONENTS; c++)
        json_object_set_new(components, component_names[c], json_integer(plan->bytes[c]));

    return json_pack("{sb sI so* so si si sI}", "fits", plan->fits, "peak_bytes", (json_int_t)plan->total,
                     "limit_bytes", plan->needs.limit < INT64_MAX ? json_integer(plan->needs.limit) : NULL,
                     "components", components, "reading_threads", plan->readers, "node_ranks",
                     plan->needs.ranks, "node_bytes", (json_int_t)plan->needs.ranks * plan->total);
}

static tl_label size_at(const json_t *json, const char *path)
{
    return tl_bytes_label((int64_t)tl_json_number(json, path, 0));
}

void tl_host_print(FILE *out, const json_t *host)
{
    if (!host)
        return;
    int readers = tl_json_int(host, "reading_threads", 1), ranks = tl_json_int(host, "node_ranks", 1);
    fprintf(out, "host        %s", size_at(host, "peak_bytes").text);
    if (tl_json_at(host, "limit_bytes"))
        fprintf(out, json_is_true(tl_json_at(host, "fits")) ? " of %s" : ", which does NOT fit in %s",
                size_at(host, "limit_bytes").text);
    fprintf(out, ", with %d reading thread%s", readers, readers > 1 ? "s" : "");
    if (ranks > 1)
        fprintf(out, "; %s for the %d ranks of a node", size_at(host, "node_bytes").text, ranks);

    const char *separator = " (";
    for (tl_host_component c = 0; c < TL_HOST_COMPONENTS; c++) {
        int64_t bytes = (int64_t)tl_json_number(tl_json_at(host, "components"), component_names[c], 0);
        if (bytes < 1 << 20)
            continue;
        fprintf(out, "%s%s %s", separator, component_names[c], tl_bytes_label(bytes).text);
        separator = ", ";
    }
    fputs(ranks > 1 ? " each)\n" : ")\n", out);
}
