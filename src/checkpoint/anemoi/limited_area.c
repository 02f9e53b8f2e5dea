/* The output mask of a limited-area model, and the settings that would build its graph again. */
#include "base/text.h"
#include "checkpoint/anemoi/import.h"
#include "dataset/cutout.h"
#include "geo/kdtree.h"
#include "graph/build.h"
#include "graph/limited.h"
#include "graph/match.h"

#include <string.h>

bool *tl_import_point_mask(tl_ctx *ctx, const tl_import *import, const char *name)
{
    const tl_py *stored = tl_py_get(import->data_attributes, name);
    if (!stored || !tl_ok(ctx))
        return NULL;
    size_t count = import->checkpoint->graphs->points.count;
    const tl_stored_tensor *tensor =
        tl_torch_tensor(ctx, import->file, stored, tl_format(ctx, "the graph's %.100s", name));
    if (!tl_require(ctx, tensor->count == count, "%s does not have one value for each point", tensor->name))
        return NULL;

    bool *mask = TL_NEW(ctx, bool, count);
    tl_scope scope = tl_scope_open(ctx);
    const float *values = tl_stored_floats(ctx, tensor);
    for (size_t i = 0; values && i < count; i++)
        mask[i] = values[i] != 0;
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) ? mask : NULL;
}

/* A saved graph has no config. It is a limited area's if its decoder reaches only the region. */
static bool decodes_only_region(const tl_graph *graph)
{
    const tl_edges *decoder = &graph->edges[TL_DECODER];
    return decoder->count > 0 && (size_t)decoder->target[decoder->count - 1] < graph->n_regional;
}

/* Before anemoi-training 0.5 the setting is the attribute's name, and later a block that has it. */
const char *tl_import_output_mask_name(const tl_import *import)
{
    const json_t *setting = tl_import_setting(import, import->config, "model.output_mask");
    if (tl_equal(tl_import_class(setting), "Boolean1DMask"))
        return tl_json_string(setting, "attribute_name", "");
    return json_string_value(setting);
}

void tl_import_output_mask(tl_ctx *ctx, const tl_import *import)
{
    tl_graph *graph = import->checkpoint->graphs;
    const char *name = tl_import_output_mask_name(import);
    if (name) {
        graph->output_mask = tl_import_point_mask(ctx, import, name);
        tl_check(ctx, graph->output_mask, "its graph lacks '%.100s', which is its output mask", name);
    } else if (!import->config && decodes_only_region(graph)) {
        tl_limited_set_mask(ctx, graph, NULL);
    }

    size_t count = tl_limited_count(graph);
    tl_check(ctx, count > 0, "its output mask leaves no point to forecast");
    if (count == graph->points.count)
        graph->output_mask = NULL;
    if (graph->output_mask)
        json_object_set_new(import->recipe, "graph.limited_area", json_true());
}

/* The least margin that keeps all nodes of the mesh. */
static double least_margin_km(tl_ctx *ctx, const tl_graph *graph)
{
    tl_scope scope = tl_scope_open(ctx);
    const tl_kdtree *region = tl_kdtree_new(ctx, graph->points.places, graph->n_regional);
    double farthest = 0;
    for (size_t n = 0; n < graph->mesh.count; n++) {
        tl_neighbour nearest;
        tl_kdtree_nearest(region, graph->mesh.places[n], 1, INFINITY, &nearest);
        farthest = fmax(farthest, nearest.chord);
    }
    tl_scope_close(ctx, scope);
    return 2 * asin(fmin(farthest / 2 + TL_SAME_PLACE / 2, 1)) * TL_EARTH_KM;
}

/* Whether tlkit builds the same nodes, and as many edges, from these settings. */
static bool is_mesh_of(tl_ctx *ctx, const tl_graph *graph, tl_levels levels, double margin_km)
{
    /* Settings that give no mesh at all are no error here. */
    tl_ctx attempt = {0};
    tl_graph built = *graph;
    tl_mesh_build(&attempt, &built, levels, margin_km);
    if (tl_ok(&attempt))
        tl_limited_crop_mesh(&attempt, &built, margin_km);

    size_t n_edges = graph->keeps_edges ? 0 : graph->edges[TL_PROCESSOR].count;
    bool same = tl_ok(&attempt) && (n_edges == 0 || n_edges == built.edges[TL_PROCESSOR].count) &&
                tl_match_is_complete(ctx, tl_match_nodes(ctx, &built.mesh, &graph->mesh), built.mesh.count,
                                     graph->mesh.count);
    tl_ctx_close(&attempt);
    return same;
}

static void derive_mesh(tl_ctx *ctx, const tl_import *import, const json_t *stated_margin)
{
    const tl_graph *graph = import->checkpoint->graphs;
    tl_part nodes = {.count = graph->mesh.count, .places = graph->mesh.places};
    int level = tl_mesh_level_of_edge(tl_cutout_spacing(ctx, &nodes));
    double margin_km =
        json_is_number(stated_margin) ? json_number_value(stated_margin) : least_margin_km(ctx, graph);

    /* A small area has no edges of the lowest levels, so the usual lowest level is tried first. */
    for (int attempt = 0; attempt <= TL_MIN(level, 9); attempt++) {
        int lowest = attempt < 2 && level > 0 ? 1 - attempt : attempt;
        if (!is_mesh_of(ctx, graph, (tl_levels){lowest, TL_MIN(lowest, 1), level}, margin_km))
            continue;
        json_object_update_new(import->recipe, json_pack("{si si sf}", "graph.lowest_level", lowest,
                                                         "domains.region.mesh_level", level,
                                                         "domains.region.boundary_km", margin_km));
        return;
    }
    tl_import_limit(import, "cannot_rebuild",
                    "its mesh is not the part of an icosahedron around its region, with one-hop edges of "
                    "consecutive levels");
}

/* The builders of the edges between two sets of nodes: a list, or NULL if the config has none. */
static const json_t *builders_between(const tl_import *import, const char *source, const char *target)
{
    const json_t *all = tl_json_at(import->config, "graph.edges");
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *edges = json_array_get(all, i);
        if (tl_equal(tl_json_string(edges, "source_name", ""), source) &&
            tl_equal(tl_json_string(edges, "target_name", ""), target))
            return tl_json_at(edges, "edge_builders");
    }
    return NULL;
}

/* Whether the attribute marks just the points that are forecast or, with `inside` false, just the others. */
static bool marks(tl_ctx *ctx, const tl_import *import, const char *name, bool inside)
{
    const tl_graph *graph = import->checkpoint->graphs;
    const bool *mask = name ? tl_import_point_mask(ctx, import, name) : NULL;
    for (size_t i = 0; mask && i < graph->points.count; i++)
        if ((mask[i] == graph->output_mask[i]) != inside)
            return false;
    return mask != NULL;
}

/* The reach of a cut-off, in spacings of the mesh. */
static double cutoff_of(tl_ctx *ctx, const tl_graph *graph, const json_t *builder)
{
    double km = tl_json_number(builder, "cutoff_distance_km", NAN);
    if (isnan(km))
        return tl_json_number(builder, "cutoff_factor", NAN);
    return km / TL_EARTH_KM / tl_graph_largest_spacing(ctx, &graph->mesh);
}

/* Reads one builder of the encoder's edges into the settings. Returns false if tlkit has no such builder. */
static bool read_builder(tl_ctx *ctx, const tl_import *import, const json_t *builder, bool is_first,
                         tl_graph_settings *settings)
{
    const char *source_mask = tl_json_string(builder, "source_mask_attr_name", NULL);
    if (tl_json_at(builder, "target_mask_attr_name") || is_first == (source_mask != NULL))
        return false;
    if (is_first && tl_equal(tl_import_class(builder), "KNNEdges")) {
        settings->encoder_neighbours = tl_json_int(builder, "num_nearest_neighbours", 0);
        return true;
    }

    double cutoff = cutoff_of(ctx, import->checkpoint->graphs, builder);
    int most = tl_json_int(builder, "max_num_neighbours", TL_BOUNDARY_NEIGHBOURS);
    if (!tl_equal(tl_import_class(builder), "CutOffEdges") || !(cutoff > 0))
        return false;
    if (is_first) {
        settings->encoder_cutoff = cutoff;
        settings->encoder_neighbours = most;
        return true;
    }
    settings->boundary_cutoff = cutoff;
    return most == TL_BOUNDARY_NEIGHBOURS && marks(ctx, import, source_mask, false);
}

/* For a graph that was loaded from a file, whose config has no builders: the settings that its edges show. A
 * mesh node's edges from the region are those of the first builder alone. */
static bool measure_encoder(tl_ctx *ctx, const tl_graph *graph, const char *edge_type,
                            tl_graph_settings *settings)
{
    const tl_edges *edges = &graph->edges[TL_ENCODER];
    double longest[2] = {0}; /* from the region, and from the boundary */
    size_t fewest = SIZE_MAX;
    for (size_t e = 0, degree = 0; e < edges->count; e++) {
        size_t side = (size_t)edges->source[e] >= graph->n_regional;
        longest[side] = fmax(longest[side], tl_chord(graph->points.places[edges->source[e]],
                                                     graph->mesh.places[edges->target[e]]));
        degree++;
        if (e + 1 == edges->count || edges->target[e + 1] != edges->target[e]) {
            fewest = TL_MIN(fewest, degree);
            degree = 0;
        }
    }

    double unit = tl_graph_largest_spacing(ctx, &graph->mesh) / (1 + 1e-6);
    bool by_cutoff = tl_equal(edge_type, "CutOffEdges");
    settings->encoder_neighbours = by_cutoff ? TL_BOUNDARY_NEIGHBOURS : (int)fewest;
    settings->encoder_cutoff = by_cutoff ? longest[0] / unit : 0;
    settings->boundary_cutoff = tl_equal(edge_type, "KNNEdges") ? 0 : longest[1] / unit;
    return tl_among(edge_type, "KNNEdges CutOffEdges KNNEdges,CutOffEdges");
}

static void derive_encoder(tl_ctx *ctx, const tl_import *import, const tl_py *attributes)
{
    const json_t *builders = builders_between(import, import->data, import->hidden);
    tl_graph_settings settings = {0};
    bool known = json_array_size(builders) <= 2;
    for (size_t b = 0; known && b < json_array_size(builders); b++)
        known = read_builder(ctx, import, json_array_get(builders, b), b == 0, &settings);
    if (json_array_size(builders) == 0)
        known = measure_encoder(ctx, import->checkpoint->graphs,
                                tl_py_text(tl_py_get(attributes, "edge_type"), ""), &settings);

    if (!known || settings.encoder_neighbours < 1 || settings.encoder_neighbours > TL_MAX_DEGREE) {
        tl_import_limit(import, "cannot_rebuild",
                        "its encoder's edges are not nearest neighbours or a cut-off, with at most one more "
                        "cut-off for the boundary");
        return;
    }
    json_object_update_new(import->recipe,
                           json_pack("{si sf sf}", "graph.encoder_neighbours", settings.encoder_neighbours,
                                     "graph.encoder_cutoff", settings.encoder_cutoff, "graph.boundary_cutoff",
                                     settings.boundary_cutoff));
}

/* Edges into points that are not forecast change no result, so only the others count. */
static void derive_decoder(const tl_import *import, const tl_py *attributes)
{
    const tl_graph *graph = import->checkpoint->graphs;
    const tl_edges *edges = &graph->edges[TL_DECODER];
    bool even = tl_equal(tl_py_text(tl_py_get(attributes, "edge_type"), ""), "KNNEdges");
    size_t neighbours = 0;
    for (int32_t i = 0; even && (size_t)i < graph->points.count; i++) {
        if (!graph->output_mask[i])
            continue;
        size_t degree = tl_edges_first(edges, i + 1) - tl_edges_first(edges, i);
        even = degree > 0 && (neighbours == 0 || degree == neighbours);
        neighbours = degree;
    }

    if (even)
        json_object_set_new(import->recipe, "graph.decoder_neighbours", json_integer((json_int_t)neighbours));
    else
        tl_import_limit(import, "cannot_rebuild",
                        "its decoder has edges of a kind that tlkit does not build");
}

void tl_import_limited_area(tl_ctx *ctx, const tl_import *import, const tl_py *const stages[TL_STAGES],
                            const json_t *stated_margin)
{
    /* Without a region, the mesh says nothing about a new graph, whose level then follows from its data. */
    if (import->checkpoint->graphs->n_regional > 0)
        derive_mesh(ctx, import, stated_margin);
    if (import->checkpoint->graphs->keeps_edges)
        return;
    derive_encoder(ctx, import, stages[TL_ENCODER]);
    derive_decoder(import, stages[TL_DECODER]);
}

void tl_import_check_edge_masks(const tl_import *import)
{
    const json_t *all = tl_json_at(import->config, "graph.edges");
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *builders = tl_json_at(json_array_get(all, i), "edge_builders");
        for (size_t b = 0; b < json_array_size(builders); b++)
            if (tl_json_at(json_array_get(builders, b), "source_mask_attr_name") ||
                tl_json_at(json_array_get(builders, b), "target_mask_attr_name"))
                tl_import_limit(import, "cannot_rebuild",
                                "its edges were built with a source_mask_attr_name or target_mask_attr_name, "
                                "and it has no output mask");
    }
}
