/* The stages of anemoi-models 0.19 around their blocks, and the model that holds them. As in blocks.h,
 * members are in the order of their constructors. */
#include "base/text.h"
#include "export/blocks.h"

#include <stdlib.h>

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
static tl_object *mapper(tl_ctx *ctx, const tl_builder *b, tl_set stage, mapper_widths widths)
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
        tl_blocks_add_deep_mlp(ctx, b, config, module, name, "emb_edges");
    tl_module_add(ctx, module, "proc", tl_blocks_of_stage(ctx, b, stage, tl_format(ctx, "%s.proc", name)));
    if (!config->kind->is_gnn)
        tl_module_add(ctx, module, "emb_nodes_dst", tl_blocks_linear(ctx, b, name, "emb_nodes_dst"));
    return module;
}

static tl_object *encoder(tl_ctx *ctx, const tl_builder *b)
{
    const tl_model_config *config = b->e->config;
    mapper_widths widths = {
        .sources = input_width(config), .targets = node_width(config, TL_MESH), .output = "null"};
    tl_object *module = mapper(ctx, b, TL_ENCODER, widths);
    const tl_block_config *block = &config->blocks[TL_ENCODER];
    if (block->kind->is_gnn) {
        tl_blocks_add_deep_mlp(ctx, b, block, module, "encoder", "emb_nodes_src");
        tl_blocks_add_deep_mlp(ctx, b, block, module, "encoder", "emb_nodes_dst");
    } else {
        tl_module_add(ctx, module, "emb_nodes_src", tl_blocks_linear(ctx, b, "encoder", "emb_nodes_src"));
    }
    return tl_module_dict(ctx, "0", module);
}

static tl_object *decoder(tl_ctx *ctx, const tl_builder *b)
{
    const tl_model_config *config = b->e->config;
    mapper_widths widths = {.sources = config->channels,
                            .targets = input_width(config),
                            .output = tl_format(ctx, "%d", config->variables.n_outputs)};
    tl_object *module = mapper(ctx, b, TL_DECODER, widths);
    if (config->blocks[TL_DECODER].kind->is_gnn) {
        tl_blocks_add_deep_mlp(ctx, b, &config->blocks[TL_DECODER], module, "decoder", "node_data_extractor");
        return tl_module_dict(ctx, "0", module);
    }

    tl_module_add(ctx, module, "emb_nodes_src", tl_blocks_identity(ctx));

    tl_object *output = tl_module(ctx, "torch.nn.Sequential", NULL);
    tl_module_append(ctx, output, tl_blocks_layer_norm(ctx, b, "decoder.node_data_extractor.0"));
    tl_module_append(ctx, output, tl_blocks_linear(ctx, b, "decoder", "node_data_extractor.1"));
    tl_module_add(ctx, module, "node_data_extractor", output);
    return tl_module_dict(ctx, "0", module);
}

static tl_object *processor(tl_ctx *ctx, const tl_builder *b)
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
        tl_module_append(ctx, blocks, tl_blocks_of_stage(ctx, b, TL_PROCESSOR, prefix));
    }
    return module;
}

static tl_object *learned_rows(tl_ctx *ctx, const tl_builder *b, tl_set set)
{
    tl_object *module = tl_module(ctx, LAYERS "graph.TrainableTensor", NULL);
    tl_blocks_place(ctx, b, module, "trainable", "learned", tl_set_names[set]);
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
static tl_object *edge_provider(tl_ctx *ctx, const tl_builder *b, tl_set stage)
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

static tl_object *node_attributes(tl_ctx *ctx, const tl_builder *b)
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

static tl_object *noise_conditioning(tl_ctx *ctx, const tl_builder *b)
{
    const tl_model_config *config = b->e->config;
    tl_object *module = tl_module(ctx, LAYERS "ensemble.NoiseConditioning",
                                  tl_template(ctx, "{'noise_std': %.17g, 'noise_channels': %d}",
                                              config->noise.deviation, config->noise.channels));

    static const char prefix[] = "noise_injector.noise_mlp";
    tl_block_config block = tl_model_noise_block(config);
    tl_object *mixer = tl_blocks_mlp(ctx, b, block.mlp, block.activation, prefix);
    tl_module_add(ctx, mixer, "layer_norm", tl_blocks_norm(ctx, b, &block, prefix, "layer_norm"));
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

static tl_object *noise_injector(tl_ctx *ctx, const tl_builder *b)
{
    const tl_model_config *config = b->e->config;
    if (config->noise.channels == 0)
        return tl_module(ctx, tl_export_injector_class(config), NULL);
    if (!config->noise.injected)
        return noise_conditioning(ctx, b);

    tl_object *module = tl_module(ctx, tl_export_injector_class(config),
                                  tl_template(ctx, "{'noise_channels': %d}", config->noise.channels));
    tl_module_add(ctx, module, "_noise_conditioning", noise_conditioning(ctx, b));
    tl_module_add(ctx, module, "projection", tl_blocks_linear(ctx, b, "noise_injector", "projection"));
    return module;
}

tl_object *tl_export_model(tl_ctx *ctx, const tl_exporter *e)
{
    tl_builder b = {e, e->domain->model,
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
