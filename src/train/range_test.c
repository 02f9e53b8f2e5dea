#include "train/range_test.h"

#include "job/defaults.h"
#include "train/update.h"

/* Each rung doubles the rate. Rung 0 is the rate that follows from the base. */
enum { FIRST_RUNG = -3, LAST_RUNG = 3, STEPS_OF_A_RUNG = 2 };

/* The model bears a rate while its loss stays below this many times the least so far. Up to the base's own
 * rate, which is at rung 1 or above, the falling rate mends much. Beyond it, the loss must hardly move. */
static double tolerance_at(int rung)
{
    return rung <= 1 ? 2 : 1.1;
}

static double probe_loss(tl_ctx *ctx, tl_training *t)
{
    tl_scope scope = tl_scope_open(ctx);
    FILE *log = ctx->log;
    ctx->log = NULL;
    double loss = t->task->probe(ctx, t).loss;
    ctx->log = log;
    tl_scope_close(ctx, scope);
    return loss;
}

/* Trains on the next batches, and returns the loss of the probe. `updates` counts those of the test. */
static double try_rate(tl_ctx *ctx, tl_training *t, double rate, int64_t *updates)
{
    bool is_finite = true;
    for (int i = 0; tl_ok(ctx) && is_finite && i < STEPS_OF_A_RUNG; i++) {
        if (t->task->before_step)
            t->task->before_step(ctx, t);
        tl_scope scope = tl_scope_open(ctx);
        is_finite = tl_update_on_trial(ctx, t, rate, ++*updates);
        tl_scope_close(ctx, scope);
    }
    t->task->pause(ctx, t);
    return tl_ok(ctx) && is_finite ? probe_loss(ctx, t) : NAN;
}

void tl_range_test(tl_ctx *ctx, tl_training *t)
{
    tl_recipe *recipe = t->job->recipe;
    double least = probe_loss(ctx, t);
    /* The loop reports a base whose loss is not finite. */
    if (!tl_ok(ctx) || !isfinite(least))
        return;

    tl_task_replay_turns(t);
    int64_t updates = 0;
    int rung = FIRST_RUNG;
    for (; rung <= LAST_RUNG; rung++) {
        double loss = try_rate(ctx, t, ldexp(recipe->train.lr, rung), &updates);
        if (!isfinite(loss) || loss > tolerance_at(rung) * least)
            break;
        least = fmin(least, loss);
    }
    if (!tl_ok(ctx))
        return;

    double borne = ldexp(recipe->train.lr, rung - 1);
    recipe->train.lr = tl_defaults_round(ctx, borne / 2);
    if (rung > LAST_RUNG)
        tl_note(ctx, "range test  train.lr=%g: the loss held up to %.2g, in %lld steps that are undone",
                recipe->train.lr, borne, (long long)updates);
    else
        tl_note(ctx, "range test  train.lr=%g: the loss rose at %.2g, in %lld steps that are undone",
                recipe->train.lr, 2 * borne, (long long)updates);
}
