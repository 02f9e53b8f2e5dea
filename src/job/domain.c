#include "job/domain.h"

#include "base/text.h"
#include "graph/statistics.h"
#include "graph/window_mesh.h"
#include "job/datasets.h"
#include "job/model_config.h"
#include "job/points.h"

#include <stdlib.h>
#include <strings.h>

typedef struct {
    tl_recipe *recipe;
    const json_t *settings;
    const tl_checkpoint *base, *saved; /* the second is graph.file; either may be NULL */
    const tl_dataset *global;
    bool own_graph, transformer;
} request;

static bool is_given(tl_ctx *ctx, const request *r, const tl_domain_recipe *domain, const char *key)
{
    const json_t *value = json_object_get(
        r->settings, domain ? tl_format(ctx, "domains.%s.%s", domain->name ? domain->name : "", key) : key);
    return value && !json_is_null(value) && !(tl_json_has(value, "auto") && strstr(key, "level"));
}

/* Reads graph.mesh. */
static tl_graph_settings choose_mesh(tl_ctx *ctx, const request *r, const tl_domain_recipe *domain)
{
    const char *mesh = r->recipe->graph.mesh;
    tl_graph_settings settings = {.base_mesh = strcasecmp(mesh, "base") == 0, .transformer = r->transformer};
    if (r->transformer && tl_octahedral_size(mesh) > 0)
        settings.octahedral = tl_octahedral_size(mesh);
    else if (settings.base_mesh ? !r->base : strcasecmp(mesh, "icosahedron") != 0)
        tl_fail_usage(ctx,
                      "graph.mesh is '%s'; give icosahedron, base (with a checkpoint), or o1 to o%d (for a "
                      "transformer)",
                      mesh, TL_MAX_OCTAHEDRAL);
    bool leveled = is_given(ctx, r, NULL, "graph.mesh_level") ||
                   (!r->transformer && is_given(ctx, r, domain, "mesh_level"));
    if ((settings.base_mesh || settings.octahedral) && leveled)
        tl_fail_usage(
            ctx, "graph.mesh is '%s', which has no mesh_level; leave that out, or set graph.mesh=icosahedron",
            mesh);
    return settings;
}

static tl_graph_settings choose_settings(tl_ctx *ctx, const request *r, tl_domain_recipe *domain,
                                         const tl_cutout *grid)
{
    tl_recipe *recipe = r->recipe;
    tl_graph_settings settings = choose_mesh(ctx, r, domain);
    bool icosahedral = !settings.base_mesh && !settings.octahedral;
    if (icosahedral && recipe->graph.mesh_level < 0)
        recipe->graph.mesh_level = tl_global_level_for(r->global->n_points);
    if (icosahedral && recipe->graph.lowest_level < 0)
        recipe->graph.lowest_level = TL_MIN(1, recipe->graph.mesh_level);
    if (!icosahedral)
        recipe->graph.mesh_level = recipe->graph.lowest_level = -1;
    int global = TL_MAX(recipe->graph.mesh_level, 0), regional = global;
    if (domain->name) {
        double spacing = tl_spacing(ctx, &grid->parts[TL_REGION]);
        /* More nodes would narrow a transformer's window all around the globe, so it is refined only on
         * request. */
        if (domain->mesh_level < 0 && icosahedral && !r->transformer)
            domain->mesh_level = TL_MAX(tl_regional_level_for(spacing), global);
        if (isnan(domain->margin_km))
            domain->margin_km = fmax(11, ceil(1.2 * spacing * TL_EARTH_KM));
        regional = domain->mesh_level < 0 ? global : domain->mesh_level;
        if (regional < global)
            tl_fail_usage(ctx, "domains.%s.mesh_level (%d) is below graph.mesh_level (%d); raise it",
                          domain->name, regional, global);
    }
    if (recipe->graph.lowest_level > global)
        tl_fail_usage(ctx, "graph.lowest_level (%d) is above graph.mesh_level (%d); lower it",
                      recipe->graph.lowest_level, global);
    settings.levels = (tl_levels){TL_MAX(recipe->graph.lowest_level, 0), global, regional};
    settings.margin_km = domain->name ? domain->margin_km : 0;
    settings.loss_share = domain->loss_share;
    settings.encoder_neighbours = recipe->graph.encoder_neighbours;
    settings.decoder_neighbours = recipe->graph.decoder_neighbours;
    settings.encoder_cutoff = recipe->graph.encoder_cutoff;
    return settings;
}

/* Raises a level that came from the base if it is too coarse for the part's data, so that the encoder sees
 * less of that than it saw of the base's. `suited` is the level that the data would get from scratch. */
static bool refine_level(tl_ctx *ctx, int *level, int suited, int part, const tl_graph *graph,
                         const tl_graph *like)
{
    double unfed = tl_unfed_share(ctx, graph, part);
    if (*level < 0 || *level >= suited || unfed < tl_unfed_share(ctx, like, part) + 0.1)
        return false;
    tl_note(ctx,
            "mesh        level %d in place of %d over the %s, where %.0f%% of the points would feed no node",
            *level + 1, *level, part == TL_REGION ? "region" : "globe", 100 * unfed);
    ++*level;
    return true;
}

/* True if it has raised a level that no setting gives. The first domain settles the globe's. */
static bool refine_mesh(tl_ctx *ctx, const request *r, tl_domain_recipe *domain, const tl_cutout *grid,
                        const tl_graph *graph, const tl_graph *like)
{
    if (!tl_ok(ctx) || !r->base || r->transformer)
        return false;
    int *global = &r->recipe->graph.mesh_level, suited = tl_global_level_for(r->global->n_points);
    for (size_t d = 0; d < r->recipe->n_domains; d++)
        if (is_given(ctx, r, &r->recipe->domains[d], "mesh_level"))
            suited = TL_MIN(suited, r->recipe->domains[d].mesh_level);
    if (domain == r->recipe->domains && !is_given(ctx, r, NULL, "graph.mesh_level") &&
        refine_level(ctx, global, suited, TL_GLOBE, graph, like)) {
        for (tl_domain_recipe *d = domain; d < domain + r->recipe->n_domains; d++)
            d->mesh_level = d->mesh_level < 0 ? -1 : TL_MAX(d->mesh_level, *global);
        return true;
    }
    return domain->name && !is_given(ctx, r, domain, "mesh_level") &&
           refine_level(ctx, &domain->mesh_level,
                        tl_regional_level_for(tl_spacing(ctx, &grid->parts[TL_REGION])), TL_REGION, graph,
                        like);
}

/* `like` sets the convention of the edge features, and may be NULL. */
static tl_graph *build_graph(tl_ctx *ctx, const request *r, tl_domain_recipe *domain, const tl_cutout *grid,
                             const tl_graph *like)
{
    const char *limit = r->base ? tl_json_string(r->base->description, "cannot_rebuild", NULL) : NULL;
    if (limit)
        tl_fail(ctx,
                "%s: %s; give the data of its own graph and no graph settings, or a graph made by "
                "anemoi-graphs as graph.file",
                r->base->path, limit);
    tl_check_coverage(ctx, r->global);
    tl_nodes points = tl_nodes_from_degrees(ctx, grid->latitudes, grid->longitudes, grid->count);
    for (;;) {
        tl_scope attempt = tl_scope_open(ctx);
        tl_graph_settings settings = choose_settings(ctx, r, domain, grid);
        tl_graph *graph =
            tl_ok(ctx) ? tl_graph_build(ctx, points, grid->parts[TL_REGION].count, &settings, like) : NULL;
        if (!refine_mesh(ctx, r, domain, grid, graph, like)) {
            tl_scope_merge(ctx, attempt);
            return graph;
        }
        tl_scope_close(ctx, attempt);
    }
}

static void refuse_other_points(tl_ctx *ctx, const tl_cutout *grid, const tl_checkpoint *owner,
                                const tl_graph *graph, const char *otherwise)
{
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

/* The recipe describes the graph that is used. Returns the share of the loss that this was made with. */
static double take_graph_settings(tl_ctx *ctx, tl_recipe *recipe, tl_domain_recipe *domain,
                                  const json_t *stored)
{
    json_t *settings = tl_json_own(ctx, json_object());
    if (domain->name)
        json_object_set_new(settings, tl_format(ctx, "domains.%s.dataset", domain->name),
                            json_string(domain->dataset));
    const tl_recipe *made = tl_recipe_new(ctx, settings, stored, TL_OF_MODEL);
    if (!made)
        return NAN;
    const char *file = recipe->graph.file;
    recipe->graph = made->graph;
    recipe->graph.file = file;
    domain->mesh_level = made->domains->mesh_level;
    if (!isnan(made->domains->margin_km))
        domain->margin_km = made->domains->margin_km;
    return made->domains->loss_share;
}

size_t tl_nearest_graph(const tl_checkpoint *file, const char *domain, const tl_vec *place)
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
        best = distance < least ? g : best;
        least = fmin(distance, least);
    }
    return best;
}

/* A base's thinning suits the base's region, and says nothing about another. */
static void reconsider_thinning(tl_ctx *ctx, const request *r, tl_domain_recipe *domain,
                                const tl_dataset *regional, const tl_graph *known)
{
    size_t stride = (size_t)domain->thinning;
    if (stride > 1 && !is_given(ctx, r, domain, "thinning") &&
        (regional->rows + stride - 1) / stride * ((regional->columns + stride - 1) / stride) !=
            known->n_regional) {
        tl_note(ctx, "thinning    1, since %s is not the region that the checkpoint thinned by %zu",
                regional->path, stride);
        domain->thinning = 1;
    }
}

/* The first setting that the known graph does not have, or NULL. Refuses it where no other graph may be
 * built. */
static const char *find_change(tl_ctx *ctx, const request *r, const tl_domain_recipe *domain,
                               const json_t *stored)
{
    json_t *settings = tl_settings_of_domain(ctx, r->settings, domain->name);
    /* A graph of Anemoi's does not record these, so they cannot be compared. */
    if (r->saved && !r->saved->file) {
        json_object_del(settings, "graph.encoder_cutoff");
        json_object_del(settings, tl_format(ctx, "domains.%s.margin_km", domain->name ? domain->name : ""));
    }
    const char *change = tl_recipe_change(ctx, settings, stored, TL_SHAPES_GRAPH, domain->name),
               *file = r->recipe->graph.file;
    if (r->own_graph && !change && file && !tl_json_has(json_object_get(stored, "graph.file"), file))
        change = "graph.file";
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

/* `first` is the graph of the first domain, or NULL. */
static tl_layout lay_out(tl_ctx *ctx, const request *r, tl_domain_recipe *domain, const tl_graph *first)
{
    const tl_dataset *regional = domain->name ? tl_open_regional(ctx, domain) : NULL;
    if (!tl_ok(ctx))
        return (tl_layout){0};
    const tl_vec *middle = regional ? &regional->places[regional->n_points / 2] : NULL;
    const tl_checkpoint *owner = r->saved ? r->saved : r->base;
    const tl_graph *known = owner ? &owner->graphs[tl_nearest_graph(owner, domain->name, middle)] : NULL;
    bool required = r->saved || r->own_graph;
    if (regional && known)
        reconsider_thinning(ctx, r, domain, regional, known);
    tl_points points = tl_points_new(ctx, domain, r->global, regional, known,
                                     required || !is_given(ctx, r, domain, "min_distance_km"));
    tl_layout layout = {points.grid, .origin = r->base ? tl_nearest_graph(r->base, domain->name, middle) : 0};
    const tl_graph *like = r->base ? &r->base->graphs[layout.origin] : first;
    if (tl_ok(ctx) && known && !points.match && required)
        refuse_other_points(ctx, layout.grid, owner, known,
                            r->saved ? "leave out graph.file"
                                     : "first remap the model with tl-warmstart and train.steps=0");
    const json_t *stored =
        known ? tl_settings_of_domain(ctx, tl_json_at(owner->description, "recipe"), known->domain) : NULL;
    bool fits = tl_ok(ctx) && known && points.match && !find_change(ctx, r, domain, stored);
    if (!tl_ok(ctx))
        return layout;
    if (!fits) {
        layout.graph = build_graph(ctx, r, domain, layout.grid, like);
        return layout;
    }
    layout.graph = tl_graph_reorder(ctx, known, points.match);
    layout.reused = !r->saved;
    layout.cannot_rebuild = tl_json_string(owner->description, "cannot_rebuild", NULL);
    double share = take_graph_settings(ctx, r->recipe, domain, stored);
    if (r->saved)
        adopt_saved(ctx, r, layout.graph, like);
    if (r->saved && r->saved->file && !is_given(ctx, r, domain, "loss_share"))
        domain->loss_share = share;
    if (!r->own_graph && (share != domain->loss_share || (r->saved && !r->saved->file)))
        tl_graph_share_loss(ctx, layout.graph, domain->loss_share);
    return layout;
}

tl_layout *tl_layouts_new(tl_ctx *ctx, tl_recipe *recipe, const json_t *settings, const tl_checkpoint *base,
                          bool own_graph)
{
    if (!recipe->global)
        tl_fail_usage(ctx, "global is not set; give the global dataset as global=PATH");
    request r = {recipe, settings, base, .own_graph = own_graph,
                 .transformer = base ? base->graphs->edges[TL_PROCESSOR].count == 0
                                     : !tl_model_config_processor(ctx, recipe)->has_edges};
    r.saved = tl_ok(ctx) && recipe->graph.file && !own_graph ? tl_checkpoint_open_any(ctx, recipe->graph.file)
                                                             : NULL;
    r.global = tl_open_global(ctx, recipe);
    tl_layout *layouts = TL_NEW(ctx, tl_layout, recipe->n_domains);
    tl_graph *graphs = TL_NEW(ctx, tl_graph, recipe->n_domains);
    for (size_t d = 0; r.global && d < recipe->n_domains; d++) {
        layouts[d] = lay_out(ctx, &r, &recipe->domains[d], d > 0 ? graphs : NULL);
        if (!tl_ok(ctx) || !layouts[d].graph)
            return NULL;
        graphs[d] = *layouts[d].graph;
        graphs[d].domain = recipe->n_domains > 1 ? recipe->domains[d].name : NULL;
        layouts[d].graph = &graphs[d];
    }
    return r.global ? layouts : NULL;
}

void tl_layout_note(tl_ctx *ctx, const tl_recipe *recipe, const tl_domain_recipe *domain,
                    const tl_layout *layout)
{
    const tl_graph *graph = layout->graph;
    tl_note(ctx, "points      %zu, %s", graph->points.count,
            domain->name
                ? tl_format(ctx, "%zu of them in %s at thinning %d, with %.3g%% of the loss",
                            graph->n_regional, domain->name, domain->thinning, 100 * domain->loss_share)
                : "global, with no region");
    const char *levels = recipe->graph.mesh_level < 0
                             ? tl_format(ctx, " (%s)", recipe->graph.mesh)
                             : tl_format(ctx, " of level %d", recipe->graph.mesh_level);
    tl_note(ctx, "graph       %s: %zu mesh nodes%s%s; %zu, %zu and %zu edges",
            layout->reused       ? "the checkpoint's own"
            : recipe->graph.file ? recipe->graph.file
                                 : "new",
            graph->mesh.count, levels,
            domain->mesh_level < 0 ? "" : tl_format(ctx, ", level %d in the region", domain->mesh_level),
            graph->edges[TL_ENCODER].count, graph->edges[TL_PROCESSOR].count, graph->edges[TL_DECODER].count);
    double unfed = tl_unfed_share(ctx, graph, TL_REGION);
    if (unfed > (layout->reused ? 0.5 : 0.2))
        tl_note(ctx,
                "warning     %.0f of the regional points feed no mesh node; tl-graph suggests a mesh level",
                unfed * (double)graph->n_regional);
}
