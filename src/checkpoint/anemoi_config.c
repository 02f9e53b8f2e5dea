/* Reading Anemoi's config, and refusing what tlkit's model would not reproduce. */
#include "base/text.h"
#include "checkpoint/anemoi.h"

static json_t *only_value(const json_t *object)
{
    return json_object_size(object) == 1 ? json_object_iter_value(json_object_iter((json_t *)object)) : NULL;
}

const json_t *tl_import_setting(const tl_import *import, const json_t *root, const char *path)
{
    const json_t *value = tl_json_at(root, path), *named = only_value(tl_json_at(value, "datasets"));
    if (!named && import->data && json_object_size(value) == 1)
        named = json_object_get(value, import->data);
    return !named ? value : json_is_null(named) ? NULL : named;
}

const char *tl_import_class(const json_t *block)
{
    return tl_last_part(tl_json_string(block, "_target_", ""));
}

void tl_import_limit(const tl_import *import, const char *key, const char *reason)
{
    if (!json_object_get(import->checkpoint->description, key))
        json_object_set_new(import->checkpoint->description, key, json_string(reason));
}

const json_t *tl_import_stage(const tl_import *import, tl_set stage)
{
    const json_t *model = tl_json_at(import->config, "model"),
                 *block = tl_json_at(model, tl_set_names[stage]);
    return block ? block
                 : tl_json_at(only_value(tl_json_at(model, stage == TL_ENCODER ? "encoders" : "decoders")),
                              "mapper");
}

bool tl_import_is_transformer(const tl_import *import)
{
    return tl_equal(tl_import_class(tl_import_stage(import, TL_PROCESSOR)), "TransformerProcessor");
}

bool tl_import_is_ensemble(const tl_import *import)
{
    return tl_equal(tl_import_class(tl_json_at(import->config, "model.model")), "AnemoiEnsModelEncProcDec");
}

static bool is_unset(const json_t *value)
{
    return !value || json_is_null(value) || json_is_false(value) ||
           (json_is_number(value) && json_number_value(value) == 0) ||
           (json_is_array(value) && json_array_size(value) == 0) ||
           (json_is_object(value) && json_object_size(value) == 0);
}

/* `allowed` lists, by spaces, the values that may stand in place of none: classes, words, or compact JSON. */
static void allow(tl_ctx *ctx, const char *where, const char *key, const json_t *value, const char *allowed)
{
    if (is_unset(value))
        return;
    const json_t *named = tl_json_at(value, "_target_") ? tl_json_at(value, "_target_") : value;
    const char *text = json_is_string(named) ? tl_last_part(json_string_value(named))
                                             : tl_json_text(ctx, named, JSON_COMPACT);
    tl_check(ctx, tl_among(text, allowed),
             "its %s.%s is %.200s, which tlkit cannot reproduce; use a model with %s%s", where, key, text,
             *allowed ? "one of: " : "that setting off", allowed);
}

static void allow_at(tl_ctx *ctx, const char *where, const json_t *block, const char *key,
                     const char *allowed)
{
    allow(ctx, where, key, tl_json_at(block, key), allowed);
}

/* All keys but the listed ones must be unset. */
static void allow_keys(tl_ctx *ctx, const char *where, const json_t *block, const char *known)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)block, key, value)
        if (!tl_among(key, known) && !tl_among(key, "_target_ _convert_ _recursive_ _partial_"))
            allow(ctx, where, key, value, "");
}

static void check_kernels(tl_ctx *ctx, const char *where, const json_t *block, bool conditional)
{
    static const char *const kernels[][2] = {{"LayerNorm", "LayerNorm AutocastLayerNorm"},
                                             {"Linear", "Linear"},
                                             {"Activation", "GELU"},
                                             {"QueryNorm", "LayerNorm AutocastLayerNorm"},
                                             {"KeyNorm", "LayerNorm AutocastLayerNorm"}};
    allow_at(ctx, where, block, "activation", "GELU");
    for (size_t k = 0; k < TL_COUNT(kernels); k++) {
        const char *key = tl_format(ctx, "layer_kernels.%s", kernels[k][0]);
        bool special = conditional && k == 0;
        allow_at(ctx, where, block, key, special ? "ConditionalLayerNorm" : kernels[k][1]);
        allow_keys(ctx, tl_format(ctx, "%s.%s", where, key), tl_json_at(block, key),
                   special ? "normalized_shape condition_shape zero_init autocast"
                           : "bias elementwise_affine");
    }
}

static void check_noise(tl_ctx *ctx, const json_t *model)
{
    const json_t *injector = tl_json_at(model, "noise_injector");
    tl_check(ctx, injector, "its model.noise_injector is missing; use an ensemble with NoiseConditioning");
    allow_at(ctx, "model", model, "noise_injector", "NoiseConditioning");
    allow_at(ctx, "model", model, "condition_on_residual", "");
    check_kernels(ctx, "model.noise_injector", injector, false);
    allow_keys(ctx, "model.noise_injector", injector,
               "noise_std noise_channels_dim noise_mlp_hidden_dim layer_kernels autocast "
               "row_normalize_noise_matrix edge_weight_attribute");
}

static void check_stage(tl_ctx *ctx, const tl_import *import, tl_set stage)
{
    static const char *const classes[] = {"GraphTransformerForwardMapper",
                                          "GraphTransformerProcessor TransformerProcessor",
                                          "GraphTransformerBackwardMapper"};
    const json_t *block = tl_import_stage(import, stage);
    const char *where = tl_format(ctx, "model.%s", tl_set_names[stage]);
    tl_check(ctx, *tl_import_class(block),
             "its config has no single %s; tlkit runs models with one encoder, processor and decoder", where);
    allow(ctx, "model", tl_set_names[stage], block, classes[stage]);
    allow_at(ctx, where, block, "mlp_implementation", "mlp");
    allow_at(ctx, where, block, "sub_graph_edge_attributes", "[\"edge_length\",\"edge_dirs\"]");
    check_kernels(ctx, where, block, stage == TL_PROCESSOR && tl_import_is_ensemble(import));
    /* Checked above, read off the tensors, or without effect on the numbers. */
    allow_keys(ctx, where, block,
               "mlp_implementation sub_graph_edge_attributes activation layer_kernels num_heads num_layers "
               "num_channels attn_channels "
               "mlp_hidden_ratio trainable_size num_chunks cpu_offload gradient_checkpointing shard_strategy "
               "graph_attention_backend attention_implementation window_size qk_norm "
               "initialise_data_extractor_zero");
}

static void check_data(tl_ctx *ctx, const tl_import *import)
{
    const json_t *data = tl_json_at(import->config, "data");
    tl_check(ctx, json_object_size(tl_json_at(data, "datasets")) <= 1,
             "its data.datasets has several entries; tlkit runs models of one dataset");
    data = tl_import_setting(import, import->config, "data");
    allow_at(ctx, "data", data, "remapped", "");
    const char *name;
    json_t *processor;
    json_object_foreach (tl_json_at(data, "processors"), name, processor) {
        const json_t *methods = tl_json_at(processor, "config");
        if (json_object_size(methods) != 1 || !tl_json_has(tl_json_at(methods, "default"), "none"))
            allow(ctx, "data.processors", name, processor, "InputNormalizer InputImputer ConstantImputer");
    }
}

void tl_import_refuse_unknown(tl_ctx *ctx, const tl_import *import)
{
    const json_t *config = import->config, *model = tl_json_at(config, "model");
    check_data(ctx, import);
    allow_at(ctx, "model", model, "model", "AnemoiModelEncProcDec AnemoiEnsModelEncProcDec");
    allow_keys(ctx, "model.model", tl_json_at(model, "model"), "hidden_nodes_name latent_skip");
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        check_stage(ctx, import, stage);
    check_kernels(ctx, "model", model, false);
    if (tl_import_is_ensemble(import))
        check_noise(ctx, model);
    allow_at(ctx, "model", model, "latent_aggregator", "SumAggregator");
    allow_at(ctx, "model.decoders", only_value(tl_json_at(model, "decoders")), "target_node_features",
             "[\"encoded_data\"]");
    allow(ctx, "model", "output_mask", tl_import_setting(import, model, "output_mask"), "NoOutputMask");
    const json_t *residual = tl_import_setting(import, model, "residual");
    allow(ctx, "model", "residual", residual, "SkipConnection TruncatedConnection");
    allow_keys(ctx, "model.residual", residual,
               "step truncation_config truncation_up_file_path truncation_down_file_path "
               "truncation_up_edges_name truncation_down_edges_name data_node_name edge_weight_attribute "
               "src_node_weight_attribute row_normalize autocast");
    tl_check(ctx, tl_json_int(residual, "step", -1) == -1,
             "its model.residual.step is not -1; tlkit adds the latest input time only");
    allow_at(ctx, "hardware", tl_json_at(config, "hardware"), "files.truncation", "");
    if (!residual)
        allow_at(ctx, "system", tl_json_at(config, "system"), "input.truncation", "");
    allow(ctx, "config", "task", tl_json_at(config, "task"), "Forecaster");
    allow_at(ctx, "task", tl_json_at(config, "task"), "multistep_output", "1");
    allow_at(ctx, "training", tl_json_at(config, "training"), "multistep_output", "1");
    allow_at(ctx, "training", tl_json_at(config, "training"), "model_task", "GraphForecaster");
}
