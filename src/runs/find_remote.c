/* Runs and checkpoints on a server. Declared in find.h. */
#include "base/file.h"
#include "base/text.h"
#include "runs/find.h"

#include <strings.h>
#include <unistd.h>

/* A place on the server at which a run may have the id that is looked for. */
typedef struct {
    const char *filter;     /* as a search names it */
    const char *list, *key; /* among the run's "tags" or "params"; NULL for the server's own id */
} id_place;

static void add_hits(tl_ctx *ctx, tl_mlflow *server, const id_place *place, const char *id, json_t *hits)
{
    const json_t *runs =
        tl_mlflow_search(ctx, server, NULL, tl_format(ctx, "%s ILIKE '%s%%'", place->filter, id));
    for (size_t i = 0; i < json_array_size(runs); i++) {
        json_t *run = json_array_get(runs, i);
        const char *run_id = tl_json_string(run, "info.run_id", "");
        const char *name = place->list ? tl_mlflow_value(run, place->list, place->key) : run_id;
        /* To the server, an underscore matches any character. */
        if (name && strncasecmp(name, id, strlen(id)) == 0)
            json_object_set(hits, run_id, run);
    }
}

const json_t *tl_find_on_server(tl_ctx *ctx, tl_mlflow *server, const char *id)
{
    static const id_place places[] = {
        {.filter = "tags.`" TL_TAG_RUN "`", .list = "tags", .key = TL_TAG_RUN},
        {.filter = "attributes.run_id"},
        {.filter = "params.`metadata.offline_run_id`", .list = "params", .key = "metadata.offline_run_id"},
    };
    const json_t *exact = tl_mlflow_run(ctx, server, id);
    if (exact)
        return exact;

    json_t *hits = tl_json_own(ctx, json_object());
    for (size_t i = 0; i < TL_COUNT(places); i++)
        add_hits(ctx, server, &places[i], id, hits);
    tl_check(ctx, json_object_size(hits) <= 1, "'%s' starts the ids of %zu runs on %s; give more of it", id,
             json_object_size(hits), server->http->where.address);
    return tl_ok(ctx) ? json_object_iter_value(json_object_iter(hits)) : NULL;
}

/* A search among a run's artifacts goes no deeper, and lists no more folders, than this. */
enum { MOST_DEPTH = 4, MOST_FOLDERS = 200 };

typedef struct {
    tl_mlflow *server;
    const json_t *run;
    const char *step;
    const json_t *file; /* the artifact with the highest rank so far, or NULL */
    double rank;
    int folders; /* that have been listed */
} choice;

static const char *hash_of(tl_ctx *ctx, const json_t *run, const char *path)
{
    return tl_mlflow_value(run, "tags", tl_format(ctx, TL_TAG_CHECKPOINT "%s", tl_path_name(ctx, path)));
}

/* A checkpoint of tlkit that has no hash was not uploaded to its end. */
static bool is_complete(tl_ctx *ctx, const json_t *run, const char *path)
{
    bool of_tlkit = tl_mlflow_value(run, "tags", TL_TAG_RUN) || tl_mlflow_value(run, "tags", TL_TAG_FORMER);
    return !of_tlkit || !tl_after(path, "checkpoints/step-") || hash_of(ctx, run, path);
}

static void choose_in(tl_ctx *ctx, choice *c, const char *folder, int depth)
{
    if (depth >= MOST_DEPTH || c->folders >= MOST_FOLDERS)
        return;
    c->folders++;

    const json_t *files = tl_mlflow_list(ctx, c->server, tl_json_string(c->run, "info.run_id", ""), folder);
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        const char *path = tl_json_string(file, "path", "?");
        double rank = tl_find_rank_of_file(tl_path_name(ctx, path), c->step);
        if (json_is_true(tl_json_at(file, "is_dir"))) {
            choose_in(ctx, c, path, depth + 1);
        } else if (rank > c->rank && is_complete(ctx, c->run, path)) {
            c->rank = rank;
            c->file = file;
        }
    }
}

static void remove_if_empty(void *folder)
{
    rmdir(folder);
}

tl_found tl_find_download(tl_ctx *ctx, tl_mlflow *server, const json_t *run, tl_query query)
{
    choice c = {.server = server,
                .run = run,
                .step = query.step ? query.step : tl_mlflow_value(run, "tags", TL_TAG_WEIGHTS_STEP)};
    choose_in(ctx, &c, "", 0);
    if (!c.file || !tl_ok(ctx))
        return (tl_found){0};

    const char *id = tl_json_string(run, "info.run_id", "");
    const char *name = tl_json_string(c.file, "path", "");
    const char *hash = hash_of(ctx, run, name);
    int64_t size = json_integer_value(tl_json_at(c.file, "file_size"));
    if (!tl_path_exists(query.output))
        tl_own(ctx, tl_format(ctx, "%s", query.output), remove_if_empty);
    tl_path_make_folder(ctx, query.output);

    /* The name on disk is the id that was asked for, whatever the server calls the file. */
    const char *folder = tl_draft_name(ctx, tl_format(ctx, "%s/parent", query.output))->temporary;
    tl_path_make_folder(ctx, folder);
    tl_found found = {.path = tl_format(ctx, "%s/%s", folder, query.id),
                      .origin = tl_format(ctx, "runs:/%s/%s", id, name),
                      .mlflow_run_id = id};
    tl_note(ctx, "download    %s (%.1f MB)", found.origin, (double)size / 1e6);
    tl_mlflow_download(ctx, server, run, name, size, found.path);
    tl_check(ctx, !hash || tl_equal(hash, tl_file_sha256(ctx, found.path)),
             "%s is corrupted: its SHA-256 is not the one that was uploaded; upload it again", found.origin);
    return found;
}
