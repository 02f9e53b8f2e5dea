/* Anemoi's graph, and the settings that would build it again. */
#include "base/text.h"
#include "checkpoint/anemoi/import.h"
#include "graph/area.h"
#include "graph/build.h"
#include "graph/match.h"
#include "graph/window_mesh.h"

/* The dictionary of the attributes of a NodeStorage or an EdgeStorage. */
static const tl_py *attributes_of(const tl_py *store)
{
    return tl_py_get(store, "_mapping");
}

/* A tensor of the graph that has `width` values in each of `rows` rows, or in any number of rows if that is
 * 0. NULL after an error. */
static const tl_stored_tensor *attribute(tl_ctx *ctx, const tl_import *import, const tl_py *attributes,
                                         const char *name, size_t rows, size_t width)
{
    const tl_stored_tensor *stored = tl_torch_tensor(ctx, import->file, tl_py_get(attributes, name),
                                                     tl_format(ctx, "the graph's %s", name));
    bool fits = tl_require(ctx,
                           stored->rank >= 1 && stored->count == (size_t)stored->shape[0] * width &&
                               (rows == 0 || (size_t)stored->shape[0] == rows),
                           "%s has the unexpected shape %s", stored->name,
                           tl_shape_text(ctx, stored->shape, stored->rank));
    return fits ? stored : NULL;
}

static tl_nodes read_nodes(tl_ctx *ctx, const tl_import *import, const tl_py *attributes)
{
    const tl_stored_tensor *x = attribute(ctx, import, attributes, "x", 0, 2);
    return tl_nodes_new(ctx, tl_stored_floats(ctx, x), x ? x->count / 2 : 0);
}

/* The attributes that a stage reads of its edges, in order. A saved graph is read as the presets read it. */
static const json_t *attribute_names(tl_ctx *ctx, const tl_import *import, tl_set stage)
{
    const json_t *stated = tl_json_at(tl_import_stage(import, stage), "sub_graph_edge_attributes");
    return stated ? stated : tl_json_own(ctx, json_pack("[ss]", "edge_length", "edge_dirs"));
}

static void read_features(tl_ctx *ctx, const tl_import *import, const tl_py *attributes, tl_set stage,
                          tl_edges *edges)
{
    const json_t *names = attribute_names(ctx, import, stage);
    const tl_stored_tensor *parts[TL_MAX_EDGE_WIDTH];
    size_t n_parts = TL_MIN(json_array_size(names), TL_COUNT(parts));
    for (size_t p = 0; tl_ok(ctx) && p < n_parts; p++) {
        const char *name = json_string_value(json_array_get(names, p));
        parts[p] = tl_torch_tensor(ctx, import->file, name ? tl_py_get(attributes, name) : NULL,
                                   tl_format(ctx, "the graph's %.100s", name ? name : "edge attribute"));
        if (tl_require(ctx, parts[p]->rank >= 1 && (size_t)parts[p]->shape[0] == edges->count,
                       "%s has the unexpected shape %s", parts[p]->name,
                       tl_shape_text(ctx, parts[p]->shape, parts[p]->rank)))
            edges->width += parts[p]->count / edges->count;
    }
    if (!tl_require(
            ctx, edges->width >= 1 && edges->width <= TL_MAX_EDGE_WIDTH && n_parts == json_array_size(names),
            "its %s must read from 1 to %d features of an edge", tl_set_names[stage], TL_MAX_EDGE_WIDTH))
        return;

    edges->features = TL_NEW(ctx, float, edges->count * edges->width);
    size_t first = 0;
    for (size_t p = 0; tl_ok(ctx) && p < n_parts; p++) {
        tl_scope scope = tl_scope_open(ctx);
        const float *values = tl_stored_floats(ctx, parts[p]);
        size_t width = parts[p]->count / edges->count;
        for (size_t i = 0; tl_ok(ctx) && i < parts[p]->count; i++) {
            edges->features[i / width * edges->width + first + i % width] = values[i];
            tl_check(ctx, isfinite(values[i]), "the features of %s edge %zu are not finite",
                     tl_set_names[stage], i / width);
        }
        first += width;
        tl_scope_close(ctx, scope);
    }
}

static void read_edges(tl_ctx *ctx, const tl_import *import, const tl_py *attributes, tl_set stage)
{
    tl_graph *graph = import->checkpoint->graphs;
    const tl_stored_tensor *index =
        tl_torch_tensor(ctx, import->file, tl_py_get(attributes, "edge_index"), "the graph's edge_index");
    if (!tl_require(ctx, index->rank == 2 && index->shape[0] == 2 && index->count > 0,
                    "the graph's edge_index is empty or does not have two rows"))
        return;

    size_t count = index->count / 2;
    int32_t *ends = tl_stored_integers(ctx, index);
    if (!tl_ok(ctx))
        return;
    graph->edges[stage] = (tl_edges){.count = count, .source = ends, .target = ends + count};
    read_features(ctx, import, attributes, stage, &graph->edges[stage]);
    if (tl_ok(ctx))
        import->checkpoint->rows[stage] = tl_edges_sort(
            ctx, &graph->edges[stage], tl_sources(graph, stage)->count, tl_targets(graph, stage)->count);
}

static const json_t *mesh_builder(const tl_import *import)
{
    return tl_json_at(json_object_get(tl_json_at(import->config, "graph.nodes"), import->hidden),
                      "node_builder");
}

static void read_region(tl_ctx *ctx, const tl_import *import)
{
    tl_graph *graph = import->checkpoint->graphs;
    const char *names[] = {"cutout_mask", "cutout",
                           tl_json_string(mesh_builder(import), "mask_attr_name", "cutout")};
    size_t n = 0;
    while (n < TL_COUNT(names) && !tl_py_get(import->data_attributes, names[n]))
        n++;
    if (n == TL_COUNT(names))
        return;

    const int32_t *mask = tl_stored_integers(
        ctx, attribute(ctx, import, import->data_attributes, names[n], graph->points.count, 1));
    for (size_t i = 0; mask && tl_ok(ctx) && i < graph->points.count; i++) {
        if (!mask[i])
            continue;
        /* A limited area's mesh may follow any mask, such as the sea's, which is then no region. */
        if (graph->n_regional != i && n == TL_COUNT(names) - 1 &&
            tl_after(tl_import_class(mesh_builder(import)), "LimitedArea")) {
            graph->n_regional = 0;
            return;
        }
        tl_check(
            ctx, graph->n_regional == i,
            "the graph's %s does not mark its first points; tlkit runs a cutout of one region in the globe",
            names[n]);
        graph->n_regional++;
    }
    if (graph->n_regional == graph->points.count)
        graph->n_regional = 0;
}

/* The first object, at any depth, whose `key` exists and is not null. */
static const json_t *find_holder(const json_t *json, const char *key)
{
    const json_t *found = tl_json_at(json, key) ? json : NULL;
    const char *name;
    json_t *child;
    json_object_foreach ((json_t *)json, name, child)
        if (!found)
            found = find_holder(child, key);
    for (size_t i = 0; !found && i < json_array_size(json); i++)
        found = find_holder(json_array_get(json, i), key);
    return found;
}

/* Gives the recipe a new reference. */
static void set(const tl_import *import, const char *key, json_t *value)
{
    json_object_set_new(import->recipe, key, value);
}

/* Whether tlkit builds the same nodes from these settings. */
static bool is_mesh_of(tl_ctx *ctx, const tl_graph *graph, tl_graph_settings settings)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_graph built = *graph;
    tl_window_mesh_build(ctx, &built, &settings, NULL);
    bool same = tl_ok(ctx) && tl_match_is_complete(ctx, tl_match_nodes(ctx, &built.mesh, &graph->mesh),
                                                   built.mesh.count, graph->mesh.count);
    tl_scope_close(ctx, scope);
    return same;
}

/* An octahedral grid O<n> has 4 n (n + 9) nodes, and an icosahedron of some level has 10 * 4^level + 2. */
static void derive_window_mesh(tl_ctx *ctx, const tl_import *import)
{
    const tl_graph *graph = import->checkpoint->graphs;
    size_t count = graph->mesh.count;
    int n = (int)lround((sqrt(81 + (double)count) - 9) / 2),
        level = (int)lround(log2((double)count / 10) / 2);
    if (4 * (size_t)n * (size_t)(n + 9) == count && n <= TL_MAX_OCTAHEDRAL &&
        is_mesh_of(ctx, graph, (tl_graph_settings){.octahedral = n}))
        set(import, "graph.mesh", json_sprintf("o%d", n));
    else if (level >= 0 && level <= 9 && ((size_t)10 << 2 * level) + 2 == count &&
             is_mesh_of(ctx, graph, (tl_graph_settings){.levels = {level, level, level}}))
        set(import, "graph.mesh_level", json_integer(level));
    else
        set(import, "graph.mesh", json_string("base"));
}

static void derive_mesh(tl_ctx *ctx, const tl_import *import, const char *node_type)
{
    const tl_graph *graph = import->checkpoint->graphs;
    tl_levels levels;
    if (graph->edges[TL_PROCESSOR].count == 0) {
        derive_window_mesh(ctx, import);
        return;
    }
    if (!tl_among(node_type, "TriNodes StretchedTriNodes") || !tl_mesh_levels(graph, &levels)) {
        /* A mesh that is fine over one region would not suit another. */
        if (graph->n_regional > 0)
            tl_import_limit(
                import, "cannot_rebuild",
                tl_format(ctx, "its mesh (%s) is not an icosahedron with one-hop edges of consecutive levels",
                          node_type));
        else
            set(import, "graph.mesh", json_string("base"));
        return;
    }

    set(import, "graph.mesh_level", json_integer(levels.global));
    set(import, "graph.lowest_level", json_integer(levels.lowest));
    if (graph->n_regional > 0)
        set(import, "domains.region.mesh_level", json_integer(levels.regional));
}

static void derive_margin(const tl_import *import)
{
    const json_t *margin = tl_json_at(mesh_builder(import), "margin_radius_km");
    if (margin && !import->checkpoint->graphs->output_mask)
        set(import, "domains.region.margin_km", json_deep_copy(margin));
}

static void derive_neighbours(tl_ctx *ctx, const tl_import *import, tl_set stage, const tl_py *attributes)
{
    const char *edge_type = tl_py_text(tl_py_get(attributes, "edge_type"), "edges");
    const tl_graph *graph = import->checkpoint->graphs;
    const tl_edges *edges = &graph->edges[stage];
    size_t most = 0;
    double longest = 0;
    for (size_t e = 0, degree = 0; e < edges->count; e++) {
        degree = e > 0 && edges->target[e] == edges->target[e - 1] ? degree + 1 : 1;
        most = TL_MAX(most, degree);
        longest = fmax(longest, tl_chord(tl_sources(graph, stage)->places[edges->source[e]],
                                         tl_targets(graph, stage)->places[edges->target[e]]));
    }

    bool is_reversed = stage == TL_ENCODER &&
                       tl_among(edge_type, "ReversedKNNEdges ICONTopologicalEncoderEdges") &&
                       edges->count % graph->points.count == 0;
    if (is_reversed) {
        set(import, "graph.encoder_reversed", json_true());
        most = edges->count / graph->points.count;
    } else if (stage == TL_ENCODER && tl_equal(edge_type, "CutOffEdges")) {
        /* A graph that was loaded from a file leaves no settings in the config. */
        const json_t *all = tl_json_at(import->config, "graph.edges");
        double unit = tl_graph_largest_spacing(ctx, &graph->mesh);
        double reach = tl_json_number(find_holder(all, "cutoff_distance_km"), "cutoff_distance_km",
                                      longest * TL_EARTH_KM * (1 + 1e-6)) /
                       TL_EARTH_KM;
        set(import, "graph.encoder_cutoff",
            tl_json_real(tl_json_number(find_holder(all, "cutoff_factor"), "cutoff_factor", reach / unit)));
        most = TL_MAX(most,
                      (size_t)tl_json_int(find_holder(all, "max_num_neighbours"), "max_num_neighbours", 64));
    } else if (!tl_among(edge_type, "KNNEdges ICONTopologicalDecoderEdges") ||
               edges->count != most * tl_targets(graph, stage)->count) {
        tl_import_limit(import, "cannot_rebuild",
                        tl_format(ctx, "its %s has %s of a kind that tlkit does not build",
                                  tl_set_names[stage], edge_type));
        return;
    }
    set(import, tl_format(ctx, "graph.%s_neighbours", tl_set_names[stage]), json_integer((json_int_t)most));
}

/* A graph that tlkit has exported has no builders in the config, and states these settings itself. */
static void take_stated(tl_ctx *ctx, const tl_import *import, const tl_py *attributes, const char *name,
                        const char *key)
{
    json_t *value = tl_py_json(ctx, tl_py_get(attributes, name));
    if (json_is_number(value))
        set(import, key, json_incref(value));
}

/* Edges that tlkit has kept from a base show nothing of the builders that they stand for, so they state it.
 */
static void take_kept_settings(tl_ctx *ctx, const tl_import *import, const tl_py *const stages[TL_STAGES])
{
    take_stated(ctx, import, stages[TL_ENCODER], "kept_from_neighbours", "graph.encoder_neighbours");
    take_stated(ctx, import, stages[TL_DECODER], "kept_from_neighbours", "graph.decoder_neighbours");
    if (tl_after(tl_py_text(tl_py_get(stages[TL_ENCODER], "edge_type"), ""), "Reversed"))
        set(import, "graph.encoder_reversed", json_true());
}

/* The name of the nodes at which a pickled set of edges starts (end 0) or ends (end 2). */
static const char *end_name(const tl_py *stores, size_t store, size_t end)
{
    return tl_py_text(tl_py_item(tl_py_item(stores, 2 * store), end), "");
}

/* The attributes of the edges between two sets of nodes, or NULL. */
static const tl_py *edges_between(const tl_py *stores, const char *from, const char *to)
{
    for (size_t s = 0; s < tl_py_pairs(stores); s++)
        if (tl_equal(end_name(stores, s, 0), from) && tl_equal(end_name(stores, s, 2), to))
            return attributes_of(tl_py_item(stores, 2 * s + 1));
    return NULL;
}

const tl_py *tl_import_edges(const tl_import *import, const char *from, const char *to)
{
    return edges_between(tl_py_fields(tl_py_get(import->hetero_data, "_edge_store_dict")), from, to);
}

/* The mesh has the name that the config states. In a saved graph, it may be any nodes with edges of their
 * own.
 */
static const char *mesh_name(const tl_import *import, const tl_py *nodes, const tl_py *stores)
{
    const char *stated = tl_json_string(import->config, "model.model.hidden_nodes_name",
                                        tl_json_string(import->config, "graph.hidden", "hidden"));
    for (size_t s = 0; !tl_py_get(nodes, stated) && s < tl_py_pairs(stores); s++)
        if (tl_equal(end_name(stores, s, 0), end_name(stores, s, 2)))
            return end_name(stores, s, 0);
    return stated;
}

/* The points are the nodes that have edges to the mesh and back. Of several such, they are the dataset's. */
static const char *points_name(const tl_import *import, const tl_py *stores)
{
    const json_t *datasets = tl_json_at(import->config, "data.datasets");
    const char *stated = json_object_size(datasets) == 1
                             ? json_object_iter_key(json_object_iter((json_t *)datasets))
                             : tl_json_string(import->config, "graph.data", "data");
    const char *found = NULL;
    size_t count = 0;
    for (size_t s = 0; s < tl_py_pairs(stores); s++) {
        const char *from = end_name(stores, s, 0);
        if (tl_equal(from, import->hidden) || !tl_equal(end_name(stores, s, 2), import->hidden) ||
            !edges_between(stores, import->hidden, from))
            continue;
        if (tl_equal(from, stated))
            return from;
        found = from;
        count++;
    }
    return count == 1 ? found : NULL;
}

/* Finds the attributes of the edges of the encoder, any processor, and the decoder, and gives the import the
 * names of the points and the mesh. The stages read no other nodes or edges. */
static void find_stages(tl_ctx *ctx, tl_import *import, const tl_py *nodes, const tl_py *found[TL_STAGES])
{
    enum { MAX_EDGE_SETS = 256 };
    const tl_py *stores = tl_py_fields(tl_py_get(import->hetero_data, "_edge_store_dict"));
    if (!tl_require(ctx, tl_py_pairs(stores) <= MAX_EDGE_SETS, "its graph has over %d sets of edges",
                    MAX_EDGE_SETS))
        return;
    import->hidden = mesh_name(import, nodes, stores);
    import->data = points_name(import, stores);
    if (!tl_require(ctx, import->data,
                    "its graph has %zu sets of edges; tlkit runs graphs with edges from one set of data to "
                    "the mesh, back, and "
                    "perhaps within the mesh",
                    tl_py_pairs(stores)))
        return;

    found[TL_ENCODER] = edges_between(stores, import->data, import->hidden);
    found[TL_DECODER] = edges_between(stores, import->hidden, import->data);
    if (!import->model || import->model->blocks[TL_PROCESSOR].kind->has_edges)
        found[TL_PROCESSOR] = edges_between(stores, import->hidden, import->hidden);
}

void tl_import_graph(tl_ctx *ctx, tl_import *import)
{
    const tl_py *hetero_data = import->hetero_data;
    const tl_py *nodes = tl_py_get(hetero_data, "_node_store_dict"), *stages[TL_STAGES] = {0};
    find_stages(ctx, import, nodes, stages);
    if (!tl_ok(ctx))
        return;

    tl_graph *graph = TL_NEW(ctx, tl_graph, 1);
    import->checkpoint->graphs = graph;
    import->checkpoint->n_graphs = 1;
    const tl_py *mesh = attributes_of(tl_py_get(nodes, import->hidden));
    import->data_attributes = attributes_of(tl_py_get(nodes, import->data));
    graph->points = read_nodes(ctx, import, import->data_attributes);
    graph->mesh = read_nodes(ctx, import, mesh);
    read_region(ctx, import);
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        if (stages[stage])
            read_edges(ctx, import, stages[stage], stage);
    if (!tl_ok(ctx))
        return;

    graph->keeps_edges = tl_py_get(stages[TL_ENCODER], "kept_from_neighbours") != NULL;
    tl_import_output_mask(ctx, import);
    if (!tl_ok(ctx))
        return;
    if (graph->output_mask) {
        const json_t *margin = tl_json_at(mesh_builder(import), "margin_radius_km");
        tl_import_limited_area(ctx, import, stages,
                               margin ? margin : tl_py_json(ctx, tl_py_get(mesh, "margin_radius_km")));
        take_stated(ctx, import, stages[TL_ENCODER], "boundary_cutoff_factor", "graph.boundary_cutoff");
    } else {
        tl_import_check_edge_masks(import);
        derive_mesh(ctx, import, tl_py_text(tl_py_get(mesh, "node_type"), "of no stated type"));
    }
    if (graph->keeps_edges) {
        take_kept_settings(ctx, import, stages);
    } else if (!graph->output_mask) {
        derive_neighbours(ctx, import, TL_ENCODER, stages[TL_ENCODER]);
        derive_neighbours(ctx, import, TL_DECODER, stages[TL_DECODER]);
    }
    take_stated(ctx, import, stages[TL_ENCODER], "cutoff_factor", "graph.encoder_cutoff");
    take_stated(ctx, import, stages[TL_ENCODER], "max_num_neighbours", "graph.encoder_neighbours");
    if (graph->n_regional == 0)
        return;
    derive_margin(import);
    if (!graph->output_mask)
        take_stated(ctx, import, mesh, "margin_radius_km", "domains.region.margin_km");
}

/* Gives the points of the mask equal weights, as Anemoi does. Returns whether they are the region's. */
static bool reweight(tl_ctx *ctx, const tl_import *import, tl_point_weighting weighting)
{
    tl_graph *graph = import->checkpoint->graphs;
    if (!tl_py_get(import->data_attributes, weighting.mask)) {
        tl_import_limit(
            import, "cannot_train",
            tl_format(ctx, "its loss reweights '%s', a mask that its graph lacks", weighting.mask));
        return false;
    }
    const int32_t *mask = tl_stored_integers(
        ctx, attribute(ctx, import, import->data_attributes, weighting.mask, graph->points.count, 1));
    if (!tl_ok(ctx))
        return false;

    double others = 0;
    size_t masked = 0;
    bool is_region = graph->n_regional > 0;
    for (size_t i = 0; i < graph->points.count; i++) {
        others += mask[i] ? 0 : graph->weights[i];
        masked += mask[i] != 0;
        is_region = is_region && (mask[i] != 0) == (i < graph->n_regional);
    }
    if (is_region)
        return true;

    for (size_t i = 0; i < graph->points.count; i++)
        if (mask[i])
            graph->weights[i] = (float)(weighting.share / (1 - weighting.share) * others / (double)masked);
    return false;
}

/* Only the points of the output mask count. Anemoi's scalers apply that mask before they reweight, and its
 * earlier node weights afterwards. */
static void weigh_limited_area(tl_ctx *ctx, const tl_import *import, tl_point_weighting weighting)
{
    tl_graph *graph = import->checkpoint->graphs;
    bool masks_first = tl_json_at(import->config, "training.scalers") != NULL;
    if (masks_first)
        tl_graph_share_loss(ctx, graph, NAN);

    const bool *reweighted = weighting.mask ? tl_import_point_mask(ctx, import, weighting.mask) : NULL;
    bool has_others = false, counts_boundary = false;
    for (size_t i = 0; reweighted && i < graph->points.count; i++) {
        has_others |= graph->output_mask[i] && !reweighted[i];
        counts_boundary |= masks_first && reweighted[i] && !graph->output_mask[i];
    }
    if (counts_boundary)
        tl_import_limit(import, "cannot_train", "its loss reweights points outside its output mask");

    bool is_even = reweighted && !has_others;
    if (!is_even && weighting.mask && tl_ok(ctx))
        is_even = reweight(ctx, import, weighting);
    for (size_t i = 0; is_even && tl_ok(ctx) && i < graph->points.count; i++)
        graph->weights[i] = 1;
    tl_graph_share_loss(ctx, graph, NAN);
}

void tl_import_point_weights(tl_ctx *ctx, const tl_import *import, tl_point_weighting weighting)
{
    tl_graph *graph = import->checkpoint->graphs;
    if (import->weighting)
        *import->weighting = weighting;
    if (!tl_ok(ctx) || !import->data_attributes)
        return;
    if (tl_py_get(import->data_attributes, weighting.attribute)) {
        graph->weights = tl_stored_floats(ctx, attribute(ctx, import, import->data_attributes,
                                                         weighting.attribute, graph->points.count, 1));
    } else {
        tl_import_limit(import, "cannot_train",
                        tl_format(ctx, "its graph has no point weights named '%s'", weighting.attribute));
        graph->weights = tl_voronoi_weights(ctx, &graph->points, 0);
    }

    if (graph->output_mask) {
        weigh_limited_area(ctx, import, weighting);
        return;
    }
    bool reweights_region = tl_ok(ctx) && weighting.mask && reweight(ctx, import, weighting);
    tl_graph_share_loss(ctx, graph, reweights_region ? weighting.share : NAN);
    if (!tl_ok(ctx) || graph->n_regional == 0 || !import->config)
        return;

    double regional = 0;
    for (size_t i = 0; i < graph->n_regional; i++)
        regional += graph->weights[i];
    set(import, "domains.region.loss_share",
        tl_json_real(reweights_region ? weighting.share : fmin(regional, 1)));
}
