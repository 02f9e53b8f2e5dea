/* Fused graph attention.
 *
 * The edge term is linear in the features f, so
 *     q . e = (W^T q) . f + q . b    and    sum(alpha e) = W sum(alpha f) + b.
 * The rows of W^T therefore act as a few more keys and values, and an edge needs only a number per head. The
 * term q . b is the same for all edges of a target, and drops out of the softmax.
 *
 * Heads are taken eight at a time, one to a lane, so that the softmax is vector code too. */
#define LANES TL_LANES
#include "kernels/cpu/vector.h"

#include <math.h>
#include <stdlib.h>

TL_INLINE vec add_neighbours(vec a, vec b)
{
    return __builtin_shufflevector(a, b, 0, 2, 8, 10, 4, 6, 12, 14) +
           __builtin_shufflevector(a, b, 1, 3, 9, 11, 5, 7, 13, 15);
}

/* Lane i of the result is the sum of the lanes of v[i]. */
TL_INLINE vec sum_each(const vec v[TL_LANES])
{
    vec low = add_neighbours(add_neighbours(v[0], v[1]), add_neighbours(v[2], v[3]));
    vec high = add_neighbours(add_neighbours(v[4], v[5]), add_neighbours(v[6], v[7]));
    return __builtin_shufflevector(low, high, 0, 1, 2, 3, 8, 9, 10, 11) +
           __builtin_shufflevector(low, high, 4, 5, 6, 7, 12, 13, 14, 15);
}

/* Up to eight heads. `first` is the first head, `column` its first channel. */
typedef struct {
    int64_t first, count, width, column;
} head_group;

/* Per-thread lists, long enough for the edges of any node and the features. */
typedef struct {
    const float **rows;
    float *features; /* [edge, feature] of the target at hand */
    vec *weights, *of_query, *of_gradient, *mean_feature;
} scratch;

static scratch scratch_new(const tl_attention_job *job)
{
    size_t features = (size_t)job->n_features + TL_LANES, length = (size_t)job->tile.max_degree + features;
    scratch s = {.rows = (const float **)tl_calloc(length, sizeof(float *)),
                 .features = tl_calloc((size_t)job->tile.max_degree * features, sizeof(float)),
                 .weights = tl_calloc(length + 3 * features, sizeof(vec))};
    s.of_query = s.weights + length;
    s.of_gradient = s.of_query + features;
    s.mean_feature = s.of_gradient + features;
    return s;
}

static void scratch_free(scratch s)
{
    free((void *)s.rows);
    free(s.features);
    free(s.weights);
}

/* Lane h: the first channel of head h. */
TL_INLINE vec load_heads(head_group g, const float *from)
{
    vec v = splat(0);
    for (int h = 0; h < TL_LANES; h++)
        if (h < g.count)
            v[h] = from[h * g.width];
    return v;
}

/* Lane h: the dot product of a and b over head h. */
TL_INLINE vec dot_heads(head_group g, const float *a, const float *b)
{
    vec partial[TL_LANES] = {0};
    int64_t d = 0;
    for (; d + TL_LANES <= g.width; d += TL_LANES) {
#pragma GCC unroll 8
        for (int h = 0; h < TL_LANES; h++)
            if (h < g.count)
                partial[h] += load(a + h * g.width + d) * load(b + h * g.width + d);
    }
    vec sum = sum_each(partial);
    for (int64_t left = g.width % TL_LANES; left > 0; left--, d++)
        sum += load_heads(g, a + d) * load_heads(g, b + d);
    return sum;
}

/* out = or += the sum of the rows, head h of row r weighted by weights[r][h]. */
TL_INLINE void combine(head_group g, float *out, bool add, const float *const *rows, const vec *weights,
                       int64_t n_rows)
{
    int64_t d = 0;
    for (; d + TL_LANES <= g.width; d += TL_LANES) {
        vec sum[TL_LANES];
#pragma GCC unroll 8
        for (int h = 0; h < TL_LANES; h++)
            sum[h] = add && h < g.count ? load(out + h * g.width + d) : splat(0);
        for (int64_t r = 0; r < n_rows; r++) {
#pragma GCC unroll 8
            for (int h = 0; h < TL_LANES; h++)
                if (h < g.count)
                    sum[h] += weights[r][h] * load(rows[r] + h * g.width + d);
        }
#pragma GCC unroll 8
        for (int h = 0; h < TL_LANES; h++)
            if (h < g.count)
                store(out + h * g.width + d, sum[h]);
    }
    for (int64_t left = g.width % TL_LANES; left > 0; left--, d++) {
        vec sum = add ? load_heads(g, out + d) : splat(0);
        for (int64_t r = 0; r < n_rows; r++)
            sum += weights[r] * load_heads(g, rows[r] + d);
        for (int h = 0; h < TL_LANES; h++)
            if (h < g.count)
                out[h * g.width + d] = sum[h];
    }
}

/* The edges into one target. */
typedef struct {
    int64_t first, degree;
    int64_t scalars; /* offset of the first edge in alpha and d_logit */
    const float *features;
} fan_in;

TL_INLINE fan_in find_edges(const tl_attention_job *job, scratch s, head_group g, int64_t target)
{
    int64_t first = job->tile.target_start[target];
    return (fan_in){first, job->tile.target_start[target + 1] - first,
                    (first - job->tile.first_edge) * job->padded_heads + g.first, s.features};
}

/* Copies the fixed and the learned features of a target's edges side by side: [edge, feature]. */
TL_INLINE void join_features(const tl_attention_job *job, int64_t target, float *to)
{
    for (int64_t e = job->tile.target_start[target]; e < job->tile.target_start[target + 1]; e++) {
        for (int64_t f = 0; f < job->fixed.columns; f++)
            *to++ = row_of(job->fixed, e)[f];
        int64_t f = 0;
        for (; f + TL_LANES <= job->learned.columns; f += TL_LANES, to += TL_LANES)
            store(to, load(row_of(job->learned, e) + f));
        for (; f < job->learned.columns; f++)
            *to++ = row_of(job->learned, e)[f];
    }
}

/* Lists the sources' keys or values, then the rows of W^T and b. */
TL_INLINE void list_rows(const tl_attention_job *job, head_group g, fan_in in, tl_matrix of,
                         const float **rows)
{
    for (int64_t e = 0; e < in.degree; e++)
        rows[e] = row_of(of, job->tile.source[in.first + e]) + g.column;
    for (int64_t f = 0; f <= job->n_features; f++)
        rows[in.degree + f] = row_of(job->edge_rows, f) + g.column;
}

/* per_edge[e] = x . (rows[e] + W f_e), and per_feature = W^T x. */
TL_INLINE void dot_edges(const tl_attention_job *job, head_group g, fan_in in, const float *x,
                         const float *const *rows, vec *per_edge, vec *per_feature)
{
    for (int64_t f = 0; f < job->n_features; f++)
        per_feature[f] = dot_heads(g, x, rows[in.degree + f]);
    for (int64_t e = 0; e < in.degree; e++) {
        vec sum = dot_heads(g, x, rows[e]);
        for (int64_t f = 0; f < job->n_features; f++)
            sum += per_feature[f] * in.features[e * job->n_features + f];
        per_edge[e] = sum;
    }
}

/* per_feature = the sum over edges of per_edge[e] f_e. */
TL_INLINE void weigh_features(const tl_attention_job *job, fan_in in, const float *per_edge, vec *per_feature)
{
    for (int64_t f = 0; f < job->n_features; f++) {
        vec sum = splat(0);
        for (int64_t e = 0; e < in.degree; e++)
            sum += load(per_edge + e * job->padded_heads) * in.features[e * job->n_features + f];
        per_feature[f] = sum;
    }
}

TL_INLINE void forward_node(const tl_attention_job *job, scratch s, head_group g, int64_t target)
{
    fan_in in = find_edges(job, s, g, target);
    const float *q = row_of(job->q, target) + g.column;
    float *alpha = job->alpha + in.scalars, *out = row_of(job->out, target) + g.column;

    list_rows(job, g, in, job->k, s.rows);
    dot_edges(job, g, in, q, s.rows, s.weights, s.of_query);

    /* The softmax of the logits. */
    vec top = splat(-INFINITY), total = splat(0);
    for (int64_t e = 0; e < in.degree; e++)
        top = larger(top, s.weights[e]);
    float scale = 1 / sqrtf((float)g.width);
    for (int64_t e = 0; e < in.degree; e++) {
        s.weights[e] = exp_negative((s.weights[e] - top) * scale);
        total += s.weights[e];
    }
    for (int64_t e = 0; e < in.degree; e++) {
        s.weights[e] /= total;
        store(alpha + e * job->padded_heads, s.weights[e]);
    }

    /* The weighted sum of the values, of the rows of W^T, and of b. */
    weigh_features(job, in, alpha, s.weights + in.degree);
    s.weights[in.degree + job->n_features] = splat(in.degree > 0 ? 1.0F : 0.0F);
    list_rows(job, g, in, job->v, s.rows);
    combine(g, out, true, s.rows, s.weights, in.degree + job->n_features + 1);
}

TL_INLINE void add_feature_gradients(const tl_attention_job *job, scratch s, fan_in in)
{
    const vec *of_gradient = s.of_gradient + job->fixed.columns, *of_query = s.of_query + job->fixed.columns;
    for (int64_t e = 0; e < in.degree; e++) {
        vec alpha = load(job->alpha + in.scalars + e * job->padded_heads);
        float *d_learned = row_of(job->d_learned, in.first + e);
        for (int64_t f = 0; f < job->learned.columns; f += TL_LANES) {
            vec per_head[TL_LANES];
#pragma GCC unroll 8
            for (int i = 0; i < TL_LANES; i++)
                per_head[i] = alpha * of_gradient[f + i] + s.weights[e] * of_query[f + i];
            vec sums = sum_each(per_head);
            if (f + TL_LANES <= job->learned.columns)
                store(d_learned + f, load(d_learned + f) + sums);
            else
                for (int64_t i = 0; f + i < job->learned.columns; i++)
                    d_learned[f + i] += sums[i];
        }
    }
}

TL_INLINE void target_backward(const tl_attention_job *job, scratch s, head_group g, int64_t target,
                               float *d_edge_rows)
{
    fan_in in = find_edges(job, s, g, target);
    const float *q = row_of(job->q, target) + g.column, *gradient = row_of(job->out, target) + g.column;
    const float *alpha = job->alpha + in.scalars;
    float *d_logit = job->d_logit + in.scalars;

    /* The gradient of each weight, and through the softmax that of each logit. */
    list_rows(job, g, in, job->v, s.rows);
    dot_edges(job, g, in, gradient, s.rows, s.weights, s.of_gradient);
    vec expected = splat(0);
    for (int64_t e = 0; e < in.degree; e++)
        expected += load(alpha + e * job->padded_heads) * s.weights[e];
    float scale = 1 / sqrtf((float)g.width);
    for (int64_t e = 0; e < in.degree; e++) {
        s.weights[e] = load(alpha + e * job->padded_heads) * (s.weights[e] - expected) * scale;
        store(d_logit + e * job->padded_heads, s.weights[e]);
    }

    /* The gradient of q. */
    vec *logit_feature = s.weights + in.degree;
    weigh_features(job, in, d_logit, logit_feature);
    list_rows(job, g, in, job->k, s.rows);
    combine(g, row_of(job->dq, target) + g.column, false, s.rows, s.weights, in.degree + job->n_features);

    /* Those of W and b, and of the learned features. */
    if (d_edge_rows) {
        weigh_features(job, in, alpha, s.mean_feature);
        s.mean_feature[job->n_features] = splat(in.degree > 0 ? 1.0F : 0.0F);
        logit_feature[job->n_features] = splat(0);
        for (int64_t f = 0; f <= job->n_features; f++) {
            float *row = d_edge_rows + f * job->q.columns + g.column;
            combine(g, row, true, (const float *[]){gradient, q},
                    (vec[]){s.mean_feature[f], logit_feature[f]}, 2);
        }
    }
    if (tl_has(job->d_learned)) {
        for (int64_t f = job->fixed.columns; f < job->n_features; f++)
            s.of_query[f] = dot_heads(g, q, s.rows[in.degree + f]);
        add_feature_gradients(job, s, in);
    }
}

TL_INLINE int64_t source_row(const tl_tile *tile, int64_t source)
{
    return tile->gathered ? source : tile->sources[source];
}

/* Adds the sum over a source's edges of scalar[edge] * rows[its target] to its row of `to`. */
TL_INLINE void gather_from_targets(const tl_attention_job *job, scratch s, head_group g, int64_t source,
                                   const float *scalars, tl_matrix rows, tl_matrix to)
{
    const tl_tile *tile = &job->tile;
    int64_t first = tile->source_start[source], degree = tile->source_start[source + 1] - first;
    for (int64_t i = 0; i < degree; i++) {
        int64_t e = tile->by_source[first + i];
        s.rows[i] = row_of(rows, tile->target[e] - tile->first) + g.column;
        s.weights[i] = load(scalars + (e - tile->first_edge) * job->padded_heads + g.first);
    }
    float *out = row_of(to, source_row(tile, source)) + g.column;
    combine(g, out, !tile->gathered, s.rows, s.weights, degree);
}

typedef enum { FORWARD, TARGETS, SOURCES } pass;

TL_INLINE void fetch_row(tl_matrix m, int64_t row)
{
    for (int64_t c = 0; c < m.columns; c += 16)
        __builtin_prefetch(row_of(m, row) + c);
}

/* Prefetches a node's rows. Those of narrow models are too short for the processor's own prefetcher. */
TL_INLINE void fetch_node(const tl_attention_job *job, pass which, int64_t node)
{
    const tl_tile *tile = &job->tile;
    if (which == SOURCES) {
        fetch_row(job->dk, source_row(tile, node));
        fetch_row(job->dv, source_row(tile, node));
        node = tile->target[tile->by_source[tile->source_start[node + 1] - 1]] - tile->first;
    } else if (which == TARGETS) {
        fetch_row(job->dq, node);
    }
    fetch_row(job->q, node);
    fetch_row(job->out, node);
}

TL_INLINE void run_nodes(const tl_attention_job *job, scratch s, pass which, int64_t begin, int64_t end,
                         float *d_edge_rows, int64_t width, bool full_groups)
{
    for (int64_t node = begin; node < end; node++) {
        if (job->q.columns <= 256 && node + 2 < end)
            fetch_node(job, which, node + 2);
        if (which != SOURCES)
            join_features(job, node, s.features);
        for (int64_t head = 0; head < job->heads; head += TL_LANES) {
            head_group g = {head, full_groups ? TL_LANES : TL_MIN(TL_LANES, job->heads - head), width,
                            head * width};
            if (which == FORWARD) {
                forward_node(job, s, g, node);
            } else if (which == TARGETS) {
                target_backward(job, s, g, node, d_edge_rows);
            } else {
                gather_from_targets(job, s, g, node, job->d_logit, job->q, job->dk);
                gather_from_targets(job, s, g, node, job->alpha, job->out, job->dv);
            }
        }
    }
}

/* The usual shapes get code of their own, in which the loops over heads and channels are unrolled. */
TL_INLINE void run(const tl_attention_job *shared, pass which, int64_t begin, int64_t end, float *d_edge_rows)
{
    const tl_attention_job job = *shared; /* a copy cannot alias the outputs */
    scratch s = scratch_new(&job);
    bool full_groups = job.heads % TL_LANES == 0;
    if (full_groups && job.width == 16)
        run_nodes(&job, s, which, begin, end, d_edge_rows, 16, true);
    else if (full_groups && job.width == 64)
        run_nodes(&job, s, which, begin, end, d_edge_rows, 64, true);
    else
        run_nodes(&job, s, which, begin, end, d_edge_rows, job.width, false);
    scratch_free(s);
}

/* An item is a target. */
void TL_VARIANT(tl_attention_forward)(void *job, int64_t begin, int64_t end)
{
    run(job, FORWARD, begin, end, NULL);
}

/* An item is a row of d_edge_rows. */
void TL_VARIANT(tl_attention_targets)(void *payload, int64_t begin, int64_t end)
{
    const tl_attention_job *job = payload;
    tl_matrix sums = job->d_edge_rows;
    int64_t targets = job->tile.count;
    for (int64_t block = begin; block < end; block++) {
        float *own_sums = NULL;
        if (tl_has(sums)) {
            own_sums = row_of(sums, block);
            memset(own_sums, 0, (size_t)sums.columns * sizeof(float));
        }
        run(job, TARGETS, block * targets / sums.rows, (block + 1) * targets / sums.rows, own_sums);
    }
}

/* An item is a source of the tile. */
void TL_VARIANT(tl_attention_sources)(void *job, int64_t begin, int64_t end)
{
    run(job, SOURCES, begin, end, NULL);
}
