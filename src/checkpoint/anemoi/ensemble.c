/* What AnemoiEnsModelEncProcDec adds to the model: the step flag, noise, and perhaps the reference field as
 * an input. Declared in import.h. */
#include "base/text.h"
#include "checkpoint/anemoi/matrices.h"

static void read_noise_matrix(tl_ctx *ctx, const tl_import *import, const json_t *settings)
{
    /* From anemoi-models 0.11, a NoiseInjector has a NoiseConditioning within it. */
    const tl_py *model = tl_import_module(import, tl_torch_root(import->file), "model"),
                *injector = tl_import_module(import, model, "noise_injector"),
                *inner = tl_import_module(import, injector, "_noise_conditioning");
    const tl_py *holder = tl_import_module(import, inner ? inner : injector, "noise_graph_provider");
    if (!holder)
        holder = tl_import_module(import, inner ? inner : injector, "noise_projector");

    const json_t *ends = tl_json_at(settings, "noise_edges_name");
    tl_matrix_origin origin = {.what = "its noise matrix",
                               .tensor = tl_py_get(holder, "projection_matrix"),
                               .file = tl_json_string(settings, "noise_matrix", NULL),
                               .file_key = "model.noise_injector.noise_matrix",
                               .from = json_string_value(json_array_get(ends, 0)),
                               .to = json_string_value(json_array_get(ends, 2)),
                               .file_is_transposed =
                                   json_is_true(tl_json_at(settings, "transpose_noise_matrix")),
                               .edge_weight = tl_json_string(settings, "edge_weight_attribute", NULL)};
    if (!holder && !ends && !tl_json_at(settings, "noise_matrix"))
        return;

    /* The first projectors normalised the columns of a file, whether or not they then transposed it. */
    bool by_source = tl_import_has_first_projectors(import) && !origin.file_is_transposed;
    if (json_is_true(tl_json_at(settings, "row_normalize_noise_matrix")))
        origin.normalisation = by_source ? TL_BY_SOURCE : TL_BY_TARGET;

    tl_import_matrix matrix = tl_import_matrix_from(ctx, import, origin);
    tl_graph *graph = import->checkpoint->graphs;
    if (!tl_require(ctx, matrix.targets == graph->mesh.count,
                    "its noise matrix has %zu rows, and its mesh %zu nodes", matrix.targets,
                    graph->mesh.count))
        return;
    graph->noise = (tl_noise_matrix){.nodes = matrix.sources, .weights = matrix.edges};
    int stated = tl_import_stated_grid(import, origin.from);
    import->model->noise.grid = stated > 0 ? stated : tl_import_grid_of(matrix.sources);
}

/* Whether tlkit has exported the file, with the reference as one more state (export/reference.c). */
static bool has_truncated_state(const tl_import *import)
{
    const tl_py *chain = tl_import_module(import, tl_torch_root(import->file), "pre_processors");
    return tl_import_module(import, tl_import_module(import, chain, "processors"), TL_TRUNCATED_STATE) !=
           NULL;
}

/* Before anemoi-models 0.11 brought model.residual, the reference was always an input. */
bool tl_import_reads_reference(const tl_import *import)
{
    return !tl_json_at(import->config, "model.residual") ||
           json_is_true(tl_json_at(import->config, "model.condition_on_residual"));
}

void tl_import_ensemble(tl_ctx *ctx, const tl_import *import)
{
    tl_model_config *model = import->model;
    model->reference_input = has_truncated_state(import);
    if (!tl_import_is_ensemble(import))
        return;

    model->step_flag = true;
    model->reference_input |= tl_import_reads_reference(import);

    const json_t *settings = tl_json_at(import->config, "model.noise_injector");
    if (tl_equal(tl_import_class(settings), "NoOpNoiseInjector"))
        return;

    static const char name[] = "noise_injector.noise_mlp.mlp.0.weight";
    const tl_checkpoint_tensor *expand = tl_checkpoint_entry(import->checkpoint, name);
    if (!tl_require(ctx, expand && expand->stored->shape[1] > 0,
                    "the file has no tensor for %s, which its model needs", name))
        return;
    model->noise.hidden = (int)TL_MIN(expand->stored->shape[0], INT32_MAX);
    model->noise.channels = (int)TL_MIN(expand->stored->shape[1], INT32_MAX);
    model->noise.injected = tl_equal(tl_import_class(settings), "NoiseInjector");
    read_noise_matrix(ctx, import, settings);
}

/* A matrix of the file, with some of its columns in another order. */
typedef struct {
    const tl_stored_tensor *whole;
    const int64_t *columns; /* [column]: that of the whole */
} selection;

static void fetch_selection(tl_ctx *ctx, const tl_stored_tensor *stored, void *storage)
{
    const selection *s = stored->file;
    const float *from = tl_stored_floats(ctx, s->whole);
    float *to = storage;
    for (int64_t r = 0; from && r < stored->shape[0]; r++)
        for (int64_t c = 0; c < stored->shape[1]; c++)
            to[r * stored->shape[1] + c] = from[r * s->whole->shape[1] + s->columns[c]];
}

/* Where the file has each of the columns that tlkit's model has. */
typedef struct {
    int64_t *columns;
    int64_t count, count_in_file;
} column_order;

/* A tensor of another shape is left as it is, and is refused later. */
static const tl_stored_tensor *reordered(tl_ctx *ctx, const tl_stored_tensor *whole, column_order order)
{
    if (!whole || whole->rank != 2 || whole->shape[1] != order.count_in_file)
        return whole;

    selection *s = TL_NEW(ctx, selection, 1);
    *s = (selection){whole, order.columns};
    size_t count = (size_t)(whole->shape[0] * order.count);
    tl_stored_tensor *stored = TL_NEW(ctx, tl_stored_tensor, 1);
    *stored = (tl_stored_tensor){.name = whole->name,
                                 .type = TL_F32,
                                 .rank = 2,
                                 .shape = {whole->shape[0], order.count},
                                 .strides = {order.count, 1},
                                 .count = count,
                                 .fetch = fetch_selection,
                                 .file = s,
                                 .where = whole->where,
                                 .storage_bytes = count * sizeof(float)};
    return stored;
}

/* tlkit has the states, the reference, the features and the flag, as Anemoi had up to 0.10. In 0.11 the
 * reference comes last. In tlkit's own exports it may come first, as one more state. */
static column_order order_in_file(tl_ctx *ctx, const tl_import *import, int64_t count)
{
    const tl_variables *variables = &import->model->variables;
    int64_t states = (int64_t)import->model->input_times * variables->n_inputs,
            reference = tl_model_reference_inputs(import->model);
    bool as_state = has_truncated_state(import);

    int64_t first = as_state ? variables->n_inputs : 0;
    column_order order = {TL_NEW(ctx, int64_t, (size_t)count), count,
                          as_state ? count - reference + first : count};
    const int64_t *places = tl_weight_order(ctx, variables->items, variables->n_inputs, 1);
    for (int64_t c = 0; c < states; c++)
        order.columns[c] = first + c;
    for (int64_t c = 0; c < reference; c++)
        order.columns[states + c] = as_state ? places[variables->n_forcings + c] : count - reference + c;
    for (int64_t c = states + reference; c < count; c++)
        order.columns[c] = first + c - reference;
    return order;
}

void tl_import_reference_columns(tl_ctx *ctx, const tl_import *import)
{
    if (!tl_ok(ctx) || !import->model->reference_input || !tl_json_at(import->config, "model.residual"))
        return;

    const tl_model *model = tl_model_declare(ctx, import->model, import->checkpoint->graphs);
    for (const tl_parameter *p = model->parameters; p < model->parameters + model->n_parameters; p++) {
        tl_checkpoint_tensor *entry = tl_checkpoint_entry(import->checkpoint, p->name);
        if (!entry || p->axis != TL_INPUT_COLUMNS)
            continue;

        column_order order = order_in_file(ctx, import, p->shape[1]);
        entry->stored = reordered(ctx, entry->stored, order);
        for (int m = 0; m < TL_MOMENTS; m++)
            entry->moments[m] = reordered(ctx, entry->moments[m], order);
    }
}
