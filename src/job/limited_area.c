#include "job/limited_area.h"

#include "base/text.h"
#include "graph/match.h"

/* Some points of the part. keep: [point of the part]. */
static tl_part part_of(tl_ctx *ctx, const tl_part *whole, const bool *keep)
{
    tl_part part = {.dataset = whole->dataset,
                    .index = TL_NEW(ctx, int32_t, whole->count),
                    .places = TL_NEW(ctx, tl_vec, whole->count)};
    for (size_t i = 0; i < whole->count; i++) {
        if (keep[i]) {
            part.index[part.count] = whole->index[i];
            part.places[part.count++] = whole->places[i];
        }
    }
    return part;
}

const tl_cutout *tl_limited_area_with_rim(tl_ctx *ctx, const tl_domain_recipe *domain,
                                          const tl_dataset *regional)
{
    tl_part whole = tl_cutout_thin(ctx, regional, domain->thinning);
    size_t rim = (size_t)domain->rim;
    tl_check(
        ctx, whole.rows > 0,
        "%s has no rows and columns, so it has no rim; leave out domains.%s.rim, and give the boundary's "
        "dataset as global",
        regional->path, domain->name);
    if (!tl_require(ctx, TL_MIN(whole.rows, whole.columns) >= 2 * rim + 3,
                    "domains.%s.rim (%zu) leaves too little of %zu rows and %zu columns; lower it",
                    domain->name, rim, whole.rows, whole.columns))
        return NULL;

    bool *is_inner = TL_NEW(ctx, bool, whole.count), *is_rim = TL_NEW(ctx, bool, regional->n_points);
    for (size_t i = 0; i < whole.count; i++) {
        size_t row = i / whole.columns, column = i % whole.columns;
        is_inner[i] = row >= rim && row < whole.rows - rim && column >= rim && column < whole.columns - rim;
        is_rim[whole.index[i]] = !is_inner[i];
    }
    tl_part inner = part_of(ctx, &whole, is_inner);
    inner.rows = whole.rows - 2 * rim;
    inner.columns = whole.columns - 2 * rim;
    return tl_cutout_new(ctx, regional, is_rim, inner);
}

/* Returns [candidate]: true for those at the graph's points from `first` to end - 1. NULL if one of those
 * points has no candidate. */
static const bool *find_points(tl_ctx *ctx, tl_nodes candidates, const tl_graph *graph, size_t first,
                               size_t end)
{
    tl_nodes wanted = {.count = end - first,
                       .radians = graph->points.radians + 2 * first,
                       .places = graph->points.places + first};
    const int32_t *match = tl_match_nodes(ctx, &wanted, &candidates);
    bool *found = TL_NEW(ctx, bool, candidates.count);
    for (size_t i = 0; i < wanted.count; i++) {
        if (match[i] < 0)
            return NULL;
        found[match[i]] = true;
    }
    return found;
}

tl_points tl_limited_area_points(tl_ctx *ctx, const tl_cutout *grid, const tl_graph *graph,
                                 bool fewer_regional)
{
    tl_points unchanged = {.grid = grid};
    if (!tl_ok(ctx))
        return unchanged;

    tl_part region = grid->parts[TL_REGION];
    if (fewer_regional && graph->n_regional > 0 && graph->n_regional < region.count) {
        tl_nodes all = tl_nodes_from_degrees(ctx, grid->latitudes, grid->longitudes, region.count);
        const bool *keep = find_points(ctx, all, graph, 0, graph->n_regional);
        if (keep)
            region = part_of(ctx, &region, keep);
    }
    if (region.count != graph->n_regional)
        return unchanged;

    const tl_dataset *outer = grid->parts[TL_GLOBE].dataset;
    tl_nodes all = tl_nodes_from_degrees(ctx, outer->latitudes, outer->longitudes, outer->n_points);
    const bool *keep = find_points(ctx, all, graph, graph->n_regional, graph->points.count);
    if (!keep)
        return unchanged;
    tl_points points = {.grid = tl_cutout_new(ctx, outer, keep, region)};
    points.match = tl_points_pair_off(ctx, points.grid, graph);
    return points.match ? points : unchanged;
}

const tl_cutout *tl_limited_area_mark(tl_ctx *ctx, const tl_cutout *grid, const tl_graph *graph)
{
    if (!graph->output_mask || !tl_require(ctx, grid->count == graph->points.count,
                                           "the limited area's points cannot be told apart"))
        return grid;
    tl_cutout *marked = TL_NEW(ctx, tl_cutout, 1);
    *marked = *grid;
    marked->output_mask = graph->output_mask;
    marked->lacks_globe = !tl_points_cover_globe(ctx, grid->parts[TL_GLOBE].dataset);
    return marked;
}

static bool is_given(const json_t *settings, const char *key)
{
    const json_t *value = json_object_get(settings, key);
    return value && !json_is_null(value);
}

static void settle_domain(tl_ctx *ctx, const tl_recipe *recipe, tl_domain_recipe *domain,
                          const json_t *settings, bool base_is_limited)
{
    bool is_limited = recipe->graph.limited_area || recipe->graph.file;
    const char *rim = tl_format(ctx, "domains.%s.rim", domain->name);
    if (!is_limited && domain->rim > 0 && is_given(settings, rim))
        tl_fail_usage(ctx, "%s is for a limited area; set graph.limited_area=true, or leave it out", rim);
    if (!is_given(settings, rim) && (!is_limited || is_given(settings, "global")))
        domain->rim = 0;

    const char *farthest = tl_format(ctx, "domains.%s.max_distance_km", domain->name);
    if (base_is_limited && !is_limited && !is_given(settings, farthest))
        domain->max_distance_km = 0;
}

bool tl_limited_area_settle(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings, bool base_is_limited,
                            bool own_graph)
{
    bool needs_global = false;
    for (tl_domain_recipe *domain = recipe->domains; domain < recipe->domains + recipe->n_domains; domain++) {
        if (domain->name && !own_graph)
            settle_domain(ctx, recipe, domain, settings, base_is_limited);
        needs_global |= !domain->name || domain->rim == 0;
    }
    return needs_global;
}
