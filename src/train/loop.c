#include "train/loop.h"

#include "base/ops.h"
#include "data/loader.h"
#include "model/rollout.h"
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
    stop_signal = 0;
    for (size_t i = 0; i < TL_COUNT(numbers); i++)
        sigaction(
            numbers[i],
            &(struct sigaction){.sa_handler = on_signal,
                                .sa_flags = SA_RESTART | (numbers[i] == SIGINT ? (int)SA_RESETHAND : 0)},
            NULL);
}

static bool must_stop(void)
{
    return stop_signal != 0 || tl_clock() >= stop_time;
}

typedef struct {
    tl_training *training;
    const tl_recipe *recipe;
    tl_loader *loader;
    tl_monitor monitor;
    double step_seconds, save_seconds; /* typical */
    double saved_at, shown_at, loss_sum;
    int losses; /* since the last progress line */
} loop;

/* Leaves the batch's gradient in the model. `time` receives that of the last sample. */
static double accumulate(tl_ctx *ctx, const loop *l, int64_t *time)
{
    const tl_model *model = l->training->job->model;
    tl_scope scope = tl_scope_open(ctx);
    tl_tensor total = tl_zeros(ctx, model->placement.device, (tl_shape){0});
    for (int left = l->recipe->train.batch, count; tl_ok(ctx) && left > 0; left -= count) {
        count = TL_MIN(left, l->recipe->train.micro_batch);
        tl_tensor loss =
            tl_rollout_loss(ctx, model, tl_loader_next(ctx, l->loader, count, model->placement.device, time));
        loss = tl_scale(ctx, loss, (double)count / l->recipe->train.batch);
        tl_backward(ctx, loss);
        total = tl_scope_return(ctx, scope, tl_add(ctx, total, TL_OP("detach", TL_T(loss))));
    }
    double loss = tl_item(ctx, total);
    tl_scope_close(ctx, scope);
    return loss;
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
    int64_t time = 0, step = t->step + 1;
    double loss = accumulate(ctx, l, &time), norm = tl_gradient_norm(ctx, t->job->model);
    tl_journal_log(ctx, journal, TL_KEY_TRAIN_LOSS, step, loss);
    if (!tl_require(
            ctx, isfinite(loss) && isfinite(norm),
            "the %s is not finite at step %lld, whose batch ends with %s; lower train.lr, or check the data",
            isfinite(loss) ? "gradient" : "loss", (long long)step, tl_date_label(time).text))
        return;
    tl_optimiser_step(ctx, t->optimiser, rate);
    t->step = step;
    json_object_set_new(t->description, "loss", json_real(loss));

    double seconds = tl_clock() - began;
    tl_journal_log(ctx, journal, "lr-AdamW", step, rate);
    tl_journal_log(ctx, journal, "rollout", step, l->recipe->train.rollout);
    tl_journal_log(ctx, journal, "gradient_norm", step, norm);
    tl_journal_log(ctx, journal, "throughput/samples_per_second", step, l->recipe->train.batch / seconds);
    tl_monitor_log(ctx, &l->monitor, journal, step, t->run->folder, t->job->model->placement.device);
    tl_journal_flush(ctx, journal, false);
    l->step_seconds = l->step_seconds > 0 ? 0.8 * l->step_seconds + 0.2 * seconds : seconds;
    l->loss_sum += loss;
    l->losses++;
    show_progress(ctx, l, rate);
}

static bool every(int64_t step, int interval)
{
    return interval > 0 && step > 0 && step % interval == 0;
}

static bool validation_is_due(const loop *l)
{
    const tl_training *t = l->training;
    return t->validator && tl_json_int(t->description, "validation.step", -1) != t->step &&
           (t->step == l->recipe->train.steps || every(t->step, l->recipe->train.validate_every));
}

/* True if these are the best weights so far. */
static bool validate(tl_ctx *ctx, const loop *l)
{
    tl_training *t = l->training;
    json_t *result = tl_validate(ctx, t->validator, t->run->journal, t->step, must_stop);
    if (!result || !tl_ok(ctx))
        return false;
    double loss = tl_json_number(result, "loss", NAN);
    bool best = loss < tl_json_number(t->description, "best.loss", INFINITY);
    tl_note(ctx, "validation  step %lld: loss %.5g%s%s", (long long)t->step, loss,
            best ? ", the best so far" : "", ctx->log && isatty(fileno(ctx->log)) ? "\033[K" : "");
    json_object_set(t->description, "validation", result);
    if (best)
        json_object_set_new(t->description, "best",
                            json_pack("{sI sf}", "step", (json_int_t)t->step, "loss", loss));
    return best;
}

/* Finite weights can be large enough to overflow, which only a forecast shows. */
static void probe(tl_ctx *ctx, const tl_training *t)
{
    const tl_source *source = &t->job->source;
    tl_scope scope = tl_scope_open(ctx);
    tl_no_gradients(ctx);
    tl_tensor states =
        tl_empty(ctx, TS_FLOAT32, TS_CPU,
                 TL_SHAPE(source->input_times + 1, (int64_t)source->grid->count, source->variables->count));
    tl_source_read_sample(ctx, source, t->samples.times[0], 1, tl_floats(ctx, states));
    double loss =
        tl_item(ctx, tl_rollout_loss(ctx, t->job->model,
                                     tl_convert(ctx, states, TS_FLOAT32, t->job->model->placement.device)));
    tl_check(ctx, isfinite(loss), "the loss is not finite after step %lld; lower train.lr",
             (long long)t->step);
    tl_scope_close(ctx, scope);
}

static void save(tl_ctx *ctx, loop *l, bool finished)
{
    tl_training *t = l->training;
    double began = tl_clock();
    if (t->step > 0 && tl_json_int(t->description, "validation.step", -1) != t->step)
        probe(ctx, t);
    json_object_update_new(t->description,
                           json_pack("{sI sI sb}", "step", (json_int_t)t->step, "optimiser_step",
                                     (json_int_t)t->optimiser->updates, "finished", finished));
    tl_run_save(ctx, t->run, t->job, t->description,
                t->optimiser->updates > 0 ? t->optimiser->moments : NULL);
    l->saved_at = tl_clock();
    l->save_seconds = l->saved_at - began;
}

bool tl_train_loop(tl_ctx *ctx, tl_training *t)
{
    const tl_recipe *recipe = t->job->recipe;
    int64_t first = t->step, steps = recipe->train.steps, batch = recipe->train.batch;
    tl_scope scope = tl_scope_open(ctx);
    /* Until a save has been timed, it is taken to write 100 MB/s. */
    loop l = {t, recipe, .saved_at = tl_clock(),
              .save_seconds = (double)tl_model_size(t->job->model) * 12 / 1e8};
    if (first < steps)
        l.loader = tl_loader_start(
            ctx, &t->job->source,
            (tl_draws){t->samples, first * batch, steps * batch, true, (uint64_t)recipe->train.seed});
    bool finished = false;
    for (bool stopping = false; tl_ok(ctx) && !stopping;) {
        tl_scope step = tl_scope_open(ctx);
        stop_time = recipe->train.time_limit > 0 ? t->started + (double)recipe->train.time_limit -
                                                       2 * (l.step_seconds + l.save_seconds)
                                                 : INFINITY;
        bool best = validation_is_due(&l) && validate(ctx, &l);
        finished = t->step == steps && !validation_is_due(&l);
        stopping = finished || must_stop();
        bool overdue = recipe->train.checkpoint_minutes > 0 &&
                       tl_clock() - l.saved_at >= 60 * recipe->train.checkpoint_minutes;
        bool saved = finished && t->step == first && json_is_true(tl_json_at(t->description, "finished"));
        if (!saved && (stopping || best ||
                       (t->step > first && (overdue || every(t->step, recipe->train.checkpoint_every)))))
            save(ctx, &l, finished);
        if (!stopping && tl_ok(ctx))
            take_step(ctx, &l);
        tl_scope_close(ctx, step);
    }
    if (!finished)
        tl_note(ctx, "stopped     at step %lld, %s", (long long)t->step,
                stop_signal ? "on a signal" : "before the time limit");
    tl_scope_close(ctx, scope);
    return finished && tl_ok(ctx);
}
