#include "export/blocks.h"

#include "base/text.h"

/* A tensor that is read from the checkpoint only when it is written. */
typedef struct {
    const tl_exporter *e;
    const tl_parameter *parameter;
    int which; /* TL_WEIGHTS or a moment */
} weights;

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

const tl_parameter *tl_blocks_place(tl_ctx *ctx, const tl_builder *b, tl_object *module, const char *as,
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
static const tl_parameter *place_weight(tl_ctx *ctx, const tl_builder *b, tl_object *module,
                                        const char *layer)
{
    static const tl_parameter none;
    const tl_parameter *weight = tl_blocks_place(ctx, b, module, "weight", layer, "weight");
    return tl_require(ctx, weight, "Anemoi's model needs %s, which this one lacks", layer) ? weight : &none;
}

static const char *joined(tl_ctx *ctx, const char *prefix, const char *name)
{
    return tl_format(ctx, "%s.%s", prefix, name);
}

tl_object *tl_blocks_linear(tl_ctx *ctx, const tl_builder *b, const char *prefix, const char *name)
{
    const char *layer = joined(ctx, prefix, name);
    tl_object *module = tl_module(ctx, TL_TORCH_LINEAR, NULL);
    const tl_parameter *weight = place_weight(ctx, b, module, layer);
    tl_blocks_place(ctx, b, module, "bias", layer, "bias");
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

static tl_object *norm(tl_ctx *ctx, const tl_builder *b, norm_settings settings, const char *layer)
{
    tl_object *module = tl_module(
        ctx, settings.class, tl_template(ctx, "{'eps': %.17e, 'elementwise_affine': true}", settings.eps));
    const tl_parameter *weight = place_weight(ctx, b, module, layer);
    if (settings.has_bias_member)
        tl_blocks_place(ctx, b, module, "bias", layer, "bias");
    tl_object_set(ctx, module, "normalized_shape", TL_PY_TUPLE(TL_LITERAL("%d", (int)weight->shape[0])));
    return module;
}

tl_object *tl_blocks_layer_norm(tl_ctx *ctx, const tl_builder *b, const char *layer)
{
    return norm(ctx, b, layer_norm(), layer);
}

tl_object *tl_blocks_norm(tl_ctx *ctx, const tl_builder *b, const tl_block_config *config, const char *prefix,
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
    tl_module_add(ctx, module, "scale", tl_blocks_linear(ctx, b, layer, "scale"));
    tl_module_add(ctx, module, "bias", tl_blocks_linear(ctx, b, layer, "bias"));
    return module;
}

static void add_head_norms(tl_ctx *ctx, const tl_builder *b, const tl_block_config *config,
                           const char *prefix, tl_object *module)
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

tl_object *tl_blocks_identity(tl_ctx *ctx)
{
    return TL_PY_RESULT("torch.nn.Identity", NULL);
}

/* An activation is made by its constructor, and a module that only holds others without it. */
static tl_object *part_of_mlp(tl_ctx *ctx, const tl_builder *b, const tl_anemoi_module *part,
                              const tl_activation_kind *activation, const char *prefix)
{
    const char *class = part->class ? part->class : activation->kind.anemoi_class;
    if (tl_equal(class, TL_TORCH_LINEAR))
        return tl_blocks_linear(ctx, b, prefix, part->path);

    bool has_children = part[1].path && tl_after(part[1].path, joined(ctx, part->path, ""));
    return has_children ? tl_module(ctx, class, NULL) : TL_PY_RESULT(class, NULL);
}

tl_object *tl_blocks_mlp(tl_ctx *ctx, const tl_builder *b, const tl_mlp_kind *kind,
                         const tl_activation_kind *activation, const char *prefix)
{
    tl_object *module = tl_module(ctx, LAYERS "mlp.MLP", NULL);
    tl_module_add(ctx, module, "mlp", tl_module(ctx, "torch.nn.Sequential", NULL));
    for (const tl_anemoi_module *part = kind->anemoi_modules; part->path; part++)
        tl_module_add_at(ctx, module, part->path, part_of_mlp(ctx, b, part, activation, prefix));
    return module;
}

static tl_object *block_mlp(tl_ctx *ctx, const tl_builder *b, const tl_block_config *config,
                            const char *prefix)
{
    tl_object *module =
        tl_blocks_mlp(ctx, b, config->mlp, config->activation, joined(ctx, prefix, "node_dst_mlp"));
    tl_object_set(ctx, module, "layer_norm", tl_object_of(ctx, NULL));
    return module;
}

static tl_object *edge_pre_mlp(tl_ctx *ctx, const tl_builder *b, const tl_block_config *config,
                               const char *prefix)
{
    if (!config->edge_pre_mlp)
        return tl_blocks_identity(ctx);
    tl_object *layers = tl_module(ctx, "torch.nn.Sequential", NULL);
    tl_module_append(ctx, layers, tl_blocks_linear(ctx, b, prefix, "edge_pre_mlp.0"));
    tl_module_append(ctx, layers, TL_PY_RESULT(config->activation->kind.anemoi_class, NULL));
    return layers;
}

static tl_object *graph_block(tl_ctx *ctx, const tl_builder *b, const tl_block_config *config,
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
        tl_module_add(ctx, block, linears[i], tl_blocks_linear(ctx, b, prefix, linears[i]));
    add_head_norms(ctx, b, config, prefix, block);
    tl_object *target_norm = tl_blocks_norm(
        ctx, b, config, prefix, config->is_mapper ? "layer_norm_attention_dest" : "layer_norm_attention");
    tl_module_add(ctx, block, "layer_norm_attention", target_norm);
    tl_module_add(ctx, block, "layer_norm_mlp_dst",
                  tl_blocks_norm(ctx, b, config, prefix, "layer_norm_mlp_dst"));
    tl_module_add(ctx, block, "node_dst_mlp", block_mlp(ctx, b, config, prefix));
    tl_module_add(ctx, block, "edge_pre_mlp", edge_pre_mlp(ctx, b, config, prefix));

    /* This is no child, since Anemoi may put Triton's function in its place. */
    tl_object_set(ctx, block, "conv",
                  TL_PY_RESULT(LAYERS "conv.GraphTransformerConv", TL_LITERAL("%d", head)));

    if (config->is_mapper) {
        tl_module_add(ctx, block, "layer_norm_attention_src",
                      tl_blocks_norm(ctx, b, config, prefix, "layer_norm_attention_src"));
        tl_module_add(ctx, block, "layer_norm_attention_dest", target_norm);
        tl_module_add(ctx, block, "layer_norm_mlp_src", tl_blocks_identity(ctx));
        tl_module_add(ctx, block, "node_src_mlp", tl_blocks_identity(ctx));
    }
    return block;
}

static tl_object *window_attention(tl_ctx *ctx, const tl_builder *b, const tl_block_config *config,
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
        tl_module_add(ctx, attention, linears[i].theirs, tl_blocks_linear(ctx, b, prefix, linears[i].ours));
    add_head_norms(ctx, b, config, prefix, attention);
    return attention;
}

static tl_object *window_block(tl_ctx *ctx, const tl_builder *b, const tl_block_config *config,
                               const char *prefix)
{
    tl_object *block = tl_module(ctx, LAYERS "block.TransformerProcessorBlock", NULL);
    tl_module_add(ctx, block, "layer_norm_attention",
                  tl_blocks_norm(ctx, b, config, prefix, "layer_norm_attention"));
    tl_module_add(ctx, block, "layer_norm_mlp", tl_blocks_norm(ctx, b, config, prefix, "layer_norm_mlp_dst"));
    tl_module_add(ctx, block, "attention", window_attention(ctx, b, config, prefix));
    tl_module_add(ctx, block, "mlp", block_mlp(ctx, b, config, prefix));
    return block;
}

/* The parts that the kind of MLP lists before its last layer, for one hidden layer of a GNN's MLP. */
static void add_hidden_layer(tl_ctx *ctx, const tl_builder *b, const tl_block_config *config,
                             tl_object *module, const char *prefix, int layer)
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

void tl_blocks_add_deep_mlp(tl_ctx *ctx, const tl_builder *b, const tl_block_config *config,
                            tl_object *parent, const char *prefix, const char *name)
{
    const char *own = joined(ctx, prefix, name);
    tl_object *module = tl_module_add(ctx, parent, name, tl_module(ctx, LAYERS "mlp.MLP", NULL));
    tl_module_add(ctx, module, "mlp", tl_module(ctx, "torch.nn.Sequential", NULL));
    int hidden_layers = tl_deep_mlp_hidden_layers(config);
    for (int layer = 0; layer < hidden_layers; layer++)
        add_hidden_layer(ctx, b, config, module, own, layer);
    const char *last = tl_format(ctx, "mlp.%d", tl_deep_mlp_index(config, hidden_layers));
    tl_module_add_at(ctx, module, last, tl_blocks_linear(ctx, b, own, last));

    if (tl_equal(name, "node_data_extractor"))
        tl_object_set(ctx, module, "layer_norm", tl_object_of(ctx, NULL));
    else
        tl_module_add(ctx, module, "layer_norm", tl_blocks_norm(ctx, b, config, own, "layer_norm"));
}

/* Its constructor makes what PyTorch Geometric needs, and its MLP is then replaced. That library insists that
 * a state has an inspector, which a second such module gives. */
static tl_object *gnn_convolution(tl_ctx *ctx, const tl_builder *b, const tl_block_config *config,
                                  const char *prefix)
{
    tl_object *conv = TL_PY_RESULT(LAYERS "conv.GraphConv", TL_LITERAL("1"), TL_LITERAL("1"), b->kernels),
              *second = TL_PY_RESULT(LAYERS "conv.GraphConv", TL_LITERAL("1"), TL_LITERAL("1"), b->kernels);
    tl_object_set(ctx, conv, "inspector",
                  TL_PY_RESULT("builtins.getattr", second, tl_object_text(ctx, "inspector")));
    tl_object_set(ctx, conv, "fuse", TL_LITERAL("false"));
    tl_module_add(ctx, conv, "aggr_module", TL_PY_RESULT("torch_geometric.nn.aggr.SumAggregation", NULL));
    tl_blocks_add_deep_mlp(ctx, b, config, conv, joined(ctx, prefix, "conv"), "edge_mlp");
    return conv;
}

/* The processor's first block embeds the edges. */
static tl_object *gnn_block(tl_ctx *ctx, const tl_builder *b, const tl_block_config *config,
                            const char *prefix)
{
    bool is_decoder = config == &b->e->config->blocks[TL_DECODER];
    tl_object *block = tl_module(
        ctx, config->is_mapper ? LAYERS "block.GraphConvMapperBlock" : LAYERS "block.GraphConvProcessorBlock",
        tl_template(ctx, "{'update_src_nodes': %s, 'num_chunks': 1}", is_decoder ? "false" : "true"));
    if (tl_equal(prefix, "processor.proc.0"))
        tl_blocks_add_deep_mlp(ctx, b, config, block, prefix, "emb_edges");
    else
        tl_object_set(ctx, block, "emb_edges", tl_object_of(ctx, NULL));
    tl_blocks_add_deep_mlp(ctx, b, config, block, prefix, "node_mlp");
    tl_module_add(ctx, block, "conv", gnn_convolution(ctx, b, config, prefix));
    return block;
}

/* A row for each kind of block that can be exported. */
static const struct {
    const char *kind;
    tl_object *(*build)(tl_ctx *ctx, const tl_builder *b, const tl_block_config *config, const char *prefix);
} block_builders[] = {{"graph", graph_block}, {"transformer", window_block}, {"gnn", gnn_block}};

tl_object *tl_blocks_of_stage(tl_ctx *ctx, const tl_builder *b, tl_set stage, const char *prefix)
{
    const tl_block_config *config = &b->e->config->blocks[stage];
    for (size_t i = 0; i < TL_COUNT(block_builders); i++)
        if (tl_equal(block_builders[i].kind, config->kind->kind.name))
            return block_builders[i].build(ctx, b, config, prefix);

    tl_fail(ctx, "the model's %s is a %s, which tlkit cannot export", tl_set_names[stage],
            config->kind->kind.name);
    return tl_blocks_identity(ctx);
}
