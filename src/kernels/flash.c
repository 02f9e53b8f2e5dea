/* The operators take [batch, node, head, channel] with any strides of whole 16 bytes, and return new tensors.
 * Without cumulative lengths they ignore max_q and max_k. The arguments given here are those of
 * libtorch 2.10; later versions add theirs behind them. */
#include "kernels/flash.h"

#include "base/ops.h"

enum { WIDEST_HEAD = 256 };
/* The queries or keys that a block of its threads takes at once. */
enum { BLOCK = 128 };
/* More than any GPU has so far. The deterministic backward takes memory for each. */
enum { MOST_MULTIPROCESSORS = 192 };

/* The keys that a tile reaches, and its window as the operators want it. */
typedef struct {
    int64_t first, count;
    int64_t left, right;
} span;

bool tl_flash_takes_heads(int64_t width)
{
    return width % 8 == 0 && width <= WIDEST_HEAD;
}

bool tl_flash_takes(const tl_workspace *w, tl_window window, tl_operands x)
{
    return tl_like_gpu(w->on) && x.q.type == TS_BFLOAT16 && tl_flash_takes_heads(x.q.columns / window.heads);
}

/* The operators line the last query up with the last key. Ours has `after` keys behind it, so the window
 * moves left by as many. Neither side becomes negative, which would mean no limit. */
static span span_of(tl_window window, tl_operands x)
{
    int64_t reach = TL_MIN(window.reach, x.k.rows), end = window.first + x.q.rows,
            first = TL_MAX(window.first - reach, 0), after = TL_MIN(reach, x.k.rows - end);
    return (span){
        .first = first, .count = end + after - first, .left = reach + after, .right = reach - after};
}

static ts_arg by_head(const tl_workspace *w, tl_window window, tl_matrix m)
{
    tl_ctx *ctx = w->ctx;
    return TL_T(
        TL_OP("view", TL_T(tl_view(w, m)), TL_INTS(1, m.rows, window.heads, m.columns / window.heads)));
}

/* A result of the operators, for our kernels. Those are queued before its memory can be used again. In a
 * trial it is only a shape. */
static tl_matrix result_of(const tl_workspace *w, tl_tensor result, int64_t rows, int64_t columns,
                           ts_dtype type)
{
    tl_matrix m = {NULL, rows, columns, columns, type};
    if (!tl_live(w))
        return m;
    ts_info info = tl_info(w->ctx, result);
    if (tl_require(
            w->ctx, info.contiguous && info.dtype == (int)type && info.count == rows * columns,
            "libtorch %s's flash attention returns a layout that tlkit does not know; set precision=fp32",
            ts_version()))
        m.data = info.data;
    return m;
}

/* So many products, each over the blocks of keys that a block of queries touches. */
static double operations_of(span keys, tl_matrix q, int products)
{
    int64_t touched = tl_round_up(TL_MIN(keys.left + keys.right + BLOCK, keys.count), BLOCK);
    return 2.0 * products * (double)q.rows * (double)(touched * q.columns);
}

tl_matrix tl_flash_forward(tl_workspace *w, tl_window window, tl_operands x, bool kept)
{
    tl_ctx *ctx = w->ctx;
    span keys = span_of(window, x);
    tl_matrix k = tl_rows(x.k, keys.first, keys.count), v = tl_rows(x.v, keys.first, keys.count),
              log_sums = tl_take(w, window.heads, x.q.rows, TS_FLOAT32, kept);
    w->library = TL_MAX(w->library, (int64_t)(tl_bytes_of(x.q) + tl_bytes_of(log_sums)));
    tl_charge(w, (tl_cost){TL_COST_WINDOW, .bytes = 2 * (tl_bytes_of(x.q) + tl_bytes_of(k)),
                           .operations = operations_of(keys, x.q, 2), .product = TL_FLASH_PRODUCT});
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor results[2] = {0};
    if (tl_live(w))
        tl_call(ctx, "_flash_attention_forward",
                TL_ARGS(by_head(w, window, x.q), by_head(w, window, k), by_head(w, window, v), TL_NONE,
                        TL_NONE, TL_I(x.q.rows), TL_I(keys.count), TL_R(0), TL_B(false), TL_B(false), TL_NONE,
                        TL_I(keys.left), TL_I(keys.right)),
                results, TL_COUNT(results));
    tl_assign(w, x.out, result_of(w, results[0], x.q.rows, x.q.columns, TS_BFLOAT16));
    tl_assign(w, log_sums, result_of(w, results[1], window.heads, x.q.rows, TS_FLOAT32));
    tl_scope_close(ctx, scope);
    return log_sums;
}

/* Before its products, the operator makes the result and its gradient contiguous and multiplies them. It sums
 * dq in float32, with padded heads, and rounds it afterwards. */
static void account_backward(tl_workspace *w, tl_window window, span keys, tl_matrix q)
{
    int64_t width = q.columns / window.heads,
            sums = 4 * tl_round_up(q.rows, BLOCK) * window.heads * tl_round_up(width, width <= 128 ? 32 : 64),
            copies = w->unordered ? 1 : tl_divide_up(MOST_MULTIPROCESSORS, window.heads);
    double of_queries = tl_bytes_of(q), of_keys = 2 * (double)(keys.count * q.columns);
    w->library = TL_MAX(w->library, (int64_t)(4 * of_queries + 2 * of_keys) + copies * sums);
    tl_charge(w, (tl_cost){TL_COST_WINDOW, .bytes = 7 * of_queries + 2 * (double)sums, .more_launches = 3});
    tl_charge(w, (tl_cost){TL_COST_WINDOW, .bytes = 2 * of_queries + 4 * of_keys + 2 * (double)sums,
                           .operations = operations_of(keys, q, 5), .product = TL_FLASH_PRODUCT,
                           .ordered_heads = w->unordered ? 0 : window.heads,
                           .ordered_blocks = tl_divide_up(keys.count, BLOCK), .ordered_bytes = (double)sums});
}

static void backward(tl_workspace *w, tl_window window, tl_operands x, tl_matrix log_sums, tl_operands d)
{
    tl_ctx *ctx = w->ctx;
    span keys = span_of(window, x);
    account_backward(w, window, keys, x.q);
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor results[3] = {0};
    if (tl_live(w)) {
        tl_tensor by_query = tl_reshape(ctx, tl_view(w, log_sums), TL_SHAPE(1, window.heads, x.q.rows));
        bool before = ts_deterministic(!w->unordered);
        /* Undefined are the cumulative lengths, and the state of a generator that only dropout reads. */
        tl_call(ctx, "_flash_attention_backward",
                TL_ARGS(by_head(w, window, d.out), by_head(w, window, x.q),
                        by_head(w, window, tl_rows(x.k, keys.first, keys.count)),
                        by_head(w, window, tl_rows(x.v, keys.first, keys.count)), by_head(w, window, x.out),
                        TL_T(by_query), TL_UNDEFINED, TL_UNDEFINED, TL_I(x.q.rows), TL_I(keys.count), TL_R(0),
                        TL_B(false), TL_UNDEFINED, TL_UNDEFINED, TL_NONE, TL_I(keys.left), TL_I(keys.right)),
                results, TL_COUNT(results));
        ts_deterministic(before);
    }
    tl_assign(w, d.q, result_of(w, results[0], x.q.rows, x.q.columns, TS_BFLOAT16));
    tl_accumulate(w, tl_rows(d.k, keys.first, keys.count),
                  result_of(w, results[1], keys.count, x.q.columns, TS_BFLOAT16));
    tl_accumulate(w, tl_rows(d.v, keys.first, keys.count),
                  result_of(w, results[2], keys.count, x.q.columns, TS_BFLOAT16));
    tl_scope_close(ctx, scope);
}

/* The deterministic backward starts the same number of blocks for each head, enough for all multiprocessors.
 * Unless the heads divide those, a few blocks are left over and double the time. The A100 has 108 and the
 * H100 132, so each call gets a divisor of 12. */
static int64_t heads_at_once(const tl_workspace *w, int64_t left)
{
    int64_t heads = left;
    while (!w->unordered && 12 % heads != 0)
        heads--;
    return heads;
}

static tl_operands some_columns(tl_operands x, int64_t first, int64_t count)
{
    return (tl_operands){tl_columns(x.q, first, count), tl_columns(x.k, first, count),
                         tl_columns(x.v, first, count), tl_columns(x.out, first, count)};
}

void tl_flash_backward(tl_workspace *w, tl_window window, tl_operands x, tl_matrix log_sums, tl_operands d)
{
    int64_t width = x.q.columns / window.heads;
    tl_window some = window;
    for (int64_t head = 0; head < window.heads; head += some.heads) {
        some.heads = heads_at_once(w, window.heads - head);
        backward(w, some, some_columns(x, head * width, some.heads * width),
                 tl_rows(log_sums, head, some.heads), some_columns(d, head * width, some.heads * width));
    }
}
