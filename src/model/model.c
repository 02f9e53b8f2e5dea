/* The model's parameters, in the order of their depths. That order also seeds their initial values. */
#include "model/model.h"

static void declare_learned_rows(tl_namespace root, tl_model *model)
{
    const tl_model_config *config = model->config;
    tl_namespace in = tl_namespace_child(root, "learned");
    for (tl_set set = 0; set < TL_SETS; set++) {
        if (config->learned[set] == 0)
            continue;
        in.depth = set == TL_DECODER ? config->layers + 1 : set == TL_PROCESSOR;
        tl_parameter rows = {.shape = {(int64_t)tl_set_size(model->graph, set), config->learned[set]},
                             .weights = &model->learned[set],
                             .group = TL_LEARNED};
        tl_parameter_declare(in, tl_set_names[set], rows)->set = set;
    }
}

/* A layer between the data and the channels: a linear one for a graph transformer, and an MLP for a GNN. */
static void declare_map(tl_namespace in, const char *name, tl_deep_mlp *mlp, const tl_block_config *config,
                        tl_linear_shape shape)
{
    if (!config->kind->is_gnn) {
        tl_parameter_declare_linear(in, name, &mlp->last, shape);
        return;
    }
    tl_deep_mlp_declare(in, name, mlp, config,
                        (tl_deep_mlp_shape){.in = shape.in,
                                            .hidden = config->gnn_hidden,
                                            .out = shape.out,
                                            .reads_edges = shape.group == TL_EDGE_LAYER,
                                            .axis = shape.axis});
}

static void declare_edge_embedding(tl_namespace in, tl_model *model, tl_set stage)
{
    const tl_block_config *config = &model->config->blocks[stage];
    if (config->kind->is_gnn)
        declare_map(in, "emb_edges", &model->embed_edges[stage], config,
                    (tl_linear_shape){config->channels, config->edge_features, .group = TL_EDGE_LAYER});
}

static void declare_block(tl_namespace in, tl_model *model)
{
    const tl_block_config *config = &model->config->blocks[tl_stage_at(model->config, in.depth)];
    model->blocks[in.depth] = (tl_block){config->kind, config->kind->declare(in, config)};
}

/* A point has its states, perhaps its reference, its fixed and learned features and, in an ensemble model,
 * the step flag. */
static tl_linear_shape point_embedding(const tl_model_config *config)
{
    int inputs = config->input_times * config->variables.n_inputs + tl_model_reference_inputs(config) +
                 TL_NODE_FEATURES + config->learned[TL_POINTS] + tl_model_is_ensemble(config);
    return (tl_linear_shape){config->channels, inputs, .axis = TL_INPUT_COLUMNS};
}

static void declare_encoder(tl_namespace root, tl_model *model)
{
    const tl_model_config *config = model->config;
    tl_namespace in = tl_namespace_child(root, "encoder");
    tl_linear_shape of_mesh = {.out = config->channels, .in = TL_NODE_FEATURES + config->learned[TL_MESH]};
    const tl_block_config *block = &config->blocks[TL_ENCODER];
    declare_map(in, "emb_nodes_src", &model->embed_sources, block, point_embedding(config));
    declare_map(in, "emb_nodes_dst", &model->embed_mesh, block, of_mesh);
    declare_edge_embedding(in, model, TL_ENCODER);
    declare_block(tl_namespace_child(in, "proc"), model);
}

static void declare_noise(tl_namespace root, tl_model *model)
{
    const tl_model_config *config = model->config;
    tl_namespace in = tl_namespace_child(root, "noise_injector");
    in.depth = 1;

    tl_block_config block = tl_model_noise_block(config);
    tl_namespace of_mlp = tl_namespace_child(in, "noise_mlp");
    tl_mlp_shape shape = {.width = block.channels, .hidden = block.hidden, .activation = block.activation};
    model->noise_mlp = (tl_mlp){block.mlp, block.mlp->declare(of_mlp, shape)};
    tl_norm_declare(of_mlp, "layer_norm", &model->noise_norm, &block);

    tl_linear_shape projection = {.out = config->channels, .in = config->channels + config->noise.channels};
    if (config->noise.injected)
        tl_parameter_declare_linear(in, "projection", &model->noise_projection, projection);
}

static void declare_processor(tl_namespace root, tl_model *model)
{
    for (int layer = 0; layer < model->config->layers; layer++) {
        tl_namespace in = tl_namespace_child(root, tl_format(root.ctx, "processor.proc.%d", layer));
        in.depth = layer + 1;
        if (layer == 0)
            declare_edge_embedding(in, model, TL_PROCESSOR);
        declare_block(in, model);
    }
}

static void declare_decoder(tl_namespace root, tl_model *model)
{
    const tl_model_config *config = model->config;
    tl_namespace in = tl_namespace_child(root, "decoder");
    in.depth = config->layers + 1;
    const tl_block_config *block = &config->blocks[TL_DECODER];
    if (!block->kind->is_gnn)
        declare_map(in, "emb_nodes_dst", &model->embed_targets, block, point_embedding(config));
    declare_edge_embedding(in, model, TL_DECODER);
    declare_block(tl_namespace_child(in, "proc"), model);

    in.depth++;
    tl_linear_shape output = {config->variables.n_outputs, config->channels, .axis = TL_OUTPUT_ROWS};
    if (!block->kind->is_gnn)
        tl_parameter_declare_norm(in, "node_data_extractor.0", &model->output_norm, config->channels, true);
    declare_map(in, block->kind->is_gnn ? "node_data_extractor" : "node_data_extractor.1", &model->output,
                block, output);
}

static void check_edge_widths(tl_ctx *ctx, const tl_model_config *config, const tl_graph *graph)
{
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        const tl_edges *edges = &graph->edges[stage];
        int needed = config->blocks[stage].edge_features - config->learned[stage];
        tl_check(ctx, !edges->features || edges->width == (size_t)needed,
                 "the %s reads %d features of an edge, and its graph has %zu; use a graph that was made for "
                 "this model",
                 tl_set_names[stage], needed, edges->width);
    }
}

tl_model *tl_model_declare(tl_ctx *ctx, const tl_model_config *config, const tl_graph *graph)
{
    check_edge_widths(ctx, config, graph);
    tl_model *model = TL_NEW(ctx, tl_model, 1);
    model->config = config;
    model->graph = graph;
    model->blocks = TL_NEW(ctx, tl_block, (size_t)config->layers + 2);

    tl_parameter_list list = {0};
    tl_namespace root = {.ctx = ctx, .list = &list, .prefix = ""};
    declare_learned_rows(root, model);
    declare_encoder(root, model);
    if (config->noise.channels > 0)
        declare_noise(root, model);
    declare_processor(root, model);
    declare_decoder(root, model);

    model->parameters = list.items;
    model->n_parameters = list.count;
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
