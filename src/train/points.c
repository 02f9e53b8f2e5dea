#include "train/points.h"

#include "data/nearest.h"
#include "graph/match.h"

static tl_nodes slice(tl_nodes nodes, size_t first, size_t count)
{
    return (tl_nodes){count, nodes.radians + 2 * first, nodes.places + first};
}

/* For each point of the grid, the same point of the graph. NULL unless they have the same points and region.
 */
static const int32_t *pair_off(tl_ctx *ctx, const tl_grid *grid, const tl_graph *graph)
{
    if (!tl_ok(ctx) || grid->count != graph->points.count ||
        grid->parts[TL_REGION].count != graph->n_regional)
        return NULL;
    tl_nodes points = tl_nodes_from_degrees(ctx, grid->latitudes, grid->longitudes, grid->count);
    const int32_t *match = tl_match_nodes(ctx, &points, &graph->points);
    for (size_t i = 0; i < graph->n_regional; i++)
        if ((size_t)match[i] >= graph->n_regional)
            return NULL;
    return tl_match_is_complete(ctx, match, grid->count, graph->points.count) ? match : NULL;
}

/* Versions of Anemoi, and its rounding, differ on global points at the region's border. This cutout settles
 * those as the graph has them. */
static const bool *cutout_like(tl_ctx *ctx, const tl_dataset *global, const tl_part *region, const bool *ours,
                               const tl_graph *graph, double min_distance_km)
{
    tl_nodes points = tl_nodes_from_degrees(ctx, global->latitudes, global->longitudes, global->n_points);
    tl_nodes outer = slice(graph->points, graph->n_regional, graph->points.count - graph->n_regional);
    const int32_t *match = tl_match_nodes(ctx, &points, &outer);
    const tl_tree *tree = tl_tree_new(ctx, region->places, region->count);
    double border = min_distance_km / TL_EARTH_KM + 2 * tl_spacing(ctx, region);
    bool *keep = TL_NEW(ctx, bool, global->n_points);
    tl_neighbour nearest;
    for (size_t i = 0; i < points.count; i++)
        keep[i] = match[i] >= 0 || (ours[i] && tl_nearest(tree, global->places[i], 1, border, &nearest) == 0);
    return keep;
}

static bool has_points(tl_ctx *ctx, const tl_dataset *dataset, tl_nodes points)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_nodes all = tl_nodes_from_degrees(ctx, dataset->latitudes, dataset->longitudes, dataset->n_points);
    const int32_t *match = tl_match_nodes(ctx, &points, &all);
    bool has = tl_ok(ctx) && all.count > points.count;
    for (size_t i = 0; has && i < points.count; i++)
        has = match[i] >= 0;
    tl_scope_close(ctx, scope);
    return has;
}

static void refuse_uncut(tl_ctx *ctx, const tl_dataset *dataset, const char *operation, tl_nodes points)
{
    tl_check(ctx, !has_points(ctx, dataset, points),
             "the checkpoint was trained on %zu of the %zu points of %s, chosen by the %s of its dataloader, "
             "which tlkit does not apply; give a dataset that has only those points",
             points.count, dataset->n_points, dataset->path, operation);
}

/* For a grid that is not the known graph's. If it is the data from which Anemoi cut the graph's points, a new
 * graph would silently undo that cut. Other regions are a transfer like any other. */
static void check_cuts(tl_ctx *ctx, const tl_grid *grid, const tl_graph *known, bool same_cutout)
{
    const tl_part *region = &grid->parts[TL_REGION];
    tl_nodes inner = slice(known->points, 0, known->n_regional),
             outer = slice(known->points, inner.count, known->points.count - inner.count);
    if (known->region_cut_by && inner.count > 0 && region->dataset && region->count != inner.count)
        refuse_uncut(ctx, region->dataset, known->region_cut_by, inner);
    if (!known->globe_cut_by || !tl_ok(ctx))
        return;

    tl_nodes points = tl_nodes_from_degrees(ctx, grid->latitudes, grid->longitudes, region->count);
    bool same_region =
        inner.count == region->count && same_cutout && inner.count > 0 &&
        tl_match_is_complete(ctx, tl_match_nodes(ctx, &points, &inner), points.count, inner.count);
    if (inner.count == 0 || same_region)
        refuse_uncut(ctx, grid->parts[TL_GLOBE].dataset, known->globe_cut_by, outer);
}

static tl_points cut_out(tl_ctx *ctx, tl_domain_recipe *domain, const tl_dataset *global,
                         const tl_dataset *regional, const tl_graph *known, bool same_cutout)
{
    tl_part region = regional ? tl_thin(ctx, regional, domain->thinning) : (tl_part){0};
    const bool *keep = regional ? tl_cutout(ctx, global, &region, &domain->min_distance_km) : NULL;
    tl_points own = {.grid = tl_grid_new(ctx, global, keep, region)}, other;
    own.match = known ? pair_off(ctx, own.grid, known) : NULL;
    if (own.match || !keep || !tl_ok(ctx) || !known || !same_cutout || region.count != known->n_regional)
        return own;
    other.grid = tl_grid_new(ctx, global,
                             cutout_like(ctx, global, &region, keep, known, domain->min_distance_km), region);
    other.match = pair_off(ctx, other.grid, known);
    return other.match ? other : own;
}

tl_points tl_points_new(tl_ctx *ctx, tl_domain_recipe *domain, const tl_dataset *global,
                        const tl_dataset *regional, const tl_graph *known, bool same_cutout)
{
    tl_points points = cut_out(ctx, domain, global, regional, known, same_cutout);
    if (tl_ok(ctx) && known && !points.match)
        check_cuts(ctx, points.grid, known, same_cutout);
    return points;
}

void tl_check_coverage(tl_ctx *ctx, const tl_dataset *global)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_tree *tree = tl_tree_new(ctx, global->places, global->n_points);
    double reach = fmax(0.2, 2 * sqrt(4 * M_PI / (double)global->n_points));
    tl_neighbour nearest;
    for (int latitude = -75; latitude <= 75; latitude += 30)
        for (int longitude = 0; longitude < 360; longitude += 30)
            tl_check(ctx,
                     tl_nearest(tree, tl_unit(TL_RADIANS(latitude), TL_RADIANS(longitude)), 1, reach,
                                &nearest) > 0,
                     "global: %s has no point near latitude %d, longitude %d; give a dataset that covers the "
                     "globe, and a region as domains.NAME.dataset",
                     global->path, latitude, longitude);
    tl_scope_close(ctx, scope);
}
