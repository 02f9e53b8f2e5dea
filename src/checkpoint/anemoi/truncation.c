/* The two matrices that take the reference field to a coarse grid and back. Up to anemoi-models 0.10 they
 * belong to the model itself, and from 0.11 to its TruncatedConnection. */
#include "graph/truncation.h"
#include "base/text.h"
#include "checkpoint/anemoi/matrices.h"

static const char *const way_names[TL_WAYS] = {[TL_TO_COARSE] = "down", [TL_TO_POINTS] = "up"};
static const char *const descriptions[TL_WAYS] = {[TL_TO_COARSE] = "the way down of its truncation",
                                                  [TL_TO_POINTS] = "the way up of its truncation"};

static const tl_py *pickled_model(const tl_import *import)
{
    return tl_import_module(import, tl_torch_root(import->file), "model");
}

/* Either way may be absent. A training checkpoint has the content of the files among its hyperparameters. */
static tl_matrix_origin origin_in_model(tl_ctx *ctx, const tl_import *import, int way)
{
    const tl_py *model = pickled_model(import), *apart = tl_py_get(model, "truncation"),
                *stored =
                    tl_py_get(tl_py_get(tl_torch_root(import->file), "hyper_parameters"), "truncation_data");
    tl_matrix_origin origin = {.what = descriptions[way],
                               .tensor =
                                   tl_py_get(apart ? apart : model, tl_format(ctx, "A_%s", way_names[way])),
                               .object = tl_py_get(stored, way_names[way])};

    const char *name = way == TL_TO_COARSE ? "truncation" : "truncation_inv";
    origin.file_key = tl_format(ctx, "system.input.%s", name);
    if (!tl_json_at(import->config, origin.file_key))
        origin.file_key = tl_format(ctx, "hardware.files.%s", name);
    origin.file = tl_json_string(import->config, origin.file_key, NULL);

    const char *folder = tl_json_string(import->config, "hardware.paths.truncation", NULL);
    if (origin.file && folder && *origin.file != '/')
        origin.file = tl_format(ctx, "%s/%s", folder, origin.file);
    return origin;
}

/* Up to anemoi-models 0.14 the config names the coarse nodes, and edges weigh 1 by default. Later it names
 * the edges. Those that Anemoi builds from a truncation_config are not in the graph. */
static void name_edges(tl_ctx *ctx, const tl_import *import, const json_t *residual, int way,
                       tl_matrix_origin *origin)
{
    const json_t *ends = tl_json_at(residual, tl_format(ctx, "truncation_%s_edges_name", way_names[way]));
    origin->edge_weight = tl_json_string(residual, "edge_weight_attribute", ends ? "gauss_weight" : NULL);
    origin->source_weight = tl_json_string(residual, "src_node_weight_attribute", NULL);
    if (tl_json_at(residual, "truncation_config"))
        return;

    const char *coarse = tl_json_string(residual, "truncation_nodes", NULL);
    if (ends)
        coarse = json_string_value(json_array_get(ends, way == TL_TO_COARSE ? 2 : 0));
    origin->from = way == TL_TO_COARSE ? import->data : coarse;
    origin->to = way == TL_TO_COARSE ? coarse : import->data;
}

static tl_matrix_origin origin_in_connection(tl_ctx *ctx, const tl_import *import, const json_t *residual,
                                             int way)
{
    const tl_py *connection = tl_import_module(import, pickled_model(import), "residual");
    const tl_py *holder = tl_import_module(import, connection, tl_format(ctx, "provider_%s", way_names[way]));
    if (!holder)
        holder = tl_import_module(import, connection, tl_format(ctx, "project_%s", way_names[way]));

    const char *key = tl_format(ctx, "truncation_config.truncation_%s_file_path", way_names[way]);
    if (!tl_json_at(residual, key))
        key = tl_last_part(key);
    tl_matrix_origin origin = {.what = descriptions[way],
                               .tensor = tl_py_get(holder, "projection_matrix"),
                               .file = tl_json_string(residual, key, NULL),
                               .file_key = tl_format(ctx, "model.residual.%s", key)};

    /* The first projectors could take a truncation only from edges, and always normalised it. */
    if (json_is_true(tl_json_at(residual, "row_normalize")) ||
        (!origin.file && tl_import_has_first_projectors(import)))
        origin.normalisation = TL_BY_TARGET;
    name_edges(ctx, import, residual, way, &origin);
    return origin;
}

static bool is_given(tl_matrix_origin origin)
{
    return origin.tensor || origin.object || origin.file;
}

static tl_import_matrix identity(tl_ctx *ctx, size_t size)
{
    tl_import_matrix matrix = {tl_weights_new(ctx, size), .sources = size, .targets = size};
    for (size_t i = 0; i < size; i++)
        tl_weights_add(&matrix.edges, (int32_t)i, (int32_t)i, 1);
    return matrix;
}

/* The coarse nodes that no regional point feeds, or all of them if there are none such. */
static size_t count_global_nodes(tl_ctx *ctx, const tl_graph *graph)
{
    const tl_edges *down = &graph->truncation.ways[TL_TO_COARSE];
    bool *is_regional = TL_NEW(ctx, bool, graph->truncation.nodes);
    size_t count = graph->truncation.nodes;
    for (size_t e = 0; e < down->count; e++) {
        if ((size_t)down->source[e] < graph->n_regional && !is_regional[down->target[e]]) {
            is_regional[down->target[e]] = true;
            count--;
        }
    }
    return count > 0 ? count : graph->truncation.nodes;
}

int tl_import_truncation(tl_ctx *ctx, const tl_import *import)
{
    const json_t *residual = tl_import_setting(import, import->config, "model.residual");
    if (!tl_ok(ctx) || (residual && !tl_equal(tl_import_class(residual), "TruncatedConnection")))
        return 0;

    tl_matrix_origin origins[TL_WAYS];
    for (int way = 0; way < TL_WAYS; way++)
        origins[way] =
            residual ? origin_in_connection(ctx, import, residual, way) : origin_in_model(ctx, import, way);
    if (!residual && !is_given(origins[TL_TO_COARSE]) && !is_given(origins[TL_TO_POINTS]))
        return 0;

    tl_graph *graph = import->checkpoint->graphs;
    size_t points = graph->points.count;
    tl_import_matrix ways[TL_WAYS];
    bool lacks_a_way = false;
    for (int way = 0; way < TL_WAYS; way++) {
        bool is_absent = !residual && !is_given(origins[way]);
        ways[way] = is_absent ? identity(ctx, points) : tl_import_matrix_from(ctx, import, origins[way]);
        lacks_a_way |= is_absent;
    }

    const tl_import_matrix *down = &ways[TL_TO_COARSE], *up = &ways[TL_TO_POINTS];
    if (!tl_require(
            ctx, down->sources == points && up->targets == points && down->targets == up->sources,
            "its truncation does not fit its points: it goes from %zu to %zu nodes and from %zu to %zu, "
            "and the graph has %zu points",
            down->sources, down->targets, up->sources, up->targets, points))
        return 0;
    graph->truncation = (tl_truncation){.nodes = down->targets, .ways = {down->edges, up->edges}};

    /* On other points, an octahedral grid of about the same scale takes the place of these matrices. The
     * number of coarse nodes gives that scale only if they are a grid of their own, and cover the globe. */
    int stated = tl_import_stated_grid(import, origins[TL_TO_COARSE].to);
    if (stated > 0)
        return stated;
    if (lacks_a_way || graph->output_mask)
        return tl_truncation_size_by_reach(ctx, graph);
    return tl_import_grid_of(count_global_nodes(ctx, graph));
}
