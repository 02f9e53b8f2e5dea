/* The modules of anemoi-models 0.19 that hold the weights, with the attributes that their constructors set.
 * Members are in the constructors' order, by which the optimiser numbers them. */
#include "base/text.h"
#include "export/parts.h"

#include <stdlib.h>

#define LAYERS "anemoi.models.layers."

/* A tensor that is read from the checkpoint only when it is written. */
typedef struct {
    const tl_exporter *e;
    const tl_parameter *parameter;
    int which; /* TL_WEIGHTS or a moment */
} weights;

typedef struct {
    const tl_exporter *e;
    const tl_model *model;
    tl_object *kernels; /* Anemoi's default layer kernels */
    json_t *unplaced;   /* from a parameter's name to its index */
} builder;

static const void *make_weights(tl_ctx *ctx, const void *payload)
{
    const weights *w = payload;
    const tl_parameter *p = w->parameter;
    const float *values = tl_transfer_source_values(ctx, w->e->weights, p, w->which);
    values = tl_export_move_reference(ctx, w->e->config, p, w->which, values);
    bool reads_directions = p->group == TL_EDGE_LAYER && p->rank == 2;
    if (!values || !reads_directions || !w->e->hetero->turned[tl_stage_at(w->e->config, p->depth)])
        return values;

    float *turned = TL_NEW(ctx, float, tl_parameter_size(p));
    memcpy(turned, values, tl_parameter_size(p) * sizeof *values);
    tl_hetero_turn_columns(turned, (size_t)p->shape[0], (size_t)p->shape[1],
                           w->which == TL_MOMENT_SQUARE ? TL_SQUARED_VALUES : TL_SIGNED_VALUES);
    return turned;
}

static tl_object *tensor_of(tl_ctx *ctx, const tl_exporter *e, const tl_parameter *p, int which)
{
    weights *w = TL_NEW(ctx, weights, 1);
    *w = (weights){e, p, which};
    return tl_object_tensor(ctx, TL_F32, p->rank, p->shape[0], tl_export_columns(e->config, p),
                            (tl_content){0, make_weights, w});
}

tl_object *tl_export_moment(tl_ctx *ctx, const tl_object *tensor, int moment)
{
    const weights *w = tensor->items[0]->content.payload;
    const tl_checkpoint_tensor *entry = tl_transfer_source_entry(ctx, w->e->weights, w->parameter);
    return entry && entry->moments[moment] ? tensor_of(ctx, w->e, w->parameter, moment) : NULL;
}

/* Gives the module tlkit's parameter `prefix`.`name`, or None if there is no such one. */
static const tl_parameter *place(tl_ctx *ctx, const builder *b, tl_object *module, const char *as,
                                 const char *prefix, const char *name)
{
    const char *whole = tl_format(ctx, "%s.%s", prefix, name);
    const json_t *index = json_object_get(b->unplaced, whole);
    const tl_parameter *parameter = index ? &b->model->parameters[json_integer_value(index)] : NULL;
    json_object_del(b->unplaced, whole);
    tl_module_parameter(ctx, module, as, parameter ? tensor_of(ctx, b->e, parameter, TL_WEIGHTS) : NULL);
    return parameter;
}

/* Returns an empty parameter after an error. */
static const tl_parameter *place_weight(tl_ctx *ctx, const builder *b, tl_object *module, const char *layer)
{
    static const tl_parameter none;
    const tl_parameter *weight = place(ctx, b, module, "weight", layer, "weight");
    return tl_require(ctx, weight, "Anemoi's model needs %s, which this one lacks", layer) ? weight : &none;
}

static const char *joined(tl_ctx *ctx, const char *prefix, const char *name)
{
    return tl_format(ctx, "%s.%s", prefix, name);
}

static tl_object *linear(tl_ctx *ctx, const builder *b, const char *prefix, const char *name)
{
    const char *layer = joined(ctx, prefix, name);
    tl_object *module = tl_module(ctx, TL_TORCH_LINEAR, NULL);
    const tl_parameter *weight = place_weight(ctx, b, module, layer);
    place(ctx, b, module, "bias", layer, "bias");
    tl_object_set(ctx, module, "in_features", TL_LITERAL("%d", (int)tl_export_columns(b->e->config, weight)));
    tl_object_set(ctx, module, "out_features", TL_LITERAL("%d", (int)weight->shape[0]));
    return module;
}

typedef struct {
    const char *class;
    double eps;
    bool has_bias_member; /* a LayerNorm has one even if it is None */
} norm_settings;

static norm_settings settings_of(const tl_norm_kind *kind, double eps)
{
    return (norm_settings){kind->kind.anemoi_class, tl_norm_kind_eps(kind, eps), kind->has_bias};
}

static norm_settings layer_norm(void)
{
    return settings_of(tl_kind_named(&tl_norm_kinds, "layer_norm"), 0);
}

static tl_object *norm(tl_ctx *ctx, const builder *b, norm_settings settings, const char *layer)
{
    tl_object *module = tl_module(
        ctx, settings.class, tl_template(ctx, "{'eps': %.17e, 'elementwise_affine': true}", settings.eps));
    const tl_parameter *weight = place_weight(ctx, b, module, layer);
    if (settings.has_bias_member)
        place(ctx, b, module, "bias", layer, "bias");
    tl_object_set(ctx, module, "normalized_shape", TL_PY_TUPLE(TL_LITERAL("%d", (int)weight->shape[0])));
    return module;
}

/* What Anemoi's layer kernel "LayerNorm" makes. */
static tl_object *block_norm(tl_ctx *ctx, const builder *b, const tl_block_config *config, const char *prefix,
                             const char *name)
{
    const char *layer = joined(ctx, prefix, name);
    if (config->noise_channels == 0)
        return norm(ctx, b, settings_of(config->norm, config->norm_eps), layer);

    tl_object *module =
        tl_module(ctx, LAYERS "normalization.ConditionalLayerNorm", tl_template(ctx, "{'autocast': false}"));
    tl_module_add(ctx, module, "norm",
                  TL_PY_RESULT("torch.nn.LayerNorm", TL_LITERAL("%d", config->channels), TL_LITERAL("1e-5"),
                               TL_LITERAL("false")));
    tl_module_add(ctx, module, "scale", linear(ctx, b, layer, "scale"));
    tl_module_add(ctx, module, "bias", linear(ctx, b, layer, "bias"));
    return module;
}

static void add_head_norms(tl_ctx *ctx, const builder *b, const tl_block_config *config, const char *prefix,
                           tl_object *module)
{
    tl_object_set(ctx, module, "qk_norm", tl_object_of(ctx, json_boolean(config->qk_norm)));
    if (!config->qk_norm)
        return;

    /* Anemoi's default for these is a layer norm that keeps the type of its input. */
    norm_settings settings = settings_of(config->qk_norm, config->qk_norm_eps);
    if (tl_equal(settings.class, layer_norm().class))
        settings.class = LAYERS "normalization.AutocastLayerNorm";
    tl_module_add(ctx, module, "q_norm", norm(ctx, b, settings, joined(ctx, prefix, "q_norm")));
    tl_module_add(ctx, module, "k_norm", norm(ctx, b, settings, joined(ctx, prefix, "k_norm")));
}

static tl_object *identity(tl_ctx *ctx)
{
    return TL_PY_RESULT("torch.nn.Identity", NULL);
}

/* An activation is made by its constructor, and a module that only holds others without it. */
static tl_object *part_of_mlp(tl_ctx *ctx, const builder *b, const tl_anemoi_module *part,
                              const tl_activation_kind *activation, const char *prefix)
{
    const char *class = part->class ? part->class : activation->kind.anemoi_class;
    if (tl_equal(class, TL_TORCH_LINEAR))
        return linear(ctx, b, prefix, part->path);

    bool has_children = part[1].path && tl_after(part[1].path, joined(ctx, part->path, ""));
    return has_children ? tl_module(ctx, class, NULL) : TL_PY_RESULT(class, NULL);
}

/* Anemoi's MLP, whose member layer_norm is left to the caller. */
static tl_object *mlp(tl_ctx *ctx, const builder *b, const tl_mlp_kind *kind,
                      const tl_activation_kind *activation, const char *prefix)
{
    tl_object *module = tl_module(ctx, LAYERS "mlp.MLP", NULL);
    tl_module_add(ctx, module, "mlp", tl_module(ctx, "torch.nn.Sequential", NULL));
    for (const tl_anemoi_module *part = kind->anemoi_modules; part->path; part++)
        tl_module_add_at(ctx, module, part->path, part_of_mlp(ctx, b, part, activation, prefix));
    return module;
}

static tl_object *block_mlp(tl_ctx *ctx, const builder *b, const tl_block_config *config, const char *prefix)
{
    tl_object *module = mlp(ctx, b, config->mlp, config->activation, joined(ctx, prefix, "node_dst_mlp"));
    tl_object_set(ctx, module, "layer_norm", tl_object_of(ctx, NULL));
    return module;
}

static tl_object *edge_pre_mlp(tl_ctx *ctx, const builder *b, const tl_block_config *config,
                               const char *prefix)
{
    if (!config->edge_pre_mlp)
        return identity(ctx);
    tl_object *layers = tl_module(ctx, "torch.nn.Sequential", NULL);
    tl_module_append(ctx, layers, linear(ctx, b, prefix, "edge_pre_mlp.0"));
    tl_module_append(ctx, layers, TL_PY_RESULT(config->activation->kind.anemoi_class, NULL));
    return layers;
}

static tl_object *graph_block(tl_ctx *ctx, const builder *b, const tl_block_config *config,
                              const char *prefix)
{
    static const char *const linears[] = {"lin_key",  "lin_query", "lin_value",
                                          "lin_self", "lin_edge",  "projection"};
    int head = config->channels / config->heads;
    json_t *attributes = tl_template(
        ctx,
        "{'update_src_nodes': false, 'attn_channels': %d, 'out_channels_conv': %d, 'num_heads': %d, "
        "'graph_attention_backend': 'pyg', '_attention_backend_applied': false, 'shard_strategy': 'edges'}",
        config->channels, head, config->heads);
    if (!config->is_mapper)
        json_object_update(attributes,
                           tl_template(ctx, "{'_cached_halo_info': null, '_cached_halo_cache_specs': null, "
                                            "'_cached_partition': null}"));
    const char *class = config->is_mapper ? LAYERS "block.GraphTransformerMapperBlock"
                                          : LAYERS "block.GraphTransformerProcessorBlock";
    tl_object *block = tl_module(ctx, class, attributes);

    for (size_t i = 0; i < TL_COUNT(linears); i++)
        tl_module_add(ctx, block, linears[i], linear(ctx, b, prefix, linears[i]));
    add_head_norms(ctx, b, config, prefix, block);
    tl_object *target_norm = block_norm(
        ctx, b, config, prefix, config->is_mapper ? "layer_norm_attention_dest" : "layer_norm_attention");
    tl_module_add(ctx, block, "layer_norm_attention", target_norm);
    tl_module_add(ctx, block, "layer_norm_mlp_dst", block_norm(ctx, b, config, prefix, "layer_norm_mlp_dst"));
    tl_module_add(ctx, block, "node_dst_mlp", block_mlp(ctx, b, config, prefix));
    tl_module_add(ctx, block, "edge_pre_mlp", edge_pre_mlp(ctx, b, config, prefix));

    /* This is no child, since Anemoi may put Triton's function in its place. */
    tl_object_set(ctx, block, "conv",
                  TL_PY_RESULT(LAYERS "conv.GraphTransformerConv", TL_LITERAL("%d", head)));

    if (config->is_mapper) {
        tl_module_add(ctx, block, "layer_norm_attention_src",
                      block_norm(ctx, b, config, prefix, "layer_norm_attention_src"));
        tl_module_add(ctx, block, "layer_norm_attention_dest", target_norm);
        tl_module_add(ctx, block, "layer_norm_mlp_src", identity(ctx));
        tl_module_add(ctx, block, "node_src_mlp", identity(ctx));
    }
    return block;
}

static tl_object *window_attention(tl_ctx *ctx, const builder *b, const tl_block_config *config,
                                   const char *prefix)
{
    static const struct {
        const char *theirs, *ours;
    } linears[] = {
        {"lin_q", "lin_query"}, {"lin_k", "lin_key"}, {"lin_v", "lin_value"}, {"projection", "projection"}};
    json_t *attributes = tl_template(
        ctx,
        "{'attn_channels': %d, 'num_heads': %d, 'head_dim': %d, 'dropout_p': 0.0, 'is_causal': false, "
        "'attention_implementation': 'scaled_dot_product_attention', '_attention_backend_applied': false, "
        "'softcap': null, 'use_alibi_slopes': false, 'alibi_slopes': null, 'use_rotary_embeddings': false}",
        config->channels, config->heads, config->channels / config->heads);
    tl_object *attention = tl_module(ctx, LAYERS "attention.MultiHeadSelfAttention", attributes);
    tl_object_set(ctx, attention, "window_size",
                  tl_object_of(ctx, tl_json_at(b->e->anemoi_config, "model.processor.window_size")));

    tl_module_add(ctx, attention, "attention", TL_PY_RESULT(LAYERS "attention.SDPAAttentionWrapper", NULL));
    for (size_t i = 0; i < TL_COUNT(linears); i++)
        tl_module_add(ctx, attention, linears[i].theirs, linear(ctx, b, prefix, linears[i].ours));
    add_head_norms(ctx, b, config, prefix, attention);
    return attention;
}

static tl_object *window_block(tl_ctx *ctx, const builder *b, const tl_block_config *config,
                               const char *prefix)
{
    tl_object *block = tl_module(ctx, LAYERS "block.TransformerProcessorBlock", NULL);
    tl_module_add(ctx, block, "layer_norm_attention",
                  block_norm(ctx, b, config, prefix, "layer_norm_attention"));
    tl_module_add(ctx, block, "layer_norm_mlp", block_norm(ctx, b, config, prefix, "layer_norm_mlp_dst"));
    tl_module_add(ctx, block, "attention", window_attention(ctx, b, config, prefix));
    tl_module_add(ctx, block, "mlp", block_mlp(ctx, b, config, prefix));
    return block;
}

/* The parts that the kind of MLP lists before its last layer, for one hidden layer of a GNN's MLP. */
static void add_hidden_layer(tl_ctx *ctx, const builder *b, const tl_block_config *config, tl_object *module,
                             const char *prefix, int layer)
{
    const tl_anemoi_module *listed = config->mlp->anemoi_modules;
    size_t count = 0;
    while (listed[count + 1].path)
        count++;

    tl_anemoi_module *parts = TL_NEW(ctx, tl_anemoi_module, count + 1);
    for (size_t i = 0; i < count; i++) {
        char *rest;
        long index = strtol(tl_after(listed[i].path, "mlp."), &rest, 10) + tl_deep_mlp_index(config, layer);
        parts[i] = listed[i];
        parts[i].path = tl_format(ctx, "mlp.%ld%s", index, rest);
    }
    for (size_t i = 0; i < count; i++)
        tl_module_add_at(ctx, module, parts[i].path,
                         part_of_mlp(ctx, b, &parts[i], config->activation, prefix));
}

/* Adds one of a GNN's MLPs to its parent, whose parameters have the prefix. */
static void add_deep_mlp(tl_ctx *ctx, const builder *b, const tl_block_config *config, tl_object *parent,
                         const char *prefix, const char *name)
{
    const char *own = joined(ctx, prefix, name);
    tl_object *module = tl_module_add(ctx, parent, name, tl_module(ctx, LAYERS "mlp.MLP", NULL));
    tl_module_add(ctx, module, "mlp", tl_module(ctx, "torch.nn.Sequential", NULL));
    int hidden_layers = tl_deep_mlp_hidden_layers(config);
    for (int layer = 0; layer < hidden_layers; layer++)
        add_hidden_layer(ctx, b, config, module, own, layer);
    const char *last = tl_format(ctx, "mlp.%d", tl_deep_mlp_index(config, hidden_layers));
    tl_module_add_at(ctx, module, last, linear(ctx, b, own, last));

    if (tl_equal(name, "node_data_extractor"))
        tl_object_set(ctx, module, "layer_norm", tl_object_of(ctx, NULL));
    else
        tl_module_add(ctx, module, "layer_norm", block_norm(ctx, b, config, own, "layer_norm"));
}

/* Its constructor makes what PyTorch Geometric needs, and its MLP is then replaced. That library insists that
 * a state has an inspector, which a second such module gives. */
static tl_object *gnn_convolution(tl_ctx *ctx, const builder *b, const tl_block_config *config,
                                  const char *prefix)
{
    tl_object *conv = TL_PY_RESULT(LAYERS "conv.GraphConv", TL_LITERAL("1"), TL_LITERAL("1"), b->kernels),
              *second = TL_PY_RESULT(LAYERS "conv.GraphConv", TL_LITERAL("1"), TL_LITERAL("1"), b->kernels);
    tl_object_set(ctx, conv, "inspector",
                  TL_PY_RESULT("builtins.getattr", second, tl_object_text(ctx, "inspector")));
    tl_object_set(ctx, conv, "fuse", TL_LITERAL("false"));
    tl_module_add(ctx, conv, "aggr_module", TL_PY_RESULT("torch_geometric.nn.aggr.SumAggregation", NULL));
    add_deep_mlp(ctx, b, config, conv, joined(ctx, prefix, "conv"), "edge_mlp");
    return conv;
}

/* The processor's first block embeds the edges. */
static tl_object *gnn_block(tl_ctx *ctx, const builder *b, const tl_block_config *config, const char *prefix)
{
    bool is_decoder = config == &b->e->config->blocks[TL_DECODER];
    tl_object *block = tl_module(
        ctx, config->is_mapper ? LAYERS "block.GraphConvMapperBlock" : LAYERS "block.GraphConvProcessorBlock",
        tl_template(ctx, "{'update_src_nodes': %s, 'num_chunks': 1}", is_decoder ? "false" : "true"));
    if (tl_equal(prefix, "processor.proc.0"))
        add_deep_mlp(ctx, b, config, block, prefix, "emb_edges");
    else
        tl_object_set(ctx, block, "emb_edges", tl_object_of(ctx, NULL));
    add_deep_mlp(ctx, b, config, block, prefix, "node_mlp");
    tl_module_add(ctx, block, "conv", gnn_convolution(ctx, b, config, prefix));
    return block;
}

/* A row for each kind of block that can be exported. */
static const struct {
    const char *kind;
    tl_object *(*build)(tl_ctx *ctx, const builder *b, const tl_block_config *config, const char *prefix);
} block_builders[] = {{"graph", graph_block}, {"transformer", window_block}, {"gnn", gnn_block}};

static tl_object *block_of(tl_ctx *ctx, const builder *b, tl_set stage, const char *prefix)
{
    const tl_block_config *config = &b->e->config->blocks[stage];
    for (size_t i = 0; i < TL_COUNT(block_builders); i++)
        if (tl_equal(block_builders[i].kind, config->kind->kind.name))
            return block_builders[i].build(ctx, b, config, prefix);

    tl_fail(ctx, "the model's %s is a %s, which tlkit cannot export", tl_set_names[stage],
            config->kind->kind.name);
    return identity(ctx);
}

static int node_width(const tl_model_config *config, tl_set set)
{
    return TL_NODE_FEATURES + config->learned[set];
}

static int input_width(const tl_model_config *config)
{
    int times = config->input_times + tl_export_has_truncated_state(config);
    return times * config->variables.n_inputs + node_width(config, TL_POINTS) + tl_model_is_ensemble(config);
}

/* The widths of a mapper's inputs, and that of its output as Python has it. */
typedef struct {
    int sources, targets;
    const char *output;
} mapper_widths;

/* What the encoder and the decoder have in common. */
static tl_object *mapper(tl_ctx *ctx, const builder *b, tl_set stage, mapper_widths widths)
{
    const json_t *settings = tl_json_at(b->e->anemoi_config, tl_export_stage_path(stage));
    json_t *attributes = tl_template(
        ctx,
        "{'in_channels_src': %d, 'in_channels_dst': %d, 'hidden_dim': %d, 'out_channels_dst': %s, "
        "'gradient_checkpointing': true, 'num_chunks': %d, 'shard_strategy': 'edges'}",
        widths.sources, widths.targets, b->e->config->channels, widths.output,
        tl_json_int(settings, "num_chunks", 1));
    tl_object *module = tl_module(ctx, tl_json_string(settings, "_target_", ""), attributes);

    const char *name = tl_set_names[stage];
    const tl_block_config *config = &b->e->config->blocks[stage];
    if (config->kind->is_gnn)
        add_deep_mlp(ctx, b, config, module, name, "emb_edges");
    tl_module_add(ctx, module, "proc", block_of(ctx, b, stage, joined(ctx, name, "proc")));
    if (!config->kind->is_gnn)
        tl_module_add(ctx, module, "emb_nodes_dst", linear(ctx, b, name, "emb_nodes_dst"));
    return module;
}

static tl_object *encoder(tl_ctx *ctx, const builder *b)
{
    const tl_model_config *config = b->e->config;
    mapper_widths widths = {
        .sources = input_width(config), .targets = node_width(config, TL_MESH), .output = "null"};
    tl_object *module = mapper(ctx, b, TL_ENCODER, widths);
    const tl_block_config *block = &config->blocks[TL_ENCODER];
    if (block->kind->is_gnn) {
        add_deep_mlp(ctx, b, block, module, "encoder", "emb_nodes_src");
        add_deep_mlp(ctx, b, block, module, "encoder", "emb_nodes_dst");
    } else {
        tl_module_add(ctx, module, "emb_nodes_src", linear(ctx, b, "encoder", "emb_nodes_src"));
    }
    return tl_module_dict(ctx, "0", module);
}

static tl_object *decoder(tl_ctx *ctx, const builder *b)
{
    const tl_model_config *config = b->e->config;
    mapper_widths widths = {.sources = config->channels,
                            .targets = input_width(config),
                            .output = tl_format(ctx, "%d", config->variables.n_outputs)};
    tl_object *module = mapper(ctx, b, TL_DECODER, widths);
    if (config->blocks[TL_DECODER].kind->is_gnn) {
        add_deep_mlp(ctx, b, &config->blocks[TL_DECODER], module, "decoder", "node_data_extractor");
        return tl_module_dict(ctx, "0", module);
    }

    tl_module_add(ctx, module, "emb_nodes_src", identity(ctx));

    tl_object *output = tl_module(ctx, "torch.nn.Sequential", NULL);
    tl_module_append(ctx, output, norm(ctx, b, layer_norm(), "decoder.node_data_extractor.0"));
    tl_module_append(ctx, output, linear(ctx, b, "decoder", "node_data_extractor.1"));
    tl_module_add(ctx, module, "node_data_extractor", output);
    return tl_module_dict(ctx, "0", module);
}

static tl_object *processor(tl_ctx *ctx, const builder *b)
{
    const tl_model_config *config = b->e->config;
    tl_object *module = tl_module(
        ctx, tl_json_string(b->e->anemoi_config, "model.processor._target_", ""),
        tl_template(ctx,
                    "{'num_layers': %d, 'num_chunks': %d, 'chunk_size': 1, 'num_channels': %d, "
                    "'gradient_checkpointing': true, '_has_dropout': false, 'shard_strategy': 'edges'}",
                    config->layers, config->layers, config->channels));

    tl_object *blocks = tl_module_add(ctx, module, "proc", tl_module(ctx, "torch.nn.ModuleList", NULL));
    for (int layer = 0; layer < config->layers; layer++) {
        const char *prefix = tl_format(ctx, "processor.proc.%d", layer);
        tl_module_append(ctx, blocks, block_of(ctx, b, TL_PROCESSOR, prefix));
    }
    return module;
}

static tl_object *learned_rows(tl_ctx *ctx, const builder *b, tl_set set)
{
    tl_object *module = tl_module(ctx, LAYERS "graph.TrainableTensor", NULL);
    place(ctx, b, module, "trainable", "learned", tl_set_names[set]);
    return module;
}

static const void *make_order(tl_ctx *ctx, const void *payload)
{
    const tl_edges *edges = payload;
    int64_t *order = TL_NEW(ctx, int64_t, edges->count);
    for (size_t e = 0; e < edges->count; e++)
        order[e] = (int64_t)e;
    return order;
}

/* tlkit's edges are sorted by target, as layout 1 has the learned rows. */
static tl_object *edge_provider(tl_ctx *ctx, const builder *b, tl_set stage)
{
    static const int64_t layout = 1;
    const tl_graph *graph = &b->e->hetero->graph;
    const tl_edges *edges = &graph->edges[stage];
    if (edges->count == 0)
        return tl_module(ctx, LAYERS "graph_provider.NoOpGraphProvider", NULL);

    int64_t count = (int64_t)edges->count, *sizes = TL_NEW(ctx, int64_t, 2);
    sizes[0] = (int64_t)tl_sources(graph, stage)->count;
    sizes[1] = (int64_t)tl_targets(graph, stage)->count;
    tl_object *module =
        tl_module(ctx, LAYERS "graph_provider.StaticGraphProvider",
                  tl_template(ctx, "{'_edge_dim': %d}", b->e->config->blocks[stage].edge_features));

    tl_module_temporary_buffer(
        ctx, module, "perm", tl_object_tensor(ctx, TL_I64, 1, count, 1, (tl_content){0, make_order, edges}));
    tl_module_temporary_buffer(ctx, module, "edge_attr",
                               tl_object_tensor(ctx, TL_F32, 2, count, (int64_t)edges->width,
                                                (tl_content){.payload = edges->features}));
    tl_module_temporary_buffer(ctx, module, "edge_index_base", b->e->hetero->edge_index[stage]);
    tl_module_temporary_buffer(ctx, module, "edge_inc",
                               tl_object_tensor(ctx, TL_I64, 2, 2, 1, (tl_content){.payload = sizes}));
    tl_module_buffer(ctx, module, "trainable_layout_version",
                     tl_object_tensor(ctx, TL_I64, 0, 1, 1, (tl_content){.payload = &layout}));
    tl_module_add(ctx, module, "trainable", learned_rows(ctx, b, stage));
    return module;
}

static const void *make_coordinates(tl_ctx *ctx, const void *payload)
{
    const tl_nodes *nodes = payload;
    float *values = TL_NEW(ctx, float, TL_NODE_FEATURES * nodes->count);
    for (size_t i = 0; i < TL_NODE_FEATURES * nodes->count; i++) {
        float angle = nodes->radians[i / 4 * 2 + i % 2];
        values[i] = i % 4 < 2 ? sinf(angle) : cosf(angle);
    }
    return values;
}

static tl_object *node_attributes(tl_ctx *ctx, const builder *b)
{
    const tl_model_config *config = b->e->config;
    const tl_graph *graph = &b->e->hetero->graph;
    tl_object *module =
        tl_module(ctx, LAYERS "graph.NamedNodesAttributes",
                  tl_template(ctx,
                              "{'num_trainable_parameters': {'data': %d, 'hidden': %d}, 'num_nodes': "
                              "{'data': %zu, 'hidden': %zu}, "
                              "'attr_ndims': {'data': %d, 'hidden': %d}}",
                              config->learned[TL_POINTS], config->learned[TL_MESH], graph->points.count,
                              graph->mesh.count, node_width(config, TL_POINTS), node_width(config, TL_MESH)));

    tl_object *rows = tl_module_add(ctx, module, "trainable_tensors", tl_module_dict(ctx, NULL, NULL));
    for (tl_set set = TL_POINTS; set <= TL_MESH; set++) {
        const tl_nodes *nodes = set == TL_POINTS ? &graph->points : &graph->mesh;
        const char *name = set == TL_POINTS ? TL_DATA : "hidden";
        tl_module_buffer(ctx, module, tl_format(ctx, "latlons_%s", name),
                         tl_object_tensor(ctx, TL_F32, 2, (int64_t)nodes->count, TL_NODE_FEATURES,
                                          (tl_content){0, make_coordinates, nodes}));
        tl_module_add(ctx, rows, name, learned_rows(ctx, b, set));
    }
    return module;
}

static tl_object *aggregator(tl_ctx *ctx, const tl_model_config *config)
{
    tl_object *module =
        tl_module(ctx, LAYERS "aggregator.SumAggregator",
                  tl_template(ctx,
                              "{'input_channels': %d, 'source_channels': {'data': %d}, "
                              "'_hidden_dim': %d, 'gradient_checkpointing': false}",
                              node_width(config, TL_MESH), config->channels, config->channels));
    tl_object_set(ctx, module, "source_names", TL_PY_TUPLE(tl_object_text(ctx, TL_DATA)));
    return module;
}

/* Which dataset goes to which encoder and decoder, and the sizes there. */
static tl_object *routing(tl_ctx *ctx, const tl_exporter *e)
{
    const tl_model_config *config = e->config;
    const tl_variables *v = &config->variables;
    tl_object *model = tl_module(
        ctx, tl_json_string(e->anemoi_config, "model.model._target_", ""),
        tl_template(ctx,
                    "{'n_step_input': %d, 'n_step_output': 1, 'dataset_names': ['data'], "
                    "'_graph_name_hidden': 'hidden', 'latent_skip': %s, "
                    "'dataset2encoder': {'data': '0'}, 'encoder2datasets': {'0': ['data']}, "
                    "'encoder_fusing_strategy': {'0': 'not_supported'}, "
                    "'dataset2decoder': {'data': '0'}, 'decoder2datasets': {'0': ['data']}, "
                    "'input_datasets': ['data'], 'target_datasets': ['data'], "
                    "'num_input_channels': {'data': %d}, 'num_output_channels': {'data': %d}, "
                    "'num_input_channels_prognostic': {'data': %d}, "
                    "'num_input_channels_forcings': {'data': %d}, 'num_input_channels_decoding_forcings': "
                    "{}, 'input_dim': {'data': %d}, "
                    "'input_dim_latent': %d, 'target_dim': {'data': %d}, 'output_dim': {'data': %d}}",
                    config->input_times, config->latent_skip ? "true" : "false", v->n_inputs, v->n_outputs,
                    v->n_inputs - v->n_forcings, v->n_forcings, input_width(config),
                    node_width(config, TL_MESH), input_width(config), v->n_outputs));

    const struct {
        const char *name;
        tl_export_vector vector;
        tl_role role;
    } lists[] = {{"_internal_input_idx", TL_INPUT_VECTOR, TL_PROGNOSTIC},
                 {"_internal_output_idx", TL_OUTPUT_VECTOR, TL_PROGNOSTIC},
                 {"_forcing_input_idx", TL_INPUT_VECTOR, TL_FORCING}};
    for (size_t i = 0; i < TL_COUNT(lists); i++) {
        const json_t *indices = tl_export_indices_of_role(ctx, e, lists[i].vector, lists[i].role);
        tl_object_set(ctx, model, lists[i].name,
                      tl_object_pair(ctx, TL_DATA, tl_export_index_list(ctx, indices)));
    }

    tl_object *feature = tl_instance(ctx, LAYERS "target_features.EncodedDataFeature",
                                     tl_template(ctx, "{'datasets_names': ['data']}"));
    tl_object *features = tl_instance(ctx, LAYERS "target_features.CompositeTargetFeature", NULL);
    tl_object_set(ctx, feature, "model", model);
    tl_object_set(ctx, features, "features", TL_OBJECT(TL_ARRAY, NULL, feature));
    tl_object_set(ctx, model, "decoders_target_input", tl_object_pair(ctx, "0", features));
    return model;
}

static tl_object *residual(tl_ctx *ctx, const tl_exporter *e)
{
    if (e->config->truncation == 0)
        return TL_PY_RESULT(LAYERS "residual.SkipConnection", NULL);
    return tl_hetero_connection(ctx, e->hetero->object, TL_DATA);
}

static tl_object *noise_conditioning(tl_ctx *ctx, const builder *b)
{
    const tl_model_config *config = b->e->config;
    tl_object *module = tl_module(ctx, LAYERS "ensemble.NoiseConditioning",
                                  tl_template(ctx, "{'noise_std': %.17g, 'noise_channels': %d}",
                                              config->noise.deviation, config->noise.channels));

    static const char prefix[] = "noise_injector.noise_mlp";
    tl_block_config block = tl_model_noise_block(config);
    tl_object *mixer = mlp(ctx, b, block.mlp, block.activation, prefix);
    tl_module_add(ctx, mixer, "layer_norm", block_norm(ctx, b, &block, prefix, "layer_norm"));
    tl_module_add(ctx, module, "noise_mlp", mixer);

    if (config->noise.grid == 0) {
        tl_object_set(ctx, module, "noise_graph_provider", tl_object_of(ctx, NULL));
        tl_object_set(ctx, module, "_sparse_projector", tl_object_of(ctx, NULL));
        return module;
    }
    tl_module_add(ctx, module, "noise_graph_provider",
                  TL_PY_RESULT(LAYERS "graph_provider.ProjectionGraphProvider", b->e->hetero->object,
                               tl_hetero_key(ctx, TL_NOISE_NODES, "hidden"),
                               tl_object_text(ctx, TL_COARSE_WEIGHT)));
    tl_module_add(ctx, module, "_sparse_projector",
                  TL_PY_RESULT(LAYERS "sparse_projector.SparseProjector", NULL));
    return module;
}

static tl_object *noise_injector(tl_ctx *ctx, const builder *b)
{
    const tl_model_config *config = b->e->config;
    if (config->noise.channels == 0)
        return tl_module(ctx, tl_export_injector_class(config), NULL);
    if (!config->noise.injected)
        return noise_conditioning(ctx, b);

    tl_object *module = tl_module(ctx, tl_export_injector_class(config),
                                  tl_template(ctx, "{'noise_channels': %d}", config->noise.channels));
    tl_module_add(ctx, module, "_noise_conditioning", noise_conditioning(ctx, b));
    tl_module_add(ctx, module, "projection", linear(ctx, b, "noise_injector", "projection"));
    return module;
}

tl_object *tl_export_model(tl_ctx *ctx, const tl_exporter *e)
{
    builder b = {e, e->domain->model,
                 TL_PY_RESULT(LAYERS "utils.load_layer_kernels", tl_object_of(ctx, NULL)),
                 tl_json_own(ctx, json_object())};
    for (size_t p = 0; p < b.model->n_parameters; p++)
        json_object_set_new(b.unplaced, b.model->parameters[p].name, json_integer((json_int_t)p));

    tl_object *model = routing(ctx, e);
    tl_module_add(ctx, model, "node_attributes", node_attributes(ctx, &b));
    tl_module_add(ctx, model, "encoder_graph_provider",
                  tl_module_dict(ctx, TL_DATA, edge_provider(ctx, &b, TL_ENCODER)));
    tl_module_add(ctx, model, "encoder", encoder(ctx, &b));
    tl_module_add(ctx, model, "latent_aggregator", aggregator(ctx, e->config));
    tl_module_add(ctx, model, "processor_graph_provider", edge_provider(ctx, &b, TL_PROCESSOR));
    tl_module_add(ctx, model, "processor", processor(ctx, &b));
    tl_module_add(ctx, model, "decoder_graph_provider",
                  tl_module_dict(ctx, TL_DATA, edge_provider(ctx, &b, TL_DECODER)));
    tl_module_add(ctx, model, "decoder", decoder(ctx, &b));
    if (tl_model_is_ensemble(e->config)) {
        tl_module_add(ctx, model, "noise_injector", noise_injector(ctx, &b));
        tl_object_set(ctx, model, "condition_on_residual", TL_LITERAL("false"));
    }
    tl_module_add(ctx, model, "residual", tl_module_dict(ctx, TL_DATA, residual(ctx, e)));

    tl_check(ctx, json_object_size(b.unplaced) == 0, "Anemoi's model has no place for the tensor %s",
             json_object_iter_key(json_object_iter(b.unplaced)));
    return model;
}
