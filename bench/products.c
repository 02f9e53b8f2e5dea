/* Times the products of a linear layer on a CPU in three ways (`make bench-products`).
 *
 *     products [fp32|bf16 ROWS IN OUT]...
 *
 * The first two are whole layers, with tlkit's own products and with libtorch's. They read and write float32,
 * add a bias, and add to the gradients of the bias and the weights. The third is oneDNN's bare products, with
 * factors that already have their type. Weights are packed or converted beforehand. The rates are the best of
 * several turns, in GFLOP/s, on OMP_NUM_THREADS threads. */
#include "base/date.h"
#include "base/random.h"
#include "kernels/device.h"
#include "kernels/linear.h"

#include <math.h>
#include <oneapi/dnnl/dnnl.h>
#include <stdlib.h>

typedef struct {
    const char *precision;
    int64_t rows, in, out;
} shape;

/* The tiles and layers of models with 128, 512 and 1024 channels. */
static const shape USUAL[] = {{"fp32", 4096, 128, 128},   {"fp32", 4096, 128, 512},
                              {"fp32", 1152, 512, 512},   {"fp32", 1152, 1024, 4096},
                              {"fp32", 1152, 4096, 1024}, {"bf16", 4096, 128, 128},
                              {"bf16", 4096, 128, 512},   {"bf16", 1152, 512, 512},
                              {"bf16", 1152, 1024, 4096}, {"bf16", 1152, 4096, 1024}};

static double operations_of(shape s)
{
    return 2 * (double)s.rows * (double)(s.in * s.out);
}

static int turns_of(shape s)
{
    return 3 + (int)fmin(2e9 / operations_of(s), 100);
}

typedef struct {
    double forward, backward; /* seconds; backward is both gradients */
} timing;

static tl_matrix draw(tl_workspace *w, int64_t rows, int64_t columns, ts_dtype type)
{
    tl_matrix m = tl_take(w, rows, columns, type, true);
    tl_mark mark = w->used;
    tl_matrix values = tl_scratch(w, rows, columns);
    tl_random random = tl_random_stream(1, (uint64_t)w->used.kept);
    for (int64_t i = 0; tl_live(w) && i < rows * columns; i++)
        ((float *)values.data)[i] = (float)tl_random_uniform(&random, -1, 1);
    tl_assign(w, m, values);
    w->used = mark;
    return m;
}

static tl_weights draw_weights(tl_workspace *w, int64_t rows, int64_t columns)
{
    tl_matrix value = draw(w, rows, columns, TS_FLOAT32);
    return (tl_weights){.value = value, .gradient = draw(w, rows, columns, TS_FLOAT32)};
}

static timing time_layer(tl_workspace *w, shape s)
{
    tl_weights x = draw_weights(w, s.rows, s.in), y = draw_weights(w, s.rows, s.out);
    tl_linear layer = {.linear = {.weight = draw_weights(w, s.out, s.in), .bias = draw_weights(w, 1, s.out)}};
    layer = tl_linear_prepare(w, layer, TL_FORWARD | TL_BACKWARD);

    timing best = {INFINITY, INFINITY};
    for (int turn = 0; turn < turns_of(s); turn++) {
        double began = tl_clock();
        tl_linear_forward(w, &layer, x.value, TL_NO_MATRIX, y.value);
        double between = tl_clock();
        tl_linear_backward(w, &layer, x.value, y.gradient, TL_NO_MATRIX, x.gradient);
        best = (timing){fmin(best.forward, between - began), fmin(best.backward, tl_clock() - between)};
    }
    return best;
}

static timing time_layer_by_libtorch(tl_workspace *w, shape s)
{
    w->on.own_products = false;
    w->on.bf16 = NULL;
    return time_layer(w, s);
}

static void must(dnnl_status_t status)
{
    if (status != dnnl_success) {
        fprintf(stderr, "products: oneDNN failed with status %d\n", (int)status);
        exit(1);
    }
}

/* A product of oneDNN's, [rows, depth] x [depth, columns]. */
typedef struct {
    int64_t rows, depth, columns;
    dnnl_format_tag_t left, right;
} product;

static dnnl_memory_desc_t describe(int64_t rows, int64_t columns, ts_dtype type, dnnl_format_tag_t layout)
{
    dnnl_memory_desc_t description = NULL;
    must(dnnl_memory_desc_create_with_tag(&description, 2, (dnnl_dims_t){rows, columns},
                                          type == TS_BFLOAT16 ? dnnl_bf16 : dnnl_f32, layout));
    return description;
}

/* The numbers are random, so it does not matter that the weights are not really reordered. */
static double time_product(tl_workspace *w, dnnl_engine_t engine, product p, int turns)
{
    const ts_dtype types[] = {w->on.products, w->on.products, TS_FLOAT32};
    const dnnl_query_t queries[] = {dnnl_query_src_md, dnnl_query_weights_md, dnnl_query_dst_md};
    dnnl_memory_desc_t given[] = {describe(p.rows, p.depth, types[0], p.left),
                                  describe(p.depth, p.columns, types[1], p.right),
                                  describe(p.rows, p.columns, types[2], dnnl_ab)};
    dnnl_primitive_desc_t chosen = NULL;
    must(dnnl_matmul_primitive_desc_create(&chosen, engine, given[0], given[1], NULL, given[2], NULL));

    dnnl_exec_arg_t arguments[] = {{.arg = DNNL_ARG_SRC}, {.arg = DNNL_ARG_WEIGHTS}, {.arg = DNNL_ARG_DST}};
    for (int i = 0; i < 3; i++) {
        const_dnnl_memory_desc_t layout = dnnl_primitive_desc_query_md(chosen, queries[i], 0);
        int64_t count = (int64_t)dnnl_memory_desc_get_size(layout) / tl_type_size(types[i]);
        must(dnnl_memory_create(&arguments[i].memory, layout, engine, draw(w, 1, count, types[i]).data));
        dnnl_memory_desc_destroy(given[i]);
    }

    dnnl_primitive_t primitive = NULL;
    dnnl_stream_t stream = NULL;
    must(dnnl_primitive_create(&primitive, chosen));
    must(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
    double best = INFINITY;
    for (int turn = 0; tl_live(w) && turn < turns; turn++) {
        double began = tl_clock();
        must(dnnl_primitive_execute(primitive, stream, 3, arguments));
        must(dnnl_stream_wait(stream));
        best = fmin(best, tl_clock() - began);
    }

    for (int i = 0; i < 3; i++)
        dnnl_memory_destroy(arguments[i].memory);
    dnnl_stream_destroy(stream);
    dnnl_primitive_destroy(primitive);
    dnnl_primitive_desc_destroy(chosen);
    return best;
}

static timing time_onednn(tl_workspace *w, shape s)
{
    const product forward = {s.rows, s.in, s.out, dnnl_ab, dnnl_format_tag_any},
                  of_input = {s.rows, s.out, s.in, dnnl_ab, dnnl_format_tag_any},
                  of_weights = {s.out, s.rows, s.in, dnnl_ba, dnnl_ab};
    dnnl_engine_t engine = NULL;
    must(dnnl_engine_create(&engine, dnnl_cpu, 0));
    timing best = {.forward = time_product(w, engine, forward, turns_of(s))};
    best.backward = time_product(w, engine, of_input, turns_of(s));
    best.backward += time_product(w, engine, of_weights, turns_of(s));
    dnnl_engine_destroy(engine);
    return best;
}

/* A trial finds the size of the workspace. */
static void print_rates(tl_ctx *ctx, shape s, timing (*measure)(tl_workspace *w, shape s))
{
    tl_scope scope = tl_scope_open(ctx);
    tl_placement on = tl_device_place(ctx, (tl_device_request){.device = "cpu", .precision = s.precision});
    tl_workspace w = {.ctx = ctx, .on = on, .tile_rows = s.rows};
    measure(&w, s);
    tl_workspace_begin(&w);
    timing best = measure(&w, s);
    printf(" %9.0f %9.0f", 1e-9 * operations_of(s) / best.forward, 2e-9 * operations_of(s) / best.backward);
    tl_scope_close(ctx, scope);
}

static void compare(tl_ctx *ctx, shape s)
{
    printf("%s %6lld %5lld %5lld", s.precision, (long long)s.rows, (long long)s.in, (long long)s.out);
    print_rates(ctx, s, time_layer);
    print_rates(ctx, s, time_layer_by_libtorch);
    print_rates(ctx, s, time_onednn);
    printf("\n");
}

int main(int argc, char **argv)
{
    tl_ctx *ctx = &(tl_ctx){.log = stderr};
    printf("%23s %19s %19s %19s\n", "", "tlkit", "libtorch", "oneDNN, bare");
    printf("type   rows    in   out   forward  backward   forward  backward   forward  backward\n");
    for (size_t i = 0; argc == 1 && i < TL_COUNT(USUAL); i++)
        compare(ctx, USUAL[i]);
    for (char **word = argv + 1; word + 4 <= argv + argc; word += 4)
        compare(ctx, (shape){word[0], strtoll(word[1], NULL, 10), strtoll(word[2], NULL, 10),
                             strtoll(word[3], NULL, 10)});

    bool ok = tl_ok(ctx);
    if (!ok)
        fprintf(stderr, "products: %s\n", ctx->message);
    tl_ctx_close(ctx);
    return !ok;
}
