/* Training as a library's caller sees it: the progress callback, and the choice among the kinds of model. */
#include "support.h"

#include "base/file.h"
#include "base/lists.h"
#include "recipe/command_line.h"
#include "train/forecast_task.h"
#include "train/stages.h"

#include <signal.h>

#define STORED "tests/data/format-1"

static const tl_task *const forecasts_only[] = {&tl_forecast_task, NULL};

/* A short run on the stored data. `words` are further words of a command line, separated by spaces. */
static tl_train_options options_with(const char *words)
{
    tl_words all = tl_split(
        ctx,
        tl_format(ctx, "%s global=" STORED "/global.zarr split.validate=2001-01-04 train.batch=1 output=%s",
                  words, temporary("runs")),
        " ");
    return (tl_train_options){.settings =
                                  tl_command_line_settings(ctx, (const char *const *)all.items, all.count),
                              .command = "test"};
}

static const char *stored_run(void)
{
    return tl_path_glob(ctx, STORED "/base", "*").items[0];
}

typedef struct {
    int64_t stop_at; /* the callback asks to stop after this update of the first stage; -1 for never */
    char events[200];
    tl_run_progress latest;
} watcher;

static bool watch(const tl_run_progress *progress, void *payload)
{
    watcher *w = payload;
    bool updated = progress->event == TL_AFTER_UPDATE;
    size_t length = strlen(w->events);
    snprintf(w->events + length, sizeof w->events - length, "%s:%s%lld/%lld ", progress->stage,
             updated ? "u" : "v", (long long)progress->step, (long long)progress->steps);
    w->latest = *progress;
    return updated && progress->step == w->stop_at;
}

static void the_callback_stops_a_job_which_then_resumes_in_the_same_process(void **state)
{
    (void)state;
    struct sigaction before, after;
    sigaction(SIGTERM, NULL, &before);

    const char *recipe = temporary("job.yaml"),
               *stages = "stages: {a: {train: {steps: 3}}, b: {train: {steps: 1}}}";
    tl_file_write(ctx, recipe, stages, strlen(stages));

    watcher first = {.stop_at = 2};
    tl_train_options options = options_with(recipe);
    options.on_progress = watch;
    options.payload = &first;
    const json_t *stopped = tl_warm_start(ctx, forecasts_only, stored_run(), options);
    assert_ok();
    assert_string_equal(first.events, "a:v0/3 a:u1/3 a:u2/3 ");
    assert_true(json_is_false(tl_json_at(stopped, "finished")) && tl_json_int(stopped, "step", 0) == 2);
    assert_true(first.latest.loss == tl_json_number(stopped, "loss", NAN) && first.latest.rate > 0);

    watcher second = {.stop_at = -1};
    options = (tl_train_options){.settings = tl_json_own(ctx, json_object()),
                                 .command = "test",
                                 .on_progress = watch,
                                 .payload = &second};
    const json_t *ended =
        tl_resume(ctx, forecasts_only, (tl_query){.id = tl_json_string(stopped, "folder", "")}, options);
    assert_ok();
    assert_string_equal(second.events, "a:u3/3 a:v3/3 b:v0/1 b:u1/1 b:v1/1 ");
    assert_true(json_is_true(tl_json_at(ended, "finished")));
    assert_true(second.latest.validation_loss == tl_json_number(ended, "validation.loss", NAN));

    sigaction(SIGTERM, NULL, &after);
    assert_true(after.sa_handler == before.sa_handler);
}

static int times_asked;

static bool count_question(tl_ctx *context, const char *path)
{
    (void)context, (void)path;
    times_asked++;
    return false;
}

/* Each start fails on a setting, once its task has been chosen. */
static void no_other_task_is_asked_about_a_forecast_model(void **state)
{
    (void)state;
    const tl_task other = {.owns_base = count_question};
    const tl_task *const tasks[] = {&tl_forecast_task, &other, NULL};
    const char *bases[] = {stored_run(), "tests/data/odd/last.ckpt", "tests/data/ens/inference-last.ckpt"};
    tl_train_options options = options_with("train.rollout=1 train.rollout_start=2");
    for (size_t i = 0; i < TL_COUNT(bases); i++) {
        tl_warm_start(ctx, tasks, bases[i], options);
        assert_error("train.rollout_start");
    }
    assert_int_equal(times_asked, 0);

    tl_warm_start(ctx, tasks, STORED "/expected.json", options);
    assert_error("not a checkpoint");
    assert_int_equal(times_asked, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_callback_stops_a_job_which_then_resumes_in_the_same_process),
        TEST(no_other_task_is_asked_about_a_forecast_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
