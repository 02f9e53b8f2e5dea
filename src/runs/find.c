#include "runs/find.h"

#include "base/file.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/folder.h"
#include "parallel/comm.h"
#include "recipe/recipe.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

/* Params of an Anemoi run that may name the folder of its checkpoints. */
static const char *const folder_params[] = {"metadata.server2server_run_id", "metadata.offline_run_id",
                                            "metadata.run_id", "config.training.run_id"};

/* tlkit's files are named like step-000100.safetensors, and Anemoi's like
 * anemoi-by_epoch-epoch_001-step_000100.ckpt. */
long tl_find_step_in_name(const char *name)
{
    const char *mark = tl_after(name, "step-") ? name : strstr(name, "-step_");
    if (!mark)
        return -1;
    const char *digits = mark + strcspn(mark, "0123456789");
    return isdigit((unsigned char)*digits) ? strtol(digits, NULL, 10) : -1;
}

double tl_find_rank_of_file(const char *name, const char *step)
{
    if (!tl_among(tl_last_part(name), "safetensors ckpt") || *name == '.')
        return 0;

    /* Of two files of one step, Anemoi's training checkpoint comes before its inference checkpoint. */
    const char *of_inference = tl_after(name, "inference-");
    const char *plain = of_inference ? of_inference : name;
    double rank_of_kind = of_inference ? 0.25 : 0.5;
    long own_step = tl_find_step_in_name(plain);

    if (step && tl_equal(step, "best"))
        return tl_after(plain, "best.") ? rank_of_kind : 0;
    if (step && !tl_equal(step, "last"))
        return own_step == strtol(step, NULL, 10) ? rank_of_kind : 0;
    if (tl_after(plain, "last."))
        return 1e12 + rank_of_kind;
    return own_step >= 0 ? (double)TL_MIN(own_step, INT_MAX) + rank_of_kind : 0;
}

/* The folder's checkpoint with the highest rank for the step, or NULL. */
static const char *file_of_step(tl_ctx *ctx, const char *folder, const char *step)
{
    tl_paths files = tl_path_glob(ctx, folder, "*");
    const char *chosen = NULL;
    double highest = 0;
    for (size_t i = 0; i < files.count; i++) {
        double rank = tl_find_rank_of_file(tl_path_name(ctx, files.items[i]), step);
        if (rank > highest) {
            chosen = files.items[i];
            highest = rank;
        }
    }
    return chosen;
}

const char *tl_find_kept_steps(tl_ctx *ctx, const char *folder)
{
    tl_paths files = tl_path_glob(ctx, folder, "*");
    const char *list = "";
    for (size_t i = 0; i < files.count; i++) {
        const char *name = tl_path_name(ctx, files.items[i]);
        if (tl_find_rank_of_file(name, NULL) > 0 && tl_find_step_in_name(name) >= 0 &&
            !tl_after(name, "inference-"))
            list = tl_format(ctx, "%s%s%ld", list, *list ? ", " : "", tl_find_step_in_name(name));
    }
    return *list ? list : "none";
}

const char *tl_find_step(tl_ctx *ctx, const char *folder, const char *step)
{
    const char *path = file_of_step(ctx, folder, step);
    tl_check(ctx, path, "%s has no checkpoint of step %s; it has the steps: %s", folder, step ? step : "last",
             tl_find_kept_steps(ctx, folder));
    return path ? path : folder;
}

typedef struct {
    const char *roots[3]; /* the folders that are searched */
    size_t n_roots;
    json_t *hits;      /* from the name of a folder that matches to its path */
    const char *exact; /* the first folder whose id matched in full, or NULL */
} search;

static search search_new(tl_ctx *ctx, tl_query query)
{
    if (!tl_is_run_id(query.id))
        tl_fail_usage(ctx, "'%.200s' is not a run id, which has letters, digits, - and _ only", query.id);
    search s = {.hits = tl_json_own(ctx, json_object())};
    if (query.search && tl_require(ctx, tl_path_is_folder(query.search),
                                   "--search: %s is not a folder; check the path", query.search))
        s.roots[s.n_roots++] = query.search;
    s.roots[s.n_roots++] = query.output;
    s.roots[s.n_roots++] = ".";
    return s;
}

typedef enum { START_OF_ID, WHOLE_ID } id_match;

/* How well an id answers a query. */
typedef enum { NO_HIT, HIT_AT_START, EXACT_HIT } hit;

static hit hit_of(const char *name, const char *id)
{
    if (strncasecmp(name, id, strlen(id)) != 0)
        return NO_HIT;
    return strlen(name) == strlen(id) ? EXACT_HIT : HIT_AT_START;
}

static hit better(hit one, hit other)
{
    return TL_MAX(one, other);
}

/* A JSON file of the folder, or NULL. It is parsed only if it has the id somewhere, which few do. A damaged
 * file of another run must not hide this one. */
static json_t *peek(tl_ctx *ctx, const char *folder, const char *name, const char *id)
{
    enum { MOST_BYTES = 1 << 26 };
    tl_ctx quiet = {0};
    size_t size;
    const char *text = tl_file_read(&quiet, tl_format(&quiet, "%s/%s", folder, name), MOST_BYTES, &size);
    json_t *json = text && strcasestr(text, id) ? json_loadb(text, size, 0, NULL) : NULL;
    tl_ctx_close(&quiet);
    return tl_json_own(ctx, json);
}

/* A run is known by the name of its folder, by the id in its run.json, and by its id on each server. */
static hit best_hit(tl_ctx *ctx, const char *folder, const char *id)
{
    hit best = hit_of(tl_path_name(ctx, folder), id);
    best = better(best, hit_of(tl_json_string(peek(ctx, folder, "run.json", id), "run_id", ""), id));

    json_t *servers = peek(ctx, folder, "mlflow.json", id);
    const char *address;
    json_t *on_server;
    json_object_foreach (servers, address, on_server)
        best = better(best, hit_of(tl_json_string(on_server, "run_id", ""), id));
    return best;
}

/* `path` ends in a slash. Nothing is kept of a run that does not match, since there may be very many. */
static void look_in_run(tl_ctx *ctx, search *s, const char *path, const char *id, id_match match)
{
    tl_scope scope = tl_scope_open(ctx);
    const char *folder = tl_format(ctx, "%.*s", (int)strlen(path) - 1, path);
    hit found = best_hit(ctx, folder, id);
    bool matches = found == EXACT_HIT || (found == HIT_AT_START && match == START_OF_ID);
    if (!matches || !file_of_step(ctx, folder, NULL)) {
        tl_scope_close(ctx, scope);
        return;
    }

    if (found == EXACT_HIT)
        s->exact = folder;
    if (!json_object_get(s->hits, tl_path_name(ctx, folder)))
        json_object_set_new_nocheck(s->hits, tl_path_name(ctx, folder), json_string_nocheck(folder));
    tl_scope_merge(ctx, scope);
}

static void look_in_folders(tl_ctx *ctx, search *s, const char *id, id_match match)
{
    /* The runs of tlkit, and then those of Anemoi. A folder that is named by the whole id ends the search
     * before the others are listed. */
    const char *const patterns[] = {tl_format(ctx, "%s/", id), tl_format(ctx, "checkpoint/%s/", id), "*/",
                                    "checkpoint/*/"};
    for (size_t r = 0; r < s->n_roots; r++) {
        for (size_t p = 0; !s->exact && p < TL_COUNT(patterns); p++) {
            tl_paths folders = tl_path_glob(ctx, s->roots[r], patterns[p]);
            for (size_t i = 0; !s->exact && i < folders.count; i++)
                look_in_run(ctx, s, folders.items[i], id, match);
        }
    }
}

/* Looks for another id of the same run, which may be NULL. */
static void follow(tl_ctx *ctx, search *s, const char *id)
{
    if (id && tl_is_run_id(id) && !s->exact)
        look_in_folders(ctx, s, id, WHOLE_ID);
}

/* `store` is the path of MLflow's file store from the root. */
static void look_in_store(tl_ctx *ctx, search *s, const char *root, const char *store, const char *id)
{
    tl_paths runs = tl_path_glob(ctx, root, tl_format(ctx, "%s/*/%s*/params", store, id));
    tl_check(ctx, runs.count <= 1, "'%s' starts the ids of %zu runs in %s; give more of it", id, runs.count,
             root);
    if (runs.count != 1)
        return;

    for (size_t i = 0; i < TL_COUNT(folder_params); i++) {
        const char *path = tl_format(ctx, "%s/%s", runs.items[0], folder_params[i]);
        size_t size;
        if (tl_path_exists(path))
            follow(ctx, s, tl_file_read(ctx, path, 1 << 16, &size));
    }
}

/* Anemoi logs offline to a file store beside its checkpoints. */
static void look_in_offline_logs(tl_ctx *ctx, search *s, const char *id)
{
    for (size_t r = 0; r < s->n_roots; r++) {
        look_in_store(ctx, s, s->roots[r], "logs/mlflow", id);
        look_in_store(ctx, s, s->roots[r], "../logs/mlflow", id);
    }
}

/* The folder that the search has found, or NULL. Several are an error, unless one matched in full. */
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
        look_in_folders(ctx, &s, query.id, START_OF_ID);
    const char *folder = only_hit(ctx, &s, query.id);
    tl_check(ctx, folder, "there is no run %s in %s; %s", query.id, where_it_looked(ctx, &s),
             query.remedy ? query.remedy : "give output=FOLDER, or the run's folder in place of its id");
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
        *found = tl_find_download(ctx, server, run, query);
        return tl_format(
            ctx, "on %s it was abandoned or moved, and has no such checkpoint; its run goes on as %.128s",
            address, former);
    }

    follow(ctx, s, tl_mlflow_value(run, "tags", TL_TAG_RUN));
    follow(ctx, s, tl_json_string(run, "info.run_id", NULL));
    for (size_t i = 0; i < TL_COUNT(folder_params); i++)
        follow(ctx, s, tl_mlflow_value(run, "params", folder_params[i]));
    /* A resumed Anemoi run is a child that writes to its parent's folder. */
    if (tl_mlflow_value(run, "tags", "resumedRun"))
        follow(ctx, s, tl_mlflow_value(run, "tags", "mlflow.parentRunId"));

    if (!s->exact || !file_of_step(ctx, s->exact, query.step))
        *found = tl_find_download(ctx, server, run, query);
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

static tl_found find_weights(tl_ctx *ctx, tl_query query)
{
    tl_found found = {0};
    search s = search_new(ctx, query);
    if (tl_ok(ctx))
        look_in_folders(ctx, &s, query.id, START_OF_ID);
    if (tl_ok(ctx) && !only_hit(ctx, &s, query.id))
        look_in_offline_logs(ctx, &s, query.id);

    const char *folder = only_hit(ctx, &s, query.id);
    const char *server = "no server is set (mlflow.uri or MLFLOW_TRACKING_URI)";
    if (query.uri && tl_ok(ctx) && (!folder || !file_of_step(ctx, folder, query.step)))
        server = ask_server(ctx, &s, query, &found);

    folder = only_hit(ctx, &s, query.id);
    if (!found.path && folder) {
        found.path = weights_in(ctx, folder, query.step);
        found.folder = folder;
    }
    tl_check(ctx, found.path,
             "found no weights for run %s: there is no folder <id> or checkpoint/<id> with a checkpoint in "
             "%s; %s. %s",
             query.id, where_it_looked(ctx, &s), server,
             query.remedy ? query.remedy : "Give the folder of runs with --search");
    return found;
}

const char *tl_find_output(const json_t *settings)
{
    return tl_json_string(settings, "output", TL_DEFAULT_OUTPUT);
}

tl_found tl_find_weights(tl_ctx *ctx, tl_query query, const json_t *settings)
{
    query.output = tl_find_output(settings);
    query.uri = tl_mlflow_choose_uri(ctx, json_string_value(json_object_get(settings, "mlflow.uri")));

    /* Rank 0 looks, and may download. */
    tl_found found = tl_comm_is_root() ? find_weights(ctx, query) : (tl_found){0};
    if (tl_comm_own().size > 1) {
        json_t *message = tl_json_own(ctx, json_pack("{ss*}", "path", found.path));
        found.path = tl_json_string(tl_comm_share(ctx, message), "path", NULL);
    }
    return found;
}

bool tl_find_takes_for_id(const char *word)
{
    enum { FEWEST_DIGITS = 4 };
    return strspn(word, "0123456789abcdefABCDEF") >= FEWEST_DIGITS &&
           word[strspn(word, "0123456789abcdefABCDEF-")] == '\0' && !tl_path_exists(word);
}

tl_found tl_find_checkpoint(tl_ctx *ctx, const char *word, const json_t *settings)
{
    if (!tl_ok(ctx) || !tl_find_takes_for_id(word))
        return (tl_found){.path = word};

    /* A command's output may be a new folder, while the run is in the usual one. */
    bool has_other_output = !tl_equal(tl_find_output(settings), TL_DEFAULT_OUTPUT);
    tl_query query = {.id = word,
                      .search =
                          has_other_output && tl_path_is_folder(TL_DEFAULT_OUTPUT) ? TL_DEFAULT_OUTPUT : NULL,
                      .remedy = "Give the path of the run's folder or of a checkpoint"};
    tl_found found = tl_find_weights(ctx, query, settings);
    if (!tl_ok(ctx))
        return (tl_found){.path = word};
    if (found.folder)
        tl_note(ctx, "run         %s is %s", word, found.path);
    return found;
}
