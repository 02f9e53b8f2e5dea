#include "train/loop.h"

#include "base/memory.h"
#include "parallel/comm.h"
#include "track/system.h"
#include "train/stop.h"
#include "train/update.h"

#include <unistd.h>

typedef struct {
    tl_training *training;
    const tl_recipe *recipe;
    tl_ending ending;
    tl_health health;
    bool averaged;      /* the weights have changed places with their average */
    int64_t first_step; /* of this process */
    int64_t saved_step; /* of the latest save that was tried */
    int64_t sound_step; /* of the latest checkpoint that a probe found sound */

    tl_monitor monitor;
    double step_seconds, probe_seconds, save_seconds; /* typical */
    double saved_at, shown_at;                        /* by tl_clock */
    double loss_sum;                                  /* since the last progress line, */
    int losses;                                       /* over so many steps, */
    double seconds_sum, wait_sum;                     /* and what those took, and waited for data */
} loop;

static bool on_terminal(const tl_ctx *ctx)
{
    return ctx->log && isatty(fileno(ctx->log));
}

/* For the progress line, if it is much. The first step has nothing read ahead. */
static const char *wait_text(tl_ctx *ctx, const loop *l)
{
    double share = fmin(l->wait_sum / l->seconds_sum, 1);
    return l->shown_at > 0 && share >= 0.1 ? tl_format(ctx, "  waits %.0f%% for data", 100 * share) : "";
}

static void show_progress(tl_ctx *ctx, loop *l, tl_update update)
{
    l->step_seconds = l->step_seconds > 0 ? 0.8 * l->step_seconds + 0.2 * update.seconds : update.seconds;
    l->loss_sum += update.loss;
    l->losses++;
    l->seconds_sum += update.seconds;
    l->wait_sum += l->training->data_wait;

    int64_t step = l->training->step, steps = l->recipe->train.steps;
    bool terminal = on_terminal(ctx);
    if (!ctx->log || (step < steps && l->shown_at > 0 && tl_clock() < l->shown_at + (terminal ? 0.5 : 10)))
        return;
    fprintf(ctx->log, "step %lld/%lld  loss %.5g  rate %.3g  %.3g s/step  %s left%s%s", (long long)step,
            (long long)steps, l->loss_sum / l->losses, update.rate, l->step_seconds,
            tl_duration_label((double)(steps - step) * l->step_seconds).text, wait_text(ctx, l),
            !terminal      ? "\n"
            : step < steps ? "\033[K\r"
                           : "\033[K\n");
    l->shown_at = tl_clock();
    l->loss_sum = l->seconds_sum = l->wait_sum = l->losses = 0;
}

static void tell_caller(tl_training *t, tl_progress_event event)
{
    if (!t->options.on_progress || !tl_comm_is_root())
        return;
    const tl_recipe *recipe = t->job->recipe;
    tl_run_progress progress = {.event = event,
                                .run_id = t->run->id,
                                .stage = tl_json_string(t->run->record, "plan.stage", NULL),
                                .step = t->step,
                                .steps = recipe->train.steps,
                                .loss = tl_json_number(t->description, "loss", NAN),
                                .rate = t->step > 0 ? tl_learning_rate(recipe, t->step - 1) : NAN,
                                .validation_loss = tl_json_number(t->description, "validation.loss", NAN)};
    if (t->options.on_progress(&progress, t->options.payload))
        t->stop->asked = true;
}

/* Probes, validations and checkpoints are of the average, if there is one. */
static void use_average(tl_ctx *ctx, loop *l, bool wanted)
{
    if (!tl_ok(ctx) || l->averaged == wanted)
        return;
    tl_optimiser_swap(ctx, l->training->optimiser);
    l->averaged = wanted;
    l->training->torn |= !tl_ok(ctx);
}

static bool every(int64_t step, int interval)
{
    return interval > 0 && step % interval == 0;
}

static bool validation_is_scheduled(const loop *l)
{
    const tl_training *t = l->training;
    return t->validates &&
           (t->step == l->recipe->train.steps || every(t->step, l->recipe->train.validate_every));
}

static bool validation_is_due(const loop *l)
{
    const tl_training *t = l->training;
    return validation_is_scheduled(l) && tl_json_int(t->description, "validation.step", -1) != t->step;
}

static bool probe_is_scheduled(const loop *l)
{
    int64_t step = l->training->step;
    return l->health.step < 0 || tl_divergence_probes_at(step) || step == l->recipe->train.steps ||
           validation_is_scheduled(l) || every(step, l->recipe->train.checkpoint_every);
}

/* A run of no steps may have no samples. */
static bool lacks_probe(const loop *l)
{
    return l->recipe->train.steps > 0 && l->health.step != l->training->step;
}

/* `loss` names it in the message. */
static bool require_finite(tl_ctx *ctx, loop *l, double value, const char *loss)
{
    if (!tl_ok(ctx) || isfinite(value))
        return tl_ok(ctx);
    l->ending = TL_DIVERGED;
    if (l->training->step == 0)
        tl_fail(ctx, "the %s is not finite before any training; check the base and the data", loss);
    else
        tl_fail(ctx, "the %s is not finite after step %lld", loss, (long long)l->training->step);
    return false;
}

static void probe(tl_ctx *ctx, loop *l)
{
    if (!lacks_probe(l))
        return;
    tl_training *t = l->training;
    double began = tl_clock();
    tl_scope scope = tl_scope_open(ctx);
    tl_probe_losses result = t->task->probe(ctx, t);
    tl_scope_close(ctx, scope);

    if (require_finite(ctx, l, result.loss, "loss"))
        tl_divergence_judge(&l->health, t->step, result, probe_is_scheduled(l));
    l->probe_seconds = tl_clock() - began;
}

bool tl_has_stalled(const tl_recipe *recipe, const json_t *description)
{
    return recipe->train.patience > 0 &&
           tl_json_int(description, "validations_without_gain", 0) >= recipe->train.patience;
}

/* True if the run has gained since its best validation. */
static bool validate(tl_ctx *ctx, loop *l)
{
    tl_training *t = l->training;
    tl_keep_freed_memory();
    json_t *result = t->task->validate(ctx, t);
    tl_return_freed_memory();
    double loss = tl_json_number(result, "loss", NAN);
    if (!result || !require_finite(ctx, l, loss, "validation loss"))
        return false;

    bool gain = !l->health.diverged && loss < tl_json_number(t->description, "best.loss", INFINITY);
    int without_gain = gain ? 0 : tl_json_int(t->description, "validations_without_gain", 0) + 1;
    json_object_update_new(
        t->description, json_pack("{sO si}", "validation", result, "validations_without_gain", without_gain));
    if (gain)
        json_object_set_new(t->description, "best",
                            json_pack("{sI sf}", "step", (json_int_t)t->step, "loss", loss));

    const json_t *best = tl_run_best(t->run, t->description);
    const char *verdict = "";
    if (gain && t->step > 0 && loss <= tl_json_number(best, "loss", INFINITY))
        verdict = ", the best so far";
    else if (t->step > 0 && tl_json_int(best, "step", -1) == 0 && loss >= tl_json_number(best, "loss", 0))
        verdict = ", no better than before training";
    tl_note(ctx, "validation  step %lld: loss %.5g%s%s", (long long)t->step, loss, verdict,
            on_terminal(ctx) ? "\033[K" : "");
    tell_caller(t, TL_AFTER_VALIDATION);
    return gain;
}

tl_training_state tl_state_to_save(const tl_training *t)
{
    tl_training_state state = t->optimiser->state;
    return t->step > 0 ? state
                       : (tl_training_state){.moments = t->optimiser->inherited > 0 ? state.moments : NULL,
                                             .owners = state.owners};
}

static void save(tl_ctx *ctx, loop *l)
{
    if (!tl_ok(ctx))
        return;
    tl_training *t = l->training;
    double began = tl_clock();
    t->task->rest(ctx, t);
    l->saved_step = t->step;
    if (l->health.step == t->step && l->health.sound)
        l->sound_step = t->step;

    json_object_update_new(t->description,
                           json_pack("{sI sI sI sb}", "step", (json_int_t)t->step, "optimiser_step",
                                     (json_int_t)t->optimiser->inherited + t->step, "sound_step",
                                     (json_int_t)l->sound_step, "finished", l->ending == TL_FINISHED));
    tl_divergence_store(&l->health, t->description);
    tl_spikes_store(&t->spikes, l->recipe->n_domains, t->description);
    tl_run_save(ctx, t->run, t->job, t->description, tl_state_to_save(t));

    l->saved_at = tl_clock();
    l->save_seconds = l->saved_at - began;
}

static void save_new_step(tl_ctx *ctx, loop *l)
{
    if (l->saved_step != l->training->step)
        save(ctx, l);
}

static void fail_as_diverged(tl_ctx *ctx, loop *l)
{
    const tl_health *health = &l->health;
    const char *earlier =
        health->least_step < health->step
            ? tl_format(ctx, ", and was %.3g at step %lld", health->least, (long long)health->least_step)
            : "";
    l->ending = TL_DIVERGED;
    tl_fail(ctx, "the run has diverged: its loss on a few fixed training samples is %.3g at step %lld%s%s",
            health->loss, (long long)health->step, earlier, health->blew_up ? "; it blew up on the way" : "");
}

/* Probes, validates and saves. True if training stops here. */
static bool take_stock(tl_ctx *ctx, loop *l, bool save_is_due)
{
    tl_training *t = l->training;
    probe(ctx, l);
    bool gain = false;
    if (validation_is_due(l) && !tl_comm_any(ctx, tl_stop_requested(t->stop))) {
        save_new_step(ctx, l);
        gain = validate(ctx, l);
    }
    if (!tl_ok(ctx))
        return true;

    bool at_end = t->step == l->recipe->train.steps || tl_has_stalled(l->recipe, t->description);
    bool finished = at_end && !validation_is_due(l);
    if (l->health.hopeless || (finished && l->health.diverged)) {
        fail_as_diverged(ctx, l);
        return true;
    }
    if (finished)
        l->ending = TL_FINISHED;

    /* A validation without a gain needs no second save: a resumed run repeats it. */
    bool stopping = tl_comm_any(ctx, finished || tl_stop_requested(t->stop));
    bool was_finished = t->step == l->first_step && json_is_true(tl_json_at(t->description, "finished"));
    if ((stopping || gain) && !(finished && was_finished))
        save(ctx, l);
    else if (save_is_due)
        save_new_step(ctx, l);
    return stopping;
}

/* Does what is due between two steps. True if training stops here. */
static bool pause_between_steps(tl_ctx *ctx, loop *l)
{
    tl_training *t = l->training;
    const tl_recipe *recipe = l->recipe;
    if (recipe->train.time_limit > 0)
        t->stop->deadline = t->stop->started + (double)recipe->train.time_limit -
                            2 * (l->step_seconds + l->probe_seconds + l->save_seconds);

    /* Ranks have their own clocks and signals. */
    bool overdue = tl_comm_any(ctx, recipe->train.checkpoint_minutes > 0 &&
                                        tl_clock() - l->saved_at >= 60 * recipe->train.checkpoint_minutes);
    bool must_stop = tl_comm_any(ctx, tl_stop_requested(t->stop));
    bool save_is_due = t->step > l->first_step && (overdue || every(t->step, recipe->train.checkpoint_every));
    bool at_end = t->step == recipe->train.steps || tl_has_stalled(recipe, t->description);
    bool probe_is_due = lacks_probe(l) && probe_is_scheduled(l);
    if (!save_is_due && !probe_is_due && !validation_is_due(l) && !at_end && !must_stop)
        return false;

    /* Validation has its own loader, in the memory of those that rest. Copies of whole tensors would leave
     * holes in the heap. */
    t->task->rest(ctx, t);
    tl_return_freed_memory();
    tl_scope scope = tl_scope_open(ctx);
    use_average(ctx, l, true);
    bool stopping = take_stock(ctx, l, save_is_due);
    use_average(ctx, l, false);
    tl_scope_close(ctx, scope);
    tl_keep_freed_memory();
    /* The others wait here while rank 0 saves, and not in the next step, where NCCL's deadline runs. */
    tl_comm_settle(ctx);
    return stopping || !tl_ok(ctx);
}

/* The weights are those of the step before. They are saved unless they are the cause. */
static void fail_as_not_finite(tl_ctx *ctx, loop *l, const char *what)
{
    tl_training *t = l->training;
    t->task->rest(ctx, t);
    const char *times = tl_update_batch_times(ctx, t);
    use_average(ctx, l, true);
    probe(ctx, l);
    if (!l->health.diverged)
        save_new_step(ctx, l);

    l->ending = TL_DIVERGED;
    tl_fail(ctx, "the %s is not finite at step %lld, whose samples are of %s", what, (long long)t->step + 1,
            times);
}

static void take_step(tl_ctx *ctx, loop *l)
{
    tl_training *t = l->training;
    if (t->task->ready)
        t->task->ready(ctx, t);

    tl_scope scope = tl_scope_open(ctx);
    tl_update update = tl_update_weights(ctx, t);
    if (tl_ok(ctx) && !update.not_finite) {
        if (t->run->journal)
            tl_monitor_log(ctx, &l->monitor, t->run->journal, t->step, t->run->folder, t->job->work.on);
        tl_journal_flush(ctx, t->run->journal, false);
        show_progress(ctx, l, update);
        tell_caller(t, TL_AFTER_UPDATE);
    }
    tl_scope_close(ctx, scope);

    if (update.not_finite)
        fail_as_not_finite(ctx, l, update.not_finite);
}

/* Keeps the error. It reads no data, which may be the cause, and so it saves without a probe. */
static void save_after_failure(tl_ctx *ctx, loop *l)
{
    tl_training *t = l->training;
    tl_status status = ctx->status;
    /* Resting may close the scope that owns the message. */
    char message[sizeof ctx->message];
    snprintf(message, sizeof message, "%s", tl_recover(ctx));
    t->task->rest(ctx, t);

    if (tl_comm_regroup(ctx)) {
        bool behind = (double)t->step < tl_comm_max(ctx, (double)t->step);
        bool needless = l->ending == TL_DIVERGED || l->saved_step == t->step;
        if (!tl_comm_any(ctx, t->torn || behind || needless)) {
            use_average(ctx, l, true);
            save(ctx, l);
        }
        tl_comm_settle(ctx);
    }

    const char *second = tl_ok(ctx) ? NULL : tl_recover(ctx);
    tl_report(ctx, status, "%s%s%s", message, second ? ". Saving failed too: " : "", second ? second : "");
}

static void replay_turns(tl_training *t)
{
    const tl_recipe *recipe = t->job->recipe;
    t->turns = (tl_turns){.count = recipe->n_domains};
    for (size_t d = 0; d < t->turns.count; d++)
        t->turns.weights[d] =
            isnan(recipe->domains[d].weight) ? (double)t->samples[d] : recipe->domains[d].weight;
    for (int64_t step = 0; step < t->step; step++)
        tl_take_turn(&t->turns);
}

static void note_stop(tl_ctx *ctx, const loop *l)
{
    const tl_stop *stop = l->training->stop;
    const char *reason = "before the time limit";
    if (tl_comm_any(ctx, tl_stop_signalled(stop)))
        reason = "on a signal";
    else if (stop->asked)
        reason = "as the caller asked";

    long long step = l->training->step;
    if (l->ending != TL_FINISHED)
        tl_note(ctx, "stopped     at step %lld, %s", step, reason);
    else if (tl_has_stalled(l->recipe, l->training->description))
        tl_note(
            ctx,
            "stopped     at step %lld, since validation has not improved; the run's folder stands for its "
            "best weights",
            step);
}

tl_ending tl_train_loop(tl_ctx *ctx, tl_training *t)
{
    const double bytes_per_parameter = 12, assumed_bytes_per_second = 1e8; /* until a save has been timed */
    loop l = {t,
              t->job->recipe,
              .health = tl_divergence_load(t->description),
              .first_step = t->step,
              .saved_step = t->step,
              .sound_step = tl_json_int(t->description, "sound_step", (int)t->step),
              .save_seconds =
                  (double)tl_network_size(t->job->network) * bytes_per_parameter / assumed_bytes_per_second,
              .saved_at = tl_clock()};
    tl_spikes_load(&t->spikes, t->description);
    replay_turns(t);
    t->stop->deadline = INFINITY;
    tl_keep_freed_memory();

    while (tl_ok(ctx) && !pause_between_steps(ctx, &l))
        take_step(ctx, &l);

    if (tl_ok(ctx))
        note_stop(ctx, &l);
    if (tl_ok(ctx))
        return l.ending;
    save_after_failure(ctx, &l);
    return l.ending == TL_DIVERGED ? TL_DIVERGED : TL_UNFINISHED;
}
