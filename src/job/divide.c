/* A job's division over its ranks. Declared in job.h. */
#include "job/job.h"

#include "graph/limited.h"
#include "model/constants.h"
#include "parallel/comm.h"

/* A state has the shard's own points first, and then those of its halo. */
static int64_t count_own(const tl_selected_points *picks, const tl_shard *shard)
{
    size_t count = 0;
    while (count < picks->count && picks->row[count] < tl_shard_own_points(shard))
        count++;
    return (int64_t)count;
}

/* Where the data lacks a prognostic variable, its forecast is never trained, and must not become an input. */
static void hold_masked_inputs(tl_ctx *ctx, const tl_source *source, tl_model *model)
{
    const tl_variables *variables = source->variables;
    model->held = TL_NEW(ctx, tl_held, (size_t)TL_PARTS * (size_t)variables->n_inputs);
    model->n_held = 0;

    int64_t first = 0;
    for (int p = 0; p < TL_PARTS; p++) {
        int64_t count = count_own(&source->selected[p], &model->shard);
        for (int v = variables->n_forcings; source->maps[p] && v < variables->n_inputs; v++)
            if (source->maps[p][v].masked)
                model->held[model->n_held++] =
                    (tl_held){.first = first, .count = count, .prognostic = v - variables->n_forcings};
        first += count;
    }
}

/* The members of a training sample that this rank computes. */
static tl_members members_of_rank(const tl_job *job)
{
    int rank = TL_MAX(job->rank, 0);
    int group = rank / job->shards % job->groups;
    int total = job->recipe->ensemble.members;
    int count = TL_MAX(total / job->groups, 1);
    return (tl_members){.first = group * count,
                        .count = count,
                        .total = total,
                        .groups = {.first = rank - group * job->shards,
                                   .stride = job->shards,
                                   .count = total / count,
                                   .own = group}};
}

/* Each rank builds and partitions the graph by itself, so they must be shown to agree. */
static void compare_with_other_ranks(tl_ctx *ctx, const tl_graph *graph, tl_partition partition)
{
    for (const tl_edges *edges = graph->edges; edges < graph->edges + TL_STAGES; edges++)
        tl_comm_compare(ctx, edges->source, edges->count * sizeof(int32_t), "graphs");
    tl_comm_compare(ctx, partition.mesh, graph->mesh.count * sizeof(int32_t), "shards");
    tl_comm_compare(ctx, partition.points, graph->points.count * sizeof(int32_t), "shards");
}

void tl_job_divide(tl_ctx *ctx, tl_job *job, int shards, int groups)
{
    job->shards = shards;
    job->groups = groups;
    job->replicas = job->ranks / shards / groups;
    job->replica = TL_MAX(job->rank, 0) / shards / groups;

    for (size_t d = 0; d < job->n_domains; d++) {
        tl_model *model = job->network->models[d];
        tl_source *source = &job->domains[d].source;
        const tl_graph *graph = model->graph;
        if (!tl_require(ctx, (size_t)shards <= TL_MIN(graph->mesh.count, tl_limited_count(graph)),
                        "%d shards are more than the graph has nodes; use fewer ranks", shards))
            return;

        tl_partition partition = tl_partition_new(ctx, graph, shards);
        compare_with_other_ranks(ctx, graph, partition);
        tl_shard shard =
            tl_shard_new(ctx, graph, partition, job->rank, model->config->blocks[TL_PROCESSOR].window);
        tl_source_select(ctx, source, shard.index[TL_POINTS], (size_t)shard.sizes[TL_POINTS]);

        model->members = members_of_rank(job);

        tl_constants_prepare(ctx, model, shard, job->work.on.products, job->work.tile_rows);
        hold_masked_inputs(ctx, source, model);
    }
}
