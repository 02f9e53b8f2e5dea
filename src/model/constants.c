/* What kernels read of the graph and the variables. Declared in model.h. */
#include "model/truncation.h"

#include <string.h>

/* Sines and cosines of latitude and longitude. bf16 cannot tell places 20 km apart, so each is followed by
 * what rounding takes from it. */
static tl_matrix node_features(tl_ctx *ctx, const tl_shard *shard, tl_set set, const tl_nodes *nodes,
                               ts_dtype products)
{
    size_t count = (size_t)shard->sizes[set];
    const float *radians = tl_shard_select(ctx, shard, set, nodes->radians, 2);
    float *features = TL_NEW(ctx, float, count * 2 * TL_NODE_FEATURES);
    for (size_t i = 0; i < count * TL_NODE_FEATURES; i++) {
        size_t node = i / TL_NODE_FEATURES, which = i % TL_NODE_FEATURES;
        float angle = radians[2 * node + which % 2], exact = which < 2 ? sinf(angle) : cosf(angle);
        float *to = features + node * 2 * TL_NODE_FEATURES + which;
        to[0] = products == TS_BFLOAT16 ? rintf(exact * 128) / 128 : exact;
        to[TL_NODE_FEATURES] = exact - to[0];
    }
    return tl_float_matrix(features, (int64_t)count, (int64_t)2 * TL_NODE_FEATURES);
}

static tl_order order_of(tl_ctx *ctx, const tl_variable *run, int count)
{
    int32_t *place = TL_NEW(ctx, int32_t, (size_t)count),
            *variable = TL_NEW(ctx, int32_t, (size_t)count);
    const int64_t *places = tl_weight_order(ctx, run, count, 1);
    for (int32_t i = 0; i < count; i++)
        variable[place[i] = (int32_t)places[i]] = i;
    return (tl_order){place, variable};
}

void tl_model_prepare(tl_ctx *ctx, tl_model *model, tl_shard shard, tl_members members, ts_dtype products,
                      int64_t tile_rows)
{
    model->shard = shard;
    model->members = members;
    if (model->config->truncation > 0)
        tl_truncation_prepare(ctx, model);
    memcpy((void *)model->index, (const void *)shard.index, sizeof shard.index);
    const tl_graph *graph = model->graph;
    const tl_variables *variables = &model->config->variables;
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        const tl_edges *edges = &shard.edges[stage];
        tl_links links = {edges->source,
                          edges->target,
                          (int64_t)edges->count,
                          shard.halos[stage].rows,
                          stage == TL_DECODER ? tl_own_points(&shard) : shard.sizes[TL_MESH],
                          stage == TL_ENCODER};
        model->tilings[stage] = tl_tiling_new(ctx, links, tile_rows);
        model->fixed[stage] = tl_float_matrix(edges->features, links.n_edges, TL_EDGE_FEATURES);
    }
    model->fixed[TL_POINTS] = node_features(ctx, &shard, TL_POINTS, &graph->points, products);
    model->fixed[TL_MESH] = node_features(ctx, &shard, TL_MESH, &graph->mesh, products);
    model->point_weights =
        tl_float_matrix(tl_shard_select(ctx, &shard, TL_POINTS, graph->weights, 1), tl_own_points(&shard), 1);
    const tl_variable *outputs = variables->items + variables->n_forcings;
    model->inputs = order_of(ctx, variables->items, variables->n_inputs);
    model->outputs = order_of(ctx, outputs, variables->n_outputs);
    float *weights = TL_NEW(ctx, float, (size_t)variables->n_outputs);
    for (int i = 0; i < variables->n_outputs; i++)
        weights[i] = (float)(outputs[i].loss_weight / variables->n_outputs);
    model->output_weights = tl_float_matrix(weights, 1, variables->n_outputs);
    model->bounds = TL_NEW(ctx, tl_bound, (size_t)model->config->n_bounds);
    for (int b = 0; b < model->config->n_bounds; b++)
        model->bounds[b] = model->config->bounds[b];
}

int64_t tl_constant_bytes(const tl_model *model)
{
    int64_t bytes = 4 * model->point_weights.rows + tl_truncation_bytes(model);
    for (tl_set set = 0; set < TL_SETS; set++)
        bytes +=
            4 * model->fixed[set].rows * (model->fixed[set].columns + (model->shard.index[set] != NULL)) +
            (set < TL_STAGES ? tl_tiling_bytes(&model->tilings[set]) : 0);
    return bytes;
}

static void upload(tl_ctx *ctx, tl_placement on, tl_matrix *m)
{
    m->data = tl_upload(ctx, on, m->data, 4 * m->rows * m->columns);
}

static void upload_order(tl_ctx *ctx, tl_placement on, tl_order *order, int64_t count)
{
    order->place = tl_upload(ctx, on, order->place, 4 * count);
    order->variable = tl_upload(ctx, on, order->variable, 4 * count);
}

void tl_model_upload(tl_ctx *ctx, tl_model *model, tl_placement on)
{
    for (tl_set set = 0; set < TL_SETS; set++)
        upload(ctx, on, &model->fixed[set]);
    for (tl_set set = 0; set < TL_SETS && model->shard.index[set]; set++)
        model->index[set] = tl_upload(ctx, on, model->shard.index[set], 4 * model->shard.sizes[set]);
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        tl_halo *halo = &model->shard.halos[stage];
        halo->sent = tl_upload(ctx, on, halo->sent, 4 * halo->n_sent);
        tl_tiling_upload(ctx, &model->tilings[stage], on);
    }
    tl_truncation_upload(ctx, model, on);
    upload(ctx, on, &model->point_weights);
    upload(ctx, on, &model->output_weights);
    upload_order(ctx, on, &model->inputs, model->config->variables.n_inputs);
    upload_order(ctx, on, &model->outputs, model->config->variables.n_outputs);
    for (tl_bound *bound = model->bounds; bound < model->bounds + model->config->n_bounds; bound++)
        bound->columns = tl_upload(ctx, on, bound->columns, (int64_t)4 * bound->count);
}
