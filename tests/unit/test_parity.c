/* tlkit's numbers against those that Anemoi computed. Each test prints what it measured. */
#include "support.h"

#include "checkpoint/transfer.h"
#include "data/loader.h"
#include "model/rollout.h"
#include "train/optimiser.h"

typedef struct {
    tl_job *job;
    const char *expected;
    tl_tensor states;
    int steps;
} fixture;

static fixture load(const char *folder, const char *file, const char *settings, const int *starts,
                    int samples, int steps)
{
    fixture f = {open_job(TL_WARM_START, tl_format(ctx, "%s/%s", folder, file), settings),
                 tl_format(ctx, "%s/expected.npz", folder), .steps = steps};
    assert_true(f.job->domains->layout.reused);
    tl_job_load(ctx, f.job, NULL);
    int64_t *times = TL_NEW(ctx, int64_t, (size_t)samples), time;
    for (int s = 0; s < samples; s++)
        times[s] = f.job->domains->layout.grid->parts[TL_GLOBE]
                       .dataset->dates[starts[s] + f.job->domains->source.input_times - 1];
    tl_loader *loader = tl_loader_start(ctx, &f.job->domains->source,
                                        (tl_draws){{times, (size_t)samples, steps}, .end = samples});
    f.states = tl_loader_next(ctx, loader, samples, test_device(), &time);
    assert_ok();
    return f;
}

static fixture load_stretched(const char *generation, const char *file, const char *more)
{
    const char *data = shared("anemoi/data");
    return load(
        shared(tl_format(ctx, "anemoi/%s", generation)), file,
        tl_format(ctx, "global=%s/global.zarr domains.test.dataset=%s/regional.zarr %s", data, data, more),
        (int[]){0, 3}, 2, 3);
}

static double forecast_error(fixture f)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_no_gradients(ctx);
    const tl_model *model = f.job->domains->model;
    array expected = read_npz(f.expected, "rollout_norm");
    size_t size = expected.count / (size_t)f.steps;
    tl_tensor history = tl_history(ctx, model, f.states), order = TL_OP("argsort", TL_T(model->output_rows));
    double error = 0;
    for (int lead = 1; lead <= f.steps; lead++) {
        tl_tensor forecast = tl_model_step(ctx, model, history);
        assert_int_equal(tl_info(ctx, forecast).count, size);
        error = fmax(error, largest_difference(tl_read(ctx, tl_gather(ctx, forecast, 1, order)),
                                               expected.values + (size_t)(lead - 1) * size, size));
        history = tl_advance(ctx, model, history, forecast, tl_state_at(ctx, model, f.states, lead));
    }
    tl_scope_close(ctx, scope);
    return error;
}

static double loss_with_gradients(fixture f)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor loss = tl_rollout_loss(ctx, f.job->domains->model, f.states);
    tl_backward(ctx, loss);
    double value = tl_item(ctx, loss);
    tl_scope_close(ctx, scope);
    return value;
}

/* Anemoi stores a parameter's numbers under one of the names that share its storage, in the file's order of
 * rows. */
static array expected_for(fixture f, const char *group, const tl_parameter *parameter)
{
    const tl_checkpoint *base = f.job->base;
    const tl_stored *own = tl_checkpoint_entry(base, parameter->name)->stored;
    array found = {0};
    for (size_t e = 0; found.count == 0 && e < base->n_entries; e++)
        if (base->entries[e].stored->where == own->where)
            found = read_npz(f.expected, tl_format(ctx, "%s/%s", group, base->entries[e].stored->name));
    assert_int_equal(found.count, tl_parameter_size(parameter));
    const int32_t *rows = parameter->set < TL_SETS ? base->rows[parameter->set] : NULL;
    array sorted = {TL_NEW(ctx, double, found.count), found.count};
    for (size_t i = 0, width = (size_t)parameter->shape[1]; i < found.count; i++)
        sorted.values[i] = found.values[rows ? (size_t)rows[i / width] * width + i % width : i];
    return sorted;
}

/* The softmax cancels this bias, so its gradient is rounding noise, which AdamW scales up to whole steps. */
static bool is_key_bias(const tl_parameter *parameter)
{
    return strstr(parameter->name, "lin_key.bias");
}

static double gradient_error(fixture f)
{
    double error = 0;
    for (const tl_parameter *p = f.job->domains->model->parameters;
         p < f.job->domains->model->parameters + f.job->domains->model->n_parameters; p++) {
        array expected = expected_for(f, "grad", p);
        double difference =
            largest_difference(tl_read(ctx, tl_gradient(ctx, *p->value)), expected.values, expected.count);
        if (is_key_bias(p) && !f.job->network->spec->qk_norm[TL_ENCODER])
            assert_true(difference < 1e-6);
        else
            error = fmax(error, difference / largest_size(expected));
    }
    return error;
}

static void compare(const char *label, fixture f, const char *loss_key)
{
    double forecast = forecast_error(f),
           loss = fabs(loss_with_gradients(f) / read_npz(f.expected, loss_key).values[0] - 1);
    double gradients = gradient_error(f);
    print_message("%s on %s: forecast %.1e, loss %.1e, gradients %.1e\n", label, device_name(), forecast,
                  loss, gradients);
    assert_true(forecast < 1e-4);
    assert_true(loss < 1e-5);
    assert_true(gradients < 2e-4);
}

static const char *const generations[] = {"2025-02", "2026-08"};

static void forecasts_losses_and_gradients_are_anemois(void **state)
{
    (void)state;
    for (size_t g = 0; g < TL_COUNT(generations); g++) {
        fixture f = load_stretched(generations[g], "last.ckpt", "");
        compare(generations[g], f, "loss_rollout3");
        double one_step =
            tl_item(ctx, tl_rollout_loss(ctx, f.job->domains->model, tl_narrow(ctx, f.states, 0, 0, 3)));
        assert_double_equal(one_step / read_npz(f.expected, "loss_rollout1").values[0], 1, 1e-5);
    }
}

static void inference_checkpoints_give_the_same(void **state)
{
    (void)state;
    for (size_t g = 0; g < TL_COUNT(generations); g++)
        compare(tl_format(ctx, "%s inference", generations[g]),
                load_stretched(generations[g], "inference-last.ckpt", ""), "loss_rollout3");
}

static void a_model_of_unusual_shape_is_anemois_too(void **state)
{
    (void)state;
    const char *settings =
        "global=tests/data/odd/global.zarr domains.test.dataset=tests/data/odd/regional.zarr";
    compare("odd", load("tests/data/odd", "last.ckpt", settings, (int[]){0}, 1, 2), "loss");
}

static void the_transformer_is_anemois(void **state)
{
    (void)state;
    const char *settings = tl_format(ctx, "global=%s", shared("anemoi/data/global.zarr"));
    compare("transformer",
            load(shared("anemoi/2026-08-transformer"), "inference-last.ckpt", settings, (int[]){3}, 1, 3),
            "loss_rollout3");
}

static void query_norms_imputers_and_a_gaussian_mesh_are_anemois(void **state)
{
    (void)state;
    fixture f = load("tests/data/aifs", "last.ckpt", "global=tests/data/aifs/global.zarr", (int[]){0}, 1, 2);
    compare("aifs", f, "loss");
    assert_string_equal(f.job->recipe->graph.mesh, "o16");
}

/* Three steps on one batch. Returns the largest relative error of the four losses. */
static double take_three_steps(fixture f, bool with_moments, const char *key)
{
    tl_optimiser *optimiser = tl_optimiser_new(ctx, f.job->network, f.job->recipe);
    if (with_moments) {
        tl_job_load(ctx, f.job, optimiser->state.moments);
        optimiser->inherited = tl_json_int(f.job->base->description, "optimiser_step", 0);
    }
    array expected = read_npz(f.expected, key);
    double error = 0;
    for (int step = 0; step <= 3; step++) {
        int64_t live = ts_live_tensors();
        error = fmax(error, fabs(loss_with_gradients(f) / expected.values[step] - 1));
        if (step < 3)
            tl_optimiser_step(ctx, optimiser, 1e-3, step + 1, step + 1);
        assert_ok();
        assert_int_equal(ts_live_tensors(), live);
    }
    return error;
}

static void three_adamw_steps_give_anemois_weights(void **state)
{
    (void)state;
    for (size_t g = 0; g < TL_COUNT(generations); g++) {
        fixture f = load_stretched(generations[g], "last.ckpt", "");
        double losses = take_three_steps(f, false, "adamw_losses"), weights = 0;
        for (const tl_parameter *p = f.job->domains->model->parameters;
             p < f.job->domains->model->parameters + f.job->domains->model->n_parameters; p++) {
            array expected = expected_for(f, "adamw3", p);
            if (!is_key_bias(p))
                weights = fmax(weights,
                               largest_difference(tl_read(ctx, *p->value), expected.values, expected.count));
        }
        double resumed =
            take_three_steps(load_stretched(generations[g], "last.ckpt", ""), true, "adamw_resumed_losses");
        print_message("%s on %s: after AdamW, weights %.1e, losses %.1e; from its moments, losses %.1e\n",
                      generations[g], device_name(), weights, losses, resumed);
        assert_true(weights < 1e-4);
        assert_true(losses < 1e-5 && resumed < 1e-5);
    }
}

static void bf16_is_close_to_fp32_but_not_the_same(void **state)
{
    (void)state;
    fixture f = load_stretched("2026-08", "last.ckpt", "precision=bf16");
    double loss = fabs(loss_with_gradients(f) / read_npz(f.expected, "loss_rollout3").values[0] - 1),
           product = 0, ours = 0, theirs = 0;
    for (const tl_parameter *p = f.job->domains->model->parameters;
         p < f.job->domains->model->parameters + f.job->domains->model->n_parameters; p++) {
        array expected = expected_for(f, "grad", p);
        const float *gradient = tl_read(ctx, tl_gradient(ctx, *p->value));
        for (size_t i = 0; i < expected.count; i++) {
            product += gradient[i] * expected.values[i];
            ours += gradient[i] * gradient[i];
            theirs += expected.values[i] * expected.values[i];
        }
    }
    print_message("bf16 on %s: loss %.1e, cosine of the gradients %.6f\n", device_name(), loss,
                  product / sqrt(ours * theirs));
    assert_true(loss < 5e-3 && forecast_error(f) > 1e-3);
    assert_true(product / sqrt(ours * theirs) > 0.9995);
}

static void nan_targets_count_as_if_they_were_forecast_exactly(void **state)
{
    (void)state;
    fixture masked = load_stretched("2026-08", "last.ckpt", ""),
            reference = load_stretched("2026-08", "last.ckpt", "");
    masked.states = tl_narrow(ctx, masked.states, 0, 0, 3);
    reference.states = tl_narrow(ctx, reference.states, 0, 0, 3);
    const tl_model *model = reference.job->domains->model;
    tl_tensor forecast =
        TL_OP("detach", TL_T(tl_model_step(ctx, model, tl_history(ctx, model, reference.states))));
    tl_copy(
        ctx,
        tl_narrow(ctx, tl_outputs_of(ctx, model, tl_state_at(ctx, model, reference.states, 1)), 0, 100, 700),
        tl_narrow(ctx, forecast, 0, 100, 700));
    TL_OP("fill_.Scalar", TL_T(tl_narrow(ctx, tl_state_at(ctx, model, masked.states, 1), 0, 100, 700)),
          TL_R(NAN));
    assert_double_equal(loss_with_gradients(masked) / loss_with_gradients(reference), 1, 1e-6);
    for (size_t p = 0; p < model->n_parameters; p++)
        assert_true(relative_error(tl_gradient(ctx, *masked.job->domains->model->parameters[p].value),
                                   tl_gradient(ctx, *model->parameters[p].value), 1e-2) < 1e-4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(forecasts_losses_and_gradients_are_anemois),
        TEST(inference_checkpoints_give_the_same),
        TEST(a_model_of_unusual_shape_is_anemois_too),
        TEST(the_transformer_is_anemois),
        TEST(query_norms_imputers_and_a_gaussian_mesh_are_anemois),
        TEST(three_adamw_steps_give_anemois_weights),
        TEST(bf16_is_close_to_fp32_but_not_the_same),
        TEST(nan_targets_count_as_if_they_were_forecast_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
