/* Graph attention on a GPU, by the algebra of simd/attention.c. A group of threads takes one head of one
 * node, TL_LANES channels to a thread. Logits, weights and sums are float32, whatever the type of the inputs.
 */
#include "kernels/threads/thread.h"

/* With a constant bound, `most`, these loops are unrolled and their arrays are registers. 0 is no bound. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FEATURES(f)                                                                                          \
    UNROLLED                                                                                                 \
    for (int f = 0; f < (most > 0 ? most : (int)job->n_features); f++)                                       \
        if (f < job->n_features)
// NOLINTEND(bugprone-macro-parentheses)
#define IN_TWO_SIZES(name)                                                                                   \
    DEVICE void name(const tl_attention_job *job, thread t)                                                  \
    {                                                                                                        \
        if (job->n_features <= 11)                                                                           \
            name##_up_to(job, t, 11);                                                                        \
        else                                                                                                 \
            name##_up_to(job, t, 0);                                                                         \
    }                                                                                                        \
    KERNEL(name, tl_attention_job)

/* A thread's channels of one head of a node. */
typedef struct {
    int64_t node, head, column, end;
} share;

DEVICE share share_of(const tl_attention_job *job, thread t)
{
    int64_t head = t.item % job->heads;
    share s = {t.item / job->heads, head, head * job->width + (int64_t)t.lane * TL_LANES,
               (head + 1) * job->width};
    return s;
}

DEVICE run load_share(tl_matrix m, int64_t row, share s)
{
    return load_until(m, row, s.column, s.end);
}

DEVICE float feature(const tl_attention_job *job, int64_t edge, int f)
{
    return f < job->fixed.columns ? *float_at(job->fixed, edge, f)
                                  : *float_at(job->learned, edge, f - job->fixed.columns);
}

DEVICE int64_t scalar_at(const tl_attention_job *job, int64_t edge, int64_t head)
{
    return (edge - job->tile.first_edge) * job->padded_heads + head;
}

/* x . (rows[source] + W f), given the thread's part of W^T x. */
DEVICE float dot_edge(const tl_attention_job *job, thread t, share s, run x, tl_matrix rows, int64_t edge,
                      const float *per_feature, int most)
{
    float sum = dot(x, load_share(rows, job->tile.source[edge], s));
    FEATURES (f)
        sum += per_feature[f] * feature(job, edge, f);
    return group_sum(t, sum);
}

DEVICE void attention_forward_up_to(const tl_attention_job *job, thread t, int most)
{
    share s = share_of(job, t);
    int64_t first = job->tile.target_start[s.node], end = job->tile.target_start[s.node + 1];
    float per_feature[TL_GPU_EDGE_FEATURES];
    float top = -INFINITY, weights = 0, scale = 1 / sqrtf((float)job->width);
    run q = load_share(job->q, s.node, s), sum = zeros();
    FEATURES (f)
        per_feature[f] = dot(q, load_share(job->edge_rows, f, s));
    for (int64_t e = first; e < end; e++) {
        float logit = dot_edge(job, t, s, q, job->k, e, per_feature, most);
        top = fmaxf(top, logit);
        if (t.lane == 0)
            job->alpha[scalar_at(job, e, s.head)] = logit;
    }
    group_sync(t);
    FEATURES (f)
        per_feature[f] = 0;
    for (int64_t e = first; e < end; e++) {
        float weight = decay((job->alpha[scalar_at(job, e, s.head)] - top) * scale);
        weights += weight;
        sum = plus(sum, weight, load_share(job->v, job->tile.source[e], s));
        FEATURES (f)
            per_feature[f] += weight * feature(job, e, f);
    }
    group_sync(t);
    if (first == end)
        return;
    for (int64_t e = first + t.lane; e < end; e += t.size) {
        float *alpha = &job->alpha[scalar_at(job, e, s.head)];
        *alpha = decay((*alpha - top) * scale) / weights;
    }
    FEATURES (f)
        sum = plus(sum, per_feature[f], load_share(job->edge_rows, f, s));
    run out = plus(load_share(job->out, s.node, s), 1, load_share(job->edge_rows, job->n_features, s));
    store_until(job->out, s.node, s.column, s.end, plus(out, 1 / weights, sum));
}
IN_TWO_SIZES(attention_forward)

DEVICE float *summary_of(const tl_attention_job *job, int64_t node, int64_t head, int part)
{
    return job->summary + ((node * job->heads + head) * TL_SUMMARY_PARTS + part) * (job->n_features + 1);
}

/* Enters W^T x in the summary, for the learned features. */
DEVICE void summarise(const tl_attention_job *job, thread t, share s, run x, int part)
{
    for (int64_t f = job->fixed.columns; job->d_learned.columns > 0 && f < job->n_features; f++) {
        float sum = group_sum(t, dot(x, load_share(job->edge_rows, f, s)));
        if (t.lane == 0)
            summary_of(job, s.node, s.head, part)[f] = sum;
    }
}

/* Leaves the gradient of each weight in d_logit, and returns their weighted mean. */
DEVICE float differentiate_weights(const tl_attention_job *job, thread t, share s, run gradient, int most)
{
    int64_t first = job->tile.target_start[s.node], end = job->tile.target_start[s.node + 1];
    float per_feature[TL_GPU_EDGE_FEATURES], mean[TL_GPU_EDGE_FEATURES], expected = 0;
    FEATURES (f) {
        per_feature[f] = dot(gradient, load_share(job->edge_rows, f, s));
        mean[f] = 0;
    }
    for (int64_t e = first; e < end; e++) {
        float d_alpha = dot_edge(job, t, s, gradient, job->v, e, per_feature, most),
              alpha = job->alpha[scalar_at(job, e, s.head)];
        expected += alpha * d_alpha;
        FEATURES (f)
            mean[f] += alpha * feature(job, e, f);
        if (t.lane == 0)
            job->d_logit[scalar_at(job, e, s.head)] = d_alpha;
    }
    if (t.lane == 0) {
        float *summary = summary_of(job, s.node, s.head, TL_MEAN_FEATURE);
        FEATURES (f)
            summary[f] = mean[f];
        summary[job->n_features] = first < end ? 1.0F : 0.0F;
    }
    return expected;
}

DEVICE float logit_gradient(const tl_attention_job *job, int64_t at, float expected)
{
    return job->alpha[at] * (job->d_logit[at] - expected) * (1 / sqrtf((float)job->width));
}

DEVICE void attention_targets_up_to(const tl_attention_job *job, thread t, int most)
{
    share s = share_of(job, t);
    int64_t first = job->tile.target_start[s.node], end = job->tile.target_start[s.node + 1];
    run gradient = load_share(job->out, s.node, s), dq = zeros();
    float per_feature[TL_GPU_EDGE_FEATURES], expected = differentiate_weights(job, t, s, gradient, most);
    group_sync(t);
    FEATURES (f)
        per_feature[f] = 0;
    for (int64_t e = first; e < end; e++) {
        float d_logit = logit_gradient(job, scalar_at(job, e, s.head), expected);
        dq = plus(dq, d_logit, load_share(job->k, job->tile.source[e], s));
        FEATURES (f)
            per_feature[f] += d_logit * feature(job, e, f);
    }
    group_sync(t);
    for (int64_t e = first + t.lane; e < end; e += t.size)
        job->d_logit[scalar_at(job, e, s.head)] = logit_gradient(job, scalar_at(job, e, s.head), expected);
    float *summary = summary_of(job, s.node, s.head, TL_LOGIT_FEATURE);
    FEATURES (f) {
        dq = plus(dq, per_feature[f], load_share(job->edge_rows, f, s));
        if (t.lane == 0)
            summary[f] = per_feature[f];
    }
    store_until(job->dq, s.node, s.column, s.end, dq);
    summarise(job, t, s, gradient, TL_OF_GRADIENT);
    summarise(job, t, s, load_share(job->q, s.node, s), TL_OF_QUERY);
}
IN_TWO_SIZES(attention_targets)

DEVICE void attention_sources(const tl_attention_job *job, thread t)
{
    const tl_tile *tile = &job->tile;
    share s = share_of(job, t);
    int64_t row = tile->gathered ? s.node : tile->sources[s.node];
    run dk = tile->gathered ? zeros() : load_share(job->dk, row, s),
        dv = tile->gathered ? zeros() : load_share(job->dv, row, s);
    for (int64_t i = tile->source_start[s.node]; i < tile->source_start[s.node + 1]; i++) {
        int64_t e = tile->by_source[i], target = tile->target[e] - tile->first,
                at = scalar_at(job, e, s.head);
        dk = plus(dk, job->d_logit[at], load_share(job->q, target, s));
        dv = plus(dv, job->alpha[at], load_share(job->out, target, s));
    }
    store_until(job->dk, row, s.column, s.end, dk);
    store_until(job->dv, row, s.column, s.end, dv);
}
KERNEL(attention_sources, tl_attention_job)

/* An item is a learned feature of an edge. */
DEVICE void attention_features(const tl_attention_job *job, thread t)
{
    int64_t e = job->tile.first_edge + t.item / job->learned.columns, column = t.item % job->learned.columns;
    int64_t node = job->tile.target[e] - job->tile.first, f = job->fixed.columns + column;
    float sum = 0;
    for (int64_t head = 0; head < job->heads; head++)
        sum += job->alpha[scalar_at(job, e, head)] * summary_of(job, node, head, TL_OF_GRADIENT)[f] +
               job->d_logit[scalar_at(job, e, head)] * summary_of(job, node, head, TL_OF_QUERY)[f];
    *float_at(job->d_learned, e, column) += sum;
}
KERNEL(attention_features, tl_attention_job)

/* An item is a channel of a block. */
DEVICE void attention_edge_rows_up_to(const tl_attention_job *job, thread t, int most)
{
    int64_t channels = job->q.columns, block = t.item / channels, c = t.item % channels,
            head = c / job->width;
    int64_t count = job->tile.count, blocks = job->d_edge_rows.rows;
    float sums[TL_GPU_EDGE_FEATURES], bias = 0;
    FEATURES (f)
        sums[f] = 0;
    for (int64_t node = block * count / blocks, end = (block + 1) * count / blocks; node < end; node++) {
        const float *mean = summary_of(job, node, head, TL_MEAN_FEATURE),
                    *logit = summary_of(job, node, head, TL_LOGIT_FEATURE);
        float gradient = element(job->out, node, c), q = element(job->q, node, c);
        FEATURES (f)
            sums[f] += gradient * mean[f] + q * logit[f];
        bias += gradient * mean[job->n_features];
    }
    FEATURES (f)
        *float_at(job->d_edge_rows, block, f * channels + c) = sums[f];
    *float_at(job->d_edge_rows, block, job->n_features * channels + c) = bias;
}
IN_TWO_SIZES(attention_edge_rows)
