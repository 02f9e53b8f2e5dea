/* What Anemoi keeps around the weights: indices, statistics, processors and bounds, and the optimiser. Where
 * a class takes its arguments by position, the pickle calls its constructor, and so need not know what that
 * derives from them. */
#include "base/text.h"
#include "checkpoint/anemoi/import.h"
#include "export/parts.h"

tl_object *tl_export_index_list(tl_ctx *ctx, const json_t *list)
{
    size_t count = json_array_size(list);
    int32_t *values = TL_NEW(ctx, int32_t, count);
    for (size_t i = 0; i < count; i++)
        values[i] = (int32_t)json_integer_value(json_array_get(list, i));
    return tl_object_tensor(ctx, TL_I32, 1, (int64_t)count, 1, (tl_content){.payload = values});
}

static tl_object *float_tensor(tl_ctx *ctx, const float *values, size_t count)
{
    return tl_object_tensor(ctx, TL_F32, 1, (int64_t)count, 1, (tl_content){.payload = values});
}

static tl_object *omegaconf(tl_ctx *ctx, const json_t *anemoi_config)
{
    return TL_PY_RESULT("omegaconf.dictconfig.DictConfig", tl_object_of(ctx, anemoi_config));
}

/* The model keeps no extremes, so these are the data's. */
static tl_object *statistics_of(tl_ctx *ctx, const tl_exporter *e)
{
    double *mean = TL_NEW(ctx, double, e->count), *stdev = TL_NEW(ctx, double, e->count),
           *minimum = TL_NEW(ctx, double, e->count), *maximum = TL_NEW(ctx, double, e->count);
    for (size_t i = 0; i < e->count; i++) {
        const tl_field *field = tl_export_field(e, e->variables[i]);
        mean[i] = e->variables[i]->mean;
        stdev[i] = e->variables[i]->stdev;
        minimum[i] = field ? field->statistics.minimum : NAN;
        maximum[i] = field ? field->statistics.maximum : NAN;
    }

    tl_object *statistics = TL_LITERAL("{}");
    tl_object_set(ctx, statistics, "mean", tl_object_vector(ctx, mean, e->count));
    tl_object_set(ctx, statistics, "stdev", tl_object_vector(ctx, stdev, e->count));
    tl_object_set(ctx, statistics, "minimum", tl_object_vector(ctx, minimum, e->count));
    tl_object_set(ctx, statistics, "maximum", tl_object_vector(ctx, maximum, e->count));
    return statistics;
}

/* The buffers decide, whatever the statistics are. */
static void set_normaliser(tl_ctx *ctx, const tl_exporter *e, tl_object *module)
{
    float *mul = TL_NEW(ctx, float, e->count), *add = TL_NEW(ctx, float, e->count);
    for (size_t i = 0; i < e->count; i++) {
        mul[i] = e->variables[i]->mul;
        add[i] = e->variables[i]->add;
    }

    const json_t *inputs = tl_export_indices_of_part(ctx, e, TL_DATASET_VECTOR, TL_INPUT_VECTOR),
                 *outputs = tl_export_indices_of_part(ctx, e, TL_DATASET_VECTOR, TL_OUTPUT_VECTOR);
    tl_module_buffer(ctx, module, "_norm_mul", float_tensor(ctx, mul, e->count));
    tl_module_buffer(ctx, module, "_norm_add", float_tensor(ctx, add, e->count));
    tl_module_buffer(ctx, module, "_input_idx", tl_export_index_list(ctx, inputs));
    tl_module_buffer(
        ctx, module, "_output_idx",
        tl_export_index_list(ctx, tl_export_indices_of_part(ctx, e, TL_DATASET_VECTOR, TL_TARGET_VECTOR)));
    tl_module_buffer(ctx, module, "_model_output_idx", tl_export_index_list(ctx, outputs));
}

static tl_object *chain_of(tl_ctx *ctx, tl_object *processors, const json_t *attributes)
{
    tl_object *chain = tl_module(ctx, "anemoi.models.preprocessing.Processors", attributes);
    tl_module_add(ctx, chain, "processors", processors);
    return tl_module_dict(ctx, TL_DATA, chain);
}

static void add_processors(tl_ctx *ctx, const tl_exporter *e, tl_object *interface, tl_object *indices,
                           tl_object *statistics)
{
    tl_object *all = TL_LITERAL("{}");
    const char *name;
    json_t *anemoi_config;
    json_object_foreach (tl_json_at(e->anemoi_config, "data.datasets.data.processors"), name, anemoi_config)
        tl_object_set(ctx, all, name,
                      TL_PY_RESULT(tl_json_string(anemoi_config, "_target_", ""),
                                   tl_object_of(ctx, tl_json_at(anemoi_config, "config")), indices,
                                   statistics));
    set_normaliser(ctx, e, tl_object_get(all, "normalizer"));

    /* The keys and the values of `all` alternate. */
    tl_object *forward = tl_module_dict(ctx, NULL, NULL), *backward = tl_module_dict(ctx, NULL, NULL);
    for (size_t i = 0; i < all->count; i += 2)
        tl_module_add(ctx, forward, json_string_value(all->items[i]->scalar), all->items[i + 1]);
    if (tl_export_has_truncated_state(e->config))
        tl_module_add(ctx, forward, TL_TRUNCATED_STATE, tl_export_truncated_state(ctx, e));
    for (size_t end = all->count; end > 0; end -= 2) {
        /* This imputer's inverse would turn a gap in an analysis into one in the forecast. */
        name = json_string_value(all->items[end - 2]->scalar);
        if (!tl_after(name, TL_GAPS))
            tl_module_add(ctx, backward, name, all->items[end - 1]);
    }

    tl_module_add(ctx, interface, "pre_processors",
                  chain_of(ctx, forward, tl_template(ctx, "{'inverse': false, 'first_run': true}")));
    tl_module_add(ctx, interface, "post_processors",
                  chain_of(ctx, backward, tl_template(ctx, "{'inverse': true, 'first_run': true}")));
    tl_module_add(ctx, interface, "pre_processors_tendencies", tl_module_dict(ctx, NULL, NULL));
    tl_module_add(ctx, interface, "post_processors_tendencies", tl_module_dict(ctx, NULL, NULL));
}

static tl_object *places_of(tl_ctx *ctx, const json_t *outputs, const json_t *names)
{
    json_t *places = tl_json_own(ctx, json_array());
    for (size_t i = 0; i < json_array_size(names); i++)
        json_array_append(places, json_object_get(outputs, json_string_value(json_array_get(names, i))));
    return tl_export_index_list(ctx, places);
}

/* `settings` is the bound's block of the config, and `outputs` has the place of each output by its name. */
static tl_object *bounding(tl_ctx *ctx, const json_t *settings, const json_t *outputs, const tl_bound *bound)
{
    const json_t *names = tl_json_at(settings, "variables"), *total = tl_json_at(settings, "total_var");
    tl_object *module = tl_module(ctx, tl_json_string(settings, "_target_", ""), settings);
    tl_object_set(ctx, module, "name_to_index", tl_object_of(ctx, outputs));
    tl_object_set(ctx, module, "data_index", places_of(ctx, outputs, names));
    if (total)
        tl_object_set(ctx, module, "total_variable",
                      places_of(ctx, outputs, tl_json_own(ctx, json_pack("[O]", total))));

    if (tl_json_at(settings, "normalizer")) {
        float *minima = TL_NEW(ctx, float, json_array_size(names));
        for (size_t i = 0; i < json_array_size(names); i++)
            minima[i] = (float)bound->low;
        tl_module_buffer(ctx, module, "norm_min_val", float_tensor(ctx, minima, json_array_size(names)));
    }
    return module;
}

static tl_object *boundings(tl_ctx *ctx, const tl_exporter *e)
{
    const json_t *outputs = tl_export_places(ctx, e, TL_OUTPUT_VECTOR),
                 *settings = tl_json_at(e->anemoi_config, "model.bounding.datasets." TL_DATA);
    tl_object *list = tl_module(ctx, "torch.nn.ModuleList", NULL);
    for (int b = 0; b < e->config->n_bounds; b++)
        tl_module_append(ctx, list,
                         bounding(ctx, json_array_get(settings, (size_t)b), outputs, &e->config->bounds[b]));
    return tl_module_dict(ctx, TL_DATA, list);
}

tl_object *tl_export_interface(tl_ctx *ctx, const tl_exporter *e)
{
    tl_object *interface =
        tl_module(ctx, "anemoi.models.interface.AnemoiModelInterface",
                  tl_template(ctx,
                              "{'config': null, 'metadata': null, 'n_step_input': %d, 'n_step_output': 1, "
                              "'statistics_tendencies': null, 'supporting_arrays': {}}",
                              e->config->input_times));
    tl_object *indices = TL_PY_RESULT("anemoi.models.data_indices.collection.IndexCollection",
                                      omegaconf(ctx, tl_json_at(e->anemoi_config, "data.datasets.data")),
                                      tl_object_of(ctx, tl_export_places(ctx, e, TL_DATASET_VECTOR)));
    tl_object *statistics = statistics_of(ctx, e), *model = tl_export_model(ctx, e);
    tl_module_add(ctx, model, "boundings", boundings(ctx, e));
    tl_object_set(ctx, interface, "id",
                  tl_object_text(ctx, tl_json_string(e->job->base->description, "run_id", "")));

    /* The interface and the model share these three. */
    tl_object *all_indices = tl_object_pair(ctx, TL_DATA, indices),
              *all_statistics = tl_object_pair(ctx, TL_DATA, statistics);
    tl_object_set(ctx, interface, "graph_data", e->hetero->object);
    tl_object_set(ctx, model, "_graph_data", e->hetero->object);
    tl_object_set(ctx, interface, "data_indices", all_indices);
    tl_object_set(ctx, model, "data_indices", all_indices);
    tl_object_set(ctx, interface, "statistics", all_statistics);
    tl_object_set(ctx, model, "statistics", all_statistics);

    add_processors(ctx, e, interface, indices, statistics);
    tl_module_add(ctx, interface, "model", model);
    tl_object_set(ctx, interface, "forward",
                  TL_PY_RESULT("builtins.getattr", model, tl_object_text(ctx, "forward")));
    return interface;
}

/* The rate is that of the schedule's first step. */
static tl_object *parameter_group(tl_ctx *ctx, const tl_exporter *e)
{
    const tl_recipe *recipe = e->recipe;
    bool warms_up = tl_json_int(e->anemoi_config, "training.optimization.lr_scheduler.warmup_t", 0) > 0;
    tl_object *group =
        TL_LITERAL("{'lr': %.17e, 'initial_lr': %.17e, 'eps': 1e-8, 'weight_decay': %.17e, 'amsgrad': false, "
                   "'maximize': false, 'foreach': null, 'capturable': false, 'differentiable': false, "
                   "'fused': null, 'decoupled_weight_decay': true, 'params': []}",
                   warms_up ? 0 : recipe->train.lr, recipe->train.lr, recipe->train.weight_decay);
    tl_object_set(
        ctx, group, "betas",
        TL_PY_TUPLE(TL_LITERAL("%.17e", recipe->train.beta1), TL_LITERAL("%.17e", recipe->train.beta2)));
    return group;
}

/* A tensor without moments, such as a frozen one, starts them anew. */
static tl_object *adamw(tl_ctx *ctx, const tl_exporter *e, const tl_object *parameters)
{
    tl_object *optimiser = TL_LITERAL("{'state': {}}"), *state = tl_object_get(optimiser, "state");
    tl_object *group = parameter_group(ctx, e);
    tl_object_set(ctx, optimiser, "param_groups", TL_OBJECT(TL_ARRAY, NULL, group));

    float *step = TL_NEW(ctx, float, 1);
    *step = (float)tl_json_int(e->job->base->description, "optimiser_step", 0);
    for (size_t p = 0; p < parameters->count; p++) {
        tl_object *index = TL_LITERAL("%zu", p),
                  *mean = tl_export_moment(ctx, parameters->items[p], TL_MOMENT_MEAN),
                  *square = tl_export_moment(ctx, parameters->items[p], TL_MOMENT_SQUARE);
        tl_object_append(ctx, tl_object_get(group, "params"), index);
        if (!mean || !square)
            continue;

        tl_object *moments = tl_object_pair(
            ctx, "step", tl_object_tensor(ctx, TL_F32, 0, 1, 1, (tl_content){.payload = step}));
        tl_object_set(ctx, moments, "exp_avg", mean);
        tl_object_set(ctx, moments, "exp_avg_sq", square);
        tl_object_append(ctx, state, index);
        tl_object_append(ctx, state, moments);
    }
    return optimiser;
}

/* The migrations of anemoi-models 0.19 are listed as applied, so that a later release applies only its own.
 */
static tl_object *migrations(tl_ctx *ctx)
{
    static const char *const applied[][2] = {{"1755530253_initial", "0.9.4"},
                                             {"1762857427_deprecate_eda", "0.10.0"},
                                             {"1762857428_chunking_fix", "0.11.0"},
                                             {"1763479917_hardware_schema_update", "0.11.0"},
                                             {"1763479918_refactor_mapper", "0.11.3"},
                                             {"1767108147_move_to_multiple_datasets", "0.12.0"},
                                             {"1773048851_fuse_multiple_perdataset_graphs", "0.13.0"},
                                             {"1776237003_rename_swa_to_weight_averaging", "0.15.0"},
                                             {"1778688800_glu_mlp_implementation", "0.16.0"},
                                             {"1779202136_trainable_edge_perm_fix", "0.16.0"}};

    tl_object *list = TL_LITERAL("[]");
    for (size_t i = 0; i < TL_COUNT(applied); i++) {
        tl_object *migration = TL_LITERAL("{'name': '%s', 'signature': ''}", applied[i][0]);
        tl_object_set(
            ctx, migration, "metadata",
            TL_PY_RESULT("anemoi.models.migrations.migrator.MigrationMetadata",
                         TL_LITERAL("{'migration': '1.0.0', 'anemoi-models': '%s'}", applied[i][1])));
        tl_object_append(ctx, list, migration);
    }
    return list;
}

/* With no state of its loops and an empty one of its scheduler, Lightning starts at step 0 of the config's
 * schedule. */
tl_object *tl_export_lightning(tl_ctx *ctx, const tl_exporter *e, tl_object *interface)
{
    static const char *const shared[] = {"graph_data", "statistics", "statistics_tendencies", "data_indices",
                                         "supporting_arrays"};
    tl_object *root =
        TL_LITERAL("{'epoch': 0, 'global_step': %d, 'pytorch-lightning_version': '2.5.0', 'state_dict': {}, "
                   "'lr_schedulers': [{}], 'hparams_name': 'kwargs', 'hyper_parameters': {}}",
                   tl_json_int(e->job->base->description, "step", 0));

    tl_object *parameters = TL_LITERAL("[]"), *hyper = tl_object_get(root, "hyper_parameters");
    tl_module_list(ctx, interface, "model", tl_object_get(root, "state_dict"), parameters);
    tl_object_set(ctx, root, "optimizer_states", TL_OBJECT(TL_ARRAY, NULL, adamw(ctx, e, parameters)));
    tl_object_set(ctx, root, "migrations", migrations(ctx));

    tl_object_set(ctx, hyper, "config", omegaconf(ctx, e->anemoi_config));
    tl_object_set(ctx, hyper, "metadata", tl_object_of(ctx, tl_export_metadata(ctx, e)));
    for (size_t i = 0; i < TL_COUNT(shared); i++)
        tl_object_set(ctx, hyper, shared[i], tl_object_get(interface, shared[i]));
    return root;
}
