#include "model/constants.h"

#include "model/matrices.h"

/* [node, 2 x feature]: the sines and cosines of latitude and longitude. bf16 cannot tell places 20 km apart,
 * so each feature comes as two terms: one that bf16 holds exactly, and the rest. */
static tl_matrix node_features(tl_ctx *ctx, const tl_shard *shard, tl_set set, const tl_nodes *nodes,
                               ts_dtype products)
{
    size_t count = (size_t)shard->sizes[set];
    const float *radians = tl_shard_select(ctx, shard, set, nodes->radians, 2);
    float *features = TL_NEW(ctx, float, count * 2 * TL_NODE_FEATURES);
    for (size_t node = 0; node < count; node++) {
        float latitude = radians[2 * node], longitude = radians[2 * node + 1];
        const float exact[TL_NODE_FEATURES] = {sinf(latitude), sinf(longitude), cosf(latitude),
                                               cosf(longitude)};
        float *rounded = features + node * 2 * TL_NODE_FEATURES, *rest = rounded + TL_NODE_FEATURES;
        for (int i = 0; i < TL_NODE_FEATURES; i++) {
            rounded[i] = products == TS_BFLOAT16 ? rintf(exact[i] * 128) / 128 : exact[i];
            rest[i] = exact[i] - rounded[i];
        }
    }
    return tl_float_matrix(features, (int64_t)count, (int64_t)2 * TL_NODE_FEATURES);
}

static tl_order order_of(tl_ctx *ctx, const tl_variable *run, int count)
{
    int32_t *place = TL_NEW(ctx, int32_t, (size_t)count),
            *variable = TL_NEW(ctx, int32_t, (size_t)count);
    const int64_t *places = tl_weight_order(ctx, run, count, 1);
    for (int32_t i = 0; i < count; i++) {
        place[i] = (int32_t)places[i];
        variable[place[i]] = i;
    }
    return (tl_order){place, variable};
}

enum { GNN_EDGES_PER_ROW = 3 };

static void prepare_edges(tl_ctx *ctx, tl_model *model, int64_t tile_rows)
{
    const tl_shard *shard = &model->shard;
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        const tl_edges *edges = &shard->edges[stage];
        tl_links links = {.source = edges->source,
                          .target = edges->target,
                          .n_edges = (int64_t)edges->count,
                          .n_sources = shard->halos[stage].rows,
                          .n_targets = shard->sizes[TL_MESH],
                          .gathered = stage == TL_ENCODER};
        if (stage == TL_DECODER) {
            links.n_targets = tl_boundary_rows_decoded(model->graph, shard);
            links.n_edges = (int64_t)tl_edges_first(edges, (int32_t)links.n_targets);
        }
        /* A GNN has a row of channels for each edge. */
        if (model->config->blocks[stage].kind->is_gnn)
            links.tile_edges = GNN_EDGES_PER_ROW * tile_rows;
        model->tilings[stage] = tl_tiling_new(ctx, links, tile_rows);
        model->fixed[stage] = tl_float_matrix(edges->features, (int64_t)edges->count, (int64_t)edges->width);
    }
}

void tl_constants_prepare(tl_ctx *ctx, tl_model *model, tl_shard shard, ts_dtype products, int64_t tile_rows)
{
    const tl_model_config *config = model->config;
    model->shard = shard;
    for (tl_set set = 0; set < TL_SETS; set++)
        model->index[set] = shard.index[set];

    prepare_edges(ctx, model, tile_rows);
    model->boundary = tl_boundary_rows_new(ctx, model->graph, &shard);
    model->fixed[TL_POINTS] = node_features(ctx, &shard, TL_POINTS, &model->graph->points, products);
    model->fixed[TL_MESH] = node_features(ctx, &shard, TL_MESH, &model->graph->mesh, products);
    tl_matrices_prepare(ctx, model);

    const tl_variables *variables = &config->variables;
    model->inputs = order_of(ctx, variables->items, variables->n_inputs);
    model->outputs = order_of(ctx, variables->items + variables->n_forcings, variables->n_outputs);
    model->bounds = TL_NEW(ctx, tl_bound, (size_t)config->n_bounds);
    for (int b = 0; b < config->n_bounds; b++)
        model->bounds[b] = config->bounds[b];
    tl_loss_prepare(ctx, &model->loss, variables, &config->loss.targets, model->graph, &model->shard);
}

int64_t tl_constants_bytes(const tl_model *model)
{
    int64_t bytes = 8 * model->boundary.count + tl_loss_bytes(model->loss) + tl_matrices_bytes(model);
    for (tl_set set = 0; set < TL_SETS; set++) {
        int64_t index_columns = model->shard.index[set] ? 1 : 0;
        bytes += 4 * model->fixed[set].rows * (model->fixed[set].columns + index_columns);
    }
    for (tl_set stage = 0; stage < TL_STAGES; stage++)
        bytes += tl_tiling_bytes(&model->tilings[stage]);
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

void tl_constants_upload(tl_ctx *ctx, tl_model *model, tl_placement on)
{
    for (tl_set set = 0; set < TL_SETS; set++) {
        upload(ctx, on, &model->fixed[set]);
        if (model->shard.index[set])
            model->index[set] = tl_upload(ctx, on, model->shard.index[set], 4 * model->shard.sizes[set]);
    }
    for (tl_set stage = 0; stage < TL_STAGES; stage++) {
        tl_halo *halo = &model->shard.halos[stage];
        halo->sent = tl_upload(ctx, on, halo->sent, 4 * halo->n_sent);
        tl_tiling_upload(ctx, &model->tilings[stage], on);
    }
    tl_matrices_upload(ctx, model, on);

    tl_loss_upload(ctx, &model->loss, on);
    tl_boundary_rows_upload(ctx, &model->boundary, on);
    upload_order(ctx, on, &model->inputs, model->config->variables.n_inputs);
    upload_order(ctx, on, &model->outputs, model->config->variables.n_outputs);
    for (tl_bound *bound = model->bounds; bound < model->bounds + model->config->n_bounds; bound++)
        bound->columns = tl_upload(ctx, on, bound->columns, (int64_t)4 * bound->count);
}
