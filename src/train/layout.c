#include "train/layout.h"

#include "base/text.h"
#include "data/nearest.h"
#include "graph/build.h"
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

/* `known` may be NULL. Sets *match if the grid has its points. */
static const tl_grid *make_grid(tl_ctx *ctx, tl_recipe *recipe, const tl_dataset *global,
                                const tl_dataset *regional, const tl_graph *known, bool same_cutout,
                                const int32_t **match)
{
    tl_part region = regional ? tl_thin(ctx, regional, recipe->domain.thinning) : (tl_part){0};
    const bool *keep = regional ? tl_cutout(ctx, global, &region, &recipe->domain.min_distance_km) : NULL;
    const tl_grid *grid = tl_grid_new(ctx, global, keep, region);
    *match = known ? pair_off(ctx, grid, known) : NULL;
    if (*match || !keep || !tl_ok(ctx) || !known || !same_cutout || region.count != known->n_regional)
        return grid;
    const tl_grid *other = tl_grid_new(
        ctx, global, cutout_like(ctx, global, &region, keep, known, recipe->domain.min_distance_km), region);
    *match = pair_off(ctx, other, known);
    return *match ? other : grid;
}

/* Catches a regional dataset given as the global one. */
static void check_coverage(tl_ctx *ctx, const tl_dataset *global)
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

/* Published models have mesh edges two to three times as long as the spacing of their data. */
static tl_graph_settings choose_settings(tl_ctx *ctx, tl_recipe *recipe, const tl_grid *grid)
{
    if (recipe->graph.mesh_level < 0)
        recipe->graph.mesh_level = TL_MIN(
            tl_mesh_level_for(2.2 * sqrt(4 * M_PI / (double)grid->parts[TL_GLOBE].dataset->n_points)), 9);
    int global = recipe->graph.mesh_level, regional = global;
    if (recipe->graph.lowest_level < 0)
        recipe->graph.lowest_level = TL_MIN(1, global);
    if (recipe->domain.name) {
        double spacing = tl_spacing(ctx, &grid->parts[TL_REGION]);
        if (recipe->domain.mesh_level < 0)
            recipe->domain.mesh_level = TL_MAX(tl_mesh_level_for(2.8 * spacing), global);
        if (isnan(recipe->domain.margin_km))
            recipe->domain.margin_km = fmax(11, ceil(1.2 * spacing * TL_EARTH_KM));
        regional = recipe->domain.mesh_level;
        if (regional < global)
            tl_fail_usage(ctx, "domains.%s.mesh_level (%d) is below graph.mesh_level (%d); raise it",
                          recipe->domain.name, regional, global);
    }
    if (recipe->graph.lowest_level > global)
        tl_fail_usage(ctx, "graph.lowest_level (%d) is above graph.mesh_level (%d); lower it",
                      recipe->graph.lowest_level, global);
    return (tl_graph_settings){{recipe->graph.lowest_level, global, regional},
                               recipe->domain.name ? recipe->domain.margin_km : 0,
                               recipe->domain.loss_share,
                               recipe->graph.encoder_neighbours,
                               recipe->graph.decoder_neighbours,
                               recipe->graph.encoder_cutoff};
}

static tl_graph *build_graph(tl_ctx *ctx, tl_recipe *recipe, const tl_grid *grid, const tl_checkpoint *base)
{
    const char *limit = base ? tl_json_string(base->description, "cannot_rebuild", NULL) : NULL;
    if (limit)
        tl_fail(ctx,
                "%s: %s; give the data of its own graph and no graph settings, or a graph made by "
                "anemoi-graphs as graph.file",
                base->path, limit);
    check_coverage(ctx, grid->parts[TL_GLOBE].dataset);
    tl_graph_settings settings = choose_settings(ctx, recipe, grid);
    tl_nodes points = tl_nodes_from_degrees(ctx, grid->latitudes, grid->longitudes, grid->count);
    return tl_ok(ctx) ? tl_graph_build(ctx, points, grid->parts[TL_REGION].count, &settings,
                                       base ? base->graph : NULL)
                      : NULL;
}

static void refuse_other_points(tl_ctx *ctx, const tl_grid *grid, const tl_checkpoint *owner,
                                const char *otherwise)
{
    const tl_graph *graph = owner->graph;
    bool same_size = graph->points.count == grid->count && graph->n_regional == grid->parts[TL_REGION].count;
    tl_fail(ctx,
            "the graph of %s is not the data's: it has %zu points, %zu of them regional, and the data has "
            "%s; %s, or %s",
            owner->path, graph->points.count, graph->n_regional,
            same_size ? "as many, at other places"
                      : tl_format(ctx, "%zu and %zu", grid->count, grid->parts[TL_REGION].count),
            graph->n_regional > 0 ? "give the global, domains.NAME.dataset and thinning that it was made for"
                                  : "give the global dataset that it was made for",
            otherwise);
}

/* The recipe describes the graph that is used. */
static void take_graph_settings(tl_ctx *ctx, tl_recipe *recipe, const tl_checkpoint *saved)
{
    json_t *settings = tl_json_own(ctx, json_object());
    if (recipe->domain.name)
        json_object_set_new(settings, tl_format(ctx, "domains.%s.dataset", recipe->domain.name),
                            json_string(recipe->domain.dataset));
    const tl_recipe *made =
        tl_recipe_new(ctx, settings, tl_json_at(saved->description, "recipe"), TL_SHAPES_GRAPH);
    if (!made)
        return;
    const char *file = recipe->graph.file;
    recipe->graph = made->graph;
    recipe->graph.file = file;
    recipe->domain.mesh_level = made->domain.mesh_level;
}

static const json_t *domain_setting(tl_ctx *ctx, const tl_recipe *recipe, const json_t *settings,
                                    const char *key)
{
    return recipe->domain.name
               ? json_object_get(settings, tl_format(ctx, "domains.%s.%s", recipe->domain.name, key))
               : NULL;
}

static const tl_grid *open_grid(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings, const tl_graph *known,
                                bool required, const int32_t **match)
{
    if (!recipe->global)
        tl_fail_usage(ctx, "global is not set; give the global dataset as global=PATH");
    const tl_dataset *global = tl_ok(ctx) ? tl_dataset_open(ctx, recipe->global) : NULL;
    const tl_dataset *regional = recipe->domain.name ? tl_dataset_open(ctx, recipe->domain.dataset) : NULL;
    if (!tl_ok(ctx))
        return NULL;
    /* A base's thinning suits the base's region, and says nothing about another. */
    size_t stride = (size_t)recipe->domain.thinning;
    bool inherited = regional && known && stride > 1 && !domain_setting(ctx, recipe, settings, "thinning");
    if (inherited && (regional->rows + stride - 1) / stride * ((regional->columns + stride - 1) / stride) !=
                         known->n_regional) {
        tl_note(ctx, "thinning    1, since %s is not the region that the checkpoint thinned by %zu",
                regional->path, stride);
        recipe->domain.thinning = 1;
    }
    return make_grid(ctx, recipe, global, regional, known,
                     required || !domain_setting(ctx, recipe, settings, "min_distance_km"), match);
}

tl_layout tl_layout_new(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings, const tl_checkpoint *base,
                        bool own_graph)
{
    const tl_checkpoint *saved = tl_ok(ctx) && recipe->graph.file && !own_graph
                                     ? tl_checkpoint_open_any(ctx, recipe->graph.file)
                                     : NULL;
    const tl_checkpoint *owner = saved ? saved : base;
    const int32_t *match = NULL;
    if (!tl_ok(ctx))
        return (tl_layout){0};
    tl_layout layout = {
        .grid = open_grid(ctx, recipe, settings, owner ? owner->graph : NULL, saved || own_graph, &match)};
    const json_t *stored = owner ? tl_json_at(owner->description, "recipe") : NULL;
    const char *change = owner ? tl_recipe_change(ctx, settings, stored, TL_SHAPES_GRAPH) : NULL;
    if (!tl_ok(ctx))
        return layout;
    if (owner && !match && (saved || own_graph))
        refuse_other_points(ctx, layout.grid, owner,
                            saved ? "leave out graph.file"
                                  : "first remap the model with tl-warmstart and train.steps=0");
    if (own_graph && !change && recipe->graph.file &&
        !tl_json_has(json_object_get(stored, "graph.file"), recipe->graph.file))
        change = "graph.file";
    if (own_graph && change)
        tl_fail_usage(ctx,
                      "%s would change the checkpoint's graph; leave it out, or first remap the model with "
                      "tl-warmstart and train.steps=0",
                      change);
    /* A saved graph does not record its margin or cut-off, so these cannot be compared. */
    if (saved && change && !strstr(change, "margin_km") && !strstr(change, "cutoff"))
        tl_fail_usage(ctx, "%s is not what %s was built with; leave out one of them", change, saved->path);
    if (!tl_ok(ctx))
        return layout;
    if (!owner || !match || (change && !saved)) {
        layout.graph = build_graph(ctx, recipe, layout.grid, base);
        return layout;
    }
    layout.graph = tl_graph_reorder(ctx, owner->graph, match);
    layout.reused = !saved;
    layout.cannot_rebuild = tl_json_string(owner->description, "cannot_rebuild", NULL);
    if (saved)
        take_graph_settings(ctx, recipe, saved);
    if (saved && base)
        tl_graph_restyle(ctx, layout.graph, base->graph);
    if (saved || (!own_graph && domain_setting(ctx, recipe, settings, "loss_share")))
        tl_graph_share_loss(ctx, layout.graph, recipe->domain.loss_share);
    return layout;
}
