/* Sums, copies, norms and GELU. kernels/jobs.h says what each kernel does. */
#include "kernels/common/thread.h"

DEVICE void combine(const tl_combine_job *job, thread t)
{
    int64_t row = job->out_rows ? job->out_rows[t.item] : t.item,
            from = job->a_rows ? job->a_rows[t.item] : t.item;
    RUNS (c, t, job->out.columns) {
        run a;
        if (job->a_columns) {
            EACH (i)
                a.at[i] = c + i < job->a.columns ? element(job->a, from, job->a_columns[c + i]) : 0;
        } else {
            a = load_run(job->a, from, c);
        }
        store_run(job->out, row, c, job->b.columns > 0 ? plus(a, 1, load_run(job->b, row, c)) : a);
    }
}
KERNEL(combine, tl_combine_job)

DEVICE void add_overlaps(const tl_overlaps_job *job, thread t)
{
    int32_t row = (int32_t)t.item, length = (int32_t)job->length, step = (int32_t)job->step;
    int32_t first = row < length ? 0 : (row - length) / step + 1, last = row / step;
    RUNS (c, t, job->out.columns) {
        run sum = load_run(job->out, row, c);
        NOT_UNROLLED
        for (int32_t piece = first; piece <= last && piece * job->length < job->a.rows; piece++)
            sum = plus(sum, 1, load_run(job->a, piece * job->length + (row - piece * step), c));
        store_run(job->out, row, c, sum);
    }
}
KERNEL(add_overlaps, tl_overlaps_job)

/* The columns of an item. `plain` is the job's, but a constant, so that its tests drop out of the loops. */
typedef struct {
    int64_t row, first, end;
    bool plain;
} segment;

DEVICE segment segment_of(const tl_activation_job *job, thread t, bool plain)
{
    int64_t count = job->x.columns / job->width, first = t.item % count * job->width;
    segment s = {t.item / count, first, first + job->width, plain};
    return s;
}

DEVICE run load_segment(tl_matrix m, segment s, int64_t c)
{
    return s.plain ? load_packet(address(m, s.row, s.first + c), m.type)
                   : load_until(m, s.row, s.first + c, s.end);
}

DEVICE void store_segment(tl_matrix m, segment s, int64_t c, run r)
{
    if (s.plain)
        store_packet(address(m, s.row, s.first + c), m.type, r);
    else
        store_until(m, s.row, s.first + c, s.end, r);
}

DEVICE void store_with_extra(const tl_activation_job *job, segment s, int64_t c, run r)
{
    if (job->extra.columns > 0)
        r = plus(r, 1, load_segment(job->extra, s, c));
    store_segment(job->out, s, c, r);
}

DEVICE run load_vector(const float *vector, int64_t column, int64_t width)
{
    tl_matrix m = {(void *)vector, 1, vector ? width : 0, 0, TS_FLOAT32};
    return load_run(m, 0, column);
}

/* The weight, or the bias, of a segment's norm. */
DEVICE run affine(const tl_activation_job *job, segment s, int64_t c, bool of_bias)
{
    const float *vector = of_bias ? job->bias : job->weight;
    if (s.plain)
        return vector ? load_packet(vector + c, TS_FLOAT32) : zeros();
    run sum = load_vector(vector, c, job->width);
    int64_t first = of_bias ? job->width : 0, channels = job->modulation.noise.columns;
    EACH (i)
        sum.at[i] += channels > 0 && !of_bias ? 1.0F : 0.0F;
    for (int64_t k = 0; k < channels; k++)
        sum = plus(sum, *float_at(job->modulation.noise, s.row, k),
                   load_until(job->modulation.table, k, first + c, first + job->width));
    return sum;
}

/* Zero beyond the segment. */
DEVICE run standardised(const tl_activation_job *job, segment s, int64_t c, float mean, float factor)
{
    run x = load_segment(job->x, s, c);
    int left = s.plain ? TL_LANES : (int)(job->width - c);
    EACH (i)
        x.at[i] = i < left ? (x.at[i] - mean) * factor : 0;
    return x;
}

/* A kernel for norms, with a second copy of its code for a GPU's plain ones. */
#define NORM_KERNEL(name)                                                                                    \
    DEVICE void name(const tl_activation_job *job, thread t)                                                 \
    {                                                                                                        \
        if (ALIGNMENT > 1 && job->plain)                                                                     \
            name##_segment(job, t, segment_of(job, t, true));                                                \
        else                                                                                                 \
            name##_segment(job, t, segment_of(job, t, false));                                               \
    }                                                                                                        \
    KERNEL(name, tl_activation_job)

DEVICE void activate_segment(const tl_activation_job *job, thread t, segment s)
{
    float sum = 0, squares = 0;
    RUNS (c, t, job->width)
        sum += total(load_segment(job->x, s, c));
    float mean = group_sum(t, sum) / (float)job->width;
    RUNS (c, t, job->width) {
        run x = standardised(job, s, c, mean, 1);
        squares += dot(x, x);
    }
    float factor = 1 / sqrtf(group_sum(t, squares) / (float)job->width + job->eps);
    if (job->statistics && t.lane == 0) {
        job->statistics[2 * t.item] = mean;
        job->statistics[2 * t.item + 1] = factor;
    }
    RUNS (c, t, job->out.columns > 0 ? job->width : 0) {
        run x = standardised(job, s, c, mean, factor), weight = affine(job, s, c, false);
        EACH (i)
            x.at[i] *= weight.at[i];
        store_with_extra(job, s, c, plus(x, 1, affine(job, s, c, true)));
    }
}
NORM_KERNEL(activate)

DEVICE void gelu(const tl_activation_job *job, thread t)
{
    RUNS (c, t, job->width) {
        run x = load_until(job->x, t.item, c, job->width), density;
        EACH (i)
            x.at[i] *= normal_below(x.at[i], &density.at[i]);
        store_until(job->out, t.item, c, job->width, x);
    }
}
KERNEL(gelu, tl_activation_job)

DEVICE run weighted_gradient(const tl_activation_job *job, segment s, int64_t c)
{
    run g = load_segment(job->gradient, s, c), weight = affine(job, s, c, false);
    EACH (i)
        g.at[i] *= weight.at[i];
    return g;
}

DEVICE void modulation_backward(const tl_activation_job *job, thread t, segment s, float mean, float factor)
{
    int64_t width = job->width;
    for (int64_t k = 0; k < job->modulation.noise.columns; k++) {
        float sum = 0;
        RUNS (c, t, width) {
            run g = load_run(job->gradient, s.row, c), of_weight = standardised(job, s, c, mean, factor);
            EACH (i)
                of_weight.at[i] *= g.at[i];
            sum += dot(of_weight, load_until(job->modulation.table, k, c, width)) +
                   dot(g, load_run(job->modulation.table, k, width + c));
            if (k == 0) {
                store_until(job->terms, s.row, c, width, of_weight);
                store_run(job->terms, s.row, width + c, g);
            }
        }
        sum = group_sum(t, sum);
        if (t.lane == 0)
            *float_at(job->modulation.d_noise, s.row, k) += sum;
    }
}

DEVICE void activate_backward_segment(const tl_activation_job *job, thread t, segment s)
{
    float mean = job->statistics[2 * t.item], factor = job->statistics[2 * t.item + 1], sum = 0, along = 0;
    if (!s.plain)
        modulation_backward(job, t, s, mean, factor);
    RUNS (c, t, job->width) {
        run g = weighted_gradient(job, s, c);
        sum += total(g);
        along += dot(g, standardised(job, s, c, mean, factor));
    }
    sum = group_sum(t, sum) / (float)job->width;
    along = group_sum(t, along) / (float)job->width;
    RUNS (c, t, job->width) {
        run g = weighted_gradient(job, s, c), x = standardised(job, s, c, mean, factor);
        EACH (i)
            g.at[i] = factor * (g.at[i] - sum - along * x.at[i]);
        store_with_extra(job, s, c, g);
    }
}
NORM_KERNEL(activate_backward)

DEVICE void gelu_backward(const tl_activation_job *job, thread t)
{
    segment s = {t.item, 0, job->width, false};
    RUNS (c, t, job->width) {
        run x = load_until(job->x, s.row, c, s.end), g = load_until(job->gradient, s.row, c, s.end);
        EACH (i) {
            float density, below = normal_below(x.at[i], &density);
            g.at[i] *= below + x.at[i] * density;
        }
        store_with_extra(job, s, c, g);
    }
}
KERNEL(gelu_backward, tl_activation_job)

/* In order, and with nothing between the loads, so that a GPU's thread waits for several at once. */
DEVICE run sum_packets(const float *at, int64_t stride, int count)
{
    run sum = zeros();
    int r = 0;
    for (; r + TL_LOADS_AT_ONCE <= count; r += TL_LOADS_AT_ONCE) {
        UNROLLED
        for (int i = 0; i < TL_LOADS_AT_ONCE; i++)
            sum = plus(sum, 1, load_packet(at + (r + i) * stride, TS_FLOAT32));
    }
    for (; r < count; r++)
        sum = plus(sum, 1, load_packet(at + r * stride, TS_FLOAT32));
    return sum;
}

DEVICE run sum_rows(const tl_sums_job *job, int64_t first, int64_t end, int64_t c)
{
    tl_matrix a = job->a;
    if (a.type == TS_FLOAT32 && job->copy.columns == 0 && c + TL_LANES <= a.columns &&
        ((uintptr_t)a.data | (uintptr_t)a.stride * 4) % ALIGNMENT == 0)
        return sum_packets(float_at(a, first, c), a.stride, (int)(end - first));
    run sum = zeros();
    for (int64_t r = first; r < end; r++) {
        run term = load_run(a, r, c);
        store_run(job->copy, r, c, term);
        sum = plus(sum, 1, term);
    }
    return sum;
}

/* The runs of a row are summed too. */
DEVICE run sum_standardised(const tl_sums_job *job, int64_t first_row, int64_t end, int64_t c)
{
    int64_t segments = job->x.columns / job->width;
    run sum = zeros();
    for (int64_t r = first_row; r < end; r++) {
        for (int64_t s = 0, first = 0; s < segments; s++, first += job->width) {
            const float *statistics = job->statistics + 2 * (r * segments + s);
            run a = load_until(job->a, r, first + c, first + job->width),
                x = load_until(job->x, r, first + c, first + job->width);
            EACH (i)
                sum.at[i] += a.at[i] * (x.at[i] - statistics[0]) * statistics[1];
        }
    }
    return sum;
}

/* With x, out has `width` columns. */
DEVICE void column_sums(const tl_sums_job *job, thread t)
{
    int64_t per_row = (job->out.columns + TL_LANES - 1) / TL_LANES, row = t.item / per_row,
            c = t.item % per_row * TL_LANES;
    int64_t share = job->run >> count_bits((unsigned)t.size - 1), first = row * job->run + t.lane * share,
            end = first + share < job->a.rows ? first + share : job->a.rows;
    run sum = zeros();
    if (first < end)
        sum = job->x.columns > 0 ? sum_standardised(job, first, end, c) : sum_rows(job, first, end, c);

    NOT_UNROLLED
    for (int distance = t.size / 2; distance > 0; distance /= 2)
        EACH (i)
            sum.at[i] += exchange(t.mask, sum.at[i], distance);
    if (t.lane == 0)
        store_run(job->out, row, c, job->add ? plus(sum, 1, load_run(job->out, row, c)) : sum);
}
KERNEL(column_sums, tl_sums_job)

DEVICE void sparse(const tl_sparse_job *job, thread t)
{
    RUNS (c, t, job->out.columns) {
        run sum = job->add ? load_run(job->out, t.item, c) : zeros();
        for (int32_t e = job->sparse.start[t.item]; e < job->sparse.start[t.item + 1]; e++)
            sum = plus(sum, job->sparse.weight[e], load_run(job->a, job->sparse.column[e], c));
        store_run(job->out, t.item, c, sum);
    }
}
KERNEL(sparse, tl_sparse_job)
