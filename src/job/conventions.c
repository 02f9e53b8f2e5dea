#include "job/conventions.h"

#include "base/text.h"
#include "graph/area.h"
#include "graph/features.h"

static void normalise_edges(tl_ctx *ctx, const tl_recipe *recipe, tl_graph *graph)
{
    const char *length = recipe->edges.length_norm, *direction = recipe->edges.direction_norm;
    if (tl_equal(length, "auto") && tl_equal(direction, "auto"))
        return;
    for (tl_set stage = 0; tl_ok(ctx) && stage < TL_STAGES; stage++)
        if (graph->edges[stage].count > 0)
            tl_edge_normalise(ctx, graph, stage, length, direction);
}

/* The cells' areas in the plane of latitude and longitude. */
static float *planar_weights(tl_ctx *ctx, const tl_cutout *grid)
{
    const double least_cosine = 1e-2;
    const double *areas = tl_grid_areas(ctx, grid);
    float *weights = TL_NEW(ctx, float, grid->count);
    for (size_t i = 0; i < grid->count; i++)
        weights[i] = (float)(areas[i] / fmax(cos(TL_RADIANS(grid->latitudes[i])), least_cosine));
    return weights;
}

/* Not yet scaled. `kind` is a choice of loss.area_weights. */
static float *area_weights(tl_ctx *ctx, tl_conventions_target target, const char *kind)
{
    const tl_nodes *points = &target.graph->points;
    /* Each release of Anemoi treats the outermost planar cells in its own way, which only its own graph has.
     */
    if (tl_equal(kind, "planar"))
        return target.reused ? target.graph->weights : planar_weights(ctx, target.grid);
    if (tl_among(kind, "auto voronoi"))
        return tl_voronoi_weights(ctx, points, 0);

    /* Anemoi's cosine weights leave the poles a thousandth. */
    const double least = 1e-3;
    float *weights = TL_NEW(ctx, float, points->count);
    bool is_cosine = tl_equal(kind, "cosine");
    for (size_t i = 0; i < points->count; i++)
        weights[i] = is_cosine ? (float)((1 - least) * cos((double)points->radians[2 * i]) + least) : 1;
    return weights;
}

static void weigh_points(tl_ctx *ctx, const tl_recipe *recipe, tl_domain_recipe *domain,
                         tl_conventions_target target)
{
    tl_graph *graph = target.graph;
    bool share_is_by_area = isnan(domain->loss_share) && !graph->output_mask;
    if (tl_equal(recipe->loss.area_weights, "auto") && !share_is_by_area)
        return;
    graph->weights = area_weights(ctx, target, recipe->loss.area_weights);
    tl_graph_share_loss(ctx, graph, domain->loss_share);
    if (!share_is_by_area)
        return;

    double regional = 0;
    for (size_t i = 0; i < graph->n_regional; i++)
        regional += graph->weights[i];
    domain->loss_share = fmin(regional, 1);
}

void tl_conventions_apply(tl_ctx *ctx, const tl_recipe *recipe, tl_domain_recipe *domain,
                          tl_conventions_target target)
{
    if (!tl_ok(ctx))
        return;
    normalise_edges(ctx, recipe, target.graph);
    weigh_points(ctx, recipe, domain, target);
}
