/* The model's parameters. step.h computes with them. */
#include "model/model.h"

static tl_parameter *declare(tl_model *model, const char *name, tl_weights *weights, int64_t rows,
                             int columns)
{
    tl_parameter *parameter = &model->parameters[model->n_parameters++];
    *parameter = (tl_parameter){
        name, columns > 0 ? 2 : 1, {rows, TL_MAX(columns, 1)}, .set = TL_SETS, .weights = weights};
    return parameter;
}

/* Returns the weight, which any bias follows. */
static tl_parameter *declare_linear(tl_ctx *ctx, tl_model *model, tl_layer *layer, const char *prefix,
                                    const char *name, int out, int in, bool bias)
{
    tl_parameter *weight =
        declare(model, tl_format(ctx, "%s.%s.weight", prefix, name), &layer->weight, out, in);
    weight->fan_in = in;
    if (bias)
        declare(model, tl_format(ctx, "%s.%s.bias", prefix, name), &layer->bias, out, 0)->fan_in = in;
    return weight;
}

static void declare_norm(tl_ctx *ctx, tl_model *model, tl_layer *layer, const char *prefix, const char *name)
{
    int width = model->config->channels;
    declare(model, tl_format(ctx, "%s.%s.weight", prefix, name), &layer->weight, width, 0)->start = 1;
    declare(model, tl_format(ctx, "%s.%s.bias", prefix, name), &layer->bias, width, 0);
}

/* `which` is 0 for that of attention, and 1 for that of the MLP. */
static void declare_block_norm(tl_ctx *ctx, tl_model *model, int depth, int which, const char *prefix,
                               const char *name)
{
    const tl_model_config *config = model->config;
    tl_block *block = &model->blocks[depth];
    tl_layer *norm = which ? &block->mlp_norm : &block->target_norm;
    if (config->noise.channels == 0 || tl_stage_at(config, depth) != TL_PROCESSOR) {
        declare_norm(ctx, model, norm, prefix, name);
        return;
    }
    for (int of_bias = 0; of_bias < 2; of_bias++) {
        const char *part = tl_format(ctx, "%s.%s.%s", prefix, name, of_bias ? "bias" : "scale");
        declare(model, tl_format(ctx, "%s.weight", part), &block->conditions[which][of_bias],
                config->channels, config->noise.channels)
            ->group = TL_NOISE_GAIN;
        declare(model, tl_format(ctx, "%s.bias", part), of_bias ? &norm->bias : &norm->weight,
                config->channels, 0);
    }
}

static void declare_noise(tl_ctx *ctx, tl_model *model)
{
    const char *prefix = "noise_injector.noise_mlp";
    int channels = model->config->noise.channels, hidden = model->config->noise.hidden;
    tl_parameter *first =
        declare_linear(ctx, model, &model->noise_expand, prefix, "mlp.0", hidden, channels, true);
    declare_linear(ctx, model, &model->noise_contract, prefix, "mlp.2", channels, hidden, true);
    declare(model, tl_format(ctx, "%s.layer_norm.weight", prefix), &model->noise_norm.weight, channels, 0)
        ->start = 1;
    declare(model, tl_format(ctx, "%s.layer_norm.bias", prefix), &model->noise_norm.bias, channels, 0);
    for (tl_parameter *p = first; p < model->parameters + model->n_parameters; p++)
        p->depth = 1;
}

static bool is_of(const tl_parameter *parameter, const tl_layer *layer)
{
    return parameter->weights == &layer->weight || parameter->weights == &layer->bias;
}

static void declare_block(tl_ctx *ctx, tl_model *model, int depth, const char *prefix)
{
    const tl_model_config *config = model->config;
    tl_block *block = &model->blocks[depth];
    tl_set stage = tl_stage_at(config, depth);
    int width = config->channels, hidden = config->hidden[stage], head = width / config->heads[stage];
    size_t first = model->n_parameters;
    bool edges = stage != TL_PROCESSOR || !config->transformer;
    if (stage != TL_PROCESSOR)
        declare_norm(ctx, model, &block->source_norm, prefix, "layer_norm_attention_src");
    declare_block_norm(ctx, model, depth, 0, prefix,
                       stage == TL_PROCESSOR ? "layer_norm_attention" : "layer_norm_attention_dest");
    declare_linear(ctx, model, &block->query, prefix, "lin_query", width, width, edges)->adaptable = true;
    if (edges)
        declare_linear(ctx, model, &block->self, prefix, "lin_self", width, width, true)->adaptable = true;
    declare_linear(ctx, model, &block->key, prefix, "lin_key", width, width, edges)->adaptable = true;
    declare_linear(ctx, model, &block->value, prefix, "lin_value", width, width, edges)->adaptable = true;
    if (edges)
        declare_linear(ctx, model, &block->edge, prefix, "lin_edge", width,
                       TL_EDGE_FEATURES + config->learned[stage], true);
    if (config->qk_norm[stage]) {
        declare(model, tl_format(ctx, "%s.q_norm.weight", prefix), &block->query_norm.weight, head, 0)
            ->start = 1;
        declare(model, tl_format(ctx, "%s.k_norm.weight", prefix), &block->key_norm.weight, head, 0)->start =
            1;
    }
    declare_linear(ctx, model, &block->projection, prefix, "projection", width, width, true)->adaptable =
        true;
    declare_block_norm(ctx, model, depth, 1, prefix, "layer_norm_mlp_dst");
    declare_linear(ctx, model, &block->expand, prefix, "node_dst_mlp.mlp.0", hidden, width, true)->adaptable =
        true;
    declare_linear(ctx, model, &block->contract, prefix, "node_dst_mlp.mlp.2", width, hidden, true)
        ->adaptable = true;

    for (tl_parameter *p = model->parameters + first; p < model->parameters + model->n_parameters; p++) {
        p->depth = depth;
        p->joined = is_of(p, &block->self) || is_of(p, &block->value);
        p->group = is_of(p, &block->edge)                             ? TL_EDGE_LAYER
                   : is_of(p, &block->query) || is_of(p, &block->key) ? TL_ATTENTION
                                                                      : p->group;
    }
}

tl_model *tl_model_declare(tl_ctx *ctx, const tl_model_config *config, const tl_graph *graph)
{
    tl_model *model = TL_NEW(ctx, tl_model, 1);
    model->config = config;
    model->graph = graph;
    size_t blocks = (size_t)config->layers + 2;
    model->blocks = TL_NEW(ctx, tl_block, blocks);
    /* Every parameter has its place in the model or in one of its blocks. */
    model->parameters =
        TL_NEW(ctx, tl_parameter, (sizeof *model + blocks * sizeof(tl_block)) / sizeof(tl_weights));
    for (tl_set set = 0; set < TL_SETS; set++) {
        if (config->learned[set] == 0)
            continue;
        tl_parameter *rows =
            declare(model, tl_format(ctx, "learned.%s", tl_set_names[set]), &model->learned[set],
                    (int64_t)tl_set_size(graph, set), config->learned[set]);
        rows->set = set;
        rows->group = TL_LEARNED;
        rows->depth = set == TL_DECODER ? config->layers + 1 : set == TL_PROCESSOR;
    }
    int width = config->channels, per_point = config->input_times * config->variables.n_inputs +
                                              TL_NODE_FEATURES + config->learned[TL_POINTS] +
                                              (config->noise.channels > 0);
    declare_linear(ctx, model, &model->embed_sources, "encoder", "emb_nodes_src", width, per_point, true)
        ->axis = TL_INPUT_COLUMNS;
    declare_linear(ctx, model, &model->embed_mesh, "encoder", "emb_nodes_dst", width,
                   TL_NODE_FEATURES + config->learned[TL_MESH], true);
    declare_block(ctx, model, 0, "encoder.proc");
    if (config->noise.channels > 0)
        declare_noise(ctx, model);
    for (int layer = 0; layer < config->layers; layer++)
        declare_block(ctx, model, layer + 1, tl_format(ctx, "processor.proc.%d", layer));
    tl_parameter *embed =
        declare_linear(ctx, model, &model->embed_targets, "decoder", "emb_nodes_dst", width, per_point, true);
    embed->axis = TL_INPUT_COLUMNS;
    embed[0].depth = embed[1].depth = config->layers + 1;
    declare_block(ctx, model, config->layers + 1, "decoder.proc");
    declare_norm(ctx, model, &model->output_norm, "decoder", "node_data_extractor.0");
    tl_parameter *output = declare_linear(ctx, model, &model->output, "decoder", "node_data_extractor.1",
                                          config->variables.n_outputs, width, true);
    output[0].axis = output[1].axis = TL_OUTPUT_ROWS;
    for (tl_parameter *p = output - 2; p < output + 2; p++)
        p->depth = config->layers + 2;
    return model;
}

int64_t *tl_weight_order(tl_ctx *ctx, const tl_variable *run, int count, int times)
{
    int64_t *places = TL_NEW(ctx, int64_t, (size_t)count * (size_t)times);
    for (int i = 0; i < count; i++)
        for (int j = 0; j < count; j++)
            places[i] += run[j].position < run[i].position;
    for (int i = count; i < count * times; i++)
        places[i] = places[i - count] + count;
    return places;
}
