#include "verify/forecast/limited.h"

#include "forecast/driving.h"
#include "geo/kdtree.h"

void tl_limited_note_boundaries(tl_ctx *ctx, const tl_verify_request *request, tl_job *const *jobs,
                                tl_systems *systems)
{
    bool has_any = false;
    for (int c = 0; c < request->count; c++) {
        if (!jobs[c]->domains->layout.graph->output_mask)
            continue;
        has_any = true;
        tl_system *system = &systems->items[c];
        system->boundary = tl_driving_name(request->boundary);
        if (!request->boundary && request->steps > 1)
            tl_note(ctx,
                    "warning     the boundary of %s is " TL_ANALYSED_BOUNDARY "; --boundary takes a forecast",
                    system->name);
    }
    if (request->boundary && !has_any)
        tl_fail_usage(ctx, "--boundary: no checkpoint is of a limited area; leave the option out");
}

/* Whether a place that is so far from its nearest point lies in that point's cell. */
static bool is_in_cell(const tl_kdtree *tree, const tl_graph *graph, tl_neighbour nearest)
{
    if (nearest.chord < TL_SAME_PLACE)
        return true;
    tl_neighbour around[5];
    size_t found =
        tl_kdtree_nearest(tree, graph->points.places[nearest.index], TL_COUNT(around), INFINITY, around);
    return nearest.chord <= 0.75 * around[found - 1].chord;
}

/* Clears the points whose nearest point of the limited area is not forecast, or is too far to be of the same
 * cell. */
static void keep_inside(tl_ctx *ctx, const tl_cutout *grid, const tl_graph *graph, bool *scored)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_kdtree *tree = tl_kdtree_new(ctx, graph->points.places, graph->points.count);
    size_t point = 0;
    for (const tl_part *part = grid->parts; part < grid->parts + TL_PARTS; part++) {
        for (size_t i = 0; i < part->count; i++, point++) {
            tl_neighbour nearest;
            tl_kdtree_nearest(tree, part->places[i], 1, INFINITY, &nearest);
            scored[point] &= graph->output_mask[nearest.index] && is_in_cell(tree, graph, nearest);
        }
    }
    tl_scope_close(ctx, scope);
}

const tl_cutout *tl_limited_scored_grid(tl_ctx *ctx, const tl_cutout *grid, tl_job *const *jobs, int count)
{
    bool *scored = NULL;
    for (int c = 0; c < count; c++) {
        const tl_graph *graph = jobs[c]->domains->layout.graph;
        if (!graph->output_mask)
            continue;
        if (!scored)
            scored = memset(TL_NEW(ctx, bool, grid->count), true, grid->count);
        keep_inside(ctx, grid, graph, scored);
    }
    if (!scored)
        return grid;

    /* Beside a region, a few global points may lie within half a cell of a limited area. They are not in it.
     */
    size_t regional = grid->parts[TL_REGION].count;
    if (regional > 0 && !(grid->output_mask && tl_cutout_forecasts_in(grid, TL_GLOBE)))
        memset(scored + regional, false, grid->count - regional);

    tl_cutout *masked = TL_NEW(ctx, tl_cutout, 1);
    *masked = *grid;
    masked->output_mask = scored;
    tl_check(ctx, tl_cutout_forecasts_in(masked, regional > 0 ? TL_REGION : TL_GLOBE),
             "the checkpoints have no point that all of them forecast; verify them apart");
    return masked;
}
