/* Random equations on a tape, against the same equations under libtorch's autograd. */
#include "support.h"

#include "kernels/reference.h"
#include "tape/op.h"
#include "tape/replay.h"

#include <stdlib.h>

enum { ROWS = 23, WIDTH = 8, TILE = 10, MOST_MEMBERS = 3, MOST_WEIGHTS = 200, MOST_VALUES = 16 };

/* A value on the tape, and what each member has for it under autograd. */
typedef struct {
    tl_value value;
    tl_tensor plain[MOST_MEMBERS];
} twin;

typedef struct {
    tl_random random;
    tl_tape *tape;
    tl_tiling tiling;
    int members;
    tl_weights weights[MOST_WEIGHTS]; /* the inputs too; `tensor` is the leaf of autograd */
    int n_weights;
    tl_tensor results, seeds; /* [member x row, column] */
} program;

static int pick(program *p, int count)
{
    return (int)tl_random_index(&p->random, (size_t)count);
}

/* A third of them are frozen. */
static tl_weights *new_weights(program *p, int64_t rows)
{
    if (p->n_weights >= MOST_WEIGHTS)
        abort();
    tl_weights *w = &p->weights[p->n_weights++];
    w->tensor = random_leaf(&p->random, TS_CPU, TL_SHAPE(rows, WIDTH), 0.6);
    w->value = tl_matrix_of(ctx, w->tensor);
    if (pick(p, 3) > 0)
        w->gradient = tl_matrix_of(ctx, tl_zeros(ctx, TS_CPU, TL_SHAPE(rows, WIDTH)));
    return w;
}

static tl_layer *new_layer(program *p, int64_t rows)
{
    tl_layer *layer = TL_NEW(ctx, tl_layer, 1);
    layer->weight = *new_weights(p, rows);
    layer->bias = *new_weights(p, 1);
    return layer;
}

static tl_tensor flat(tl_weights w)
{
    return tl_reshape(ctx, w.tensor, TL_SHAPE(-1));
}

static tl_tensor gate(tl_ctx *context, const tl_tensor *inputs, const tl_tensor *weights, double parameter)
{
    assert_true(context == ctx && parameter == 0);
    return tl_mul(ctx, tl_mul(ctx, TL_OP("tanh", TL_T(inputs[0])), inputs[1]), weights[0]);
}

enum { LINEAR, NORM, GELU, ADD, FORMULA, BOUND, ADD_IN_PLACE, OPERATIONS };

static twin random_operation(program *p, twin a, twin b)
{
    static const int32_t columns[] = {1, 5};
    static const tl_bound bound = {columns, 2, .low = -0.4, .high = 0.5, .leaky = true, .total = 2};
    int which = pick(p, OPERATIONS);
    const tl_layer *layer = new_layer(p, which == LINEAR ? WIDTH : 1);
    twin y;
    for (int m = 0; m < p->members; m++) {
        tl_tensor x = a.plain[m];
        if (which == LINEAR)
            y.plain[m] = TL_OP("linear", TL_T(x), TL_T(layer->weight.tensor), TL_T(flat(layer->bias)));
        else if (which == NORM)
            y.plain[m] = tl_reference_activate(ctx, x, flat(layer->weight), flat(layer->bias));
        else if (which == GELU)
            y.plain[m] = TL_OP("gelu", TL_T(x));
        else if (which == FORMULA)
            y.plain[m] = gate(ctx, (tl_tensor[]){x, b.plain[m]}, &layer->weight.tensor, 0);
        else if (which == BOUND)
            y.plain[m] = tl_reference_bound(ctx, &bound, x);
        else
            y.plain[m] = tl_add(ctx, x, b.plain[m]);
    }

    if (which == LINEAR)
        y.value = tl_op_linear(layer, a.value);
    else if (which == NORM)
        y.value = tl_op_layer_norm(layer, a.value);
    else if (which == GELU)
        y.value = tl_op_gelu(a.value);
    else if (which == FORMULA)
        y.value = tl_op_formula(gate, (tl_formula_operands){{a.value, b.value}, .weights = {&layer->weight}});
    else if (which == BOUND)
        y.value = tl_op_bound(&bound, a.value);
    else if (which == ADD)
        y.value = tl_op_add(a.value, b.value);
    else
        y.value = tl_op_add_to_first_columns(a.value, b.value);
    return y;
}

/* Each operation reads the value before it, and any earlier one. So every value counts, and some several
 * times. */
static twin random_stage(program *p, int depth, bool is_head, twin stream, twin other)
{
    tl_tape_begin_stage(p->tape,
                        (tl_stage_plan){&p->tiling, .depth = depth, .stream = is_head ? NULL : stream.value});
    twin values[MOST_VALUES] = {other, stream};
    values[0].value = tl_tape_targets(other.value);
    values[1].value = tl_tape_targets(stream.value);
    int count = 2;
    for (int left = 1 + pick(p, 6); left > 0; left--, count++) {
        twin a = values[count - 1], b = values[pick(p, count)];
        values[count] = random_operation(p, a, b);
    }
    twin result = values[count - 1];
    result.value = tl_tape_end_stage(result.value);
    return result;
}

static twin new_input(program *p, bool shared)
{
    twin x;
    const tl_weights *first = &p->weights[p->n_weights];
    for (int m = 0; m < p->members; m++)
        x.plain[m] = shared && m > 0 ? x.plain[0] : new_weights(p, ROWS)->tensor;
    /* All members of an input have gradients, or none. */
    for (tl_weights *w = (tl_weights *)first + 1; w < p->weights + p->n_weights; w++)
        w->gradient = tl_has(first->gradient)
                          ? tl_matrix_of(ctx, tl_zeros(ctx, TS_CPU, TL_SHAPE(ROWS, WIDTH)))
                          : TL_NO_MATRIX;
    x.value = shared ? tl_tape_shared_input(p->tape, *first) : tl_tape_member_input(p->tape, first);
    return x;
}

/* Returns the results under autograd. */
static tl_tensor record(program *p)
{
    twin wholes[MOST_VALUES];
    wholes[0] = new_input(p, false);
    wholes[1] = new_input(p, true);
    int count = 2, stages = 2 + pick(p, 5);
    for (int depth = 0; depth < stages; depth++, count++) {
        twin stream = wholes[count - 1], other = wholes[pick(p, count)];
        if (depth == 0 || depth == stages - 1 || pick(p, 4) > 0) {
            wholes[count] = random_stage(p, depth, depth == stages - 1, stream, other);
            continue;
        }
        wholes[count].value = tl_op_add(stream.value, other.value);
        for (int m = 0; m < p->members; m++)
            wholes[count].plain[m] = tl_add(ctx, stream.plain[m], other.plain[m]);
    }
    return tl_cat(ctx, 0, wholes[count - 1].plain, (size_t)p->members);
}

/* Stores the results, and returns the seeds as their gradient. */
static tl_matrix receive(tl_workspace *w, tl_tile_results results, const void *payload)
{
    const program *p = payload;
    for (int i = 0; i < results.count; i++) {
        tl_matrix own = tl_of_member(results.own, i, results.count);
        int64_t first = (results.first + i) * (int64_t)ROWS + results.tile->first;
        tl_assign(w, tl_rows(tl_matrix_of(ctx, p->results), first, own.rows), own);
        tl_assign(w, own, tl_rows(tl_matrix_of(ctx, p->seeds), first, own.rows));
    }
    return results.own;
}

typedef struct {
    uint64_t seed;
    const tl_plan *plan; /* NULL for a forecast */
} test_case;

/* A trial, and then the run in exactly the memory that the trial has found, which starts as NaN. */
static void check_program(test_case c)
{
    tl_scope scope = tl_scope_open(ctx);
    program *p = TL_NEW(ctx, program, 1);
    tl_workspace work = {ctx, tl_device_place(ctx, (tl_device_request){"cpu", .precision = "fp32"}),
                         .tile_rows = TILE};
    tl_tensor expected = {0};
    for (int live = 0; live < 2; live++) {
        *p = (program){tl_random_stream(c.seed, 0), .members = 1 + (int)(c.seed % MOST_MEMBERS)};
        p->tape = tl_tape_new(ctx, p->members);
        p->tiling = tl_tiling_new(ctx, (tl_links){.n_targets = ROWS}, TILE);
        p->results = tl_zeros(ctx, TS_CPU, TL_SHAPE((int64_t)p->members * ROWS, WIDTH));
        p->seeds = TL_OP(
            "detach", TL_T(random_leaf(&p->random, TS_CPU, TL_SHAPE((int64_t)p->members * ROWS, WIDTH), 1)));
        expected = record(p);
        if (live) {
            tl_workspace_begin(&work);
            memset(work.block, 0xff, (size_t)work.size);
        }

        tl_sink sink = {.receive = receive, .payload = p};
        if (!c.plan) {
            tl_replay_forecast(&work, p->tape, &sink);
            continue;
        }
        tl_replay_body(&work, p->tape, c.plan);
        if (c.seed % 2)
            tl_replay_head(&work, p->tape, c.plan, &sink);
        tl_replay_head_backward(&work, p->tape, &sink);
        tl_replay_body_backward(&work, p->tape, (tl_listener){0});
    }
    assert_ok();

    double error = relative_error(p->results, expected, 1);
    tl_backward(ctx, TL_OP("sum", TL_T(tl_mul(ctx, expected, p->seeds))));
    for (const tl_weights *w = p->weights; c.plan && w < p->weights + p->n_weights; w++) {
        if (!tl_has(w->gradient))
            continue;
        tl_tensor found = tl_view(&work, w->gradient), plain = tl_gradient(ctx, w->tensor);
        double own = relative_error(found, tl_defined(plain) ? plain : TL_OP("zeros_like", TL_T(found)), 1);
        error = own <= error ? error : own;
    }
    if (!(error < 2e-3))
        fail_msg("seed %d is off by %g", (int)c.seed, error);
    tl_scope_close(ctx, scope);
}

static void random_equations_give_autograds_results_and_gradients_under_any_plan(void **state)
{
    (void)state;
    static const tl_plan plans[] = {
        {.kept_blocks = 99, .span = 1}, {.kept_blocks = 2, .span = 1}, {.span = 1}, {.span = 3}};
    for (uint64_t seed = 0; seed < 600; seed++)
        check_program((test_case){seed, seed % 5 < TL_COUNT(plans) ? &plans[seed % 5] : NULL});
}

static void equations_that_cannot_run_are_refused(void **state)
{
    (void)state;
    program *p = TL_NEW(ctx, program, 1);
    *p = (program){tl_random_stream(0, 0), .tape = tl_tape_new(ctx, 1), .members = 1};
    tl_value x = new_input(p, true).value;
    tl_tape_begin_stage(p->tape, (tl_stage_plan){0});
    tl_op_gelu(x);
    assert_error("computes with a whole value");

    const tl_layer *one = new_layer(p, WIDTH), *other = new_layer(p, WIDTH);
    tl_op_linear_pair(one, other, tl_tape_targets(x));
    assert_error("not declared as joined");

    tl_tape_end_stage(tl_op_gelu(tl_tape_sources(x)));
    assert_error("does not compute a result for its targets");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(random_equations_give_autograds_results_and_gradients_under_any_plan),
        TEST(equations_that_cannot_run_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
