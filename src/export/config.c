/* The model and its data as sections of anemoi-training's config, from which Anemoi builds the same modules.
 */
#include "base/text.h"
#include "export/parts.h"

static void list_under(json_t *object, const char *key, const char *name)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_array());
    json_array_append_new(json_object_get(object, key), json_string(name));
}

/* The nearest of Anemoi's methods. It counts only if Anemoi is told to drop the checkpoint's normaliser. */
static const char *method_of(const tl_variable *v)
{
    if (v->add != 0)
        return "mean-std";
    return v->mul == 1 ? "none" : fabs(v->mul * v->stdev - 1) < 1e-4 ? "std" : "max";
}

/* Imputers follow the normaliser, so their values are normalised ones. */
static json_t *processors(tl_ctx *ctx, const tl_exporter *e)
{
    json_t *all = tl_template(
        ctx, "{'normalizer': {'_target_': 'anemoi.models.preprocessing.normalizer.InputNormalizer', "
             "'config': {'default': 'mean-std'}}}");
    for (size_t i = 0; i < e->count; i++) {
        const tl_variable *v = e->variables[i];
        if (!tl_equal(method_of(v), "mean-std"))
            list_under(tl_json_at(all, "normalizer.config"), method_of(v), v->name);
        const char *imputer = !isnan(v->fill) || tl_export_masked(e, v)            ? "imputer"
                              : e->domain->source.policy.nan_inputs == TL_FILL_NAN ? TL_GAPS
                                                                                   : NULL;
        if (!imputer)
            continue;
        if (!json_object_get(all, imputer))
            json_object_set(all, imputer,
                            tl_template(ctx,
                                        "{'_target_': 'anemoi.models.preprocessing.imputer.ConstantImputer', "
                                        "'config': {'default': 'none'}}"));
        /* Adding zero leaves no negative zero, which Python would take for the same key. */
        list_under(tl_json_at(json_object_get(all, imputer), "config"),
                   tl_number_key(ctx, (isnan(v->fill) ? tl_normal_mean(v) : v->fill) + 0.0F), v->name);
    }
    return all;
}

static json_t *bounding(tl_ctx *ctx, const tl_exporter *e, const tl_bound *bound)
{
    const tl_variable *outputs = e->config->variables.items + e->config->variables.n_forcings;
    bool relu = isinf(bound->high), shifted = relu && bound->low != 0;
    json_t *anemoi_config =
        tl_template(ctx, "{'_target_': 'anemoi.models.layers.bounding.%s%s%sBounding', 'variables': []}",
                    shifted ? "Normalized" : "", bound->leaky ? "Leaky" : "",
                    relu               ? "Relu"
                    : bound->total < 0 ? "Hardtanh"
                                       : "Fraction");
    if (!tl_require(ctx, isfinite(bound->low) && (!relu || bound->total < 0),
                    "Anemoi has no bounding like that of %s, which has an open end",
                    bound->count > 0 ? outputs[bound->columns[0]].name : "this model"))
        return anemoi_config;
    json_t *minima = tl_json_own(ctx, json_array());
    for (int i = 0; i < bound->count; i++) {
        const tl_variable *v = &outputs[bound->columns[i]];
        list_under(anemoi_config, "variables", v->name);
        json_array_append_new(minima, json_real((bound->low - v->add) / v->mul));
        if (shifted)
            list_under(anemoi_config, "normalizer", v->add != 0 ? "mean-std" : "std");
    }
    if (shifted)
        json_object_set(anemoi_config, "min_val", minima);
    if (!relu)
        json_object_update_new(anemoi_config,
                               json_pack("{sf sf ss*}", "min_val", bound->low, "max_val", bound->high,
                                         "total_var", bound->total < 0 ? NULL : outputs[bound->total].name));
    return anemoi_config;
}

static json_t *stage_config(tl_ctx *ctx, const tl_model_config *config, tl_set stage)
{
    static const char *const classes[] = {"mapper.GraphTransformerForwardMapper",
                                          "processor.GraphTransformerProcessor",
                                          "mapper.GraphTransformerBackwardMapper"};
    bool window = stage == TL_PROCESSOR && !config->blocks[TL_PROCESSOR].kind->has_edges;
    json_t *anemoi_config = tl_template(
        ctx,
        "{'_target_': 'anemoi.models.layers.%s', 'num_channels': %d, 'num_heads': %d, "
        "'mlp_hidden_ratio': %.17g, "
        "'qk_norm': %s, 'num_chunks': %d, 'cpu_offload': false, 'layer_kernels': {}}",
        window ? "processor.TransformerProcessor" : classes[stage], config->channels,
        config->blocks[stage].heads, (double)config->blocks[stage].hidden / config->channels,
        config->blocks[stage].query_norm ? "true" : "false", stage == TL_PROCESSOR ? config->layers : 4);
    if (window)
        json_object_update(
            anemoi_config,
            tl_template(ctx,
                        "{'window_size': %s, 'attention_implementation': 'scaled_dot_product_attention', "
                        "'dropout_p': 0.0, 'softcap': 0.0, 'use_alibi_slopes': false}",
                        config->blocks[TL_PROCESSOR].window < TL_MAX_NODES
                            ? tl_format(ctx, "%d", config->blocks[TL_PROCESSOR].window)
                            : "null"));
    else
        json_object_update(
            anemoi_config,
            tl_template(ctx,
                        "{'trainable_size': %d, 'sub_graph_edge_attributes': ['edge_length', 'edge_dirs'], "
                        "'shard_strategy': 'edges', 'graph_attention_backend': 'triton'}",
                        config->learned[stage]));
    if (stage == TL_PROCESSOR)
        json_object_set_new(anemoi_config, "num_layers", json_integer(config->layers));
    if (stage == TL_DECODER)
        json_object_set_new(anemoi_config, "initialise_data_extractor_zero", json_false());
    return anemoi_config;
}

static void add_noise(tl_ctx *ctx, const tl_model_config *config, json_t *model)
{
    json_object_set_new(tl_json_at(model, "model"), "_target_",
                        json_string("anemoi.models.models.AnemoiEnsModelEncProcDec"));
    json_object_update(
        model,
        tl_template(
            ctx,
            "{'condition_on_residual': false, 'noise_injector': {'_target_': "
            "'anemoi.models.layers.ensemble.NoiseConditioning', "
            "'noise_std': %.17g, 'noise_channels_dim': %d, 'noise_mlp_hidden_dim': %d, 'layer_kernels': {}}}",
            config->noise.deviation, config->noise.channels, config->noise.hidden));
    json_object_set(
        tl_json_at(model, "processor.layer_kernels"), "LayerNorm",
        tl_template(
            ctx,
            "{'_target_': 'anemoi.models.layers.normalization.ConditionalLayerNorm', 'normalized_shape': %d, "
            "'condition_shape': %d, 'zero_init': true, 'autocast': false}",
            config->channels, config->noise.channels));
}

static json_t *model_config(tl_ctx *ctx, const tl_exporter *e)
{
    const tl_model_config *config = e->config;
    json_t *model = tl_template(
        ctx,
        "{'model': {'_target_': 'anemoi.models.models.AnemoiModelEncProcDec', 'hidden_nodes_name': 'hidden', "
        "'latent_skip': %s}, "
        "'num_channels': %d, 'keep_batch_sharded': true, 'node_trainable_parameters': {'data': %d, 'hidden': "
        "%d}, "
        "'encoders': {'0': {'source_datasets': ['data'], 'dataset_fusing_strategy': 'not_supported'}}, "
        "'latent_aggregator': {'_target_': 'anemoi.models.layers.aggregator.SumAggregator'}, 'processor': "
        "null, "
        "'decoders': {'0': {'target_datasets': ['data'], 'target_node_features': ['encoded_data']}}, "
        "'residual': {'datasets': {'data': {'_target_': 'anemoi.models.layers.residual.SkipConnection', "
        "'step': -1}}}, "
        "'output_mask': {'datasets': {'data': {'_target_': 'anemoi.training.utils.masks.NoOutputMask'}}}, "
        "'bounding': {'datasets': {'data': []}}, 'compile': []}",
        config->latent_skip ? "true" : "false", config->channels, config->learned[TL_POINTS],
        config->learned[TL_MESH]);
    json_object_set(tl_json_at(model, "encoders.0"), "mapper", stage_config(ctx, config, TL_ENCODER));
    json_object_set(model, "processor", stage_config(ctx, config, TL_PROCESSOR));
    json_object_set(tl_json_at(model, "decoders.0"), "mapper", stage_config(ctx, config, TL_DECODER));
    if (config->noise.channels > 0)
        add_noise(ctx, config, model);
    if (config->truncation > 0)
        json_object_set(tl_json_at(model, "residual.datasets"), TL_DATA,
                        tl_template(ctx, "{'_target_': 'anemoi.models.layers.residual.TruncatedConnection', "
                                         "'edge_weight_attribute': '" TL_COARSE_WEIGHT "', "
                                         "'truncation_down_edges_name': ['data', 'to', '" TL_COARSE
                                         "'], 'truncation_up_edges_name': ['" TL_COARSE "', 'to', 'data']}"));
    for (int b = 0; b < config->n_bounds; b++)
        json_array_append(tl_json_at(model, "bounding.datasets.data"), bounding(ctx, e, &config->bounds[b]));
    return model;
}

void tl_export_config(tl_ctx *ctx, tl_exporter *e)
{
    if (!tl_ok(ctx))
        return;
    int64_t frequency = 0;
    for (const tl_part *part = e->domain->layout.grid->parts; part < e->domain->layout.grid->parts + TL_PARTS;
         part++)
        frequency = part->dataset ? TL_MAX(frequency, part->dataset->frequency) : frequency;
    e->anemoi_config = tl_template(
        ctx,
        "{'data': {'format': 'zarr', 'frequency': '%s', 'datasets': {}}, 'graph': {'overwrite': false}, "
        "'task': {'_target_': 'anemoi.training.tasks.Forecaster', 'multistep_input': %d, 'multistep_output': "
        "1, 'timestep': '%s', "
        "'rollout': {'start': %d, 'epoch_increment': 0, 'maximum': %d}, 'validation_rollout': null}}",
        tl_export_duration(ctx, frequency > 0 ? frequency : e->config->timestep), e->config->input_times,
        tl_export_duration(ctx, e->config->timestep), e->recipe->train.rollout, e->recipe->train.rollout);
    json_object_set_new(tl_json_at(e->anemoi_config, "data.datasets"), TL_DATA,
                        json_pack("{sO sO sO}", "forcing", tl_export_names(ctx, e, TL_FORCING), "diagnostic",
                                  tl_export_names(ctx, e, TL_DIAGNOSTIC), "processors", processors(ctx, e)));
    json_object_set(e->anemoi_config, "model", model_config(ctx, e));
    tl_export_training_config(ctx, e);
}
