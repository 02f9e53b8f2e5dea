/* Anemoi's training checkpoints, inference checkpoints and saved graphs, as a tlkit description. */
#include "checkpoint/anemoi/import.h"

#include "base/date.h"
#include "base/text.h"
#include "checkpoint/anemoi/dates.h"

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
        member[previous = index] = true;
    }
    return member;
}

static json_t *describe_variables(tl_ctx *ctx, const tl_import *import)
{
    const json_t *dataset = tl_import_setting(import, import->metadata, "dataset");
    const json_t *names = tl_json_at(dataset, "variables"),
                 *metadata = tl_json_at(dataset, "variables_metadata");
    size_t total = json_array_size(names), count = 0;
    if (!tl_require(ctx, total > 0 && total <= TL_MAX_VARIABLES,
                    "its metadata names %zu variables, outside the limits of 1 and %d", total,
                    TL_MAX_VARIABLES) ||
        !tl_require(ctx,
                    import->norm_mul && import->norm_add && import->norm_mul->count == total &&
                        import->norm_add->count == total,
                    "it has no normaliser for its %zu variables", total))
        return NULL;

    /* A target is in the data for a loss to compare with, and the model does not give it. */
    const bool *input = members(ctx, import, "data.input.full", total),
               *target = members(ctx, import, "data.output.target", total);
    bool *output = members(ctx, import, "data.output.full", total);
    for (size_t i = 0; i < total; i++)
        output[i] = output[i] && !target[i];

    /* The buffers are what the model used; the statistics may be those of later data. */
    const float *mul = tl_stored_floats(ctx, import->norm_mul),
                *add = tl_stored_floats(ctx, import->norm_add);
    const double *mean = tl_py_vector(ctx, tl_py_get(import->statistics, "mean"), total),
                 *stdev = tl_py_vector(ctx, tl_py_get(import->statistics, "stdev"), total);
    tl_variable *variables = TL_NEW(ctx, tl_variable, total);
    for (size_t i = 0; tl_ok(ctx) && i < total; i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (tl_require(ctx, name, "its variable %zu has no name", i) && (input[i] || output[i]))
            variables[count++] = (tl_variable){.name = name,
                                               .role = !output[i] ? TL_FORCING
                                                       : input[i] ? TL_PROGNOSTIC
                                                                  : TL_DIAGNOSTIC,
                                               .fill = NAN,
                                               .mul = mul[i],
                                               .add = add[i],
                                               .mean = mean ? mean[i] : NAN,
                                               .stdev = stdev ? stdev[i] : NAN,
                                               .meaning = tl_meaning_of(json_object_get(metadata, name))};
    }

    tl_import_processing(ctx, import, variables, count);
    tl_import_stored_variables(ctx, import, variables, count);
    tl_import_loss(ctx, import, metadata, variables, count);

    json_t *list = tl_json_own(ctx, json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, tl_variable_json(&variables[i]));
    return list;
}

/* 0 if there is no such parameter. */
static json_int_t size_of(const tl_import *import, const char *parameter, int dim)
{
    const tl_entry *entry = tl_checkpoint_entry(import->checkpoint, parameter);
    return entry ? entry->stored->shape[dim] : 0;
}

static const json_t *either(const json_t *config, const char *path, const char *older_path)
{
    return tl_json_at(config, path) ? tl_json_at(config, path) : tl_json_at(config, older_path);
}

static json_t *describe_model(tl_ctx *ctx, const tl_import *import)
{
    const json_t *config = import->config, *timestep = either(config, "task.timestep", "data.timestep");
    json_t *model = tl_json_own(
        ctx,
        json_pack("{sI si sI sI sb sO? sO}", "channels", size_of(import, "encoder.emb_nodes_src.weight", 0),
                  "layers", tl_json_int(config, "model.processor.num_layers", 0), "input_times",
                  json_integer_value(either(config, "task.multistep_input", "training.multistep_input")),
                  "timestep_seconds",
                  json_is_string(timestep) ? (json_int_t)tl_duration_parse(json_string_value(timestep)) : 0,
                  "latent_skip", tl_import_latent_skip(ctx, import), "variables",
                  describe_variables(ctx, import), "bounds", tl_import_bounds(ctx, import)));
    for (tl_set set = 0; set < TL_SETS; set++) {
        const char *name = tl_set_names[set];
        json_t *part = json_pack("{sI}", "learned", size_of(import, tl_format(ctx, "learned.%s", name), 1));
        if (set < TL_STAGES)
            json_object_update_new(
                part, json_pack("{sb si sI}", "qk_norm",
                                json_is_true(tl_json_at(tl_import_stage(import, set), "qk_norm")), "heads",
                                tl_json_int(tl_import_stage(import, set), "num_heads", 0), "hidden",
                                size_of(import,
                                        tl_format(ctx, "%s.proc.%snode_dst_mlp.mlp.0.weight", name,
                                                  set == TL_PROCESSOR ? "0." : ""),
                                        0)));
        if (set == TL_PROCESSOR && tl_import_is_transformer(import))
            json_object_set_new(
                part, "window",
                json_integer(tl_json_int(tl_import_stage(import, set), "window_size", TL_MAX_NODES)));
        json_object_set_new(model, name, part);
    }
    const char *expand = "noise_injector.noise_mlp.mlp.0.weight";
    if (tl_import_is_ensemble(import))
        json_object_set_new(model, "noise",
                            json_pack("{sI sI sf}", "channels", size_of(import, expand, 1), "hidden",
                                      size_of(import, expand, 0), "deviation",
                                      tl_json_number(config, "model.noise_injector.noise_std", 1)));
    json_object_set_new(model, "fill_targets", json_boolean(!tl_import_masks_loss(import)));
    return model;
}

void tl_read_anemoi(tl_ctx *ctx, tl_checkpoint *checkpoint)
{
    tl_import import = {
        .checkpoint = checkpoint, .file = tl_torch_open(ctx, checkpoint->path), .recipe = json_object()};
    checkpoint->opened = tl_torch_opened(import.file);
    json_t *description = checkpoint->description =
        tl_json_own(ctx, json_pack("{so}", "recipe", import.recipe));
    const tl_py *root = tl_torch_root(import.file), *training = tl_py_get(root, "hyper_parameters"),
                *holder = training ? training : root;
    if (tl_py_get(root, "_node_store_dict")) {
        checkpoint->kind = "Anemoi graph";
        import.hetero_data = root;
        tl_import_graph(ctx, &import);
        tl_import_point_weights(ctx, &import, (tl_point_weighting){.attribute = "area_weight"});
        return;
    }
    if (!tl_require(ctx, tl_py_get(holder, "graph_data"),
                    "this PyTorch file holds no Anemoi graph; give a checkpoint that anemoi-training wrote"))
        return;
    checkpoint->kind = training ? "Anemoi training checkpoint" : "Anemoi inference checkpoint";
    import.metadata =
        training ? tl_py_json(ctx, tl_py_get(training, "metadata")) : tl_torch_metadata(ctx, import.file);
    import.config = tl_json_at(import.metadata, "config");
    tl_check(ctx, import.config, "its metadata has no config; give a checkpoint as anemoi-training wrote it");
    tl_import_check_release(ctx, &import);
    tl_import_check_settings(ctx, &import);

    import.hetero_data = tl_py_get(holder, "graph_data");
    import.graph_by_dataset = import.hetero_data->kind == TL_PY_DICT && tl_py_pairs(import.hetero_data) == 1;
    if (import.graph_by_dataset)
        import.hetero_data = tl_py_item(import.hetero_data, 1);
    tl_import_graph(ctx, &import);
    if (!tl_ok(ctx))
        return;

    import.statistics = tl_py_get(holder, "statistics");
    if (!tl_py_get(import.statistics, "mean"))
        import.statistics = tl_py_get(import.statistics, import.data);
    tl_import_dataset(ctx, &import);
    tl_import_check_modules(ctx, &import);
    tl_import_tensors(ctx, &import);
    if (!tl_ok(ctx))
        return;

    tl_import_recipe(ctx, &import);
    json_t *model = describe_model(ctx, &import);
    int truncation = tl_import_truncation(ctx, &import);
    if (truncation > 0)
        json_object_set_new(model, "truncation", json_integer(truncation));
    json_int_t step =
        tl_py_int(tl_py_get(root, "global_step"), tl_json_int(import.metadata, "training.global_step", 0));
    json_object_update_new(description,
                           json_pack("{sO ss sI}", "model", model, "run_id",
                                     tl_json_string(import.metadata, "run_id", ""), "step", step));
    tl_import_dates(ctx, &import);
    checkpoint->config = tl_model_config_parse(ctx, model);
}
