#include "train/update.h"

#include "base/ops.h"
#include "parallel/comm.h"

typedef struct {
    double loss, norm;
} loss_and_norm;

/* `factor` is a tensor of one element. */
static void scale_gradients(tl_ctx *ctx, const tl_job *job, tl_tensor factor)
{
    tl_tensor all = tl_view(&job->network->gradients, tl_all_gradients(job->network));
    TL_OP("mul_.Tensor", TL_T(all), TL_T(factor));
}

/* Leaves the batch's gradients in the network, within train.clip_norm. This is the one place in a step where
 * the host waits for a GPU: the update is queued afterwards, and runs while the next step is queued. */
static loss_and_norm take_gradients(tl_ctx *ctx, tl_training *t, size_t domain)
{
    tl_workspace *w = &t->job->work;
    tl_scope scope = tl_scope_open(ctx);
    tl_mark mark = w->used;
    for (size_t i = 0; i < TL_NAMED_SAMPLES; i++)
        t->batch_times[i] = INT64_MIN;

    tl_tensor loss = t->task->add_gradients(ctx, t, domain);
    tl_tensor squares = tl_optimiser_squared_gradient(w, t->job->network);
    double limit = t->job->recipe->train.clip_norm;
    if (limit > 0) {
        tl_tensor limit_over_norm = tl_scale(ctx, TL_OP("rsqrt", TL_T(squares)), limit);
        scale_gradients(ctx, t->job, TL_OP("clamp_max", TL_T(limit_over_norm), TL_R(1)));
    }

    /* All take the norm of rank 0, since others may round otherwise. */
    double sums[] = {tl_item(ctx, loss), tl_comm_is_root() ? sqrt(tl_item(ctx, squares)) : 0};
    tl_comm_sum(ctx, sums, TL_COUNT(sums));
    w->used = mark;
    tl_scope_close(ctx, scope);
    return (loss_and_norm){.loss = sums[0], .norm = sums[1]};
}

const char *tl_update_batch_times(tl_ctx *ctx, const tl_training *t)
{
    int batch = t->job->recipe->train.batch, named = TL_MIN(batch, TL_NAMED_SAMPLES);
    const char *list = "";
    for (int i = 0; i < named; i++) {
        double time = tl_comm_max(ctx, (double)t->batch_times[i]);
        if (tl_ok(ctx))
            list = tl_format(ctx, "%s%s%s", list, i > 0 ? ", " : "", tl_date_label((int64_t)time).text);
    }
    return named < batch ? tl_format(ctx, "%s and %d more", list, batch - named) : list;
}

/* `norm` is that of the gradient before train.clip_norm. */
static void scale_down_spike(tl_ctx *ctx, tl_training *t, size_t domain, double norm)
{
    const tl_recipe *recipe = t->job->recipe;
    if (t->task->loss_changes_at(recipe, t->state->step))
        tl_spikes_forget(&t->state->spikes);

    double clipped = recipe->train.clip_norm > 0 ? fmin(norm, recipe->train.clip_norm) : norm;
    double factor = tl_spikes_add(&t->state->spikes, domain, clipped);
    if (factor == 1)
        return;

    scale_gradients(ctx, t->job,
                    tl_from_floats(ctx, &(float){(float)factor}, t->job->work.on.device, TL_SHAPE(1)));
    const char *times = tl_update_batch_times(ctx, t);
    tl_note(ctx,
            "spike       step %lld: the gradient was %.3g times the usual size, and is scaled down to that; "
            "its samples are of %s",
            (long long)t->state->step + 1, 1 / factor, times);
}

static void log_step(tl_ctx *ctx, tl_training *t, size_t domain, tl_update update, double norm)
{
    const tl_recipe *recipe = t->job->recipe;
    tl_journal *journal = t->run->journal;
    tl_journal_log(ctx, journal, TL_KEY_TRAIN_LOSS, t->state->step, update.loss);
    if (recipe->n_domains > 1)
        tl_journal_log(ctx, journal, tl_format(ctx, "train_loss/%s", recipe->domains[domain].name),
                       t->state->step, update.loss);

    tl_journal_log(ctx, journal, TL_KEY_RATE, t->state->step, update.rate);
    tl_journal_log(ctx, journal, "gradient_norm", t->state->step, norm);
    if (t->state->spikes.domains[domain].spikes_in_a_row > 0)
        tl_journal_log(ctx, journal, "gradient_spikes", t->state->step, t->state->spikes.count);

    tl_journal_log(ctx, journal, "throughput/samples_per_second", t->state->step,
                   recipe->train.batch / update.seconds);
    if (t->task->reads_ahead)
        tl_journal_log(ctx, journal, "throughput/data_wait_seconds", t->state->step, t->data_wait);
}

tl_update tl_update_weights(tl_ctx *ctx, tl_training *t)
{
    double began = tl_clock();
    size_t domain = tl_schedule_take_turn(&t->turns);
    loss_and_norm batch = take_gradients(ctx, t, domain);
    tl_update update = {.loss = batch.loss, .rate = tl_schedule_rate(t->job->recipe, t->state->step)};
    if (!tl_ok(ctx))
        return update;
    if (!isfinite(batch.loss) || !isfinite(batch.norm)) {
        update.not_finite = isfinite(batch.loss) ? "gradient" : "loss";
        return update;
    }

    t->torn = true;
    if (t->job->recipe->train.damp_spikes)
        scale_down_spike(ctx, t, domain, batch.norm);
    tl_optimiser_step(&t->job->work, t->optimiser, update.rate, t->state->step + 1, domain,
                      t->turns.taken[domain]);
    if (!tl_ok(ctx))
        return update;
    t->torn = false;
    t->state->step++;
    t->state->loss = batch.loss;

    update.seconds = tl_clock() - began;
    log_step(ctx, t, domain, update, batch.norm);
    return update;
}

bool tl_update_on_trial(tl_ctx *ctx, tl_training *t, double rate, int64_t updates)
{
    size_t domain = tl_schedule_take_turn(&t->turns);
    loss_and_norm batch = take_gradients(ctx, t, domain);
    if (!tl_ok(ctx) || !isfinite(batch.loss) || !isfinite(batch.norm))
        return false;
    tl_optimiser_step(&t->job->work, t->optimiser, rate, updates, domain, t->turns.taken[domain]);
    return tl_ok(ctx);
}
