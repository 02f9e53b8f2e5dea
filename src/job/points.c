#include "job/points.h"

#include "base/text.h"
#include "dataset/definition_cutout.h"
#include "dataset/open.h"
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
    double border = fmax(min_distance_km, 0) / TL_EARTH_KM + 2 * tl_cutout_spacing(ctx, region);
    bool *keep = TL_NEW(ctx, bool, global->n_points);
    for (size_t i = 0; i < points.count; i++) {
        tl_neighbour nearest;
        bool is_in_graph = match[i] >= 0;
        keep[i] =
            is_in_graph || (ours[i] && tl_kdtree_nearest(tree, global->places[i], 1, border, &nearest) == 0);
    }
    return keep;
}

/* Settles the domain's min_distance_km. */
static bool *outside_region(tl_ctx *ctx, const tl_dataset *global, const tl_part *region,
                            tl_domain_recipe *domain)
{
    tl_cutout_rule rule = {.min_distance_km = domain->min_distance_km,
                           .max_distance_km = NAN,
                           .cropping_distance = domain->cutout.cropping_distance,
                           .neighbours = (size_t)domain->cutout.neighbours,
                           .as_anemoi = tl_equal(domain->cutout.rule, "anemoi")};
    bool *keep = tl_cutout_mask_by(ctx, global, region, &rule);
    domain->min_distance_km = rule.min_distance_km;
    return keep;
}

/* Each of several nested regions cuts its own hole, since together they are no grid. */
static bool *outside_regions(tl_ctx *ctx, const tl_dataset *global, const tl_part *region,
                             tl_domain_recipe *domain)
{
    const json_t *nested = tl_ok(ctx) ? tl_cutout_members_of(ctx, region->dataset->definition).members : NULL;
    if (!nested)
        return outside_region(ctx, global, region, domain);

    bool *keep = memset(TL_NEW(ctx, bool, global->n_points), true, global->n_points);
    for (size_t m = json_array_size(nested); tl_ok(ctx) && m-- > 0;) {
        tl_scope scope = tl_scope_open(ctx);
        const tl_dataset *member = tl_dataset_open_definition(ctx, json_array_get(nested, m), (tl_search){0});
        tl_part whole = member ? tl_cutout_thin(ctx, member, 1) : (tl_part){0};
        /* A distance of auto is settled for each region by itself, and stays auto. */
        tl_domain_recipe own = *domain;
        const bool *outside = outside_region(ctx, global, &whole, &own);
        for (size_t i = 0; outside && i < global->n_points; i++)
            keep[i] &= outside[i];
        tl_scope_close(ctx, scope);
    }
    return keep;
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

tl_points tl_points_new(tl_ctx *ctx, tl_domain_recipe *domain, const tl_dataset *global,
                        const tl_dataset *regional, const tl_graph *known, bool same_cutout)
{
    tl_part region = regional ? tl_cutout_thin(ctx, regional, domain->thinning) : (tl_part){0};
    bool *keep = regional ? outside_regions(ctx, global, &region, domain) : NULL;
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

tl_cutout *tl_points_of_graph(tl_ctx *ctx, const tl_graph *graph)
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
    tl_gap gap = {0};
    tl_check(ctx, !tl_cutout_find_gap(ctx, global, &gap),
             "global: %s has no point near latitude %d, longitude %d; give a dataset that covers the "
             "globe, and a region as domains.NAME.dataset",
             global->path, gap.latitude, gap.longitude);
}

bool tl_points_cover_globe(tl_ctx *ctx, const tl_dataset *dataset)
{
    return !tl_ok(ctx) || !tl_cutout_find_gap(ctx, dataset, NULL);
}
