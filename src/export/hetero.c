#include "export/hetero.h"

#include "base/text.h"
#include "graph/features.h"
#include "graph/limited.h"

#include <strings.h>

void tl_hetero_turn_columns(float *values, size_t rows, size_t width, tl_hetero_values kind)
{
    for (float *row = values; row < values + rows * width; row += width) {
        float first = row[1];
        row[1] = kind == TL_SQUARED_VALUES ? row[2] : -row[2];
        row[2] = first;
    }
}

/* Turns directions of the old convention to today's, and returns whether it did. Directions with an offset
 * stay, since a turn would give the two components different ones, and so do those in unusual columns
 * and those that are taken at the source. */
static bool turn(tl_ctx *ctx, tl_edges *edges, const tl_edge_style *style)
{
    if (!style || !style->quarter_turn || style->at_source || style->columns.direction != 1 ||
        fabs(style->direction_offset) > 1e-3 * fabs(style->direction_scale))
        return false;

    size_t count = edges->count * edges->width;
    edges->features = memcpy(TL_NEW(ctx, float, count), edges->features, count * sizeof(float));
    tl_hetero_turn_columns(edges->features, edges->count, edges->width, TL_SIGNED_VALUES);
    return true;
}

static const void *make_index(tl_ctx *ctx, const void *payload)
{
    const tl_edges *edges = payload;
    int32_t *ends = TL_NEW(ctx, int32_t, 2 * edges->count);
    memcpy(ends, edges->source, edges->count * sizeof *ends);
    memcpy(ends + edges->count, edges->target, edges->count * sizeof *ends);
    return ends;
}

/* A run of the edges' features. */
typedef struct {
    const char *name;
    const tl_edges *edges;
    size_t first, count;
} edge_attribute;

static const void *make_attribute(tl_ctx *ctx, const void *payload)
{
    const edge_attribute *a = payload;
    float *values = TL_NEW(ctx, float, a->edges->count * a->count);
    for (size_t e = 0; e < a->edges->count; e++)
        memcpy(values + e * a->count, a->edges->features + e * a->edges->width + a->first,
               a->count * sizeof *values);
    return values;
}

/* The attribute that starts at a column. Features of no known style, which is then NULL, make up one. */
static edge_attribute attribute_at(const tl_edges *edges, const tl_edge_style *style, size_t column)
{
    edge_attribute a = {.name = "edge_features", .edges = edges, .first = column, .count = edges->width};
    if (style) {
        bool is_length = (int)column == style->columns.length;
        a.name = is_length ? "edge_length" : "edge_dirs";
        a.count = is_length ? 1 : 2;
    }
    return a;
}

/* Returns their names. */
static json_t *add_attributes(tl_ctx *ctx, tl_object *store, const tl_edges *edges,
                              const tl_edge_style *style)
{
    json_t *names = tl_json_own(ctx, json_array());
    size_t column = 0;
    while (column < edges->width) {
        edge_attribute *a = TL_NEW(ctx, edge_attribute, 1);
        *a = attribute_at(edges, style, column);
        tl_object_set(ctx, store, a->name,
                      tl_object_tensor(ctx, TL_F32, 2, (int64_t)edges->count, (int64_t)a->count,
                                       (tl_content){0, make_attribute, a}));
        json_array_append_new(names, json_string(a->name));
        column += a->count;
    }
    return names;
}

/* Adds a set of nodes or edges to one of the graph's dictionaries. Returns the set's attributes. */
static tl_object *add_store(tl_ctx *ctx, tl_object *parent, const char *dict, const char *class,
                            tl_object *key, const json_t *attributes)
{
    tl_object *store = tl_instance(ctx, class, NULL), *stores = tl_object_get(parent, dict);
    tl_object_set(ctx, store, "_parent", parent);
    tl_object_set(ctx, store, "_key", key);
    tl_object_append(ctx, stores, key);
    tl_object_append(ctx, stores, store);
    return tl_object_set(ctx, store, "_mapping", tl_object_of(ctx, attributes));
}

static tl_object *add_nodes(tl_ctx *ctx, tl_object *parent, const char *name, const tl_nodes *nodes,
                            const json_t *attributes)
{
    tl_object *store = add_store(ctx, parent, "_node_store_dict", "torch_geometric.data.storage.NodeStorage",
                                 tl_object_text(ctx, name), attributes);
    tl_object_set(
        ctx, store, "x",
        tl_object_tensor(ctx, TL_F32, 2, (int64_t)nodes->count, 2, (tl_content){.payload = nodes->radians}));
    return store;
}

/* The attributes that Anemoi's stock configurations name. */
static void add_points(tl_ctx *ctx, tl_object *parent, const tl_graph *graph)
{
    size_t count = graph->points.count;
    tl_object *store = add_nodes(ctx, parent, "data", &graph->points,
                                 tl_template(ctx, "{'node_type': 'AnemoiDatasetNodes'}"));

    float *all = TL_NEW(ctx, float, count), *regional = TL_NEW(ctx, float, count), largest = 0;
    bool *inside = TL_NEW(ctx, bool, count), *outside = TL_NEW(ctx, bool, count);
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, graph->weights[i]);
    for (size_t i = 0; i < count; i++) {
        all[i] = graph->weights[i] / largest;
        inside[i] = i < graph->n_regional;
        outside[i] = !inside[i];
        regional[i] = inside[i] ? all[i] : 0;
    }

    const struct {
        const char *name;
        tl_dtype type;
        const void *values;
    } arrays[] = {{"area_weight", TL_F32, all},
                  {"cutout_mask", TL_U8, inside},
                  {"boundary_mask", TL_U8, outside},
                  {"lam_area_weight", TL_F32, regional}};
    for (size_t a = 0; a < (graph->n_regional > 0 ? TL_COUNT(arrays) : 1); a++)
        tl_object_set(ctx, store, arrays[a].name,
                      tl_object_tensor(ctx, arrays[a].type, 2, (int64_t)count, 1,
                                       (tl_content){.payload = arrays[a].values}));
    if (graph->output_mask && !tl_limited_is_region(graph))
        tl_object_set(
            ctx, store, "output_mask",
            tl_object_tensor(ctx, TL_U8, 2, (int64_t)count, 1, (tl_content){.payload = graph->output_mask}));
}

tl_object *tl_hetero_key(tl_ctx *ctx, const char *from, const char *to)
{
    return TL_PY_TUPLE(tl_object_text(ctx, from), tl_object_text(ctx, "to"), tl_object_text(ctx, to));
}

static void add_edges(tl_ctx *ctx, tl_hetero *hetero, tl_set stage, const json_t *attributes)
{
    tl_edge_style fitted;
    const tl_edge_style *style = tl_edge_style_recognise(&hetero->graph, stage, &fitted) ? &fitted : NULL;
    tl_edges *edges = &hetero->graph.edges[stage];
    hetero->turned[stage] = turn(ctx, edges, style);

    int64_t count = (int64_t)edges->count;
    tl_object *key =
        tl_hetero_key(ctx, stage == TL_ENCODER ? "data" : "hidden", stage == TL_DECODER ? "data" : "hidden");
    tl_object *store = add_store(ctx, hetero->object, "_edge_store_dict",
                                 "torch_geometric.data.storage.EdgeStorage", key, attributes);
    hetero->edge_index[stage] =
        tl_object_set(ctx, store, "edge_index",
                      tl_object_tensor(ctx, TL_I32, 2, 2, count, (tl_content){0, make_index, edges}));
    hetero->attributes[stage] = add_attributes(ctx, store, edges, style);
}

/* A node lies where those that it is made of do, on average. The edges lead from those to the `count` nodes.
 */
static tl_nodes *mean_places(tl_ctx *ctx, const tl_nodes *known, tl_edges edges, size_t count)
{
    tl_nodes *nodes = TL_NEW(ctx, tl_nodes, 1);
    *nodes = (tl_nodes){count, TL_NEW(ctx, float, 2 * count), TL_NEW(ctx, tl_vec, count)};
    for (size_t e = 0; e < edges.count; e++)
        nodes->places[edges.target[e]] =
            tl_along(nodes->places[edges.target[e]], edges.features[e], known->places[edges.source[e]]);
    for (size_t i = 0; i < count; i++) {
        tl_vec at = nodes->places[i];
        nodes->radians[2 * i] = (float)atan2(at.z, hypot(at.x, at.y));
        nodes->radians[2 * i + 1] = (float)atan2(at.y, at.x);
    }
    return nodes;
}

static void add_matrix(tl_ctx *ctx, tl_object *parent, const char *from, const char *to,
                       const tl_edges *edges)
{
    tl_object *store = add_store(ctx, parent, "_edge_store_dict", "torch_geometric.data.storage.EdgeStorage",
                                 tl_hetero_key(ctx, from, to), tl_template(ctx, "{'edge_type': 'KNNEdges'}"));
    tl_object_set(
        ctx, store, "edge_index",
        tl_object_tensor(ctx, TL_I32, 2, 2, (int64_t)edges->count, (tl_content){0, make_index, edges}));
    tl_object_set(
        ctx, store, TL_COARSE_WEIGHT,
        tl_object_tensor(ctx, TL_F32, 2, (int64_t)edges->count, 1, (tl_content){.payload = edges->features}));
}

/* With the size of their octahedral grid, tlkit can make the like on other points. */
static json_t *grid_builder(tl_ctx *ctx, int size)
{
    return tl_template(ctx, "{'node_type': 'LatLonNodes', 'octahedral': %d}", size);
}

static void add_matrices(tl_ctx *ctx, const tl_hetero *hetero, const tl_model_config *model)
{
    const tl_graph *graph = &hetero->graph;
    const tl_edges *ways = graph->truncation.ways;
    if (model->truncation > 0) {
        add_nodes(ctx, hetero->object, TL_COARSE,
                  mean_places(ctx, &graph->points, ways[TL_TO_COARSE], graph->truncation.nodes),
                  grid_builder(ctx, model->truncation));
        add_matrix(ctx, hetero->object, "data", TL_COARSE, &ways[TL_TO_COARSE]);
        add_matrix(ctx, hetero->object, TL_COARSE, "data", &ways[TL_TO_POINTS]);
    }
    if (model->noise.grid > 0) {
        add_nodes(ctx, hetero->object, TL_NOISE_NODES,
                  mean_places(ctx, &graph->mesh, tl_edges_reversed(graph->noise.weights), graph->noise.nodes),
                  grid_builder(ctx, model->noise.grid));
        add_matrix(ctx, hetero->object, TL_NOISE_NODES, "hidden", &graph->noise.weights);
    }
}

/* Anemoi notes which builder made each set. With the numbers beside it, tlkit can build the like again. */
static const char *mesh_class(const tl_graph *graph, tl_hetero_origin origin)
{
    const char *mesh = origin.recipe->graph.mesh;
    if (origin.cannot_rebuild || strcasecmp(mesh, "base") == 0)
        return "LatLonNodes";
    if (strcasecmp(mesh, "icosahedron") != 0)
        return "ReducedGaussianGridNodes";
    if (graph->output_mask)
        return "LimitedAreaTriNodes";
    return graph->n_regional > 0 ? "StretchedTriNodes" : "TriNodes";
}

static json_t *mesh_builder(tl_ctx *ctx, const tl_graph *graph, tl_hetero_origin origin)
{
    json_t *builder = tl_template(ctx, "{'node_type': '%s'}", mesh_class(graph, origin));
    const tl_domain_recipe *domain = origin.recipe->domains;
    double margin_km = graph->output_mask ? domain->boundary_km : domain->margin_km;
    if (graph->n_regional > 0 && !isnan(margin_km))
        json_object_set_new(builder, "margin_radius_km", json_real(margin_km));
    return builder;
}

static json_t *edge_builder(tl_ctx *ctx, tl_set stage, tl_hetero_origin origin)
{
    const tl_recipe *recipe = origin.recipe;
    if (origin.cannot_rebuild)
        return tl_template(ctx, "{}");
    if (stage == TL_ENCODER && recipe->graph.encoder_reversed)
        return tl_template(ctx, "{'edge_type': '%s'}",
                           recipe->graph.encoder_cutoff > 0 ? "ReversedCutOffEdges" : "ReversedKNNEdges");
    if (stage == TL_ENCODER && recipe->graph.encoder_cutoff > 0)
        return tl_template(ctx,
                           "{'edge_type': 'CutOffEdges', 'cutoff_factor': %.17g, 'max_num_neighbours': %d}",
                           recipe->graph.encoder_cutoff, recipe->graph.encoder_neighbours);
    return tl_template(ctx, "{'edge_type': '%s'}", stage == TL_PROCESSOR ? "MultiScaleEdges" : "KNNEdges");
}

static tl_object *empty_hetero_data(tl_ctx *ctx)
{
    tl_object *object = tl_instance(ctx, "torch_geometric.data.hetero_data.HeteroData",
                                    tl_template(ctx, "{'_node_store_dict': {}, '_edge_store_dict': {}}"));
    tl_object_set(ctx, object, "_edge_attr_cls",
                  TL_OBJECT(TL_NAME, "torch_geometric.data.graph_store.EdgeAttr", NULL));
    tl_object_set(ctx, object, "_tensor_attr_cls",
                  TL_OBJECT(TL_NAME, "torch_geometric.data.feature_store.TensorAttr", NULL));

    tl_object *global =
        tl_instance(ctx, "torch_geometric.data.storage.BaseStorage", tl_template(ctx, "{'_mapping': {}}"));
    tl_object_set(ctx, object, "_global_store", global);
    tl_object_set(ctx, global, "_parent", object);
    return object;
}

tl_hetero *tl_hetero_new(tl_ctx *ctx, const tl_graph *graph, tl_hetero_origin origin)
{
    tl_hetero *hetero = TL_NEW(ctx, tl_hetero, 1);
    hetero->graph = *graph;
    hetero->object = empty_hetero_data(ctx);

    add_points(ctx, hetero->object, graph);
    add_nodes(ctx, hetero->object, "hidden", &graph->mesh, mesh_builder(ctx, graph, origin));
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {

        json_t *builder = edge_builder(ctx, stage, origin);
        if (stage == TL_ENCODER && graph->output_mask)
            json_object_set_new(builder, "boundary_cutoff_factor",
                                json_real(origin.recipe->graph.boundary_cutoff));
        if (stage != TL_PROCESSOR && graph->keeps_edges && !origin.cannot_rebuild)
            json_object_set_new(builder, "kept_from_neighbours",
                                json_integer(stage == TL_ENCODER ? origin.recipe->graph.encoder_neighbours
                                                                 : origin.recipe->graph.decoder_neighbours));
        if (graph->edges[stage].count > 0)
            add_edges(ctx, hetero, stage, builder);
    }
    if (origin.model)
        add_matrices(ctx, hetero, origin.model);
    return hetero;
}

tl_object *tl_hetero_connection(tl_ctx *ctx, tl_object *graph, const char *end)
{
    return TL_PY_RESULT("anemoi.models.layers.residual.TruncatedConnection", graph, tl_object_of(ctx, NULL),
                        tl_object_text(ctx, TL_COARSE_WEIGHT), tl_object_of(ctx, NULL),
                        tl_hetero_key(ctx, TL_COARSE, end), tl_hetero_key(ctx, "data", TL_COARSE));
}

tl_object *tl_hetero_chain(tl_ctx *ctx, const tl_edges ways[TL_WAYS], const size_t sizes[3])
{
    static const char *const names[] = {"data", TL_COARSE, "end"};
    tl_object *graph = empty_hetero_data(ctx);
    for (size_t i = 0; i < TL_COUNT(names); i++)
        add_store(ctx, graph, "_node_store_dict", "torch_geometric.data.storage.NodeStorage",
                  tl_object_text(ctx, names[i]), tl_template(ctx, "{'num_nodes': %zu}", sizes[i]));
    for (int way = 0; way < TL_WAYS; way++)
        add_matrix(ctx, graph, names[way], names[way + 1], &ways[way]);
    return tl_hetero_connection(ctx, graph, names[TL_WAYS]);
}
