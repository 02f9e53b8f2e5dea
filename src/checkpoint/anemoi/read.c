#include "checkpoint/anemoi/read.h"

#include "base/text.h"
#include "checkpoint/anemoi/bounds.h"
#include "checkpoint/anemoi/dates.h"
#include "checkpoint/anemoi/multi_domain.h"
#include "checkpoint/anemoi/outline.h"
#include "checkpoint/obstacles.h"
#include "model/description.h"

/* Which of the dataset's variables a list of data_indices holds. */
static bool *members(tl_ctx *ctx, const tl_import *import, const char *list, size_t count)
{
    const json_t *all = tl_json_at(import->metadata, "data_indices");
    const json_t *indices =
        tl_json_at(json_object_size(all) == 1 ? json_object_get(all, import->data) : all, list);
    bool *member = TL_NEW(ctx, bool, count);
    json_int_t previous = -1;
    for (size_t i = 0; i < json_array_size(indices); i++) {
        json_int_t index = json_integer_value(json_array_get(indices, i));
        if (!tl_require(ctx, index > previous && (size_t)index < count,
                        "its data_indices.%s does not follow the order of its variables", list))
            break;
        member[index] = true;
        previous = index;
    }
    return member;
}

/* The variables that the model reads or gives, in the order of the dataset and without their loss weights.
 * Those that only the loss sees count as diagnostic ones here. */
static size_t list_variables(tl_ctx *ctx, const tl_import *import, const json_t *dataset,
                             tl_variable *variables)
{
    const json_t *names = tl_json_at(dataset, "variables"),
                 *metadata = tl_json_at(dataset, "variables_metadata");
    size_t total = json_array_size(names);
    const bool *input = members(ctx, import, "data.input.full", total),

               *output = members(ctx, import, "data.output.full", total);

    /* The buffers are what the model used; the statistics may be those of later data. */
    const float *mul = tl_stored_floats(ctx, import->norm_mul),
                *add = tl_stored_floats(ctx, import->norm_add);
    const double *mean = tl_py_vector(ctx, tl_py_get(import->statistics, "mean"), total),
                 *stdev = tl_py_vector(ctx, tl_py_get(import->statistics, "stdev"), total);

    size_t count = 0;
    for (size_t i = 0; tl_ok(ctx) && i < total; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (!tl_require(ctx, name, "its variable %zu has no name", i) || (!input[i] && !output[i]))
            continue;

        tl_role role = TL_FORCING;
        if (output[i])
            role = input[i] ? TL_PROGNOSTIC : TL_DIAGNOSTIC;
        tl_meaning meaning = tl_meaning_of(json_object_get(metadata, name));
        variables[count++] =
            (tl_variable){.name = name,
                          .role = role,
                          .fill = NAN,
                          .mul = mul[i],
                          .add = add[i],
                          .mean = mean && isfinite(mean[i]) ? mean[i] : NAN,
                          .stdev = stdev && isfinite(stdev[i]) ? stdev[i] : NAN,
                          .meaning = meaning,
                          .process_is_stated = meaning.period > 0 || meaning.process != TL_SUM};
    }
    return count;
}

/* Moves the variables that only the loss sees to the model's loss. Returns how many others there are. */
static size_t set_targets_apart(tl_ctx *ctx, const tl_import *import, const json_t *names,
                                tl_variable *variables, size_t count)
{
    const bool *is_target = members(ctx, import, "data.output.target", json_array_size(names));
    json_t *listed = tl_json_own(ctx, json_array());
    for (size_t i = 0; i < json_array_size(names); i++)
        if (is_target[i])
            json_array_append(listed, json_array_get(names, i));

    tl_variables *targets = &import->model->loss.targets;
    targets->items = TL_NEW(ctx, tl_variable, count);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        tl_variable v = variables[i];
        if (!tl_json_has(listed, v.name)) {
            variables[kept++] = v;
        } else if (v.role == TL_DIAGNOSTIC) {
            v.position = (int)kept;
            targets->items[targets->count++] = v;
        } else {
            v.role = TL_FORCING; /* Anemoi lets a forcing be a target too */
            variables[kept++] = v;
        }
    }
    return kept;
}

static void read_variables(tl_ctx *ctx, const tl_import *import)
{
    const json_t *dataset = tl_import_setting(import, import->metadata, "dataset");
    size_t total = json_array_size(tl_json_at(dataset, "variables"));
    bool has_normaliser = import->norm_mul && import->norm_add && import->norm_mul->count == total &&
                          import->norm_add->count == total;
    tl_check(ctx, total > 0 && total <= TL_MAX_VARIABLES,
             "its metadata names %zu variables, outside the limits of 1 and %d", total, TL_MAX_VARIABLES);
    if (!tl_require(ctx, has_normaliser, "it has no normaliser for its %zu variables", total))
        return;

    tl_variable *variables = TL_NEW(ctx, tl_variable, total);
    size_t count = list_variables(ctx, import, dataset, variables);
    tl_import_processing(ctx, import, variables, count);
    tl_import_stored_variables(ctx, import, variables, count);
    count = set_targets_apart(ctx, import, tl_json_at(dataset, "variables"), variables, count);
    tl_import_loss(ctx, import, tl_json_at(dataset, "variables_metadata"), variables, count);
    tl_model_config_set_variables(ctx, import->model, variables, count, tl_bounds_import(ctx, import));
}

static void read_saved_graph(tl_ctx *ctx, tl_import *import)
{
    import->checkpoint->kind = "Anemoi graph";
    import->hetero_data = tl_torch_root(import->file);
    tl_import_graph(ctx, import);
    tl_import_point_weights(ctx, import, (tl_point_weighting){.attribute = "area_weight"});
}

/* Ends a step of the import. Its error, if any, becomes an obstacle. Returns whether there was none. */
static bool end_step(tl_ctx *ctx, const tl_import *import)
{
    return !tl_obstacles_catch(ctx, import->checkpoint->description);
}

/* `holder` is the pickled object that has the statistics, and the graph unless the import has one. */
static void read_graph(tl_ctx *ctx, tl_import *import, const tl_py *holder)
{
    if (!import->hetero_data)
        import->hetero_data = tl_py_get(holder, "graph_data");
    if (!tl_require(ctx, import->hetero_data,
                    "it holds no graph; give a checkpoint that anemoi-training wrote"))
        return;
    import->graph_by_dataset =
        import->hetero_data->kind == TL_PY_DICT && tl_py_pairs(import->hetero_data) == 1;
    if (import->graph_by_dataset)
        import->hetero_data = tl_py_item(import->hetero_data, 1);
    tl_import_graph(ctx, import);
}

/* Of a file whose graph or tensors cannot be read, the config still shows obstacles in the data and the loss.
 */
static void check_without_graph(tl_ctx *ctx, tl_import *import)
{
    import->checkpoint->graphs = TL_NEW(ctx, tl_graph, 1);
    import->data_attributes = NULL;
    import->data = import->data ? import->data : "data";
    tl_import_dataset(ctx, import);
    end_step(ctx, import);
    tl_import_loss(ctx, import, NULL, TL_NEW(ctx, tl_variable, 1), 0);
    end_step(ctx, import);
}

/* The sizes come from tensors by their names, which mean nothing in a model that is refused. */
static void complete_options(tl_ctx *ctx, const tl_import *import)
{
    if (!tl_import_is_refused(import)) {
        tl_import_derived_options(ctx, import);
        return;
    }
    tl_import_latent_skip(ctx, import);
    end_step(ctx, import);
    tl_import_truncation(ctx, import);
}

/* Goes on past obstacles for as long as the later steps have what they need. */
static void read_model(tl_ctx *ctx, tl_import *import, const tl_py *holder)
{
    tl_import_check_release(ctx, import);
    end_step(ctx, import);
    import->config = tl_import_with_stage_kernels(ctx, import);
    tl_import_check_settings(ctx, import);
    end_step(ctx, import);
    if (json_object_size(tl_json_at(import->config, "data.datasets")) > 1)
        return;
    tl_import_options(ctx, import);
    if (!end_step(ctx, import))
        return;

    read_graph(ctx, import, holder);
    if (!end_step(ctx, import)) {
        check_without_graph(ctx, import);
        return;
    }

    import->statistics = tl_py_get(holder, "statistics");
    if (!tl_py_get(import->statistics, "mean"))
        import->statistics = tl_py_get(import->statistics, import->data);
    /* The modules would repeat each obstacle of the config, once for every layer. */
    if (!tl_import_is_refused(import))
        tl_import_check_modules(ctx, import);
    end_step(ctx, import);
    tl_import_dataset(ctx, import);
    if (!end_step(ctx, import))
        return;
    tl_import_tensors(ctx, import);
    if (!end_step(ctx, import)) {
        check_without_graph(ctx, import);
        return;
    }

    tl_import_recipe(ctx, import);
    read_variables(ctx, import);
    if (end_step(ctx, import))
        complete_options(ctx, import);
    end_step(ctx, import);
}

static void read_domains(tl_ctx *ctx, tl_import *import, const tl_py *holder)
{
    const tl_py *graphs = tl_py_get(holder, "graph_data");
    const json_t *names = tl_multi_domain_names(ctx, import, graphs);
    if (!end_step(ctx, import))
        return;

    tl_import *parts = TL_NEW(ctx, tl_import, json_array_size(names));
    for (size_t d = 0; d < json_array_size(names); d++) {
        parts[d] = tl_multi_domain_part(ctx, import, graphs, json_string_value(json_array_get(names, d)));
        read_model(ctx, &parts[d], holder);
        if (tl_import_is_refused(import))
            return;
    }
    tl_multi_domain_join(ctx, import, parts, names);
}

static void describe(tl_ctx *ctx, const tl_import *import)
{
    json_int_t step = tl_py_int(tl_py_get(tl_torch_root(import->file), "global_step"),
                                tl_json_int(import->metadata, "training.global_step", 0));
    json_object_update_new(
        import->checkpoint->description,
        json_pack("{ss sI}", "run_id", tl_json_string(import->metadata, "run_id", ""), "step", step));
    tl_import_dates(ctx, import);
}

json_t *tl_anemoi_metadata(tl_ctx *ctx, tl_torch_file *file)
{
    if (!tl_ok(ctx))
        return NULL;
    const tl_py *training = tl_py_get(tl_torch_root(file), "hyper_parameters");
    return training ? tl_py_json(ctx, tl_py_get(training, "metadata")) : tl_torch_metadata(ctx, file);
}

void tl_anemoi_read(tl_ctx *ctx, tl_checkpoint *checkpoint)
{
    tl_import import = {
        .checkpoint = checkpoint, .file = tl_torch_open(ctx, checkpoint->path), .recipe = json_object()};
    checkpoint->opened = tl_torch_opened(import.file);
    checkpoint->description = tl_json_own(ctx, json_pack("{so}", "recipe", import.recipe));

    const tl_py *root = tl_torch_root(import.file);
    if (tl_py_get(root, "_node_store_dict")) {
        read_saved_graph(ctx, &import);
        return;
    }

    const tl_py *training = tl_py_get(root, "hyper_parameters"), *holder = training ? training : root;
    if (!tl_require(ctx, tl_py_get(holder, "graph_data") || tl_py_get(holder, "data_indices"),
                    "this PyTorch file holds no Anemoi graph; give a checkpoint that anemoi-training wrote"))
        return;
    checkpoint->kind = training ? "Anemoi training checkpoint" : "Anemoi inference checkpoint";
    import.metadata = tl_anemoi_metadata(ctx, import.file);
    import.config = tl_json_at(import.metadata, "config");
    if (!tl_require(ctx, import.config,
                    "its metadata has no config; give a checkpoint as anemoi-training wrote it"))
        return;
    json_object_set_new(checkpoint->description, "anemoi",
                        tl_outline_new(ctx, &import, tl_py_get(holder, "graph_data")));

    if (tl_multi_domain_is(import.config))
        read_domains(ctx, &import, holder);
    else
        read_model(ctx, &import, holder);
    describe(ctx, &import);
    if (tl_import_is_refused(&import))
        return;
    json_object_set(checkpoint->description, "model", tl_model_description_new(ctx, import.model));
    checkpoint->config = import.model;
}
