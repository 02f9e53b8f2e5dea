/* The model and its data as sections of anemoi-training's config, from which Anemoi builds the same modules.
 */
#include "base/date.h"
#include "base/text.h"
#include "checkpoint/anemoi/bounds.h"
#include "export/parts.h"
#include "graph/limited.h"
#include "model/options.h"

void tl_export_list_under(json_t *object, const char *key, const char *name)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_array());
    json_array_append_new(json_object_get(object, key), json_string(name));
}

/* Anemoi takes each variable's minimum in physical units. */
static void add_minima(const tl_model_config *config, const tl_bound *bound, json_t *settings)
{
    const tl_variable *outputs = config->variables.items + config->variables.n_forcings;
    json_t *minima = json_array();
    for (int i = 0; i < bound->count; i++) {
        const tl_variable *v = &outputs[bound->columns[i]];
        json_array_append_new(minima, json_real((bound->low - v->add) / v->mul));
        tl_export_list_under(settings, "normalizer", v->add != 0 ? "mean-std" : "std");
    }
    json_object_set_new(settings, "min_val", minima);
}

static json_t *boundings(tl_ctx *ctx, const tl_model_config *config)
{
    json_t *list = tl_json_own(ctx, json_array());
    tl_named_bounds bounds = tl_model_config_bounds(ctx, config);
    for (size_t b = 0; b < bounds.count; b++) {
        const tl_named_bound *bound = &bounds.items[b];
        const tl_bounding *bounding = tl_bounds_like(bound);
        if (!tl_require(ctx, bounding, "Anemoi has no bounding like that of %s, which has an open end",
                        bound->count > 0 ? bound->names[0] : "this model"))
            break;

        json_t *settings = tl_template(
            ctx, "{'_target_': 'anemoi.models.layers.bounding.%s', 'variables': []}", bounding->class);
        for (size_t i = 0; i < bound->count; i++)
            tl_export_list_under(settings, "variables", bound->names[i]);
        if (bounding->form == TL_ABOVE_MINIMUM)
            add_minima(config, &config->bounds[b], settings);
        else if (bounding->form != TL_ABOVE_ZERO)
            json_object_update_new(settings, json_pack("{sf sf ss*}", "min_val", bound->low, "max_val",
                                                       bound->high, "total_var", bound->total));
        json_array_append(list, settings);
    }
    return list;
}

/* Without the keys that the table of options has. */
static json_t *stage_config(tl_ctx *ctx, const tl_model_config *config, tl_set stage)
{
    const tl_block_kind *kind = config->blocks[stage].kind;
    json_t *settings = tl_template(
        ctx,
        "{'_target_': '%s', 'num_channels': %d, 'num_chunks': %d, 'cpu_offload': false, 'layer_kernels': {}}",
        tl_block_kind_class(kind, stage), config->channels, stage == TL_PROCESSOR ? config->layers : 4);

    if (kind->is_gnn)
        json_object_update(settings, tl_template(ctx, "{'trainable_size': %d}", config->learned[stage]));
    else if (kind->has_edges)
        json_object_update(settings,
                           tl_template(ctx,
                                       "{'trainable_size': %d, "
                                       "'shard_strategy': 'edges', 'graph_attention_backend': 'triton'}",
                                       config->learned[stage]));
    else
        json_object_update(settings,
                           tl_template(ctx, "{'attention_implementation': 'scaled_dot_product_attention', "
                                            "'dropout_p': 0.0, 'softcap': 0.0, 'use_alibi_slopes': false}"));
    if (stage == TL_DECODER && !kind->is_gnn)

        json_object_set_new(settings, "initialise_data_extractor_zero", json_false());
    return settings;
}

const char *tl_export_injector_class(const tl_model_config *config)
{
    if (config->noise.channels == 0)
        return "anemoi.models.layers.ensemble.NoOpNoiseInjector";
    return config->noise.injected ? "anemoi.models.layers.ensemble.NoiseInjector"
                                  : "anemoi.models.layers.ensemble.NoiseConditioning";
}

static void add_ensemble(tl_ctx *ctx, const tl_model_config *config, json_t *model)
{
    tl_json_put(model, "model._target_", json_string("anemoi.models.models.AnemoiEnsModelEncProcDec"));
    json_t *injector = tl_template(ctx, "{'_target_': '%s'}", tl_export_injector_class(config));
    if (config->noise.channels > 0)
        json_object_set_new(injector, "layer_kernels", json_object());
    if (config->noise.grid > 0)
        json_object_update(injector,
                           tl_template(ctx, "{'noise_edges_name': ['" TL_NOISE_NODES "', 'to', 'hidden'], "
                                            "'edge_weight_attribute': '" TL_COARSE_WEIGHT "'}"));
    json_object_set_new(model, "condition_on_residual", json_false());
    json_object_set(model, "noise_injector", injector);
    if (config->blocks[TL_PROCESSOR].noise_channels == 0)
        return;

    json_object_set(
        tl_json_at(model, "processor.layer_kernels"), "LayerNorm",
        tl_template(
            ctx,
            "{'_target_': 'anemoi.models.layers.normalization.ConditionalLayerNorm', 'normalized_shape': %d, "
            "'condition_shape': %d, 'zero_init': true, 'autocast': false}",
            config->channels, config->noise.channels));
}

static json_t *residual_config(tl_ctx *ctx, const tl_model_config *config)
{
    if (config->truncation == 0)
        return tl_template(ctx, "{'_target_': 'anemoi.models.layers.residual.SkipConnection', 'step': -1}");
    return tl_template(ctx, "{'_target_': 'anemoi.models.layers.residual.TruncatedConnection', "
                            "'edge_weight_attribute': '" TL_COARSE_WEIGHT "', "
                            "'truncation_down_edges_name': ['data', 'to', '" TL_COARSE "'], "
                            "'truncation_up_edges_name': ['" TL_COARSE "', 'to', 'data']}");
}

const char *tl_export_stage_path(tl_set stage)
{
    static const char *const paths[TL_STAGES] = {[TL_ENCODER] = "model.encoders.0.mapper",
                                                 [TL_PROCESSOR] = "model.processor",
                                                 [TL_DECODER] = "model.decoders.0.mapper"};
    return paths[stage];
}

static json_t *output_mask_config(tl_ctx *ctx, const tl_graph *graph)
{
    if (!graph->output_mask)
        return tl_template(ctx, "{'_target_': 'anemoi.training.utils.masks.NoOutputMask'}");
    return tl_template(ctx,
                       "{'_target_': 'anemoi.training.utils.masks.Boolean1DMask', 'attribute_name': '%s'}",
                       tl_limited_is_region(graph) ? "cutout_mask" : "output_mask");
}

static void add_model(tl_ctx *ctx, const tl_model_config *config, json_t *root)
{
    json_t *model = tl_template(
        ctx,
        "{'model': {'_target_': 'anemoi.models.models.AnemoiModelEncProcDec', 'hidden_nodes_name': "
        "'hidden'}, "
        "'keep_batch_sharded': true, 'node_trainable_parameters': {'data': %d, 'hidden': %d}, "
        "'encoders': {'0': {'source_datasets': ['data'], 'dataset_fusing_strategy': 'not_supported'}}, "
        "'latent_aggregator': {'_target_': 'anemoi.models.layers.aggregator.SumAggregator'}, "
        "'processor': null, "
        "'decoders': {'0': {'target_datasets': ['data'], 'target_node_features': ['encoded_data']}}, "

        "'compile': []}",
        config->learned[TL_POINTS], config->learned[TL_MESH]);
    json_object_set(root, "model", model);

    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        tl_json_put(root, tl_export_stage_path(stage), json_incref(stage_config(ctx, config, stage)));
    tl_json_put(model, "residual.datasets." TL_DATA, json_incref(residual_config(ctx, config)));
    tl_json_put(model, "bounding.datasets." TL_DATA, json_incref(boundings(ctx, config)));
    if (tl_model_is_ensemble(config))
        add_ensemble(ctx, config, model);
}

/* A new reference. */
static json_t *option_json(tl_ctx *ctx, const tl_model_config *config, tl_model_slot slot)
{
    const tl_model_option *option = slot.option;
    tl_model_value value = tl_model_slot_get(config, slot);
    if (option->kinds)
        return json_string(tl_model_slot_anemoi_name(slot, value.kind));
    if (option->type == TL_OPTION_SWITCH)
        return json_boolean(value.number != 0);
    if (option->type == TL_OPTION_DURATION)
        return json_string(tl_duration_for_anemoi(ctx, (int64_t)value.number));
    if (option->per_channel)
        return json_real(value.number / config->channels);
    if (option->type == TL_OPTION_NUMBER)
        return json_real(value.number);

    /* Anemoi has no number for a limit that is off. */
    bool is_unlimited = value.number == option->high && value.number == option->anemoi.absent;
    return is_unlimited ? json_null() : json_integer((json_int_t)value.number);
}

/* A table's first row is Anemoi's default too, and needs no mention. */
static bool needs_mention(const tl_model_config *config, tl_model_slot slot)
{
    const tl_kind *kind = tl_model_slot_get(config, slot).kind;
    if (slot.option->kinds)
        return kind && kind != slot.option->kinds->rows[0];
    return slot.option->always_stored || tl_model_slot_is_set(config, slot);
}

/* Hydra needs the class of a norm that differs from the default only in its eps. */
static void name_default_norms(tl_ctx *ctx, json_t *kernels)
{
    const char *name;
    json_t *kernel;
    json_object_foreach (kernels, name, kernel) {
        const char *defaults =
            tl_equal(name, "LayerNorm")
                ? "{'_target_': 'torch.nn.LayerNorm'}"
                : "{'_target_': 'anemoi.models.layers.normalization.AutocastLayerNorm', 'bias': false}";
        if (!tl_json_at(kernel, "_target_"))
            json_object_update(kernel, tl_template(ctx, "%s", defaults));
    }
}

static void add_options(tl_ctx *ctx, const tl_model_config *config, json_t *root)
{
    tl_model_slots slots = tl_model_options_slots(ctx);
    for (size_t i = 0; i < slots.count; i++) {
        tl_model_slot slot = slots.items[i];
        const tl_model_option *option = slot.option;
        if (!option->anemoi.key || !tl_model_slot_applies(config, slot))
            continue;

        json_t *block = slot.set < TL_STAGES ? tl_json_at(root, tl_export_stage_path(slot.set)) : root;
        if (option->anemoi.on_key)
            tl_json_put(block, option->anemoi.on_key, json_boolean(tl_model_slot_is_set(config, slot)));
        if (!needs_mention(config, slot))
            continue;
        tl_json_put(block, option->anemoi.key, option_json(ctx, config, slot));
        if (option->anemoi.twin_key)
            tl_json_put(block, option->anemoi.twin_key, option_json(ctx, config, slot));
    }
}

/* A copy in which each norm has its eps stated if PyTorch's default may depend on the precision. */
static tl_model_config with_stated_eps(tl_model_config config)
{
    for (tl_block_config *block = config.blocks; block < config.blocks + TL_STAGES; block++) {
        if (block->norm->default_eps_varies)
            block->norm_eps = tl_norm_kind_eps(block->norm, block->norm_eps);
        if (block->qk_norm && block->qk_norm->default_eps_varies)
            block->qk_norm_eps = tl_norm_kind_eps(block->qk_norm, block->qk_norm_eps);
    }
    if (config.noise.norm->default_eps_varies)
        config.noise.norm_eps = tl_norm_kind_eps(config.noise.norm, config.noise.norm_eps);
    return config;
}

/* That of the coarser dataset or definition, or the model's step if none states one. */
static int64_t data_frequency(tl_ctx *ctx, const tl_exporter *e)
{
    int64_t frequency = tl_export_defined_frequency(ctx, e);
    for (int p = 0; p < TL_PARTS; p++) {
        const tl_dataset *dataset = e->domain->layout.grid->parts[p].dataset;
        if (dataset)
            frequency = TL_MAX(frequency, dataset->frequency);
    }
    return frequency > 0 ? frequency : e->config->timestep;
}

void tl_export_config(tl_ctx *ctx, tl_exporter *e)
{
    if (!tl_ok(ctx))
        return;

    json_t *root = tl_template(
        ctx,
        "{'data': {'format': 'zarr', 'frequency': '%s', 'datasets': {}}, 'graph': {'overwrite': false}, "
        "'task': {'_target_': 'anemoi.training.tasks.Forecaster', 'multistep_output': 1, "
        "'rollout': {'start': %d, 'epoch_increment': 0, 'maximum': %d}, 'validation_rollout': null}}",
        tl_duration_for_anemoi(ctx, data_frequency(ctx, e)), e->recipe->train.rollout,
        e->recipe->train.rollout);
    json_object_set_new(tl_json_at(root, "data.datasets"), TL_DATA,
                        json_pack("{sO sO sO}", "forcing", tl_export_names(ctx, e, TL_FORCING), "diagnostic",
                                  tl_export_names(ctx, e, TL_DIAGNOSTIC), "processors",
                                  tl_export_processors(ctx, e)));

    json_t *targets = tl_export_names(ctx, e, TL_LOSS_TARGET);
    if (json_array_size(targets) > 0)
        json_object_set(tl_json_at(root, "data.datasets." TL_DATA), "target", targets);

    tl_model_config config = with_stated_eps(*e->config);
    add_model(ctx, &config, root);
    tl_json_put(root, "model.output_mask.datasets." TL_DATA,
                json_incref(output_mask_config(ctx, e->domain->layout.graph)));
    add_options(ctx, &config, root);
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        name_default_norms(ctx, tl_json_at(tl_json_at(root, tl_export_stage_path(stage)), "layer_kernels"));
    name_default_norms(ctx, tl_json_at(root, "model.noise_injector.layer_kernels"));
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        json_object_set(tl_json_at(root, tl_export_stage_path(stage)), "sub_graph_edge_attributes",
                        e->hetero->attributes[stage]);
    e->anemoi_config = root;
    tl_export_training_config(ctx, e);
}
