/* The builders of Anemoi's graph, and the weights of its points. Declared in parts.h. */
#include "base/path.h"
#include "graph/features.h"
#include "graph/window_mesh.h"
#include "recipe/anemoi/parts.h"

/* Anemoi's defaults. */
enum { CUTOFF_NEIGHBOURS = 64, MARGIN_KM = 100, ICON_NEIGHBOURS = 3 };

static const json_t *nodes_named(const tl_translation *t, const char *name)
{
    const json_t *nodes = tl_json_at(t->import.config, "graph.nodes");
    return json_object_get(nodes, json_object_get(nodes, name) ? name : "data");
}

static bool is_limited_area(const tl_translation *t)
{
    return json_is_true(json_object_get(t->import.recipe, "graph.limited_area"));
}

/* A block of graph.edges, and its place. The block is NULL if the config has none for the stage. */
typedef struct {
    const json_t *block;
    const char *path;
} edge_set;

static edge_set edges_of(const tl_translation *t, tl_set stage)
{
    const json_t *all = tl_json_at(t->import.config, "graph.edges");
    const char *data = json_object_get(tl_json_at(t->import.config, "graph.nodes"), t->import.data)
                           ? t->import.data
                           : "data";
    const char *source = stage == TL_ENCODER ? data : t->import.hidden,
               *target = stage == TL_DECODER ? data : t->import.hidden;
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *block = json_array_get(all, i);
        if (tl_json_has(tl_json_at(block, "source_name"), source) &&
            tl_json_has(tl_json_at(block, "target_name"), target))
            return (edge_set){block, tl_format(t->ctx, "graph.edges.%zu", i)};
    }
    return (edge_set){.path = "graph.edges"};
}

/* anemoi-graphs 0.4 also has a single "edge_builder". */
static const json_t *builder_at(edge_set set, size_t index)
{
    const json_t *only = tl_json_at(set.block, "edge_builder");
    if (only)
        return index == 0 ? only : NULL;
    return json_array_get(tl_json_at(set.block, "edge_builders"), index);
}

static void refuse(const tl_translation *t, const char *path, const char *what, const char *key)
{
    const char *cause = tl_format(t->ctx, "its %s %s", path, what);
    if (!tl_translation_is_given(t, "graph.file"))
        tl_translation_refuse(t, (tl_config_obstacle){TL_NEW_GRAPHS, cause, key});
}

static void refuse_builder(const tl_translation *t, const char *path, const json_t *builder)
{
    const char *class = *tl_import_class(builder) ? tl_import_class(builder) : "no builder";
    refuse(t, path, tl_format(t->ctx, "has %.100s, in a form that tlkit does not build", class),
           "graph.file");
}

static void copy_number(const tl_translation *t, const char *key, const json_t *builder, const char *argument,
                        double otherwise)
{
    tl_translation_set_number(t, key, tl_json_number(builder, argument, otherwise));
}

/* A resolution is the finest level, or a list of levels. */
static double level_in(const json_t *resolution, double (*choose)(double, double))
{
    double level = json_is_number(resolution) ? json_number_value(resolution) : NAN;
    for (size_t i = 0; i < json_array_size(resolution); i++)
        level = choose(level, json_number_value(json_array_get(resolution, i)));
    return level;
}

static void set_mesh_file(const tl_translation *t, const char *path, const json_t *builder)
{
    const char *file = tl_json_string(builder, "grid_filename", tl_json_string(builder, "npz_file", ""));
    file = tl_translation_locate(t->ctx, t->source, file);
    if (tl_path_is_file(file))
        tl_translation_set(t, "graph.mesh_file", json_string(file));
    else
        refuse(t, path, tl_format(t->ctx, "reads '%.200s', which is not there", file), "graph.mesh_file");
    if (tl_path_is_file(file) || tl_translation_is_given(t, "graph.mesh_file"))
        copy_number(t, "graph.mesh_level", builder, "max_level", NAN);
}

/* Returns the finest level of an icosahedron, or NaN for another mesh. */
static double set_mesh(const tl_translation *t, bool has_edges)
{
    const char *path = tl_format(t->ctx, "graph.nodes.%s.node_builder", t->import.hidden);
    const json_t *builder = tl_json_at(
        json_object_get(tl_json_at(t->import.config, "graph.nodes"), t->import.hidden), "node_builder");
    const char *class = tl_import_class(builder), *grid = tl_json_string(builder, "grid", "");
    double level = level_in(tl_json_at(builder, "resolution"), fmax);
    if (tl_equal(class, "TriNodes")) {
        tl_translation_set_number(t, "graph.mesh_level", level);
        if (t->has_region && has_edges)
            tl_translation_set_number(t, "domains.region.mesh_level", level);
    } else if (tl_equal(class, "StretchedTriNodes") && t->has_region) {
        level = tl_json_number(builder, "lam_resolution", NAN);
        tl_translation_set_number(t, "domains.region.mesh_level", level);
        copy_number(t, "graph.mesh_level", builder, "global_resolution", NAN);
        copy_number(t, "domains.region.margin_km", builder, "margin_radius_km", MARGIN_KM);
    } else if (tl_equal(class, "LimitedAreaTriNodes") && t->has_region && is_limited_area(t)) {
        tl_translation_set_number(t, "domains.region.mesh_level", level);
        copy_number(t, "domains.region.boundary_km", builder, "margin_radius_km", MARGIN_KM);
    } else if (tl_equal(class, "ReducedGaussianGridNodes") && tl_octahedral_size(grid) > 0 && !has_edges) {
        tl_translation_set(t, "graph.mesh", json_string(tl_lower(t->ctx, grid)));
        return NAN;
    } else if (tl_among(class, "NPZFileNodes ICONMultiMeshNodes")) {
        set_mesh_file(t, path, builder);
        return NAN;
    } else {
        refuse_builder(t, path, builder);
        return NAN;
    }
    tl_translation_set(t, "graph.mesh", json_string("icosahedron"));
    return level;
}

/* tlkit's processor has the edges of all levels from the lowest to the finest. */
static void set_processor_edges(const tl_translation *t, double finest)
{
    edge_set set = edges_of(t, TL_PROCESSOR);
    const json_t *builder = builder_at(set, 0), *scales = tl_json_at(builder, "scale_resolutions");
    if (tl_equal(tl_import_class(builder), "ICONTopologicalProcessorEdges") && !builder_at(set, 1))
        return;

    /* A number stands for the levels from 1 on, and none for those from 0. */
    double lowest = json_is_array(scales) ? level_in(scales, fmin) : json_is_number(scales);
    bool has_gaps = json_is_array(scales) && (double)json_array_size(scales) != finest - lowest + 1;
    bool stops_short = scales && level_in(scales, fmax) < finest;
    if (!tl_equal(tl_import_class(builder), "MultiScaleEdges") || builder_at(set, 1) || has_gaps ||
        stops_short || tl_json_int(builder, "x_hops", 1) != 1)
        refuse_builder(t, set.path, builder);
    else if (!isnan(finest) && (lowest > 0 || !is_limited_area(t))) /* An edge of level 0 is 7000 km long. */
        tl_translation_set_number(t, "graph.lowest_level", lowest);
}

static bool is_cutoff(const json_t *builder)
{
    return tl_equal(tl_import_class(builder), "CutOffEdges") &&
           tl_json_number(builder, "cutoff_factor", 0) > 0;
}

static void set_encoder_edges(const tl_translation *t)
{
    edge_set set = edges_of(t, TL_ENCODER);
    const json_t *builder = builder_at(set, 0), *second = builder_at(set, 1);
    const char *class = tl_import_class(builder);
    bool is_reversed = tl_among(class, "ReversedKNNEdges ICONTopologicalEncoderEdges");
    bool feeds_boundary =
        is_limited_area(t) && is_cutoff(second) && tl_json_at(second, "source_mask_attr_name");
    if (!(is_reversed || is_cutoff(builder) || tl_equal(class, "KNNEdges"))) {
        refuse_builder(t, set.path, builder);
        return;
    }
    if ((second && !feeds_boundary) || builder_at(set, 2))
        refuse_builder(t, set.path, second);

    tl_translation_set(t, "graph.encoder_reversed", json_boolean(is_reversed));
    copy_number(t, "graph.encoder_cutoff", builder, "cutoff_factor", 0);
    if (is_cutoff(builder))
        copy_number(t, "graph.encoder_neighbours", builder, "max_num_neighbours", CUTOFF_NEIGHBOURS);
    else
        copy_number(t, "graph.encoder_neighbours", builder, "num_nearest_neighbours", ICON_NEIGHBOURS);
    if (is_limited_area(t))
        copy_number(t, "graph.boundary_cutoff", second, "cutoff_factor", 0);
}

static void set_decoder_edges(const tl_translation *t)
{
    edge_set set = edges_of(t, TL_DECODER);
    const json_t *builder = builder_at(set, 0);
    if (tl_among(tl_import_class(builder), "KNNEdges ICONTopologicalDecoderEdges") && !builder_at(set, 1))
        copy_number(t, "graph.decoder_neighbours", builder, "num_nearest_neighbours", ICON_NEIGHBOURS);
    else
        refuse_builder(t, set.path, builder);
}

/* tlkit has one norm for an attribute in all sets of edges. */
static void set_edge_norm(const tl_translation *t, const char *key, const char *attribute, const char *class,
                          bool has_edges)
{
    static const tl_rule arguments[] = {{"norm dtype", TL_ANY},
                                        {"invert norm_by_group", TL_OFF},
                                        {"luse_rotated_features", TL_ONLY("true")},
                                        {0}};
    const char *common = NULL;
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        edge_set set = edges_of(t, stage);
        const json_t *block = tl_json_at(tl_json_at(set.block, "attributes"), attribute);
        if (!block || (stage == TL_PROCESSOR && !has_edges))
            continue;

        const char *path = tl_format(t->ctx, "%s.attributes.%s", set.path, attribute);
        tl_rule_check(t->ctx, &t->import, path, block, &(tl_rule){"", TL_ONLY(class), arguments},
                      TL_BEARS_ON_NEW_GRAPHS);
        const char *norm = tl_json_string(block, "norm", "none");
        if (!tl_among(norm, TL_EDGE_NORMS) || (common && !tl_equal(norm, common))) {
            refuse(t, path,
                   tl_format(t->ctx,
                             "has the norm %.40s, and tlkit has one for all edges, of: " TL_EDGE_NORMS, norm),
                   key);
            return;
        }
        common = norm;
    }

    bool is_reproduced = json_array_size(tl_json_at(t->import.checkpoint->description, "obstacles")) == 0;
    if (common && is_reproduced)
        tl_translation_set(t, key, json_string(common));
    tl_translation_adopt(t, NULL);
}

/* The choice of loss.area_weights, or NULL if there is none. */
static const char *kind_of_weights(const tl_translation *t, const json_t *attribute)
{
    const char *class = tl_import_class(attribute);
    if (tl_among(class, "SphericalAreaWeights AreaWeights") && !json_is_true(tl_json_at(attribute, "flat")))
        return "voronoi";
    if (tl_among(class, "PlanarAreaWeights MaskedPlanarAreaWeights AreaWeights") && is_limited_area(t))
        return "planar";

    bool has_usual_range = tl_json_number(attribute, "min_value", 1e-3) == 1e-3 &&
                           tl_json_number(attribute, "max_value", 1) == 1;
    if (tl_equal(class, "CosineLatWeightedAttribute") && has_usual_range)
        return "cosine";
    return tl_equal(class, "UniformWeights") ? "uniform" : NULL;
}

/* Whether the attribute of the points marks the region of a cutout. A saved graph has only the name to go by.
 */
static bool marks_region(const tl_translation *t, const char *name)
{
    const json_t *mask = json_object_get(tl_json_at(nodes_named(t, t->import.data), "attributes"), name);
    return t->has_region &&
           (mask ? tl_equal(tl_import_class(mask), "CutOutMask") : tl_after(name, "cutout") != NULL);
}

/* Returns whether a recipe can say where the mask lies. */
static bool set_output_mask(const tl_translation *t)
{
    const char *name = tl_import_output_mask_name(&t->import);
    tl_translation_set(t, "graph.limited_area", json_boolean(name != NULL));
    if (!name || marks_region(t, name))
        return true;
    refuse(t, "model.output_mask",
           tl_format(t->ctx, "is '%.100s', which is not the region of a cutout", name), "graph.file");
    return false;
}

static void set_point_weights(const tl_translation *t, tl_point_weighting weighting, bool is_saved)
{
    const json_t *attributes = tl_json_at(nodes_named(t, t->import.data), "attributes");
    const json_t *areas = json_object_get(attributes, weighting.attribute);
    bool reweights_region = weighting.mask && marks_region(t, weighting.mask);
    if (weighting.mask && !reweights_region) {
        refuse(t, "training.scalers",
               tl_format(t->ctx, "reweights '%.100s', which is not the region of a cutout", weighting.mask),
               "loss.area_weights");
        return;
    }

    const char *kind = is_saved ? NULL : kind_of_weights(t, areas);
    if (reweights_region && is_limited_area(t))
        kind = "uniform";
    if (kind)
        tl_translation_set(t, "loss.area_weights", json_string(kind));
    else if (!is_saved)
        refuse(t, tl_format(t->ctx, "graph.nodes.%s.attributes.%.100s", t->import.data, weighting.attribute),
               tl_format(t->ctx, "is %.100s, which is none of tlkit's area weights",
                         areas ? tl_import_class(areas) : "missing"),
               "loss.area_weights");

    if (is_limited_area(t))
        return;
    if (reweights_region)
        tl_translation_set_number(t, "domains.region.loss_share", weighting.share);
    else if (t->has_region && (kind || is_saved))
        tl_translation_set(t, "domains.region.loss_share", json_string("auto"));
}

/* With these the same as in the base's config, the base's graph is the config's, whether or not tlkit could
 * build it. */
static void keep_builders(const tl_translation *t, tl_point_weighting weighting)
{
    const json_t *config = t->import.config;
    json_t *kept = json_pack("{sO* sO* sO* sO* ss ss* so}", "mesh",
                             json_object_get(tl_json_at(config, "graph.nodes"), t->import.hidden),
                             "attributes", tl_json_at(nodes_named(t, t->import.data), "attributes"), "edges",
                             tl_json_at(config, "graph.edges"), "post_processors",
                             tl_json_at(config, "graph.post_processors"), "weights", weighting.attribute,
                             "mask", weighting.mask, "share", tl_json_real(weighting.share));
    json_object_set(kept, "matrices", tl_translate_matrices(t));
    if (!tl_json_at(config, "graph.edges"))
        json_object_set(kept, "file",
                        (json_t *)tl_translation_either(t, "system.input.graph", "hardware.files.graph"));
    tl_translation_keep(t, "graph", tl_json_own(t->ctx, kept));
}

void tl_translate_graph(const tl_translation *t, tl_point_weighting weighting)
{
    keep_builders(t, weighting);
    if (!set_output_mask(t))
        return;
    bool is_saved = json_object_get(t->import.recipe, "graph.file") ||
                    json_is_string(json_object_get(t->options.given, "graph.file"));
    if (!is_saved && tl_rule_is_empty(tl_json_at(t->import.config, "graph.edges"))) {
        refuse(t, "graph", "has no builders, and its saved graph is not there", "graph.file");
        return;
    }
    set_point_weights(t, weighting, is_saved);

    /* tlkit would give a saved graph's edges the base's scale. */
    bool has_edges = !t->import.model || t->import.model->blocks[TL_PROCESSOR].kind->has_edges;
    set_edge_norm(t, "edges.length_norm", "edge_length", "EdgeLength", has_edges);
    set_edge_norm(t, "edges.direction_norm", "edge_dirs", "EdgeDirection", has_edges);
    if (is_saved && tl_rule_is_empty(tl_json_at(t->import.config, "graph.edges")))
        tl_translation_note(t, "the saved graph's edges get the scale of the base's, since the config does "
                               "not say what theirs is");
    if (is_saved)
        return;

    double finest = set_mesh(t, has_edges);
    if (has_edges)
        set_processor_edges(t, finest);
    set_encoder_edges(t);
    set_decoder_edges(t);
}
