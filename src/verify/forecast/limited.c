#include "verify/forecast/limited.h"

#include "forecast/driving.h"
#include "geo/inside.h"
#include "geo/kdtree.h"

static const tl_graph *limited_graph(const tl_verified_model *model)
{
    const tl_graph *graph = model->job ? model->job->domains->layout.graph : NULL;
    return graph && graph->output_mask ? graph : NULL;
}

void tl_limited_note_boundaries(tl_ctx *ctx, const tl_verify_request *request,
                                const tl_verified_model *models, tl_systems *systems)
{
    bool has_any = false;
    for (int c = 0; c < systems->n_models; c++) {
        if (!limited_graph(&models[c]))
            continue;
        has_any = true;
        tl_system *system = &systems->items[c];
        system->boundary = tl_driving_name(request->boundary);
        if (!request->boundary && request->steps != 1)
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

/* Clears the points that lie outside the grid of the files. Returns how many those are. */
static size_t keep_within_files(tl_ctx *ctx, const tl_cutout *grid, const tl_cutout *own, bool *scored)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_vec *places = tl_places_of_grid(ctx, grid);
    bool *inside = TL_NEW(ctx, bool, grid->count);
    for (const tl_part *part = own->parts; part < own->parts + TL_PARTS; part++) {
        const tl_dataset *whole = part->dataset;
        if (!whole)
            continue;
        tl_outline outline = {.places = whole->places,
                              .count = whole->n_points,
                              .rows = whole->rows,
                              .columns = whole->columns,
                              .present = own->output_mask};
        tl_inside_mark(ctx, outline, places, grid->count, inside);
    }

    size_t outside = 0;
    for (size_t i = 0; i < grid->count; i++) {
        outside += !inside[i];
        scored[i] &= inside[i];
    }
    tl_scope_close(ctx, scope);
    return outside;
}

const tl_cutout *tl_limited_scored_grid(tl_ctx *ctx, const tl_cutout *grid, const tl_verified_model *models,
                                        int count)
{
    bool *scored = memset(TL_NEW(ctx, bool, grid->count), true, grid->count);
    bool has_limited_area = false;
    for (const tl_verified_model *model = models; model < models + count; model++) {
        if (limited_graph(model)) {
            has_limited_area = true;
            keep_inside(ctx, grid, limited_graph(model), scored);
        }
        size_t outside = model->stored ? keep_within_files(ctx, grid, model->grid, scored) : 0;
        if (outside > 0)
            tl_note(ctx,
                    "points      %zu of %zu left out for all models, since they lie outside the grid of %s",
                    outside, grid->count, model->name);
    }
    if (!has_limited_area && !memchr(scored, false, grid->count))
        return grid;

    /* Beside a region, a few global points may lie within half a cell of a limited area. They are not in it.
     */
    size_t regional = grid->parts[TL_REGION].count;
    if (has_limited_area && regional > 0 && !(grid->output_mask && tl_cutout_forecasts_in(grid, TL_GLOBE)))
        memset(scored + regional, false, grid->count - regional);

    tl_cutout *masked = TL_NEW(ctx, tl_cutout, 1);
    *masked = *grid;
    masked->output_mask = scored;
    tl_check(
        ctx, tl_cutout_forecasts_in(masked, regional > 0 ? TL_REGION : TL_GLOBE),
        "the analyses have no point%s that all models forecast; verify them apart, or against other analyses",
        regional > 0 ? " in their region" : "");
    return masked;
}
