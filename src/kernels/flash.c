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
/* Heads times runs. So many fill 97% of two waves on an H100, and 79% of three on an A100. */
enum { HEADS_OF_A_BATCH = 256 };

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

/* The rows as a batch of runs, which start every `step` rows and may overlap. */
static ts_arg in_runs(const tl_workspace *w, tl_window window, tl_matrix m, int64_t step)
{
    tl_ctx *ctx = w->ctx;
    int64_t width = m.columns / window.heads, length = m.rows - (window.runs - 1) * step;
    return TL_T(TL_OP("as_strided", TL_T(tl_view(w, m)), TL_INTS(window.runs, length, window.heads, width),
                      TL_INTS((window.runs > 1 ? step : length) * m.stride, m.stride, width, 1)));
}

static ts_arg by_head(const tl_workspace *w, tl_window window, tl_matrix m)
{
    window.runs = 1;
    return in_runs(w, window, m, 0);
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
 * dq in float32, with padded heads, and rounds it afterwards. `keys` are those of one run. Nothing hides the
 * time in which a block of threads fetches and stores keys that another run has too. */
static void account_backward(tl_workspace *w, tl_window window, span keys, tl_matrix q)
{
    int64_t width = q.columns / window.heads, heads = window.runs * window.heads, step = q.rows / window.runs,
            sums = 4 * tl_round_up(step, BLOCK) * heads * tl_round_up(width, width <= 128 ? 32 : 64),
            copies = w->unordered ? 1 : tl_divide_up(MOST_MULTIPROCESSORS, heads);
    double of_queries = tl_bytes_of(q), of_keys = 2 * (double)(window.runs * keys.count * q.columns),
           of_overlaps = 2 * (double)((window.runs - 1) * (keys.count - step) * q.columns);
    w->library = TL_MAX(w->library, (int64_t)(4 * of_queries + 2 * of_keys) + copies * sums);
    tl_charge(w, (tl_cost){TL_COST_WINDOW, .bytes = 7 * of_queries + 2 * (double)sums + 4 * of_overlaps,
                           .more_launches = 3});
    tl_charge(w, (tl_cost){TL_COST_WINDOW,
                           .bytes = 2 * of_queries + 4 * (of_keys - of_overlaps) + 2 * (double)sums,
                           .operations = operations_of(keys, q, 5), .product = TL_FLASH_PRODUCT,
                           .ordered_heads = w->unordered ? 0 : heads,
                           .ordered_blocks = tl_divide_up(keys.count, BLOCK), .ordered_bytes = (double)sums});
}

/* From [head, query] to a contiguous [run, head, query]. Undefined in a trial. */
static tl_tensor sums_in_runs(tl_workspace *w, tl_matrix log_sums, int64_t runs)
{
    tl_ctx *ctx = w->ctx;
    if (runs > 1 || log_sums.stride != log_sums.columns)
        tl_charge(w, (tl_cost){TL_COST_COPIES, .bytes = 2 * tl_bytes_of(log_sums)});
    if (!tl_live(w))
        return (tl_tensor){0};

    int64_t step = log_sums.columns / runs;
    return TL_OP("contiguous",
                 TL_T(TL_OP("as_strided", TL_T(tl_view(w, log_sums)), TL_INTS(runs, log_sums.rows, step),
                            TL_INTS(step, log_sums.stride, 1))));
}

/* One call. If there are several runs, the windows of all queries must lie within the keys. */
static void backward(tl_workspace *w, tl_window window, tl_operands x, tl_matrix log_sums, tl_operands d)
{
    tl_ctx *ctx = w->ctx;
    int64_t step = x.q.rows / window.runs;
    span all = span_of(window, x), keys = all;
    keys.count -= x.q.rows - step;
    account_backward(w, window, keys, x.q);

    tl_scope scope = tl_scope_open(ctx);
    tl_tensor results[3] = {0}, by_query = sums_in_runs(w, log_sums, window.runs);
    if (tl_live(w)) {
        bool before = ts_deterministic(!w->unordered);
        /* Undefined are the cumulative lengths, and the state of a generator that only dropout reads. */
        tl_call(ctx, "_flash_attention_backward",
                TL_ARGS(in_runs(w, window, d.out, step), in_runs(w, window, x.q, step),
                        in_runs(w, window, tl_rows(x.k, all.first, all.count), step),
                        in_runs(w, window, tl_rows(x.v, all.first, all.count), step),
                        in_runs(w, window, x.out, step), TL_T(by_query), TL_UNDEFINED, TL_UNDEFINED,
                        TL_I(step), TL_I(keys.count), TL_R(0), TL_B(false), TL_UNDEFINED, TL_UNDEFINED,
                        TL_NONE, TL_I(keys.left), TL_I(keys.right)),
                results, TL_COUNT(results));
        ts_deterministic(before);
    }

    tl_assign(w, d.q, result_of(w, results[0], x.q.rows, x.q.columns, TS_BFLOAT16));
    const tl_matrix of_keys[] = {d.k, d.v};
    for (size_t i = 0; i < TL_COUNT(of_keys); i++)
        tl_accumulate_pieces(w, tl_rows(of_keys[i], all.first, all.count),
                             result_of(w, results[1 + i], window.runs * keys.count, x.q.columns, TS_BFLOAT16),
                             window.runs);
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

static tl_operands some_queries(tl_operands x, int64_t first, int64_t count)
{
    return (tl_operands){tl_rows(x.q, first, count), x.k, x.v, tl_rows(x.out, first, count)};
}

/* Consecutive queries of a tile, in so many equal runs. */
typedef struct {
    int64_t first, count, runs;
} stretch;

static void stretch_backward(tl_workspace *w, tl_window window, stretch s, tl_operands x, tl_matrix log_sums,
                             tl_operands d)
{
    x = some_queries(x, s.first, s.count);
    d = some_queries(d, s.first, s.count);
    int64_t width = x.q.columns / window.heads;
    tl_window some = {.reach = window.reach, .first = window.first + s.first, .runs = s.runs};
    for (int64_t head = 0; s.count > 0 && head < window.heads; head += some.heads) {
        some.heads = s.runs > 1 ? window.heads : heads_at_once(w, window.heads - head);
        backward(w, some, some_columns(x, head * width, some.heads * width),
                 tl_part_of(log_sums, head, some.heads, s.first, s.count),
                 some_columns(d, head * width, some.heads * width));
    }
}

/* The deterministic backward zeroes and sums a copy of dq for each block of threads that a head has. A batch
 * with more heads than there are multiprocessors needs only one. So the queries whose windows are whole are
 * cut into runs, unless those would be so short that their overlapping keys cost more than the copies. */
static stretch choose_batch(const tl_workspace *w, tl_window window, tl_operands x)
{
    int64_t first = TL_MAX(window.reach - window.first, 0),
            end = TL_MIN(x.q.rows, x.k.rows - window.reach - window.first),
            runs = window.runs > 0 ? window.runs : HEADS_OF_A_BATCH / window.heads;
    if (w->unordered || runs < 2 || end - first < runs)
        return (stretch){0};

    int64_t step = (end - first) / runs;
    if (window.runs == 0) {
        step -= step % BLOCK;
        if (step == 0 || 3 * step < 2 * window.reach)
            return (stretch){0};
    }
    /* What is left over joins the queries at an end of the mesh, if the tile has any. */
    return (stretch){.first = first > 0 ? end - runs * step : 0, .count = runs * step, .runs = runs};
}

void tl_flash_backward(tl_workspace *w, tl_window window, tl_operands x, tl_matrix log_sums, tl_operands d)
{
    stretch batch = choose_batch(w, window, x);
    int64_t end = batch.first + batch.count;
    const stretch all[] = {{0, batch.first, .runs = 1}, batch, {end, x.q.rows - end, .runs = 1}};
    for (size_t i = 0; i < TL_COUNT(all); i++)
        stretch_backward(w, window, all[i], x, log_sums, d);
}
