#include "job/memory_limit.h"

#include "base/memory.h"
#include "graph/mesh_file.h"
#include "job/model_config.h"
#include "model/model.h"
#include "parallel/comm.h"

tl_memory_limit tl_memory_limit_of(tl_ctx *ctx, const tl_recipe *recipe, tl_placement on, bool only_planned)
{
    int64_t available = tl_device_is_present(on) ? tl_device_capacity(ctx, on) / 100 * 97 : INT64_MAX;
    /* The ranks of a node share its CPU's memory, and all ranks take the smallest share. */
    if (tl_comm_own().size > 1) {
        int sharers = on.device == TS_CPU ? tl_comm_own().local_size : 1;
        available = (int64_t)-tl_comm_max(ctx, -(double)available / sharers);
    }

    /* A job that is only planned may be meant for a larger machine. */
    int64_t given = recipe->train.memory_limit;
    if (given > 0 && (given <= available || only_planned))
        return (tl_memory_limit){.bytes = given, .origin = "train.memory_limit"};
    return (tl_memory_limit){.bytes = available,
                             .origin = on.device == TS_CUDA ? "what is free on the GPU"
                                                            : "what this machine and its cgroup have free"};
}

/* The model as far as one domain's datasets give it. Other domains can only add variables. It is NULL if it
 * cannot be made from these alone. Notes and errors are left to the job's own design. */
static const tl_model_config *draft_model(tl_ctx *quiet, const tl_job_outline *job, const tl_cutout *grid)
{
    /* The draft gets descriptions of the datasets, so that it neither reads them nor derives fields for them.
     */
    const tl_dataset *datasets[] = {grid->parts[TL_GLOBE].dataset, grid->parts[TL_REGION].dataset};
    for (size_t d = 0; d < TL_COUNT(datasets) && datasets[d]; d++) {
        tl_dataset *description = tl_duplicate(quiet, datasets[d], 1, sizeof *description);
        description->described = true;
        datasets[d] = description;
    }
    return tl_model_config_design(quiet, job->recipe, job->settings, job->base ? job->base->config : NULL,
                                  datasets, datasets[1] ? 2 : 1);
}

/* The sizes that no graph on these points is below. A limited area keeps few points outside its region, and
 * decodes none of its boundary. Edges that are kept from a base need not follow the recipe. */
static tl_graph least_graph(const tl_job_outline *job, const tl_cutout *grid)
{
    const tl_recipe *recipe = job->recipe;
    if (recipe->graph.limited_area)
        return (tl_graph){.points.count = grid->parts[TL_REGION].count};
    size_t neighbours =
        job->base ? 1 : (size_t)TL_MAX(TL_MIN(recipe->graph.decoder_neighbours, TL_CORNERS), 1);
    return (tl_graph){.points.count = grid->count, .edges[TL_DECODER].count = neighbours * grid->count};
}

/* Of the weights and, where it is sure that they are trained, of their gradients and moments. */
static int64_t parameter_bytes(const tl_job_outline *job, const tl_model *model)
{
    const tl_recipe *recipe = job->recipe;
    bool trains_all = recipe->train.steps > 0 && json_array_size(recipe->train.freeze) == 0 &&
                      json_object_size(recipe->train.lr_factors) == 0 && recipe->train.lora_rank == 0;
    int64_t holders = recipe->parallel.shard_optimiser ? job->ranks : 1;

    int64_t bytes = 0;
    for (const tl_parameter *p = model->parameters; p < model->parameters + model->n_parameters; p++) {
        int64_t own = (int64_t)(tl_parameter_size(p) * sizeof(float));
        bytes += own + (trains_all && !p->fixed ? own + TL_MOMENTS * own / holders : 0);
    }
    return bytes;
}

/* Of the inputs of a step and of one state that is being read, with as many shards as there are ranks. */
static int64_t state_bytes(const tl_job_outline *job, const tl_model *model)
{
    const tl_model_config *config = model->config;
    if (job->recipe->train.steps == 0)
        return 0;
    int64_t columns = (int64_t)config->input_times * config->variables.n_inputs + config->variables.count;
    return (int64_t)(model->graph->points.count * sizeof(float)) * columns / job->ranks;
}

static void check_points(tl_ctx *ctx, const tl_cutout *grid, const void *payload)
{
    const tl_job_outline *job = payload;
    if (!tl_ok(ctx))
        return;
    tl_memory_limit limit = tl_memory_limit_of(ctx, job->recipe, job->on, false);

    tl_ctx quiet = {0};
    const tl_model_config *config = draft_model(&quiet, job, grid);
    tl_graph graph = least_graph(job, grid);
    const tl_model *model = config ? tl_model_declare(&quiet, config, &graph) : NULL;
    int64_t parameters = model ? parameter_bytes(job, model) : 0,
            states = model ? state_bytes(job, model) : 0;
    tl_ctx_close(&quiet);

    tl_check(
        ctx, parameters + states <= limit.bytes,
        "the job needs at least %s of memory (weights with any gradients and moments %s, states %s) and more "
        "for its graph and activations, but %s is %s; tl-plan shows what would make it fit",
        tl_bytes_label(parameters + states).text, tl_bytes_label(parameters).text,
        tl_bytes_label(states).text, limit.origin, tl_bytes_label(limit.bytes).text);
}

tl_before_building tl_memory_limit_guard(const tl_job_outline *job)
{
    return (tl_before_building){.check = check_points, .payload = job};
}
