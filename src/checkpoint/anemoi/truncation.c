/* The two matrices of Anemoi's TruncatedConnection. They are no part of a state_dict: an inference checkpoint
 * has them in its modules, and a training checkpoint only if they are edges of its graph. */
#include "base/text.h"
#include "checkpoint/anemoi/import.h"

static const char *const way_names[TL_WAYS] = {"down", "up"};

static const json_t *residual_of(const tl_import *import)
{
    const json_t *residual = tl_import_setting(import, import->config, "model.residual");
    return tl_equal(tl_import_class(residual), "TruncatedConnection") ? residual : NULL;
}

const char *tl_import_coarse_name(const tl_import *import)
{
    const char *name =
        json_string_value(json_array_get(tl_json_at(residual_of(import), "truncation_down_edges_name"), 2));
    return name ? name : tl_json_string(residual_of(import), "truncation_nodes", "truncation");
}

static const tl_stored_tensor *tensor_at(tl_ctx *ctx, const tl_import *import, const tl_py *object)
{
    return tl_torch_tensor(ctx, import->file, object, "a part of the truncation");
}

/* Compressed rows are their starts, the columns, the values and the shape. Coordinates, as before July 2026,
 * are the rows above the columns, the values and the shape. */
static tl_edges from_matrix(tl_ctx *ctx, const tl_import *import, const tl_py *matrix, size_t sizes[2])
{
    const char *layout = tl_py_text(tl_py_item(tl_py_call(tl_py_item(matrix, 0), "_get_layout"), 0), "");
    bool compressed = !tl_equal(layout, "torch.sparse_coo");
    const tl_py *parts = tl_py_item(matrix, 1), *shape = tl_py_item(parts, 2 + compressed);
    const tl_stored_tensor *indices = tensor_at(ctx, import, tl_py_item(parts, compressed)),
                           *values = tensor_at(ctx, import, tl_py_item(parts, 1 + compressed));
    shape = tl_py_call(shape, "Size") ? tl_py_item(shape->args, 0) : shape;
    sizes[0] = (size_t)tl_py_int(tl_py_item(shape, 1), 0);
    sizes[1] = (size_t)tl_py_int(tl_py_item(shape, 0), 0);
    if (!tl_require(ctx,
                    tl_among(layout, "torch.sparse_coo torch.sparse_csr") &&
                        indices->count == (compressed ? 1 : 2) * values->count,
                    "its truncation is neither in coordinates nor in compressed rows"))
        return (tl_edges){0};

    int32_t *index = tl_stored_integers(ctx, indices);
    tl_edges edges = {values->count, index, index, tl_stored_floats(ctx, values)};
    if (!tl_ok(ctx))
        return (tl_edges){0};
    if (!compressed) {
        edges.source = index + edges.count;
        return edges;
    }

    const tl_stored_tensor *starts = tensor_at(ctx, import, tl_py_item(parts, 0));
    if (!tl_require(ctx, starts->count == sizes[1] + 1, "its truncation has not one start for each row"))
        return (tl_edges){0};
    const int32_t *start = tl_stored_integers(ctx, starts);
    edges.target = TL_NEW(ctx, int32_t, edges.count);
    for (size_t e = 0, row = 0; tl_ok(ctx) && e < edges.count; e++) {
        while (row < sizes[1] && (size_t)start[row + 1] <= e)
            row++;
        edges.target[e] = (int32_t)row;
    }
    return edges;
}

static const tl_py *attributes_of(const tl_py *hetero_data, const char *nodes)
{
    return tl_py_get(tl_py_get(tl_py_get(hetero_data, "_node_store_dict"), nodes), "_mapping");
}

static tl_edges from_graph(tl_ctx *ctx, const tl_import *import, const tl_py *hetero_data, int way,
                           size_t sizes[2])
{
    const char *ends[] = {import->data, tl_import_coarse_name(import)};
    const tl_py *stores = tl_py_fields(tl_py_get(hetero_data, "_edge_store_dict")), *attributes = NULL;
    for (size_t s = 0; s < tl_py_pairs(stores); s++)
        if (tl_equal(tl_py_text(tl_py_item(tl_py_item(stores, 2 * s), 0), ""), ends[way]) &&
            tl_equal(tl_py_text(tl_py_item(tl_py_item(stores, 2 * s), 2), ""), ends[1 - way]))
            attributes = tl_py_get(tl_py_item(stores, 2 * s + 1), "_mapping");
    const json_t *residual = residual_of(import);
    if (!tl_require(ctx,
                    attributes && !tl_json_at(residual, "truncation_config") &&
                        !tl_json_at(residual, "truncation_down_file_path") &&
                        /* Up to anemoi-models 0.14 the edges had other defaults. */
                        tl_json_at(residual, "truncation_down_edges_name") &&
                        !tl_json_at(residual, "src_node_weight_attribute") &&
                        !json_is_true(tl_json_at(residual, "row_normalize")),
                    "it lacks the matrices of its truncation; give the inference checkpoint of the same "
                    "step, which has them"))
        return (tl_edges){0};
    const tl_stored_tensor *index = tensor_at(ctx, import, tl_py_get(attributes, "edge_index")),
                           *weights = tensor_at(
                               ctx, import,
                               tl_py_get(attributes,
                                         tl_json_string(residual, "edge_weight_attribute", "gauss_weight"))),
                           *coarse =
                               tensor_at(ctx, import, tl_py_get(attributes_of(hetero_data, ends[1]), "x"));
    if (!tl_require(ctx, index->count == 2 * weights->count,
                    "its truncation has not one weight for each edge"))
        return (tl_edges){0};
    sizes[way] = import->checkpoint->graphs->points.count;
    sizes[1 - way] = coarse->count / 2;
    int32_t *both = tl_stored_integers(ctx, index);
    return both ? (tl_edges){weights->count, both, both + weights->count, tl_stored_floats(ctx, weights)}
                : (tl_edges){0};
}

int tl_import_truncation(tl_ctx *ctx, const tl_import *import)
{
    if (!tl_ok(ctx) || !residual_of(import))
        return 0;
    tl_graph *graph = import->checkpoint->graphs;
    const tl_py *hetero_data = import->hetero_data,
                *model = tl_import_module(import, tl_torch_root(import->file), "model"),
                *module = tl_import_module(import, model, "residual");
    for (int way = 0; way < TL_WAYS; way++) {
        const tl_py *matrix = tl_py_call(
            tl_py_get(tl_import_module(import, module, tl_format(ctx, "provider_%s", way_names[way])),
                      "projection_matrix"),
            "_rebuild_sparse_tensor");
        size_t sizes[2] = {0}; /* of the sources and of the targets */
        tl_edges edges = matrix ? from_matrix(ctx, import, matrix, sizes)
                                : from_graph(ctx, import, hetero_data, way, sizes);
        if (way == 0)
            graph->truncation.nodes = sizes[1];
        if (tl_require(ctx,
                       edges.count > 0 && sizes[way] == graph->points.count &&
                           sizes[1 - way] == graph->truncation.nodes && sizes[1 - way] <= TL_MAX_NODES,
                       "its truncation does not fit its points"))
            tl_weights_check(ctx, &edges, sizes[0], sizes[1]);
        if (tl_ok(ctx))
            graph->truncation.ways[way] = tl_weights_renumbered(ctx, &edges, NULL, NULL, sizes[1]);
    }
    /* On another graph, the octahedral grid with about as many nodes, 4 N (N + 9), takes their place. */
    int64_t nearest = llround((sqrt(81 + (double)graph->truncation.nodes) - 9) / 2),
            size = tl_py_int(
                tl_py_get(attributes_of(hetero_data, tl_import_coarse_name(import)), "octahedral"), nearest);
    return (int)TL_MIN(TL_MAX(size, 1), TL_MAX_OCTAHEDRAL);
}
