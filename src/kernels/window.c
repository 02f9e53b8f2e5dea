#include "kernels/window.h"

#include "base/ops.h"
#include "kernels/flash.h"

#include <math.h>

/* Some queries, and the keys that they reach. Tensors are float32 [head, node, width]. */
typedef struct {
    int64_t heads, count, first_key, keys;
    tl_tensor q, k, v;
    tl_tensor weights; /* [head, query, key] */
    double scale;
} block;

/* Enough to keep a GPU busy. */
enum { BLOCK_QUERIES = 1024 };

static tl_tensor heads_of(const tl_workspace *w, int64_t heads, tl_matrix m, int64_t first, int64_t count)
{
    tl_ctx *ctx = w->ctx;
    tl_tensor x = TL_OP("view", TL_T(tl_view(w, tl_rows(m, first, count))), TL_INTS(count, heads, -1));
    return TL_OP("transpose.int", TL_T(x), TL_I(0), TL_I(1));
}

static tl_tensor product(tl_ctx *ctx, tl_tensor a, tl_tensor b)
{
    return TL_OP("bmm", TL_T(a), TL_T(b));
}

static tl_tensor transposed(tl_ctx *ctx, tl_tensor x)
{
    return TL_OP("transpose.int", TL_T(x), TL_I(1), TL_I(2));
}

/* The queries from row `row` of the tile on. */
static block attend(const tl_workspace *w, tl_window window, int64_t row, tl_operands x)
{
    tl_ctx *ctx = w->ctx;
    int64_t node = window.first + row;
    block b = {window.heads, TL_MIN(BLOCK_QUERIES, x.q.rows - row),
               .first_key = TL_MAX(node - window.reach, 0)};
    b.keys = TL_MIN(node + b.count + window.reach, x.k.rows) - b.first_key;
    b.q = tl_cast(ctx, heads_of(w, b.heads, x.q, row, b.count), TS_FLOAT32);
    b.k = tl_cast(ctx, heads_of(w, b.heads, x.k, b.first_key, b.keys), TS_FLOAT32);
    b.v = tl_cast(ctx, heads_of(w, b.heads, x.v, b.first_key, b.keys), TS_FLOAT32);
    b.scale = 1 / sqrt((double)tl_size(ctx, b.q, 2));
    /* The logarithm of a band of ones: zero within reach, and minus infinity beyond. */
    tl_tensor band = tl_empty(ctx, TS_FLOAT32, w->on.device, TL_SHAPE(b.count, b.keys));
    TL_OP("fill_.Scalar", TL_T(band), TL_R(1));
    TL_OP("tril_", TL_T(band), TL_I(node - b.first_key + window.reach));
    TL_OP("triu_", TL_T(band), TL_I(node - b.first_key - window.reach));
    tl_tensor logits = product(ctx, tl_scale(ctx, b.q, b.scale), transposed(ctx, b.k));
    TL_OP("add_.Tensor", TL_T(logits), TL_T(TL_OP("log_", TL_T(band))));
    b.weights = TL_OP("softmax.int", TL_T(logits), TL_I(2));
    return b;
}

/* Of a block: its products, its other passes over the weights, and all its launches. */
typedef struct {
    int products, passes, launches;
} effort;

static void account(tl_workspace *w, tl_window window, tl_operands x, effort e)
{
    int64_t count = TL_MIN(BLOCK_QUERIES, x.q.rows), keys = TL_MIN(count + 2 * window.reach, x.k.rows),
            blocks = tl_divide_up(x.q.rows, BLOCK_QUERIES);
    w->library = TL_MAX(w->library, 4 * (5 * window.heads * count * keys + 8 * (keys + count) * x.q.columns));
    double weights = 4 * (double)(window.heads * x.q.rows) * (double)keys,
           operands = 4 * (double)(blocks * (keys + count)) * (double)x.q.columns;
    tl_charge(w, (tl_cost){TL_COST_WINDOW, e.products * (weights + operands),
                           .operations = 2.0 * e.products * (double)x.q.rows * (double)(keys * x.q.columns),
                           .more_launches = blocks * e.products - 1});
    tl_charge(w, (tl_cost){TL_COST_WINDOW, e.passes * (weights + operands),
                           .more_launches = blocks * (e.launches - e.products) - 1});
}

static void forward_in_blocks(tl_workspace *w, tl_window window, tl_operands x)
{
    tl_ctx *ctx = w->ctx;
    account(w, window, x, (effort){.products = 2, .passes = 4, .launches = 13});
    for (int64_t row = 0; tl_live(w) && row < x.q.rows; row += BLOCK_QUERIES) {
        tl_scope scope = tl_scope_open(ctx);
        block b = attend(w, window, row, x);
        tl_copy(ctx, heads_of(w, b.heads, x.out, row, b.count), product(ctx, b.weights, b.v));
        tl_scope_close(ctx, scope);
    }
}

static void backward_in_blocks(tl_workspace *w, tl_window window, tl_operands x, tl_operands d)
{
    tl_ctx *ctx = w->ctx;
    account(w, window, x, (effort){.products = 5, .passes = 7, .launches = 21});
    for (int64_t row = 0; tl_live(w) && row < x.q.rows; row += BLOCK_QUERIES) {
        tl_scope scope = tl_scope_open(ctx);
        block b = attend(w, window, row, x);
        tl_tensor g = tl_cast(ctx, heads_of(w, b.heads, d.out, row, b.count), TS_FLOAT32);
        tl_tensor d_logits = TL_OP("_softmax_backward_data", TL_T(product(ctx, g, transposed(ctx, b.v))),
                                   TL_T(b.weights), TL_I(2), TL_I(TS_FLOAT32));
        tl_copy(ctx, heads_of(w, b.heads, d.q, row, b.count),
                tl_scale(ctx, product(ctx, d_logits, b.k), b.scale));
        TL_OP("add_.Tensor", TL_T(heads_of(w, b.heads, d.k, b.first_key, b.keys)),
              TL_T(product(ctx, transposed(ctx, d_logits), b.q)), TL_R(b.scale));
        TL_OP("add_.Tensor", TL_T(heads_of(w, b.heads, d.v, b.first_key, b.keys)),
              TL_T(product(ctx, transposed(ctx, b.weights), g)));
        tl_scope_close(ctx, scope);
    }
}

/* Threads take whole heads if that keeps all of them busy. Otherwise the nodes are shared out too, and
 * backward computes the weights between two parts twice. */
static int64_t parts_for(int64_t threads, int64_t heads, int64_t blocks)
{
    enum { ENOUGH_ITEMS = 4 }; /* for each thread, to even out unequal numbers */
    int64_t parts = 1;
    while (parts < blocks && parts * heads % threads != 0 && parts * heads < ENOUGH_ITEMS * threads)
        parts++;
    return parts;
}

static void launch_on_cpu(tl_workspace *w, tl_kernel *kernel, tl_window window, tl_window_job job,
                          int of_place)
{
    enum { BLOCK = TL_WINDOW_BLOCK };
    job.width = job.q.columns / window.heads;
    job.reach = TL_MIN(window.reach, job.k.rows);
    job.first = window.first;
    job.scale = 1 / sqrtf((float)job.width);
    job.parts = parts_for(w->on.threads, window.heads, tl_divide_up(job.q.rows, BLOCK));
    job.places = TL_MIN(tl_divide_up(2 * job.reach, BLOCK) + 2, tl_divide_up(job.k.rows, BLOCK));

    tl_mark mark = w->used;
    int64_t of_channels = BLOCK * tl_round_up(job.width, TL_WIDEST_VECTOR);
    job.scratch = tl_scratch(w, w->on.threads,
                             (TL_WINDOW_OF_QUERIES + job.places * of_place) * of_channels +
                                 (int64_t)TL_WINDOW_SQUARES * BLOCK * BLOCK +
                                 tl_round_up(job.places, TL_WIDEST_VECTOR));
    tl_launch(w, kernel, &job, window.heads * job.parts, job.q.rows * job.places * job.width);
    w->used = mark;
}

static tl_matrix forward_on_cpu(tl_workspace *w, tl_window window, tl_operands x, bool kept)
{
    tl_matrix statistics =
        tl_take(w, window.heads, 2 * tl_round_up(x.q.rows, TL_WINDOW_BLOCK), TS_FLOAT32, kept);
    launch_on_cpu(w, w->on.bf16 ? w->on.bf16->window_forward : w->on.kernels->window_forward, window,
                  (tl_window_job){.q = x.q, .k = x.k, .v = x.v, .out = x.out, .statistics = statistics},
                  TL_WINDOW_FORWARD_PLACE);
    return statistics;
}

static void backward_on_cpu(tl_workspace *w, tl_window window, tl_operands x, tl_matrix statistics,
                            tl_operands d)
{
    tl_window_job job = {.q = x.q,
                         .k = x.k,
                         .v = x.v,
                         .out = x.out,
                         .statistics = statistics,
                         .d_out = d.out,
                         .dq = d.q,
                         .dk = d.k,
                         .dv = d.v};
    launch_on_cpu(w, w->on.bf16 ? w->on.bf16->window_backward : w->on.kernels->window_backward, window, job,
                  TL_WINDOW_BACKWARD_PLACE);
}

/* For so many products over all pairs within reach. */
static void count_operations(tl_workspace *w, tl_window window, tl_operands x, int products)
{
    w->operations +=
        2.0 * products * (double)x.q.rows * (double)(TL_MIN(2 * window.reach + 1, x.k.rows) * x.q.columns);
}

tl_matrix tl_window_forward(tl_workspace *w, tl_window window, tl_operands x, bool kept)
{
    count_operations(w, window, x, 2);
    if (!tl_like_gpu(w->on))
        return forward_on_cpu(w, window, x, kept);
    if (tl_flash_takes(w, window, x))
        return tl_flash_forward(w, window, x, kept);
    forward_in_blocks(w, window, x);
    return TL_NO_MATRIX;
}

void tl_window_backward(tl_workspace *w, tl_window window, tl_operands x, tl_matrix saved, tl_operands d)
{
    count_operations(w, window, x, 4);
    if (!tl_like_gpu(w->on))
        backward_on_cpu(w, window, x, saved, d);
    else if (tl_flash_takes(w, window, x))
        tl_flash_backward(w, window, x, saved, d);
    else
        backward_in_blocks(w, window, x, d);
}
