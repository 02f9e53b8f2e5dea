/* The edge index, and the operator around the fused kernels. */
#include "kernels/attention.h"

#include "base/ops.h"
#include "kernels/cpu.h"

/* start[n] becomes the number of edges whose end is below n. Returns the largest degree. */
static int64_t count_edges(const int32_t *end, size_t n_edges, size_t n_nodes, int32_t *start)
{
    int64_t most = 0;
    for (size_t e = 0; e < n_edges; e++)
        start[end[e] + 1]++;
    for (size_t n = 0; n < n_nodes; n++) {
        most = TL_MAX(most, start[n + 1]);
        start[n + 1] += start[n];
    }
    return most;
}

static tl_tensor index_tensor(tl_ctx *ctx, const int32_t *values, size_t count, ts_device device)
{
    tl_scope scope = tl_scope_open(ctx);
    int64_t *wide = TL_NEW(ctx, int64_t, count);
    for (size_t i = 0; i < count; i++)
        wide[i] = values[i];
    return tl_scope_return(ctx, scope, tl_from_integers(ctx, wide, device, (int64_t)count));
}

tl_adjacency *tl_adjacency_new(tl_ctx *ctx, const int32_t *source, const int32_t *target, size_t n_edges,
                               size_t n_sources, size_t n_targets, ts_device device)
{
    tl_adjacency *edges = TL_NEW(ctx, tl_adjacency, 1);
    *edges = (tl_adjacency){.n_sources = (int64_t)n_sources,
                            .n_targets = (int64_t)n_targets,
                            .n_edges = (int64_t)n_edges,
                            .source = source,
                            .target = target};
    edges->target_start = TL_NEW(ctx, int32_t, n_targets + 1);
    edges->source_start = TL_NEW(ctx, int32_t, n_sources + 1);
    edges->by_source = TL_NEW(ctx, int32_t, n_edges);
    edges->source_index = index_tensor(ctx, source, n_edges, device);
    edges->target_index = index_tensor(ctx, target, n_edges, device);
    int64_t most_in = count_edges(target, n_edges, n_targets, edges->target_start);
    int64_t most_out = count_edges(source, n_edges, n_sources, edges->source_start);
    edges->max_degree = TL_MAX(most_in, most_out);

    tl_scope scope = tl_scope_open(ctx);
    int32_t *placed = TL_NEW(ctx, int32_t, n_sources);
    for (size_t e = 0; e < n_edges; e++)
        edges->by_source[edges->source_start[source[e]] + placed[source[e]]++] = (int32_t)e;
    tl_scope_close(ctx, scope);
    return edges;
}

enum { TARGETS, SOURCES, FEATURES, EDGE_ROWS, ALPHA };
/* Nodes below which another thread is not worth waking. */
enum { GRAIN = 64 };

typedef struct {
    const tl_cpu_kernels *kernels;
    const tl_adjacency *edges;
    int heads;
} fused_options;

/* Where k starts: in its own tensor, or after q and self. */
static float *keys(tl_ctx *ctx, const tl_tensor *tensors, int64_t channels)
{
    if (tl_defined(tensors[SOURCES]))
        return tl_floats(ctx, tensors[SOURCES]);
    float *targets = tl_floats(ctx, tensors[TARGETS]);
    return targets ? targets + 2 * channels : NULL;
}

static tl_attention_job describe(tl_ctx *ctx, const fused_options *options, const tl_tensor *in)
{
    const tl_adjacency *edges = options->edges;
    bool apart = tl_defined(in[SOURCES]);
    tl_attention_job job = {.edges = edges, .heads = options->heads};
    job.samples = tl_size(ctx, in[TARGETS], 0) / edges->n_targets;
    job.channels = tl_size(ctx, in[EDGE_ROWS], 1);
    job.width = job.channels / job.heads;
    job.n_features = tl_size(ctx, in[FEATURES], 1);
    job.padded_heads = tl_round_up(job.heads, TL_LANES);
    job.target_stride = job.source_stride = (apart ? 2 : 4) * job.channels;
    job.targets = tl_floats(ctx, in[TARGETS]);
    job.sources = keys(ctx, in, job.channels);
    job.features = tl_floats(ctx, in[FEATURES]);
    job.edge_rows = tl_floats(ctx, in[EDGE_ROWS]);
    tl_check(ctx,
             job.width * job.heads == job.channels &&
                 tl_info(ctx, in[TARGETS]).count == job.samples * edges->n_targets * job.target_stride &&
                 tl_info(ctx, in[apart ? SOURCES : TARGETS]).count ==
                     job.samples * edges->n_sources * job.source_stride &&
                 tl_size(ctx, in[FEATURES], 0) == edges->n_edges &&
                 tl_size(ctx, in[EDGE_ROWS], 0) == job.n_features + 1,
             "the shapes of the inputs do not fit the graph");
    return job;
}

static tl_tensor forward(tl_ctx *ctx, const void *payload, const tl_tensor *in, tl_tensor *saved)
{
    const fused_options *options = payload;
    tl_attention_job job = describe(ctx, options, in);
    for (int i = 0; i < ALPHA; i++)
        saved[i] = in[i];
    saved[ALPHA] =
        tl_empty(ctx, TS_FLOAT32, TS_CPU, TL_SHAPE(job.samples, job.edges->n_edges, job.padded_heads));
    tl_tensor out =
        tl_empty(ctx, TS_FLOAT32, TS_CPU, TL_SHAPE(job.samples * job.edges->n_targets, job.channels));
    job.alpha = tl_floats(ctx, saved[ALPHA]);
    job.out = tl_floats(ctx, out);
    tl_parallel_for(ctx, job.edges->n_targets, GRAIN, options->kernels->attention_forward, &job);
    return out;
}

static void backward(tl_ctx *ctx, const void *payload, const tl_tensor *saved, tl_tensor gradient,
                     const bool *wanted, tl_tensor *out)
{
    const fused_options *options = payload;
    tl_attention_job job = describe(ctx, options, saved);
    job.alpha = tl_floats(ctx, saved[ALPHA]);
    job.out = tl_floats(ctx, TL_OP("contiguous", TL_T(gradient)));
    job.d_logit = tl_floats(ctx, TL_OP("empty_like", TL_T(saved[ALPHA])));
    for (int i = TARGETS; i <= SOURCES; i++)
        if (tl_defined(saved[i]))
            out[i] = TL_OP("empty_like", TL_T(saved[i]));
    job.d_targets = tl_floats(ctx, out[TARGETS]);
    job.d_sources = keys(ctx, out, job.channels);
    if (wanted[FEATURES]) {
        out[FEATURES] = TL_OP("zeros_like", TL_T(saved[FEATURES]));
        job.d_features = tl_floats(ctx, out[FEATURES]);
    }
    /* Each block sums on its own, and the blocks depend on the graph alone, so threads change nothing. */
    job.blocks = TL_MIN(job.edges->n_targets / GRAIN + 1, 128);
    tl_tensor partial = tl_zeros(ctx, TS_CPU, TL_SHAPE(job.blocks, job.n_features + 1, job.channels));
    job.d_edge_rows = tl_floats(ctx, partial);
    tl_parallel_for(ctx, job.blocks, 1, options->kernels->attention_targets_backward, &job);
    tl_parallel_for(ctx, job.edges->n_sources, GRAIN, options->kernels->attention_sources_backward, &job);
    out[EDGE_ROWS] = tl_sum(ctx, partial, 0);
}

static tl_tensor as_floats(tl_ctx *ctx, tl_tensor x)
{
    return tl_defined(x) ? TL_OP("contiguous", TL_T(tl_cast(ctx, x, TS_FLOAT32))) : x;
}

tl_tensor tl_attention_fused(tl_ctx *ctx, const tl_cpu_kernels *kernels, tl_attention_args args)
{
    static const tl_fused_op op = {"attention", forward, backward};
    tl_scope scope = tl_scope_open(ctx);
    fused_options options = {kernels, args.edges, args.heads};
    tl_tensor bias = tl_reshape(ctx, args.edge_layer.bias, TL_SHAPE(1, -1));
    tl_tensor edge_rows = TL_CAT(0, tl_transpose(ctx, args.edge_layer.weight), bias);
    tl_tensor inputs[TS_MAX_TENSORS] = {args.targets, args.sources, args.features, edge_rows};
    for (int i = 0; i < ALPHA; i++)
        inputs[i] = as_floats(ctx, inputs[i]);
    return tl_scope_return(ctx, scope, tl_apply(ctx, &op, &options, sizeof options, inputs));
}

tl_tensor tl_attention(tl_ctx *ctx, tl_attention_args args)
{
    if (tl_info(ctx, args.targets).device == TS_CPU)
        return tl_attention_fused(ctx, *tl_cpu_sets(), args);
    return tl_attention_plain(ctx, args);
}
