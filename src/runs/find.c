#include "runs/find.h"

#include "base/file.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/folder.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

/* Params of an Anemoi run that may name the folder of its checkpoints. */
static const char *const indirections[] = {"metadata.server2server_run_id", "metadata.offline_run_id",
                                           "metadata.run_id", "config.training.run_id"};

long tl_step_of(const char *name)
{
    const char *at = tl_after(name, "step-") ? name : strstr(name, "-step_");
    at = at ? at + strcspn(at, "0123456789") : "";
    return isdigit((unsigned char)*at) ? strtol(at, NULL, 10) : -1;
}

double tl_checkpoint_rank(const char *name, const char *step)
{
    if (!tl_among(tl_last_part(name), "safetensors ckpt") || *name == '.')
        return 0;
    const char *rest = tl_after(name, "inference-"), *plain = rest ? rest : name;
    double whole = rest ? 0.25 : 0.5;
    if (step && !tl_equal(step, "last"))
        return (tl_equal(step, "best") ? tl_after(plain, "best.") != NULL
                                       : tl_step_of(plain) == strtol(step, NULL, 10))
                   ? whole
                   : 0;
    return tl_after(plain, "last.") ? 1e12 + whole
           : tl_step_of(plain) >= 0 ? (double)TL_MIN(tl_step_of(plain), INT_MAX) + whole
                                    : 0;
}

static const char *best_file(tl_ctx *ctx, const char *folder, const char *step)
{
    tl_paths files = tl_glob(ctx, folder, "*");
    const char *best = NULL;
    double top = 0;
    for (size_t i = 0; i < files.count; i++) {
        double rank = tl_checkpoint_rank(tl_path_name(ctx, files.items[i]), step);
        best = rank > top ? files.items[i] : best;
        top = TL_MAX(rank, top);
    }
    return best;
}

const char *tl_kept_steps(tl_ctx *ctx, const char *folder)
{
    tl_paths files = tl_glob(ctx, folder, "*");
    const char *list = "";
    for (size_t i = 0; i < files.count; i++) {
        const char *name = tl_path_name(ctx, files.items[i]);
        if (tl_checkpoint_rank(name, NULL) > 0 && tl_step_of(name) >= 0 && !tl_after(name, "inference-"))
            list = tl_format(ctx, "%s%s%ld", list, *list ? ", " : "", tl_step_of(name));
    }
    return *list ? list : "none";
}

const char *tl_find_step(tl_ctx *ctx, const char *folder, const char *step)
{
    const char *path = best_file(ctx, folder, step);
    tl_check(ctx, path, "%s has no checkpoint of step %s; it has the steps: %s", folder, step ? step : "last",
             tl_kept_steps(ctx, folder));
    return path ? path : folder;
}

typedef struct {
    const char *roots[3];
    size_t n_roots;
    json_t *hits; /* from the name of a folder to its path */
    const char *exact;
} search;

static search search_new(tl_ctx *ctx, tl_query query)
{
    if (!tl_is_run_id(query.id))
        tl_fail_usage(ctx, "'%.200s' is not a run id, which has letters, digits, - and _ only", query.id);
    search s = {.hits = tl_json_own(ctx, json_object())};
    if (query.search && tl_require(ctx, tl_is_folder(query.search),
                                   "--search: %s is not a folder; check the path", query.search))
        s.roots[s.n_roots++] = query.search;
    s.roots[s.n_roots++] = query.output;
    s.roots[s.n_roots++] = ".";
    return s;
}

/* `name` is one of the names of the run in the folder. */
static void consider(tl_ctx *ctx, search *s, const char *folder, const char *name, const char *id, bool whole)
{
    if (strncasecmp(name, id, strlen(id) + whole) != 0 || !best_file(ctx, folder, NULL))
        return;
    if (!s->exact && strlen(name) == strlen(id))
        s->exact = folder;
    if (!json_object_get(s->hits, tl_path_name(ctx, folder)))
        json_object_set_new_nocheck(s->hits, tl_path_name(ctx, folder), json_string_nocheck(folder));
}

/* A damaged file of another run must not hide this one. */
static json_t *peek(tl_ctx *ctx, const char *folder, const char *name)
{
    return tl_json_own(ctx, json_load_file(tl_format(ctx, "%s/%s", folder, name), 0, NULL));
}

static void look_in_folders(tl_ctx *ctx, search *s, const char *id, bool whole)
{
    for (size_t r = 0; r < 2 * s->n_roots; r++) {
        tl_paths folders = tl_glob(ctx, s->roots[r / 2], r % 2 ? "checkpoint/*/" : "*/");
        for (size_t i = 0; i < folders.count; i++) {
            const char *folder = tl_format(ctx, "%.*s", (int)strlen(folders.items[i]) - 1, folders.items[i]),
                       *address;
            consider(ctx, s, folder, tl_path_name(ctx, folder), id, whole);
            consider(ctx, s, folder, tl_json_string(peek(ctx, folder, "run.json"), "run_id", ""), id, whole);
            json_t *states = peek(ctx, folder, "mlflow.json"), *state;
            json_object_foreach (states, address, state)
                consider(ctx, s, folder, tl_json_string(state, "run_id", ""), id, whole);
        }
    }
}

static void follow(tl_ctx *ctx, search *s, const char *id)
{
    if (id && tl_is_run_id(id) && !s->exact)
        look_in_folders(ctx, s, id, true);
}

/* Anemoi logs offline to a file store beside its checkpoints. */
static void look_in_offline_logs(tl_ctx *ctx, search *s, const char *id)
{
    for (size_t r = 0; r < 2 * s->n_roots; r++) {
        tl_paths runs = tl_glob(ctx, s->roots[r / 2],
                                tl_format(ctx, "%slogs/mlflow/*/%s*/params", r % 2 ? "../" : "", id));
        tl_check(ctx, runs.count <= 1, "'%s' starts the ids of %zu runs in %s; give more of it", id,
                 runs.count, s->roots[r / 2]);
        for (size_t i = 0, size; runs.count == 1 && i < TL_COUNT(indirections); i++) {
            const char *path = tl_format(ctx, "%s/%s", runs.items[0], indirections[i]);
            if (tl_path_exists(path))
                follow(ctx, s, tl_file_read(ctx, path, 1 << 16, &size));
        }
    }
}

/* NULL if there is none. */
static const char *only_hit(tl_ctx *ctx, const search *s, const char *id)
{
    void *first = json_object_iter(s->hits), *second = first ? json_object_iter_next(s->hits, first) : NULL;
    if (s->exact || !first)
        return s->exact;
    tl_check(ctx, !second, "'%s' starts the ids of %zu runs, such as %s and %s; give more of it", id,
             json_object_size(s->hits), json_object_iter_key(first), json_object_iter_key(second));
    return json_string_value(json_object_iter_value(first));
}

static const char *where_it_looked(tl_ctx *ctx, const search *s)
{
    const char *places = "";
    for (size_t r = 0; r < TL_MIN(s->n_roots, TL_COUNT(s->roots)); r++)
        places = tl_format(ctx, "%s%s%s", places, r > 0 ? ", " : "",
                           tl_equal(s->roots[r], ".") ? "the working directory"
                                                      : tl_path_absolute(ctx, NULL, s->roots[r]));
    return places;
}

const char *tl_find_run(tl_ctx *ctx, tl_query query)
{
    if (tl_path_exists(tl_format(ctx, "%s/run.json", query.id)))
        return query.id;
    search s = search_new(ctx, query);
    if (tl_ok(ctx))
        look_in_folders(ctx, &s, query.id, false);
    const char *folder = only_hit(ctx, &s, query.id);
    tl_check(ctx, folder,
             "there is no run %s in %s; give output=FOLDER, or the run's folder in place of its id", query.id,
             where_it_looked(ctx, &s));
    tl_check(ctx, tl_path_exists(tl_format(ctx, "%s/run.json", folder)),
             "%s is not a run of tlkit; start from it with tl-fork", folder);
    return tl_ok(ctx) ? folder : NULL;
}

/* Returns what there is to say of the server if it gave no weights. */
static const char *ask_server(tl_ctx *ctx, search *s, tl_query query, tl_found *found)
{
    tl_mlflow *server = tl_mlflow_new(ctx, query.uri, NULL);
    const char *address = server->http->where.address;
    const json_t *run = tl_find_on_server(ctx, server, query.id);
    if (!run)
        return tl_ok(ctx) ? tl_format(ctx, "%s has no such run", address) : tl_recover(ctx);

    /* The folder has gone on without a run that another replaced, so only that run's own upload is its
     * weights. */
    const char *former = tl_mlflow_value(run, "tags", TL_TAG_FORMER);
    if (former) {
        *found = tl_download_checkpoint(ctx, server, run, query);
        return tl_format(
            ctx, "on %s it was abandoned or moved, and has no such checkpoint; its run goes on as %.128s",
            address, former);
    }

    follow(ctx, s, tl_mlflow_value(run, "tags", TL_TAG_RUN));
    follow(ctx, s, tl_json_string(run, "info.run_id", NULL));
    for (size_t i = 0; i < TL_COUNT(indirections); i++)
        follow(ctx, s, tl_mlflow_value(run, "params", indirections[i]));
    /* A resumed Anemoi run is a child that writes to its parent's folder. */
    if (tl_mlflow_value(run, "tags", "resumedRun"))
        follow(ctx, s, tl_mlflow_value(run, "tags", "mlflow.parentRunId"));
    if (!s->exact || !best_file(ctx, s->exact, query.step))
        *found = tl_download_checkpoint(ctx, server, run, query);
    found->mlflow_run_id = tl_json_string(run, "info.run_id", NULL);
    if (tl_mlflow_value(run, "tags", "dry_run"))
        return tl_format(ctx, "on %s it is a dry run, which has not trained", address);
    return tl_format(ctx, "%s has the run, but no %s among its artifacts (tl-sync --checkpoint uploads one)",
                     address,
                     query.step ? tl_format(ctx, "checkpoint of step %s", query.step) : "checkpoint");
}

static const char *weights_in(tl_ctx *ctx, const char *folder, const char *step)
{
    bool ours = tl_path_exists(tl_format(ctx, "%s/" TL_LAST_FILE, folder));
    return ours && !step ? tl_checkpoint_file(ctx, folder) : tl_find_step(ctx, folder, step);
}

tl_found tl_find_parent(tl_ctx *ctx, tl_query query)
{
    tl_found found = {0};
    search s = search_new(ctx, query);
    if (tl_ok(ctx))
        look_in_folders(ctx, &s, query.id, false);
    if (tl_ok(ctx) && !only_hit(ctx, &s, query.id))
        look_in_offline_logs(ctx, &s, query.id);
    const char *folder = only_hit(ctx, &s, query.id),
               *server = "no server is set (mlflow.uri or MLFLOW_TRACKING_URI)";
    if (query.uri && tl_ok(ctx) && (!folder || !best_file(ctx, folder, query.step)))
        server = ask_server(ctx, &s, query, &found);
    folder = only_hit(ctx, &s, query.id);
    if (!found.path && folder)
        found.path = weights_in(ctx, folder, query.step);
    tl_check(ctx, found.path,
             "found no weights for run %s: there is no folder <id> or checkpoint/<id> with a checkpoint in "
             "%s; %s. Give the folder of runs with --search",
             query.id, where_it_looked(ctx, &s), server);
    return found;
}
