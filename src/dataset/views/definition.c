#include "dataset/views/definition.h"

#include "base/file.h"
#include "base/text.h"
#include "base/yaml.h"
#include "catalog/files.h"
#include "dataset/views/search_path.h"
#include "remote/address.h"
#include "remote/object.h"

/* Lists, mappings and files each count as a level. */
enum { MAX_DEPTH = 64, MAX_LEAVES = 2048 };

bool tl_definition_is_inline(const char *text)
{
    const char *first = text + strspn(text, " \t\n"), *end = first + strlen(first);
    while (end > first && strchr(" \t\n", end[-1]))
        end--;

    /* A pattern of files may start with a bracket too. */
    bool is_list = *first == '[' && end[-1] == ']';
    return (*first == '{' || is_list) && !tl_path_exists(text);
}

static bool names_datasets(const char *key)
{
    return tl_among(key, "dataset datasets " TL_COMBINING_KEYS);
}

bool tl_definition_has_source(const json_t *tree)
{
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)tree, key, value)
        if (names_datasets(key) || tl_among(key, "complement chain zip xy synthetic"))
            return true;
    return json_is_array(tree);
}

static bool may_hold_definition(const char *path)
{
    return (tl_yaml_has_suffix(path) || tl_has_ending(path, "json")) &&
           (tl_path_is_address(path) || tl_path_is_file(path));
}

/* JSON may be indented with tabs, which YAML forbids. */
static json_t *read_tree(tl_ctx *ctx, const char *path)
{
    const char *local = tl_object_local(ctx, path);
    return tl_yaml_has_suffix(path) ? tl_yaml_read_tree(ctx, local) : tl_json_read(ctx, local);
}

bool tl_definition_is_file(tl_ctx *ctx, const char *path)
{
    tl_ctx trial = {0};
    bool holds = tl_ok(ctx) && may_hold_definition(path) && tl_definition_has_source(read_tree(&trial, path));
    tl_ctx_close(&trial);
    return holds;
}

json_t *tl_definition_parse(tl_ctx *ctx, const char *text)
{
    if (!tl_ok(ctx))
        return NULL;
    if (!tl_definition_is_inline(text))
        return tl_json_own(ctx, json_string_nocheck(text));

    tl_scope scope = tl_scope_labelled(ctx, "the dataset's definition");
    json_t *definition = tl_yaml_tree(ctx, text, strlen(text));
    tl_scope_merge(ctx, scope);
    return definition;
}

/* Walking over the leaves */

typedef struct {
    tl_leaf_replacer *replace;
    void *payload;
    int depth;
} walk;

static bool names_a_file(const char *key)
{
    return tl_among(key, "mask cache");
}

static bool holds_leaves(const char *key, const json_t *value)
{
    if (names_a_file(key))
        return json_is_string(value);
    if (tl_equal(key, "area"))
        return !json_is_array(value);
    return names_datasets(key) || tl_among(key, "statistics statistics_tendencies");
}

/* Returns a new reference. */
static json_t *replaced(tl_ctx *ctx, walk *w, const char *key, const json_t *node)
{
    if (!tl_require(ctx, w->depth < MAX_DEPTH, "the dataset's definition is nested over %d deep; simplify it",
                    MAX_DEPTH))
        return json_null();

    w->depth++;
    json_t *copy = NULL;
    if (json_is_string(node)) {
        copy = w->replace(ctx, key, json_string_value(node), w->payload);
    } else if (json_is_array(node)) {
        copy = json_array();
        for (size_t i = 0; i < json_array_size(node); i++)
            json_array_append_new(copy, replaced(ctx, w, key, json_array_get(node, i)));
    } else if (json_is_object(node)) {
        copy = json_object();
        const char *name;
        json_t *value;
        json_object_foreach ((json_t *)node, name, value)
            if (!json_is_null(value))
                json_object_set_new(copy, name,
                                    holds_leaves(name, value) ? replaced(ctx, w, name, value)
                                                              : json_deep_copy(value));
    }
    w->depth--;
    return copy ? copy : json_deep_copy(node);
}

json_t *tl_definition_replace(tl_ctx *ctx, const json_t *definition, tl_leaf_replacer *replace, void *payload)
{
    walk w = {.replace = replace, .payload = payload};
    json_t *copy = tl_json_own(ctx, replaced(ctx, &w, "dataset", definition));
    return tl_ok(ctx) ? copy : NULL;
}

static json_t *list_leaf(tl_ctx *ctx, const char *key, const char *leaf, void *leaves)
{
    (void)ctx;
    (void)key;
    if (!tl_json_has(leaves, leaf))
        json_array_append_new(leaves, json_string_nocheck(leaf));
    return NULL;
}

json_t *tl_definition_leaves(tl_ctx *ctx, const json_t *definition)
{
    json_t *leaves = tl_json_own(ctx, json_array());
    tl_definition_replace(ctx, definition, list_leaf, leaves);
    return leaves;
}

/* Finding the leaves */

typedef struct {
    walk walk;
    tl_search search;
    const tl_search_path *search_path; /* read when it is first needed */
    json_t *open_files;                /* the files whose definitions are being read, outermost first */
    json_t *moved;                     /* from each path that was found in the folders to what was written */
    size_t n_leaves;
} locator;

/* A store may have been zipped or unzipped as it was moved, and a name has no ending. */
static const char *find_with_any_ending(tl_ctx *ctx, const char *path)
{
    if (tl_files_exist(ctx, path))
        return path;

    char *stem = tl_format(ctx, "%s", path);
    if (tl_has_ending(stem, "zip"))
        *strrchr(stem, '.') = '\0';
    if (tl_has_ending(stem, "zarr"))
        *strrchr(stem, '.') = '\0';
    static const char *const endings[] = {".zarr", ".zarr.zip", ".zip"};
    for (size_t i = 0; i < TL_COUNT(endings); i++) {
        const char *other = tl_format(ctx, "%s%s", stem, endings[i]);
        if (tl_files_exist(ctx, other))
            return other;
    }
    return NULL;
}

/* Tries the longest end of the leaf's path first, so that a/data.zarr and b/data.zarr stay apart. */
static const char *find_in_folders(tl_ctx *ctx, const json_t *folders, const char *leaf)
{
    for (const char *end = leaf; end; end = strchr(end, '/')) {
        end += strspn(end, "/");
        for (size_t i = 0; *end && i < json_array_size(folders); i++) {
            const char *folder = json_string_value(json_array_get(folders, i));
            const char *path = tl_format(ctx, "%s/%s", tl_path_absolute(ctx, NULL, folder), end);
            const char *found = tl_after(end, "../") ? NULL : find_with_any_ending(ctx, path);
            if (found)
                return found;
        }
    }
    return NULL;
}

static void check_stays_apart(tl_ctx *ctx, locator *l, const char *leaf, const char *found)
{
    if (!strchr(leaf, '/'))
        return;
    const char *other = json_string_value(json_object_get(l->moved, found));
    tl_check(ctx, !other || tl_equal(tl_path_resolve(ctx, other), tl_path_resolve(ctx, leaf)),
             "both %s and %s would be read from %s; keep them in folders of their old names", other, leaf,
             found);
    json_object_set_new_nocheck(l->moved, found, json_string_nocheck(leaf));
}

/* Returns an absolute path or an address, or NULL. An address is taken to exist, without a request. */
static const char *find_leaf(tl_ctx *ctx, locator *l, const char *key, const char *leaf)
{
    const char *stated = tl_path_absolute(ctx, l->search.base, leaf);
    bool remote = tl_path_is_address(stated);
    if (!remote && tl_files_exist(ctx, stated))
        return stated;

    const char *moved = find_in_folders(ctx, l->search.folders, leaf);
    if (moved) {
        check_stays_apart(ctx, l, leaf, moved);
        return moved;
    }
    if (remote || tl_equal(key, "cache")) /* Anemoi writes a cache that is absent. */
        return stated;
    if (names_a_file(key))
        return NULL;

    if (!l->search_path)
        l->search_path = tl_search_path_read(ctx);
    return tl_search_path_find(ctx, l->search_path, leaf);
}

static void refuse_absent(tl_ctx *ctx, const locator *l, const char *leaf)
{
    const char *folders = "";
    if (json_array_size(l->search.folders) > 0)
        folders = tl_format(ctx, ", and is in none of %.600s", tl_json_text(ctx, l->search.folders, 0));
    const char *advice = l->search_path ? tl_search_path_advice(ctx, l->search_path, leaf) : "";
    tl_fail(ctx, "%s %s%s; check the path%s", leaf,
            strpbrk(leaf, "*?[") ? "matches no file" : "does not exist", folders, advice);
}

/* Returns a new reference to the located definition in the file, or NULL if the file holds something else. */
static json_t *include_file(tl_ctx *ctx, locator *l, const char *path)
{
    const json_t *tree = read_tree(ctx, path);
    if (!tl_definition_has_source(tree))
        return NULL;
    const char *real = tl_path_is_address(path) ? path : tl_path_resolve(ctx, path);
    if (!tl_require(ctx, !tl_json_has(l->open_files, real),
                    "%s refers to itself; name the datasets that it is made of", path))
        return NULL;

    /* Only the outermost file labels an error, so that the labels leave room for the message. */
    size_t n_open = json_array_size(l->open_files);
    tl_scope scope = n_open == 0 ? tl_scope_labelled(ctx, path) : tl_scope_open(ctx);
    const char *base = l->search.base;
    l->search.base = tl_path_parent(ctx, path);
    json_array_append_new(l->open_files, json_string_nocheck(real));
    json_t *located = replaced(ctx, &l->walk, "dataset", tree);
    json_array_remove(l->open_files, n_open);
    l->search.base = base;
    tl_scope_merge(ctx, scope);
    return located;
}

static json_t *locate_leaf(tl_ctx *ctx, const char *key, const char *written, void *payload)
{
    locator *l = payload;
    l->n_leaves++;
    tl_check(ctx, l->n_leaves <= MAX_LEAVES,
             "the dataset's definition names over %d datasets; write parts of it out with tl-dataset create",
             MAX_LEAVES);
    if (!tl_require(ctx, *written, "the dataset's definition has an empty text under %s; give a path", key))
        return NULL;

    char *leaf = tl_format(ctx, "%s", tl_address_admit(ctx, written));
    for (size_t length = strlen(leaf); length > 1 && leaf[length - 1] == '/'; length--)
        leaf[length - 1] = '\0';

    const char *found = find_leaf(ctx, l, key, leaf);
    if (!found) {
        if (!l->search.may_be_absent && !names_a_file(key))
            refuse_absent(ctx, l, leaf);
        return NULL;
    }
    json_t *included = may_hold_definition(found) ? include_file(ctx, l, found) : NULL;
    return included ? included : json_string_nocheck(found);
}

json_t *tl_definition_locate(tl_ctx *ctx, const json_t *definition, tl_search search)
{
    locator l = {.search = search,
                 .open_files = tl_json_own(ctx, json_array()),
                 .moved = tl_json_own(ctx, json_object())};
    l.walk = (walk){.replace = locate_leaf, .payload = &l};
    json_t *located = tl_json_own(ctx, replaced(ctx, &l.walk, "dataset", definition));
    return tl_ok(ctx) ? located : NULL;
}
