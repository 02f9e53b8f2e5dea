/* Norms and GELU together with the passes beside them. kernels/jobs.h says what each kernel does, and
 * kernels/one_pass.c has the counts of their instructions, which must follow any change here. */
#include "kernels/common/thread.h"

/* A thread's part of a row, in registers. Runs beyond the row are never summed or stored. */
typedef struct {
    run at[TL_HELD_RUNS];
} held;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define EACH_HELD(r)                                                                                         \
    UNROLLED                                                                                                 \
    for (int r = 0; r < TL_HELD_RUNS; r++)
// NOLINTEND(bugprone-macro-parentheses)

DEVICE int column_of(thread t, int r)
{
    return (r * t.size + t.lane) * TL_LANES;
}

DEVICE bool is_within(const tl_one_pass_job *job, thread t, int r)
{
    return column_of(t, r) < (int)job->x.columns;
}

DEVICE held nothing_held(void)
{
    held h;
    EACH_HELD(r)
    h.at[r] = zeros();
    return h;
}

/* `type` is a constant, so that nothing stands between the loads. A run beyond the row reads the first. */
DEVICE held load_held_as(const tl_one_pass_job *job, thread t, const char *row, ts_dtype type)
{
    held h;
    EACH_HELD(r)
    {
        int offset = is_within(job, t, r) ? column_of(t, r) * (type == TS_BFLOAT16 ? 2 : 4) : 0;
        h.at[r] = load_packet(row + offset, type);
    }
    return h;
}

DEVICE held load_held(const tl_one_pass_job *job, thread t, tl_matrix m, int64_t row)
{
    return m.type == TS_BFLOAT16 ? load_held_as(job, t, address(m, row, 0), TS_BFLOAT16)
                                 : load_held_as(job, t, address(m, row, 0), TS_FLOAT32);
}

DEVICE void store_held_as(const tl_one_pass_job *job, thread t, char *row, ts_dtype type, held h)
{
    EACH_HELD(r)
    {
        int offset = column_of(t, r) * (type == TS_BFLOAT16 ? 2 : 4);
        if (is_within(job, t, r))
            store_packet(row + offset, type, h.at[r]);
    }
}

/* Does nothing if the matrix is missing. */
DEVICE void store_held(const tl_one_pass_job *job, thread t, tl_matrix m, int64_t row, held h)
{
    if (m.columns > 0 && m.type == TS_BFLOAT16)
        store_held_as(job, t, address(m, row, 0), TS_BFLOAT16, h);
    else if (m.columns > 0)
        store_held_as(job, t, address(m, row, 0), TS_FLOAT32, h);
}

DEVICE held add_held(held a, held b)
{
    EACH_HELD(r)
    a.at[r] = plus(a.at[r], 1, b.at[r]);
    return a;
}

DEVICE held multiply_held(held a, held b)
{
    EACH_HELD(r)
    EACH (i)
        a.at[r].at[i] *= b.at[r].at[i];
    return a;
}

DEVICE float mean_of(const tl_one_pass_job *job, thread t, held h)
{
    float sum = 0;
    EACH_HELD(r)
    sum += is_within(job, t, r) ? total(h.at[r]) : 0;
    return group_sum(t, sum) * job->per_column;
}

/* Gives the row a mean of 0 and a variance of 1. `factor` receives the inverse of its deviation. */
DEVICE held standardise(const tl_one_pass_job *job, thread t, held x, float *factor)
{
    float mean = mean_of(job, t, x);
    EACH_HELD(r)
    EACH (i)
        x.at[r].at[i] -= mean;
    *factor = reciprocal(sqrtf(mean_of(job, t, multiply_held(x, x)) + job->eps));
    EACH_HELD(r)
    EACH (i)
        x.at[r].at[i] *= *factor;
    return x;
}

DEVICE held load_vector(const tl_one_pass_job *job, thread t, const float *vector)
{
    return load_held_as(job, t, (const char *)vector, TS_FLOAT32);
}

DEVICE void add_and_norm(const tl_one_pass_job *job, thread t)
{
    held x = load_held(job, t, job->x, t.item);
    if (job->extra.columns > 0) {
        x = add_held(x, load_held(job, t, job->extra, t.item));
        store_held(job, t, job->out, t.item, x);
    }

    float factor;
    x = multiply_held(standardise(job, t, x, &factor), load_vector(job, t, job->weight));
    store_held(job, t, job->activated, t.item, add_held(x, load_vector(job, t, job->bias)));
}
KERNEL(add_and_norm, tl_one_pass_job)

/* Of a block's rows. */
typedef struct {
    held of_weight, of_bias, of_out;
} norm_sums;

DEVICE void norm_row_backward(const tl_one_pass_job *job, thread t, int64_t row, norm_sums *sums)
{
    float factor;
    held x = load_held(job, t, job->x, row), g = load_held(job, t, job->gradient, row);
    x = standardise(job, t, x, &factor);
    sums->of_weight = add_held(sums->of_weight, multiply_held(g, x));
    sums->of_bias = add_held(sums->of_bias, g);

    EACH_HELD(r)
    {
        int column = is_within(job, t, r) ? column_of(t, r) : 0;
        run weight = load_packet(job->weight + column, TS_FLOAT32),
            activated = load_packet(job->bias + column, TS_FLOAT32);
        EACH (i) {
            activated.at[i] += x.at[r].at[i] * weight.at[i];
            g.at[r].at[i] *= weight.at[i];
        }
        if (job->activated.columns > 0 && is_within(job, t, r))
            store_packet(address(job->activated, row, column), job->activated.type, activated);
    }

    float mean = mean_of(job, t, g), along = mean_of(job, t, multiply_held(g, x));
    EACH_HELD(r)
    EACH (i)
        g.at[r].at[i] = factor * (g.at[r].at[i] - mean - along * x.at[r].at[i]);
    if (job->extra.columns > 0)
        g = add_held(g, load_held(job, t, job->extra, row));
    store_held(job, t, job->out, row, g);
    store_held(job, t, job->rounded, row, g);
    sums->of_out = add_held(sums->of_out, g);
}

DEVICE int64_t end_of_block(const tl_one_pass_job *job, int64_t block)
{
    int64_t end = (block + 1) * job->block_rows;
    return end < job->x.rows ? end : job->x.rows;
}

DEVICE void norm_backward_and_sum(const tl_one_pass_job *job, thread t)
{
    norm_sums sums = {nothing_held(), nothing_held(), nothing_held()};
    NOT_UNROLLED
    for (int64_t row = t.item * job->block_rows; row < end_of_block(job, t.item); row++)
        norm_row_backward(job, t, row, &sums);

    store_held(job, t, job->weight_sums, t.item, sums.of_weight);
    store_held(job, t, job->bias_sums, t.item, sums.of_bias);
    store_held(job, t, job->sums, t.item, sums.of_out);
}
KERNEL(norm_backward_and_sum, tl_one_pass_job)

DEVICE void gelu_block_backward(const tl_one_pass_job *job, int64_t block, int64_t column, ts_dtype type)
{
    int64_t size = type == TS_BFLOAT16 ? 2 : 4, first = block * job->block_rows;
    const char *from = address(job->x, first, column);
    char *gradient = address(job->gradient, first, column), *out = address(job->out, first, column);
    run sum = zeros();

    NOT_UNROLLED
    for (int left = (int)(end_of_block(job, block) - first); left > 0; left--) {
        run x = load_packet(from, type), g = load_packet(gradient, type);
        EACH (i) {
            float density, below = normal_below(x.at[i], &density);
            g.at[i] *= below + x.at[i] * density;
            x.at[i] *= below;
        }
        sum = plus(sum, 1, g);
        store_packet(out, type, g);
        if (job->activated.columns > 0)
            store_packet(gradient, type, x);
        from += job->x.stride * size;
        gradient += job->gradient.stride * size;
        out += job->out.stride * size;
    }
    if (job->sums.columns > 0)
        store_packet(float_at(job->sums, block, column), TS_FLOAT32, sum);
}

DEVICE void gelu_backward_and_sum(const tl_one_pass_job *job, thread t)
{
    int64_t runs = job->x.columns / TL_LANES, block = t.item / runs, column = t.item % runs * TL_LANES;
    if (job->x.type == TS_BFLOAT16)
        gelu_block_backward(job, block, column, TS_BFLOAT16);
    else
        gelu_block_backward(job, block, column, TS_FLOAT32);
}
KERNEL(gelu_backward_and_sum, tl_one_pass_job)
