#include "job/points.h"

#include "geo/kdtree.h"
#include "graph/match.h"

static tl_nodes slice(tl_nodes nodes, size_t first, size_t count)
{
    return (tl_nodes){.count = count, .radians = nodes.radians + 2 * first, .places = nodes.places + first};
}

const int32_t *tl_points_pair_off(tl_ctx *ctx, const tl_cutout *grid, const tl_graph *graph)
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

    const tl_kdtree *tree = tl_kdtree_new(ctx, region->places, region->count);
    double border = min_distance_km / TL_EARTH_KM + 2 * tl_cutout_spacing(ctx, region);
    bool *keep = TL_NEW(ctx, bool, global->n_points);
    for (size_t i = 0; i < points.count; i++) {
        tl_neighbour nearest;
        bool is_in_graph = match[i] >= 0;
        keep[i] =
            is_in_graph || (ours[i] && tl_kdtree_nearest(tree, global->places[i], 1, border, &nearest) == 0);
    }
    return keep;
}

/* Whether the dataset has all these points, and more. */
static bool has_more_than(tl_ctx *ctx, const tl_dataset *dataset, tl_nodes points)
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

/* A new graph on the data from which Anemoi cut the points would undo that cut. Other data is a transfer. */
static void check_cut(tl_ctx *ctx, const tl_dataset *dataset, const char *operation, tl_nodes points)
{
    if (tl_require(ctx, !has_more_than(ctx, dataset, points),
                   "the checkpoint was trained on %zu of the %zu points of %s, chosen by the %s of its "
                   "dataloader, which tlkit does not apply; give a dataset that has only those points",
                   points.count, dataset->n_points, dataset->path, operation))
        tl_note(ctx, "points      the checkpoint's %s does not apply to %s", operation, dataset->path);
}

static bool has_region_of(tl_ctx *ctx, const tl_cutout *grid, const tl_graph *known)
{
    size_t count = grid->parts[TL_REGION].count;
    if (count == 0 || count != known->n_regional)
        return false;
    tl_nodes ours = tl_nodes_from_degrees(ctx, grid->latitudes, grid->longitudes, count),
             theirs = slice(known->points, 0, count);
    return tl_match_is_complete(ctx, tl_match_nodes(ctx, &ours, &theirs), count, count);
}

/* For a grid that is not the known graph's: refuses it if it differs only because Anemoi has left points out.
 */
static void check_cuts(tl_ctx *ctx, const tl_cutout *grid, const tl_graph *known, bool same_cutout)
{
    if (!known->region_cut_by && !known->globe_cut_by)
        return;
    const tl_dataset *regional = grid->parts[TL_REGION].dataset;
    size_t inner = known->n_regional;
    bool same_region = has_region_of(ctx, grid, known);

    if (known->region_cut_by && inner > 0 && regional && !same_region)
        check_cut(ctx, regional, known->region_cut_by, slice(known->points, 0, inner));
    /* Another cutout keeps other global points in any case. */
    if (known->globe_cut_by && tl_ok(ctx) && (inner == 0 || (same_region && same_cutout)))
        check_cut(ctx, grid->parts[TL_GLOBE].dataset, known->globe_cut_by,
                  slice(known->points, inner, known->points.count - inner));
}

/* keep: [global point] */
static void drop_far_points(tl_ctx *ctx, const tl_dataset *global, const tl_part *region,
                            double max_distance_km, bool *keep)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_kdtree *tree = tl_kdtree_new(ctx, region->places, region->count);
    for (size_t i = 0; i < global->n_points; i++) {
        tl_neighbour nearest;
        keep[i] &= tl_kdtree_nearest(tree, global->places[i], 1, max_distance_km / TL_EARTH_KM, &nearest) > 0;
    }
    tl_scope_close(ctx, scope);
}

static tl_points cut_out(tl_ctx *ctx, tl_domain_recipe *domain, const tl_dataset *global,
                         const tl_dataset *regional, const tl_graph *known, bool same_cutout)
{
    tl_part region = regional ? tl_cutout_thin(ctx, regional, domain->thinning) : (tl_part){0};
    bool *keep = regional ? tl_cutout_mask(ctx, global, &region, &domain->min_distance_km) : NULL;
    if (keep && domain->max_distance_km > 0)
        drop_far_points(ctx, global, &region, domain->max_distance_km, keep);
    tl_points own = {.grid = tl_cutout_new(ctx, global, keep, region)};
    own.match = known ? tl_points_pair_off(ctx, own.grid, known) : NULL;

    bool may_differ_at_border = keep && known && same_cutout && region.count == known->n_regional;
    if (own.match || !may_differ_at_border || !tl_ok(ctx))
        return own;
    const bool *keep_as_known = cutout_like(ctx, global, &region, keep, known, domain->min_distance_km);
    tl_points other = {.grid = tl_cutout_new(ctx, global, keep_as_known, region)};
    other.match = tl_points_pair_off(ctx, other.grid, known);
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

const tl_cutout *tl_points_of_graph(tl_ctx *ctx, const tl_graph *graph)
{
    size_t count = graph->points.count;
    tl_cutout *grid = TL_NEW(ctx, tl_cutout, 1);
    *grid = (tl_cutout){.count = count,
                        .output_mask = graph->output_mask,
                        .latitudes = TL_NEW(ctx, double, count),
                        .longitudes = TL_NEW(ctx, double, count)};
    for (size_t i = 0; i < count; i++) {
        const float *radians = &graph->points.radians[2 * i];
        /* A pole in float32 radians lies slightly beyond 90 degrees. */
        grid->latitudes[i] = fmax(-90, fmin(TL_DEGREES((double)radians[0]), 90));
        grid->longitudes[i] = fmod(fmod(TL_DEGREES((double)radians[1]), 360) + 360, 360);
    }
    return grid;
}

void tl_points_check_global(tl_ctx *ctx, const tl_dataset *global)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_kdtree *tree = tl_kdtree_new(ctx, global->places, global->n_points);
    /* In radii: twice the spacing of as many points spread evenly, and at least about 1300 km. */
    double reach = fmax(0.2, 2 * sqrt(4 * M_PI / (double)global->n_points));

    for (int latitude = -75; latitude <= 75; latitude += 30) {
        for (int longitude = 0; longitude < 360; longitude += 30) {
            tl_vec place = tl_unit(TL_RADIANS(latitude), TL_RADIANS(longitude));
            tl_neighbour nearest;
            tl_check(ctx, tl_kdtree_nearest(tree, place, 1, reach, &nearest) > 0,
                     "global: %s has no point near latitude %d, longitude %d; give a dataset that covers the "
                     "globe, and a region as domains.NAME.dataset",
                     global->path, latitude, longitude);
        }
    }
    tl_scope_close(ctx, scope);
}

bool tl_points_cover_globe(tl_ctx *ctx, const tl_dataset *dataset)
{
    tl_ctx attempt = {0};
    if (tl_ok(ctx))
        tl_points_check_global(&attempt, dataset);
    bool covers = tl_ok(&attempt);
    tl_ctx_close(&attempt);
    return covers;
}
