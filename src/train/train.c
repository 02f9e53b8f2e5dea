#include "train/train.h"

#include "base/file.h"
#include "base/text.h"
#include "checkpoint/collective.h"
#include "checkpoint/folder.h"
#include "checkpoint/transfer_report.h"
#include "job/defaults.h"
#include "kernels/device.h"
#include "parallel/comm.h"
#include "runs/abandon.h"
#include "runs/lineage.h"
#include "train/failure.h"
#include "train/loop.h"
#include "train/range_test.h"

static void note_schedule(tl_ctx *ctx, const tl_training *t)
{
    const tl_recipe *recipe = t->job->recipe;
    const char *samples = "";
    for (size_t d = 0; d < recipe->n_domains; d++)
        samples = tl_format(ctx, "%s%s%zu", samples, d > 0 ? " + " : "", t->state->samples[d].count);
    tl_note(ctx, "training    %d steps of %d from %s samples, %s, rate %g", recipe->train.steps,
            recipe->train.batch, samples, t->task->objective(ctx, recipe), recipe->train.lr);

    const double *factors = t->optimiser->group_factors;
    if (factors[TL_LEARNED] != 1 || factors[TL_EDGE_LAYER] != 1 || factors[TL_ATTENTION] != 1)
        tl_note(ctx, "            times %g on learned rows, %g on edge layers, %g on queries and keys",
                factors[TL_LEARNED], factors[TL_EDGE_LAYER], factors[TL_ATTENTION]);
    if (factors[TL_NOISE_GAIN] != 1)
        tl_note(ctx, "            times %g on the weights that let noise in", factors[TL_NOISE_GAIN]);
}

static void note_plan(tl_ctx *ctx, const tl_training *t)
{
    if (t->state->samples[0].count > 0)
        note_schedule(ctx, t);

    const tl_network *network = t->job->network;
    size_t frozen = 0, adapted = 0;
    for (size_t p = 0; p < network->n_parameters; p++) {
        frozen += t->optimiser->treatments[p].factor == 0 && !network->parameters[p].fixed;
        adapted += t->optimiser->treatments[p].adapter != NULL;
    }
    if (frozen + adapted > 0)
        tl_note(ctx, "            of %zu tensors, %zu are frozen and %zu have adapters",
                network->n_parameters, frozen, adapted);
    tl_note(ctx, "run         %s", t->run->folder);
}

static void record_recipe(tl_ctx *ctx, const tl_training *t)
{
    const tl_job *job = t->job;
    bool from_scratch = job->purpose == TL_SCRATCH || (job->purpose == TL_RESUME && !t->state->parent);
    t->state->recipe = tl_recipe_json(ctx, job->recipe, from_scratch ? 0 : TL_FROM_SCRATCH);
}

/* Makes every check that can be made before anything is written. */
static void prepare(tl_ctx *ctx, tl_training *t)
{
    tl_job *job = t->job;
    tl_recipe *recipe = job->recipe;
    tl_run_state *state = t->state;
    if (state->step > recipe->train.steps)
        tl_fail_usage(ctx, "train.steps is %d, but the run is at step %lld; raise it", recipe->train.steps,
                      (long long)state->step);
    tl_run_choose_server(ctx, t->run, recipe);

    state->run_id = t->run->id;
    state->n_domains = recipe->n_domains;

    t->optimiser = tl_optimiser_new(ctx, job);
    t->task->prepare(ctx, t);
    if (recipe->train.validate_every < 0)
        recipe->train.validate_every = TL_USUAL_VALIDATE_EVERY;
    record_recipe(ctx, t);
    if (recipe->train.patience > 0 && recipe->train.steps > 0 && !t->validates)
        tl_fail_usage(ctx, "train.patience needs validation; %s",
                      job->purpose == TL_RESUME ? "leave it out, or use tl-fork with split.validate"
                                                : "set split.validate");
}

/* A new run that fails before its first step leaves no folder and no summary. */
static void end_in_failure(tl_ctx *ctx, tl_training *t, bool diverged, tl_summary *summary)
{
    tl_run *run = t->run;
    if (t->state->step == 0 && t->job->purpose != TL_RESUME) {
        tl_run_end(ctx, run, TL_RUN_FAILED, 0);
        if (tl_comm_is_root())
            tl_remove_tree(run->folder);
        return;
    }

    tl_failure_explain(ctx, t, diverged);
    tl_run_end(ctx, run, TL_RUN_FAILED, t->state->step);
    tl_summary_of_failure(summary, run, diverged);
}

static void end_well(tl_ctx *ctx, tl_training *t, tl_run_status status, tl_summary *summary)
{
    const tl_job *job = t->job;
    int64_t peak = (int64_t)tl_comm_max(ctx, (double)tl_device_peak_bytes(job->work.on));
    int64_t halo = (int64_t)tl_comm_max(ctx, (double)t->halo_bytes);
    const json_t *sent = tl_run_end(ctx, t->run, status, t->state->step);
    if (!tl_ok(ctx))
        return;

    tl_summary_of_run(summary, t->run, t->state, sent);
    summary->used.ranks = job->ranks;
    summary->used.shards = job->shards;
    summary->used.member_groups = job->groups;
    /* Sending the run may have raised this rank's peak. */
    int64_t own_peak = tl_device_peak_bytes(job->work.on);
    summary->used.peak_bytes = TL_MAX(peak, own_peak);
    summary->used.planned_bytes = t->planned_bytes;
    summary->used.halo_bytes = halo;
    summary->used.gradient_bytes = job->ranks > 1 ? t->gradient_bytes : 0;
}

static void run_to_end(tl_ctx *ctx, tl_training *t, tl_summary *summary)
{
    note_plan(ctx, t);
    if (!tl_ok(ctx))
        return;

    tl_run_start(ctx, t->run, t->job->recipe, t->state->step);
    tl_ending ending = tl_loop_run(ctx, t);
    if (tl_ok(ctx))
        end_well(ctx, t, ending == TL_FINISHED ? TL_RUN_FINISHED : TL_RUN_KILLED, summary);
    else
        end_in_failure(ctx, t, ending == TL_DIVERGED, summary);
}

static const json_t *settings_on_base(tl_ctx *ctx, const tl_start *start, const tl_checkpoint *base)
{
    const json_t *settings = start->options.settings;
    const tl_run_state *of_base = tl_run_state_load(ctx, base->description);
    if (start->options.domain)
        settings = tl_domain_choose(ctx, settings, of_base->recipe, start->options.domain);
    if (start->purpose != TL_FORK || !of_base->device_chose_precision)
        return settings;

    /* A precision that the parent's device chose is chosen anew, since a base is often converted on a CPU. */
    json_t *with_precision = tl_json_own(ctx, json_pack("{ss}", "precision", "auto"));
    json_object_update(with_precision, (json_t *)settings);
    return with_precision;
}

/* Gives the weights and the optimiser of a new run their first values. */
static void load_first_values(tl_ctx *ctx, tl_training *t, const tl_found *found)
{
    const tl_checkpoint *base = t->job->base;
    const tl_recipe *recipe = t->job->recipe;
    tl_run_state *state = t->state;
    state->tensors = t->task->load(ctx, t, recipe->train.keep_moments ? t->optimiser->state.moments : NULL);
    if (base && recipe->train.keep_moments)
        t->optimiser->inherited = tl_run_state_load(ctx, base->description)->optimiser_step;
    if (base)
        state->parent = tl_lineage_parent(ctx, base, found);
    tl_optimiser_begin(ctx, t->optimiser);

    state->optimiser_step = t->optimiser->inherited;
    state->finished = recipe->train.steps == 0 && !t->validates;
    tl_transfer_report_note(ctx, state->tensors);
}

static void load_again(tl_ctx *ctx, tl_training *t)
{
    FILE *log = ctx->log;
    ctx->log = NULL;
    tl_optimiser_reset(ctx, t->optimiser);
    t->task->load(ctx, t, t->job->recipe->train.keep_moments ? t->optimiser->state.moments : NULL);
    tl_optimiser_begin(ctx, t->optimiser);
    ctx->log = log;
}

/* Settles what in the recipe has to be measured on the first values. */
static void calibrate(tl_ctx *ctx, tl_training *t)
{
    if (tl_ok(ctx) && t->task->calibrate)
        t->task->calibrate(ctx, t);
    if (tl_ok(ctx) && tl_defaults_test_rate(t->job)) {
        tl_range_test(ctx, t);
        load_again(ctx, t);
    }
    record_recipe(ctx, t);
}

void tl_train_new_run(tl_ctx *ctx, const tl_task *task, tl_start start)
{
    const tl_checkpoint *base = NULL;
    if (start.found.path)
        base = tl_checkpoint_open_collective(ctx, task->open_base, start.found.path, start.options.settings);
    const json_t *settings = base ? settings_on_base(ctx, &start, base) : start.options.settings;

    tl_training t = {
        .task = task, .options = start.options, .stop = start.stop, .state = tl_run_state_new(ctx)};
    task->begin(ctx, &t, start.purpose, base, settings);
    if (!t.job)
        return;
    t.state->device_chose_precision = t.job->recipe->device_chose_precision;
    t.run = tl_run_new(ctx, t.job->recipe, start.plan);
    prepare(ctx, &t);
    if (!tl_ok(ctx))
        return;
    load_first_values(ctx, &t, &start.found);
    calibrate(ctx, &t);

    tl_stop_catch_signals(t.stop);
    json_t *model_params = tl_json_own(ctx, task->model_params(t.job));
    tl_run_create(ctx, t.run, tl_task_snapshot(ctx, &t), model_params, start.options.command);
    if (task->add_files)
        task->add_files(ctx, &t);
    run_to_end(ctx, &t, start.summary);
}

/* The settings that a run started with may be given again. Their "auto" has been settled since. */
static json_t *settings_to_resume(tl_ctx *ctx, const json_t *settings, const json_t *stored)
{
    json_t *kept = tl_json_own(ctx, json_object());
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)settings, key, value) {
        bool settled = json_is_string(value) && tl_json_has(value, "auto") && !tl_equal(key, "device");
        if (!settled)
            json_object_set(kept, key, value);
    }

    const char *change = tl_recipe_change(ctx, kept, stored, TL_FIXED, NULL);
    if (change)
        tl_fail_usage(ctx,
                      "%s differs from the run's, and a resumed run continues exactly; leave it out, or "
                      "start a new run with tl-fork",
                      change);
    return kept;
}

static const tl_checkpoint *open_to_resume(tl_ctx *ctx, const tl_task *task, const tl_run *run,
                                           const char *step)
{
    if (step && tl_equal(step, "best") && run->abandoned_best.step >= 0) {
        const char *output = tl_format(ctx, "output=%s", tl_path_parent(ctx, run->folder));
        tl_fail(ctx,
                "the best weights are of steps that were set aside, so this run cannot continue from them; "
                "run: tl-fork --run-id %s --step best %s",
                run->id, tl_shell_word(ctx, output));
        return NULL;
    }

    const tl_checkpoint *checkpoint = task->open_base(ctx, tl_find_step(ctx, run->folder, step), NULL);
    if (!checkpoint) {
        const char *problem = tl_recover(ctx);
        tl_fail(ctx, "%s. With --step, the run can continue from another of its steps: %s", problem,
                tl_find_kept_steps(ctx, run->folder));
        return NULL;
    }
    tl_check(ctx, tl_json_has(tl_json_at(checkpoint->description, "run_id"), run->id),
             "%s is of another run; use tl-warmstart on it", checkpoint->path);
    return tl_ok(ctx) ? checkpoint : NULL;
}

/* Gives the weights and the optimiser the values that they had when the base was saved. */
static void restore_values(tl_ctx *ctx, tl_training *t)
{
    t->task->load(ctx, t, t->optimiser->state.moments);
    tl_optimiser_begin(ctx, t->optimiser);
    /* At step 0, adapters and averages are as tl_optimiser_begin leaves them, and are not stored. */
    if (t->state->step > 0)
        tl_checkpoint_restore(ctx, t->job->base, t->optimiser->state);
    /* A checkpoint has the average in the place of the weights. */
    tl_optimiser_swap(ctx, t->optimiser);
    t->optimiser->inherited = t->state->optimiser_step - t->state->step;
}

static void go_back_to_base(tl_ctx *ctx, tl_training *t)
{
    int step = (int)t->state->step;
    const char *folder = tl_abandon_after(ctx, t->run, t->job->base->path, step, TL_CHECKPOINTS_AND_METRICS);
    if (folder)
        tl_note(ctx, "abandoned   the checkpoints and metrics after step %d are now in %s", step, folder);

    tl_best best = t->run->abandoned_best;
    if (best.step >= 0)
        tl_note(ctx,
                "            " TL_BEST_FILE
                " stays that of step %lld until a validation reaches its loss, %.5g",
                (long long)best.step, best.loss);
}

void tl_train_continue_run(tl_ctx *ctx, const tl_task *task, const char *folder, const char *step,
                           tl_start start)
{
    tl_training t = {
        .task = task, .options = start.options, .stop = start.stop, .run = tl_run_open(ctx, folder)};
    if (!t.run)
        return;
    if (!step)
        step = tl_abandon_pending(ctx, t.run);
    const tl_checkpoint *base = open_to_resume(ctx, task, t.run, step);
    if (!base)
        return;

    t.state = tl_run_state_load(ctx, base->description);
    const json_t *settings = settings_to_resume(ctx, start.options.settings, t.state->recipe);
    const tl_recipe *recipe = tl_recipe_new(ctx, settings, t.state->recipe, ~0U);
    if (!recipe)
        return;

    /* More steps or more patience, or going back, give a finished run more to do. */
    bool at_end = t.state->step == recipe->train.steps || tl_run_state_has_stalled(t.state, recipe);
    t.state->finished = t.state->finished && at_end && !step;
    if (!tl_comm_any(ctx, !t.state->finished || !tl_run_has_finished(t.run))) {
        tl_note(ctx, "run %s has finished already", t.run->id);
        tl_summary_of_run(start.summary, t.run, t.state, NULL);
        return;
    }

    task->begin(ctx, &t, TL_RESUME, base, settings);
    if (!t.job)
        return;
    t.job->recipe->output = tl_path_parent(ctx, t.run->folder);
    prepare(ctx, &t);
    if (!tl_ok(ctx))
        return;
    restore_values(ctx, &t);

    tl_stop_catch_signals(t.stop);
    tl_run_continue(ctx, t.run, t.job->recipe, t.state);
    if (step)
        go_back_to_base(ctx, &t);
    else /* A kill may have come between the checkpoint and its other names. */
        tl_run_keep(ctx, t.run, t.state, recipe->train.keep_last);
    run_to_end(ctx, &t, start.summary);
}
