#include "job/layout.h"

#include "base/text.h"
#include "graph/build.h"
#include "graph/statistics.h"

#include "graph/limited.h"
#include "job/conventions.h"
#include "job/datasets.h"
#include "job/from_config.h"
#include "job/limited_area.h"
#include "job/model_config.h"
#include "job/new_graph.h"
#include "job/points.h"

typedef struct {
    tl_recipe *recipe;
    const json_t *settings;
    const tl_checkpoint *base, *saved; /* the second is graph.file; either may be NULL */
    const tl_dataset *global;
    tl_before_building before_building;
    bool own_graph;   /* only the base's graph may be used */
    bool transformer; /* the processor attends in a window, and has no edges */
} request;

static const char *key_of(tl_ctx *ctx, const tl_domain_recipe *domain, const char *setting)
{
    return tl_format(ctx, "domains.%s.%s", domain->name ? domain->name : "", setting);
}

/* Whether the user's own settings have this one of the domain's. */
static bool is_given(tl_ctx *ctx, const request *r, const tl_domain_recipe *domain, const char *setting)
{
    const json_t *value = json_object_get(r->settings, key_of(ctx, domain, setting));
    return value && !json_is_null(value);
}

/* `like` sets the convention of the edge features, and may be NULL. */
static tl_graph *build_graph(tl_ctx *ctx, const request *r, tl_domain_recipe *domain, const tl_cutout *grid,
                             const tl_graph *like)
{
    tl_from_config_check_graph(ctx, r->settings, NULL);
    const char *limit = r->base ? tl_json_string(r->base->description, "cannot_rebuild", NULL) : NULL;
    if (limit)
        tl_fail(ctx,
                "%s: %s; give the data of its own graph and no graph settings, or a graph made by "
                "anemoi-graphs as graph.file",
                r->base->path, limit);
    if (!r->recipe->graph.limited_area)
        tl_points_check_global(ctx, r->global);
    if (r->before_building.check)
        r->before_building.check(ctx, grid, r->before_building.payload);
    if (!tl_ok(ctx))
        return NULL;

    const tl_model_config *base_config = r->base ? r->base->config : NULL;
    tl_new_graph_request wanted = {.recipe = r->recipe,
                                   .settings = r->settings,
                                   .domain = domain,
                                   .grid = grid,
                                   .like = like,
                                   .has_base = r->base != NULL,
                                   .transformer = r->transformer,
                                   .gnn_mappers = base_config && base_config->blocks[TL_ENCODER].kind->is_gnn,
                                   .gnn_processor =
                                       base_config && base_config->blocks[TL_PROCESSOR].kind->is_gnn};
    return tl_new_graph(ctx, &wanted);
}

static void refuse_other_points(tl_ctx *ctx, const tl_cutout *grid, const tl_checkpoint *owner,
                                const tl_graph *graph, const char *otherwise)
{
    size_t regional = grid->parts[TL_REGION].count;
    const char *found = tl_format(ctx, "%zu and %zu", grid->count, regional);
    if (graph->points.count == grid->count && graph->n_regional == regional)
        found = "as many, at other places";
    const char *wanted =
        graph->n_regional > 0 ? "the global, domains.NAME.dataset and thinning" : "the global dataset";

    tl_fail(ctx,
            "the graph of %s is not the data's: it has %zu points, %zu of them regional, and the data has "
            "%s; give %s that it was made for, or %s",
            owner->path, graph->points.count, graph->n_regional, found, wanted, otherwise);
}

/* The `stored` settings of a graph as a recipe, whose domain has this one's name. NULL after an error. */
static const tl_recipe *recipe_of_graph(tl_ctx *ctx, const tl_domain_recipe *domain, const json_t *stored)
{
    json_t *settings = tl_json_own(ctx, json_object());
    if (domain->name)
        json_object_set_new(settings, key_of(ctx, domain, "dataset"), json_string(domain->dataset));
    return tl_recipe_new(ctx, settings, stored, TL_OF_MODEL);
}

/* Makes the recipe describe a known graph, from the `stored` settings that it was made with. Returns the
 * region's share of the loss in that graph. */
static double take_graph_settings(tl_ctx *ctx, tl_recipe *recipe, tl_domain_recipe *domain,
                                  const json_t *stored)
{
    const tl_recipe *made = recipe_of_graph(ctx, domain, stored);
    if (!made)
        return NAN;

    const char *file = recipe->graph.file, *transfer = recipe->graph.transfer;
    recipe->graph = made->graph;
    recipe->graph.transfer = transfer;
    recipe->graph.file = file;
    domain->mesh_level = made->domains->mesh_level;
    domain->boundary_km = made->domains->boundary_km;
    if (!isnan(made->domains->margin_km))
        domain->margin_km = made->domains->margin_km;
    return made->domains->loss_share;
}

size_t tl_layout_nearest_graph(const tl_checkpoint *file, const char *domain, const tl_vec *place)
{
    size_t best = 0;
    double least = INFINITY;
    for (size_t g = 0; file->n_graphs > 1 && g < file->n_graphs; g++) {
        const tl_graph *graph = &file->graphs[g];
        if (domain && tl_equal(domain, graph->domain))
            return g;
        double distance = 0;
        for (size_t i = 0; place && i < graph->n_regional; i++)
            distance += tl_chord(*place, graph->points.places[i]) / (double)graph->n_regional;
        if (distance < least) {
            best = g;
            least = distance;
        }
    }
    return best;
}

/* A base's thinning suits the base's region, and says nothing about another. */
static void reconsider_thinning(tl_ctx *ctx, const request *r, tl_domain_recipe *domain,
                                const tl_dataset *regional, const tl_graph *known)
{
    size_t stride = (size_t)domain->thinning;
    int64_t rims = 2 * (int64_t)domain->rim;
    size_t thinned = (size_t)((tl_divide_up((int64_t)regional->rows, domain->thinning) - rims) *
                              (tl_divide_up((int64_t)regional->columns, domain->thinning) - rims));
    if (stride > 1 && !is_given(ctx, r, domain, "thinning") && thinned != known->n_regional) {
        tl_note(ctx, "thinning    1, since %s is not the region that the checkpoint thinned by %zu",
                regional->path, stride);
        domain->thinning = 1;
    }
}

/* The first setting that the known graph does not have, or NULL. Refuses it where no other graph may be
 * built. */
static const char *find_change(tl_ctx *ctx, const request *r, const tl_domain_recipe *domain,
                               const tl_graph *known, const json_t *stored)
{
    json_t *settings = tl_domain_settings(ctx, r->settings, domain->name);
    /* A graph of Anemoi's does not record these, so they cannot be compared. */
    if (r->saved && !r->saved->file) {
        json_object_del(settings, "graph.encoder_cutoff");
        json_object_del(settings, key_of(ctx, domain, "margin_km"));
        json_object_del(settings, "graph.boundary_cutoff");
        json_object_del(settings, key_of(ctx, domain, "boundary_km"));
    }

    const char *change = tl_recipe_change(ctx, settings, stored, TL_SHAPES_GRAPH, domain->name);
    const char *file = r->recipe->graph.file;
    if (r->own_graph && !change && file && !tl_json_has(json_object_get(stored, "graph.file"), file))
        change = "graph.file";

    /* Where no other graph may be built, only graph.transfer itself contradicts kept edges. */
    const char *plain_key = known->keeps_edges ? tl_new_graph_plain_key(r->recipe, r->settings) : NULL;
    if (!change && plain_key && (tl_equal(plain_key, "graph.transfer") || !(r->own_graph || r->saved)))
        change = plain_key;

    if (r->own_graph && change)
        tl_fail_usage(ctx,
                      "%s would change the checkpoint's graph; leave it out, or first remap the model with "
                      "tl-warmstart and train.steps=0",
                      change);
    if (r->saved && change)
        tl_fail_usage(ctx, "%s is not what %s was built with; leave out one of them", change, r->saved->path);
    return change;
}

static void adopt_saved(tl_ctx *ctx, const request *r, tl_graph *graph, const tl_graph *like)
{
    if (r->transformer)
        graph->edges[TL_PROCESSOR] = (tl_edges){0};
    tl_check(ctx, r->transformer || graph->edges[TL_PROCESSOR].count > 0,
             "%s has no edges within its mesh, which this model needs; leave out graph.file", r->saved->path);
    if (like)
        tl_graph_restyle(ctx, graph, like);
}

/* The settings that the owner's graph was made with. */
static const json_t *settings_of_graph(tl_ctx *ctx, const tl_checkpoint *owner, const tl_graph *graph)
{
    return tl_domain_settings(ctx, tl_json_at(owner->description, "recipe"), graph->domain);
}

/* Whether the known graph, which is the saved one or else the base's, has the points and the settings that
 * are asked for. Fails if it does not, and no other graph may be built. */
static bool known_graph_fits(tl_ctx *ctx, const request *r, const tl_domain_recipe *domain,
                             const tl_graph *known, tl_points points)
{
    const tl_checkpoint *owner = r->saved ? r->saved : r->base;
    if (!tl_ok(ctx))
        return false;
    if (points.match)
        return !find_change(ctx, r, domain, known, settings_of_graph(ctx, owner, known));

    if (r->saved)
        refuse_other_points(ctx, points.grid, owner, known, "leave out graph.file");
    else if (r->own_graph)
        refuse_other_points(ctx, points.grid, owner, known,
                            "first remap the model with tl-warmstart and train.steps=0");
    return false;
}

/* Makes the recipe describe the known graph that the layout has taken, and weighs its points as the recipe
 * asks. */
static void adopt_settings(tl_ctx *ctx, const request *r, tl_domain_recipe *domain, const json_t *stored,
                           tl_graph *graph)
{
    double stored_share = take_graph_settings(ctx, r->recipe, domain, stored);
    bool saved_by_tlkit = r->saved && r->saved->file, saved_by_anemoi = r->saved && !r->saved->file;
    if (saved_by_tlkit && !is_given(ctx, r, domain, "loss_share"))
        domain->loss_share = stored_share;
    if (!r->own_graph && (stored_share != domain->loss_share || saved_by_anemoi))
        tl_graph_share_loss(ctx, graph, domain->loss_share);
}

static bool is_same_distance(double km, double stored_km)
{
    return isnan(km) || isnan(stored_km) || km == stored_km;
}

/* The points of a known limited-area graph, unless the settings cut out others. */
static tl_points limited_points(tl_ctx *ctx, const request *r, const tl_domain_recipe *domain,
                                const tl_cutout *grid, const tl_graph *known)
{
    const tl_checkpoint *owner = r->saved ? r->saved : r->base;
    bool must_fit = r->saved || r->own_graph;
    const tl_recipe *made = recipe_of_graph(ctx, domain, settings_of_graph(ctx, owner, known));
    bool same_cutout = made && is_same_distance(domain->min_distance_km, made->domains->min_distance_km) &&
                       is_same_distance(domain->max_distance_km, made->domains->max_distance_km);
    if (domain->name && !must_fit && !same_cutout)
        return (tl_points){.grid = grid};

    bool same_region = !is_given(ctx, r, domain, "thinning") && !is_given(ctx, r, domain, "rim");
    return tl_limited_area_points(ctx, grid, known,
                                  must_fit || (same_region && !tl_limited_is_region(known)));
}

/* Whether the user asks for another min_distance_km than the base's graph was cut out with. */
static bool changes_distance(tl_ctx *ctx, const request *r, const tl_domain_recipe *domain,
                             const tl_graph *known)
{
    if (!known || !is_given(ctx, r, domain, "min_distance_km"))
        return false;
    const json_t *stored = settings_of_graph(ctx, r->base, known);
    const char *name = json_string_value(json_array_get(tl_domain_names(ctx, stored), 0));
    const json_t *before =
        json_object_get(stored, tl_format(ctx, "domains.%s.min_distance_km", name ? name : ""));
    return json_is_number(before) ? json_number_value(before) != domain->min_distance_km
                                  : !isnan(domain->min_distance_km);
}

/* All points that the settings give to the domain, and their match with any known graph that has all. */
static tl_points all_points(tl_ctx *ctx, const request *r, tl_domain_recipe *domain,
                            const tl_dataset *regional, const tl_graph *known)
{
    if (regional && domain->rim > 0)
        return (tl_points){.grid = tl_limited_area_with_rim(ctx, domain, regional)};
    bool same_cutout = r->saved || r->own_graph || !changes_distance(ctx, r, domain, known);
    return tl_points_new(ctx, domain, r->global, regional, known && !known->output_mask ? known : NULL,
                         same_cutout);
}

static const tl_graph *without_region(tl_ctx *ctx, const tl_graph *graph)
{
    tl_graph *copy = TL_NEW(ctx, tl_graph, 1);
    *copy = *graph;
    copy->n_regional = 0;
    return copy;
}

/* Anemoi pairs points by their order, even if the graph is of a cutout and the data is not. */
static void warn_of_order(tl_ctx *ctx, tl_points points)
{
    size_t i = 0;
    while (i < points.grid->count && (size_t)points.match[i] == i)
        i++;
    if (i < points.grid->count)
        tl_note(
            ctx,
            "warning     the graph has its points in another order than %s. tlkit pairs them by place; if "
            "Anemoi read the data in this order, its numbers differ",
            points.grid->parts[TL_GLOBE].dataset->path);
}

/* `first` is the graph of the first domain, or NULL. */
static tl_layout lay_out(tl_ctx *ctx, const request *r, tl_domain_recipe *domain, const tl_graph *first)
{
    const tl_dataset *regional = domain->name ? tl_datasets_open_regional(ctx, domain) : NULL;
    if (!tl_ok(ctx))
        return (tl_layout){0};

    /* The graph that the domain may already have. */
    const tl_vec *middle = regional ? &regional->places[regional->n_points / 2] : NULL;
    const tl_checkpoint *owner = r->saved ? r->saved : r->base;
    const tl_graph *known =
        owner ? &owner->graphs[tl_layout_nearest_graph(owner, domain->name, middle)] : NULL;
    if (regional && known)
        reconsider_thinning(ctx, r, domain, regional, known);

    /* One dataset may have all points of a limited area, which then needs no region. */
    bool loses_region = !regional && known && known->output_mask && known->n_regional > 0;
    if (loses_region)
        known = without_region(ctx, known);

    tl_points all = all_points(ctx, r, domain, regional, known), points = all;
    if (known && known->output_mask && tl_ok(ctx))
        points = limited_points(ctx, r, domain, all.grid, known);
    tl_layout layout = {.grid = points.grid,
                        .origin = r->base ? tl_layout_nearest_graph(r->base, domain->name, middle) : 0};
    const tl_graph *like = r->base ? &r->base->graphs[layout.origin] : first;
    bool fits = known && known_graph_fits(ctx, r, domain, known, points);
    if (!tl_ok(ctx))
        return layout;
    if (!fits) {
        layout.grid = all.grid;
        layout.graph = build_graph(ctx, r, domain, all.grid, like);
        if (layout.graph && layout.graph->output_mask)
            layout.grid = tl_limited_area_points(ctx, all.grid, layout.graph, false).grid;
        return layout;
    }

    if (loses_region && !owner->file)
        warn_of_order(ctx, points);
    layout.graph = tl_graph_reorder(ctx, known, points.match);
    layout.reused = !r->saved;
    layout.cannot_rebuild = tl_json_string(owner->description, "cannot_rebuild", NULL);
    if (r->saved)
        adopt_saved(ctx, r, layout.graph, like);
    adopt_settings(ctx, r, domain, settings_of_graph(ctx, owner, known), layout.graph);
    return layout;
}

/* A base's graph that is reused without kept edges leaves the setting open. */
static void settle_transfer(const request *r, const tl_layout *layouts)
{
    tl_recipe *recipe = r->recipe;
    bool is_plain = !layouts->reused && tl_new_graph_plain_key(recipe, r->settings);
    if (r->base && is_plain)
        recipe->graph.transfer = "plain";
    for (size_t d = 0; d < recipe->n_domains; d++)
        if (layouts[d].graph->keeps_edges)
            recipe->graph.transfer = "keep";
}

tl_layout *tl_layouts_new(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings, const tl_checkpoint *base,
                          bool own_graph, tl_before_building before_building)
{
    bool needs_global =
        tl_limited_area_settle(ctx, recipe, settings, base && base->graphs->output_mask, own_graph);
    if (needs_global && !recipe->global)
        tl_fail_usage(ctx, "global is not set; give the global dataset as global=PATH");
    request r = {.recipe = recipe,
                 .settings = settings,
                 .base = base,
                 .before_building = before_building,
                 .own_graph = own_graph};
    if (base)
        r.transformer = base->graphs->edges[TL_PROCESSOR].count == 0;
    else
        r.transformer = !tl_model_config_processor(ctx, recipe)->has_edges;
    if (tl_ok(ctx) && recipe->graph.file && !own_graph)
        r.saved = tl_checkpoint_open_with_graphs(ctx, recipe->graph.file);
    r.global = needs_global ? tl_datasets_open_global(ctx, recipe) : NULL;
    if (!tl_ok(ctx))
        return NULL;

    tl_layout *layouts = TL_NEW(ctx, tl_layout, recipe->n_domains);
    tl_graph *graphs = TL_NEW(ctx, tl_graph, recipe->n_domains);
    for (size_t d = 0; d < recipe->n_domains; d++) {
        layouts[d] = lay_out(ctx, &r, &recipe->domains[d], d > 0 ? graphs : NULL);
        if (!tl_ok(ctx) || !layouts[d].graph)
            return NULL;
        graphs[d] = *layouts[d].graph;

        graphs[d].domain = recipe->n_domains > 1 ? recipe->domains[d].name : NULL;
        layouts[d].graph = &graphs[d];
        layouts[d].grid = tl_limited_area_mark(ctx, layouts[d].grid, &graphs[d]);
        if (!own_graph)
            tl_conventions_apply(ctx, recipe, &recipe->domains[d],
                                 (tl_conventions_target){layouts[d].grid, &graphs[d], layouts[d].reused});
    }
    if (!own_graph) {
        settle_transfer(&r, layouts);
        tl_from_config_check_graph(ctx, settings, layouts->reused ? base : NULL);
    }
    return tl_ok(ctx) ? layouts : NULL;
}

static const char *mesh_text(tl_ctx *ctx, const tl_recipe *recipe, const tl_domain_recipe *domain)
{
    if (recipe->graph.limited_area)
        return domain->mesh_level < 0 ? "over the limited area"
                                      : tl_format(ctx, "of level %d, to %g km around the region",
                                                  domain->mesh_level, domain->boundary_km);

    const char *text = recipe->graph.mesh_level < 0 ? tl_format(ctx, "(%s)", recipe->graph.mesh)
                                                    : tl_format(ctx, "of level %d", recipe->graph.mesh_level);
    return domain->mesh_level < 0 ? text
                                  : tl_format(ctx, "%s, level %d in the region", text, domain->mesh_level);
}

void tl_layout_note(tl_ctx *ctx, const tl_recipe *recipe, const tl_domain_recipe *domain,
                    const tl_layout *layout)
{
    const tl_graph *graph = layout->graph;
    if (graph->output_mask)
        tl_note(ctx, "points      %zu in the limited area%s%s, and %zu in its boundary",
                tl_limited_count(graph), domain->name ? " of " : "", domain->name ? domain->name : "",
                graph->points.count - tl_limited_count(graph));
    else if (domain->name)
        tl_note(ctx, "points      %zu, %zu of them in %s at thinning %d, with %.3g%% of the loss",
                graph->points.count, graph->n_regional, domain->name, domain->thinning,
                100 * domain->loss_share);
    else
        tl_note(ctx, "points      %zu, global, with no region", graph->points.count);

    const char *origin = recipe->graph.file ? recipe->graph.file : "new";
    if (layout->reused)
        origin = "the checkpoint's own";
    tl_note(ctx, "graph       %s: %zu mesh nodes %s; %zu, %zu and %zu edges", origin, graph->mesh.count,
            mesh_text(ctx, recipe, domain), graph->edges[TL_ENCODER].count, graph->edges[TL_PROCESSOR].count,
            graph->edges[TL_DECODER].count);
    if (graph->keeps_edges)
        tl_note(
            ctx,
            "edges       kept at the base's lengths; graph.transfer=plain gives those of Anemoi's builders");
    else if (tl_equal(recipe->graph.transfer, "plain") && !layout->reused && !recipe->graph.file)
        tl_note(ctx, "edges       those of Anemoi's builders, as the recipe asks; graph.transfer=keep keeps "
                     "the base's");

    double unfed = tl_graph_unfed_share(ctx, graph, TL_REGION);
    if (unfed > (layout->reused ? 0.5 : 0.2))
        tl_note(ctx,
                "warning     %.0f of the regional points feed no mesh node; tl-graph suggests a mesh level",
                unfed * (double)graph->n_regional);
}
