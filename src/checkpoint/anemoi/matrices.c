#include "checkpoint/anemoi/matrices.h"

#include "base/lists.h"
#include "base/text.h"

#define SEARCH_PATH "TL_MATRIX_PATH"

static const char use_inference[] = "give the inference checkpoint of the same step, which has the matrix";

static const tl_py *node_attributes(const tl_import *import, const char *name)
{
    return tl_py_get(tl_py_get(tl_py_get(import->hetero_data, "_node_store_dict"), name), "_mapping");
}

bool tl_import_has_first_projectors(const tl_import *import)
{
    const tl_py *migrations = tl_py_get(tl_torch_root(import->file), "migrations");
    for (size_t i = 0; tl_py_item(migrations, i); i++)
        if (tl_equal(tl_py_text(tl_py_get(tl_py_item(migrations, i), "name"), ""),
                     "1763479918_refactor_mapper"))
            return false;
    return !tl_json_at(import->config, "data.datasets");
}

/* anemoi-models 0.17 began to build these matrices with SciPy. */
static bool is_from_0_17(const tl_import *import)
{
    return tl_import_release(import, "anemoi.models") >= 17 || tl_json_at(import->config, "model.encoders") ||
           tl_json_at(import->config, "model.sparse_projector");
}

/* The user's folders come first, then the checkpoint's, and then the working directory. NULL if the file is
 * in none. */
static const char *find_file(tl_ctx *ctx, const tl_import *import, const char *stated)
{
    const char *name = tl_path_name(ctx, stated), *beside = tl_path_parent(ctx, import->checkpoint->path);
    tl_words folders = tl_split(ctx, tl_environment(SEARCH_PATH), ":");
    for (size_t i = 0; i < folders.count; i++) {
        const char *path = tl_format(ctx, "%s/%s", folders.items[i], name);
        if (tl_path_is_file(path))
            return path;
    }

    const char *others[] = {tl_path_absolute(ctx, beside, stated), tl_path_absolute(ctx, beside, name),
                            tl_path_absolute(ctx, NULL, stated)};
    for (size_t i = 0; i < TL_COUNT(others); i++)
        if (tl_path_is_file(others[i]))
            return others[i];
    return NULL;
}

static tl_import_matrix from_file(tl_ctx *ctx, const tl_import *import, tl_matrix_origin origin)
{
    /* Anemoi forecasts with the modules, whatever the config says. */
    tl_check(
        ctx, tl_py_get(tl_torch_root(import->file), "state_dict"),
        "its %s is %.200s, a matrix that its modules lack; give the checkpoint as anemoi-training wrote it",
        origin.file_key, origin.file);
    const char *path = find_file(ctx, import, origin.file);
    if (!tl_require(
            ctx, path,
            "its %s is %.200s, which is not found; put that file beside the checkpoint, name its folder "
            "in " SEARCH_PATH ", or %s",
            origin.file_key, origin.file, use_inference))
        return (tl_import_matrix){0};

    tl_note(ctx, "matrix      %s is read from %s", origin.what, path);
    tl_scope scope = tl_scope_labelled(ctx, path);
    tl_import_matrix matrix = tl_import_sparse_file(ctx, path);
    tl_scope_merge(ctx, scope);
    return matrix;
}

/* Before 0.17, Anemoi took the places of the entries row by row, and their values in the order of storage. In
 * compressed columns that shuffles the values, and the model has learned with the shuffled matrix. */
static void shuffle_as_anemoi_did(tl_ctx *ctx, const tl_import *import, const char *what,
                                  tl_import_matrix *matrix)
{
    if (!matrix->by_columns || is_from_0_17(import))
        return;
    if (!tl_require(ctx, !import->states_row_order || tl_import_release(import, "anemoi.models") > 0,
                    "%s is in compressed columns, which anemoi-models 0.16 and 0.17 read differently, and it "
                    "does not state its release; %s",
                    what, use_inference))
        return;

    float *values = matrix->edges.features;
    matrix->edges = tl_weights_renumbered(ctx, &matrix->edges, NULL, NULL, matrix->targets);
    matrix->edges.features = values;
    tl_note(ctx,
            "warning     %s is in compressed columns, whose values this release of Anemoi put in the "
            "wrong places; tlkit does the same",
            what);
}

static tl_import_matrix from_scipy(tl_ctx *ctx, const tl_import *import, tl_matrix_origin origin)
{
    tl_import_matrix matrix =
        origin.object ? tl_import_sparse_object(ctx, origin.object) : from_file(ctx, import, origin);
    shuffle_as_anemoi_did(ctx, import, origin.what, &matrix);
    if (!origin.file_is_transposed)
        return matrix;
    return (tl_import_matrix){
        .edges = tl_edges_reversed(matrix.edges), .sources = matrix.targets, .targets = matrix.sources};
}

/* An attribute of the graph with one value for each of `count` edges or nodes. Without a name, all are 1. */
static float *factors(tl_ctx *ctx, const tl_import *import, const tl_py *attributes, const char *name,
                      size_t count)
{
    if (!name) {
        float *ones = TL_NEW(ctx, float, count);
        for (size_t i = 0; i < count; i++)
            ones[i] = 1;
        return ones;
    }

    const tl_stored_tensor *stored = tl_torch_tensor(ctx, import->file, tl_py_get(attributes, name),
                                                     tl_format(ctx, "the graph's %.100s", name));
    tl_check(ctx, stored->count == count, "%s has not one weight for each edge or node", stored->name);
    return tl_stored_floats(ctx, stored);
}

static size_t count_nodes(tl_ctx *ctx, const tl_import *import, const char *name)
{
    const tl_stored_tensor *places =
        tl_torch_tensor(ctx, import->file, tl_py_get(node_attributes(import, name), "x"), "the graph's x");
    return places ? places->count / 2 : 0;
}

static tl_import_matrix from_graph(tl_ctx *ctx, const tl_import *import, tl_matrix_origin origin)
{
    /* Earlier releases multiplied the graph's own weights by those of the sources, perhaps more than once. */
    const tl_py *attributes =
        origin.from && origin.to ? tl_import_edges(import, origin.from, origin.to) : NULL;
    if (!tl_require(ctx, attributes && (!origin.source_weight || is_from_0_17(import)), "it lacks %s; %s",
                    origin.what, use_inference))
        return (tl_import_matrix){0};

    const tl_stored_tensor *index =
        tl_torch_tensor(ctx, import->file, tl_py_get(attributes, "edge_index"), "the graph's edge_index");
    int32_t *ends = tl_stored_integers(ctx, index);
    if (!ends)
        return (tl_import_matrix){0};

    size_t count = index->count / 2;
    tl_import_matrix matrix = {.edges = {.count = count, .source = ends, .target = ends + count, .width = 1}};
    matrix.edges.features = factors(ctx, import, attributes, origin.edge_weight, count);
    matrix.sources = count_nodes(ctx, import, origin.from);
    matrix.targets = count_nodes(ctx, import, origin.to);
    matrix = tl_import_sparse_checked(ctx, matrix);

    const float *of_sources =
        factors(ctx, import, node_attributes(import, origin.from), origin.source_weight, matrix.sources);
    for (size_t e = 0; tl_ok(ctx) && e < count; e++)
        matrix.edges.features[e] *= of_sources[matrix.edges.source[e]];
    return matrix;
}

static void normalise(tl_ctx *ctx, const tl_import *import, tl_import_matrix *matrix, tl_normalisation by)
{
    tl_edges *edges = &matrix->edges;
    const int32_t *group = by == TL_BY_TARGET ? edges->target : edges->source;
    double *sums = TL_NEW(ctx, double, by == TL_BY_TARGET ? matrix->targets : matrix->sources);
    for (size_t e = 0; e < edges->count; e++)
        sums[group[e]] += edges->features[e];

    double guard = is_from_0_17(import) ? 0 : 1e-8;
    for (size_t e = 0; e < edges->count; e++) {
        double sum = sums[group[e]] + guard;
        edges->features[e] = sum != 0 ? (float)(edges->features[e] / sum) : 0;
    }
}

tl_import_matrix tl_import_matrix_from(tl_ctx *ctx, const tl_import *import, tl_matrix_origin origin)
{
    tl_import_matrix matrix;
    if (origin.tensor)
        matrix = tl_import_sparse_tensor(ctx, import->file, origin.tensor);
    else if (origin.object || origin.file)
        matrix = from_scipy(ctx, import, origin);
    else
        matrix = from_graph(ctx, import, origin);

    if (tl_ok(ctx) && !origin.tensor && origin.normalisation != TL_AS_STORED)
        normalise(ctx, import, &matrix, origin.normalisation);
    matrix = tl_import_sparse_checked(ctx, matrix);
    matrix.edges = tl_weights_renumbered(ctx, &matrix.edges, NULL, NULL, matrix.targets);
    return matrix;
}

int tl_import_stated_grid(const tl_import *import, const char *name)
{
    int64_t size = tl_py_int(tl_py_get(node_attributes(import, name ? name : ""), "octahedral"), 0);
    return (int)TL_MIN(TL_MAX(size, 0), TL_MAX_OCTAHEDRAL);
}

/* The octahedral grid of size N has 4 N (N + 9) nodes. */
int tl_import_grid_of(size_t nodes)
{
    int64_t size = llround((sqrt(81 + (double)nodes) - 9) / 2);
    return (int)TL_MIN(TL_MAX(size, 1), TL_MAX_OCTAHEDRAL);
}
