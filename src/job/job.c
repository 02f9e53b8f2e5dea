#include "job/job.h"

#include "base/memory.h"
#include "base/text.h"
#include "checkpoint/data_record.h"
#include "checkpoint/transfer.h"
#include "job/data_dates.h"
#include "job/datasets.h"
#include "job/ensemble.h"
#include "job/from_config.h"
#include "job/inherit.h"
#include "job/lacking.h"
#include "job/locate.h"
#include "job/loss.h"
#include "job/memory_limit.h"
#include "job/model_config.h"
#include "job/placement.h"
#include "job/points.h"

#include "parallel/comm.h"
#include "recipe/table.h"

static const tl_dataset *region_of(const tl_domain *domain)
{
    return domain->layout.grid->parts[TL_REGION].dataset;
}

/* The model that the recipe makes of the base and the data, with its loss. */
static const tl_model_config *design_model(tl_ctx *ctx, const tl_job *job, const json_t *settings)
{
    const tl_dataset **datasets = TL_NEW(ctx, const tl_dataset *, job->n_domains + 1);
    size_t count = 1;
    datasets[0] = job->domains->layout.grid->parts[TL_GLOBE].dataset;
    for (size_t d = 0; d < job->n_domains; d++)
        if (region_of(&job->domains[d]))
            datasets[count++] = region_of(&job->domains[d]);

    bool continues = job->purpose == TL_RESUME || job->purpose == TL_FORECAST;
    for (const tl_domain *domain = job->domains; continues && domain < job->domains + job->n_domains;
         domain++)
        tl_lacking_keep_former_names(ctx, job->base, domain->layout.origin, domain->layout.grid,
                                     domain->recipe->may_lack);
    /* Any other job may change the model's variables, and derives them as it does so. */
    if (job->purpose == TL_RESUME)
        tl_lacking_derive(ctx, job->recipe, datasets, count, &job->base->config->variables, NULL);
    tl_model_config *config =
        tl_model_config_design(ctx, job->recipe, settings, job->base ? job->base->config : NULL, datasets,
                               job->purpose == TL_RESUME ? 0 : count);
    if (!config || job->purpose == TL_FORECAST)
        return config;

    tl_loss_request request = {.recipe = job->recipe,
                               .settings = settings,
                               .of_ensemble = job->recipe->ensemble.members > 1,
                               .resumes = job->purpose == TL_RESUME,
                               .datasets = datasets,
                               .n_datasets = count};
    for (size_t d = 0; d < job->n_domains; d++)
        request.new_graph |= !job->domains[d].layout.reused;
    tl_job_loss_check_members(ctx, job->recipe, settings, config);
    tl_job_loss_design(ctx, &request, config);
    return tl_ok(ctx) ? config : NULL;
}

static bool any_region_has(const tl_job *job, const tl_variable *variable)
{
    for (size_t d = 0; d < job->n_domains; d++)
        if (tl_variable_map_find_field(region_of(&job->domains[d]), variable) >= 0)
            return true;
    return false;
}

/* The names under the domain's may_lack, and those of the variables that it lacks and another domain has.
 * NULL if there are none. */
static const json_t *may_lack(tl_ctx *ctx, const tl_job *job, const tl_domain *domain,
                              const tl_variables *variables)
{
    json_t *names = tl_json_own(ctx, json_array());
    json_array_extend(names, (json_t *)domain->recipe->may_lack);
    for (int v = 0; job->n_domains > 1 && v < variables->count; v++) {
        const tl_variable *variable = &variables->items[v];
        bool lacks =
            tl_variable_map_find_field(region_of(domain), variable) < 0 && !tl_forcing_named(variable->name);
        if (lacks && any_region_has(job, variable) && !tl_json_has(names, variable->name))
            json_array_append_new(names, json_string(variable->name));
    }
    return json_array_size(names) > 0 ? names : NULL;
}

/* Fits parallel.shards to the ranks. A recipe that is meant for more ranks runs on fewer too, and a run may
 * resume on another number than it began with. */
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
    if (on.device == TS_CUDA)
        return (1 << 25) / channels;
    enum { ROWS_OF_A_THREAD = 192 };
    int64_t fit_in_cache = (1 << 19) / channels;
    int64_t fill_the_threads = (int64_t)TL_MAX(on.threads, 6) * ROWS_OF_A_THREAD;
    return TL_MAX(fit_in_cache, fill_the_threads);
}

/* Gives the domain its model, and a source that is not yet connected to any dataset. */
static void attach_model(tl_ctx *ctx, const tl_job *job, size_t index)
{
    const tl_model_config *config = job->network->config;
    tl_domain *domain = &job->domains[index];
    job->network->models[index]->loss = tl_job_loss_on(ctx, &config->loss, &domain->layout);
    domain->model = job->network->models[index];
    domain->source = (tl_source){.grid = domain->layout.grid,
                                 .variables = tl_job_loss_variables(ctx, config),
                                 .timestep = config->timestep,
                                 .input_times = config->input_times,
                                 .policy = tl_datasets_policy(job->recipe),
                                 .fill_targets = config->fill_targets,
                                 .marks_gaps = tl_loss_skips_input_gaps(&config->loss)};
}

static void connect_datasets(tl_ctx *ctx, const tl_job *job, size_t index)
{
    tl_domain *domain = &job->domains[index];
    job->recipe->domains[index].may_lack = may_lack(ctx, job, domain, domain->source.variables);
    for (int p = 0; p < TL_PARTS; p++) {
        const tl_dataset *dataset = domain->layout.grid->parts[p].dataset;
        tl_check(ctx, !dataset || !dataset->described || tl_job_is_only_planned(job),
                 "%s only describes a dataset, for tl-plan; give the dataset itself", dataset->path);
    }

    /* The global dataset is connected once, so that its notes appear once. */
    for (const tl_domain *earlier = job->domains; earlier < domain; earlier++)
        if (tl_source_dataset(&earlier->source, TL_GLOBE) == tl_source_dataset(&domain->source, TL_GLOBE))
            domain->source.maps[TL_GLOBE] = earlier->source.maps[TL_GLOBE];
    tl_variable_map_rules rules = tl_variable_map_rules_of(job->recipe, domain->recipe);
    rules.inputs_only = job->purpose == TL_FORECAST;
    tl_source_connect(ctx, &domain->source, rules);
}

/* NULL after an error. */
static tl_recipe *settle_recipe(tl_ctx *ctx, tl_purpose purpose, const tl_checkpoint *base,
                                const json_t *settings)
{
    const json_t *stored = base ? tl_json_at(base->description, "recipe") : NULL;
    if (purpose == TL_WARM_START || purpose == TL_FORK)
        settings = tl_locate_without_lost_region(ctx, base, settings);
    tl_recipe *recipe = tl_recipe_new(ctx, settings, stored, tl_job_inherited(purpose));
    if (!recipe)
        return NULL;
    tl_check(ctx, !recipe->of_extension,
             "these settings are %s's, and this needs a model on a graph; tl-train trains %s, and first "
             "prints the memory that it needs",
             tl_extension.singular, tl_extension.singular);
    if (purpose == TL_FORECAST && recipe->n_domains > 1)
        tl_fail_usage(ctx, "there are several domains, such as %s and %s; choose one with --domain",
                      recipe->domains[0].name, recipe->domains[1].name);

    /* Older checkpoints record "error" as their default, so it counts only if the user's own settings have
     * it. */
    if (tl_equal(recipe->data.missing_inputs, "error") && !json_object_get(settings, "data.missing_inputs"))
        recipe->data.missing_inputs = "skip";
    return tl_ok(ctx) ? recipe : NULL;
}

/* A job that has its recipe, its ranks and its device, but no graphs and no network yet. NULL after an error.
 */
static tl_job *begin_job(tl_ctx *ctx, tl_purpose purpose, const tl_checkpoint *base, const json_t *settings,
                         int planned_ranks)
{
    tl_recipe *recipe = tl_ok(ctx) ? settle_recipe(ctx, purpose, base, settings) : NULL;
    if (!recipe)
        return NULL;

    bool only_planned = planned_ranks > 0;
    tl_comm comm = only_planned ? (tl_comm){.rank = -1, .size = planned_ranks} : tl_comm_own();
    settle_shards(ctx, recipe, settings, comm.size);
    tl_placement placement = tl_placement_of_recipe(ctx, recipe, only_planned);
    if (comm.size > 1 && !only_planned)
        tl_comm_connect(ctx, placement);

    tl_job *job = TL_NEW(ctx, tl_job, 1);
    *job = (tl_job){.purpose = purpose,
                    .base = base,
                    .recipe = recipe,
                    .settings = settings,
                    .domains = TL_NEW(ctx, tl_domain, recipe->n_domains),
                    .n_domains = recipe->n_domains,
                    .work = {.ctx = ctx, .on = placement},
                    .ranks = comm.size,
                    .rank = comm.rank};
    for (size_t d = 0; d < job->n_domains; d++)
        job->domains[d] = (tl_domain){.recipe = &recipe->domains[d], .validated = {INT64_MIN, INT64_MAX}};
    return tl_ok(ctx) ? job : NULL;
}

/* On the graphs of the domains' layouts. */
static void declare_network(tl_ctx *ctx, tl_job *job, const tl_model_config *config)
{
    job->network = tl_network_declare(ctx, config, job->domains->layout.graph, job->n_domains);
    if (!job->network)
        return;
    job->work.tile_rows = tile_rows(job->recipe, job->work.on, config->channels);
    for (size_t d = 0; d < job->n_domains; d++)
        attach_model(ctx, job, d);
}

tl_job *tl_job_new(tl_ctx *ctx, tl_purpose purpose, const tl_checkpoint *base, const json_t *settings,
                   int planned_ranks)
{
    int64_t peak_before = tl_peak_resident_bytes();
    tl_job *job = begin_job(ctx, purpose, base, settings, planned_ranks);
    if (!job)
        return NULL;

    tl_inherit_datasets(ctx, job->recipe, base);
    if (purpose == TL_FORECAST)
        tl_data_dates_admit_all(ctx, job->recipe);
    else
        tl_data_dates_admit_splits(ctx, job->recipe);
    bool keeps_graph = purpose == TL_RESUME || purpose == TL_FORECAST;
    if (!keeps_graph)
        tl_from_config_check_start(ctx, settings, base);
    tl_job_outline outline = {
        .recipe = job->recipe, .settings = settings, .base = base, .on = job->work.on, .ranks = job->ranks};
    tl_before_building may_fit =
        planned_ranks > 0 ? (tl_before_building){0} : tl_memory_limit_guard(&outline);
    const tl_layout *layouts = tl_layouts_new(ctx, job->recipe, settings, base, keeps_graph, may_fit);
    if (!layouts)
        return NULL;
    for (size_t d = 0; d < job->n_domains; d++)
        job->domains[d].layout = layouts[d];

    const tl_model_config *config = design_model(ctx, job, settings);
    if (!keeps_graph)
        tl_from_config_check_model(ctx, settings, base, config);
    declare_network(ctx, job, config);
    for (size_t d = 0; tl_ok(ctx) && d < job->n_domains; d++) {
        tl_job_ensemble_matrices(ctx, job->network->config, job->base, &layouts[d]);
        connect_datasets(ctx, job, d);
    }

    for (size_t d = 0; tl_ok(ctx) && d < job->n_domains; d++)
        job->network->models[d]->loss.lead_power = job->recipe->train.lead_power;

    /* A peak that has not risen is that of an earlier job of this process. */
    job->start_up_bytes = tl_peak_resident_bytes() > peak_before ? tl_peak_resident_bytes() : 0;
    return tl_ok(ctx) ? job : NULL;
}

static const json_t *with_domain(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings,
                                 const char *domain)
{
    if (!tl_ok(ctx) || !domain)
        return settings;
    return tl_domain_choose(ctx, settings, tl_json_at(base->description, "recipe"), domain);
}

tl_job *tl_job_for_forecast(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings,
                            const char *domain)
{
    return tl_job_new(ctx, TL_FORECAST, base, with_domain(ctx, base, settings, domain), 0);
}

/* Lays the job's only domain out on the base's graph. Returns its grid, which has no datasets. */
static tl_cutout *lay_out_as_base(tl_ctx *ctx, tl_job *job)
{
    const tl_checkpoint *base = job->base;
    /* The job has one graph, so that needs no name. */
    size_t origin = tl_layout_nearest_graph(base, job->recipe->domains->name, NULL);
    tl_graph *graph = TL_NEW(ctx, tl_graph, 1);
    *graph = base->graphs[origin];
    graph->domain = NULL;
    tl_cutout *grid = tl_points_of_graph(ctx, graph);
    job->domains->layout = (tl_layout){.grid = grid, .graph = graph, .origin = origin, .reused = true};

    return grid;
}

tl_job *tl_job_without_data(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings,
                            const char *domain)
{
    static const char effective[] = "device precision threads data.missing_inputs train.seed train.tile "
                                    "train.memory_limit train.host_memory_limit";
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)settings, key, value)
        if (!tl_among(key, effective))
            tl_fail_usage(ctx, "%s has no effect on a forecast without datasets; give only these: %s", key,
                          effective);

    tl_job *job = begin_job(ctx, TL_FORECAST, base, with_domain(ctx, base, settings, domain), 0);
    if (!job)
        return NULL;

    lay_out_as_base(ctx, job);
    declare_network(ctx, job, base->config);
    return tl_ok(ctx) ? job : NULL;
}

tl_job *tl_job_on_record(tl_ctx *ctx, const tl_checkpoint *base, const json_t *settings)
{
    tl_job *job = begin_job(ctx, TL_FORECAST, base, settings, 0);
    if (!job || !base)
        return NULL;

    tl_domain *domain = job->domains;
    tl_cutout *grid = lay_out_as_base(ctx, job);
    tl_graph *graph = domain->layout.graph;
    domain->layout.cannot_rebuild = tl_json_string(base->description, "cannot_rebuild", NULL);
    graph->data = tl_data_record_read(ctx, base, domain->layout.origin);
    if (!graph->data)
        graph->data = tl_data_record_of_model(ctx, base, graph, domain->recipe->may_lack);

    for (int p = graph->n_regional > 0 ? TL_REGION : TL_GLOBE; tl_ok(ctx) && p < TL_PARTS; p++)
        grid->parts[p].dataset = tl_record_dataset(
            ctx, graph->data->parts[p], p == TL_GLOBE ? "the global dataset" : "the regional dataset");
    if (!tl_ok(ctx))
        return NULL;
    declare_network(ctx, job, design_model(ctx, job, settings));

    tl_variable_map_rules rules = tl_variable_map_rules_of(job->recipe, domain->recipe);
    rules.timestep = domain->source.timestep;
    rules.inputs_only = true;
    for (int p = 0; tl_ok(ctx) && p < TL_PARTS; p++) {
        rules.global = p == TL_GLOBE;
        if (grid->parts[p].dataset)
            domain->source.maps[p] =
                tl_variable_maps_new(ctx, grid->parts[p].dataset, domain->source.variables, rules);
    }
    return tl_ok(ctx) ? job : NULL;
}

json_t *tl_job_load(tl_ctx *ctx, const tl_job *job, const tl_tensor *moments)
{
    size_t origins[TL_MAX_DOMAINS] = {0};
    for (size_t d = 0; d < job->n_domains; d++)
        origins[d] = job->domains[d].layout.origin;
    return tl_transfer(
        ctx, job->base, job->network, origins,
        (tl_transfer_options){.moments = moments,
                              .seed = (uint64_t)job->recipe->train.seed,
                              .resets_rows = tl_equal(job->recipe->train.learned_rows, "reset")});
}

const tl_period *tl_job_period(tl_ctx *ctx, const tl_job *job, const tl_domain *domain, bool validation,
                               const char **key)
{
    const char *use = validation ? "validate" : "train";
    const char *own_key =
        tl_format(ctx, "domains.%s.%s", domain->recipe->name ? domain->recipe->name : "", use);
    const tl_period *own = validation ? domain->recipe->validate : domain->recipe->train;
    if (own) {
        *key = own_key;
        return own;
    }

    *key = tl_format(ctx, "split.%s", use);
    if (job->n_domains > 1)
        *key = tl_format(ctx, "%s, in whose place %s may be set,", *key, own_key);
    return validation ? job->recipe->split.validate : job->recipe->split.train;
}

void tl_job_note(tl_ctx *ctx, const tl_job *job)
{
    if (!tl_ok(ctx))
        return;
    const tl_model_config *config = job->network->config;
    if (job->base)
        tl_note(ctx, "base        %s (%s, step %d)", job->base->path, job->base->kind,
                tl_json_int(job->base->description, "step", 0));

    const char *device =
        job->work.on.device == TS_CUDA ? "the GPU" : tl_format(ctx, "%d CPU threads", ts_threads());
    tl_note(
        ctx,
        "model       %zu parameters: %d channels, %d layers, %d inputs, %d outputs, steps of %s; %s on %s",
        tl_network_size(job->network), config->channels, config->layers, config->variables.n_inputs,
        config->variables.n_outputs, tl_duration_label((double)config->timestep).text, job->recipe->precision,
        device);

    const char *truncation = "no truncation";
    if (config->truncation)
        truncation = tl_format(ctx, "the reference field is truncated to O%d", config->truncation);
    if (job->recipe->ensemble.members > 1)
        tl_note(ctx, "ensemble    %d members on the CRPS with alpha %g; %s", job->recipe->ensemble.members,
                tl_setting_loss_parameter(&job->recipe->loss, tl_loss_kind_default(true)), truncation);
    for (size_t d = 0; d < job->n_domains; d++)
        tl_job_loss_note(ctx, job->domains[d].model);

    for (const tl_domain *domain = job->domains; domain < job->domains + job->n_domains; domain++)
        tl_layout_note(ctx, job->recipe, domain->recipe, &domain->layout);
}
