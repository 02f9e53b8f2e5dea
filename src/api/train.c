/* The public API's training. */
#include "api/call.h"
#include "api/tasks.h"
#include "base/text.h"
#include "recipe/command_line.h"
#include "train/stages.h"

#include <stdatomic.h>
#include <stdlib.h>

struct tlkit_run {
    tl_ctx ctx;
    tlkit_run_info info;
};

/* The signals and the time limit of train/stop.h belong to the process, so it trains one run at a time. */
static atomic_flag is_training = ATOMIC_FLAG_INIT;

static bool is_step(const char *text)
{
    size_t digits = strspn(text, "0123456789");
    return tl_among(text, "best last") || (digits > 0 && digits < 10 && !text[digits]);
}

static void check_options(tl_ctx *ctx, const tlkit_train_options *options)
{
    tlkit_start start = options->start;
    if ((unsigned)start > TLKIT_RESUME)
        tl_fail_usage(ctx, "the option start is %d; give one of the values of tlkit_start", (int)start);
    if (start == TLKIT_FROM_SCRATCH && options->base)
        tl_fail_usage(
            ctx, "a run from scratch has no base; set start to TLKIT_WARM_START, TLKIT_FORK or TLKIT_RESUME");
    if (start != TLKIT_FROM_SCRATCH && (!options->base || !*options->base))
        tl_fail_usage(ctx, "the option base is not set; give the checkpoint or the run to start from");

    if (options->step && start != TLKIT_FORK && start != TLKIT_RESUME)
        tl_fail_usage(ctx,
                      "the option step is for a fork or a resume; for the length of a run, set train.steps");
    if (options->step && !is_step(options->step))
        tl_fail_usage(ctx, "the option step is '%.100s'; give a whole number, best or last", options->step);
    if (options->domain && start != TLKIT_WARM_START && start != TLKIT_FORK)
        tl_fail_usage(ctx, "the option domain is for a warm start or a fork; leave it out");
    if (options->search && start != TLKIT_FORK)
        tl_fail_usage(ctx, "the option search is for a fork; leave it out");
}

/* Returns true to stop the run. */
static bool report_progress(const tl_run_progress *own, void *payload)
{
    const tlkit_train_options *options = payload;
    tlkit_progress progress = {.event = own->event == TL_AFTER_VALIDATION ? TLKIT_AFTER_VALIDATION
                                                                          : TLKIT_AFTER_UPDATE,
                               .run_id = own->run_id,
                               .stage = own->stage ? own->stage : "",
                               .step = own->step,
                               .steps = own->steps,
                               .loss = own->loss,
                               .learning_rate = own->rate,
                               .validation_loss = own->validation_loss};

    int threads = ts_threads();
    bool goes_on = options->on_progress(&progress, options->payload);
    tl_call_use_threads(threads);
    return !goes_on;
}

/* What is recorded as the run's command. */
static const char *command_of(tl_ctx *ctx, const tlkit_train_options *options)
{
    const char *command = "tlkit_train";
    if (options->base)
        command = tl_command_line_text(ctx, command, &options->base, 1);
    if (options->recipe)
        command = tl_command_line_text(ctx, command, &options->recipe, 1);
    return tl_command_line_text(ctx, command, options->overrides, options->n_overrides);
}

/* Returns the summary, as train/stages.h does. */
static json_t *train(tl_ctx *ctx, const tlkit_train_options *given)
{
    tlkit_train_options options = {0};
    tl_call_copy_options(ctx, &options, sizeof options, given, TL_END_OF(tlkit_train_options, catch_signals));
    check_options(ctx, &options);
    const json_t *settings = tl_call_settings(ctx, options.recipe, options.overrides, options.n_overrides);
    if (!tl_ok(ctx))
        return NULL;

    ctx->log = options.log;
    tl_train_options own = {.settings = settings,
                            .domain = options.domain,
                            .command = command_of(ctx, &options),
                            .catches_signals = options.catch_signals,
                            .on_progress = options.on_progress ? report_progress : NULL,
                            .payload = &options};
    tl_query query = {.id = options.base, .step = options.step, .search = options.search};
    switch (options.start) {
    case TLKIT_WARM_START:
        return tl_warm_start(ctx, tl_tasks, options.base, own);
    case TLKIT_FORK:
        return tl_fork(ctx, tl_tasks, query, own);
    case TLKIT_RESUME:
        if (query.step && tl_equal(query.step, "last"))
            query.step = NULL;
        return tl_resume(ctx, tl_tasks, query, own);
    default:
        return tl_train(ctx, tl_tasks, own);
    }
}

static tlkit_run *run_of(const json_t *summary)
{
    tlkit_run *run = tl_calloc(1, sizeof *run);
    tl_ctx *ctx = &run->ctx;
    const json_t *own = tl_json_own(ctx, json_deep_copy(summary));
    const char *checkpoint = tl_json_string(own, "checkpoint", "");
    run->info = (tlkit_run_info){.id = tl_json_string(own, "run_id", ""),
                                 .folder = tl_json_string(own, "folder", ""),
                                 .checkpoint = checkpoint,
                                 .weights = tl_json_string(own, "weights", checkpoint),
                                 .step = tl_json_int(own, "step", 0),
                                 .finished = json_is_true(tl_json_at(own, "finished")),
                                 .json = tl_json_text(ctx, own, 0)};
    return run;
}

tlkit_status tlkit_train(const tlkit_train_options *options, tlkit_run **run)
{
    if (!run)
        return TL_REFUSE_NULL(run);
    *run = NULL;
    if (!options)
        return TL_REFUSE_NULL(options);
    if (atomic_flag_test_and_set(&is_training))
        return tl_call_refuse("this process is training a run already; wait until tlkit_train has returned");

    /* This context ends with the call, and with it the model and the run's lock. */
    tl_ctx ctx = {0};
    int callers_threads = ts_threads();
    const json_t *summary = train(&ctx, options);
    if (tl_json_at(summary, "run_id"))
        *run = run_of(summary);

    tlkit_status status = tl_call_finish(&ctx);
    tl_ctx_close(&ctx);
    tl_call_use_threads(callers_threads);
    atomic_flag_clear(&is_training);
    return status;
}

const tlkit_run_info *tlkit_run_get_info(const tlkit_run *run)
{
    if (!run)
        TL_REFUSE_NULL(run);
    return run ? &run->info : NULL;
}

void tlkit_run_close(tlkit_run *run)
{
    if (run)
        tl_ctx_close(&run->ctx);
    free(run);
}
