/* tlkit's numbers against those that Anemoi computed. Each test prints what it measured. */
#include "support.h"

#include "loader/loader.h"
#include "plan/memory.h"
#include "rollout/forecast.h"
#include "rollout/gradients.h"

typedef struct {
    const char *folder, *file, *settings;
    int starts[2], samples, steps;
    bool emulated; /* unless the device is a GPU */
} fixture_files;

typedef struct {
    tl_job *job;
    tl_optimiser *optimiser;
    const char *expected;
    tl_samples samples;
} fixture;

/* Has room for any plan. Tiles are small, so that there are many. */
static fixture load(fixture_files files)
{
    tl_job *job = open_job(TL_WARM_START, tl_format(ctx, "%s/%s", files.folder, files.file),
                           tl_format(ctx, "train.tile=170 train.rollout=%d %s", files.steps, files.settings));
    assert_true(job->domains->layout.reused);
    if (files.emulated)
        job->work.on = gpu_or_emulator(job->work.on.products);
    fixture f = {job,
                 tl_optimiser_new(ctx, job),
                 tl_format(ctx, "%s/expected.npz", files.folder),
                 {TL_NEW(ctx, int64_t, 2), (size_t)files.samples, files.steps}};
    tl_estimate estimate = tl_memory_plan_new(ctx, job, f.optimiser, 0).fastest;
    estimate.trial.peak.scratch += 16 << 20;
    estimate.trial.host_size = files.emulated ? 1 << 20 : 0;
    tl_job_allocate(ctx, job, f.optimiser, &estimate);
    tl_job_load(ctx, job, NULL);
    for (int s = 0; s < files.samples; s++)
        f.samples.times[s] = job->domains->layout.grid->parts[TL_GLOBE]
                                 .dataset->dates[files.starts[s] + job->domains->source.input_times - 1];
    assert_ok();
    return f;
}

static fixture_files stretched(const char *generation, const char *file, const char *more)
{
    const char *data = shared("anemoi/data");
    return (fixture_files){
        shared(tl_format(ctx, "anemoi/%s", generation)),
        file,
        tl_format(ctx, "global=%s/global.zarr domains.test.dataset=%s/regional.zarr %s", data, data, more),
        {0, 3},
        2,
        3,
        false};
}

static fixture load_stretched(const char *generation, const char *file, const char *more)
{
    return load(stretched(generation, file, more));
}

static const fixture_files
    odd = {"tests/data/odd", "last.ckpt",
           "global=tests/data/odd/global.zarr domains.test.dataset=tests/data/odd/regional.zarr",
           .samples = 1, .steps = 2},
    aifs = {"tests/data/aifs", "last.ckpt", "global=tests/data/aifs/global.zarr", .samples = 1, .steps = 2},
    ens = {"tests/data/ens", "inference-last.ckpt", "global=tests/data/odd/global.zarr", .samples = 1,
           .steps = 2};

/* These have the layers and the losses that are formulas. */
static const fixture_files gated = {"tests/data/gated", "inference-last.ckpt",
                                    "global=tests/data/odd/global.zarr", .samples = 1, .steps = 2},
                           silu = {"tests/data/silu", "inference-last.ckpt",
                                   "global=tests/data/odd/global.zarr", .samples = 1, .steps = 2};

static const fixture_files gnn = {"tests/data/gnn", "inference-last.ckpt",
                                  "global=tests/data/odd/global.zarr", .samples = 1, .steps = 2},
                           mixed = {"tests/data/mixed", "inference-last.ckpt",
                                    "global=tests/data/odd/global.zarr", .samples = 1, .steps = 2};

static fixture_files with_settings(fixture_files files, const char *more)
{
    files.settings = tl_format(ctx, "%s %s", files.settings, more);
    return files;
}

/* [lead, member, mesh node, channel], of one sample. */
static array stored_noise;
static int stored_members;

static void draw_stored(tl_workspace *w, tl_provider *provider, int lead, int member, tl_noise_job job)
{
    (void)provider;
    size_t size = (size_t)(job.out.rows * job.out.columns),
           first = (size_t)((lead - 1) * stored_members + member) * size;
    assert_true(first + size <= stored_noise.count);
    float *values = TL_NEW(ctx, float, size);
    for (size_t i = 0; i < size; i++)
        values[i] = (float)stored_noise.values[first + i];
    tl_copy(ctx, tl_view(w, job.out),
            tl_from_floats(ctx, values, TS_CPU, TL_SHAPE(job.out.rows, job.out.columns)));
}

static tl_provider *supply_for(fixture f, bool again)
{
    tl_draws draws = {f.samples, .end = (int64_t)f.samples.count, .last_lead = f.samples.steps,
                      .again = again, .seed = 1};
    tl_provider *provider = tl_loader_provider(
        tl_loader_start(ctx, &f.job->domains->source, draws, f.job->work.on, f.job->plan.slots));
    stored_noise = read_npz(f.expected, "noise");
    stored_members = f.job->recipe->ensemble.members;
    if (provider && stored_noise.count > 0 &&
        stored_noise.count >=
            (size_t)(f.samples.steps * stored_members * f.job->network->config->noise.channels) *
                f.job->network->graphs->mesh.count)
        provider->draw = draw_stored;
    return provider;
}

typedef struct {
    fixture f;
    array expected; /* [lead, sample, point, output in the order of the weights] */
    size_t sample;
    double error;
} comparison;

static void compare_lead(tl_workspace *w, tl_lead lead, void *payload)
{
    comparison *c = payload;
    size_t size = (size_t)(lead.forecast.rows * lead.forecast.columns);
    assert_int_equal(size * c->f.samples.count * (size_t)c->f.samples.steps, c->expected.count);
    tl_matrix ordered = tl_scratch(w, lead.forecast.rows, lead.forecast.columns);
    tl_combine(w, (tl_combine_job){.out = ordered,
                                   .a = lead.forecast,
                                   .a_columns = c->f.job->domains->model->outputs.variable});
    c->error = fmax(c->error,
                    largest_difference(tl_read(ctx, tl_view(w, ordered)),
                                       c->expected.values +
                                           ((size_t)(lead.lead - 1) * c->f.samples.count + c->sample) * size,
                                       size));
}

static double forecast_error(fixture f)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_provider *provider = supply_for(f, false);
    comparison c = {f, read_npz(f.expected, "rollout_norm"), 0, NAN};
    for (; c.sample < f.samples.count; c.sample++)
        tl_rollout_forecast(&f.job->work, f.job->domains->model, provider,
                            (tl_forecaster){f.samples.steps, true, compare_lead, &c,
                                            .members = f.job->recipe->ensemble.members});
    tl_scope_close(ctx, scope);
    return c.error;
}

/* Adds to the gradients. The supply may be NULL. */
static double loss_from(fixture f, tl_provider *provider)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_workspace *w = &f.job->work;
    provider = provider ? provider : supply_for(f, f.job->plan.reread);
    tl_matrix losses = tl_take_losses(w, f.job->domains->model);
    for (size_t s = 0; s < f.samples.count; s++)
        tl_rollout_gradients(w, f.job->domains->model, &f.job->plan, provider, f.samples.steps,
                             1 / (double)f.samples.count, losses, (tl_listener){0});
    double value = tl_item(ctx, TL_OP("sum", TL_T(tl_view(w, losses))));
    w->used = (tl_mark){0};
    tl_scope_close(ctx, scope);
    assert_ok();
    return value;
}

static double loss_with_gradients(fixture f)
{
    return loss_from(f, NULL);
}

static tl_tensor gradient_of(fixture f, const tl_parameter *p)
{
    return tl_view(&f.job->work, p->weights->gradient);
}

/* Anemoi stores a parameter's numbers under one of the names that share its storage, in the file's order of
 * rows. */
static array expected_for(fixture f, const char *group, const tl_parameter *parameter)
{
    const tl_checkpoint *base = f.job->base;
    const tl_stored_tensor *own = tl_checkpoint_entry(base, parameter->name)->stored;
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
            largest_difference(tl_read(ctx, gradient_of(f, p)), expected.values, expected.count);
        if (is_key_bias(p) &&
            !f.job->network->config->blocks[tl_stage_at(f.job->network->config, p->depth)].qk_norm)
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
    print_message("%s on %s: forecast %.1e, loss %.1e, gradients %.1e\n", label, f.job->work.on.kernels->name,
                  forecast, loss, gradients);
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
        f.samples.steps = 1;
        assert_double_equal(loss_with_gradients(f) / read_npz(f.expected, "loss_rollout1").values[0], 1,
                            1e-5);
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
    compare("odd", load(odd), "loss");
}

static void the_transformer_is_anemois(void **state)
{
    (void)state;
    const char *settings = tl_format(ctx, "global=%s", shared("anemoi/data/global.zarr"));
    compare("transformer",
            load((fixture_files){
                shared("anemoi/2026-08-transformer"), "inference-last.ckpt", settings, {3}, 1, 3, false}),
            "loss_rollout3");
}

static fixture_files ensemble(void)
{
    return (fixture_files){
        shared("anemoi/2026-08-ensemble"),
        "inference-last.ckpt",
        tl_format(ctx, "global=%s", shared("anemoi/data/global.zarr")),
        {(int)read_npz(shared("anemoi/2026-08-ensemble/expected.npz"), "sample_start").values[0]},
        1,
        3,
        false};
}

static void the_ensemble_is_anemois(void **state)
{
    (void)state;
    fixture_files files = ensemble();
    fixture f = load(files);
    compare("ensemble", f, "loss_rollout3");
    f.samples.steps = 1;
    assert_double_equal(loss_with_gradients(f) / read_npz(f.expected, "loss_rollout1").values[0], 1, 1e-5);
}

static void a_transformer_with_noise_and_truncation_is_anemois(void **state)
{
    (void)state;
    compare("ens", load(ens), "loss");
}

/* Anemoi was given the noise that tlkit draws. */
static fixture_files old_ensemble(const char *name, const char *file)
{
    return (fixture_files){tl_format(ctx, "tests/data/ensembles/%s", name), file,
                           "global=tests/data/odd/global.zarr", .samples = 1, .steps = 2};
}

static void reference_inputs_injected_noise_and_matrices_are_anemois(void **state)
{
    (void)state;
    fixture_files all[] = {
        old_ensemble("injected", "inference-last.ckpt"), old_ensemble("projected", "last.ckpt"),
        old_ensemble("noiseless", "inference-last.ckpt"), old_ensemble("injected", "inference-last.ckpt"),
        old_ensemble("projected", "last.ckpt")};
    all[3].emulated = all[4].emulated = true;
    for (size_t i = 0; i < TL_COUNT(all); i++) {
        fixture f = load(all[i]);
        double loss = fabs(loss_with_gradients(f) / read_npz(f.expected, "loss").values[0] - 1);
        double gradients = gradient_error(f);
        print_message("%s on %s: loss %.1e, gradients %.1e\n", all[i].folder, f.job->work.on.kernels->name,
                      loss, gradients);
        assert_true(loss < 1e-5 && gradients < 2e-4);
    }
}

/* In physical units, against those of a case in anemoi/releases. */
static void compare_with_release(tl_workspace *w, tl_lead lead, void *payload)
{
    comparison *c = payload;
    const tl_variables *variables = &c->f.job->network->config->variables;
    const tl_variable *outputs = variables->items + variables->n_forcings;
    const int64_t *places = tl_weight_order(ctx, outputs, variables->n_outputs, 1);
    const float *found = tl_read(ctx, tl_view(w, lead.forecast));
    size_t width = (size_t)variables->n_outputs;
    assert_int_equal(c->expected.count, (size_t)lead.forecast.rows * width);
    for (size_t i = 0; i < c->expected.count; i++) {
        const tl_variable *v = &outputs[i % width];
        double expected = c->expected.values[i - i % width + (size_t)places[i % width]];
        c->error = fmax(c->error, fabs((found[i] - v->add) / v->mul - expected) / v->stdev);
    }
}

static void the_ensembles_of_2025_forecast_as_anemoi_does(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"0.8-ens", "last.ckpt"},
                                           {"0.8-ens_truncated", "last.ckpt"},
                                           {"0.8-ens_truncated", "inference-last.ckpt"},
                                           {"0.9-ens", "inference-last.ckpt"},
                                           {"0.11-ens", "inference-last.ckpt"}};
    for (size_t i = 0; i < TL_COUNT(cases); i++) {
        fixture f = load((fixture_files){
            shared(tl_format(ctx, "anemoi/releases/%s", cases[i][0])), cases[i][1],
            tl_format(ctx, "global=%s", shared("anemoi/data/global.zarr")), .samples = 1, .steps = 1});
        tl_scope scope = tl_scope_open(ctx);
        tl_provider *provider = supply_for(f, false);
        provider->draw = draw_stored;
        comparison c = {f, read_npz(f.expected, "forecast"), 0, NAN};
        tl_rollout_forecast(&f.job->work, f.job->domains->model, provider,
                            (tl_forecaster){1, true, compare_with_release, &c, .members = 1});
        tl_scope_close(ctx, scope);
        print_message("%s, %s: forecast %.1e\n", cases[i][0], cases[i][1], c.error);
        assert_true(c.error < 2e-4);
    }
}

static void query_norms_imputers_and_a_gaussian_mesh_are_anemois(void **state)
{
    (void)state;
    fixture f = load(aifs);
    compare("aifs", f, "loss");
    assert_string_equal(f.job->recipe->graph.mesh, "o16");
}

static void gated_mlps_rms_norms_and_hubers_loss_are_anemois(void **state)
{
    (void)state;
    compare("gated", load(gated), "loss");
}

static void silu_and_the_mae_are_anemois(void **state)
{
    (void)state;
    compare("silu", load(silu), "loss");
}

static void the_rmse_of_one_sample_is_anemois(void **state)
{
    (void)state;
    for (int emulated = 0; emulated < 2; emulated++) {
        fixture_files files = with_settings(gated, "loss.function=rmse");
        files.emulated = emulated;
        fixture f = load(files);
        f.expected = "tests/data/gated/rmse.npz";
        compare("rmse", f, "loss");
    }
}

/* Three steps on one batch. Returns the largest relative error of the four losses. */
static double take_three_steps(fixture f, bool with_moments, const char *key)
{
    tl_optimiser *optimiser = f.optimiser;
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
            tl_optimiser_step(&f.job->work, optimiser, 1e-3, step + 1, 0, step + 1);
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
                weights = fmax(weights, largest_difference(tl_read(ctx, p->weights->tensor), expected.values,
                                                           expected.count));
        }
        double resumed =
            take_three_steps(load_stretched(generations[g], "last.ckpt", ""), true, "adamw_resumed_losses");
        print_message("%s on %s: after AdamW, weights %.1e, losses %.1e; from its moments, losses %.1e\n",
                      generations[g], device_name(), weights, losses, resumed);
        assert_true(weights < 1e-4);
        assert_true(losses < 1e-5 && resumed < 1e-5);
    }
}

static void compare_bf16(fixture f, const char *loss_key)
{
    double loss = fabs(loss_with_gradients(f) / read_npz(f.expected, loss_key).values[0] - 1), product = 0,
           ours = 0, theirs = 0;
    for (const tl_parameter *p = f.job->domains->model->parameters;
         p < f.job->domains->model->parameters + f.job->domains->model->n_parameters; p++) {
        array expected = expected_for(f, "grad", p);
        const float *gradient = tl_read(ctx, gradient_of(f, p));
        for (size_t i = 0; i < expected.count; i++) {
            product += gradient[i] * expected.values[i];
            ours += gradient[i] * gradient[i];
            theirs += expected.values[i] * expected.values[i];
        }
    }
    print_message("bf16 on %s: loss %.1e, cosine of the gradients %.6f\n", f.job->work.on.kernels->name, loss,
                  product / sqrt(ours * theirs));
    assert_true(loss < 5e-3 && forecast_error(f) > 1e-3);
    assert_true(product / sqrt(ours * theirs) > 0.9995);
}

static void bf16_is_close_to_fp32_but_not_the_same(void **state)
{
    (void)state;
    compare_bf16(load_stretched("2026-08", "last.ckpt", "precision=bf16"), "loss_rollout3");
}

static void gnns_and_edge_pre_mlp_are_anemois(void **state)
{
    (void)state;
    for (int emulated = 0; emulated < 2; emulated++) {
        fixture_files both[] = {gnn, mixed};
        for (size_t i = 0; i < TL_COUNT(both); i++) {
            both[i].emulated = emulated;
            compare(both[i].folder, load(both[i]), "loss");
            compare_bf16(load(with_settings(both[i], "precision=bf16")), "loss");
        }
    }
}

static void the_cuda_kernels_give_anemois_numbers(void **state)
{
    (void)state;
    fixture_files both[] = {odd, aifs, ens, gated, silu};
    for (size_t i = 0; i < TL_COUNT(both); i++) {
        both[i].emulated = true;
        compare(both[i].folder, load(both[i]), "loss");
    }
    both[0].settings = tl_format(ctx, "precision=bf16 %s", odd.settings);
    compare_bf16(load(both[0]), "loss");
    compare_bf16(load(with_settings(both[3], "precision=bf16")), "loss");
    compare_bf16(load(with_settings(gated, "precision=bf16")), "loss");
}

/* In one row; and zeroes them. */
static tl_tensor take_gradients(fixture f)
{
    const tl_network *network = f.job->network;
    tl_tensor *all = TL_NEW(ctx, tl_tensor, network->n_parameters);
    for (size_t p = 0; p < network->n_parameters; p++) {
        all[p] = TL_OP("clone", TL_T(tl_reshape(ctx, gradient_of(f, &network->parameters[p]), TL_SHAPE(-1))));
        tl_clear(&f.job->work, network->parameters[p].weights->gradient);
    }
    return tl_cat(ctx, 0, all, network->n_parameters);
}

static fixture load_flash(const char *more)
{
    fixture_files files = aifs;
    files.emulated = true;
    files.settings = tl_format(ctx, "precision=bf16 %s %s", aifs.settings, more);
    return load(files);
}

static void flash_attention_gives_anemois_numbers_and_by_default_the_same_bits_under_any_plan(void **state)
{
    (void)state;
    fixture f = load_flash("");
    compare_bf16(f, "loss");
    tl_tensor gradients = take_gradients(f);
    f.job->plan = (tl_plan){0, 2, 1, 1, true, false};
    loss_with_gradients(f);
    assert_true(relative_error(take_gradients(f), gradients, 0) == 0);
    assert_false(ts_deterministic(false));

    f = load_flash("train.deterministic=false");
    loss_with_gradients(f);
    double difference = relative_error(take_gradients(f), gradients, 0);
    /* A real GPU may well sum so few blocks in the same order. */
    assert_true(difference < 1e-2 && (difference > 0 || f.job->work.on.device == TS_CUDA));
}

static void no_plan_changes_a_bit(void **state)
{
    (void)state;
    fixture_files all[] = {
        odd,
        aifs,
        ens,
        odd,
        ens,
        gated,
        gated,
        silu,
        with_settings(gated, "loss.function=rmse"),
        with_settings(odd, "loss.parts.amse.weight=0.5 loss.parts.mae.points=outside"),
        gnn,
        with_settings(gnn, "precision=bf16"),
        mixed,
        with_settings(gnn, "ensemble.members=2 ensemble.reference_input=true ensemble.truncation=o2"),
        old_ensemble("injected", "inference-last.ckpt"),
        old_ensemble("projected", "last.ckpt")};
    all[3].emulated = all[4].emulated = all[5].emulated = true;
    for (size_t i = 0; i < TL_COUNT(all); i++) {
        all[i].steps = 3;
        fixture f = load(all[i]);
        int blocks = f.job->plan.kept_blocks;
        f.job->work.operations = 0;
        double loss = loss_with_gradients(f), operations = f.job->work.operations;
        tl_tensor gradients = take_gradients(f);
        const tl_plan plans[] = {{0, 2, 1, 1, true, all[i].emulated},
                                 {1, 1, 2, 2, false, false},
                                 {blocks - 1, 1, 3, 1, true, false}};
        for (size_t p = 0; p < (all[i].emulated ? 1 : TL_COUNT(plans)); p++) {
            f.job->plan = plans[p];
            f.job->work.operations = 0;
            assert_true(loss_with_gradients(f) == loss);
            assert_true(relative_error(take_gradients(f), gradients, 0) == 0);
            assert_true(f.job->work.operations > operations);
        }
    }
}

static const tl_loss_kind *pointwise;

static tl_tensor sum_of_terms(tl_ctx *context, tl_loss_fields fields, double parameter)
{
    return TL_OP("sum",
                 TL_T(tl_mul(context, pointwise->terms(context, fields.errors, parameter), fields.weights)));
}

static void a_loss_is_the_same_by_its_kernel_by_autograd_and_on_whole_fields(void **state)
{
    (void)state;
    const fixture_files all[] = {odd, aifs, ens};
    for (size_t i = 0; i < TL_COUNT(all); i++) {
        fixture f = load(all[i]);
        tl_model *model = f.job->network->models[0];
        double loss = loss_with_gradients(f);
        tl_tensor gradients = take_gradients(f);

        tl_loss_part part = *model->loss.terms->part;
        model->loss.terms->part = &part;
        pointwise = part.kind;
        const tl_loss_kind others[] = {{.of_ensemble = pointwise->of_ensemble, .terms = pointwise->terms},
                                       {.of_fields = sum_of_terms}};
        const tl_plan plans[] = {f.job->plan, {.span = 2, .kept_steps = 1, .slots = 1, .reread = true}};
        for (size_t k = 0; k < TL_COUNT(others) * TL_COUNT(plans); k++) {
            part.kind = &others[k % 2];
            f.job->plan = plans[k / 2];
            assert_double_equal(loss_with_gradients(f) / loss, 1, 1e-5);
            assert_true(relative_error(take_gradients(f), gradients, 0) < 1e-5);
        }
    }
}

static void frozen_parts_save_work_and_change_no_other_gradient(void **state)
{
    (void)state;
    static const char *const frozen[] = {
        "[encoder,learned]", "[encoder,learned,processor.proc.0,'*lin_self*','*norm*']",
        "[encoder,learned,processor]", "[encoder,learned,processor,decoder.proc,decoder.emb*]"};
    for (int steps = 1; steps <= 2; steps++) {
        fixture_files files = odd;
        files.steps = steps;
        fixture whole = load(files);
        whole.job->work.operations = 0;
        loss_with_gradients(whole);
        double operations = whole.job->work.operations;
        for (size_t i = 0; i < TL_COUNT(frozen); i++) {
            files.settings = tl_format(ctx, "%s train.freeze=%s", odd.settings, frozen[i]);
            fixture f = load(files);
            f.job->work.operations = 0;
            loss_with_gradients(f);
            assert_true(f.job->work.operations < operations);
            operations = f.job->work.operations;
            for (size_t p = 0; p < f.job->network->n_parameters; p++)
                if (f.job->network->parameters[p].trained)
                    assert_true(relative_error(gradient_of(f, &f.job->network->parameters[p]),
                                               gradient_of(whole, &whole.job->network->parameters[p]),
                                               1e-9) == 0);
        }
        if (steps == 1)
            assert_true(operations < 0.4 * whole.job->work.operations);
    }
}

/* Replaces the targets of some points at lead 1. */
typedef struct {
    tl_provider provider, *data;
    tl_workspace *work;
    tl_tensor values;
} tampering;

static tl_matrix borrow_tampered(tl_ctx *context, tl_provider *provider, int lead)
{
    const tampering *t = (tampering *)provider;
    tl_matrix data = t->data->borrow(context, t->data, lead);
    int64_t outputs = tl_size(ctx, t->values, 1);
    if (lead == 1)
        tl_copy(ctx, tl_view(t->work, tl_part_of(data, 100, 300, data.columns - outputs, outputs)),
                tl_narrow(ctx, t->values, 0, 100, 300));
    return data;
}

static void give_back_tampered(tl_provider *provider)
{
    tl_provider *data = ((tampering *)provider)->data;
    data->give_back(data);
}

static void keep_forecast(tl_workspace *w, tl_lead lead, void *tensor)
{
    tl_copy(ctx, *(tl_tensor *)tensor, tl_view(w, lead.forecast));
}

static void nan_targets_count_as_if_they_were_forecast_exactly(void **state)
{
    (void)state;
    fixture f = load(odd);
    f.samples.steps = 1;
    const tl_model *model = f.job->domains->model;
    tl_tensor values =
        tl_zeros(ctx, f.job->work.on.device,
                 TL_SHAPE((int64_t)model->graph->points.count, model->config->variables.n_outputs));
    tl_rollout_forecast(&f.job->work, model, supply_for(f, false),
                        (tl_forecaster){1, true, keep_forecast, .payload = &values});
    double losses[2];
    tl_tensor gradients[2];
    for (int i = 0; i < 2; i++) {
        tampering t = {{borrow_tampered, give_back_tampered, NULL},
                       supply_for(f, false),
                       &f.job->work,
                       i ? tl_scale(ctx, values, NAN) : values};
        losses[i] = loss_from(f, &t.provider);
        gradients[i] = take_gradients(f);
    }
    assert_true(losses[0] == losses[1] && losses[0] < 0.99 * loss_with_gradients(f));
    assert_true(relative_error(gradients[1], gradients[0], 0) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(forecasts_losses_and_gradients_are_anemois),
        TEST(inference_checkpoints_give_the_same),
        TEST(a_model_of_unusual_shape_is_anemois_too),
        TEST(the_transformer_is_anemois),
        TEST(the_ensemble_is_anemois),
        TEST(a_transformer_with_noise_and_truncation_is_anemois),
        TEST(reference_inputs_injected_noise_and_matrices_are_anemois),
        TEST(the_ensembles_of_2025_forecast_as_anemoi_does),
        TEST(query_norms_imputers_and_a_gaussian_mesh_are_anemois),
        TEST(gated_mlps_rms_norms_and_hubers_loss_are_anemois),
        TEST(silu_and_the_mae_are_anemois),
        TEST(the_rmse_of_one_sample_is_anemois),
        TEST(three_adamw_steps_give_anemois_weights),
        TEST(bf16_is_close_to_fp32_but_not_the_same),
        TEST(gnns_and_edge_pre_mlp_are_anemois),
        TEST(the_cuda_kernels_give_anemois_numbers),
        TEST(flash_attention_gives_anemois_numbers_and_by_default_the_same_bits_under_any_plan),
        TEST(no_plan_changes_a_bit),
        TEST(a_loss_is_the_same_by_its_kernel_by_autograd_and_on_whole_fields),
        TEST(frozen_parts_save_work_and_change_no_other_gradient),
        TEST(nan_targets_count_as_if_they_were_forecast_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
