/* A linear layer, a norm and an embedding that the tape has folded, against the three under autograd,
 * and in a whole model against the three on the tape. */
#include "support.h"

#include "kernels/reference.h"
#include "loader/loader.h"
#include "plan/memory.h"
#include "rollout/gradients.h"
#include "tape/folds.h"
#include "tape/op.h"
#include "tape/replay.h"

enum { ROWS = 37, TILE = 16, CHANNELS = 96, MEMBERS = 2, PLACE = 4, LEARNED = 3, STATE = 5 };
enum { INPUTS = PLACE + LEARNED + STATE + 1, MANY_NODES = 100000 };
/* The leaves of autograd. The states of the members come last. */
enum { EMBED, EMBED_BIAS, NORM, NORM_BIAS, WEIGHT, BIAS, OF_NODES, STATES, LEAVES = STATES + MEMBERS };

typedef struct {
    uint64_t seed;
    tl_placement on;
    int64_t nodes;
    unsigned frozen; /* a bit for each leaf */
    bool flag, kept;
    bool forecast; /* with weights that another tape has folded */
} test_case;

typedef struct {
    tl_weights leaves[LEAVES];
    tl_tensor place;         /* [row, 2 x PLACE], as two terms */
    tl_tensor results, seed; /* [member x row, channel] */
    tl_tiling tiling;
} problem;

static tl_matrix matrix(tl_tensor tensor)
{
    return tl_matrix_of(ctx, tensor);
}

static problem draw_problem(test_case c)
{
    static const int64_t shapes[STATES + 1][2] = {{CHANNELS, INPUTS}, {1, CHANNELS},        {1, CHANNELS},
                                                  {1, CHANNELS},      {CHANNELS, CHANNELS}, {1, CHANNELS},
                                                  {ROWS, LEARNED},    {ROWS, STATE}};
    tl_random random = tl_random_stream(c.seed, 0);
    problem p = {.tiling = tl_tiling_new(ctx, (tl_links){.n_targets = ROWS}, TILE)};
    for (int i = 0; i < LEAVES; i++) {
        int kind = TL_MIN(i, STATES);
        tl_shape shape = {shapes[kind], 2};
        p.leaves[i].tensor = random_leaf(&random, c.on.device, shape, kind == WEIGHT ? 0.2 : 1);
        p.leaves[i].value = matrix(p.leaves[i].tensor);
        if (!(c.frozen >> kind & 1))
            p.leaves[i].gradient = matrix(tl_zeros(ctx, c.on.device, shape));
    }

    tl_tensor place = TL_OP("detach", TL_T(random_leaf(&random, c.on.device, TL_SHAPE(ROWS, PLACE), 1))),
              rounded = tl_cast(ctx, tl_cast(ctx, place, TS_BFLOAT16), TS_FLOAT32);
    p.place = TL_CAT(1, rounded, tl_sub(ctx, place, rounded));
    p.results = tl_zeros(ctx, c.on.device, TL_SHAPE((int64_t)MEMBERS * ROWS, CHANNELS));
    p.seed = TL_OP("detach",
                   TL_T(random_leaf(&random, c.on.device, TL_SHAPE((int64_t)MEMBERS * ROWS, CHANNELS), 1)));
    return p;
}

static tl_tensor flat(const problem *p, int leaf)
{
    return tl_reshape(ctx, p->leaves[leaf].tensor, TL_SHAPE(-1));
}

/* x + W norm(x), where x is the embedding. */
static tl_tensor under_autograd(const problem *p, test_case c)
{
    tl_tensor members[MEMBERS],
        place = tl_add(ctx, tl_narrow(ctx, p->place, 1, 0, PLACE), tl_narrow(ctx, p->place, 1, PLACE, PLACE)),
        flag = TL_OP("fill_.Scalar", TL_T(tl_zeros(ctx, c.on.device, TL_SHAPE(ROWS, 1))), TL_R(c.flag));
    for (int m = 0; m < MEMBERS; m++) {
        tl_tensor input = TL_CAT(1, p->leaves[STATES + m].tensor, place, p->leaves[OF_NODES].tensor, flag);
        tl_tensor x = TL_OP("linear", TL_T(input), TL_T(p->leaves[EMBED].tensor), TL_T(flat(p, EMBED_BIAS)));
        tl_tensor normalised = tl_reference_activate(ctx, x, flat(p, NORM), flat(p, NORM_BIAS));
        members[m] = tl_add(
            ctx, x, TL_OP("linear", TL_T(normalised), TL_T(p->leaves[WEIGHT].tensor), TL_T(flat(p, BIAS))));
    }
    return tl_cat(ctx, 0, members, MEMBERS);
}

static tl_layer layer_of(const problem *p, int weight)
{
    return (tl_layer){.weight = p->leaves[weight], .bias = p->leaves[weight + 1]};
}

static tl_tape *on_tape(const problem *p, test_case c)
{
    tl_tape *tape = tl_tape_new(ctx, MEMBERS);
    const tl_embedding_part parts[] = {
        {tl_tape_shared_input(tape, p->leaves[OF_NODES]), .weight_column = STATE + PLACE},
        {tl_tape_shared_input(tape, (tl_weights){.value = matrix(p->place)}), STATE, .copies = 2},
        {.value = tl_tape_member_input(tape, &p->leaves[STATES])}};
    tl_layer embedding = layer_of(p, EMBED), norm = layer_of(p, NORM), linear = layer_of(p, WEIGHT);

    tl_tape_begin_stage(tape, (tl_stage_plan){.tiling = &p->tiling, .depth = 1});
    tl_value x = tl_op_embed(
        (tl_embedding){&embedding, parts, TL_COUNT(parts), TL_TARGETS, .flag = c.flag, .nodes = c.nodes});
    tl_tape_end_stage(tl_op_add(x, tl_op_linear(&linear, tl_op_layer_norm(&norm, x))));
    return tape;
}

/* Stores the results, and returns the seed as their gradient. */
static tl_matrix receive(tl_workspace *w, tl_tile_results results, const void *payload)
{
    const problem *p = payload;
    for (int i = 0; i < results.count; i++) {
        tl_matrix own = tl_of_member(results.own, i, results.count);
        int64_t first = (results.first + i) * (int64_t)ROWS + results.tile->first;
        tl_assign(w, tl_rows(matrix(p->results), first, own.rows), own);
        tl_assign(w, own, tl_rows(matrix(p->seed), first, own.rows));
    }
    return results.own;
}

static void replay(tl_workspace *w, const problem *p, test_case c)
{
    tl_tape *tape = on_tape(p, c);
    tl_sink sink = {.receive = receive, .payload = p};
    if (c.forecast) {
        c.flag = false;
        tl_folds_reuse(tape, tl_folds_form(w, on_tape(p, c)));
        w->operations = 0;
        tl_replay_forecast(w, tape, &sink);
        return;
    }
    w->operations = 0;
    if (c.kept)
        tl_replay_head(w, tape, &(tl_plan){.kept_blocks = 9, .span = 1}, &sink);
    tl_replay_head_backward(w, tape, &sink);
}

typedef struct {
    double error; /* the largest, of the results and the gradients */
    double operations;
} outcome;

static outcome run_case(test_case c)
{
    tl_scope scope = tl_scope_open(ctx);
    problem p = draw_problem(c);
    tl_workspace work = {ctx, c.on, .tile_rows = TILE};
    replay(&work, &p, c);
    tl_workspace_begin(&work);
    if (c.on.device == TS_CPU)
        memset(work.block, 0xff, (size_t)work.size);
    replay(&work, &p, c);
    assert_ok();

    tl_tensor expected = under_autograd(&p, c);
    outcome found = {relative_error(p.results, expected, 0), work.operations};
    tl_backward(ctx, TL_OP("sum", TL_T(tl_mul(ctx, expected, p.seed))));
    for (const tl_weights *leaf = p.leaves; !c.forecast && leaf < p.leaves + LEAVES; leaf++) {
        if (!tl_has(leaf->gradient))
            continue;
        double error = relative_error(tl_view(&work, leaf->gradient), tl_gradient(ctx, leaf->tensor), 0);
        found.error = error <= found.error ? found.error : error;
    }
    tl_scope_close(ctx, scope);
    return found;
}

static tl_placement cpu(const char *precision)
{
    return tl_device_place(ctx, (tl_device_request){"cpu", .precision = precision});
}

static void a_fold_gives_autograds_results_and_gradients_whatever_is_frozen(void **state)
{
    (void)state;
    for (unsigned frozen = 0; frozen < 1U << (STATES + 1); frozen++) {
        test_case c = {frozen,
                       frozen % 37 == 0 ? gpu_or_emulator(TS_FLOAT32) : cpu("fp32"),
                       MANY_NODES,
                       frozen,
                       .flag = frozen % 3 == 0,
                       .kept = frozen % 5 < 2};
        double error = run_case(c).error;
        if (!(error < 1e-5))
            fail_msg("with %#x frozen, it is off by %g", frozen, error);
    }
}

static void a_forecast_forms_no_weights_in_its_steps(void **state)
{
    (void)state;
    enum { EMBEDDED = 3 * TL_LANES, FOLDED = EMBEDDED + TL_LANES };
    for (int flag = 0; flag < 2; flag++) {
        outcome found = run_case((test_case){1, cpu("fp32"), MANY_NODES, .flag = flag, .forecast = true});
        assert_true(found.error < 1e-5);
        assert_true(found.operations ==
                    2.0 * MEMBERS * ROWS * (CHANNELS * EMBEDDED + FOLDED * (FOLDED + CHANNELS)));
    }
}

static void a_few_nodes_are_not_folded(void **state)
{
    (void)state;
    outcome found = run_case((test_case){1, cpu("fp32"), ROWS, .forecast = true});
    assert_true(found.operations == 2.0 * MEMBERS * ROWS * CHANNELS * (3 * TL_LANES + CHANNELS));
}

static void in_bf16_a_fold_errs_no_more_than_its_three_layers(void **state)
{
    (void)state;
    enum { SEEDS = 6 };
    const tl_placement places[] = {cpu("bf16"), gpu_or_emulator(TS_BFLOAT16)};
    for (size_t i = 0; i < TL_COUNT(places); i++) {
        double folded = 0, apart = 0;
        for (uint64_t seed = 0; seed < SEEDS; seed++) {
            folded += run_case((test_case){seed, places[i], .nodes = MANY_NODES}).error / SEEDS;
            apart += run_case((test_case){seed, places[i], .nodes = 0}).error / SEEDS;
        }
        print_message("%s: %.1e folded, and %.1e apart\n", places[i].kernels->name, folded, apart);
        assert_true(folded < 1.2 * apart && folded < 1e-2);
    }
}

enum { STEPS = 2 };

/* A new model that is wide enough to fold, with room for any plan, and for not folding. */
static tl_job *wide_job(const char *settings)
{
    tl_job *job =
        open_job(TL_SCRATCH, NULL,
                 tl_format(ctx,
                           "global=tests/data/odd/global.zarr precision=fp32 model.channels=96 model.heads=2 "
                           "model.layers=1 graph.mesh_level=2 train.tile=170 train.rollout=%d %s",
                           STEPS, settings));
    tl_optimiser *optimiser = tl_optimiser_new(ctx, job);
    tl_estimate estimate = tl_memory_plan_new(ctx, job, optimiser, 0).fastest;
    estimate.trial.peak.scratch += 8 << 20;
    tl_job_allocate(ctx, job, optimiser, &estimate);
    tl_network_initialise(ctx, job->network, 1);
    assert_ok();
    return job;
}

/* Those of each parameter for one sample. Leaves zeros in the network. */
static tl_tensor *gradients_of(tl_job *job, const tl_model *model, tl_plan plan)
{
    tl_workspace *w = &job->work;
    const tl_source *source = &job->domains->source;
    int64_t time = job->domains->layout.grid->parts[TL_GLOBE].dataset->dates[source->input_times - 1];
    tl_draws draws = {{&time, 1, STEPS}, .end = 1, .last_lead = STEPS, .again = plan.reread, .seed = 1};
    tl_scope scope = tl_scope_open(ctx);
    tl_provider *provider = tl_loader_provider(tl_loader_start(ctx, source, draws, w->on, plan.slots));
    w->operations = 0;
    tl_rollout_gradients(w, model, &plan, provider, STEPS, 1, tl_take_losses(w, model), (tl_listener){0});
    w->used = (tl_mark){0};
    tl_scope_close(ctx, scope);

    tl_tensor *all = TL_NEW(ctx, tl_tensor, model->n_parameters);
    for (size_t p = 0; p < model->n_parameters; p++) {
        all[p] = TL_OP("clone", TL_T(tl_view(w, model->parameters[p].weights->gradient)));
        tl_clear(w, model->parameters[p].weights->gradient);
    }
    assert_ok();
    return all;
}

static void
a_model_has_the_same_gradients_with_fewer_operations_and_the_same_bits_under_any_plan(void **state)
{
    (void)state;
    static const char *const settings[] = {"", "ensemble.members=2 model.qk_norm=true"};
    for (size_t i = 0; i < TL_COUNT(settings); i++) {
        tl_job *job = wide_job(settings[i]);
        const tl_model *model = job->domains->model;
        const tl_tensor *lean = gradients_of(
                            job, model, (tl_plan){.span = 1, .kept_steps = 1, .slots = 1, .reread = true}),
                        *folded = gradients_of(job, model, job->plan);
        double operations = job->work.operations;

        /* A model that takes its graph for empty folds nothing. */
        tl_graph empty = *model->graph;
        tl_model unfolded = *model;
        empty.points.count = empty.mesh.count = 0;
        unfolded.graph = &empty;
        const tl_tensor *apart = gradients_of(job, &unfolded, job->plan);
        assert_true(operations < 0.95 * job->work.operations);

        for (size_t p = 0; p < model->n_parameters; p++) {
            assert_true(relative_error(lean[p], folded[p], 1e-9) == 0);
            /* The softmax cancels the bias of the keys, so its gradient is rounding noise. */
            double error = relative_error(folded[p], apart[p],
                                          strstr(model->parameters[p].name, "key.bias") ? 1e-2 : 1e-9);
            if (!(error < 5e-5))
                fail_msg("%s is off by %g", model->parameters[p].name, error);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_fold_gives_autograds_results_and_gradients_whatever_is_frozen),
        TEST(a_forecast_forms_no_weights_in_its_steps),
        TEST(a_few_nodes_are_not_folded),
        TEST(in_bf16_a_fold_errs_no_more_than_its_three_layers),
        TEST(a_model_has_the_same_gradients_with_fewer_operations_and_the_same_bits_under_any_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
