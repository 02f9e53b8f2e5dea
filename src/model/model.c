/* The model's parameters and constants. forward.c computes with them. */
#include "model/model.h"

#include "base/ops.h"

enum { NODE_FEATURES = 4 };

static tl_parameter *declare(tl_model *model, const char *name, tl_tensor *value, int64_t rows, int columns)
{
    tl_parameter *parameter = &model->parameters[model->n_parameters++];
    *parameter =
        (tl_parameter){name, columns > 0 ? 2 : 1, {rows, TL_MAX(columns, 1)}, .set = TL_SETS, .value = value};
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
    int width = model->spec->channels;
    declare(model, tl_format(ctx, "%s.%s.weight", prefix, name), &layer->weight, width, 0)->start = 1;
    declare(model, tl_format(ctx, "%s.%s.bias", prefix, name), &layer->bias, width, 0);
}

static void declare_block(tl_ctx *ctx, tl_model *model, tl_block *block, const char *prefix, tl_set stage)
{
    const tl_spec *spec = model->spec;
    int width = spec->channels, hidden = spec->hidden[stage], head = width / spec->heads[stage];
    size_t first = model->n_parameters;
    bool edges = stage != TL_PROCESSOR || !spec->transformer;
    if (stage != TL_PROCESSOR)
        declare_norm(ctx, model, &block->source_norm, prefix, "layer_norm_attention_src");
    declare_norm(ctx, model, &block->target_norm, prefix,
                 stage == TL_PROCESSOR ? "layer_norm_attention" : "layer_norm_attention_dest");
    declare_linear(ctx, model, &block->query, prefix, "lin_query", width, width, edges)->adaptable = true;
    if (edges)
        declare_linear(ctx, model, &block->self, prefix, "lin_self", width, width, true)->adaptable = true;
    declare_linear(ctx, model, &block->key, prefix, "lin_key", width, width, edges)->adaptable = true;
    declare_linear(ctx, model, &block->value, prefix, "lin_value", width, width, edges)->adaptable = true;
    if (edges)
        declare_linear(ctx, model, &block->edge, prefix, "lin_edge", width,
                       TL_EDGE_FEATURES + spec->learned[stage], true);
    if (spec->qk_norm[stage]) {
        declare(model, tl_format(ctx, "%s.q_norm.weight", prefix), &block->query_norm.weight, head, 0)
            ->start = 1;
        declare(model, tl_format(ctx, "%s.k_norm.weight", prefix), &block->key_norm.weight, head, 0)->start =
            1;
    }
    declare_linear(ctx, model, &block->projection, prefix, "projection", width, width, true)->adaptable =
        true;
    declare_norm(ctx, model, &block->mlp_norm, prefix, "layer_norm_mlp_dst");
    declare_linear(ctx, model, &block->expand, prefix, "node_dst_mlp.mlp.0", hidden, width, true)->adaptable =
        true;
    declare_linear(ctx, model, &block->contract, prefix, "node_dst_mlp.mlp.2", width, hidden, true)
        ->adaptable = true;
    const tl_layer *layers[] = {&block->edge, &block->query, &block->key};
    for (tl_parameter *p = model->parameters + first; p < model->parameters + model->n_parameters; p++)
        for (size_t i = 0; i < TL_COUNT(layers); i++)
            if (p->value == &layers[i]->weight || p->value == &layers[i]->bias)
                p->group = i == 0 ? TL_EDGE_LAYER : TL_ATTENTION;
}

tl_model *tl_model_declare(tl_ctx *ctx, const tl_spec *spec, const tl_graph *graph)
{
    tl_model *model = TL_NEW(ctx, tl_model, 1);
    model->spec = spec;
    model->graph = graph;
    model->processor = TL_NEW(ctx, tl_block, (size_t)spec->layers);
    /* Every parameter is a tensor in the model or in one of its blocks. */
    model->parameters = TL_NEW(ctx, tl_parameter,
                               (sizeof *model + (size_t)spec->layers * sizeof(tl_block)) / sizeof(tl_tensor));
    for (tl_set set = 0; set < TL_SETS; set++) {
        if (spec->learned[set] == 0)
            continue;
        tl_parameter *rows =
            declare(model, tl_format(ctx, "learned.%s", tl_set_names[set]), &model->learned[set],
                    (int64_t)tl_set_size(graph, set), spec->learned[set]);
        rows->set = set;
        rows->group = TL_LEARNED;
    }
    int width = spec->channels,
        per_point = spec->input_times * spec->variables.n_inputs + NODE_FEATURES + spec->learned[TL_POINTS];
    declare_linear(ctx, model, &model->embed_sources, "encoder", "emb_nodes_src", width, per_point, true)
        ->axis = TL_INPUT_COLUMNS;
    declare_linear(ctx, model, &model->embed_mesh, "encoder", "emb_nodes_dst", width,
                   NODE_FEATURES + spec->learned[TL_MESH], true);
    declare_block(ctx, model, &model->encoder, "encoder.proc", TL_ENCODER);
    for (int layer = 0; layer < spec->layers; layer++)
        declare_block(ctx, model, &model->processor[layer], tl_format(ctx, "processor.proc.%d", layer),
                      TL_PROCESSOR);
    declare_linear(ctx, model, &model->embed_targets, "decoder", "emb_nodes_dst", width, per_point, true)
        ->axis = TL_INPUT_COLUMNS;
    declare_block(ctx, model, &model->decoder, "decoder.proc", TL_DECODER);
    declare_norm(ctx, model, &model->output_norm, "decoder", "node_data_extractor.0");
    tl_parameter *output = declare_linear(ctx, model, &model->output, "decoder", "node_data_extractor.1",
                                          spec->variables.n_outputs, width, true);
    output[0].axis = output[1].axis = TL_OUTPUT_ROWS;
    return model;
}

static tl_tensor node_features(tl_ctx *ctx, const tl_nodes *nodes, ts_device device)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor radians = tl_from_floats(ctx, nodes->radians, device, TL_SHAPE((int64_t)nodes->count, 2));
    return tl_scope_return(ctx, scope, TL_CAT(1, TL_OP("sin", TL_T(radians)), TL_OP("cos", TL_T(radians))));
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

static tl_tensor weight_order(tl_ctx *ctx, const tl_variable *run, int count, int times, ts_device device)
{
    return tl_from_integers(ctx, tl_weight_order(ctx, run, count, times), device, (int64_t)count * times);
}

static void place_variables(tl_ctx *ctx, tl_model *model, ts_device device)
{
    const tl_spec *spec = model->spec;
    const tl_variable *outputs = spec->variables.items + spec->variables.n_forcings;
    int n_outputs = spec->variables.n_outputs;
    model->input_columns =
        weight_order(ctx, spec->variables.items, spec->variables.n_inputs, spec->input_times, device);
    model->output_rows = weight_order(ctx, outputs, n_outputs, 1, device);
    float *weights = TL_NEW(ctx, float, (size_t)n_outputs);
    for (int i = 0; i < n_outputs; i++)
        weights[i] = (float)(outputs[i].loss_weight / n_outputs);
    model->output_weights = tl_from_floats(ctx, weights, device, TL_SHAPE(n_outputs));
    model->bounded = TL_NEW(ctx, tl_tensor, (size_t)spec->n_bounds);
    for (int b = 0; b < spec->n_bounds; b++)
        model->bounded[b] = tl_from_integers(ctx, spec->bounds[b].outputs, device, spec->bounds[b].count);
}

void tl_model_place(tl_ctx *ctx, tl_model *model, tl_placement placement)
{
    if (!tl_ok(ctx))
        return;
    const tl_graph *graph = model->graph;
    ts_device device = placement.device;
    model->placement = placement;

    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        const tl_edges *edges = &graph->edges[stage];
        model->edges[stage] =
            tl_adjacency_new(ctx, edges->source, edges->target, edges->count, tl_sources(graph, stage)->count,
                             tl_targets(graph, stage)->count, device);
        model->fixed[stage] =
            tl_from_floats(ctx, edges->features, device, TL_SHAPE((int64_t)edges->count, TL_EDGE_FEATURES));
    }
    model->fixed[TL_POINTS] = node_features(ctx, &graph->points, device);
    model->fixed[TL_MESH] = node_features(ctx, &graph->mesh, device);
    model->point_weights =
        tl_from_floats(ctx, graph->weights, device, TL_SHAPE((int64_t)graph->points.count));
    place_variables(ctx, model, device);
}
