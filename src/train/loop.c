#include "train/loop.h"

#include "base/memory.h"
#include "base/ops.h"
#include "parallel/team.h"
#include "track/plot.h"
#include "track/system.h"

#include <signal.h>
#include <unistd.h>

static atomic_int stop_signal;
/* By tl_clock: when there is just time left to save. */
static double stop_time = INFINITY;

static void on_signal(int number)
{
    stop_signal = number;
}

void tl_catch_stop_signals(void)
{
    static const int numbers[] = {SIGTERM, SIGUSR1, SIGINT};
    for (size_t i = 0; i < TL_COUNT(numbers); i++)
        sigaction(
            numbers[i],
            &(struct sigaction){.sa_handler = on_signal,
                                .sa_flags = SA_RESTART | (numbers[i] == SIGINT ? (int)SA_RESETHAND : 0)},
            NULL);
}

bool tl_must_stop(void)
{
    return stop_signal != 0 || tl_clock() >= stop_time;
}

typedef struct {
    tl_training *training;
    const tl_recipe *recipe;
    tl_monitor monitor;
    double step_seconds, save_seconds; /* typical */
    double saved_at, shown_at, loss_sum;
    int losses; /* since the last progress line */
} loop;

typedef struct {
    double loss, norm;
} progress;

/* Scales all gradients, so that their norm is at most the limit. */
static void limit_norm(tl_ctx *ctx, const tl_job *job, tl_tensor squares, double limit)
{
    const tl_work *gradients = &job->network->gradients;
    TL_OP("mul_.Tensor",
          TL_T(tl_view(gradients, tl_float_matrix(gradients->block, 1, gradients->used.kept / 4))),
          TL_T(TL_OP("clamp_max", TL_T(tl_scale(ctx, TL_OP("rsqrt", TL_T(squares)), limit)), TL_R(1))));
}

/* The update is queued before the loss is known, so that the host waits for a GPU once in a step. */
static progress learn(tl_ctx *ctx, const loop *l, size_t domain, double rate)
{
    tl_training *t = l->training;
    tl_work *w = &t->job->work;
    tl_scope scope = tl_scope_open(ctx);
    tl_mark mark = w->used;
    tl_tensor loss = t->learner->learn(ctx, t, domain), squares = tl_squared_gradient(w, t->job->network);
    if (l->recipe->train.clip_norm > 0)
        limit_norm(ctx, t->job, squares, l->recipe->train.clip_norm);
    tl_optimiser_step(w, t->optimiser, rate, t->step + 1, domain, t->turns.taken[domain]);
    progress result = {tl_item(ctx, loss), sqrt(tl_item(ctx, squares))};
    tl_team_sum(ctx, &result.loss, 1);
    w->used = mark;
    tl_scope_close(ctx, scope);
    return result;
}

static void show_progress(tl_ctx *ctx, loop *l, double rate)
{
    int64_t step = l->training->step, steps = l->recipe->train.steps;
    bool terminal = ctx->log && isatty(fileno(ctx->log));
    if (!ctx->log || (step < steps && l->shown_at > 0 && tl_clock() < l->shown_at + (terminal ? 0.5 : 10)))
        return;
    fprintf(ctx->log, "step %lld/%lld  loss %.5g  rate %.3g  %.3g s/step  %s left%s", (long long)step,
            (long long)steps, l->loss_sum / l->losses, rate, l->step_seconds,
            tl_duration_label((double)(steps - step) * l->step_seconds).text,
            !terminal      ? "\n"
            : step < steps ? "\033[K\r"
                           : "\033[K\n");
    l->shown_at = tl_clock();
    l->loss_sum = l->losses = 0;
}

static void take_step(tl_ctx *ctx, loop *l)
{
    tl_training *t = l->training;
    tl_journal *journal = t->run->journal;
    double began = tl_clock(), rate = tl_learning_rate(l->recipe, t->step);
    int64_t step = t->step + 1;
    size_t domain = tl_take_turn(&t->turns);
    progress learned = learn(ctx, l, domain, rate);
    double loss = learned.loss, norm = learned.norm;
    tl_journal_log(ctx, journal, TL_KEY_TRAIN_LOSS, step, loss);
    if (l->recipe->n_domains > 1)
        tl_journal_log(ctx, journal, tl_format(ctx, "train_loss/%s", l->recipe->domains[domain].name), step,
                       loss);
    if (!tl_require(
            ctx, isfinite(loss) && isfinite(norm),
            "the %s is not finite at step %lld, whose batch ends with %s; lower train.lr, or check the data",
            isfinite(loss) ? "gradient" : "loss", (long long)step,
            tl_date_label(t->learner->latest_time(t, domain)).text))
        return;

    t->step = step;
    json_object_set_new(t->description, "loss", json_real(loss));

    double seconds = tl_clock() - began;
    tl_journal_log(ctx, journal, "lr-AdamW", step, rate);
    tl_journal_log(ctx, journal, "gradient_norm", step, norm);
    tl_journal_log(ctx, journal, "throughput/samples_per_second", step, l->recipe->train.batch / seconds);
    if (journal)
        tl_monitor_log(ctx, &l->monitor, journal, step, t->run->folder, t->job->work.on);
    tl_journal_flush(ctx, journal, false);
    l->step_seconds = l->step_seconds > 0 ? 0.8 * l->step_seconds + 0.2 * seconds : seconds;
    l->loss_sum += loss;
    l->losses++;
    show_progress(ctx, l, rate);
}

static void rest(tl_ctx *ctx, tl_training *t)
{
    if (t->learner->rest)
        t->learner->rest(ctx, t);
}

bool tl_has_stalled(const tl_recipe *recipe, const json_t *description)
{
    return recipe->train.patience > 0 &&
           tl_json_int(description, "validations_without_gain", 0) >= recipe->train.patience;
}

static bool every(int64_t step, int interval)
{
    return interval > 0 && step > 0 && step % interval == 0;
}

static bool validation_is_due(const loop *l)
{
    const tl_training *t = l->training;
    return t->validates && tl_json_int(t->description, "validation.step", -1) != t->step &&
           (t->step == l->recipe->train.steps || every(t->step, l->recipe->train.validate_every));
}

/* True if these are the best weights so far. */
static bool validate(tl_ctx *ctx, const loop *l)
{
    tl_training *t = l->training;
    tl_keep_freed_memory();
    json_t *result = t->learner->validate(ctx, t, tl_must_stop);
    tl_return_freed_memory();
    if (!result || !tl_ok(ctx))
        return false;
    double loss = tl_json_number(result, "loss", NAN);
    bool best = loss < tl_json_number(t->description, "best.loss", INFINITY);
    tl_note(ctx, "validation  step %lld: loss %.5g%s%s", (long long)t->step, loss,
            best ? ", the best so far" : "", ctx->log && isatty(fileno(ctx->log)) ? "\033[K" : "");
    json_object_set(t->description, "validation", result);
    json_object_set_new(
        t->description, "validations_without_gain",
        json_integer(best ? 0 : tl_json_int(t->description, "validations_without_gain", 0) + 1));
    if (best)
        json_object_set_new(t->description, "best",
                            json_pack("{sI sf}", "step", (json_int_t)t->step, "loss", loss));
    return best;
}

static void probe(tl_ctx *ctx, tl_training *t)
{
    tl_scope scope = tl_scope_open(ctx);
    double size = t->learner->probe(ctx, t);
    tl_team_sum(ctx, &size, 1);
    tl_check(ctx, isfinite((float)size), "the loss is not finite after step %lld; lower train.lr",
             (long long)t->step);
    tl_scope_close(ctx, scope);
}

tl_training_state tl_state_to_save(const tl_training *t)
{
    tl_training_state state = t->optimiser->state;
    return t->step > 0 ? state
                       : (tl_training_state){.moments = t->optimiser->inherited > 0 ? state.moments : NULL,
                                             .owners = state.owners};
}

static void save(tl_ctx *ctx, loop *l, bool finished)
{
    tl_training *t = l->training;
    double began = tl_clock();
    if (t->step > 0 && tl_json_int(t->description, "validation.step", -1) != t->step)
        probe(ctx, t);
    json_object_update_new(t->description,
                           json_pack("{sI sI sb}", "step", (json_int_t)t->step, "optimiser_step",
                                     (json_int_t)t->optimiser->inherited + t->step, "finished", finished));
    tl_run_save(ctx, t->run, t->job, t->description, tl_state_to_save(t));
    l->saved_at = tl_clock();
    l->save_seconds = l->saved_at - began;
}

/* Validates and saves if that is due. True if training stops here. */
static bool pause_between_steps(tl_ctx *ctx, loop *l, int64_t first, bool *finished)
{
    tl_training *t = l->training;
    const tl_recipe *recipe = l->recipe;
    stop_time = recipe->train.time_limit > 0
                    ? t->started + (double)recipe->train.time_limit - 2 * (l->step_seconds + l->save_seconds)
                    : INFINITY;
    /* Ranks have their own clocks and signals. */
    bool overdue = tl_team_any(ctx, recipe->train.checkpoint_minutes > 0 &&
                                        tl_clock() - l->saved_at >= 60 * recipe->train.checkpoint_minutes);
    bool must_stop = tl_team_any(ctx, tl_must_stop());
    bool due = t->step > first && (overdue || every(t->step, recipe->train.checkpoint_every));
    bool last = t->step == recipe->train.steps;
    if (!due && !last && !validation_is_due(l) && !must_stop && !tl_has_stalled(recipe, t->description))
        return false;
    rest(ctx, t);
    /* Validation has its own loader, in their memory. Copies of whole tensors would leave holes in the heap.
     */
    tl_return_freed_memory();
    tl_scope scope = tl_scope_open(ctx);
    tl_optimiser_swap(ctx, t->optimiser);
    bool best = validation_is_due(l) && validate(ctx, l);
    *finished = (last || tl_has_stalled(recipe, t->description)) && !validation_is_due(l);
    bool stopping = tl_team_any(ctx, *finished || tl_must_stop());
    bool saved = *finished && t->step == first && json_is_true(tl_json_at(t->description, "finished"));
    if (!saved && (stopping || best || due))
        save(ctx, l, *finished);
    tl_optimiser_swap(ctx, t->optimiser);
    tl_scope_close(ctx, scope);
    tl_keep_freed_memory();
    return stopping;
}

bool tl_train_loop(tl_ctx *ctx, tl_training *t)
{
    const tl_recipe *recipe = t->job->recipe;
    int64_t first = t->step;
    /* Until a save has been timed, it is taken to write 100 MB/s. */
    loop l = {t, recipe, .saved_at = tl_clock(),
              .save_seconds = (double)tl_network_size(t->job->network) * 12 / 1e8};
    t->turns = (tl_turns){.count = recipe->n_domains};
    for (size_t d = 0; d < t->turns.count; d++)
        t->turns.weights[d] =
            isnan(recipe->domains[d].weight) ? (double)t->samples[d] : recipe->domains[d].weight;
    for (int64_t step = 0; step < first; step++)
        tl_take_turn(&t->turns);
    tl_keep_freed_memory();
    bool finished = false;
    while (tl_ok(ctx) && !pause_between_steps(ctx, &l, first, &finished) && tl_ok(ctx)) {
        if (t->learner->ready)
            t->learner->ready(ctx, t);
        tl_scope step = tl_scope_open(ctx);
        take_step(ctx, &l);
        tl_scope_close(ctx, step);
    }
    bool signalled = tl_team_any(ctx, stop_signal != 0);
    if (!finished || t->step < recipe->train.steps)
        tl_note(ctx, "stopped     at step %lld, %s", (long long)t->step,
                finished    ? "since validation has not improved; the best weights are in best.safetensors"
                : signalled ? "on a signal"
                            : "before the time limit");
    rest(ctx, t);
    return finished && tl_ok(ctx);
}
