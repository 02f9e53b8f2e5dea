#include "formats/overwrite.h"

#include "formats/zarr.h"

#include <errno.h>
#include <fts.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A file under any of its names. */
typedef struct {
    dev_t device;
    ino_t inode;
    size_t input; /* the index of the input that it is, or is part of */
} identity;

typedef struct {
    identity *items;
    size_t count, capacity;
} identities;

/* How the user named an input. */
typedef enum { BY_PATH, BY_PATTERN } naming;

typedef struct {
    char *path;
    naming named;
} input;

/* An output, as the user wrote it and without links or ".." among its folders. */
typedef struct {
    const char *name, *path;
    bool is_store;
} target;

struct tl_overwrite {
    bool asked;
    input *inputs;
    size_t n_inputs, capacity;
    identities contents; /* of all inputs, sorted; listed only when a check needs them */
};

static void release(void *object)
{
    tl_overwrite *overwrite = object;
    for (size_t i = 0; i < overwrite->n_inputs; i++)
        free(overwrite->inputs[i].path);
    free(overwrite->inputs);
    free(overwrite->contents.items);
}

tl_overwrite *tl_overwrite_new(tl_ctx *ctx, bool asked)
{
    tl_overwrite *overwrite = TL_NEW(ctx, tl_overwrite, 1);
    overwrite->asked = asked;
    return tl_own(ctx, overwrite, release);
}

bool tl_overwrite_asked(const tl_overwrite *overwrite)
{
    return overwrite->asked;
}

static void add_input(tl_overwrite *overwrite, const char *path, naming named)
{
    char *copy = tl_calloc(strlen(path) + 1, 1);
    memcpy(copy, path, strlen(path) + 1);

    overwrite->inputs =
        tl_grow(overwrite->inputs, &overwrite->capacity, overwrite->n_inputs + 1, sizeof(input));
    overwrite->inputs[overwrite->n_inputs++] = (input){.path = copy, .named = named};
}

void tl_overwrite_add_input(tl_ctx *ctx, tl_overwrite *overwrite, const char *path)
{
    if (!path || !tl_ok(ctx))
        return;
    if (!tl_path_exists(path)) {
        glob_t found = {0};
        glob(path, GLOB_TILDE, NULL, &found);
        for (size_t i = 0; i < found.gl_pathc; i++)
            add_input(overwrite, found.gl_pathv[i], BY_PATTERN);
        globfree(&found);
        return;
    }

    add_input(overwrite, path, BY_PATH);
    const char *folder = tl_path_parent(ctx, tl_path_resolve(ctx, path));
    bool of_run = tl_path_exists(tl_format(ctx, "%s/run.json", folder)) &&
                  tl_path_exists(tl_format(ctx, "%s/metrics.jsonl", folder));
    if (of_run)
        add_input(overwrite, folder, BY_PATH);
}

/* Lists the path and all below it as parts of input `index`. `links` is FTS_LOGICAL to follow them, else
 * FTS_PHYSICAL. */
static void list_tree(identities *list, const char *path, int links, size_t index)
{
    FTS *tree = fts_open((char *[]){(char *)path, NULL}, links | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!tree)
        return;

    for (const FTSENT *entry = fts_read(tree); entry; entry = fts_read(tree)) {
        if (entry->fts_info != FTS_F && entry->fts_info != FTS_D)
            continue;
        list->items = tl_grow(list->items, &list->capacity, list->count + 1, sizeof(identity));
        list->items[list->count++] = (identity){entry->fts_statp->st_dev, entry->fts_statp->st_ino, index};
    }
    fts_close(tree);
}

static int compare_identities(const void *one, const void *other)
{
    const identity *a = one, *b = other;
    return a->device != b->device ? TL_COMPARE(a->device, b->device) : TL_COMPARE(a->inode, b->inode);
}

/* The input that holds this file or folder, or NULL. */
static const char *input_holding(tl_overwrite *overwrite, identity file)
{
    identities *contents = &overwrite->contents;
    if (contents->count == 0) {
        for (size_t i = 0; i < overwrite->n_inputs; i++)
            list_tree(contents, overwrite->inputs[i].path, FTS_LOGICAL, i);
        if (contents->count == 0)
            return NULL;
        qsort(contents->items, contents->count, sizeof(identity), compare_identities);
    }
    const identity *found = bsearch(&file, contents->items, contents->count, sizeof file, compare_identities);
    return found ? overwrite->inputs[found->input].path : NULL;
}

static void refuse_named_input(tl_ctx *ctx, const tl_overwrite *overwrite, target to)
{
    struct stat output, status;
    if (stat(to.path, &output) != 0)
        return;
    for (const input *in = overwrite->inputs; in < overwrite->inputs + overwrite->n_inputs; in++)
        if (in->named == BY_PATH && stat(in->path, &status) == 0 && status.st_dev == output.st_dev &&
            status.st_ino == output.st_ino)
            tl_fail_usage(ctx, "writing %s would replace %s, which this command reads; choose another name",
                          to.name, in->path);
}

static void refuse_part_of_input(tl_ctx *ctx, tl_overwrite *overwrite, target to)
{
    identities replaced = {0};
    list_tree(&replaced, to.path, FTS_PHYSICAL, 0);
    for (size_t i = 0; tl_ok(ctx) && i < replaced.count; i++) {
        const char *holder = input_holding(overwrite, replaced.items[i]);
        if (holder)
            tl_fail_usage(ctx,
                          "writing %s would replace all or part of %s, which this command reads; choose "
                          "another name",
                          to.name, holder);
    }
    free(replaced.items);
}

/* Checks that the nearest existing folder can be written to, and that no folder above the output is an input
 * in Zarr. In a Zarr store even a new file may change the data, as a chunk that was absent. */
static void check_folders(tl_ctx *ctx, tl_overwrite *overwrite, target to)
{
    const char *nearest = NULL;
    for (const char *folder = tl_path_parent(ctx, to.path);; folder = tl_path_parent(ctx, folder)) {
        struct stat status;
        bool exists = stat(folder, &status) == 0;
        if (exists && tl_zarr_exists(folder) &&
            input_holding(overwrite, (identity){.device = status.st_dev, .inode = status.st_ino}))
            tl_fail_usage(ctx, "%s would lie inside %s, which this command reads; choose another folder",
                          to.name, folder);
        if (exists && !nearest)
            nearest = folder;
        if (strlen(folder) <= 1)
            break;
    }

    tl_check(ctx, nearest && access(tl_format(ctx, "%s/", nearest), W_OK | X_OK) == 0, "cannot write %s: %s",
             to.name, strerror(errno));
}

static bool is_earlier(const char *path, tl_output_kind kind)
{
    tl_ctx quiet = {0};
    bool earlier = kind.is_earlier(&quiet, path, kind.payload) && tl_ok(&quiet);
    tl_ctx_close(&quiet);
    return earlier;
}

/* Returns why the path is no earlier output, as the end of a sentence; or NULL if it is one. */
static const char *reason_to_keep(tl_ctx *ctx, target to, const struct stat *status, tl_output_kind kind)
{
    if (S_ISLNK(status->st_mode))
        return "is a link";
    if (!kind.is_earlier)
        return "exists already";
    if (!(status->st_mode & S_IWUSR) || access(to.path, W_OK) != 0)
        return "exists and is read-only";
    bool has_its_type = S_ISREG(status->st_mode) || (to.is_store && S_ISDIR(status->st_mode));
    if (!has_its_type || !is_earlier(to.path, kind))
        return tl_format(ctx, "exists and is not %s of this command's, or has been edited since", kind.what);
    return NULL;
}

/* A device, or a folder that may hold anything, is never replaced. */
static void check_type(tl_ctx *ctx, target to, tl_output_kind kind)
{
    if (tl_path_is_folder(to.path))
        tl_check(ctx, to.is_store && tl_zarr_exists(to.path),
                 "%s is a folder that exists already, and not %s; choose another name", to.name, kind.what);
    else
        tl_check(ctx, tl_path_is_file(to.path) || !tl_path_exists(to.path),
                 "%s is a device or a pipe, and not a file; choose another name", to.name);
}

static void check_output(tl_ctx *ctx, tl_overwrite *overwrite, const char *path, tl_output_kind kind,
                         bool is_store)
{
    tl_path_require_local(ctx, path);
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    target to = {.name = path,
                 .is_store = is_store,
                 .path = tl_format(ctx, "%s/%s", tl_path_resolve(ctx, tl_path_parent(ctx, path)),
                                   tl_path_name(ctx, path))};
    refuse_named_input(ctx, overwrite, to);
    check_folders(ctx, overwrite, to);

    /* An earlier output may lie in a run's folder or among data files, but is no part of them. */
    struct stat status;
    const char *reason = lstat(to.path, &status) == 0 ? reason_to_keep(ctx, to, &status, kind) : NULL;
    if (reason)
        check_type(ctx, to, kind);
    if (reason && tl_ok(ctx)) {
        refuse_part_of_input(ctx, overwrite, to);
        tl_check(ctx, overwrite->asked, "%s %s; choose another name, or give --overwrite to replace it", path,
                 reason);
    }
    tl_scope_close(ctx, scope);
}

void tl_overwrite_check(tl_ctx *ctx, tl_overwrite *overwrite, const char *path, tl_output_kind kind)
{
    check_output(ctx, overwrite, path, kind, !kind.is_earlier);
}

void tl_overwrite_check_store(tl_ctx *ctx, tl_overwrite *overwrite, const char *path, tl_output_kind kind)
{
    check_output(ctx, overwrite, path, kind, true);
}
