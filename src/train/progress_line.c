#include "train/progress_line.h"

#include <string.h>
#include <unistd.h>

static bool on_terminal(const tl_ctx *ctx)
{
    return ctx->log && isatty(fileno(ctx->log));
}

const char *tl_progress_line_eraser(const tl_ctx *ctx)
{
    return on_terminal(ctx) ? "\033[K" : "";
}

/* A wait is shown from a tenth of the time on, but not for the first step, before which nothing was read. */
static const char *wait_text(tl_ctx *ctx, const tl_progress_line *line)
{
    double share = fmin(line->sums.data_wait / line->sums.seconds, 1);
    if (line->shown_at > 0 && share >= 0.1)
        return tl_format(ctx, "  waits %.0f%% for data", 100 * share);
    return "";
}

void tl_progress_line_add(tl_ctx *ctx, tl_progress_line *line, const tl_training *t, tl_update update)
{
    line->step_seconds =
        line->step_seconds > 0 ? 0.8 * line->step_seconds + 0.2 * update.seconds : update.seconds;
    line->sums.steps++;
    line->sums.loss += update.loss;
    line->sums.seconds += update.seconds;
    line->sums.data_wait += t->data_wait;

    long long step = t->state->step, steps = t->job->recipe->train.steps;
    bool terminal = on_terminal(ctx);
    double interval = terminal ? 0.5 : 10;
    bool is_due = step == steps || line->shown_at == 0 || tl_clock() >= line->shown_at + interval;
    if (!ctx->log || !is_due)
        return;

    fprintf(ctx->log, "step %lld/%lld  loss %.5g  rate %.3g  %.3g s/step  %s left%s%s%c", step, steps,
            line->sums.loss / line->sums.steps, update.rate, line->step_seconds,
            tl_duration_label((double)(steps - step) * line->step_seconds).text, wait_text(ctx, line),
            tl_progress_line_eraser(ctx), terminal && step < steps ? '\r' : '\n');
    line->shown_at = tl_clock();
    memset(&line->sums, 0, sizeof line->sums);
}
