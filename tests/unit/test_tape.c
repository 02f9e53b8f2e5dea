/* Random equations on a tape, against the same equations under libtorch's autograd. */
#include "support.h"

#include "kernels/reference.h"
#include "tape/op.h"
#include "tape/replay.h"

#include <stdlib.h>

enum { ROWS = 23, WIDTH = 8, TILE = 10, MOST_MEMBERS = 3, EDGES = 40, MOST_WEIGHTS = 600, MOST_VALUES = 16 };

/* A value on the tape, and what each member has for it under autograd. */
typedef struct {
    tl_value value;
    tl_tensor plain[MOST_MEMBERS];
} twin;

typedef struct {
    tl_random random;
    tl_tape *tape;
    tl_tiling tiling;
    int32_t source[EDGES], target[EDGES];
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

static twin new_input(program *p, bool shared, int64_t rows)
{
    twin x;
    const tl_weights *first = &p->weights[p->n_weights];
    for (int m = 0; m < p->members; m++)
        x.plain[m] = shared && m > 0 ? x.plain[0] : new_weights(p, rows)->tensor;
    /* All members of an input have gradients, or none. */
    for (tl_weights *w = (tl_weights *)first + 1; w < p->weights + p->n_weights; w++)
        w->gradient = tl_has(first->gradient)
                          ? tl_matrix_of(ctx, tl_zeros(ctx, TS_CPU, TL_SHAPE(rows, WIDTH)))
                          : TL_NO_MATRIX;
    x.value = shared ? tl_tape_shared_input(p->tape, *first) : tl_tape_member_input(p->tape, first);
    return x;
}

/* Returns the results under autograd. */
static tl_tensor record(program *p)
{
    twin wholes[MOST_VALUES];
    wholes[0] = new_input(p, false, ROWS);
    wholes[1] = new_input(p, true, ROWS);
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

/* Up to `most` operations, each on the value before it and on that or `other`. */
static twin random_chain(program *p, twin x, twin other, int most)
{
    for (int left = pick(p, most + 1); left > 0; left--)
        x = random_operation(p, x, pick(p, 2) ? x : other);
    return x;
}

static twin linear(program *p, twin x)
{
    const tl_layer *layer = new_layer(p, WIDTH);
    twin y = {tl_op_linear(layer, x.value), {{0}}};
    for (int m = 0; m < p->members; m++)
        y.plain[m] = TL_OP("linear", TL_T(x.plain[m]), TL_T(layer->weight.tensor), TL_T(flat(layer->bias)));
    return y;
}

/* x + norm(y), as a GNN updates its states. */
static twin add_norm(program *p, twin x, twin y)
{
    const tl_layer *norm = new_layer(p, 1);
    y.value = tl_op_add(x.value, tl_op_layer_norm(norm, y.value));
    for (int m = 0; m < p->members; m++)
        y.plain[m] = tl_add(ctx, x.plain[m],
                            tl_reference_activate(ctx, y.plain[m], flat(norm->weight), flat(norm->bias)));
    return y;
}

static twin add_ends(const program *p, twin edges, twin targets, twin sources)
{
    tl_tensor target = tl_index_tensor(ctx, p->target, EDGES, TS_CPU),
              source = tl_index_tensor(ctx, p->source, EDGES, TS_CPU);
    edges.value = tl_op_add_ends(edges.value, targets.value, sources.value);
    for (int m = 0; m < p->members; m++)
        edges.plain[m] = tl_add(ctx, tl_add(ctx, edges.plain[m], tl_gather(ctx, targets.plain[m], 0, target)),
                                tl_gather(ctx, sources.plain[m], 0, source));
    return edges;
}

static twin sum_edges(const program *p, twin edges)
{
    tl_tensor target = tl_index_tensor(ctx, p->target, EDGES, TS_CPU),
              zeros = tl_zeros(ctx, TS_CPU, TL_SHAPE(ROWS, WIDTH));
    edges.value = tl_op_sum_edges(edges.value);
    for (int m = 0; m < p->members; m++)
        edges.plain[m] = TL_OP("index_add", TL_T(zeros), TL_I(0), TL_T(target), TL_T(edges.plain[m]));
    return edges;
}

static twin viewed(twin whole, tl_value (*view)(tl_value whole))
{
    whole.value = view(whole.value);
    return whole;
}

typedef struct {
    twin nodes, edges;
} graph_state;

/* Passes messages, with random operations before and after each step. `other` is a second input. The edges
 * stay as they are in a head, and if `updates_edges` is false. */
static graph_state random_layer(program *p, int depth, bool is_head, bool updates_edges, graph_state in,
                                graph_state other)
{
    tl_tape_begin_stage(
        p->tape, (tl_stage_plan){&p->tiling, .depth = depth, .stream = is_head ? NULL : in.nodes.value});
    twin s = viewed(in.nodes, tl_tape_sources), x = viewed(in.nodes, tl_tape_targets),
         e = viewed(in.edges, tl_tape_edges), other_x = viewed(other.nodes, tl_tape_targets),
         other_e = viewed(other.edges, tl_tape_edges);

    twin at_sources = linear(p, random_chain(p, s, s, 1)), at_targets = random_chain(p, x, other_x, 1);
    twin messages = add_ends(p, random_chain(p, e, other_e, 1), at_targets, at_sources);
    messages = random_chain(p, messages, other_e, 2);
    if (pick(p, 2))
        messages = add_norm(p, e, messages);

    twin y = random_chain(p, sum_edges(p, random_chain(p, messages, e, pick(p, 2))), other_x, 2);
    if (pick(p, 3) > 0)
        y = add_norm(p, x, y);

    tl_stage_results results =
        tl_tape_end_stage_with_edges((tl_stage_results){y.value, updates_edges ? messages.value : NULL});
    y.value = results.targets;
    messages.value = results.edges;
    return (graph_state){y, updates_edges ? messages : in.edges};
}

/* Some targets have no edges, and some tiles have none either. */
static tl_links random_links(program *p)
{
    int targets = pick(p, 2) ? ROWS : ROWS / 2, degrees[ROWS] = {0};
    for (int e = 0; e < EDGES; e++)
        degrees[pick(p, targets)]++;
    for (int32_t t = 0, e = 0; t < ROWS; t++) {
        for (int i = 0; i < degrees[t]; i++, e++) {
            p->target[e] = t;
            p->source[e] = pick(p, ROWS);
        }
    }
    return (tl_links){p->source, p->target, EDGES, ROWS, ROWS, .tile_edges = (int64_t)12 * pick(p, 2)};
}

/* Returns the results under autograd. */
static tl_tensor record_with_edges(program *p)
{
    p->tiling = tl_tiling_new(ctx, random_links(p), TILE);
    graph_state states[MOST_VALUES];
    for (int i = 0; i < 2; i++) {
        states[i].nodes = new_input(p, i == 1, ROWS);
        states[i].edges = new_input(p, i == 1, EDGES);
    }

    int count = 2, stages = 2 + pick(p, 4);
    for (int depth = 0; depth < stages; depth++, count++) {
        bool is_head = depth == stages - 1, updates_edges = !is_head && pick(p, 5) > 0;
        graph_state other = states[pick(p, 2) ? 1 : pick(p, count)];
        states[count] = random_layer(p, depth, is_head, updates_edges, states[count - 1], other);
    }
    return tl_cat(ctx, 0, states[count - 1].nodes.plain, (size_t)p->members);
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
    tl_tensor (*record)(program *p);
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
        expected = c.record(p);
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

static void check_programs(tl_tensor (*recorder)(program *p), uint64_t count)
{
    static const tl_plan plans[] = {
        {.kept_blocks = 99, .span = 1}, {.kept_blocks = 2, .span = 1}, {.span = 1}, {.span = 3}};
    for (uint64_t seed = 0; seed < count; seed++)
        check_program((test_case){seed, seed % 5 < TL_COUNT(plans) ? &plans[seed % 5] : NULL, recorder});
}

static void random_equations_give_autograds_results_and_gradients_under_any_plan(void **state)
{
    (void)state;
    check_programs(record, 600);
}

static void so_do_those_with_states_of_edges(void **state)
{
    (void)state;
    check_programs(record_with_edges, 300);
}

static void equations_that_cannot_run_are_refused(void **state)
{
    (void)state;
    program *p = TL_NEW(ctx, program, 1);
    *p = (program){tl_random_stream(0, 0), .tape = tl_tape_new(ctx, 1), .members = 1};
    tl_value x = new_input(p, true, ROWS).value;
    tl_tape_begin_stage(p->tape, (tl_stage_plan){0});
    tl_op_gelu(x);
    assert_error("computes with a whole value");

    const tl_layer *one = new_layer(p, WIDTH), *other = new_layer(p, WIDTH);
    tl_op_linear_pair(one, other, tl_tape_targets(x));
    assert_error("not declared as joined");

    tl_tape_end_stage(tl_op_gelu(tl_tape_sources(x)));
    assert_error("does not compute a result for its targets");

    tl_tape_begin_stage(p->tape, (tl_stage_plan){0});
    tl_op_sum_edges(tl_tape_targets(x));
    assert_error("that is not of edges");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(random_equations_give_autograds_results_and_gradients_under_any_plan),
        TEST(so_do_those_with_states_of_edges),
        TEST(equations_that_cannot_run_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
