/* Each check runs twice: as a trial that sizes the workspace, and then live. Only the second time does it
 * compare with the plain version. The seed takes turns among an operation's options. */
#include "kernels/selftest.h"

#include "base/ops.h"
#include "base/random.h"
#include "kernels/attention.h"
#include "kernels/edges.h"
#include "kernels/fold.h"
#include "kernels/fused.h"
#include "kernels/loss.h"
#include "kernels/noise.h"
#include "kernels/norm.h"
#include "kernels/one_pass.h"
#include "kernels/reference.h"
#include "kernels/window.h"

#include <math.h>

typedef struct {
    tl_workspace work;
    tl_problem problem;
    tl_random random;
    double error;
} bench;

/* The tensor, for the plain version, has the values of the matrix, rounded to its type. Gradients start at
 * zero. */
static tl_weights draw(bench *b, ts_dtype type, int64_t rows, int64_t columns, double size)
{
    tl_workspace *w = &b->work;
    tl_ctx *ctx = w->ctx;
    if (rows * columns == 0)
        return (tl_weights){0};
    tl_weights x = {.value = tl_take(w, rows, columns, type, true),
                    .gradient = tl_take(w, rows, columns, TS_FLOAT32, true)};
    if (!tl_live(w))
        return x;
    float *values = TL_NEW(ctx, float, (size_t)(rows * columns));
    for (int64_t i = 0; i < rows * columns; i++)
        values[i] = (float)tl_random_uniform(&b->random, -size, size);
    tl_copy(ctx, tl_view(w, x.value), tl_from_floats(ctx, values, TS_CPU, TL_SHAPE(rows, columns)));
    TL_OP("zero_", TL_T(tl_view(w, x.gradient)));
    x.tensor = TL_OP("clone", TL_T(tl_cast(ctx, tl_view(w, x.value), TS_FLOAT32)));
    tl_require_gradient(ctx, x.tensor, true);
    return x;
}

static tl_tensor as_vector(tl_ctx *ctx, tl_weights x)
{
    return tl_has(x.value) ? tl_reshape(ctx, x.tensor, TL_SHAPE(-1)) : x.tensor;
}

static void compare(bench *b, tl_matrix found, tl_tensor expected)
{
    tl_ctx *ctx = b->work.ctx;
    if (!tl_has(found))
        return;
    const float *ours = tl_read(ctx, tl_view(&b->work, found)), *theirs = tl_read(ctx, expected);
    double difference = 0, size = 0.1;
    for (int64_t i = 0; tl_ok(ctx) && i < found.rows * found.columns; i++) {
        difference = isnan(ours[i] - theirs[i]) ? INFINITY : fmax(difference, fabsf(ours[i] - theirs[i]));
        size = fmax(size, fabsf(theirs[i]));
    }
    b->error = fmax(b->error, difference / size);
}

/* Of the sum of result * weights. */
static void compare_gradients(bench *b, tl_tensor result, tl_tensor weights, const tl_weights *leaves,
                              size_t count)
{
    tl_ctx *ctx = b->work.ctx;
    tl_backward(ctx, TL_OP("sum", TL_T(tl_mul(ctx, result, weights))));
    for (size_t i = 0; i < count; i++)
        if (tl_has(leaves[i].gradient))
            compare(b, leaves[i].gradient, tl_gradient(ctx, leaves[i].tensor));
}
#define LEAVES(...) (tl_weights[]){__VA_ARGS__}, TL_COUNT(((tl_weights[]){__VA_ARGS__}))

/* Reversed rows, and reversed columns in every other turn, are added to scattered rows. */
static void check_combine(bench *b, int64_t rows, int64_t channels)
{
    tl_workspace *w = &b->work;
    tl_ctx *ctx = w->ctx;
    int64_t count = TL_MAX(rows, channels);
    int32_t *falling = TL_NEW(ctx, int32_t, (size_t)count),
            *even = TL_NEW(ctx, int32_t, (size_t)rows);
    for (int64_t i = 0; i < count; i++)
        falling[i] = (int32_t)(count - 1 - i);
    for (int64_t i = 0; i < rows; i++)
        even[i] = (int32_t)(2 * i);
    tl_weights a = draw(b, TS_FLOAT32, rows, channels, 1),
               out = draw(b, tl_storage(w->on), 2 * rows, channels + b->problem.out, 1);
    if (!tl_live(w))
        return;

    const int32_t *reversed = tl_upload(ctx, w->on, falling, 4 * count);
    bool flips_columns = b->problem.seed % 2;
    tl_combine(w, (tl_combine_job){.out = out.value,
                                   .a = a.value,
                                   .b = out.value,
                                   .out_rows = tl_upload(ctx, w->on, even, 4 * rows),
                                   .a_rows = reversed + count - rows,
                                   .a_columns = flips_columns ? reversed + count - channels : NULL});
    tl_tensor added = TL_OP("flip", TL_T(a.tensor), flips_columns ? TL_INTS(0, 1) : TL_INTS(0));
    compare(b, out.value,
            TL_OP("index_add", TL_T(out.tensor), TL_I(0),
                  TL_T(tl_index_tensor(ctx, even, rows, w->on.device)),
                  TL_T(TL_OP("constant_pad_nd", TL_T(added), TL_INTS(0, b->problem.out)))));
}

static void check_pieces(bench *b, int64_t rows, int64_t channels)
{
    enum { PIECES = 4 };
    tl_workspace *w = &b->work;
    tl_ctx *ctx = w->ctx;
    int64_t step = 1 + rows / 3, beyond = (PIECES - 1) * step;
    tl_weights a = draw(b, tl_storage(w->on), PIECES * rows, channels, 1),
               out = draw(b, tl_storage(w->on), rows + beyond, channels, 1);
    tl_accumulate_pieces(w, out.value, a.value, PIECES);
    if (!tl_live(w))
        return;

    tl_tensor plain = out.tensor;
    for (int64_t piece = 0; piece < PIECES; piece++)
        plain = tl_add(ctx, plain,
                       TL_OP("constant_pad_nd", TL_T(tl_narrow(ctx, a.tensor, 0, piece * rows, rows)),
                             TL_INTS(0, 0, piece * step, beyond - piece * step)));
    compare(b, out.value, plain);
}

/* Takes 12 turns: nothing, a norm or GELU first; with and without a residual; trained and frozen. */
static void check_linear(bench *b, int64_t rows, int64_t in)
{
    tl_workspace *w = &b->work;
    tl_ctx *ctx = w->ctx;
    uint64_t seed = b->problem.seed;
    int64_t out = b->problem.out, normed = seed % 3 == 1, residual = (int64_t)(seed % 2);
    tl_linear layer = {{draw(b, TS_FLOAT32, out, in, 1), .bias = draw(b, TS_FLOAT32, 1, out, 1)},
                       {draw(b, TS_FLOAT32, normed, in, 1), .bias = draw(b, TS_FLOAT32, normed, in, 1)},
                       .gelu = seed % 3 == 2};
    if (seed % 12 >= 6)
        layer.linear.weight.gradient = TL_NO_MATRIX;
    ts_dtype narrow = w->on.products;
    tl_weights x = draw(b, normed && residual ? TS_FLOAT32 : narrow, rows, in, 7),
               g = draw(b, seed % 4 == 2 ? narrow : TS_FLOAT32, rows, out, 1),
               y = draw(b, residual ? TS_FLOAT32 : narrow, rows, out, 1),
               extra = draw(b, TS_FLOAT32, rows * residual, in, 1);
    layer = tl_linear_prepare(w, layer, TL_FORWARD | TL_BACKWARD);
    tl_linear_forward(w, &layer, x.value, residual ? y.value : TL_NO_MATRIX, y.value);
    tl_assign(w, x.gradient, extra.value);
    tl_linear_backward(w, &layer, x.value, g.value, residual ? x.gradient : TL_NO_MATRIX, x.gradient);
    if (!tl_live(w))
        return;

    tl_tensor a = seed % 3 ? tl_reference_activate(ctx, x.tensor, as_vector(ctx, layer.norm.weight),
                                                   as_vector(ctx, layer.norm.bias))
                           : x.tensor;
    tl_tensor plain =
        TL_OP("linear", TL_T(a), TL_T(layer.linear.weight.tensor), TL_T(as_vector(ctx, layer.linear.bias)));
    compare(b, y.value, residual ? tl_add(ctx, plain, y.tensor) : plain);
    if (residual)
        compare_gradients(b, x.tensor, extra.tensor, NULL, 0);
    compare_gradients(b, plain, g.tensor,
                      LEAVES(x, layer.linear.weight, layer.linear.bias, layer.norm.weight, layer.norm.bias));
}

static void check_modulation(bench *b, int64_t rows, int64_t in)
{
    tl_workspace *w = &b->work;
    tl_ctx *ctx = w->ctx;
    int64_t out = b->problem.out, channels = b->problem.seed % 2 ? 4 : 1 + (int64_t)(b->problem.seed % 7);
    tl_linear layer = {{draw(b, TS_FLOAT32, out, in, 1), .bias = draw(b, TS_FLOAT32, 1, out, 1)},
                       .norm = {draw(b, TS_FLOAT32, 1, in, 1), .bias = draw(b, TS_FLOAT32, 1, in, 1)}};
    tl_weights x = draw(b, TS_FLOAT32, rows, in, 7), g = draw(b, TS_FLOAT32, rows, out, 1),
               y = draw(b, TS_FLOAT32, rows, out, 1), noise = draw(b, TS_FLOAT32, rows, channels, 1),
               table = draw(b, TS_FLOAT32, channels, 2 * in, 0.5);
    layer.modulation = (tl_modulation){noise.value, noise.gradient, table.value, table.gradient};
    layer = tl_linear_prepare(w, layer, TL_FORWARD | TL_BACKWARD);
    tl_linear_forward(w, &layer, x.value, TL_NO_MATRIX, y.value);
    tl_linear_backward(w, &layer, x.value, g.value, TL_NO_MATRIX, x.gradient);
    if (!tl_live(w))
        return;

    tl_tensor both = tl_add(ctx, TL_OP("mm", TL_T(noise.tensor), TL_T(table.tensor)),
                            TL_CAT(1, layer.norm.weight.tensor, layer.norm.bias.tensor)),
              standard = TL_OP("layer_norm", TL_T(x.tensor), TL_INTS(in)),
              a = tl_add(ctx, tl_add(ctx, standard, tl_mul(ctx, standard, tl_narrow(ctx, both, 1, 0, in))),
                         tl_narrow(ctx, both, 1, in, in)),
              plain = TL_OP("linear", TL_T(a), TL_T(layer.linear.weight.tensor),
                            TL_T(as_vector(ctx, layer.linear.bias)));
    compare(b, y.value, plain);
    compare_gradients(b, plain, g.tensor,
                      LEAVES(x, layer.linear.weight, layer.norm.weight, layer.norm.bias, noise, table));
}

static void check_fold(bench *b, int64_t rows, int64_t channels)
{
    tl_workspace *w = &b->work;
    tl_ctx *ctx = w->ctx;
    int64_t out = b->problem.out, inputs = tl_round_up(out + 1, TL_LANES);
    tl_fold fold = {.embedding = draw(b, TS_FLOAT32, channels, inputs, 1), .two_terms = -1};
    fold.norm = (tl_layer){draw(b, TS_FLOAT32, 1, channels, 1), .bias = draw(b, TS_FLOAT32, 1, channels, 1)};
    fold.linear = (tl_layer){draw(b, TS_FLOAT32, out, channels, 1), .bias = draw(b, TS_FLOAT32, 1, out, 1)};
    tl_weights x = draw(b, TS_FLOAT32, rows, inputs - 1, 2), g = draw(b, tl_storage(w->on), rows, out, 1);
    tl_matrix both = tl_scratch(w, rows, 2 * inputs), y = tl_take(w, rows, out, tl_storage(w->on), true);
    tl_assign(w, both, x.value);
    tl_clear(w, tl_last_column(fold.embedding.value));

    tl_fold_prepare(w, &fold, tl_fold_form(w, &fold, false), TL_FORWARD | TL_BACKWARD);
    tl_fold_begin_rows(w, &fold, both);
    tl_fold_forward(w, &fold, both, y);
    tl_assign(w, x.gradient, tl_fold_backward(w, &fold, both, g.value, true));
    tl_fold_finish(w, &fold);
    tl_clear(w, tl_last_column(fold.embedding.gradient));
    if (!tl_live(w))
        return;

    tl_tensor embedded =
        TL_OP("linear", TL_T(x.tensor), TL_T(tl_narrow(ctx, fold.embedding.tensor, 1, 0, inputs - 1)));
    tl_tensor a = tl_reference_activate(ctx, embedded, as_vector(ctx, fold.norm.weight),
                                        as_vector(ctx, fold.norm.bias));
    tl_tensor plain =
        TL_OP("linear", TL_T(a), TL_T(fold.linear.weight.tensor), TL_T(as_vector(ctx, fold.linear.bias)));
    compare(b, y, plain);
    compare_gradients(
        b, plain, g.tensor,
        LEAVES(x, fold.embedding, fold.norm.weight, fold.norm.bias, fold.linear.weight, fold.linear.bias));
}

/* Of 2 to 50 members, in two groups, against the definition's first form. */
static void check_crps(bench *b, int64_t rows, int64_t channels)
{
    tl_workspace *w = &b->work;
    tl_ctx *ctx = w->ctx;
    int members = 2 + (int)(b->problem.seed % 49), half = members / 2;
    rows = TL_MIN(rows, 5);
    channels += 1;
    tl_weights y = draw(b, TS_FLOAT32, members * rows, channels, 1),
               target = draw(b, TS_FLOAT32, rows, channels, 1),
               by_column = draw(b, TS_FLOAT32, 1, channels, 1), by_row = draw(b, TS_FLOAT32, rows, 1, 1);
    if (tl_live(w))
        TL_OP("fill_.Scalar", TL_T(tl_view(w, tl_columns(target.value, 0, 1))), TL_R(NAN));
    for (int group = 0; group < 2; group++) {
        int first = group * half, count = group == 0 ? half : members - half;
        tl_crps(w, (tl_crps_job){.first = first,
                                 .count = count,
                                 .members = members,
                                 .y = y.value,
                                 .gradient = tl_rows(y.gradient, first * rows, count * rows),
                                 .target = target.value,
                                 .column_weights = by_column.value,
                                 .row_weights = by_row.value.data,
                                 .alpha = 0.95F,
                                 .scale = 10,
                                 .losses = by_row.gradient.data});
    }
    if (!tl_live(w))
        return;

    tl_tensor terms[2];
    tl_reference_crps_terms(ctx, tl_reshape(ctx, y.tensor, TL_SHAPE(members, rows, channels)),
                            tl_view(w, target.value), terms);
    tl_tensor plain = tl_sub(ctx, terms[0], tl_scale(ctx, terms[1], (members - 0.05) / (2 * (members - 1)))),
              losses =
                  tl_scale(ctx,
                           tl_mul(ctx, TL_OP("mm", TL_T(plain), TL_T(tl_transpose(ctx, by_column.tensor))),
                                  by_row.tensor),
                           10);
    compare(b, by_row.gradient, losses);
    compare_gradients(b, losses, TL_OP("ones_like", TL_T(losses)), LEAVES(y));
}

static void check_head_norm(bench *b, int64_t rows, int64_t channels)
{
    tl_workspace *w = &b->work;
    tl_layer norm = {.weight = draw(b, TS_FLOAT32, 1, b->problem.width, 1)};
    tl_weights x = draw(b, tl_storage(w->on), rows, channels, 3),
               y = draw(b, tl_storage(w->on), rows, channels, 1), g = draw(b, TS_FLOAT32, rows, channels, 1);
    tl_assign(w, x.gradient, g.value);
    tl_activate_backward(w, &norm, x.value, tl_activate(w, &norm, x.value, y.value), x.gradient, TL_NO_MATRIX,
                         x.gradient);
    if (!tl_live(w))
        return;

    tl_tensor plain = tl_reference_activate(w->ctx, x.tensor, as_vector(w->ctx, norm.weight), (tl_tensor){0});
    compare(b, y.value, plain);
    compare_gradients(b, plain, g.tensor, LEAVES(x, norm.weight));
}

/* Some targets have no edges, and some sources feed none. */
static tl_links draw_links(bench *b, int64_t targets)
{
    enum { DEGREE = 12 };
    int32_t *source = TL_NEW(b->work.ctx, int32_t, (size_t)targets * DEGREE),
            *target = TL_NEW(b->work.ctx, int32_t, (size_t)targets * DEGREE);
    tl_links links = {source, target, .n_sources = 2 * targets + 1, .n_targets = targets,
                      .gathered = b->problem.seed % 2};
    for (int32_t t = 0; t < targets; t++) {
        for (size_t degree = t == 0 ? DEGREE : tl_random_index(&b->random, DEGREE); degree > 0; degree--) {
            source[links.n_edges] = (int32_t)tl_random_index(&b->random, (size_t)links.n_sources);
            target[links.n_edges++] = t;
        }
    }
    return links;
}

static void check_sparse(bench *b, int64_t rows, int64_t channels)
{
    tl_workspace *w = &b->work;
    tl_ctx *ctx = w->ctx;
    tl_links links = draw_links(b, rows);
    tl_weights weights = draw(b, TS_FLOAT32, links.n_edges, 1, 1),
               a = draw(b, TS_FLOAT32, links.n_sources, channels, 1),
               out = draw(b, TS_FLOAT32, rows, channels, 1);
    if (!tl_live(w))
        return;

    int32_t *start = TL_NEW(ctx, int32_t, (size_t)rows + 1);
    for (int64_t e = 0; e < links.n_edges; e++)
        for (int64_t row = links.target[e] + 1; row <= rows; row++)
            start[row]++;
    tl_sparse sparse = {rows, tl_upload(ctx, w->on, start, 4 * (rows + 1)),
                        tl_upload(ctx, w->on, links.source, 4 * links.n_edges), weights.value.data};
    bool add = b->problem.seed % 2;
    tl_sparse_product(w, out.value, add, sparse, 0, a.value);
    tl_tensor terms = tl_mul(
        ctx, tl_gather(ctx, a.tensor, 0, tl_index_tensor(ctx, links.source, links.n_edges, w->on.device)),
        weights.tensor);
    compare(b, out.value,
            TL_OP("index_add", TL_T(tl_scale(ctx, out.tensor, add)), TL_I(0),
                  TL_T(tl_index_tensor(ctx, links.target, links.n_edges, w->on.device)), TL_T(terms)));
}

/* The matrices of a check of attention. */
enum { Q, K, V, OUT, D_OUT, OPERANDS };

static void attend_tile(tl_workspace *w, const tl_attention *attention, const tl_tile *tile,
                        const tl_weights all[OPERANDS])
{
    tl_mark mark = w->used;
    tl_matrix keys[2], d_keys[2];
    for (int i = 0; i < 2; i++) {
        tl_matrix whole = all[K + i].value;
        keys[i] = tile->gathered ? tl_take(w, tile->n_sources, whole.columns, whole.type, false) : whole;
        d_keys[i] = tile->gathered ? tl_take(w, tile->n_sources, whole.columns, tl_storage(w->on), false)
                                   : all[K + i].gradient;
        if (tile->gathered)
            tl_combine(w, (tl_combine_job){.out = keys[i], .a = whole, .a_rows = tile->sources});
    }
    tl_operands x = {tl_of_tile(all[Q].value, tile), keys[0], keys[1], tl_of_tile(all[OUT].value, tile)};
    tl_operands d = {tl_of_tile(all[Q].gradient, tile), d_keys[0], d_keys[1],
                     tl_of_tile(all[D_OUT].value, tile)};
    tl_attention_backward(w, attention, tile, x, tl_attention_forward(w, attention, tile, x, false), d);
    for (int i = 0; tile->gathered && i < 2; i++)
        tl_combine(w, (tl_combine_job){.out = all[K + i].gradient,
                                       .a = d_keys[i],
                                       .b = all[K + i].gradient,
                                       .out_rows = tile->sources});
    w->used = mark;
}

/* Sums of both ends go to the edges, and a gradient of the edges goes back to both. */
static void check_edges(bench *b, int64_t rows, int64_t channels)
{
    tl_workspace *w = &b->work;
    tl_ctx *ctx = w->ctx;
    tl_links links = draw_links(b, rows);
    links.gathered = false;
    tl_tiling tiling = tl_tiling_new(ctx, links, w->tile_rows);
    ts_dtype type = b->problem.seed % 2 ? TS_FLOAT32 : w->on.products;
    tl_weights edges = draw(b, type, links.n_edges, channels, 1),
               g = draw(b, type, links.n_edges, channels, 1), targets = draw(b, type, rows, channels, 1),
               sources = draw(b, type, links.n_sources, channels, 1);
    if (!tl_live(w))
        return;

    tl_tiling_upload(ctx, &tiling, w->on);
    for (const tl_tile *tile = tiling.tiles; tile < tiling.tiles + tiling.count; tile++) {
        tl_matrix own = tl_edges_of_tile(edges.value, tile), gradient = tl_edges_of_tile(g.value, tile);
        tl_edges_add_ends(w, (tl_ends_job){.tile = *tile,
                                           .out = own,
                                           .of_edges = own,
                                           .of_targets = tl_of_tile(targets.value, tile),
                                           .of_sources = sources.value});
        tl_edges_sum_at_targets(w, tile, gradient, tl_of_tile(targets.gradient, tile), false);
        tl_edges_sum_at_sources(w, tile, gradient, sources.gradient, true);
    }

    tl_tensor target = tl_index_tensor(ctx, links.target, links.n_edges, w->on.device),
              source = tl_index_tensor(ctx, links.source, links.n_edges, w->on.device);
    tl_tensor ends = tl_add(ctx, tl_gather(ctx, targets.tensor, 0, target),
                            tl_gather(ctx, sources.tensor, 0, source)),
              plain = tl_add(ctx, edges.tensor, ends);
    compare(b, edges.value, plain);
    compare_gradients(b, plain, g.tensor, LEAVES(targets, sources));
}

/* Takes 4 turns: in float32 and in the type of the products, each with and without further terms. */
static void check_norm(bench *b, int64_t rows, int64_t channels)
{
    tl_workspace *w = &b->work;
    tl_ctx *ctx = w->ctx;
    ts_dtype type = b->problem.seed % 2 ? TS_FLOAT32 : w->on.products;
    int64_t further = (int64_t)(b->problem.seed / 2 % 2);
    tl_layer norm = {.weight = draw(b, TS_FLOAT32, 1, channels, 1), .eps = 0.25F};
    norm.bias = draw(b, TS_FLOAT32, 1, channels, 1);
    tl_weights x = draw(b, type, rows, channels, 3), y = draw(b, type, rows, channels, 1),
               g = draw(b, type, rows, channels, 1), term = draw(b, TS_FLOAT32, further * rows, channels, 1);
    tl_norm_forward(w, &norm, x.value, term.value, y.value);
    tl_norm_backward(w, &norm, x.value, g.value, term.value, x.gradient);
    if (!tl_live(w))
        return;

    tl_tensor plain =
        TL_OP("layer_norm", TL_T(x.tensor), TL_INTS(channels), TL_T(as_vector(ctx, norm.weight)),
              TL_T(as_vector(ctx, norm.bias)), TL_R(norm.eps));
    compare(b, y.value, further ? tl_add(ctx, plain, term.tensor) : plain);
    if (further)
        compare_gradients(b, x.tensor, term.tensor, NULL, 0);
    compare_gradients(b, plain, g.tensor, LEAVES(x, norm.weight, norm.bias));
}

/* Takes 2 turns: GELU, and a norm behind a sum. A CPU has no such kernels. */
static void check_one_pass(bench *b, int64_t rows, int64_t channels)
{
    tl_workspace *w = &b->work;
    tl_ctx *ctx = w->ctx;
    if (!tl_like_gpu(w->on))
        return;
    int64_t normed = (int64_t)(b->problem.seed % 2);
    channels = tl_round_up(channels, TL_LANES);
    ts_dtype narrow = w->on.products, type = normed ? TS_FLOAT32 : narrow;
    tl_layer norm = {draw(b, TS_FLOAT32, normed, channels, 1),
                     .bias = draw(b, TS_FLOAT32, normed, channels, 1)};
    tl_weights x = draw(b, narrow, rows, channels, 3), g = draw(b, narrow, rows, channels, 1),
               addend = draw(b, TS_FLOAT32, normed * rows, channels, 1),
               sums = draw(b, TS_FLOAT32, 2, channels, 1);
    tl_matrix y = tl_take(w, rows, normed * channels, narrow, true),
              dx = tl_take(w, rows, channels, type, true);
    if (normed)
        tl_one_pass_norm(w, &norm, x.value, addend.value, addend.value, y);

    tl_one_pass_gradients of = {normed ? addend.value : x.value, g.value, .dx = dx, .activates = true,
                                .of_dx = tl_one_pass_room(w, &norm, dx)};
    tl_one_pass_backward(w, &norm, of);
    tl_add_column_sums(w, tl_rows(sums.gradient, 0, 1), of.of_dx.sums);
    tl_assign(w, x.gradient, dx);
    tl_add_column_sums(w, tl_rows(sums.gradient, 1, 1), x.gradient);
    if (!tl_live(w))
        return;

    tl_tensor plain = tl_reference_activate(ctx, normed ? tl_add(ctx, x.tensor, addend.tensor) : x.tensor,
                                            as_vector(ctx, norm.weight), as_vector(ctx, norm.bias));
    compare(b, y, plain);
    compare(b, g.value, plain);
    compare_gradients(b, plain, g.tensor, LEAVES(x, norm.weight, norm.bias));
    compare(b, of.of_dx.rounded, tl_gradient(ctx, x.tensor));
    tl_tensor total = tl_sum(ctx, tl_gradient(ctx, x.tensor), 0);
    compare(b, sums.gradient, TL_CAT(0, total, total));
}

static void check_attention(bench *b, int64_t rows, int64_t channels)
{
    tl_workspace *w = &b->work;
    tl_ctx *ctx = w->ctx;
    tl_links links = draw_links(b, rows);
    tl_tiling tiling = tl_tiling_new(ctx, links, w->tile_rows);
    if (tl_live(w))
        tl_tiling_upload(ctx, &tiling, w->on);
    tl_weights all[OPERANDS];
    /* Logits far apart make a GPU rescale its softmax. They would magnify float32's rounding beyond its
     * limit. */
    bool sharp = tl_storage(w->on) == TS_BFLOAT16 && b->problem.seed % 2;
    for (int i = 0; i < OPERANDS; i++)
        all[i] = draw(b, tl_storage(w->on), i == K || i == V ? links.n_sources : rows, channels,
                      i == Q && sharp ? 8 : 1.5);
    int64_t features = b->problem.out;
    tl_weights fixed = draw(b, TS_FLOAT32, links.n_edges, TL_MIN(features, 3), 1);
    tl_attention a = {
        b->problem.heads,
        {draw(b, TS_FLOAT32, channels, features, 0.5), .bias = draw(b, TS_FLOAT32, 1, channels, 0.5)},
        fixed.value,
        .learned = draw(b, TS_FLOAT32, links.n_edges, features - fixed.value.columns, 1)};
    a = tl_attention_prepare(w, a, true);
    for (int64_t t = 0; t < tiling.count; t++)
        attend_tile(w, &a, &tiling.tiles[t], all);
    tl_attention_finish(w, &a);
    if (!tl_live(w))
        return;

    tl_tensor e = TL_OP("linear", TL_T(TL_CAT(1, fixed.tensor, a.learned.tensor)),
                        TL_T(a.layer.weight.tensor), TL_T(as_vector(ctx, a.layer.bias)));
    tl_tensor plain =
        tl_reference_attention(ctx, links, a.heads, all[Q].tensor, all[K].tensor, all[V].tensor, e);
    compare(b, all[OUT].value, tl_add(ctx, plain, all[OUT].tensor));
    compare_gradients(b, plain, all[D_OUT].tensor,
                      LEAVES(all[Q], all[K], all[V], a.learned, a.layer.weight, a.layer.bias));
}

/* Of matrices that have two operands side by side, as in a block: q and the result, and k and v. */
static tl_operands side_by_side(tl_matrix own, tl_matrix pairs, int64_t first, int64_t count)
{
    int64_t channels = own.columns / 2;
    return (tl_operands){tl_part_of(own, first, count, 0, channels), tl_columns(pairs, 0, channels),
                         tl_columns(pairs, channels, channels),
                         tl_part_of(own, first, count, channels, channels)};
}

/* In three tiles, so that there are keys behind the queries, on both sides, and before them. */
static void check_window(bench *b, int64_t rows, int64_t channels)
{
    tl_workspace *w = &b->work;
    tl_ctx *ctx = w->ctx;
    int64_t nodes = 3 * rows;
    w->unordered = b->problem.seed % 2 == 0;
    tl_weights own = draw(b, tl_storage(w->on), nodes, 2 * channels, 2),
               pairs = draw(b, tl_storage(w->on), nodes, 2 * channels, 2),
               d_own = draw(b, tl_storage(w->on), nodes, 2 * channels, 1);
    tl_window window = {b->problem.heads, b->problem.out, .runs = b->problem.seed % 4 == 1 ? 3 : 0};
    for (; window.first < nodes; window.first += rows) {
        tl_operands x = side_by_side(own.value, pairs.value, window.first, rows);
        tl_window_backward(w, window, x, tl_window_forward(w, window, x, false),
                           side_by_side(d_own.value, pairs.gradient, window.first, rows));
    }
    if (!tl_live(w))
        return;

    tl_tensor plain = tl_reference_window(
        ctx, b->problem.heads, window.reach, tl_narrow(ctx, own.tensor, 1, 0, channels),
        tl_narrow(ctx, pairs.tensor, 1, 0, channels), tl_narrow(ctx, pairs.tensor, 1, channels, channels));
    compare(b, tl_columns(own.value, channels, channels), plain);
    compare_gradients(b, plain, tl_narrow(ctx, d_own.tensor, 1, channels, channels), LEAVES(pairs));
    compare(b, tl_columns(d_own.value, 0, channels),
            tl_narrow(ctx, tl_gradient(ctx, own.tensor), 1, 0, channels));
}

/* A bound, then the loss, with NaN in the first column of the target. */
static void check_loss(bench *b, int64_t rows, int64_t channels)
{
    tl_workspace *w = &b->work;
    tl_ctx *ctx = w->ctx;
    static const int32_t columns[] = {2, 0};
    channels += 2;
    tl_bound bound = {.columns = columns,
                      .count = 2,
                      .low = -0.3,
                      .high = 0.5,
                      .leaky = b->problem.seed % 2,
                      .total = (int)(b->problem.seed % 4) - 1},
             placed = bound;
    tl_weights y = draw(b, TS_FLOAT32, rows, channels, 1), target = draw(b, TS_FLOAT32, rows, channels, 1),
               carried = draw(b, TS_FLOAT32, rows, channels - 1, 1);
    tl_weights by_column = draw(b, TS_FLOAT32, 1, channels, 1), by_row = draw(b, TS_FLOAT32, rows, 1, 1);
    if (tl_live(w)) {
        placed.columns = tl_upload(ctx, w->on, columns, sizeof columns);
        TL_OP("fill_.Scalar", TL_T(tl_view(w, tl_columns(target.value, 0, 1))), TL_R(NAN));
    }
    tl_matrix before = tl_bound_forward(w, &placed, y.value, false);
    tl_squared_error(w, (tl_loss_job){.y = y.value,
                                      .target = target.value,
                                      .gradient = y.gradient,
                                      .carried = carried.value,
                                      .column_weights = by_column.value,
                                      .row_weights = by_row.value.data,
                                      .scale = 0.5F,
                                      .losses = by_row.gradient.data});
    tl_bound_backward(w, &placed, before, y.gradient);
    if (!tl_live(w))
        return;

    tl_tensor plain = tl_reference_bound(ctx, &bound, y.tensor);
    compare(b, y.value, plain);
    compare(b, carried.value, TL_OP("zeros_like", TL_T(carried.tensor)));
    tl_tensor losses = TL_OP("mm", TL_T(tl_reference_squared_error(ctx, plain, tl_view(w, target.value))),
                             TL_T(tl_transpose(ctx, by_column.tensor)));
    losses = tl_scale(ctx, tl_mul(ctx, losses, by_row.tensor), 0.5);
    compare(b, by_row.gradient, losses);
    compare_gradients(b, TL_CAT(1, tl_narrow(ctx, plain, 1, 0, channels - 1), losses),
                      TL_CAT(1, carried.tensor, TL_OP("ones_like", TL_T(losses))), LEAVES(y));
}

static void check_noise(bench *b, int64_t rows, int64_t channels)
{
    tl_workspace *w = &b->work;
    tl_weights out = draw(b, TS_FLOAT32, rows, channels, 0);
    tl_random random = b->random;
    tl_noise(w, (tl_noise_job){.key = random.state + 0x9e3779b97f4a7c15, .deviation = 2, .out = out.value});
    float *plain = TL_NEW(w->ctx, float, (size_t)(rows * channels));
    for (int64_t i = 0; i < rows * channels; i++) {
        uint64_t bits = tl_random_bits(&random);
        plain[i] = (float)(2 * sqrt(-2 * log((double)((bits >> 40) + 1) / 0x1p24)) *
                           cos(2 * M_PI * (double)(bits & 0xffffff) / 0x1p24));
    }
    if (tl_live(w))
        compare(b, out.value, tl_from_floats(w->ctx, plain, TS_CPU, TL_SHAPE(rows, channels)));
}

static void check_adamw(bench *b, int64_t rows, int64_t channels)
{
    tl_workspace *w = &b->work;
    tl_weights value = draw(b, TS_FLOAT32, rows, channels, 1), mean = draw(b, TS_FLOAT32, rows, channels, 0),
               square = draw(b, TS_FLOAT32, rows, channels, 0);
    for (int step = 1; step <= 3; step++) {
        tl_adamw adamw = {.rate = 0.01,
                          .beta1 = 0.9,
                          .beta2 = 0.95,
                          .epsilon = 1e-8,
                          .weight_decay = 0.1,
                          .clip = 2,
                          .step = step};
        tl_weights gradient = draw(b, TS_FLOAT32, rows, channels, 4);
        tl_adamw_update(w, &adamw, value.value, gradient.value, mean.value, square.value);
        if (!tl_live(w))
            continue;
        tl_reference_adamw(w->ctx, &adamw, value.tensor, gradient.tensor, mean.tensor, square.tensor);
        compare(b, value.value, value.tensor);
        compare(b, mean.value, mean.tensor);
        compare(b, square.value, square.tensor);
        compare(b, gradient.value, tl_view(w, gradient.gradient));
    }
}

static const struct {
    const char *name;
    void (*run)(bench *b, int64_t rows, int64_t channels);
} checks[TL_CHECKS] = {[TL_CHECK_COMBINE] = {"sums of rows", check_combine},
                       [TL_CHECK_LINEAR] = {"linear layers", check_linear},
                       [TL_CHECK_HEAD_NORM] = {"norms of heads", check_head_norm},
                       [TL_CHECK_ATTENTION] = {"attention", check_attention},
                       [TL_CHECK_LOSS] = {"bounds and the loss", check_loss},
                       [TL_CHECK_ADAMW] = {"AdamW", check_adamw},
                       [TL_CHECK_MODULATION] = {"conditional norms", check_modulation},
                       [TL_CHECK_CRPS] = {"the CRPS", check_crps},
                       [TL_CHECK_SPARSE] = {"sparse products", check_sparse},
                       [TL_CHECK_NOISE] = {"noise", check_noise},
                       [TL_CHECK_EDGES] = {"sums over edges", check_edges},
                       [TL_CHECK_NORM] = {"norms of rows", check_norm},
                       [TL_CHECK_WINDOW] = {"window attention", check_window},
                       [TL_CHECK_FOLD] = {"folded layers", check_fold},
                       [TL_CHECK_ONE_PASS] = {"norms and GELU in one pass", check_one_pass},
                       [TL_CHECK_PIECES] = {"sums of overlapping pieces", check_pieces}};

double tl_selftest_error(tl_ctx *ctx, tl_placement on, tl_checked which, tl_problem problem)
{
    tl_scope scope = tl_scope_open(ctx);
    bench b = {.work = {ctx, on, .tile_rows = problem.rows * 2 / 3 + 1}, .problem = problem};
    for (int live = 0; live < 2; live++) {
        b.random = tl_random_stream(problem.seed, 0);

        if (live)
            tl_workspace_begin(&b.work);
        /* NaN in either type, so that reading what was never written shows. */
        if (tl_live(&b.work))
            TL_OP("fill_.Scalar",
                  TL_T(tl_borrow(ctx, b.work.block, TS_BYTE, on.device, 1, b.work.size, b.work.size)),
                  TL_I(255));
        checks[which].run(&b, problem.rows, problem.heads * problem.width);
    }
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) ? b.error : INFINITY;
}

static double limit_of(tl_placement on)
{
    return on.products == TS_BFLOAT16 ? 3e-2 : 1e-4;
}

bool tl_selftest_products(tl_ctx *ctx, tl_placement on)
{
    /* A small layer after a norm, and a large one after GELU whose depth has several runs. */
    static const tl_problem problems[] = {{.seed = 1, .rows = 70, .heads = 1, .width = 50, .out = 40},
                                          {.seed = 2, .rows = 9, .heads = 1, .width = 1030, .out = 130}};
    double error = 0;
    for (size_t p = 0; p < TL_COUNT(problems); p++)
        error = fmax(error, tl_selftest_error(ctx, on, TL_CHECK_LINEAR, problems[p]));

    bool right = error < limit_of(on);
    if (!right && tl_ok(ctx))
        tl_note(
            ctx,
            "warning     the %s kernels for linear layers differ from their plain version by %.2g, so slower "
            "ones take their place; please report this with the processor's name",
            tl_fused_kernels(on)->name, error);
    return right;
}

void tl_selftest_kernels(tl_ctx *ctx, tl_placement on)
{
    /* In bfloat16, each has another form of attention. */
    static const tl_problem problems[] = {{.seed = 1, .rows = 35, .heads = 8, .width = 64, .out = 11},
                                          {.seed = 2, .rows = 40, .heads = 3, .width = 20, .out = 19},
                                          {.seed = 3, .rows = 9, .heads = 2, .width = 136, .out = 3}};
    for (tl_checked which = 0; which < TL_CHECKS; which++) {
        for (size_t p = 0; tl_ok(ctx) && p < TL_COUNT(problems); p++) {
            double error = tl_selftest_error(ctx, on, which, problems[p]);
            tl_check(ctx, error < limit_of(on),
                     "the %s kernels for %s differ from their plain version by %.2g, so they cannot be "
                     "trusted; set device=cpu, and report this with the GPU's name",
                     on.kernels->name, checks[which].name, error);
        }
    }
}
