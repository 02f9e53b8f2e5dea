#include "train/loop.h"

#include "base/memory.h"
#include "parallel/comm.h"
#include "track/monitor.h"
#include "train/progress_line.h"

typedef struct {
    tl_training *training;
    tl_run_state *state;
    const tl_recipe *recipe;
    tl_ending ending;
    bool averaged;      /* the weights have changed places with their average */
    int64_t first_step; /* at which this loop began */
    int64_t saved_step; /* of the latest save that was tried */

    tl_monitor monitor;
    tl_progress_line line;
    double probe_seconds, save_seconds; /* that the latest of each took */
    double saved_at;                    /* by tl_clock */
} loop;

static void tell_caller(tl_training *t, tl_progress_event event)
{
    if (!t->options.on_progress || !tl_comm_is_root())
        return;
    const tl_recipe *recipe = t->job->recipe;
    double rate = t->state->step > 0 ? tl_schedule_rate(recipe, t->state->step - 1) : NAN;
    tl_run_progress progress = {.event = event,
                                .run_id = t->run->id,
                                .stage = t->run->stage,
                                .step = t->state->step,
                                .steps = recipe->train.steps,
                                .loss = t->state->loss,
                                .rate = rate,
                                .validation_loss = t->state->validation.loss};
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

static bool is_multiple(int64_t step, int interval)
{
    return interval > 0 && step % interval == 0;
}

/* Whether there is no more training to do. The last validation may still be due. */
static bool is_at_end(const loop *l)
{
    return l->state->step == l->recipe->train.steps || tl_run_state_has_stalled(l->state, l->recipe);
}

static bool validation_is_scheduled(const loop *l)
{
    int64_t step = l->state->step;
    return l->training->validates &&
           (step == l->recipe->train.steps || is_multiple(step, l->recipe->train.validate_every));
}

static bool validation_is_due(const loop *l)
{
    return validation_is_scheduled(l) && l->state->validation.step != l->state->step;
}

static bool probe_is_scheduled(const loop *l)
{
    int64_t step = l->state->step;
    return l->state->health.step < 0 || tl_divergence_probes_at(step) || step == l->recipe->train.steps ||
           validation_is_scheduled(l) || is_multiple(step, l->recipe->train.checkpoint_every);
}

/* A run of no steps takes no probe, since it may have no samples. */
static bool lacks_probe(const loop *l)
{
    return l->recipe->train.steps > 0 && l->state->health.step != l->state->step;
}

/* `loss` is what the message calls the value. */
static bool require_finite(tl_ctx *ctx, loop *l, double value, const char *loss)
{
    if (!tl_ok(ctx) || isfinite(value))
        return tl_ok(ctx);
    l->ending = TL_DIVERGED;
    if (l->state->step == 0)
        tl_fail(ctx, "the %s is not finite before any training; check the base and the data", loss);
    else
        tl_fail(ctx, "the %s is not finite after step %lld", loss, (long long)l->state->step);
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
        tl_divergence_judge(&l->state->health, t->state->step, result, probe_is_scheduled(l));
    l->probe_seconds = tl_clock() - began;
}

static void note_validation(tl_ctx *ctx, const loop *l, bool is_gain)
{
    int64_t step = l->state->step;
    double loss = l->state->validation.loss;
    tl_best best = tl_run_best(l->training->run, l->state);

    const char *verdict = "";
    if (step > 0 && is_gain && loss <= best.loss)
        verdict = ", the best so far";
    else if (step > 0 && best.step == 0 && loss >= best.loss)
        verdict = ", no better than before training";
    tl_note(ctx, "validation  step %lld: loss %.5g%s%s%s", (long long)step, loss, verdict,
            tl_validation_against_base(ctx, &l->state->validation), tl_progress_line_eraser(ctx));
}

/* Returns whether the run has gained since its best validation. */
static bool validate(tl_ctx *ctx, loop *l)
{
    tl_training *t = l->training;
    tl_run_state *state = l->state;
    tl_keep_freed_memory();
    const tl_validation *result = t->task->validate(ctx, t);
    tl_return_freed_memory();
    if (!result || !require_finite(ctx, l, result->loss, "validation loss"))
        return false;

    bool is_gain = !state->health.diverged && result->loss < state->best.loss;
    tl_run_state_set_validation(state, result);
    state->validations_without_gain = is_gain ? 0 : state->validations_without_gain + 1;
    if (is_gain)
        state->best = (tl_best){.step = state->step, .loss = result->loss};

    note_validation(ctx, l, is_gain);
    tell_caller(t, TL_AFTER_VALIDATION);
    return is_gain;
}

static void save(tl_ctx *ctx, loop *l)
{
    if (!tl_ok(ctx))
        return;
    tl_training *t = l->training;
    tl_run_state *state = l->state;
    double began = tl_clock();
    t->task->pause(ctx, t);

    l->saved_step = state->step;
    state->optimiser_step = t->optimiser->inherited + state->step;
    state->finished = l->ending == TL_FINISHED;
    if (state->health.step == state->step && state->health.sound)
        state->sound_step = state->step;

    tl_scope scope = tl_scope_open(ctx);
    tl_run_save(ctx, t->run, tl_task_snapshot(ctx, t));
    tl_scope_close(ctx, scope);

    l->saved_at = tl_clock();
    l->save_seconds = l->saved_at - began;
}

static void save_new_step(tl_ctx *ctx, loop *l)
{
    if (l->saved_step != l->state->step)
        save(ctx, l);
}

static void fail_as_diverged(tl_ctx *ctx, loop *l)
{
    const tl_health *health = &l->state->health;
    const char *earlier = "";
    if (health->least_step < health->step)
        earlier = tl_format(ctx, ", and was %.3g at step %lld", health->least, (long long)health->least_step);

    l->ending = TL_DIVERGED;
    tl_fail(ctx, "the run has diverged: its loss on a few fixed training samples is %.3g at step %lld%s%s",
            health->loss, (long long)health->step, earlier, health->blew_up ? "; it blew up on the way" : "");
}

/* Probes, validates and saves. True if training stops here. */
static bool check_and_save(tl_ctx *ctx, loop *l, bool save_is_due)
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

    bool finished = is_at_end(l) && !validation_is_due(l);
    if (l->state->health.hopeless || (finished && l->state->health.diverged)) {
        fail_as_diverged(ctx, l);
        return true;
    }
    bool was_finished = t->state->step == l->first_step && l->state->finished;
    if (finished && !was_finished && t->validates && t->task->conclude)
        finished = t->task->conclude(ctx, t);
    if (finished)
        l->ending = TL_FINISHED;

    /* A validation without a gain needs no second save: a resumed run repeats it. */
    bool stopping = tl_comm_any(ctx, finished || tl_stop_requested(t->stop));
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
    if (recipe->train.time_limit > 0) {
        /* The reserve is twice the time for one more step, a probe and a save. */
        double reserve = 2 * (l->line.step_seconds + l->probe_seconds + l->save_seconds);
        t->stop->deadline = t->stop->started + (double)recipe->train.time_limit - reserve;
    }

    /* Ranks have their own clocks and signals. */
    bool overdue = tl_comm_any(ctx, recipe->train.checkpoint_minutes > 0 &&
                                        tl_clock() - l->saved_at >= 60 * recipe->train.checkpoint_minutes);
    bool must_stop = tl_comm_any(ctx, tl_stop_requested(t->stop));
    bool save_is_due = t->state->step > l->first_step &&
                       (overdue || is_multiple(t->state->step, recipe->train.checkpoint_every));
    bool probe_is_due = lacks_probe(l) && probe_is_scheduled(l);
    if (!save_is_due && !probe_is_due && !validation_is_due(l) && !is_at_end(l) && !must_stop)
        return false;

    /* Validation has its own loader, which takes the memory of those that the pause closes. Freed memory goes
     * back to the system meanwhile, since copies of whole tensors would leave holes in the heap. */
    t->task->pause(ctx, t);
    tl_return_freed_memory();
    tl_scope scope = tl_scope_open(ctx);
    use_average(ctx, l, true);
    bool stopping = check_and_save(ctx, l, save_is_due);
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
    t->task->pause(ctx, t);
    const char *times = tl_update_batch_times(ctx, t);
    use_average(ctx, l, true);
    probe(ctx, l);
    if (!l->state->health.diverged)
        save_new_step(ctx, l);

    l->ending = TL_DIVERGED;
    tl_fail(ctx, "the %s is not finite at step %lld, whose samples are of %s", what,
            (long long)t->state->step + 1, times);
}

static void take_step(tl_ctx *ctx, loop *l)
{
    tl_training *t = l->training;
    if (t->task->before_step)
        t->task->before_step(ctx, t);

    tl_scope scope = tl_scope_open(ctx);
    tl_update update = tl_update_weights(ctx, t);
    if (tl_ok(ctx) && !update.not_finite) {
        if (t->run->journal)
            tl_monitor_log(ctx, &l->monitor, t->run->journal, t->state->step, t->run->folder,
                           t->job->work.on);
        tl_journal_flush(ctx, t->run->journal, false);
        tl_progress_line_add(ctx, &l->line, t, update);
        tell_caller(t, TL_AFTER_UPDATE);
    }
    tl_scope_close(ctx, scope);

    if (update.not_finite)
        fail_as_not_finite(ctx, l, update.not_finite);
}

/* Saves the latest step if all ranks have it whole, and keeps the error. The data may be the cause, so this
 * reads none, and saves without a probe. */
static void save_after_failure(tl_ctx *ctx, loop *l)
{
    tl_training *t = l->training;
    tl_status status = ctx->status;
    /* The pause may close the scope that owns the message. */
    char message[sizeof ctx->message];
    snprintf(message, sizeof message, "%s", tl_recover(ctx));
    t->task->pause(ctx, t);

    if (tl_comm_regroup(ctx)) {
        bool behind = (double)t->state->step < tl_comm_max(ctx, (double)t->state->step);
        bool needless = l->ending == TL_DIVERGED || l->saved_step == t->state->step;
        if (!tl_comm_any(ctx, t->torn || behind || needless)) {
            use_average(ctx, l, true);
            save(ctx, l);
        }
        tl_comm_settle(ctx);
    }

    const char *second = tl_ok(ctx) ? NULL : tl_recover(ctx);
    tl_report(ctx, status, "%s%s%s", message, second ? ". Saving failed too: " : "", second ? second : "");
}

static void note_stop(tl_ctx *ctx, const loop *l)
{
    const tl_stop *stop = l->training->stop;
    const char *reason = "before the time limit";
    if (tl_comm_any(ctx, tl_stop_signalled(stop)))
        reason = "on a signal";
    else if (stop->asked)
        reason = "as the caller asked";

    long long step = l->state->step;
    if (l->ending != TL_FINISHED)
        tl_note(ctx, "stopped     at step %lld, %s", step, reason);
    else if (tl_run_state_has_stalled(l->state, l->recipe))
        tl_note(
            ctx,
            "stopped     at step %lld, since validation has not improved; the run's folder stands for its "
            "best weights",
            step);
}

tl_ending tl_loop_run(tl_ctx *ctx, tl_training *t)
{
    /* These stand in until a save has been timed. */
    const double bytes_per_parameter = 12, assumed_bytes_per_second = 1e8;
    loop l = {.training = t,
              .state = t->state,
              .recipe = t->job->recipe,
              .first_step = t->state->step,
              .saved_step = t->state->step,
              .save_seconds =
                  (double)tl_network_size(t->job->network) * bytes_per_parameter / assumed_bytes_per_second,
              .saved_at = tl_clock()};
    tl_task_replay_turns(t);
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
