/* Graph attention on a GPU, by the algebra of cpu/attention.c. A group of threads takes one head of one
 * node, TL_ATTENTION_LANES channels to a thread. Logits, weights and sums are float32, whatever the type of
 * the inputs.
 *
 * Each kernel is compiled once for each tl_attention_form. With the form a constant, its loops are unrolled,
 * its arrays are registers, and all but the general form load without a test of type or alignment.
 * kernels/attention.c has the counts of their instructions, which must follow any change here. */
#include "kernels/common/thread.h"

/* The features that a thread holds in registers. The general form takes further ones one at a time. */
enum { HELD = TL_USUAL_FIXED + TL_USUAL_LEARNED, PAIR = TL_ATTENTION_LANES / TL_LANES };

// NOLINTBEGIN(bugprone-macro-parentheses)
#define BOTH(r)                                                                                              \
    UNROLLED                                                                                                 \
    for (int r = 0; r < PAIR; r++)
#define HELD_FEATURES(f, s)                                                                                  \
    UNROLLED                                                                                                 \
    for (int f = 0; f < HELD; f++)                                                                           \
        if (f < s.n_features)
#define FURTHER_FEATURES(f, s) for (int f = HELD; f < s.n_features; f++)
/* The threads of a group take turns at the edges of its target. */
#define OWN_EDGES(e, s)                                                                                      \
    NOT_UNROLLED                                                                                             \
    for (int32_t e = s.first_edge + s.t.lane; e < s.end_edge; e += s.t.size)
// NOLINTEND(bugprone-macro-parentheses)

#ifdef __CUDACC__
/* Outside the general form, a warp has a single node and so stays together. A constant mask spares each
 * exchange the test of that. */
#define IN_FORM(name, suffix, form)                                                                          \
    DEVICE void name##_##suffix(const tl_attention_job *job, thread t)                                       \
    {                                                                                                        \
        t.mask = form == TL_GENERAL_FORM ? t.mask : 0xffffffffU;                                             \
        name##_in(job, t, form);                                                                             \
    }                                                                                                        \
    GRID(name##_##suffix, tl_attention_job)
#define IN_EACH_FORM(name)                                                                                   \
    IN_FORM(name, general, TL_GENERAL_FORM)                                                                  \
    IN_FORM(name, fixed, TL_FIXED_FORM)                                                                      \
    IN_FORM(name, learned, TL_LEARNED_FORM)                                                                  \
    extern "C" void TL_VARIANT(tl_##name)(void *job, int64_t begin, int64_t end)                             \
    {                                                                                                        \
        tl_attention_form form = ((tl_attention_job *)job)->form;                                            \
        (form == TL_FIXED_FORM     ? launch_##name##_fixed                                                   \
         : form == TL_LEARNED_FORM ? launch_##name##_learned                                                 \
                                   : launch_##name##_general)(job, begin, end);                              \
    }
#else
#define IN_EACH_FORM(name)                                                                                   \
    DEVICE void name(const tl_attention_job *job, thread t)                                                  \
    {                                                                                                        \
        name##_in(job, t, job->form);                                                                        \
    }                                                                                                        \
    KERNEL(name, tl_attention_job)
#endif

typedef struct {
    run at[PAIR];
} channels;

/* A number for each held feature, and room for the bias. */
typedef struct {
    float at[HELD + 1];
} features;

/* A thread's channels of one head of a node. */
typedef struct {
    thread t;
    tl_attention_form form;
    int n_features;
    int32_t node, head;
    int32_t column[PAIR], end;    /* where each run starts, and where the head ends */
    int32_t first_edge, end_edge; /* of a target */
} share;

DEVICE int count_features(const tl_attention_job *job, tl_attention_form form)
{
    if (form == TL_GENERAL_FORM)
        return (int)job->n_features;
    return form == TL_FIXED_FORM ? TL_USUAL_FIXED : HELD;
}

DEVICE share share_of(const tl_attention_job *job, thread t, tl_attention_form form)
{
    int64_t node = t.item / job->heads;
    int32_t head = (int32_t)(t.item - node * job->heads), first = head * (int32_t)job->width;
    share s = {.t = t,
               .form = form,
               .n_features = count_features(job, form),
               .node = (int32_t)node,
               .head = head,
               .column = {0, 0},
               .end = first + (int32_t)job->width,
               .first_edge = 0,
               .end_edge = 0};
    BOTH (r)
        s.column[r] = first + (r * t.size + t.lane) * TL_LANES;
    return s;
}

DEVICE share share_of_target(const tl_attention_job *job, thread t, tl_attention_form form)
{
    share s = share_of(job, t, form);
    s.first_edge = job->tile.target_start[s.node];
    s.end_edge = job->tile.target_start[s.node + 1];
    return s;
}

/* The sum over a head. Heads of 64 channels, the most common, go without a loop. */
DEVICE float head_sum(share s, float value)
{
    if (s.t.size != 4)
        return group_sum(s.t, value);
    value += exchange(s.t.mask, value, 2);
    return value + exchange(s.t.mask, value, 1);
}

/* Two instructions, since runs are counted in 32 bits. kernels/attention.c sees to it that they suffice. */
DEVICE char *packet_at(tl_matrix m, ts_dtype type, int32_t row, int32_t column)
{
    uint32_t index = (uint32_t)row * ((uint32_t)m.stride / TL_LANES) + (uint32_t)column / TL_LANES;
    return (char *)m.data +
           (uint64_t)index * (type == TS_BFLOAT16 ? sizeof(bf16_packet) : sizeof(float_packet));
}

/* `type` is the matrix's in all but the general form. There, a run beyond the head repeats the head's last
 * one, which spares a test for each edge: it is multiplied by zero, or never stored. */
DEVICE channels load_share(share s, tl_matrix m, ts_dtype type, int32_t row)
{
    channels x;
    BOTH (r) {
        int32_t column = s.column[r] < s.end ? s.column[r] : s.end - TL_LANES;
        x.at[r] = s.form == TL_GENERAL_FORM ? load_until(m, row, s.column[r], s.end)
                                            : load_packet(packet_at(m, type, row, column), type);
    }
    return x;
}

/* The target's own row, as a factor of inner products: zero beyond the head. */
DEVICE channels load_factor(share s, tl_matrix m)
{
    channels x;
    BOTH (r)
        x.at[r] = s.form == TL_GENERAL_FORM ? load_until(m, s.node, s.column[r], s.end)
                  : s.column[r] < s.end
                      ? load_packet(packet_at(m, TS_BFLOAT16, s.node, s.column[r]), TS_BFLOAT16)
                      : zeros();
    return x;
}

DEVICE void store_share(share s, tl_matrix m, ts_dtype type, int32_t row, channels x)
{
    BOTH (r) {
        if (s.form == TL_GENERAL_FORM)
            store_until(m, row, s.column[r], s.end, x.at[r]);
        else if (s.column[r] < s.end)
            store_packet(packet_at(m, type, row, s.column[r]), type, x.at[r]);
    }
}

DEVICE channels no_channels(void)
{
    channels x = {{zeros(), zeros()}};
    return x;
}

/* a + factor b */
DEVICE channels add_channels(channels a, float factor, channels b)
{
    BOTH (r)
        a.at[r] = plus(a.at[r], factor, b.at[r]);
    return a;
}

DEVICE channels scale_channels(channels a, float factor)
{
    BOTH (r)
        EACH (i)
            a.at[r].at[i] *= factor;
    return a;
}

/* sum + a . b, of this thread's channels. */
DEVICE float add_inner(float sum, channels a, channels b)
{
    BOTH (r)
        EACH (i)
            sum += a.at[r].at[i] * b.at[r].at[i];
    return sum;
}

DEVICE float feature(const tl_attention_job *job, int32_t edge, int f)
{
    return f < job->fixed.columns ? *float_at(job->fixed, edge, f)
                                  : *float_at(job->learned, edge, f - job->fixed.columns);
}

/* Of `alpha` or `d_logit`. */
DEVICE float *scalar_at(const tl_attention_job *job, float *scalars, int32_t edge, int32_t head)
{
    return scalars + head +
           (uint64_t)(uint32_t)(edge - (int32_t)job->tile.first_edge) * (uint32_t)job->padded_heads;
}

/* A walk along the edges of a target. The source is read an edge ahead, so that each edge waits for memory
 * once and not twice. */
typedef struct {
    int32_t edge, source;
    const int32_t *next_source;
    const float *fixed, *learned;
    float *alpha, *d_logit;
} walk;

DEVICE walk begin_walk(const tl_attention_job *job, share s, bool backward)
{
    int32_t e = s.first_edge;
    walk w = {e,
              e < s.end_edge ? job->tile.source[e] : 0,
              job->tile.source + e + 1,
              (const float *)job->fixed.data + (int64_t)e * TL_USUAL_FIXED,
              s.form == TL_LEARNED_FORM ? (const float *)job->learned.data + (int64_t)e * TL_USUAL_LEARNED
                                        : NULL,
              scalar_at(job, job->alpha, e, s.head),
              backward ? scalar_at(job, job->d_logit, e, s.head) : NULL};
    return w;
}

DEVICE walk step(const tl_attention_job *job, share s, walk w, bool backward)
{
    if (++w.edge < s.end_edge)
        w.source = *w.next_source;
    w.next_source++;
    w.fixed += TL_USUAL_FIXED;
    w.learned = s.form == TL_LEARNED_FORM ? w.learned + TL_USUAL_LEARNED : NULL;
    w.alpha += job->padded_heads;
    w.d_logit = backward ? w.d_logit + job->padded_heads : NULL;
    return w;
}

DEVICE features load_features(const tl_attention_job *job, share s, walk w)
{
    features x = {{0}};
    run learned = s.form == TL_LEARNED_FORM ? load_packet(w.learned, TS_FLOAT32) : zeros();
    HELD_FEATURES (f, s)
        x.at[f] = s.form == TL_GENERAL_FORM ? feature(job, w.edge, f)
                  : f < TL_USUAL_FIXED      ? w.fixed[f]
                                            : learned.at[(f + TL_LANES - TL_USUAL_FIXED) % TL_LANES];
    return x;
}

DEVICE features add_features(share s, features a, float factor, features b)
{
    HELD_FEATURES (f, s)
        a.at[f] += factor * b.at[f];
    return a;
}

/* Row f of W transposed; or b, after the last. */
DEVICE channels edge_row(const tl_attention_job *job, share s, int f)
{
    return load_share(s, job->edge_rows, TS_FLOAT32, f);
}

/* This thread's part of W^T x, for the held features. The further ones' share of x . W f is left in the
 * edges' scalars, where inner_of_edge finds it. */
DEVICE features project(const tl_attention_job *job, share s, channels x, float *scalars)
{
    FURTHER_FEATURES (f, s) {
        float factor = head_sum(s, add_inner(0, x, edge_row(job, s, f)));
        OWN_EDGES (e, s) {
            float *scalar = scalar_at(job, scalars, e, s.head);
            *scalar = (f > HELD ? *scalar : 0) + factor * feature(job, e, f);
        }
    }
    if (s.n_features > HELD)
        group_sync(s.t);
    features projected = {{0}};
    HELD_FEATURES (f, s)
        projected.at[f] = add_inner(0, x, edge_row(job, s, f));
    return projected;
}

/* x . (row + W f) over the whole head, which also replaces the edge's scalar. */
DEVICE float inner_of_edge(share s, channels x, channels row, features projected, features of_edge,
                           float *scalar)
{
    float sum = add_inner(s.n_features > HELD && s.t.lane == 0 ? *scalar : 0, x, row);
    HELD_FEATURES (f, s)
        sum += projected.at[f] * of_edge.at[f];
    sum = head_sum(s, sum);
    if (s.t.lane == 0)
        *scalar = sum;
    return sum;
}

/* A further feature, summed over the target's edges with the scalars as weights. */
DEVICE float weighted_feature(const tl_attention_job *job, share s, float *scalars, int f)
{
    float sum = 0;
    OWN_EDGES (e, s)
        sum += *scalar_at(job, scalars, e, s.head) * feature(job, e, f);
    return head_sum(s, sum);
}

/* The softmax takes one pass. Weights are relative to a logit `top`, which moves only when another exceeds it
 * by so much, since each move rescales all the sums. */
#define HEADROOM 8.0F

DEVICE void attention_forward_in(const tl_attention_job *job, thread t, tl_attention_form form)
{
    share s = share_of_target(job, t, form);
    if (s.first_edge == s.end_edge)
        return;
    channels q = load_factor(s, job->q), sum = no_channels();
    features projected = project(job, s, q, job->alpha), mean = {{0}};
    float top = 0, weights = 0;

    NOT_UNROLLED
    for (walk w = begin_walk(job, s, false), next; w.edge < s.end_edge; w = next) {
        channels k = load_share(s, job->k, TS_BFLOAT16, w.source),
                 v = load_share(s, job->v, TS_BFLOAT16, w.source);
        features of_edge = load_features(job, s, w);
        next = step(job, s, w, false);
        float logit = inner_of_edge(s, q, k, projected, of_edge, w.alpha);
        top = w.edge == s.first_edge ? logit : top;
        if ((logit - top) * job->scale > HEADROOM) {
            float fade = decay((top - logit) * job->scale);
            weights *= fade;
            sum = scale_channels(sum, fade);
            HELD_FEATURES (f, s)
                mean.at[f] *= fade;
            top = logit;
        }
        float weight = decay((logit - top) * job->scale);
        weights += weight;
        sum = add_channels(sum, weight, v);
        mean = add_features(s, mean, weight, of_edge);
    }

    /* The logits become weights, which backward reads. */
    group_sync(t);
    float share_of_one = reciprocal(weights);
    OWN_EDGES (e, s) {
        float *alpha = scalar_at(job, job->alpha, e, s.head);
        *alpha = decay((*alpha - top) * job->scale) * share_of_one;
    }

    HELD_FEATURES (f, s)
        sum = add_channels(sum, mean.at[f], edge_row(job, s, f));
    channels out =
        add_channels(load_share(s, job->out, TS_BFLOAT16, s.node), 1, edge_row(job, s, s.n_features));
    FURTHER_FEATURES (f, s)
        out = add_channels(out, weighted_feature(job, s, job->alpha, f), edge_row(job, s, f));
    store_share(s, job->out, TS_BFLOAT16, s.node, add_channels(out, share_of_one, sum));
}
IN_EACH_FORM(attention_forward)

DEVICE float *summary_of(const tl_attention_job *job, int n_features, int64_t node, int32_t head, int part)
{
    return job->summary + ((node * job->heads + head) * TL_SUMMARY_PARTS + part) * (n_features + 1);
}

/* A target's summary has what the two kernels after attention_targets need of it. One thread of a group
 * writes. */
DEVICE void summarise(const tl_attention_job *job, share s, int part, int f, float value)
{
    if (s.t.lane == 0)
        summary_of(job, s.n_features, s.node, s.head, part)[f] = value;
}

/* The held features from `first` on. */
DEVICE void summarise_held(const tl_attention_job *job, share s, int part, int first, features x)
{
    if (s.t.lane != 0)
        return;
    float *summary = summary_of(job, s.n_features, s.node, s.head, part);
    HELD_FEATURES (f, s)
        if (f >= first)
            summary[f] = x.at[f];
}

/* Writes W^T x to the summary, for the learned features, given this thread's part for the held ones. */
DEVICE void summarise_projection(const tl_attention_job *job, share s, int part, channels x,
                                 features projected)
{
    int first = s.form == TL_GENERAL_FORM ? (int)job->fixed.columns : TL_USUAL_FIXED;
    NOT_UNROLLED
    for (int distance = s.t.size / 2; distance > 0; distance /= 2) {
        HELD_FEATURES (f, s)
            if (f >= first)
                projected.at[f] += exchange(s.t.mask, projected.at[f], distance);
    }
    summarise_held(job, s, part, first, projected);
    FURTHER_FEATURES (f, s)
        summarise(job, s, part, f, head_sum(s, add_inner(0, x, edge_row(job, s, f))));
}

/* Leaves the gradient of each logit in d_logit, where the whole group can read it. */
DEVICE void differentiate_logits(const tl_attention_job *job, share s)
{
    channels gradient = load_factor(s, job->out);
    features projected = project(job, s, gradient, job->d_logit), mean = {{0}};
    float expected = 0;
    NOT_UNROLLED
    for (walk w = begin_walk(job, s, true), next; w.edge < s.end_edge; w = next) {
        channels v = load_share(s, job->v, TS_BFLOAT16, w.source);
        features of_edge = load_features(job, s, w);
        float alpha = *w.alpha;
        next = step(job, s, w, true);
        expected += alpha * inner_of_edge(s, gradient, v, projected, of_edge, w.d_logit);
        mean = add_features(s, mean, alpha, of_edge);
    }

    group_sync(s.t);
    OWN_EDGES (e, s) {
        float *d = scalar_at(job, job->d_logit, e, s.head);
        *d = *scalar_at(job, job->alpha, e, s.head) * (*d - expected) * job->scale;
    }
    group_sync(s.t);
    summarise_held(job, s, TL_MEAN_FEATURE, 0, mean);
    FURTHER_FEATURES (f, s)
        summarise(job, s, TL_MEAN_FEATURE, f, weighted_feature(job, s, job->alpha, f));
    summarise(job, s, TL_MEAN_FEATURE, s.n_features, s.first_edge < s.end_edge ? 1.0F : 0.0F);
    if (s.form != TL_FIXED_FORM && job->d_learned.columns > 0)
        summarise_projection(job, s, TL_OF_GRADIENT, gradient, projected);
}

DEVICE void attention_targets_in(const tl_attention_job *job, thread t, tl_attention_form form)
{
    share s = share_of_target(job, t, form);
    differentiate_logits(job, s);

    channels dq = no_channels();
    features sums = {{0}};
    NOT_UNROLLED
    for (walk w = begin_walk(job, s, true); w.edge < s.end_edge; w = step(job, s, w, true)) {
        dq = add_channels(dq, *w.d_logit, load_share(s, job->k, TS_BFLOAT16, w.source));
        sums = add_features(s, sums, *w.d_logit, load_features(job, s, w));
    }

    /* Each row of W is loaded once, for dq and for W^T q. */
    channels q = load_factor(s, job->q);
    features projected = {{0}};
    HELD_FEATURES (f, s) {
        channels row = edge_row(job, s, f);
        dq = add_channels(dq, sums.at[f], row);
        projected.at[f] = add_inner(0, q, row);
    }
    summarise_held(job, s, TL_LOGIT_FEATURE, 0, sums);
    FURTHER_FEATURES (f, s) {
        float sum = weighted_feature(job, s, job->d_logit, f);
        dq = add_channels(dq, sum, edge_row(job, s, f));
        summarise(job, s, TL_LOGIT_FEATURE, f, sum);
    }
    summarise(job, s, TL_LOGIT_FEATURE, s.n_features, 0); /* the softmax cancels the bias */
    store_share(s, job->dq, job->dq.type, s.node, dq);
    if (s.form != TL_FIXED_FORM && job->d_learned.columns > 0)
        summarise_projection(job, s, TL_OF_QUERY, q, projected);
}
IN_EACH_FORM(attention_targets)

DEVICE void attention_sources_in(const tl_attention_job *job, thread t, tl_attention_form form)
{
    const tl_tile *tile = &job->tile;
    share s = share_of(job, t, form);
    int32_t row = tile->gathered ? s.node : tile->sources[s.node], end = tile->source_start[s.node + 1];
    channels dk = no_channels(), dv = no_channels();
    if (!tile->gathered) {
        dk = load_share(s, job->dk, TS_FLOAT32, row);
        dv = load_share(s, job->dv, TS_FLOAT32, row);
    }
    NOT_UNROLLED
    for (int32_t i = tile->source_start[s.node]; i < end; i++) {
        int32_t e = tile->by_source[i], target = tile->target[e] - (int32_t)tile->first;
        dk = add_channels(dk, *scalar_at(job, job->d_logit, e, s.head),
                          load_share(s, job->q, TS_BFLOAT16, target));
        dv = add_channels(dv, *scalar_at(job, job->alpha, e, s.head),
                          load_share(s, job->out, TS_BFLOAT16, target));
    }
    store_share(s, job->dk, job->dk.type, row, dk);
    store_share(s, job->dv, job->dk.type, row, dv);
}
IN_EACH_FORM(attention_sources)

/* An item is a learned feature of an edge. */
DEVICE void attention_features(const tl_attention_job *job, thread t)
{
    int64_t index = t.item / job->learned.columns, column = t.item - index * job->learned.columns;
    int32_t e = (int32_t)(job->tile.first_edge + index);
    int n_features = (int)job->n_features, slots = n_features + 1;
    const float *alpha = scalar_at(job, job->alpha, e, 0), *d_logit = scalar_at(job, job->d_logit, e, 0),
                *summary = summary_of(job, n_features, job->tile.target[e] - job->tile.first, 0, 0) +
                           job->fixed.columns + column;
    const float *of_gradient = summary + (int64_t)TL_OF_GRADIENT * slots,
                *of_query = summary + (int64_t)TL_OF_QUERY * slots;
    float sum = 0;
    for (int head = 0, at = 0; head < (int)job->heads; head++, at += TL_SUMMARY_PARTS * slots)
        sum += alpha[head] * of_gradient[at] + d_logit[head] * of_query[at];
    *float_at(job->d_learned, e, column) += sum;
}
KERNEL(attention_features, tl_attention_job)

/* Up to HELD + 1 of the `count` entries of a summary. */
DEVICE features load_summary(const float *summary, int count, tl_attention_form form)
{
    features x = {{0}};
    const float_quad *quads = (const float_quad *)(form == TL_GENERAL_FORM ? NULL : summary);
    UNROLLED
    for (int f = 0; f <= HELD; f += 4) {
        float_quad quad = {{0}};
        if (form != TL_GENERAL_FORM && f < count)
            quad = quads[f / 4];
        UNROLLED
        for (int i = 0; i < 4; i++)
            x.at[f + i] = form == TL_GENERAL_FORM && f + i < count ? summary[f + i] : quad.at[i];
    }
    return x;
}

DEVICE run load_of_head(tl_matrix m, int32_t node, int32_t column, int32_t end, tl_attention_form form)
{
    return form == TL_GENERAL_FORM ? load_until(m, node, column, end)
                                   : load_packet(packet_at(m, TS_BFLOAT16, node, column), TS_BFLOAT16);
}

/* An item is a run of a head's channels, in a block of targets. */
DEVICE void attention_edge_rows_in(const tl_attention_job *job, thread t, tl_attention_form form)
{
    int64_t runs = (job->width + TL_LANES - 1) / TL_LANES, block = t.item / runs / job->heads,
            count = job->tile.count, blocks = job->d_edge_rows.rows;
    int32_t head = (int32_t)(t.item / runs % job->heads), end = (head + 1) * (int32_t)job->width,
            column = (int32_t)(head * job->width + t.item % runs * TL_LANES),
            first_node = (int32_t)(block * count / blocks),
            end_node = (int32_t)((block + 1) * count / blocks);
    int n_features = count_features(job, form), slots = n_features + 1;
    tl_matrix d_rows = {float_at(job->d_edge_rows, block, 0), slots, job->q.columns, job->q.columns,
                        TS_FLOAT32};
    for (int first = 0; first < slots; first += HELD + 1) {
        run sums[HELD + 1];
        UNROLLED
        for (int f = 0; f <= HELD; f++)
            sums[f] = zeros();
        NOT_UNROLLED
        for (int32_t node = first_node; node < end_node; node++) {
            run gradient = load_of_head(job->out, node, column, end, form),
                q = load_of_head(job->q, node, column, end, form);
            const float *summary = summary_of(job, n_features, node, head, 0) + first;
            features mean = load_summary(summary + (int64_t)TL_MEAN_FEATURE * slots, slots - first, form),
                     logit = load_summary(summary + (int64_t)TL_LOGIT_FEATURE * slots, slots - first, form);
            UNROLLED
            for (int f = 0; f <= HELD; f++)
                if (first + f < slots)
                    sums[f] = plus(plus(sums[f], mean.at[f], gradient), logit.at[f], q);
        }
        UNROLLED
        for (int f = 0; f <= HELD; f++) {
            if (first + f < slots && form == TL_GENERAL_FORM)
                store_until(d_rows, first + f, column, end, sums[f]);
            else if (first + f < slots)
                store_packet(packet_at(d_rows, TS_FLOAT32, f, column), TS_FLOAT32, sums[f]);
        }
    }
}
IN_EACH_FORM(attention_edge_rows)
