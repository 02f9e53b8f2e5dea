#include "job/job.h"

#include "base/memory.h"
#include "base/text.h"
#include "checkpoint/transfer.h"
#include "graph/truncation.h"
#include "job/datasets.h"
#include "job/loss.h"
#include "job/model_config.h"
#include "job/placement.h"
#include "model/constants.h"
#include "parallel/comm.h"

static const tl_dataset *region_of(const tl_domain *domain)
{
    return domain->layout.grid->parts[TL_REGION].dataset;
}

static const tl_model_config *design(tl_ctx *ctx, const tl_job *job, const json_t *settings)
{
    const tl_dataset **datasets = TL_NEW(ctx, const tl_dataset *, job->n_domains + 1);
    size_t count = 1;
    datasets[0] = job->domains->layout.grid->parts[TL_GLOBE].dataset;
    for (size_t d = 0; d < job->n_domains; d++)
        if (region_of(&job->domains[d]))
            datasets[count++] = region_of(&job->domains[d]);
    tl_model_config *config =
        tl_model_config_design(ctx, job->recipe, settings, job->base ? job->base->config : NULL, datasets,
                               job->purpose == TL_RESUME ? 0 : count);
    if (!config)
        return NULL;

    tl_loss_config loss = tl_job_loss_choose(job->recipe, config, job->recipe->ensemble.members > 1);
    if (job->purpose != TL_FORECAST)
        tl_job_loss_settle(ctx, job->recipe, settings, config, loss);
    config->loss = loss;
    return config;
}

/* A domain may lack what another one has. */
static const json_t *may_lack(tl_ctx *ctx, const tl_job *job, const tl_domain *domain,
                              const tl_variables *variables)
{
    json_t *names = tl_json_own(ctx, json_array());
    json_array_extend(names, (json_t *)domain->recipe->may_lack);
    for (const tl_variable *v = variables->items;
         job->n_domains > 1 && v < variables->items + variables->count; v++) {
        bool elsewhere = false;
        for (size_t d = 0; d < job->n_domains; d++)
            elsewhere |= tl_field_of(region_of(&job->domains[d]), v) >= 0;
        if (elsewhere && tl_field_of(region_of(domain), v) < 0 && !tl_forcing_named(v->name) &&
            !tl_json_has(names, v->name))
            json_array_append_new(names, json_string(v->name));
    }
    return json_array_size(names) > 0 ? names : NULL;
}

/* Where the data lacks a prognostic variable, its forecast is never trained, and must not become an input. */
static void hold_inputs(tl_ctx *ctx, const tl_source *source, tl_model *model)
{
    const tl_variables *variables = source->variables;
    model->held = TL_NEW(ctx, tl_held, (size_t)TL_PARTS * (size_t)variables->n_inputs);
    model->n_held = 0;
    int64_t first = 0, count = 0;
    for (int p = 0; p < TL_PARTS; p++, first += count) {
        for (count = 0; (size_t)count < source->picks[p].count &&
                        source->picks[p].row[count] < tl_own_points(&model->shard);)
            count++;
        for (int v = variables->n_forcings; source->feeds[p] && v < variables->n_inputs; v++)
            if (source->feeds[p][v].masked)
                model->held[model->n_held++] = (tl_held){first, count, v - variables->n_forcings, NULL};
    }
}

void tl_job_divide(tl_ctx *ctx, tl_job *job, int shards, int groups)
{
    int rank = TL_MAX(job->rank, 0), group = rank / shards % groups, total = job->recipe->ensemble.members,
        count = TL_MAX(total / groups, 1);
    tl_members members = {
        .first = group * count,
        .count = count,
        .total = total,
        .groups = {.first = rank - group * shards, .stride = shards, .count = total / count, .own = group}};
    job->shards = shards;
    job->groups = groups;
    job->replicas = job->ranks / shards / groups;
    job->replica = rank / shards / groups;
    for (size_t d = 0; d < job->n_domains; d++) {
        tl_model *model = job->network->models[d];
        const tl_graph *graph = model->graph;
        if (!tl_require(ctx, (size_t)shards <= TL_MIN(graph->mesh.count, graph->points.count),
                        "%d shards are more than the graph has nodes; use fewer ranks", shards))
            return;
        tl_partition partition = tl_partition_new(ctx, graph, shards);
        for (const tl_edges *edges = graph->edges; edges < graph->edges + TL_STAGES; edges++)
            tl_comm_compare(ctx, edges->source, edges->count * sizeof(int32_t), "graphs");
        tl_comm_compare(ctx, partition.mesh, graph->mesh.count * sizeof(int32_t), "shards");
        tl_comm_compare(ctx, partition.points, graph->points.count * sizeof(int32_t), "shards");
        tl_shard shard =
            tl_shard_new(ctx, graph, partition, job->rank, model->config->blocks[TL_PROCESSOR].window);
        tl_source_select(ctx, &job->domains[d].source, shard.index[TL_POINTS],
                         (size_t)shard.sizes[TL_POINTS]);
        model->members = members;
        model->loss = model->config->loss;
        tl_constants_prepare(ctx, model, shard, job->work.on.products, job->work.tile_rows);
        hold_inputs(ctx, &job->domains[d].source, model);
    }
}

/* A recipe that is meant for more ranks runs on fewer too, and a run on another number than it began with. */
static void settle_shards(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings, int ranks)
{
    int shards = recipe->parallel.shards;
    if (shards < 0 || ranks % shards == 0)
        return;
    if (shards < ranks && json_object_get(settings, "parallel.shards"))
        tl_fail_usage(ctx,
                      "parallel.shards (%d) does not divide the %d ranks; change either, or leave it out",
                      shards, ranks);
    recipe->parallel.shards = shards > ranks ? ranks : -1;
}

/* A tile's activations stay in the CPU's last cache, and its rows keep all threads, or a GPU, busy. */
static int64_t tile_rows(const tl_recipe *recipe, tl_placement on, int channels)
{
    if (recipe->train.tile > 0)
        return recipe->train.tile;
    return on.device == TS_CUDA
               ? (1 << 25) / channels
               : TL_MAX((1 << 19) / channels, (int64_t)TL_MAX(on.threads, 6) * 2 * TL_LINEAR_TILE);
}

/* A base's own interpolations stay as long as its graph does. */
static void truncate_graph(tl_ctx *ctx, const tl_job *job, const tl_layout *layout)
{
    int size = job->network->config->truncation;
    if (!job->base || !layout->reused || job->base->config->truncation != size)
        layout->graph->truncation =
            size > 0 ? tl_truncation_new(ctx, layout->graph, layout->grid, size) : (tl_truncation){0};
}

static void connect(tl_ctx *ctx, const tl_job *job, size_t index)
{
    const tl_recipe *recipe = job->recipe;
    const tl_model_config *config = job->network->config;
    tl_domain *domain = &job->domains[index];
    recipe->domains[index].may_lack = may_lack(ctx, job, domain, &config->variables);
    for (const tl_part *part = domain->layout.grid->parts; part < domain->layout.grid->parts + TL_PARTS;
         part++)
        tl_check(ctx, !part->dataset || !part->dataset->described || tl_only_planned(job),
                 "%s only describes a dataset, for tl-plan; give the dataset itself", part->dataset->path);
    domain->source = (tl_source){.grid = domain->layout.grid,
                                 .variables = &config->variables,
                                 .timestep = config->timestep,
                                 .input_times = config->input_times,
                                 .policy = tl_policy_of(recipe),
                                 .fill_targets = config->fill_targets};
    /* What there is to say of the global dataset is said once. */
    if (index > 0)
        domain->source.feeds[TL_GLOBE] = job->domains->source.feeds[TL_GLOBE];
    tl_variable_map_rules rules = tl_variable_map_rules_of(recipe, domain->recipe);
    rules.inputs_only = job->purpose == TL_FORECAST;
    tl_source_connect(ctx, &domain->source, rules);
    domain->model = job->network->models[index];
}

tl_job *tl_job_new(tl_ctx *ctx, tl_purpose purpose, const tl_checkpoint *base, const json_t *settings,
                   int planned_ranks)
{
    if (!tl_ok(ctx))
        return NULL;
    int64_t peak_before = tl_peak_resident_bytes();
    tl_recipe *recipe = tl_recipe_new(ctx, settings, base ? tl_json_at(base->description, "recipe") : NULL,
                                      tl_inherited(purpose));
    if (!recipe ||
        !tl_require(ctx, !recipe->nowcasts,
                    "these settings are a nowcaster's, and this needs a model on a graph; tl-train trains "
                    "a nowcaster, and first prints the memory that it needs"))
        return NULL;
    if (purpose == TL_FORECAST && recipe->n_domains > 1)
        tl_fail_usage(ctx, "there are several domains, such as %s and %s; choose one with --domain",
                      recipe->domains[0].name, recipe->domains[1].name);
    /* Checkpoints record "error" from the time when that was the default, so only the command can ask for it.
     */
    if (tl_equal(recipe->data.missing_inputs, "error") && !json_object_get(settings, "data.missing_inputs"))
        recipe->data.missing_inputs = "skip";
    tl_comm comm = planned_ranks > 0 ? (tl_comm){-1, planned_ranks, 0, 1} : tl_comm_own();
    settle_shards(ctx, recipe, settings, comm.size);
    tl_placement placement = tl_place_recipe(ctx, recipe, planned_ranks > 0);
    if (comm.size > 1 && planned_ranks == 0)
        tl_comm_connect(ctx, placement);
    const tl_layout *layouts =
        tl_layouts_new(ctx, recipe, settings, base, purpose == TL_RESUME || purpose == TL_FORECAST);
    if (!layouts)
        return NULL;
    tl_job *job = TL_NEW(ctx, tl_job, 1);
    *job = (tl_job){purpose,
                    base,
                    recipe,
                    TL_NEW(ctx, tl_domain, recipe->n_domains),
                    recipe->n_domains,
                    .work = {.ctx = ctx, .on = placement},
                    .ranks = comm.size,
                    .rank = comm.rank,
                    .settings = settings};
    for (size_t d = 0; d < job->n_domains; d++)
        job->domains[d] = (tl_domain){
            .recipe = &recipe->domains[d], .layout = layouts[d], .validated = {INT64_MIN, INT64_MAX}};
    job->network = tl_network_declare(ctx, design(ctx, job, settings), layouts->graph, job->n_domains);
    if (!job->network)
        return NULL;
    job->work.tile_rows = tile_rows(recipe, placement, job->network->config->channels);

    for (size_t d = 0; tl_ok(ctx) && d < job->n_domains; d++) {
        truncate_graph(ctx, job, &layouts[d]);
        connect(ctx, job, d);
    }
    /* An earlier job of this process may have had more. */
    job->start_up_bytes = tl_peak_resident_bytes() > peak_before ? tl_peak_resident_bytes() : 0;
    return tl_ok(ctx) ? job : NULL;
}

json_t *tl_job_load(tl_ctx *ctx, const tl_job *job, const tl_tensor *moments)
{
    size_t origins[TL_MAX_DOMAINS] = {0};
    for (size_t d = 0; d < job->n_domains; d++)
        origins[d] = job->domains[d].layout.origin;
    return tl_transfer(ctx, job->base, job->network, origins, moments, (uint64_t)job->recipe->train.seed);
}

const tl_period *tl_period_of(tl_ctx *ctx, const tl_job *job, const tl_domain *domain, bool validation,
                              const char **key)
{
    const tl_period *own = validation ? domain->recipe->validate : domain->recipe->train;
    const char *word = validation ? "validate" : "train",
               *own_key =
                   tl_format(ctx, "domains.%s.%s", domain->recipe->name ? domain->recipe->name : "", word);
    *key = own                  ? own_key
           : job->n_domains > 1 ? tl_format(ctx, "split.%s, in whose place %s may be set,", word, own_key)
                                : tl_format(ctx, "split.%s", word);
    return own ? own : validation ? job->recipe->split.validate : job->recipe->split.train;
}

void tl_job_note(tl_ctx *ctx, const tl_job *job)
{
    if (!tl_ok(ctx))
        return;
    const tl_model_config *config = job->network->config;
    if (job->base)
        tl_note(ctx, "base        %s (%s, step %d)", job->base->path, job->base->kind,
                tl_json_int(job->base->description, "step", 0));
    tl_note(
        ctx,
        "model       %zu parameters: %d channels, %d layers, %d inputs, %d outputs, steps of %s; %s on %s",
        tl_network_size(job->network), config->channels, config->layers, config->variables.n_inputs,
        config->variables.n_outputs, tl_duration_label((double)config->timestep).text, job->recipe->precision,
        job->work.on.device == TS_CUDA ? "the GPU" : tl_format(ctx, "%d CPU threads", ts_threads()));
    if (job->recipe->ensemble.members > 1)
        tl_note(ctx, "ensemble    %d members on the CRPS with alpha %g; %s", job->recipe->ensemble.members,
                config->loss.parameter,
                config->truncation
                    ? tl_format(ctx, "the reference field is truncated to O%d", config->truncation)
                    : "no truncation");
    tl_job_loss_note(ctx, config->loss);
    for (const tl_domain *domain = job->domains; domain < job->domains + job->n_domains; domain++)
        tl_layout_note(ctx, job->recipe, domain->recipe, &domain->layout);
}
