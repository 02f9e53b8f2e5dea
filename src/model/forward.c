/* One step of the model. Activations are [sample * node, channel]; the residual stream is always float32. */
#include "model/model.h"

#include "base/ops.h"
#include "kernels/window.h"

#define DENSE(x, ...) tl_dense(ctx, x, (tl_dense_args){.products = model->placement.products, __VA_ARGS__})

/* Several layers with one input, as one. */
static tl_layer stack(tl_ctx *ctx, tl_layer a, tl_layer b, tl_layer c, tl_layer d)
{
    return (tl_layer){TL_CAT(0, a.weight, b.weight, c.weight, d.weight),
                      TL_CAT(0, a.bias, b.bias, c.bias, d.bias)};
}

static tl_tensor features_of(tl_ctx *ctx, const tl_model *model, tl_set set)
{
    return TL_CAT(1, model->fixed[set], model->learned[set]);
}

/* Normalises each head in part `part` of [row, parts * C], if the block has that norm. */
static tl_tensor norm_heads(tl_ctx *ctx, const tl_model *model, tl_tensor packed, int part, tl_layer norm)
{
    if (!tl_defined(norm.weight))
        return packed;
    tl_scope scope = tl_scope_open(ctx);
    ts_info info = tl_info(ctx, packed);
    int64_t channels = model->spec->channels, width = tl_size(ctx, norm.weight, 0),
            end = (part + 1) * channels;
    tl_tensor x = tl_cast(ctx, tl_narrow(ctx, packed, 1, part * channels, channels), TS_FLOAT32);
    x = TL_OP("layer_norm", TL_T(tl_reshape(ctx, x, TL_SHAPE(-1, width))), TL_INTS(width), TL_T(norm.weight));
    x = tl_cast(ctx, tl_reshape(ctx, x, TL_SHAPE(-1, channels)), (ts_dtype)info.dtype);
    return tl_scope_return(ctx, scope,
                           TL_CAT(1, tl_narrow(ctx, packed, 1, 0, part * channels), x,
                                  tl_narrow(ctx, packed, 1, end, info.shape[1] - end)));
}

/* `sources` is undefined in the processor. */
static tl_tensor attend(tl_ctx *ctx, const tl_model *model, const tl_block *block, tl_set stage,
                        tl_tensor edge_features, tl_tensor sources, tl_tensor targets)
{
    const tl_spec *spec = model->spec;
    tl_layer none = {0}, key = tl_defined(sources) ? none : block->key,
             value = tl_defined(sources) ? none : block->value;
    tl_tensor own = DENSE(targets, .norm = block->target_norm,
                          .linear = stack(ctx, block->query, block->self, key, value));
    own = norm_heads(ctx, model, own, 0, block->query_norm);
    if (stage == TL_PROCESSOR && spec->transformer)
        return tl_window_attention(
            ctx, norm_heads(ctx, model, own, 1, block->key_norm),
            (tl_window){(int64_t)model->graph->mesh.count, spec->heads[stage], spec->window});
    if (tl_defined(sources)) {
        sources = DENSE(sources, .norm = block->source_norm,
                        .linear = stack(ctx, block->key, block->value, none, none));
        sources = norm_heads(ctx, model, sources, 0, block->key_norm);
    } else {
        own = norm_heads(ctx, model, own, 2, block->key_norm);
    }
    return tl_attention(ctx, (tl_attention_args){model->edges[stage], spec->heads[stage], own, sources,
                                                 edge_features, block->edge});
}

static tl_tensor run_block(tl_ctx *ctx, const tl_model *model, const tl_block *block, tl_set stage,
                           tl_tensor edge_features, tl_tensor sources, tl_tensor targets)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor x = DENSE(attend(ctx, model, block, stage, edge_features, sources, targets),
                        .linear = block->projection, .residual = targets);
    x = tl_scope_return(ctx, scope, x);
    tl_tensor hidden = DENSE(x, .norm = block->mlp_norm, .linear = block->expand);
    return tl_scope_return(ctx, scope, DENSE(hidden, .gelu = true, .linear = block->contract, .residual = x));
}

/* The layer's last columns, on the nodes' own features. This is the same for all samples, and is kept in
 * float32, since bf16 cannot tell places 20 km apart. */
static tl_tensor embed_nodes(tl_ctx *ctx, const tl_model *model, tl_layer layer, tl_set set, int64_t samples)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor features = features_of(ctx, model, set);
    int64_t width = tl_size(ctx, features, 1);
    layer.weight = tl_narrow(ctx, layer.weight, 1, -width, width);
    tl_tensor x = tl_dense(ctx, features, (tl_dense_args){.linear = layer, .products = TS_FLOAT32});
    return tl_scope_return(ctx, scope, samples > 1 ? TL_OP("repeat", TL_T(x), TL_INTS(samples, 1)) : x);
}

static tl_tensor embed_points(tl_ctx *ctx, const tl_model *model, tl_layer layer, tl_tensor history,
                              int64_t samples)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor weight = tl_gather(ctx, layer.weight, 1, model->input_columns);
    return tl_scope_return(ctx, scope,
                           DENSE(history, .linear = {.weight = weight},
                                 .residual = embed_nodes(ctx, model, layer, TL_POINTS, samples)));
}

static tl_tensor encode(tl_ctx *ctx, const tl_model *model, tl_tensor history, int64_t samples)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor points = embed_points(ctx, model, model->embed_sources, history, samples);
    tl_tensor mesh = embed_nodes(ctx, model, model->embed_mesh, TL_MESH, samples);
    return tl_scope_return(ctx, scope,
                           run_block(ctx, model, &model->encoder, TL_ENCODER,
                                     features_of(ctx, model, TL_ENCODER), points, mesh));
}

static tl_tensor process(tl_ctx *ctx, const tl_model *model, tl_tensor encoded)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor features = features_of(ctx, model, TL_PROCESSOR), x = encoded;
    tl_scope layers = tl_scope_open(ctx);
    for (int layer = 0; layer < model->spec->layers; layer++)
        x = tl_scope_return(
            ctx, layers,
            run_block(ctx, model, &model->processor[layer], TL_PROCESSOR, features, (tl_tensor){0}, x));
    return tl_scope_return(ctx, scope, model->spec->latent_skip ? tl_add(ctx, x, encoded) : x);
}

/* The latest prognostic values, which the model changes, beside zeros for the diagnostics. */
static tl_tensor persistence(tl_ctx *ctx, const tl_variables *variables, tl_tensor history)
{
    int n_prognostics = variables->n_inputs - variables->n_forcings;
    return TL_OP("constant_pad_nd", TL_T(tl_narrow(ctx, history, 1, -n_prognostics, n_prognostics)),
                 TL_INTS(0, variables->n_outputs - n_prognostics));
}

static tl_tensor decode(tl_ctx *ctx, const tl_model *model, tl_tensor mesh, tl_tensor history,
                        int64_t samples)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor x = embed_points(ctx, model, model->embed_targets, history, samples);
    x = run_block(ctx, model, &model->decoder, TL_DECODER, features_of(ctx, model, TL_DECODER), mesh, x);
    tl_layer output = {tl_gather(ctx, model->output.weight, 0, model->output_rows),
                       tl_gather(ctx, model->output.bias, 0, model->output_rows)};
    return tl_scope_return(ctx, scope,
                           DENSE(x, .norm = model->output_norm, .linear = output,
                                 .residual = persistence(ctx, &model->spec->variables, history)));
}

static tl_tensor apply_bound(tl_ctx *ctx, const tl_bound *bound, tl_tensor columns, tl_tensor y)
{
    tl_tensor unbounded = tl_gather(ctx, y, 1, columns);
    tl_tensor x = TL_OP("hardtanh", TL_T(unbounded), TL_R(bound->low), TL_R(bound->high));
    if (bound->leaky)
        x = TL_OP("lerp.Scalar", TL_T(x), TL_T(unbounded), TL_R(0.01));
    if (bound->total >= 0)
        x = tl_mul(ctx, x, tl_narrow(ctx, y, 1, bound->total, 1));
    return TL_OP("index_copy", TL_T(y), TL_I(1), TL_T(columns), TL_T(x));
}

tl_tensor tl_model_step(tl_ctx *ctx, const tl_model *model, tl_tensor history)
{
    tl_scope scope = tl_scope_open(ctx);
    int64_t samples = tl_size(ctx, history, 0) / (int64_t)model->graph->points.count;
    tl_tensor mesh = process(ctx, model, encode(ctx, model, history, samples));
    tl_tensor y = tl_scope_return(ctx, scope, decode(ctx, model, mesh, history, samples));
    for (int b = 0; b < model->spec->n_bounds; b++)
        y = tl_scope_return(ctx, scope, apply_bound(ctx, &model->spec->bounds[b], model->bounded[b], y));
    return y;
}
