#include "kernels/one_pass.h"

/* The rows that a thread sums. Norms have fewer threads for a row, so they need more blocks. */
enum { NORM_BLOCK = TL_LARGEST_BLOCK / 2, GELU_BLOCK = TL_LARGEST_BLOCK };

/* Instructions of a thread in the code for sm_90: outside its loop, and for each row. */
typedef struct {
    double once, each;
} instructions;
static const instructions NORM = {.each = 545}, ADD_AND_NORM = {.each = 700},
                          NORM_BACKWARD = {.once = 330, .each = 1300},
                          GELU_BACKWARD = {.once = 150, .each = 210};

static bool is_norm(const tl_layer *norm)
{
    return tl_has(norm->weight.value);
}

static int64_t block_rows(const tl_layer *norm)
{
    return is_norm(norm) ? NORM_BLOCK : GELU_BLOCK;
}

tl_by_products tl_by_products_rows(tl_by_products all, int64_t first, int64_t count)
{
    if (all.block_rows == 0)
        return all;
    return (tl_by_products){tl_rows(all.rounded, first, count),
                            tl_rows(all.sums, first / all.block_rows, tl_divide_up(count, all.block_rows)),
                            all.block_rows};
}

static bool has_whole_runs(const tl_workspace *w, tl_matrix x)
{
    return tl_like_gpu(w->on) && x.columns % TL_LANES == 0 && tl_is_aligned(x);
}

bool tl_one_pass_takes_norm(const tl_workspace *w, const tl_layer *norm, tl_matrix x)
{
    tl_matrix weight = norm->weight.value, bias = norm->bias.value;
    return has_whole_runs(w, x) && x.columns <= (int64_t)TL_WARP * TL_HELD_RUNS * TL_LANES &&
           weight.columns == x.columns && tl_has(bias) && tl_is_aligned(weight) && tl_is_aligned(bias);
}

/* A group has as few threads as can hold a row. */
static tl_one_pass_job describe(const tl_layer *norm, tl_matrix x)
{
    return (tl_one_pass_job){.group = is_norm(norm) ? tl_group_for(tl_divide_up(x.columns, TL_HELD_RUNS)) : 1,
                             .block_rows = block_rows(norm),
                             .weight = norm->weight.value.data,
                             .bias = norm->bias.value.data,
                             .eps = tl_layer_eps(norm),
                             .per_column = 1 / (float)x.columns,
                             .x = x};
}

static double bytes_of(const tl_one_pass_job *job)
{
    const tl_matrix all[] = {job->x,       job->extra, job->out,         job->gradient, job->activated,
                             job->rounded, job->sums,  job->weight_sums, job->bias_sums};
    double bytes = 0;
    for (size_t i = 0; i < TL_COUNT(all); i++)
        bytes += tl_bytes_of(all[i]);
    return bytes;
}

void tl_one_pass_norm(tl_workspace *w, const tl_layer *norm, tl_matrix x, tl_matrix addend, tl_matrix sum,
                      tl_matrix out)
{
    tl_one_pass_job job = describe(norm, x);
    job.extra = addend;
    job.out = sum;
    job.activated = out;
    instructions count = tl_has(addend) ? ADD_AND_NORM : NORM;
    tl_charge(w, (tl_cost){TL_COST_NORMS, bytes_of(&job),
                           .instructions = (double)(x.rows * job.group) * count.each});
    tl_launch(w, w->on.kernels->add_and_norm, &job, x.rows, x.columns);
}

bool tl_one_pass_takes(const tl_workspace *w, const tl_layer *norm, tl_one_pass_gradients of)
{
    if (!tl_is_aligned(of.gradient) || !tl_is_aligned(of.extra) || !tl_is_aligned(of.dx))
        return false;
    if (is_norm(norm))
        return tl_one_pass_takes_norm(w, norm, of.x);
    return has_whole_runs(w, of.x) && tl_has(of.dx) && !tl_has(of.extra) && of.gradient.type == of.x.type &&
           of.dx.type == of.x.type;
}

tl_by_products tl_one_pass_room(tl_workspace *w, const tl_layer *norm, tl_matrix dx)
{
    tl_by_products room = {.block_rows = block_rows(norm)};
    if (is_norm(norm) && dx.type != w->on.products)
        room.rounded = tl_take(w, dx.rows, dx.columns, w->on.products, false);
    room.sums = tl_scratch(w, tl_divide_up(dx.rows, room.block_rows), dx.columns);
    return room;
}

void tl_one_pass_backward(tl_workspace *w, const tl_layer *norm, tl_one_pass_gradients of)
{
    tl_mark mark = w->used;
    tl_one_pass_job job = describe(norm, of.x);
    int64_t blocks = tl_divide_up(of.x.rows, job.block_rows);
    job.gradient = of.gradient;
    job.extra = of.extra;
    job.out = of.dx;
    job.activated = of.activates ? of.gradient : TL_NO_MATRIX;
    job.rounded = of.of_dx.rounded;
    job.sums = of.of_dx.sums;
    job.weight_sums = tl_scratch(w, blocks, norm->weight.gradient.columns);
    job.bias_sums = tl_scratch(w, blocks, norm->bias.gradient.columns);

    /* For each row, a norm waits for x, for the gradient, and for any further term. */
    bool of_norm = is_norm(norm);
    int64_t across = of_norm ? 1 : of.x.columns / TL_LANES;
    instructions count = of_norm ? NORM_BACKWARD : GELU_BACKWARD;
    tl_charge(w, (tl_cost){of_norm ? TL_COST_NORMS : TL_COST_GELU, bytes_of(&job),
                           .instructions = (double)(across * job.group) *
                                           ((double)blocks * count.once + (double)of.x.rows * count.each),
                           .waits = TL_MIN(job.block_rows, of.x.rows) * (of_norm ? 3 : 1)});
    tl_launch(w, of_norm ? w->on.kernels->norm_backward_and_sum : w->on.kernels->gelu_backward_and_sum, &job,
              blocks * across, job.block_rows * of.x.columns);

    tl_add_column_sums(w, norm->weight.gradient, job.weight_sums);
    tl_add_column_sums(w, norm->bias.gradient, job.bias_sums);
    w->used = mark;
}
