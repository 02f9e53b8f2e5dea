#include "inspect/runs.h"

#include "base/date.h"
#include "base/file.h"
#include "base/text.h"
#include "checkpoint/folder.h"
#include "track/sync.h"

#include <stdlib.h>

typedef struct run run;
struct run {
    json_t *row;    /* of the report */
    json_t *recipe; /* the settings that bear on the result, by dotted key */
    const char *command;
    int64_t start_time; /* milliseconds since 1970 */
    run *parent, *first_child, *next_sibling;
};

typedef struct {
    run *items;
    size_t count, capacity;
    json_t *unreadable; /* a message for each folder that could not be read */
} run_list;

static tl_paths records_in(tl_ctx *ctx, const char *folder)
{
    return tl_path_glob(ctx, folder, "*/run.json");
}

bool tl_inspect_holds_runs(tl_ctx *ctx, const char *path)
{
    return tl_path_is_folder(path) && !tl_path_exists(tl_format(ctx, "%s/run.json", path)) &&
           records_in(ctx, path).count > 0;
}

/* A run that was killed could not say so in its record, but has let go of its lock. */
static const char *status_of(tl_ctx *ctx, const char *folder, const json_t *record)
{
    const char *status = tl_json_string(record, "status", "");
    bool has_died = tl_equal(status, "RUNNING") && !tl_file_is_locked(tl_format(ctx, "%s/.lock", folder));
    return has_died ? "KILLED" : status;
}

/* A new reference to the validation of the best weights, or NULL. */
static json_t *best_of(tl_ctx *ctx, const char *folder)
{
    const json_t *best = tl_folder_glance(ctx, tl_format(ctx, "%s/" TL_BEST_FILE, folder));
    return json_incref(tl_json_at(best, "validation"));
}

/* A new reference. Where a run logs and writes does not set it apart from another. */
static json_t *without_bookkeeping(const json_t *recipe)
{
    json_t *kept = json_object(), *value;
    const char *key;
    json_object_foreach ((json_t *)recipe, key, value)
        if (!tl_equal(key, "output") && !tl_after(key, "mlflow."))
            json_object_set(kept, key, value);
    return kept;
}

/* A new reference, or NULL after an error. It also gives the run's recipe and command. */
static json_t *read_run(tl_ctx *ctx, const char *folder)
{
    const json_t *record = tl_run_record(ctx, folder);
    if (!record)
        return NULL;

    const json_t *last = tl_folder_glance(ctx, tl_format(ctx, "%s/" TL_LAST_FILE, folder));
    const json_t *recipe = tl_json_at(last, "recipe");
    json_int_t start_time = json_integer_value(tl_json_at(record, "start_time"));
    bool has_own_name = !json_equal(tl_json_at(record, "name"), tl_json_at(record, "run_id"));
    json_t *row =
        json_pack("{sO ss sO? sO? ss ss sO? sO? sO? sO? so?}", "run_id", tl_json_at(record, "run_id"),
                  "folder", folder, "name", has_own_name ? tl_json_at(record, "name") : NULL, "stage",
                  tl_json_at(record, "plan.stage"), "status", status_of(ctx, folder, record), "started",
                  tl_date_label(start_time / 1000).text, "step", tl_json_at(record, "step"), "steps",
                  json_object_get(recipe, "train.steps"), "parent", tl_json_at(record, "parent.run_id"),
                  "base", tl_json_at(record, "parent.path"), "best", best_of(ctx, folder));
    if (!tl_require(ctx, row, "the path %s is not valid UTF-8; rename it", folder))
        return NULL;
    return json_pack("{so so ss sI}", "row", row, "recipe", without_bookkeeping(recipe), "command",
                     tl_json_string(record, "tags.command", ""), "start_time", start_time);
}

/* A damaged run does not hide the others. */
static void add_run(tl_ctx *ctx, run_list *runs, const char *folder)
{
    tl_scope scope = tl_scope_open(ctx);
    json_t *found = read_run(ctx, folder);
    if (!tl_ok(ctx))
        json_array_append_new(runs->unreadable, json_string(tl_recover(ctx)));
    tl_scope_close(ctx, scope);
    if (!tl_json_own(ctx, found))
        return;

    runs->items = tl_make_room(ctx, runs->items, &runs->capacity, runs->count, sizeof *runs->items);
    runs->items[runs->count++] = (run){.row = tl_json_at(found, "row"),
                                       .recipe = tl_json_at(found, "recipe"),
                                       .command = tl_json_string(found, "command", ""),
                                       .start_time = json_integer_value(tl_json_at(found, "start_time"))};
}

static int earliest_first(const void *a, const void *b)
{
    const run *one = a, *other = b;
    if (one->start_time != other->start_time)
        return TL_COMPARE(one->start_time, other->start_time);
    return strcmp(tl_json_string(one->row, "folder", ""), tl_json_string(other->row, "folder", ""));
}

static bool descends_from(const run *child, const run *ancestor)
{
    while (child && child != ancestor)
        child = child->parent;
    return child != NULL;
}

/* Links each run with its parent. Returns the first of those whose parent is not listed, which are each
 * other's siblings. */
static run *link_runs(tl_ctx *ctx, run_list runs)
{
    json_t *place_of = tl_json_own(ctx, json_object());
    for (size_t r = 0; r < runs.count; r++)
        json_object_set_new(place_of, tl_json_string(runs.items[r].row, "run_id", ""),
                            json_integer((json_int_t)r));

    run *first_root = NULL;
    for (size_t r = runs.count; r-- > 0;) {
        run *child = &runs.items[r];
        const json_t *place = json_object_get(place_of, tl_json_string(child->row, "parent", ""));
        if (place && !descends_from(&runs.items[json_integer_value(place)], child))
            child->parent = &runs.items[json_integer_value(place)];

        run **first = child->parent ? &child->parent->first_child : &first_root;
        child->next_sibling = *first;
        *first = child;
    }
    return first_root;
}

/* The order in which a run's settings are listed. */
typedef enum { TYPED_IN_COMMAND, IN_BOTH_RECIPES, IN_ONE_RECIPE, KINDS_OF_KEY } kind_of_key;

/* Adds the keys in which two recipes differ to an object, each with its kind. */
static void add_differing_keys(json_t *keys, json_t *one, json_t *other)
{
    const char *key;
    json_t *value;
    json_object_foreach (one, key, value)
        if (!json_equal(value, json_object_get(other, key)))
            json_object_set_new(keys, key,
                                json_integer(json_object_get(other, key) ? IN_BOTH_RECIPES : IN_ONE_RECIPE));
    json_object_foreach (other, key, value)
        if (!json_object_get(one, key))
            json_object_set_new(keys, key, json_integer(IN_ONE_RECIPE));
}

/* Gives the run's row its values of the keys, and null for those that it lacks. */
static void set_settings(const run *r, json_t *keys)
{
    json_t *settings = json_object(), *kind;
    const char *key;
    for (kind_of_key wanted = TYPED_IN_COMMAND; wanted < KINDS_OF_KEY; wanted++) {
        json_object_foreach (keys, key, kind) {
            json_t *value = json_object_get(r->recipe, key);
            if (wanted == (strstr(r->command, key) ? TYPED_IN_COMMAND : json_integer_value(kind)))
                json_object_set(settings, key, value ? value : json_null());
        }
    }
    json_object_set_new(r->row, "settings", settings);
}

/* Runs without a listed parent are compared with the others that have the same base, or none. */
static void compare_roots(tl_ctx *ctx, const run *first_root)
{
    json_t *first_recipe = tl_json_own(ctx, json_object()), *keys = tl_json_own(ctx, json_object());
    for (const run *r = first_root; r; r = r->next_sibling) {
        const char *base = tl_json_string(r->row, "base", "");
        if (!json_object_get(keys, base)) {
            json_object_set(first_recipe, base, r->recipe);
            json_object_set_new(keys, base, json_object());
        }
        add_differing_keys(json_object_get(keys, base), json_object_get(first_recipe, base), r->recipe);
    }
    for (const run *r = first_root; r; r = r->next_sibling)
        set_settings(r, json_object_get(keys, tl_json_string(r->row, "base", "")));
}

/* A fork's recipe leaves out what it cannot change, such as the model's size. So of the keys that only its
 * parent has, only the datasets are listed. */
static void compare_with_parent(const run *r)
{
    json_t *keys = json_object(), *kind;
    add_differing_keys(keys, r->recipe, r->parent->recipe);

    const char *key;
    void *next;
    json_object_foreach_safe (keys, next, key, kind) {
        if (!json_object_get(r->recipe, key) && !tl_equal(tl_last_part(key), "dataset"))
            json_object_del(keys, key);
    }
    set_settings(r, keys);
    json_decref(keys);
}

/* The run after this one in the order of the tree, whose depth follows it; or NULL. */
static const run *next_in_tree(const run *r, int *depth)
{
    if (r->first_child) {
        ++*depth;
        return r->first_child;
    }
    for (; r && !r->next_sibling; r = r->parent)
        --*depth;
    return r ? r->next_sibling : NULL;
}

json_t *tl_inspect_runs(tl_ctx *ctx, const char *const *folders, size_t count)
{
    run_list runs = {.unreadable = tl_json_own(ctx, json_array())};
    for (size_t f = 0; f < count; f++) {
        if (!tl_require(ctx, tl_path_is_folder(folders[f]),
                        "there is no folder %s; name the folders of runs, as in tl-inspect runs FOLDER...",
                        folders[f]))
            return NULL;
        tl_paths records = records_in(ctx, folders[f]);
        for (size_t i = 0; i < records.count; i++)
            add_run(ctx, &runs, tl_path_parent(ctx, records.items[i]));
    }
    if (runs.count > 0)
        qsort(runs.items, runs.count, sizeof *runs.items, earliest_first);

    const run *first_root = link_runs(ctx, runs);
    compare_roots(ctx, first_root);

    json_t *rows = json_array();
    int depth = 0;
    for (const run *r = first_root; r; r = next_in_tree(r, &depth)) {
        if (r->parent)
            compare_with_parent(r);
        json_object_set_new(r->row, "depth", json_integer(depth));
        json_array_append(rows, r->row);
    }
    return tl_json_own(ctx,
                       json_pack("{ss so sO}", "kind", "runs", "runs", rows, "unreadable", runs.unreadable));
}
