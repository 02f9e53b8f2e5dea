#include "formats/zarr_files.h"

#include "base/file.h"
#include "base/text.h"
#include "remote/address.h"
#include "remote/ahead.h"
#include "remote/prefix.h"

#include <pthread.h>
#include <stdlib.h>

enum { MAX_JSON_BYTES = 64 << 20 };

struct tl_zarr_files {
    const char *path;
    const tl_zipped *zipped; /* NULL for objects under a prefix */
    bool is_format_3;        /* of those */
    tl_version version;      /* of the remote archive, or of the object that marks the group */
};

static bool is_prefix(const tl_zarr_files *files)
{
    return files && !files->zipped;
}

bool tl_zarr_files_are_remote(const tl_zarr_files *files)
{
    return files && tl_path_is_address(files->path);
}

/* Some servers give one page for every address that they do not have. */
static tl_version probe_metadata(tl_ctx *ctx, const char *folder, const char *name)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_version version = tl_object_probe(ctx, tl_object_whole(tl_format(ctx, "%s/%s", folder, name))).version;
    tl_scope_close(ctx, scope);
    return version.is_page ? (tl_version){.presence = TL_FORBIDDEN} : version;
}

const tl_zarr_files *tl_zarr_files_open(tl_ctx *ctx, const char *path)
{
    path = tl_address_admit(ctx, path);
    tl_zarr_files files = {.path = tl_format(ctx, "%s", path)};
    bool is_remote = tl_path_is_address(path);
    if (tl_object_is_file(ctx, path)) {
        files.zipped = tl_zipped_open(ctx, path);
        files.version = is_remote ? tl_object_version(ctx, path) : (tl_version){0};
        return files.zipped ? tl_duplicate(ctx, &files, 1, sizeof files) : NULL;
    }
    if (!is_remote || tl_address_fixed_length(path) < strlen(path))
        return NULL;

    static const char *const marks[] = {".zgroup", "zarr.json", ".zattrs"};
    for (size_t m = 0; m < TL_COUNT(marks); m++) {
        files.version = probe_metadata(ctx, path, marks[m]);
        files.is_format_3 = tl_equal(marks[m], "zarr.json");
        if (files.version.presence == TL_PRESENT)
            return tl_duplicate(ctx, &files, 1, sizeof files);
    }
    return NULL;
}

static const char *metadata_of(tl_ctx *ctx, const tl_zarr_files *files, const char *array)
{
    return tl_format(ctx, "%s/%s", array, files->is_format_3 ? "zarr.json" : ".zarray");
}

int64_t tl_zarr_files_version(const tl_zarr_files *files, const char *path)
{
    tl_ctx own = {0};
    tl_version version = files->version;
    if (is_prefix(files) && !tl_equal(path, files->path))
        version = tl_version_known(metadata_of(&own, files, path));
    tl_ctx_close(&own);
    return (int64_t)(version.tag ^ (uint64_t)version.modified ^ (uint64_t)version.size << 32);
}

/* Metadata */

static void refuse_changed(tl_ctx *ctx, const char *path)
{
    tl_fail(ctx, TL_CANNOT_FETCH "%s: it has changed since its store was opened; start again", path);
}

/* An object that is first read after it was replaced would not fit what was read before. */
static void check_age(tl_ctx *ctx, const tl_zarr_files *files, const char *path, tl_version version)
{
    bool has_real_times = tl_version_is_distinct(&files->version) || !version.is_fresh;
    if (has_real_times && version.modified > files->version.seen)
        refuse_changed(ctx, path);
}

static tl_extent fetch_object(tl_ctx *ctx, const tl_zarr_files *files, const char *path)
{
    tl_fetched found = tl_object_fetch(ctx, tl_object_whole(path));
    check_age(ctx, files, path, found.version);
    return (tl_extent){
        .stream = tl_ok(ctx) ? found.stream : NULL, .offset = found.offset, .size = found.size};
}

json_t *tl_zarr_files_read_json(tl_ctx *ctx, const tl_zarr_files *files, const char *path)
{
    if (!files)
        return tl_json_read(ctx, path);

    tl_scope scope = tl_scope_open(ctx);
    tl_extent file = files->zipped
                         ? tl_extent_fetch(ctx, tl_zipped_find(ctx, files->zipped, path, MAX_JSON_BYTES))
                         : fetch_object(ctx, files, path);
    json_t *json = NULL;
    tl_check(ctx, file.stream, "%s does not exist", path);
    if (tl_require(ctx, file.size <= MAX_JSON_BYTES, "%s is over the limit of %d bytes", path,
                   MAX_JSON_BYTES)) {
        char *text = TL_NEW(ctx, char, file.size + 1);
        tl_check(ctx, tl_file_read_at(file.stream, file.offset, text, file.size), "cannot read %s", path);
        json = json_incref(tl_json_parse(ctx, text, file.size, path));
    }
    tl_scope_close(ctx, scope);
    return tl_json_own(ctx, json);
}

/* The keys of the result are "array/.zarray" and its like in format 2, and "array" in format 3. NULL if the
 * store has no consolidated metadata. Only its keys are used, since its values may be out of date. */
static json_t *read_consolidated(tl_ctx *ctx, const tl_zarr_files *files)
{
    const char *name = files->is_format_3 ? "zarr.json" : ".zmetadata";
    if (probe_metadata(ctx, files->path, name).presence != TL_PRESENT)
        return NULL;
    return tl_json_at(tl_zarr_files_read_json(ctx, files, tl_format(ctx, "%s/%s", files->path, name)),
                      files->is_format_3 ? "consolidated_metadata.metadata" : "metadata");
}

bool tl_zarr_files_describe(tl_ctx *ctx, const tl_zarr_files *files, const char *folder, const char *name)
{
    const char *path = tl_format(ctx, "%s/%s", folder, name);
    if (!is_prefix(files))
        return files ? tl_zipped_has(files->zipped, path) : tl_path_exists(path);
    if (tl_equal(name, "zarr.json") != files->is_format_3)
        return false;
    tl_presence presence = probe_metadata(ctx, folder, name).presence;
    if (presence != TL_FORBIDDEN)
        return presence == TL_PRESENT;

    /* A bucket that may not be listed forbids what is absent. Only the store's own list can tell that apart.
     */
    tl_scope scope = tl_scope_open(ctx);
    const json_t *listed = read_consolidated(ctx, files);
    const char *key = (files->is_format_3 ? folder : path) + strlen(files->path);
    bool is_absent = listed && !json_object_get(listed, key + (*key == '/'));
    bool is_there = !is_absent && tl_object_fetch(ctx, tl_object_whole(path)).stream;
    tl_scope_close(ctx, scope);
    return is_there;
}

void tl_zarr_files_describe_ahead(tl_ctx *ctx, const tl_zarr_files *files, const char *array)
{
    if (is_prefix(files))
        tl_ahead_fetch(tl_object_whole(metadata_of(ctx, files, array)));
}

/* The top of the store */

/* Adds the first part of a path within the store. */
static void add_name(json_t *names, const char *path)
{
    if (*path && *path != '.')
        json_object_setn_nocheck(names, path, strcspn(path, "/"), json_true());
}

static void add_names(json_t *names, const json_t *paths)
{
    const char *path;
    json_t *value;
    json_object_foreach ((json_t *)paths, path, value)
        add_name(names, path);
}

static json_t *find_names(tl_ctx *ctx, const tl_zarr_files *files)
{
    json_t *names = tl_json_own(ctx, json_object());
    const json_t *consolidated = read_consolidated(ctx, files);
    add_names(names, consolidated);

    /* S3's listing also has the arrays that were added without consolidating. */
    if (tl_ok(ctx) && (!consolidated || tl_after(files->path, "s3:"))) {
        tl_listing listing = tl_prefix_list(ctx, files->path);
        if (consolidated && listing.is_forbidden)
            tl_recover(ctx);
        for (size_t i = 0; i < listing.count; i++)
            if (listing.items[i].is_folder)
                add_name(names, listing.items[i].name);
    }
    tl_check(
        ctx, json_object_size(names) > 0,
        "its arrays cannot be listed; give it as an address in S3, or run zarr.consolidate_metadata on it");
    return names;
}

/* A store is opened again and again, and has to list the same arrays each time. */
static const json_t *names_under_prefix(tl_ctx *ctx, const tl_zarr_files *files)
{
    static json_t *known;
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    if (!known)
        known = json_object();
    if (!json_object_get(known, files->path)) {
        json_t *names = find_names(ctx, files);
        if (tl_ok(ctx))
            json_object_set_nocheck(known, files->path, names);
    }
    const json_t *names = json_object_get(known, files->path);
    pthread_mutex_unlock(&mutex);
    return names;
}

static int by_text(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

tl_paths tl_zarr_files_list(tl_ctx *ctx, const tl_zarr_files *files, const char *path)
{
    if (!files)
        return tl_path_glob(ctx, path, "*");

    json_t *names = tl_json_own(ctx, json_object()), *value;
    add_names(names, files->zipped ? tl_zipped_entries(files->zipped) : names_under_prefix(ctx, files));
    tl_paths paths = {.items = TL_NEW(ctx, char *, json_object_size(names))};
    const char *name;
    json_object_foreach (names, name, value)
        paths.items[paths.count++] = tl_format(ctx, "%s/%s", path, name);
    qsort(paths.items, paths.count, sizeof *paths.items, by_text);

    for (size_t i = 0; is_prefix(files) && i < paths.count; i++) {
        tl_zarr_files_describe_ahead(ctx, files, paths.items[i]);
        if (!files->is_format_3)
            tl_ahead_fetch(tl_object_whole(tl_format(ctx, "%s/.zattrs", paths.items[i])));
    }
    return paths;
}

/* Chunks */

bool tl_zarr_files_has(tl_ctx *ctx, tl_chunk_file file)
{
    if (!is_prefix(file.files))
        return file.files ? tl_zipped_has(file.files->zipped, file.path) : tl_path_exists(file.path);
    tl_prefix_expect(ctx, file.array, file.path);
    return tl_object_version(ctx, file.path).presence == TL_PRESENT;
}

bool tl_zarr_files_is_slow_to_find(tl_ctx *ctx, tl_chunk_file file)
{
    if (!file.files || is_prefix(file.files))
        return file.files != NULL;
    const tl_zipped *zipped = file.files->zipped;
    return tl_zarr_files_are_remote(file.files) ? tl_zipped_has(zipped, file.path)
                                                : tl_zipped_is_compressed(ctx, zipped, file.path);
}

/* A chunk is also absent from an array that is being removed or written anew. */
static void confirm_array(tl_ctx *ctx, tl_chunk_file file)
{
    const char *metadata = metadata_of(ctx, file.files, file.array);
    check_age(ctx, file.files, metadata, tl_object_confirm(ctx, metadata));
}

tl_extent tl_zarr_files_find(tl_ctx *ctx, tl_chunk_file file)
{
    tl_extent found = {0};
    if (!tl_zarr_files_has(ctx, file)) {
        if (is_prefix(file.files))
            confirm_array(ctx, file);
    } else if (is_prefix(file.files)) {
        tl_version version = tl_object_version(ctx, file.path);
        check_age(ctx, file.files, file.path, version);
        found = (tl_extent){.address = file.path, .size = (size_t)version.size};
    } else if (file.files) {
        found = tl_zipped_find(ctx, file.files->zipped, file.path, file.limit);
    } else {
        found.stream = tl_file_open(ctx, file.path, &found.size);
    }
    return found;
}

tl_extent tl_zarr_files_fetch(tl_ctx *ctx, tl_chunk_file file)
{
    if (!is_prefix(file.files))
        return tl_extent_fetch(ctx, tl_zarr_files_find(ctx, file));

    tl_prefix_expect(ctx, file.array, file.path);
    tl_extent found = fetch_object(ctx, file.files, file.path);
    if (!found.stream)
        confirm_array(ctx, file);
    return found;
}

void tl_zarr_files_ahead(tl_ctx *ctx, tl_chunk_file file)
{
    if (is_prefix(file.files)) {
        tl_prefix_expect(ctx, file.array, file.path);
        tl_ahead_fetch(tl_object_whole(file.path));
    } else if (tl_zarr_files_are_remote(file.files)) {
        tl_zipped_ahead(ctx, file.files->zipped, file.path);
    }
}

void tl_zarr_files_ask_ahead(tl_chunk_file file)
{
    if (is_prefix(file.files) && tl_version_known(file.path).presence == TL_UNASKED)
        tl_ahead_fetch((tl_object_range){.address = file.path, .size = TL_OBJECT_HEAD});
}
