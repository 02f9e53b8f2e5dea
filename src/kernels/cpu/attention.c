/* Fused graph attention.
 *
 * The edge term is linear in the features f, so
 *     q . e = (W^T q) . f + q . b    and    sum(alpha e) = W sum(alpha f) + b.
 * An edge's features therefore act as a few more channels of its key and its value, and W is applied once for
 * each target, in small products over a batch of them. The term q . b is the same for all edges of a target,
 * and drops out of the softmax.
 *
 * Heads are taken eight at a time, one to a lane, so that the softmax is vector code too. */
#ifndef __AVX512F__
#define LANES TL_LANES
#endif
#include "kernels/cpu/heads.h"

#include <math.h>
#include <stdlib.h>

/* The sanitizers check the same accesses without a copy of every function for each shape, and those copies
 * would take them minutes to compile. */
#ifdef __SANITIZE_ADDRESS__
#undef TL_INLINE
#define TL_INLINE static inline
#endif

enum { BATCH = 8 };
/* The features and the 1 that multiplies b usually fit so many floats. */
enum { USUAL_FEATURES = 16 };
/* Rows are fetched about so many channels of a head before they are needed, and an edge's own numbers so many
 * edges before. */
enum { FETCH_AHEAD = 192, EDGES_AHEAD = 128 };

/* A copy of the job, which cannot alias the outputs, and a thread's lists. */
typedef struct {
    tl_attention_job job;
    int64_t stride;     /* the features and one more, in whole vectors */
    float *weight;      /* [channel, stride]: W */
    float *features;    /* [edge of the batch, stride] */
    float *d_features;  /* the same for their gradients */
    float *of_query;    /* [target of the batch, HEADS, stride]: W^T q, then a weighted sum of features */
    float *of_gradient; /* the same for the gradient of the result */
    float *scalars;     /* [edge of a target, LANES] */
    void *memory;
} work;

static int64_t stride_of(const tl_attention_job *job)
{
    return tl_round_up(job->n_features + 1, USUAL_FEATURES);
}

static void transpose_layer(const work *w)
{
    tl_matrix rows = tl_rows(w->job.edge_rows, 0, w->job.n_features);
    for (int64_t f = 0; f < rows.rows; f += LANES) {
        float square[LANES * LANES] = {0};
        for (int64_t c = 0; c < rows.columns; c += LANES) {
            for (int64_t i = 0; i < TL_MIN(LANES, rows.rows - f); i++)
                store(square + i * LANES, load_first(row_of(rows, f + i) + c, rows.columns - c));
            transpose_square(w->weight + c * w->stride + f, w->stride, square, LANES);
        }
    }
}

static work work_new(const tl_attention_job *job)
{
    int64_t stride = stride_of(job), channels = tl_round_up(job->q.columns, LANES),
            degree = job->tile.max_degree,
            of_edges = (TL_MIN(BATCH * degree, job->tile.n_edges) + 1) * stride,
            of_batch = stride * BATCH * HEADS, learning = tl_has(job->d_learned) ? of_edges : 0;
    size_t size = (size_t)(channels * stride + of_edges + learning + 2 * of_batch + (degree + 1) * LANES);
    work w = {*job, stride, .memory = tl_calloc(size, sizeof(float))};
    size_t to_aligned = -(uintptr_t)w.memory % sizeof(vec);
    w.weight = (float *)((char *)w.memory + to_aligned);
    w.features = w.weight + channels * stride;
    w.d_features = w.features + of_edges;
    w.of_query = w.d_features + learning;
    w.of_gradient = w.of_query + of_batch;
    w.scalars = w.of_gradient + of_batch;
    transpose_layer(&w);
    return w;
}

/* Consecutive targets of the tile, and their edges. */
typedef struct {
    int64_t first, count;
    int64_t first_edge, degree;
    const float *features;
} targets;

TL_INLINE targets batch_at(const work *w, int64_t first, int64_t end)
{
    const int32_t *start = w->job.tile.target_start;
    int64_t count = TL_MIN(BATCH, end - first);
    return (targets){first, count, start[first], start[first + count] - start[first], w->features};
}

TL_INLINE targets one_of(const work *w, targets batch, int64_t t)
{
    const int32_t *start = w->job.tile.target_start + batch.first + t;
    return (targets){batch.first + t, 1, start[0], start[1] - start[0],
                     batch.features + (start[0] - batch.first_edge) * w->stride};
}

/* Copies the fixed and the learned features side by side. What a store writes beyond them is zero. */
TL_INLINE void join_features(const work *w, targets batch)
{
    tl_matrix fixed = w->job.fixed, learned = w->job.learned;
    float *to = w->features;
    for (int64_t e = batch.first_edge; e < batch.first_edge + batch.degree; e++, to += w->stride) {
        for (int64_t f = 0; f < fixed.columns; f += LANES)
            store(to + f, load_first(row_of(fixed, e) + f, fixed.columns - f));
        for (int64_t f = 0; f < learned.columns; f += LANES)
            store(to + fixed.columns + f, load_first(row_of(learned, e) + f, learned.columns - f));
    }
}

/* A short batch repeats its last row. */
TL_INLINE void list_rows(head_group g, targets batch, tl_matrix m, float *rows[BATCH])
{
#pragma GCC unroll 8
    for (int64_t t = 0; t < BATCH; t++)
        rows[t] = heads_in(g, m, batch.first + TL_MIN(t, batch.count - 1));
}

/* to[target, head] = W^T x. */
TL_INLINE void to_features(const work *w, head_group g, targets batch, tl_matrix x, float *to)
{
    float *rows[BATCH];
    list_rows(g, batch, x, rows);
    for (int64_t h = 0; h < g.count; h++) {
        for (int64_t f = 0; f < w->stride; f += LANES) {
            vec sums[BATCH] = {0};
#pragma GCC unroll 2
            for (int64_t c = h * g.width; c < (h + 1) * g.width; c++) {
                vec weights = load(w->weight + (g.first * g.width + c) * w->stride + f);
#pragma GCC unroll 8
                for (int64_t t = 0; t < BATCH; t++)
                    sums[t] += splat(rows[t][c]) * weights;
            }
#pragma GCC unroll 8
            for (int64_t t = 0; t < BATCH; t++)
                store(to + (t * HEADS + h) * w->stride + f, sums[t]);
        }
    }
}

/* x += [W, b] from[target, head]. */
TL_INLINE void add_from_features(const work *w, head_group g, targets batch, const float *from, tl_matrix x)
{
    float *rows[BATCH];
    list_rows(g, batch, x, rows);
    for (int64_t h = 0; h < g.count; h++) {
        for (int64_t d = 0; d < g.width; d += LANES) {
            vec sums[BATCH];
#pragma GCC unroll 8
            for (int64_t t = 0; t < BATCH; t++)
                sums[t] = load_head(g, rows[t], h, d);
            for (int64_t f = 0; f <= w->job.n_features; f++) {
                vec weights = load_head(g, heads_in(g, w->job.edge_rows, f), h, d);
#pragma GCC unroll 8
                for (int64_t t = 0; t < BATCH; t++)
                    sums[t] += splat(from[(t * HEADS + h) * w->stride + f]) * weights;
            }
#pragma GCC unroll 8
            for (int64_t t = 0; t < BATCH; t++)
                if (t < batch.count)
                    store_head(g, rows[t], h, d, sums[t]);
        }
    }
}

/* d_rows[feature] += the sum over the batch of by[target, head, feature] x. */
TL_INLINE void add_layer_gradient(const work *w, head_group g, targets batch, const float *by, tl_matrix x,
                                  tl_matrix d_rows)
{
    float *rows[BATCH];
    list_rows(g, batch, x, rows);
    for (int64_t h = 0; h < g.count; h++) {
        for (int64_t d = 0; d < g.width; d += LANES) {
            vec of_target[BATCH];
#pragma GCC unroll 8
            for (int64_t t = 0; t < BATCH; t++)
                of_target[t] = t < batch.count ? load_head(g, rows[t], h, d) : splat(0);
            for (int64_t f = 0; f < d_rows.rows; f++) {
                vec sums[2] = {load_head(g, heads_in(g, d_rows, f), h, d)};
#pragma GCC unroll 8
                for (int64_t t = 0; t < BATCH; t++)
                    sums[t % 2] += splat(by[(t * HEADS + h) * w->stride + f]) * of_target[t];
                store_head(g, heads_in(g, d_rows, f), h, d, sums[0] + sums[1]);
            }
        }
    }
}

/* An edge's place in alpha or d_logit. */
TL_INLINE float *scalars_of(const tl_attention_job *job, head_group g, float *all, int64_t edge)
{
    return all + (edge - job->tile.first_edge) * job->padded_heads + g.first;
}

/* The keys and values of a later edge, and what the edges of a later batch have for themselves. */
TL_INLINE void fetch_after_edge(const work *w, head_group g, int64_t edge)
{
    const tl_attention_job *job = &w->job;
    int64_t last = job->tile.first_edge + job->tile.n_edges - 1,
            source = job->tile.source[TL_MIN(edge + FETCH_AHEAD / g.width + 1, last)];
    fetch_heads(g, job->k, source);
    fetch_heads(g, job->v, source);

    edge = TL_MIN(edge + EDGES_AHEAD, last);
    __builtin_prefetch(job->tile.source + edge);
    __builtin_prefetch(scalars_of(job, g, job->alpha, edge));
    if (job->d_logit)
        __builtin_prefetch(scalars_of(job, g, job->d_logit, edge));
    if (tl_has(job->fixed))
        __builtin_prefetch(row_of(job->fixed, edge));
    if (tl_has(job->learned))
        __builtin_prefetch(row_of(job->learned, edge));
    if (tl_has(job->d_learned))
        __builtin_prefetch(row_of(job->d_learned, edge));
}

/* scalars[edge] = x . (the source's row) + of_x . features. */
TL_INLINE void dot_edges(const work *w, head_group g, targets one, const float *x, const float *of_x,
                         tl_matrix of_sources)
{
    const tl_tile *tile = &w->job.tile;
    for (int64_t e = 0; e < one.degree; e++) {
        fetch_after_edge(w, g, one.first_edge + e);
        const float *row = heads_in(g, of_sources, tile->source[one.first_edge + e]);
        vec sums[HEADS] = {0};
        for (int64_t f = 0; f < w->stride; f += LANES)
            EACH_HEAD (h, g)
                sums[h] += load(of_x + h * w->stride + f) * load(one.features + e * w->stride + f);
        for (int64_t d = 0; d < g.width; d += LANES)
            EACH_HEAD (h, g)
                sums[h] += load_head(g, x, h, d) * load_head(g, row, h, d);
        store(w->scalars + e * LANES, sum_each(sums));
    }
}

/* x = or += the sum over edges of by[edge, head] (the source's row). */
TL_INLINE void sum_sources(const work *w, head_group g, targets one, const float *by, tl_matrix of_sources,
                           float *x, bool add)
{
    for (int64_t d = 0; d < g.width; d += LANES) {
        vec sums[HEADS] = {0};
        EACH_HEAD (h, g)
            sums[h] = add ? load_head(g, x, h, d) : splat(0);
        for (int64_t e = 0; e < one.degree; e++) {
            const float *row = heads_in(g, of_sources, w->job.tile.source[one.first_edge + e]);
            EACH_HEAD (h, g)
                sums[h] += splat(by[e * w->job.padded_heads + h]) * load_head(g, row, h, d);
        }
        EACH_HEAD (h, g)
            store_head(g, x, h, d, sums[h]);
    }
}

/* to[head] = the sum over edges of by[edge, head] features; and then `total`, which is the sum of `by`. */
TL_INLINE void sum_features(const work *w, head_group g, targets one, const float *by, float total, float *to)
{
    for (int64_t f = 0; f < w->stride; f += LANES) {
        vec sums[HEADS] = {0};
        for (int64_t e = 0; e < one.degree; e++)
            EACH_HEAD (h, g)
                sums[h] += splat(by[e * w->job.padded_heads + h]) * load(one.features + e * w->stride + f);
        EACH_HEAD (h, g)
            store(to + h * w->stride + f, sums[h]);
    }
    EACH_HEAD (h, g)
        to[h * w->stride + w->job.n_features] = one.degree > 0 ? total : 0;
}

/* Of the logits in `scalars`. */
TL_INLINE void softmax(const work *w, int64_t degree, float *alpha)
{
    vec top = splat(-INFINITY), total = splat(0);
    for (int64_t e = 0; e < degree; e++)
        top = larger(top, load(w->scalars + e * LANES));
    for (int64_t e = 0; e < degree; e++) {
        vec weight = exp_negative((load(w->scalars + e * LANES) - top) * w->job.scale);
        store(w->scalars + e * LANES, weight);
        total += weight;
    }
    vec share = 1 / total;
    for (int64_t e = 0; e < degree; e++)
        store_per_head(alpha + e * w->job.padded_heads, load(w->scalars + e * LANES) * share);
}

/* From the gradients of the weights, in `scalars`, to those of the logits. */
TL_INLINE void through_softmax(const work *w, int64_t degree, const float *alpha, float *d_logit)
{
    int64_t stride = w->job.padded_heads;
    vec expected = splat(0);
    for (int64_t e = 0; e < degree; e++)
        expected += load_per_head(alpha + e * stride) * load(w->scalars + e * LANES);
    for (int64_t e = 0; e < degree; e++)
        store_per_head(d_logit + e * stride, load_per_head(alpha + e * stride) * w->job.scale *
                                                 (load(w->scalars + e * LANES) - expected));
}

TL_INLINE void fetch_next_batch(const work *w, head_group g, targets one)
{
    if (one.first + BATCH >= w->job.tile.count)
        return;
    fetch_heads(g, w->job.q, one.first + BATCH);
    fetch_heads(g, w->job.out, one.first + BATCH);
    if (tl_has(w->job.dq))
        fetch_heads(g, w->job.dq, one.first + BATCH);
}

TL_INLINE void forward_batch(const work *w, head_group g, targets batch)
{
    const tl_attention_job *job = &w->job;
    to_features(w, g, batch, job->q, w->of_query);
    for (int64_t t = 0; t < batch.count; t++) {
        targets one = one_of(w, batch, t);
        dot_edges(w, g, one, heads_in(g, job->q, one.first), w->of_query + t * HEADS * w->stride, job->k);
        softmax(w, one.degree, scalars_of(job, g, job->alpha, one.first_edge));
    }
    for (int64_t t = 0; t < batch.count; t++) {
        targets one = one_of(w, batch, t);
        const float *alpha = scalars_of(job, g, job->alpha, one.first_edge);
        fetch_next_batch(w, g, one);
        sum_sources(w, g, one, alpha, job->v, heads_in(g, job->out, one.first), true);
        sum_features(w, g, one, alpha, 1, w->of_query + t * HEADS * w->stride);
    }
    add_from_features(w, g, batch, w->of_query, job->out);
}

/* Adds this group's share to the gradients of the batch's features. */
TL_INLINE void add_feature_gradients(const work *w, head_group g, targets batch)
{
    const tl_attention_job *job = &w->job;
    to_features(w, g, batch, job->q, w->of_query);
    float *to = w->d_features;
    for (int64_t t = 0; t < batch.count; t++) {
        targets one = one_of(w, batch, t);
        for (int64_t e = one.first_edge; e < one.first_edge + one.degree; e++, to += w->stride) {
            const float *alpha = scalars_of(job, g, job->alpha, e),
                        *d_logit = scalars_of(job, g, job->d_logit, e);
            for (int64_t f = 0; f < w->stride; f += LANES) {
                vec through_values = g.first > 0 ? load(to + f) : splat(0), through_keys = splat(0);
                EACH_HEAD (h, g) {
                    through_values +=
                        splat(alpha[h]) * load(w->of_gradient + (t * HEADS + h) * w->stride + f);
                    through_keys += splat(d_logit[h]) * load(w->of_query + (t * HEADS + h) * w->stride + f);
                }
                store(to + f, through_values + through_keys);
            }
        }
    }
}

TL_INLINE void add_to_learned(const work *w, targets batch)
{
    tl_matrix d_learned = w->job.d_learned;
    const float *from = w->d_features + w->job.fixed.columns;
    for (int64_t e = batch.first_edge; e < batch.first_edge + batch.degree; e++, from += w->stride) {
        float *to = row_of(d_learned, e);
        int64_t f = 0;
        for (; f + HEADS <= d_learned.columns; f += HEADS)
            *(per_head *)(to + f) += *(const per_head *)(from + f);
        for (; f < d_learned.columns; f++)
            to[f] += from[f];
    }
}

/* The job's `out` is the gradient of the result. */
TL_INLINE void backward_batch(const work *w, head_group g, targets batch, tl_matrix d_rows)
{
    const tl_attention_job *job = &w->job;
    to_features(w, g, batch, job->out, w->of_gradient);
    for (int64_t t = 0; t < batch.count; t++) {
        targets one = one_of(w, batch, t);
        dot_edges(w, g, one, heads_in(g, job->out, one.first), w->of_gradient + t * HEADS * w->stride,
                  job->v);
        through_softmax(w, one.degree, scalars_of(job, g, job->alpha, one.first_edge),
                        scalars_of(job, g, job->d_logit, one.first_edge));
    }
    if (tl_has(job->d_learned))
        add_feature_gradients(w, g, batch);

    /* The gradients of q, and of W and b. */
    for (int64_t t = 0; t < batch.count; t++) {
        targets one = one_of(w, batch, t);
        const float *d_logit = scalars_of(job, g, job->d_logit, one.first_edge);
        fetch_next_batch(w, g, one);
        sum_sources(w, g, one, d_logit, job->k, heads_in(g, job->dq, one.first), false);
        sum_features(w, g, one, d_logit, 0, w->of_query + t * HEADS * w->stride);
        if (tl_has(d_rows))
            sum_features(w, g, one, scalars_of(job, g, job->alpha, one.first_edge), 1,
                         w->of_gradient + t * HEADS * w->stride);
    }
    add_from_features(w, g, batch, w->of_query, job->dq);
    if (tl_has(d_rows)) {
        add_layer_gradient(w, g, batch, w->of_gradient, job->out, d_rows);
        add_layer_gradient(w, g, batch, w->of_query, job->q, d_rows);
    }
}

/* `shape` has the width of a head, and the heads of a group if all groups are full. */
TL_INLINE head_group group_at(const tl_attention_job *job, head_group shape, int64_t first)
{
    shape.first = first;
    if (shape.count != HEADS)
        shape.count = TL_MIN(HEADS, job->heads - first);
    return shape;
}

TL_INLINE void run_targets(work w, head_group shape, bool backward, int64_t begin, int64_t end,
                           tl_matrix d_rows)
{
    if (shape.count == HEADS)
        w.stride = USUAL_FEATURES;
    for (int64_t first = begin; first < end; first += BATCH) {
        targets batch = batch_at(&w, first, end);
        join_features(&w, batch);
        for (int64_t head = 0; head < w.job.heads; head += HEADS) {
            if (backward)
                backward_batch(&w, group_at(&w.job, shape, head), batch, d_rows);
            else
                forward_batch(&w, group_at(&w.job, shape, head), batch);
        }
        if (backward && tl_has(w.job.d_learned))
            add_to_learned(&w, batch);
    }
}

/* Without wide vectors, such code is slow to compile. */
TL_INLINE bool is_usual(const tl_attention_job *job)
{
    return NATIVE_VECTORS && job->heads % HEADS == 0 && job->width % LANES == 0 &&
           stride_of(job) == USUAL_FEATURES;
}

/* The usual shapes get code of their own, and so do narrow heads, which then need no loop. */
enum { NARROW_HEAD = 16 };
#define BY_SHAPE(job, function, first, ...)                                                                  \
    do {                                                                                                     \
        if (!is_usual(job))                                                                                  \
            function(first, (head_group){.width = (job)->width}, __VA_ARGS__);                               \
        else if ((job)->width == NARROW_HEAD)                                                                \
            function(first, (head_group){0, HEADS, NARROW_HEAD, true}, __VA_ARGS__);                         \
        else                                                                                                 \
            function(first, (head_group){0, HEADS, (job)->width, true}, __VA_ARGS__);                        \
    } while (0)

/* An item is a target. */
void TL_VARIANT(tl_attention_forward)(void *job, int64_t begin, int64_t end)
{
    work w = work_new(job);
    BY_SHAPE(&w.job, run_targets, w, false, begin, end, TL_NO_MATRIX);
    free(w.memory);
}

/* An item is a row of d_edge_rows. */
void TL_VARIANT(tl_attention_targets)(void *job, int64_t begin, int64_t end)
{
    work w = work_new(job);
    tl_matrix sums = w.job.d_edge_rows;
    int64_t count = w.job.tile.count;
    for (int64_t block = begin; block < end; block++) {
        tl_matrix d_rows = TL_NO_MATRIX;
        if (tl_has(sums)) {
            d_rows = tl_float_matrix(row_of(sums, block), w.job.n_features + 1, w.job.q.columns);
            memset(d_rows.data, 0, (size_t)sums.columns * sizeof(float));
        }
        BY_SHAPE(&w.job, run_targets, w, true, block * count / sums.rows, (block + 1) * count / sums.rows,
                 d_rows);
    }
    free(w.memory);
}

TL_INLINE int64_t source_row(const tl_tile *tile, int64_t source)
{
    return tile->gathered ? source : tile->sources[source];
}

/* For the places in by_source after i. A later edge's target is fetched before that target's row is. */
TL_INLINE void fetch_after_place(const tl_attention_job *job, head_group g, int64_t i, float *by,
                                 tl_matrix of_targets)
{
    const tl_tile *tile = &job->tile;
    int64_t last = tile->first_edge + tile->n_edges - 1, ahead = FETCH_AHEAD / g.width + 1,
            soon = tile->by_source[TL_MIN(i + ahead, last)],
            later = tile->by_source[TL_MIN(i + 3 * ahead, last)];
    fetch_heads(g, of_targets, tile->target[soon] - tile->first);
    __builtin_prefetch(tile->target + later);
    __builtin_prefetch(scalars_of(job, g, by, later));
    __builtin_prefetch(tile->by_source + TL_MIN(i + EDGES_AHEAD, last));
}

/* The source's row of `to` = or += the sum over its edges of by[edge, head] (the target's row). */
TL_INLINE void sum_targets(const tl_attention_job *job, head_group g, int64_t source, float *by,
                           tl_matrix of_targets, tl_matrix to)
{
    const tl_tile *tile = &job->tile;
    float *x = heads_in(g, to, source_row(tile, source));
    for (int64_t d = 0; d < g.width; d += LANES) {
        vec sums[HEADS] = {0};
        EACH_HEAD (h, g)
            sums[h] = tile->gathered ? splat(0) : load_head(g, x, h, d);
        for (int64_t i = tile->source_start[source]; i < tile->source_start[source + 1]; i++) {
            if (d == 0)
                fetch_after_place(job, g, i, by, of_targets);
            int64_t e = tile->by_source[i];
            const float *row = heads_in(g, of_targets, tile->target[e] - tile->first),
                        *of_edge = scalars_of(job, g, by, e);
            EACH_HEAD (h, g)
                sums[h] += splat(of_edge[h]) * load_head(g, row, h, d);
        }
        EACH_HEAD (h, g)
            store_head(g, x, h, d, sums[h]);
    }
}

TL_INLINE void run_sources(const tl_attention_job *job, head_group shape, int64_t begin, int64_t end)
{
    enum { SOURCES_AHEAD = 3 };
    for (int64_t source = begin; source < end; source++) {
        for (int64_t head = 0; head < job->heads; head += HEADS) {
            head_group g = group_at(job, shape, head);
            if (source + SOURCES_AHEAD < end) {
                fetch_heads(g, job->dk, source_row(&job->tile, source + SOURCES_AHEAD));
                fetch_heads(g, job->dv, source_row(&job->tile, source + SOURCES_AHEAD));
            }
            sum_targets(job, g, source, job->d_logit, job->q, job->dk);
            sum_targets(job, g, source, job->alpha, job->out, job->dv);
        }
    }
}

/* An item is a source of the tile. */
void TL_VARIANT(tl_attention_sources)(void *shared, int64_t begin, int64_t end)
{
    const tl_attention_job job = *(tl_attention_job *)shared; /* a copy cannot alias the outputs */
    BY_SHAPE(&job, run_sources, &job, begin, end);
}
