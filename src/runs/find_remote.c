/* Runs and checkpoints on a server. Declared in find.h. */
#include "base/file.h"
#include "base/text.h"
#include "runs/find.h"

#include <strings.h>
#include <unistd.h>

const json_t *tl_find_on_server(tl_ctx *ctx, tl_mlflow *server, const char *id)
{
    static const char *const fields[] = {"tags.`" TL_TAG_RUN "`", "attributes.run_id",
                                         "params.`metadata.offline_run_id`"};
    const json_t *exact = tl_mlflow_run(ctx, server, id);
    if (exact)
        return exact;
    json_t *hits = tl_json_own(ctx, json_object());
    for (size_t f = 0; f < TL_COUNT(fields); f++) {
        const json_t *runs =
            tl_mlflow_search(ctx, server, NULL, tl_format(ctx, "%s ILIKE '%s%%'", fields[f], id));
        for (size_t i = 0; i < json_array_size(runs); i++) {
            json_t *run = json_array_get(runs, i);
            const char *run_id = tl_json_string(run, "info.run_id", "");
            const char *name = f == 0   ? tl_mlflow_value(run, "tags", TL_TAG_RUN)
                               : f == 1 ? run_id
                                        : tl_mlflow_value(run, "params", "metadata.offline_run_id");
            /* To the server, an underscore matches any character. */
            if (name && strncasecmp(name, id, strlen(id)) == 0)
                json_object_set(hits, run_id, run);
        }
    }
    tl_check(ctx, json_object_size(hits) <= 1, "'%s' starts the ids of %zu runs on %s; give more of it", id,
             json_object_size(hits), server->http->where.address);
    return tl_ok(ctx) ? json_object_iter_value(json_object_iter(hits)) : NULL;
}

typedef struct {
    tl_mlflow *server;
    const json_t *run, *file;
    const char *step;
    double rank;
    int folders;
} choice;

static const char *hash_of(tl_ctx *ctx, const json_t *run, const char *path)
{
    return tl_mlflow_value(run, "tags", tl_format(ctx, TL_TAG_CHECKPOINT "%s", tl_path_name(ctx, path)));
}

static void choose_in(tl_ctx *ctx, choice *c, const char *folder, int depth)
{
    const json_t *files =
        depth < 4 && c->folders++ < 200
            ? tl_mlflow_list(ctx, c->server, tl_json_string(c->run, "info.run_id", ""), folder)
            : NULL;
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        const char *path = tl_json_string(file, "path", "?");
        double rank = tl_checkpoint_rank(tl_path_name(ctx, path), c->step);
        /* One of ours that has no hash was not uploaded to its end. */
        bool ours =
            tl_mlflow_value(c->run, "tags", TL_TAG_RUN) || tl_mlflow_value(c->run, "tags", TL_TAG_FORMER);
        bool whole = !ours || !tl_after(path, "checkpoints/step-") || hash_of(ctx, c->run, path);
        if (json_is_true(tl_json_at(file, "is_dir"))) {
            choose_in(ctx, c, path, depth + 1);
        } else if (whole && rank > c->rank) {
            c->rank = rank;
            c->file = file;
        }
    }
}

static void remove_if_empty(void *folder)
{
    rmdir(folder);
}

tl_found tl_download_checkpoint(tl_ctx *ctx, tl_mlflow *server, const json_t *run, tl_query query)
{
    choice c = {server, run,
                .step = query.step ? query.step : tl_mlflow_value(run, "tags", TL_TAG_WEIGHTS_STEP)};
    choose_in(ctx, &c, "", 0);
    if (!c.file || !tl_ok(ctx))
        return (tl_found){0};
    const char *id = tl_json_string(run, "info.run_id", ""), *name = tl_json_string(c.file, "path", ""),
               *hash = hash_of(ctx, run, name);
    int64_t size = json_integer_value(tl_json_at(c.file, "file_size"));
    if (!tl_path_exists(query.output))
        tl_own(ctx, tl_format(ctx, "%s", query.output), remove_if_empty);
    tl_make_folder(ctx, query.output);
    /* The name on disk is ours, whatever the server calls the file. */
    tl_found found = {tl_draft_name(ctx, tl_format(ctx, "%s/parent", query.output))->temporary,
                      tl_format(ctx, "runs:/%s/%s", id, name), id};
    tl_note(ctx, "download    %s (%.1f MB)", found.origin, (double)size / 1e6);
    tl_mlflow_download(ctx, server, run, name, size, found.path);
    tl_check(ctx, !hash || tl_equal(hash, tl_file_sha256(ctx, found.path)),
             "%s is corrupted: its SHA-256 is not the one that was uploaded; upload it again", found.origin);
    return found;
}
