#include "cli.h"
#include "runs/find.h"
#include "track/sync.h"

enum { URI, EXPERIMENT, CHECKPOINT, AGAIN };

static json_t *sync_folder(tl_ctx *ctx, const tl_arguments *arguments, const char *word)
{
    const char *folder =
        tl_find_takes_for_id(word)
            ? tl_find_run(ctx, (tl_query){.id = word,
                                          .output = tl_find_output(NULL),
                                          .remedy = "give the run's folder in place of its id"})
            : word;
    if (!folder)
        return NULL;

    const char *stored = tl_json_string(tl_run_record(ctx, folder), "uri", NULL);
    const char *uri = arguments->options[URI] ? arguments->options[URI] : tl_mlflow_choose_uri(ctx, stored);
    if (!uri)
        tl_fail_usage(ctx, "%s names no server; give --uri, or set MLFLOW_TRACKING_URI", folder);

    tl_sync_options options = {.experiment = arguments->options[EXPERIMENT],
                               .again = arguments->options[AGAIN] != NULL,
                               .checkpoint = arguments->options[CHECKPOINT] != NULL};
    return tl_ok(ctx) ? tl_sync(ctx, tl_mlflow_new(ctx, uri, NULL), folder, options) : NULL;
}

/* One bad folder does not hold back the others. */
static json_t *run(tl_ctx *ctx, const tl_arguments *arguments)
{
    json_t *runs = json_array(), *result = tl_json_own(ctx, json_pack("{so}", "runs", runs));
    size_t failures = 0;
    for (size_t i = 0; i < arguments->n_words; i++) {
        json_array_append(runs, sync_folder(ctx, arguments, arguments->words[i]));
        if (!tl_ok(ctx) && arguments->n_words > 1) {
            const char *problem = tl_recover(ctx);
            tl_note(ctx, "%s: %s", arguments->words[i], problem);
            failures++;
        }
    }

    tl_check(ctx, failures == 0, "%zu of %zu runs were not sent whole; run it again when that is mended",
             failures, arguments->n_words);
    return result;
}

static void print(FILE *out, const json_t *result)
{
    for (size_t i = 0; i < json_array_size(tl_json_at(result, "runs")); i++) {
        const json_t *sent = json_array_get(tl_json_at(result, "runs"), i);
        fprintf(out, "%s: %d new rows, %s\n", tl_json_string(sent, "folder", ""),
                tl_json_int(sent, "rows", 0), tl_json_string(sent, "url", ""));
    }
}

int main(int argc, char **argv)
{
    static const tl_command command = {
        .name = "tl-sync",
        .usage = "RUN...",
        .summary = "Sends what MLflow does not yet have of each run. It is safe to kill, to repeat, and to "
                   "run during training.",
        .options = {[URI] = {"uri", "URI",
                             "the MLflow server (by default the run's own, else MLFLOW_TRACKING_URI)"},
                    [EXPERIMENT] = {"experiment", "NAME",
                                    "send to this experiment; a run that the server has in another is sent "
                                    "anew (by default the run's own)"},
                    [CHECKPOINT] = {"checkpoint", NULL, "upload the run's weights too"},
                    [AGAIN] = {"again", NULL, "send a run that has been deleted on the server as a new one"}},
        .least_words = 1,
        .run = run,
        .print = print,
    };
    return tl_main(&command, argc, argv);
}
