/* The model's parameters and constants. forward.c computes with them. */
#include "model/model.h"

#include "base/ops.h"
#include "base/random.h"

enum { NODE_FEATURES = 4 };

static void declare(tl_model *model, tl_parameter parameter)
{
    model->parameters[model->n_parameters++] = parameter;
}

static void declare_linear(tl_ctx *ctx, tl_model *model, tl_layer *layer, const char *prefix,
                           const char *name, int out, int in)
{
    declare(model,
            (tl_parameter){
                tl_format(ctx, "%s.%s.weight", prefix, name), 2, {out, in}, in, 0, TL_SETS, &layer->weight});
    declare(model,
            (tl_parameter){
                tl_format(ctx, "%s.%s.bias", prefix, name), 1, {out, 1}, in, 0, TL_SETS, &layer->bias});
}

static void declare_norm(tl_ctx *ctx, tl_model *model, tl_layer *layer, const char *prefix, const char *name)
{
    int width = model->spec->channels;
    declare(model,
            (tl_parameter){
                tl_format(ctx, "%s.%s.weight", prefix, name), 1, {width, 1}, 0, 1, TL_SETS, &layer->weight});
    declare(model,
            (tl_parameter){
                tl_format(ctx, "%s.%s.bias", prefix, name), 1, {width, 1}, 0, 0, TL_SETS, &layer->bias});
}

static void declare_block(tl_ctx *ctx, tl_model *model, tl_block *block, const char *prefix, tl_set stage)
{
    int width = model->spec->channels, hidden = model->spec->hidden[stage];
    if (stage != TL_PROCESSOR)
        declare_norm(ctx, model, &block->source_norm, prefix, "layer_norm_attention_src");
    declare_norm(ctx, model, &block->target_norm, prefix,
                 stage == TL_PROCESSOR ? "layer_norm_attention" : "layer_norm_attention_dest");
    declare_linear(ctx, model, &block->query, prefix, "lin_query", width, width);
    declare_linear(ctx, model, &block->self, prefix, "lin_self", width, width);
    declare_linear(ctx, model, &block->key, prefix, "lin_key", width, width);
    declare_linear(ctx, model, &block->value, prefix, "lin_value", width, width);
    declare_linear(ctx, model, &block->edge, prefix, "lin_edge", width,
                   TL_EDGE_FEATURES + model->spec->learned[stage]);
    declare_linear(ctx, model, &block->projection, prefix, "projection", width, width);
    declare_norm(ctx, model, &block->mlp_norm, prefix, "layer_norm_mlp_dst");
    declare_linear(ctx, model, &block->expand, prefix, "node_dst_mlp.mlp.0", hidden, width);
    declare_linear(ctx, model, &block->contract, prefix, "node_dst_mlp.mlp.2", width, hidden);
}

tl_model *tl_model_declare(tl_ctx *ctx, const tl_spec *spec, const tl_graph *graph)
{
    if (!tl_ok(ctx))
        return NULL;
    tl_model *model = TL_NEW(ctx, tl_model, 1);
    model->spec = spec;
    model->graph = graph;
    model->processor = TL_NEW(ctx, tl_block, (size_t)spec->layers);
    /* Every parameter is a tensor in the model or in one of its blocks. */
    model->parameters = TL_NEW(ctx, tl_parameter,
                               (sizeof *model + (size_t)spec->layers * sizeof(tl_block)) / sizeof(tl_tensor));
    for (tl_set set = 0; set < TL_SETS; set++)
        if (spec->learned[set] > 0)
            declare(model, (tl_parameter){tl_format(ctx, "learned.%s", tl_set_names[set]),
                                          2,
                                          {(int64_t)tl_set_size(graph, set), spec->learned[set]},
                                          0,
                                          0,
                                          set,
                                          &model->learned[set]});
    int width = spec->channels,
        per_point = spec->input_times * spec->variables.n_inputs + NODE_FEATURES + spec->learned[TL_POINTS];
    declare_linear(ctx, model, &model->embed_sources, "encoder", "emb_nodes_src", width, per_point);
    declare_linear(ctx, model, &model->embed_mesh, "encoder", "emb_nodes_dst", width,
                   NODE_FEATURES + spec->learned[TL_MESH]);
    declare_block(ctx, model, &model->encoder, "encoder.proc", TL_ENCODER);
    for (int layer = 0; layer < spec->layers; layer++)
        declare_block(ctx, model, &model->processor[layer], tl_format(ctx, "processor.proc.%d", layer),
                      TL_PROCESSOR);
    declare_linear(ctx, model, &model->embed_targets, "decoder", "emb_nodes_dst", width, per_point);
    declare_block(ctx, model, &model->decoder, "decoder.proc", TL_DECODER);
    declare_norm(ctx, model, &model->output_norm, "decoder", "node_data_extractor.0");
    declare_linear(ctx, model, &model->output, "decoder", "node_data_extractor.1", spec->variables.n_outputs,
                   width);
    return model;
}

size_t tl_model_size(const tl_model *model)
{
    size_t size = 0;
    for (size_t i = 0; i < model->n_parameters; i++)
        size += tl_parameter_size(&model->parameters[i]);
    return size;
}

static tl_tensor node_features(tl_ctx *ctx, const tl_nodes *nodes, ts_device device)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor radians = tl_from_floats(ctx, nodes->radians, device, TL_SHAPE((int64_t)nodes->count, 2));
    return tl_scope_return(ctx, scope, TL_CAT(1, TL_OP("sin", TL_T(radians)), TL_OP("cos", TL_T(radians))));
}

/* For each of `times` copies of a run of variables, its place when the run is in the order of the weights. */
static tl_tensor weight_order(tl_ctx *ctx, const tl_variable *run, int count, int times, ts_device device)
{
    int64_t *places = TL_NEW(ctx, int64_t, (size_t)count * (size_t)times);
    for (int i = 0; i < count; i++)
        for (int j = 0; j < count; j++)
            places[i] += run[j].position < run[i].position;
    for (int i = count; i < count * times; i++)
        places[i] = places[i - count] + count;
    return tl_from_integers(ctx, places, device, (int64_t)count * times);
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
    for (const tl_parameter *p = model->parameters; p < model->parameters + model->n_parameters; p++) {
        *p->value = tl_empty(ctx, TS_FLOAT32, device, (tl_shape){p->shape, p->rank});
        tl_require_gradient(ctx, *p->value);
    }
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

void tl_model_initialise(tl_ctx *ctx, tl_model *model, uint64_t seed)
{
    for (size_t p = 0; tl_ok(ctx) && p < model->n_parameters; p++) {
        const tl_parameter *parameter = &model->parameters[p];
        tl_scope scope = tl_scope_open(ctx);
        /* Streams from 0 upwards shuffle the samples. */
        tl_random random = tl_random_stream(seed, ~(uint64_t)p);
        float *values = TL_NEW(ctx, float, tl_parameter_size(parameter));
        double limit = parameter->fan_in > 0 ? 1 / sqrt((double)parameter->fan_in) : 0;
        for (size_t i = 0; i < tl_parameter_size(parameter); i++)
            values[i] = parameter->start + (float)tl_random_uniform(&random, -limit, limit);
        tl_no_gradients(ctx);
        tl_copy(ctx, *parameter->value,
                tl_from_floats(ctx, values, TS_CPU, (tl_shape){parameter->shape, parameter->rank}));
        tl_scope_close(ctx, scope);
    }
}
