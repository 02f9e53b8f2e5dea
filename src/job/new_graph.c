#include "job/new_graph.h"

#include "base/text.h"
#include "graph/build.h"
#include "graph/keep.h"
#include "graph/statistics.h"
#include "graph/window_mesh.h"

#include <strings.h>
#include <unistd.h>

/* A value of "auto" counts as not given. */
static bool gives_value(const json_t *settings, const char *key)
{
    const json_t *value = json_object_get(settings, key);
    return value && !json_is_null(value) && !tl_json_has(value, "auto");
}

static bool gives_level(const tl_new_graph_request *r, const char *key)
{
    return gives_value(r->settings, key);
}

static bool gives_regional_level(tl_ctx *ctx, const tl_new_graph_request *r, const tl_domain_recipe *domain)
{
    return domain->name && gives_level(r, tl_format(ctx, "domains.%s.mesh_level", domain->name));
}

/* The level that a new model would get for the global dataset. */
static int suited_global_level(const tl_new_graph_request *r)
{
    return tl_mesh_global_level_for(r->grid->parts[TL_GLOBE].dataset->n_points);
}

/* Reads graph.mesh. */
static tl_graph_settings choose_mesh(tl_ctx *ctx, const tl_new_graph_request *r)
{
    const char *mesh = r->recipe->graph.mesh;
    tl_graph_settings settings = {.base_mesh = strcasecmp(mesh, "base") == 0, .transformer = r->transformer};
    if (r->transformer)
        settings.octahedral = TL_MAX(tl_octahedral_size(mesh), 0);

    bool is_icosahedron = strcasecmp(mesh, "icosahedron") == 0;
    if (!is_icosahedron && !settings.octahedral && !(settings.base_mesh && r->has_base))
        tl_fail_usage(ctx,
                      "graph.mesh is '%s'; give icosahedron, base (with a checkpoint), or o1 to o%d (for a "
                      "transformer)",
                      mesh, TL_MAX_OCTAHEDRAL);

    /* A transformer's mesh of any kind may be refined over the region. */
    bool has_level =
        gives_level(r, "graph.mesh_level") || (!r->transformer && gives_regional_level(ctx, r, r->domain));
    if (!is_icosahedron && has_level)
        tl_fail_usage(
            ctx, "graph.mesh is '%s', which has no mesh_level; leave that out, or set graph.mesh=icosahedron",
            mesh);
    return settings;
}

static bool is_given(const tl_new_graph_request *r, const char *key)
{
    return json_object_get(r->settings, key) != NULL;
}

/* The base has the mesh of its file in it. So that file is forgotten once it is gone, or another mesh is
 * asked for. */
static void forget_inherited_file(const tl_new_graph_request *r)
{
    tl_recipe *recipe = r->recipe;
    if (!recipe->graph.mesh_file || is_given(r, "graph.mesh_file"))
        return;
    if (is_given(r, "graph.mesh") ||
        (access(recipe->graph.mesh_file, F_OK) != 0 && !gives_level(r, "graph.mesh_level")))
        recipe->graph.mesh_file = NULL;
}

/* Reads graph.mesh_file. The recipe then calls the mesh "base", which it is to the models that follow. */
static tl_graph_settings choose_mesh_of_file(tl_ctx *ctx, const tl_new_graph_request *r)
{
    tl_recipe *recipe = r->recipe;
    bool is_new = is_given(r, "graph.mesh_file"), has_level = gives_level(r, "graph.mesh_level");
    const tl_mesh_file *file = tl_mesh_file_read(
        ctx, recipe->graph.mesh_file, has_level || !is_new ? recipe->graph.mesh_level : -1, r->grid->count);
    if (!file)
        return (tl_graph_settings){0};

    bool is_icon = file->edges.count > 0;
    if (!is_icon && !r->transformer)
        tl_fail_usage(ctx,
                      "%s has nodes and no edges, which suits only a transformer; give a whole graph from "
                      "anemoi-graphs as graph.file",
                      recipe->graph.mesh_file);
    if (gives_regional_level(ctx, r, r->domain) || (has_level && !is_icon))
        tl_fail_usage(ctx, "the mesh of %s cannot be refined; leave out the mesh_level",
                      recipe->graph.mesh_file);

    /* Unless the recipe asks for other edges, a cell of ICON's feeds the corners of its triangle. */
    if (is_icon && is_new && !is_given(r, "graph.encoder_neighbours") &&
        !is_given(r, "graph.encoder_reversed") && !is_given(r, "graph.encoder_cutoff")) {
        recipe->graph.encoder_reversed = true;
        recipe->graph.encoder_neighbours = TL_CORNERS;
        recipe->graph.encoder_cutoff = 0;
    }
    recipe->graph.mesh = "base";
    recipe->graph.mesh_level = is_icon ? file->level : -1;
    recipe->graph.lowest_level = r->domain->mesh_level = -1;
    return (tl_graph_settings){.mesh_file = file, .transformer = r->transformer};
}

static void settle_global_levels(const tl_new_graph_request *r, bool is_icosahedron)
{
    tl_recipe *recipe = r->recipe;
    if (!is_icosahedron) {
        recipe->graph.mesh_level = recipe->graph.lowest_level = -1;
        return;
    }
    if (recipe->graph.mesh_level < 0)
        recipe->graph.mesh_level = suited_global_level(r);
    if (recipe->graph.lowest_level < 0)
        recipe->graph.lowest_level = TL_MIN(1, recipe->graph.mesh_level);
}

/* Settles the region's level and margin, and returns that level. */
static int settle_region(tl_ctx *ctx, const tl_new_graph_request *r, bool is_icosahedron, int global_level)
{
    tl_domain_recipe *domain = r->domain;
    double spacing = tl_cutout_spacing(ctx, &r->grid->parts[TL_REGION]);
    /* More nodes would narrow a transformer's window all around the globe, so it is refined only on request.
     */
    if (domain->mesh_level < 0 && is_icosahedron && !r->transformer)
        domain->mesh_level = TL_MAX(tl_mesh_regional_level_for(spacing), global_level);
    if (isnan(domain->margin_km))
        domain->margin_km = fmax(11, ceil(1.2 * spacing * TL_EARTH_KM));

    int level = domain->mesh_level < 0 ? global_level : domain->mesh_level;
    if (level < global_level)
        tl_fail_usage(ctx, "domains.%s.mesh_level (%d) is below graph.mesh_level (%d); raise it",
                      domain->name, level, global_level);
    return level;
}

/* An icosahedron and its levels of edges, or another mesh, of which only the part around the region stays. */
static void settle_limited_area(tl_ctx *ctx, const tl_new_graph_request *r, bool is_icosahedron,
                                tl_graph_settings *settings)
{
    const double usual_boundary_km = 300; /* as in Anemoi's preset */
    tl_recipe *recipe = r->recipe;
    tl_domain_recipe *domain = r->domain;
    if (!domain->name) {
        tl_fail_usage(ctx,
                      "a new graph for a limited area needs a region; give its data as domains.NAME.dataset, "
                      "or set graph.limited_area=false");
        return;
    }

    double spacing = tl_cutout_spacing(ctx, &r->grid->parts[TL_REGION]);
    if (isnan(domain->boundary_km))
        domain->boundary_km = domain->rim > 0 ? ceil(domain->rim * spacing * TL_EARTH_KM) : usual_boundary_km;
    if (is_icosahedron && domain->mesh_level < 0)
        domain->mesh_level = tl_mesh_regional_level_for(spacing);
    int level = TL_MAX(domain->mesh_level, 0);
    if (is_icosahedron && recipe->graph.lowest_level < 0)
        recipe->graph.lowest_level = TL_MIN(1, level);
    int lowest = TL_MAX(recipe->graph.lowest_level, 0);
    if (is_icosahedron && lowest > level)
        tl_fail_usage(ctx, "graph.lowest_level (%d) is above domains.%s.mesh_level (%d); lower it", lowest,
                      domain->name, level);

    settings->limited = true;
    settings->levels = (tl_levels){.lowest = lowest, .global = 0, .regional = level};
    settings->margin_km = domain->boundary_km;
    settings->boundary_cutoff = recipe->graph.boundary_cutoff;
}

static void settle_globe(tl_ctx *ctx, const tl_new_graph_request *r, bool is_icosahedron,
                         tl_graph_settings *settings)
{
    const tl_recipe *recipe = r->recipe;
    if (settings->base_mesh && r->like && r->like->output_mask)
        tl_fail_usage(ctx,
                      "graph.mesh is base, which covers only a limited area; set graph.mesh=icosahedron");
    if (!recipe->graph.mesh_file)
        settle_global_levels(r, is_icosahedron);

    int global = TL_MAX(recipe->graph.mesh_level, 0);
    int regional = r->domain->name ? settle_region(ctx, r, is_icosahedron, global) : global;
    if (recipe->graph.lowest_level > global)
        tl_fail_usage(ctx, "graph.lowest_level (%d) is above graph.mesh_level (%d); lower it",
                      recipe->graph.lowest_level, global);

    settings->levels = (tl_levels){TL_MAX(recipe->graph.lowest_level, 0), global, regional};
    settings->margin_km = r->domain->name ? r->domain->margin_km : 0;
}

static tl_graph_settings choose_settings(tl_ctx *ctx, const tl_new_graph_request *r)
{
    const tl_recipe *recipe = r->recipe;
    forget_inherited_file(r);
    tl_graph_settings settings = recipe->graph.mesh_file ? choose_mesh_of_file(ctx, r) : choose_mesh(ctx, r);
    bool is_icosahedron = !recipe->graph.mesh_file && !settings.base_mesh && !settings.octahedral;
    if (recipe->graph.limited_area)
        settle_limited_area(ctx, r, is_icosahedron, &settings);
    else
        settle_globe(ctx, r, is_icosahedron, &settings);

    settings.loss_share = r->domain->loss_share;
    settings.encoder_neighbours = recipe->graph.encoder_neighbours;
    settings.decoder_neighbours = recipe->graph.decoder_neighbours;
    settings.encoder_cutoff = recipe->graph.encoder_cutoff;
    settings.encoder_reversed = recipe->graph.encoder_reversed;
    return settings;
}

/* Raises a level that came from the base if it is too coarse for the part's data, so that the encoder sees
 * less of that than it saw of the base's. `suited` is the level that the data would get from scratch. */
static bool raise_level(tl_ctx *ctx, int *level, int suited, int part, const tl_graph *graph,
                        const tl_graph *like)
{
    double unfed = tl_graph_unfed_share(ctx, graph, part);
    if (*level < 0 || *level >= suited || unfed < tl_graph_unfed_share(ctx, like, part) + 0.1)
        return false;
    tl_note(ctx,
            "mesh        level %d in place of %d over the %s, where %.0f%% of the points would feed no node",
            *level + 1, *level, part == TL_REGION ? "region" : "globe", 100 * unfed);
    ++*level;
    return true;
}

/* The first domain settles the globe's level for all. It stays at most that of any region whose level is
 * given. */
static bool raise_global_level(tl_ctx *ctx, const tl_new_graph_request *r, const tl_graph *graph)
{
    tl_recipe *recipe = r->recipe;
    if (r->domain != recipe->domains || recipe->graph.limited_area || gives_level(r, "graph.mesh_level"))
        return false;

    int suited = suited_global_level(r);
    for (size_t d = 0; d < recipe->n_domains; d++)
        if (gives_regional_level(ctx, r, &recipe->domains[d]))
            suited = TL_MIN(suited, recipe->domains[d].mesh_level);
    if (!raise_level(ctx, &recipe->graph.mesh_level, suited, TL_GLOBE, graph, r->like))
        return false;

    for (size_t d = 0; d < recipe->n_domains; d++)
        if (recipe->domains[d].mesh_level >= 0)
            recipe->domains[d].mesh_level = TL_MAX(recipe->domains[d].mesh_level, recipe->graph.mesh_level);
    return true;
}

static bool raise_regional_level(tl_ctx *ctx, const tl_new_graph_request *r, const tl_graph *graph)
{
    if (!r->domain->name || gives_regional_level(ctx, r, r->domain))
        return false;
    int suited = tl_mesh_regional_level_for(tl_cutout_spacing(ctx, &r->grid->parts[TL_REGION]));
    return raise_level(ctx, &r->domain->mesh_level, suited, TL_REGION, graph, r->like);
}

const char *tl_new_graph_plain_key(const tl_recipe *recipe, const json_t *settings)
{
    static const char *const edge_keys[] = {
        "graph.encoder_neighbours", "graph.encoder_cutoff", "graph.encoder_reversed",
        "graph.decoder_neighbours", "graph.lowest_level",   "graph.boundary_cutoff",
        "graph.mesh_file",          "edges.length_norm",    "edges.direction_norm"};
    if (!tl_equal(recipe->graph.transfer, "auto"))
        return tl_equal(recipe->graph.transfer, "plain") ? "graph.transfer" : NULL;

    for (size_t k = 0; k < TL_COUNT(edge_keys); k++)
        if (gives_value(settings, edge_keys[k]))
            return edge_keys[k];
    return tl_equal(recipe->train.learned_rows, "reset") ? "train.learned_rows" : NULL;
}

static bool keeps_edges(const tl_new_graph_request *r)
{
    return r->has_base && !tl_new_graph_plain_key(r->recipe, r->settings);
}

static tl_graph *build_plain(tl_ctx *ctx, const tl_new_graph_request *r)
{
    const tl_cutout *grid = r->grid;
    tl_nodes points = tl_nodes_from_degrees(ctx, grid->latitudes, grid->longitudes, grid->count);

    /* Each attempt that shows an inherited level to be too coarse raises it by one. */
    for (;;) {
        tl_scope attempt = tl_scope_open(ctx);
        tl_graph_settings settings = choose_settings(ctx, r);
        tl_graph *graph =
            tl_ok(ctx) ? tl_graph_build(ctx, points, grid->parts[TL_REGION].count, &settings, r->like) : NULL;

        bool may_refine = tl_ok(ctx) && r->has_base && !r->transformer && !settings.mesh_file;
        bool is_raised =
            may_refine && (raise_global_level(ctx, r, graph) || raise_regional_level(ctx, r, graph));
        if (!is_raised) {
            tl_scope_merge(ctx, attempt);
            return graph;
        }
        tl_scope_close(ctx, attempt);
    }
}

tl_graph *tl_new_graph(tl_ctx *ctx, const tl_new_graph_request *r)
{
    tl_graph *graph = build_plain(ctx, r);
    if (graph && keeps_edges(r))
        tl_keep_edges(ctx, graph, r->like,
                      (tl_keep_settings){.decoder_neighbours = r->recipe->graph.decoder_neighbours,
                                         .mappers_sum = r->gnn_mappers,
                                         .processor_sums = r->gnn_processor});
    return tl_ok(ctx) ? graph : NULL;
}
