#include "job/ensemble.h"

#include "graph/match.h"
#include "graph/noise_matrix.h"
#include "graph/truncation.h"

/* The base's truncation, if the graph has the same points in any order. Otherwise it has no nodes. */
static tl_truncation inherited_truncation(tl_ctx *ctx, const tl_graph *graph, const tl_graph *base)
{
    if (graph->points.count != base->points.count)
        return (tl_truncation){0};
    const int32_t *new_numbers = tl_match_nodes(ctx, &base->points, &graph->points);
    if (!tl_match_is_complete(ctx, new_numbers, base->points.count, graph->points.count))
        return (tl_truncation){0};
    return tl_truncation_renumbered(ctx, &base->truncation, new_numbers, graph->points.count);
}

void tl_job_ensemble_matrices(tl_ctx *ctx, const tl_model_config *config, const tl_checkpoint *base,
                              const tl_layout *layout)
{
    tl_graph *graph = layout->graph;
    const tl_graph *origin = base ? &base->graphs[layout->origin] : NULL;
    bool same_truncation = base && base->config->truncation == config->truncation,
         same_noise = base && base->config->noise.grid == config->noise.grid;

    if (config->truncation == 0 || !same_truncation)
        graph->truncation = (tl_truncation){0};
    else if (!layout->reused)
        graph->truncation = inherited_truncation(ctx, graph, origin);
    if (config->truncation > 0 && graph->truncation.nodes == 0)
        graph->truncation = tl_truncation_new(ctx, graph, layout->grid, config->truncation);

    if (config->noise.grid == 0)
        graph->noise = (tl_noise_matrix){0};
    else if (!same_noise)
        graph->noise = tl_noise_matrix_new(ctx, &graph->mesh, config->noise.grid);
    else if (!layout->reused)
        graph->noise = tl_noise_matrix_move(ctx, &graph->mesh, origin);
}
