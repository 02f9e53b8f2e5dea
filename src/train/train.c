#include "train/train.h"

#include "base/file.h"
#include "base/text.h"
#include "checkpoint/collective.h"
#include "checkpoint/folder.h"
#include "checkpoint/transfer_report.h"
#include "kernels/device.h"
#include "parallel/comm.h"
#include "runs/abandon.h"
#include "runs/lineage.h"
#include "train/failure.h"
#include "train/loop.h"
#include "train/stop.h"
#include "train/validate.h"

static json_t *summarise(tl_ctx *ctx, const tl_run *run, const json_t *description, const json_t *sent)
{
    static const char *const copied[] = {"step", "finished", "loss", "validation", "parent", "damaged_dates"},
                             *const statuses[] = {"copied", "remapped", "new", "dropped"};
    json_t *summary = tl_json_own(ctx, json_pack("{ss ss ss s{}}", "run_id", run->id, "folder", run->folder,
                                                 "checkpoint", tl_run_checkpoint(ctx, run), "tensors"));
    for (size_t i = 0; i < TL_COUNT(copied); i++)
        json_object_set(summary, copied[i], tl_json_at(description, copied[i]));
    /* Null says that it is not known. */
    json_object_set(summary, "trained_on_validation_dates",
                    json_object_get(description, "trained_on_validation_dates"));
    json_object_set(summary, "validation_overlaps", tl_json_at(description, "validation_overlaps"));
    for (size_t i = 0; i < TL_COUNT(statuses); i++)
        json_object_set_new(tl_json_at(summary, "tensors"), statuses[i],
                            json_integer((json_int_t)tl_transfer_report_count(
                                tl_json_at(description, "tensors"), statuses[i])));
    json_t *best = tl_run_best(run, description);
    if (best)
        json_object_update_new(summary, json_pack("{sO ss}", "best", best, "best_checkpoint",
                                                  tl_run_path(ctx, run, TL_BEST_FILE)));
    json_object_update_new(summary,
                           json_pack("{ss sb si}", "weights",
                                     tl_run_path(ctx, run, tl_folder_weights_file(ctx, description)),
                                     "stopped_early", tl_folder_stopped_early(description), "gradient_spikes",
                                     tl_json_int(description, "gradient_spikes", 0)));
    json_object_set(summary, "mlflow_run_id", tl_json_at(sent, "mlflow_run_id"));
    json_object_set(summary, "mlflow_url", tl_json_at(sent, "url"));
    return tl_ok(ctx) ? summary : NULL;
}

void tl_summary_print(FILE *out, const json_t *summary)
{
    tl_ctx ctx = {0};
    tl_scores_print(out, tl_json_at(summary, "validation"));
    fprintf(out, "run %s at step %d\ncheckpoint %s\n", tl_json_string(summary, "run_id", ""),
            tl_json_int(summary, "step", 0), tl_json_string(summary, "checkpoint", ""));
    if (!json_equal(tl_json_at(summary, "weights"), tl_json_at(summary, "checkpoint")))
        fprintf(out, "the folder stands for %s\n", tl_json_string(summary, "weights", ""));
    if (tl_json_int(summary, "gradient_spikes", 0) > 0)
        fprintf(out, "gradient spikes scaled down: %d\n", tl_json_int(summary, "gradient_spikes", 0));
    if (tl_json_at(summary, "mlflow_url"))
        fprintf(out, "mlflow %s\n", tl_json_string(summary, "mlflow_url", ""));
    if (!json_is_true(tl_json_at(summary, "finished")))
        fprintf(out, "not finished; continue with: tl-train --resume %s\n",
                tl_shell_word(&ctx, tl_json_string(summary, "folder", "")));
    tl_ctx_close(&ctx);
}

static void note_plan(tl_ctx *ctx, const tl_training *t)
{
    const tl_recipe *recipe = t->job->recipe;
    const char *samples = "";
    for (size_t d = 0; d < recipe->n_domains; d++)
        samples = tl_format(ctx, "%s%s%zu", samples, d > 0 ? " + " : "", t->samples[d]);
    const double *factors = t->optimiser->group_factors;
    if (t->samples[0] > 0)
        tl_note(ctx, "training    %d steps of %d from %s samples, %s, rate %g", recipe->train.steps,
                recipe->train.batch, samples, t->task->objective(ctx, recipe), recipe->train.lr);
    if (t->samples[0] > 0 &&
        (factors[TL_LEARNED] != 1 || factors[TL_EDGE_LAYER] != 1 || factors[TL_ATTENTION] != 1))
        tl_note(ctx, "            times %g on learned rows, %g on edge layers, %g on queries and keys",
                factors[TL_LEARNED], factors[TL_EDGE_LAYER], factors[TL_ATTENTION]);
    if (t->samples[0] > 0 && factors[TL_NOISE_GAIN] != 1)
        tl_note(ctx, "            times %g on the weights that let noise in", factors[TL_NOISE_GAIN]);
    size_t frozen = 0, adapted = 0;
    for (size_t p = 0; p < t->job->network->n_parameters; p++) {
        frozen += t->optimiser->treatments[p].factor == 0 && !t->job->network->parameters[p].fixed;
        adapted += t->optimiser->treatments[p].adapter != NULL;
    }
    if (frozen + adapted > 0)
        tl_note(ctx, "            of %zu tensors, %zu are frozen and %zu have adapters",
                t->job->network->n_parameters, frozen, adapted);
    tl_note(ctx, "run         %s", t->run->folder);
}

/* All that is checked before anything is written. */
static void prepare(tl_ctx *ctx, tl_training *t)
{
    tl_job *job = t->job;
    if (t->step > job->recipe->train.steps)
        tl_fail_usage(ctx, "train.steps is %d, but the run is at step %lld; raise it",
                      job->recipe->train.steps, (long long)t->step);
    tl_run_choose_server(ctx, t->run, job->recipe);
    json_t *samples = json_array();
    for (size_t d = 0; d < job->recipe->n_domains; d++) {
        json_t *before = json_array_get(tl_json_at(t->description, "samples"), d);
        json_array_append(samples, before ? before : json_null());
    }
    bool from_scratch =
        job->purpose == TL_SCRATCH || (job->purpose == TL_RESUME && !tl_json_at(t->description, "parent"));
    json_object_update_new(t->description,
                           json_pack("{so ss sO}", "samples", samples, "run_id", t->run->id, "recipe",
                                     tl_recipe_json(ctx, job->recipe, from_scratch ? 0 : TL_FROM_SCRATCH)));
    t->optimiser = tl_optimiser_new(ctx, job);
    t->task->prepare(ctx, t);
    if (job->recipe->train.patience > 0 && job->recipe->train.steps > 0 && !t->validates)
        tl_fail_usage(ctx, "train.patience needs validation; %s",
                      job->purpose == TL_RESUME ? "leave it out, or use tl-fork with split.validate"
                                                : "set split.validate");
}

/* Returns what is printed beside the error, or NULL if there is no run to speak of. */
static json_t *end_in_failure(tl_ctx *ctx, tl_training *t, bool diverged)
{
    tl_run *run = t->run;
    if (t->step == 0 && t->job->purpose != TL_RESUME) {
        tl_run_end(ctx, run, "FAILED", t->step);
        if (tl_comm_is_root())
            tl_remove_tree(run->folder);
        return NULL;
    }

    tl_failure_explain(ctx, t, diverged);
    tl_run_end(ctx, run, "FAILED", t->step);
    return tl_json_own(ctx, json_pack("{ss ss ss si sb sb}", "run_id", run->id, "folder", run->folder,
                                      "checkpoint", tl_run_checkpoint(ctx, run), "step",
                                      tl_json_int(run->record, "step", 0), "finished", false, "diverged",
                                      diverged));
}

static json_t *carry_out(tl_ctx *ctx, tl_training *t)
{
    if (!tl_ok(ctx))
        return NULL;
    tl_run *run = t->run;
    tl_run_start(ctx, run, t->job->recipe, t->step);
    tl_ending ending = tl_train_loop(ctx, t);
    if (!tl_ok(ctx))
        return end_in_failure(ctx, t, ending == TL_DIVERGED);

    double peak = tl_comm_max(ctx, (double)tl_device_peak_bytes(t->job->work.on)),
           halo = tl_comm_max(ctx, (double)t->halo_bytes);
    const json_t *sent = tl_run_end(ctx, run, ending == TL_FINISHED ? "FINISHED" : "KILLED", t->step);
    peak = fmax(peak, (double)tl_device_peak_bytes(t->job->work.on));
    json_t *summary = summarise(ctx, run, t->description, sent);
    json_object_update_new(
        summary, json_pack("{sI sI si si si sI sI}", "peak_bytes", (json_int_t)peak, "planned_bytes",
                           (json_int_t)t->planned_bytes, "ranks", t->job->ranks, "shards", t->job->shards,
                           "member_groups", t->job->groups, "halo_bytes", (json_int_t)halo, "gradient_bytes",
                           (json_int_t)(t->job->ranks > 1 ? t->gradient_bytes : 0)));
    return summary;
}

/* A precision that the parent's device chose is chosen anew: a base is often converted on a CPU. */
static const json_t *settings_to_fork(tl_ctx *ctx, const json_t *settings, const tl_checkpoint *parent)
{
    if (!json_is_true(tl_json_at(parent->description, "device_chose_precision")))
        return settings;
    json_t *all = tl_json_own(ctx, json_pack("{ss}", "precision", "auto"));
    json_object_update(all, (json_t *)settings);
    return all;
}

json_t *tl_start_run(tl_ctx *ctx, const tl_task *task, tl_start start)
{
    const tl_checkpoint *base =
        start.found.path
            ? tl_checkpoint_open_collective(ctx, task->open_base, start.found.path, start.options.settings)
            : NULL;
    if (base && start.options.domain)
        start.options.settings = tl_choose_domain(
            ctx, start.options.settings, tl_json_at(base->description, "recipe"), start.options.domain);
    if (base && start.purpose == TL_FORK)
        start.options.settings = settings_to_fork(ctx, start.options.settings, base);
    tl_training t = {task, .description = tl_json_own(ctx, json_pack("{si}", "step", 0)),
                     .options = start.options, .stop = start.stop};
    task->begin(ctx, &t, start.purpose, base, start.options.settings);
    if (!t.job)
        return NULL;
    const tl_recipe *recipe = t.job->recipe;
    json_object_set_new(t.description, "device_chose_precision",
                        json_boolean(recipe->device_chose_precision));
    t.run = tl_run_new(ctx, recipe, start.plan);
    prepare(ctx, &t);
    if (!tl_ok(ctx))
        return NULL;
    json_t *account = task->load(ctx, &t, recipe->train.keep_moments ? t.optimiser->state.moments : NULL);
    if (base) {
        t.optimiser->inherited =
            recipe->train.keep_moments ? tl_json_int(base->description, "optimiser_step", 0) : 0;
        json_object_set_new(t.description, "parent", tl_lineage_parent(ctx, base, &start.found));
    }
    tl_optimiser_begin(ctx, t.optimiser);
    json_object_update_new(t.description, json_pack("{sO sI sb}", "tensors", account, "optimiser_step",
                                                    (json_int_t)t.optimiser->inherited, "finished",
                                                    recipe->train.steps == 0 && !t.validates));
    tl_transfer_report_note(ctx, account);
    tl_stop_catch_signals(t.stop);
    tl_run_create(ctx, t.run, t.job, t.description, tl_state_to_save(&t),
                  tl_json_own(ctx, task->model_params(t.job)), start.options.command);
    note_plan(ctx, &t);
    return carry_out(ctx, &t);
}

/* The settings that a run started with may be given again: its "auto" has been settled. */
static json_t *settings_to_resume(tl_ctx *ctx, const json_t *settings, const json_t *stored)
{
    json_t *kept = tl_json_own(ctx, json_object()), *value;
    const char *key;
    json_object_foreach ((json_t *)settings, key, value)
        if (!json_is_string(value) || !tl_json_has(value, "auto") || tl_equal(key, "device"))
            json_object_set(kept, key, value);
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
    if (!run)
        return NULL;
    if (step && tl_equal(step, "best") && tl_json_at(run->record, "abandoned_best")) {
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
                tl_kept_steps(ctx, run->folder));
        return NULL;
    }
    tl_check(ctx, tl_json_has(tl_json_at(checkpoint->description, "run_id"), run->id),
             "%s is of another run; use tl-warmstart on it", checkpoint->path);
    return tl_ok(ctx) ? checkpoint : NULL;
}

static void go_back(tl_ctx *ctx, tl_training *t, const tl_checkpoint *base)
{
    const char *folder = tl_abandon_after(ctx, t->run, base->path, (int)t->step, true);
    if (folder)
        tl_note(ctx, "abandoned   the checkpoints and metrics after step %lld are now in %s",
                (long long)t->step, folder);
    const json_t *best = tl_json_at(t->run->record, "abandoned_best");
    if (best)
        tl_note(ctx,
                "            " TL_BEST_FILE
                " stays that of step %d until a validation reaches its loss, %.5g",
                tl_json_int(best, "step", 0), tl_json_number(best, "loss", NAN));
}

json_t *tl_continue_run(tl_ctx *ctx, const tl_task *task, const char *folder, const char *step,
                        tl_start start)
{
    const json_t *settings = start.options.settings;
    tl_training t = {task, .run = tl_run_open(ctx, folder), .options = start.options, .stop = start.stop};
    if (t.run && !step)
        step = tl_abandon_pending(ctx, t.run);
    const tl_checkpoint *base = open_to_resume(ctx, task, t.run, step);
    if (!base)
        return NULL;
    const json_t *stored = tl_json_at(base->description, "recipe");
    settings = settings_to_resume(ctx, settings, stored);
    const tl_recipe *recipe = tl_recipe_new(ctx, settings, stored, ~0U);
    if (!recipe)
        return NULL;
    t.description = tl_json_own(ctx, json_deep_copy(base->description));
    t.step = tl_json_int(t.description, "step", 0);
    bool finished = (t.step == recipe->train.steps || tl_has_stalled(recipe, t.description)) &&
                    json_is_true(tl_json_at(t.description, "finished")) && !step;
    if (!tl_comm_any(ctx, !finished || !tl_json_has(tl_json_at(t.run->record, "status"), "FINISHED"))) {
        tl_note(ctx, "run %s has finished already", t.run->id);
        return summarise(ctx, t.run, t.description, NULL);
    }
    json_object_set_new(t.description, "finished", json_boolean(finished));
    task->begin(ctx, &t, TL_RESUME, base, settings);
    if (!t.job)
        return NULL;
    t.job->recipe->output = tl_path_parent(ctx, t.run->folder);
    prepare(ctx, &t);
    if (!tl_ok(ctx))
        return NULL;
    task->load(ctx, &t, t.optimiser->state.moments);
    tl_optimiser_begin(ctx, t.optimiser);
    tl_checkpoint_restore(ctx, base, tl_state_to_save(&t));
    tl_optimiser_swap(ctx, t.optimiser);
    t.optimiser->inherited = tl_json_int(t.description, "optimiser_step", 0) - t.step;
    tl_stop_catch_signals(t.stop);
    tl_run_continue(ctx, t.run, t.job, t.description);
    if (step)
        go_back(ctx, &t, base);
    else /* A kill may have come between the checkpoint and its other names. */
        tl_run_keep(ctx, t.run, t.description, recipe->train.keep_last);
    note_plan(ctx, &t);
    return carry_out(ctx, &t);
}
