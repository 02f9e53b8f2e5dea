/* The two matrices of Anemoi's TruncatedConnection. They are no part of a state_dict: an inference checkpoint
 * has them in its modules, and a training checkpoint only if they are edges of its graph. */
#include "base/text.h"
#include "checkpoint/anemoi/import.h"

static const char *const way_names[TL_WAYS] = {[TL_TO_COARSE] = "down", [TL_TO_POINTS] = "up"};

/* One of the matrices, with an edge for each entry. It has no edges after an error. */
typedef struct {
    tl_edges edges;
    size_t sources, targets; /* its columns and its rows */
} interpolation;

static const json_t *residual_of(const tl_import *import)
{
    const json_t *residual = tl_import_setting(import, import->config, "model.residual");
    return tl_equal(tl_import_class(residual), "TruncatedConnection") ? residual : NULL;
}

static const char *name_of_coarse_nodes(const tl_import *import)
{
    const char *name =
        json_string_value(json_array_get(tl_json_at(residual_of(import), "truncation_down_edges_name"), 2));
    return name ? name : tl_json_string(residual_of(import), "truncation_nodes", "truncation");
}

static const tl_stored_tensor *tensor_at(tl_ctx *ctx, const tl_import *import, const tl_py *object)
{
    return tl_torch_tensor(ctx, import->file, object, "a part of the truncation");
}

/* The row of each entry of a matrix in compressed rows. NULL after an error. */
static int32_t *rows_of_entries(tl_ctx *ctx, const tl_stored_tensor *starts, size_t rows, size_t entries)
{
    if (!tl_require(ctx, starts->count == rows + 1, "its truncation has not one start for each row"))
        return NULL;

    const int32_t *start = tl_stored_integers(ctx, starts);
    int32_t *found = TL_NEW(ctx, int32_t, entries);
    for (size_t e = 0, row = 0; tl_ok(ctx) && e < entries; e++) {
        while (row < rows && (size_t)start[row + 1] <= e)
            row++;
        found[e] = (int32_t)row;
    }
    return found;
}

/* A matrix in compressed rows is pickled as the starts of its rows, its columns, its values and its shape.
 * One in coordinates, as before July 2026, has its rows above its columns in one tensor, its values and its
 * shape. */
static interpolation from_matrix(tl_ctx *ctx, const tl_import *import, const tl_py *matrix)
{
    const char *layout = tl_py_text(tl_py_item(tl_py_call(tl_py_item(matrix, 0), "_get_layout"), 0), "");
    bool compressed = !tl_equal(layout, "torch.sparse_coo");
    size_t first = compressed ? 1 : 0;
    const tl_py *parts = tl_py_item(matrix, 1), *shape = tl_py_item(parts, first + 2);
    const tl_stored_tensor *indices = tensor_at(ctx, import, tl_py_item(parts, first)),
                           *values = tensor_at(ctx, import, tl_py_item(parts, first + 1));
    if (!tl_require(ctx,
                    tl_among(layout, "torch.sparse_coo torch.sparse_csr") &&
                        indices->count == (compressed ? 1 : 2) * values->count,
                    "its truncation is neither in coordinates nor in compressed rows"))
        return (interpolation){0};

    if (tl_py_call(shape, "Size"))
        shape = tl_py_item(shape->args, 0);
    interpolation found = {.edges = {.count = values->count, .features = tl_stored_floats(ctx, values)},
                           .sources = (size_t)tl_py_int(tl_py_item(shape, 1), 0),
                           .targets = (size_t)tl_py_int(tl_py_item(shape, 0), 0)};
    int32_t *index = tl_stored_integers(ctx, indices);
    if (!tl_ok(ctx))
        return (interpolation){0};

    if (compressed) {
        const tl_stored_tensor *starts = tensor_at(ctx, import, tl_py_item(parts, 0));
        found.edges.source = index;
        found.edges.target = rows_of_entries(ctx, starts, found.targets, values->count);
    } else {
        found.edges.target = index;
        found.edges.source = index + values->count;
    }
    return tl_ok(ctx) ? found : (interpolation){0};
}

/* The attributes of a truncation's coarse nodes. */
static const tl_py *coarse_attributes(const tl_import *import)
{
    const tl_py *stores = tl_py_get(import->hetero_data, "_node_store_dict");
    return tl_py_get(tl_py_get(stores, name_of_coarse_nodes(import)), "_mapping");
}

/* NULL if the graph has no such edges. */
static const tl_py *edge_attributes(const tl_import *import, const char *from, const char *to)
{
    const tl_py *stores = tl_py_fields(tl_py_get(import->hetero_data, "_edge_store_dict")), *found = NULL;
    for (size_t s = 0; s < tl_py_pairs(stores); s++) {
        const tl_py *key = tl_py_item(stores, 2 * s);
        if (tl_equal(tl_py_text(tl_py_item(key, 0), ""), from) &&
            tl_equal(tl_py_text(tl_py_item(key, 2), ""), to))
            found = tl_py_get(tl_py_item(stores, 2 * s + 1), "_mapping");
    }
    return found;
}

/* Whether Anemoi takes the graph's edges and their weights as they are. Up to anemoi-models 0.14 the edges
 * had other defaults, so the config must name them. */
static bool uses_plain_edges(const json_t *residual)
{
    return tl_json_at(residual, "truncation_down_edges_name") && !tl_json_at(residual, "truncation_config") &&
           !tl_json_at(residual, "truncation_down_file_path") &&
           !tl_json_at(residual, "src_node_weight_attribute") &&
           !json_is_true(tl_json_at(residual, "row_normalize"));
}

static interpolation from_graph(tl_ctx *ctx, const tl_import *import, int way)
{
    bool down = way == TL_TO_COARSE;
    const char *coarse_name = name_of_coarse_nodes(import);
    const tl_py *attributes = down ? edge_attributes(import, import->data, coarse_name)
                                   : edge_attributes(import, coarse_name, import->data);
    const json_t *residual = residual_of(import);
    if (!tl_require(ctx, attributes && uses_plain_edges(residual),
                    "it lacks the matrices of its truncation; give the inference checkpoint of the same "
                    "step, which has them"))
        return (interpolation){0};

    const char *weight_name = tl_json_string(residual, "edge_weight_attribute", "gauss_weight");
    const tl_stored_tensor *index = tensor_at(ctx, import, tl_py_get(attributes, "edge_index"));
    const tl_stored_tensor *weights = tensor_at(ctx, import, tl_py_get(attributes, weight_name));
    const tl_stored_tensor *places = tensor_at(ctx, import, tl_py_get(coarse_attributes(import), "x"));
    if (!tl_require(ctx, index->count == 2 * weights->count,
                    "its truncation has not one weight for each edge"))
        return (interpolation){0};

    int32_t *ends = tl_stored_integers(ctx, index);
    if (!ends)
        return (interpolation){0};
    size_t points = import->checkpoint->graphs->points.count, coarse = places->count / 2;
    return (interpolation){.edges = {.count = weights->count,
                                     .source = ends,
                                     .target = ends + weights->count,
                                     .features = tl_stored_floats(ctx, weights)},
                           .sources = down ? points : coarse,
                           .targets = down ? coarse : points};
}

static void read_way(tl_ctx *ctx, const tl_import *import, int way)
{
    const tl_py *model = tl_import_module(import, tl_torch_root(import->file), "model");
    const tl_py *provider = tl_import_module(import, tl_import_module(import, model, "residual"),
                                             tl_format(ctx, "provider_%s", way_names[way]));
    const tl_py *matrix = tl_py_call(tl_py_get(provider, "projection_matrix"), "_rebuild_sparse_tensor");
    interpolation found = matrix ? from_matrix(ctx, import, matrix) : from_graph(ctx, import, way);

    tl_graph *graph = import->checkpoint->graphs;
    bool down = way == TL_TO_COARSE;
    size_t points = down ? found.sources : found.targets, coarse = down ? found.targets : found.sources;
    if (down)
        graph->truncation.nodes = coarse;
    bool fits = found.edges.count > 0 && points == graph->points.count && coarse == graph->truncation.nodes &&
                coarse <= TL_MAX_NODES;
    if (tl_require(ctx, fits, "its truncation does not fit its points"))
        tl_weights_check(ctx, &found.edges, found.sources, found.targets);
    if (tl_ok(ctx))
        graph->truncation.ways[way] = tl_weights_renumbered(ctx, &found.edges, NULL, NULL, found.targets);
}

int tl_import_truncation(tl_ctx *ctx, const tl_import *import)
{
    if (!tl_ok(ctx) || !residual_of(import))
        return 0;
    read_way(ctx, import, TL_TO_COARSE);
    read_way(ctx, import, TL_TO_POINTS);

    /* On another graph, the octahedral grid with about as many nodes, 4 N (N + 9), takes their place. */
    int64_t nearest = llround((sqrt(81 + (double)import->checkpoint->graphs->truncation.nodes) - 9) / 2);
    int64_t size = tl_py_int(tl_py_get(coarse_attributes(import), "octahedral"), nearest);
    return (int)TL_MIN(TL_MAX(size, 1), TL_MAX_OCTAHEDRAL);
}
