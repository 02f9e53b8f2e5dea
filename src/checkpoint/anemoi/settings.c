/* The settings of Anemoi's config that tlkit knows, from anemoi-models 0.4 to 0.19 and anemoi-training 0.3 to
 * 0.17. The loss has its tables in loss.c, the processors theirs in processors.c, and the dataset's
 * operations theirs in dataset.c. The keys of model/options.h and the classes of model/kinds.h pass without
 * being listed here. */
#include "base/text.h"
#include "checkpoint/anemoi/bounds.h"
#include "checkpoint/anemoi/kinds.h"

static tl_rule_maker any_kernel, default_kernel, processor_rule, encoder_rule, decoder_rule, bounding_rule;

// clang-format off
static const tl_rule no_rules[] = {{0}};
static const tl_rule norm_rules[] = {
    {"bias elementwise_affine", TL_ONLY("true")},
    {"normalized_shape condition_shape zero_init w_one_bias_zero_init autocast", TL_ANY},
    {0},
};
/* A model without qk_norm builds none of these, so it is the tensors that refuse a bias. */
static const tl_rule head_norm_rules[] = {{"bias elementwise_affine", TL_ANY}, {0}};
static const tl_rule linear_rules[] = {{"bias", TL_ONLY("true")}, {0}};

/* The tensors show whether a conditional norm is where tlkit's model has one. */
static const tl_rule kernel_rules[] = {
    {"LayerNorm QueryNorm KeyNorm Activation", .make = any_kernel},
    {"Linear", TL_ONLY("Linear"), linear_rules},
    {0},
};
/* For the kernels that tlkit does not read, which stand outside the stages. */
static const tl_rule default_kernel_rules[] = {
    {"LayerNorm QueryNorm KeyNorm Activation", .make = default_kernel},
    {"Linear", TL_ONLY("Linear"), linear_rules},
    {"encoder processor decoder noise_injector", TL_ANY, default_kernel_rules}, /* anemoi-models 0.5 and 0.6 */
    {0},
};

/* Of an encoder, a processor or a decoder. */
static const tl_rule stage_rules[] = {
    {"activation", TL_ONLY("GELU")},
    {"layer_kernels", TL_ANY, kernel_rules},
    {"sub_graph_edge_attributes", TL_ANY}, /* graph.c reads them */
    {"softcap use_alibi_slopes use_rotary_embeddings", TL_OFF},
    {"dropout_p", TL_OFF, .bearing = TL_BEARS_ON_TRAINING},
    {"attention_implementation", TL_ONLY("flash_attention scaled_dot_product_attention")},
    {"graph_attention_backend", TL_ONLY("triton pyg")},
    {"num_layers window_size num_channels attn_channels trainable_size", TL_ANY},
    {"num_chunks cpu_offload gradient_checkpointing shard_strategy initialise_data_extractor_zero", TL_ANY},
    {0},
};

static const tl_rule encoder_rules[] = {
    {"mapper", .make = encoder_rule},
    {"dataset_fusing_strategy", TL_ONLY("not_supported")},
    {"source_datasets", TL_ANY},
    {0},
};
static const tl_rule decoder_rules[] = {
    {"mapper", .make = decoder_rule},
    {"target_node_features", TL_ONLY("[\"encoded_data\"]")},
    {"target_datasets", TL_ANY},
    {0},
};
static const tl_rule encoders_rules[] = {{"*", TL_ANY, encoder_rules}, {0}};
static const tl_rule decoders_rules[] = {{"*", TL_ANY, decoder_rules}, {0}};
static const tl_rule network_rules[] = {{"hidden_nodes_name", TL_ANY}, {0}};
static const tl_rule aggregator_rules[] = {{"gradient_checkpointing", TL_ANY}, {0}};
static const tl_rule chunk_rules[] = {{"num_chunks", TL_ANY}, {0}};
static const tl_rule bound_rules[] = {{"variables min_val max_val total_var normalizer", TL_ANY}, {0}};

static const tl_rule noise_rules[] = {
    {"layer_kernels", TL_ANY, kernel_rules},
    {"noise_matrix noise_edges_name autocast num_channels", TL_ANY},
    {"transpose_noise_matrix row_normalize_noise_matrix edge_weight_attribute", TL_ANY}, /* of a matrix */
    {"inject_noise", TL_ANY}, /* no release reads it */
    {0},
};

/* truncation.c takes the matrices as Anemoi made them, or refuses. */
static const tl_rule truncation_rules[] = {
    {"truncation_up_file_path truncation_down_file_path grid node_builder num_nearest_neighbours sigma", TL_ANY},
    {0},
};
static const tl_rule residual_rules[] = {
    {"step", TL_ONLY("-1")},
    {"truncation_config", TL_ANY, truncation_rules},
    {"truncation_up_file_path truncation_down_file_path truncation_up_edges_name truncation_down_edges_name", TL_ANY},
    {"data_node_name data_nodes truncation_nodes", TL_ANY},
    {"edge_weight_attribute src_node_weight_attribute row_normalize autocast", TL_ANY},
    {0},
};

/* Before anemoi-training 0.5, the value is the name of the mask's attribute. */
static tl_rule output_mask_rule(tl_ctx *ctx, const char *key, const json_t *value)
{
    static const tl_rule inner[] = {{"nodes_name attribute_name", TL_ANY}, {0}};
    (void)ctx;
    if (json_is_string(value))
        return (tl_rule){key, TL_ANY};
    return (tl_rule){key, TL_ONLY("NoOutputMask Boolean1DMask"), inner};
}

static const tl_rule model_rules[] = {
    {"model", TL_ONLY("AnemoiModelEncProcDec AnemoiEnsModelEncProcDec"), network_rules},
    {"encoder", .make = encoder_rule},
    {"encoders", TL_ANY, encoders_rules},
    {"processor", .make = processor_rule},
    {"decoder", .make = decoder_rule},
    {"decoders", TL_ANY, decoders_rules},
    {"activation", TL_ANY}, /* Hydra copies it into the stages */
    {"layer_kernels", TL_ANY, default_kernel_rules},
    {"noise_injector", TL_ONLY("NoiseConditioning NoiseInjector NoOpNoiseInjector"), noise_rules},
    {"condition_on_residual", TL_ONLY("true false")},
    {"latent_aggregator", TL_ONLY("SumAggregator"), aggregator_rules},
    {"output_mask", .make = output_mask_rule},
    {"residual", TL_ONLY("SkipConnection TruncatedConnection"), residual_rules},
    {"bounding", .make = bounding_rule},
    {"attributes", TL_ANY}, /* Hydra copies its edges into the stages, and nothing reads its nodes */
    {"sparse_projector", TL_ANY, chunk_rules},
    {"node_loss_weight", TL_ANY},
    {"trainable_parameters node_trainable_parameters edge_trainable_parameters", TL_ANY},
    {"keep_batch_sharded cpu_offload compile recompile_limit", TL_ANY},
    {"latent_skip grid_skip", TL_ANY}, /* only interpolators read them here */
    {0},
};

static const tl_rule data_rules[] = {
    {"remapped", TL_OFF},
    {"target", TL_ANY},
    {"forcing diagnostic processors frequency timestep", TL_ANY},
    {"format resolution refinement num_features", TL_ANY},
    {"normalizer imputer remapper diagnostics", TL_ANY}, /* in Anemoi's presets, and not read */
    {0},
};

static const tl_rule grid_rules[] = {{"nodes_name node_attribute_name", TL_ANY}, {0}};
static const tl_rule dataloader_rules[] = {
    {"grid_indices", TL_ONLY("FullGrid MaskedGrid"), grid_rules},
    {"model_run_info trajectory_sampling", TL_OFF, .bearing = TL_BEARS_ON_TRAINING},
    {"dataset training batch_size", TL_ANY},
    {"validation test predict validation_rollout limit_batches", TL_ANY},
    {"num_workers prefetch_factor pin_memory persistent_workers multiprocessing_context", TL_ANY},
    {"read_group_size read_frequency", TL_ANY},
    {0},
};

static const tl_rule rollout_rules[] = {{"start epoch_increment max maximum", TL_ANY}, {0}};
static const tl_rule task_rules[] = {
    {"multistep_output", TL_ONLY("1")},
    {"rollout", TL_ANY, rollout_rules, TL_BEARS_ON_TRAINING},
    {"validation_rollout", TL_ANY},
    {0},
};

static const tl_rule training_rules[] = {
    {"model_task", TL_ONLY("GraphForecaster GraphEnsForecaster"), .bearing = TL_BEARS_ON_FORECASTS},
    {"multistep_output", TL_ONLY("1"), .bearing = TL_BEARS_ON_FORECASTS},
    {"explicit_times target_forcing transport", TL_OFF, .bearing = TL_BEARS_ON_FORECASTS},
    {"method training_method", TL_ONLY("SingleTraining EnsembleTraining"), no_rules},
    {"loss_gradient_scaling", TL_OFF},
    {"rollout", TL_ANY, rollout_rules},
    {"ensemble_size_per_device", TL_ANY},
    {"training_loss scalers variable_groups variable_loss_scaling pressure_level_scaler node_loss_weights", TL_ANY},
    {"loss_scaling", TL_ANY}, /* in the presets of anemoi-training 0.3, and not read */
    /* How the weights were reached. A run of tlkit's has an optimiser and a schedule of its own. */
    {"lr optimization optimizer zero_optimizer gradient_clip swa weight_averaging submodules_to_freeze", TL_ANY},
    {"max_steps max_epochs accum_grad_batches precision", TL_ANY},
    {"run_id fork_run_id load_weights_only transfer_learning update_ds_stats_on_ckpt_load", TL_ANY},
    {"metrics validation_metrics scale_validation_metrics num_sanity_val_steps check_variables_compatibility", TL_ANY},
    {"strategy deterministic preferred_blas_backend recompile_limit", TL_ANY},
    {0},
};

/* The graph is in the file, and graph.c reads most of how it was built from the edges themselves. */
static const tl_rule edge_builder_rules[] = {
    {"source_mask_attr_name target_mask_attr_name", TL_ANY},
    {"num_nearest_neighbours cutoff_factor cutoff_distance_km max_num_neighbours", TL_ANY},
    {"x_hops scale_resolutions new_method", TL_ANY},
    {0},
};
static const tl_rule edge_rules[] = {
    {"edge_builders edge_builder", TL_ANY, edge_builder_rules},
    {"source_name target_name attributes", TL_ANY},
    {0},
};
static const tl_rule graph_post_rules[] = {{"descending nodes_name ignore save_mask_indices_to_attr", TL_ANY}, {0}};
static const tl_rule graph_rules[] = {
    {"edges", TL_ANY, edge_rules},
    {"post_processors", TL_ONLY("SortEdgeIndexBySourceNodes SortEdgeIndexByTargetNodes RemoveUnconnectedNodes"), graph_post_rules},
    {"nodes attributes data hidden overwrite projections", TL_ANY},
    {0},
};

/* Other sections are logging, hardware, or values that Hydra has copied into these. */
static const tl_rule sections[] = {
    {"model", TL_ANY, model_rules, TL_BEARS_ON_FORECASTS},
    {"training", TL_ANY, training_rules, TL_BEARS_ON_TRAINING},
    {"task", TL_ONLY("Forecaster"), task_rules, TL_BEARS_ON_FORECASTS},
    {"datamodule", TL_ONLY("AnemoiDatasetsDataModule AnemoiEnsDatasetsDataModule"), no_rules, TL_BEARS_ON_FORECASTS},
    {"data", TL_ANY, data_rules, TL_BEARS_ON_FORECASTS},
    {"dataloader", TL_ANY, dataloader_rules, TL_BEARS_ON_FORECASTS},
    {"graph", TL_ANY, graph_rules, TL_BEARS_ON_NEW_GRAPHS},
    {0},
};
// clang-format on

/* The first `count` rows of the kernel's table are allowed. */
static tl_rule kernel_rule(tl_ctx *ctx, const char *key, const json_t *value, size_t count)
{
    bool is_activation = tl_equal(key, "Activation");
    const tl_kind_table *table = is_activation ? &tl_activation_kinds : &tl_norm_kinds;
    const char *classes = "";
    for (size_t i = 0; i < TL_MIN(count, table->count); i++)
        classes = tl_import_add_classes(ctx, classes, table->rows[i]);

    const tl_rule *common = NULL;
    if (!is_activation)
        common = tl_equal(key, "LayerNorm") ? norm_rules : head_norm_rules;
    const tl_kind *kind = tl_import_kind(table, tl_import_class(value));
    return (tl_rule){key, TL_ONLY(classes),
                     tl_import_argument_rules(ctx, kind ? kind->anemoi_arguments : NULL, common)};
}

static tl_rule any_kernel(tl_ctx *ctx, const char *key, const json_t *value)
{
    return kernel_rule(ctx, key, value, TL_MAX_KINDS);
}

static tl_rule default_kernel(tl_ctx *ctx, const char *key, const json_t *value)
{
    tl_rule rule = kernel_rule(ctx, key, value, 1);
    if (!tl_equal(key, "Activation"))
        rule.inner = tl_import_argument_rules(ctx, "eps=1e-05", rule.inner);
    return rule;
}

static tl_rule stage_rule(tl_ctx *ctx, const char *key, tl_set stage)
{
    const char *classes = "";
    for (size_t i = 0; i < tl_block_kinds.count; i++) {
        const char *class = tl_block_kind_class((const tl_block_kind *)tl_block_kinds.rows[i], stage);
        if (class)
            classes = tl_rule_add_word(ctx, classes, tl_last_part(class));
    }
    return (tl_rule){key, TL_ONLY(classes), stage_rules};
}

static tl_rule encoder_rule(tl_ctx *ctx, const char *key, const json_t *value)
{
    (void)value;
    return stage_rule(ctx, key, TL_ENCODER);
}

static tl_rule processor_rule(tl_ctx *ctx, const char *key, const json_t *value)
{
    (void)value;
    return stage_rule(ctx, key, TL_PROCESSOR);
}

static tl_rule decoder_rule(tl_ctx *ctx, const char *key, const json_t *value)
{
    (void)value;
    return stage_rule(ctx, key, TL_DECODER);
}

static tl_rule bounding_rule(tl_ctx *ctx, const char *key, const json_t *value)
{
    (void)value;
    return (tl_rule){key, TL_ONLY(tl_bounds_classes(ctx)), bound_rules};
}

static bool holds(const json_t *json, const json_t *part)
{
    const char *key;
    json_t *child;
    json_object_foreach ((json_t *)json, key, child)
        if (holds(child, part))
            return true;
    for (size_t i = 0; i < json_array_size(json); i++)
        if (holds(json_array_get(json, i), part))
            return true;
    return json_equal(json, part);
}

/* Users keep paths, lists and blocks under names of their own, which Hydra copies to where Anemoi reads them.
 * This removes those of a section that the value under `reader` has a copy of. */
static void remove_templates(json_t *section, const char *reader, const tl_rule *rules)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe (section, next, key, value) {
        /* A number or a switch may be equal by chance. */
        bool is_distinct = json_is_object(value) || json_is_array(value) || json_is_string(value);
        if (is_distinct && !tl_rule_for(rules, key) && holds(tl_json_at(section, reader), value))
            json_object_del(section, key);
    }
}

/* Where every stage has its own layer_kernels, those of the model are a template that Hydra has copied. Early
 * releases read them, and then tlkit knows only the default kernels. */
static void remove_kernel_template(const tl_import *import, json_t *config)
{
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        if (!tl_json_at(tl_import_stage(import, stage), "layer_kernels"))
            return;

    static const char *const kernels[] = {"LayerNorm", "QueryNorm", "KeyNorm", "Activation"};
    for (size_t i = 0; i < TL_COUNT(kernels); i++)
        json_object_del(tl_json_at(config, "model.layer_kernels"), kernels[i]);
}

static void check_parts_exist(tl_ctx *ctx, const tl_import *import)
{
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        tl_check(
            ctx, *tl_import_class(tl_import_stage(import, stage)),
            "its config has no single model.%s; tlkit runs models with one encoder, processor and decoder",
            tl_set_names[stage]);
    tl_check(ctx, !tl_import_is_ensemble(import) || tl_json_at(import->config, "model.noise_injector"),
             "its model.noise_injector is missing; use an ensemble with NoiseConditioning");
}

static void check_attention_widths(tl_ctx *ctx, const tl_import *import)
{
    int of_model = tl_json_int(import->config, "model.num_channels", 0);
    for (tl_set stage = 0; tl_ok(ctx) && stage < TL_STAGES; stage++) {
        const json_t *block = tl_import_stage(import, stage), *width = tl_json_at(block, "attn_channels");
        if (width && json_number_value(width) != tl_json_int(block, "num_channels", of_model))
            tl_rule_refuse_value(ctx, import, TL_BEARS_ON_FORECASTS,
                                 tl_format(ctx, "model.%s.attn_channels", tl_set_names[stage]), width,
                                 "attention as wide as its num_channels");
    }
}

void tl_import_check_settings(tl_ctx *ctx, const tl_import *import)
{
    if (json_object_size(tl_json_at(import->config, "data.datasets")) > 1)
        tl_import_refuse(ctx, import,
                         "its data.datasets has several entries; tlkit runs models of one dataset");

    json_t *config = tl_json_own(ctx, json_deep_copy(import->config));
    remove_templates(tl_json_at(config, "data"), "processors", data_rules);
    remove_templates(tl_import_only(tl_json_at(config, "data.datasets")), "processors", data_rules);
    remove_templates(tl_json_at(config, "dataloader"), "training", dataloader_rules);
    remove_kernel_template(import, config);
    tl_import_remove_options(ctx, config);
    for (const tl_rule *section = sections; section->keys; section++)
        tl_rule_check(ctx, import, section->keys, json_object_get(config, section->keys), section,
                      section->bearing);

    tl_import_check_processors(ctx, import);
    check_parts_exist(ctx, import);
    check_attention_widths(ctx, import);
}
