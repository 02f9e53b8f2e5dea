#include "catalog/files.h"

#include "base/text.h"
#include "catalog/remote_walk.h"
#include "catalog/unpack.h"
#include "formats/zarr_files.h"
#include "remote/address.h"
#include "remote/ahead.h"

#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

enum { MAX_DEPTH = 16 };

typedef struct {
    tl_file_visitor *visit;
    void *payload;
} walker;

static bool has_extension(tl_ctx *ctx, const char *path, const char *extensions)
{
    return tl_among(tl_lower(ctx, tl_last_part(path)), extensions);
}

bool tl_files_is_passed_over(tl_ctx *ctx, const char *path)
{
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && S_ISDIR(status.st_mode))
        return tl_equal(tl_path_name(ctx, path), "lost+found");
    return (exists && !S_ISREG(status.st_mode)) || has_extension(ctx, path, "tmp part partial crdownload");
}

static bool walk(tl_ctx *ctx, const walker *w, const char *path, int depth);

static bool walk_all(tl_ctx *ctx, const walker *w, tl_paths paths, int depth)
{
    bool goes_on = tl_ok(ctx);
    for (size_t i = 0; goes_on && i < paths.count; i++) {
        tl_scope scope = tl_scope_open(ctx);
        goes_on = tl_files_is_passed_over(ctx, paths.items[i]) || walk(ctx, w, paths.items[i], depth);
        tl_scope_close(ctx, scope);
    }
    return goes_on;
}

static bool walk(tl_ctx *ctx, const walker *w, const char *path, int depth)
{
    if (!tl_path_is_folder(path) || tl_zarr_exists(path))
        return w->visit(ctx, path, w->payload) && tl_ok(ctx);

    tl_check(ctx, depth < MAX_DEPTH, "%s lies over %d folders deep; does a link lead back?", path, MAX_DEPTH);
    tl_check(ctx, access(path, R_OK | X_OK) == 0, "cannot list %s; check its permissions", path);
    return walk_all(ctx, w, tl_path_glob(ctx, path, "*"), depth + 1);
}

static bool is_pattern(const char *path)
{
    if (tl_path_is_address(path))
        return tl_address_fixed_length(path) < strlen(path);
    return !tl_path_exists(path) && strpbrk(path, "*?[");
}

void tl_files_walk(tl_ctx *ctx, const char *path, tl_file_visitor *visit, void *payload)
{
    walker w = {.visit = visit, .payload = payload};
    tl_scope scope = tl_scope_open(ctx);
    if (tl_path_is_address(path)) {
        tl_remote_walker remote = {.visit = visit,
                                   .passes_over = tl_files_is_passed_over,
                                   .payload = payload,
                                   .max_depth = MAX_DEPTH};
        const char *address = tl_address_admit(ctx, path);
        if (tl_ok(ctx))
            tl_remote_walk(ctx, &remote, address);
    } else if (tl_path_exists(path)) {
        walk(ctx, &w, path, 0);
    } else {
        glob_t found = {0};
        glob(path, GLOB_TILDE, NULL, &found);
        tl_check(ctx, found.gl_pathc > 0, "%s %s; check the path", path,
                 is_pattern(path) ? "matches no file" : "does not exist");
        walk_all(ctx, &w, (tl_paths){.items = found.gl_pathv, .count = found.gl_pathc}, 0);
        globfree(&found);
    }
    tl_scope_close(ctx, scope);
}

/* Of a path such as file.nc/surface, returns the file and sets the group. Any other path has the group "". */
static const char *split_group(tl_ctx *ctx, const char *path, const char **group)
{
    *group = "";
    path = tl_address_admit(ctx, path);
    if (tl_path_exists(path))
        return path;
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        const char *file = tl_format(ctx, "%.*s", (int)(slash - path), path);
        bool is_beyond_host = !tl_path_is_address(path) || slash > tl_address_path(path);
        if (is_beyond_host && tl_signature_named_as_data(ctx, file) && tl_object_is_file(ctx, file)) {
            *group = slash;
            return file;
        }
    }
    return path;
}

bool tl_files_exist(tl_ctx *ctx, const char *path)
{
    const char *group;
    path = split_group(ctx, path, &group);
    if (tl_path_is_address(path))
        return tl_object_is_file(ctx, path) || tl_zarr_files_open(ctx, path);
    if (tl_path_exists(path))
        return true;
    glob_t found = {0};
    bool matches = is_pattern(path) && glob(path, GLOB_NOSORT, NULL, &found) == 0;
    globfree(&found);
    return matches;
}

static size_t read_stream(void *stream, char *bytes, size_t size)
{
    return fread(bytes, 1, size, stream);
}

typedef struct {
    tl_ctx *ctx;
    tl_object_range next;
} object_reader;

static size_t read_object(void *reader, char *bytes, size_t size)
{
    object_reader *r = reader;
    r->next.offset += r->next.size;
    r->next.size = size;
    return tl_object_read(r->ctx, r->next, bytes);
}

static tl_file_format format_of_file(tl_ctx *ctx, const char *path)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_file_format format = TL_NO_FORMAT;
    FILE *stream = tl_path_is_address(path) ? NULL : tl_file_open(ctx, path, NULL);
    if (stream)
        format = tl_signature_read(ctx, read_stream, stream);
    else if (tl_ok(ctx))
        format = tl_signature_read(ctx, read_object, &(object_reader){.ctx = ctx, .next.address = path});
    tl_scope_close(ctx, scope);
    return format;
}

tl_file_format tl_files_format(tl_ctx *ctx, const char *path)
{
    if (tl_path_is_folder(path))
        return tl_zarr_exists(path) ? TL_ZARR : TL_NO_FORMAT;

    if (tl_path_is_address(path) && !tl_object_is_file(ctx, path) && tl_zarr_files_open(ctx, path))
        return TL_ZARR;

    tl_file_format format = format_of_file(ctx, path);
    tl_scope scope = tl_scope_labelled(ctx, path);
    if (format == TL_ZIP && tl_zarr_files_open(ctx, path))
        format = TL_ZARR;
    if (format == TL_COMPRESSED && !tl_signature_named_as_data(ctx, path) &&
        !tl_unpack_format(ctx, tl_object_local(ctx, path)))
        format = TL_NO_FORMAT;
    tl_scope_close(ctx, scope);
    return format;
}

const char *tl_files_plain(tl_ctx *ctx, const char *path)
{
    tl_file_format format = tl_object_is_file(ctx, path) ? format_of_file(ctx, path) : TL_NO_FORMAT;
    if (format == TL_NO_FORMAT || format == TL_ZIP)
        return path;
    path = tl_object_local(ctx, path);
    if (format != TL_COMPRESSED)
        return path;
    const char *unpacked = tl_unpack_file(ctx, path);
    return unpacked ? unpacked : path;
}

/* A checkpoint of PyTorch is a ZIP file too, and has a pickle. What is damaged goes by its name. */
static bool zip_holds_data(tl_ctx *ctx, const char *path)
{
    tl_ctx quiet = {0};
    zip_t *zip = tl_unpack_open_zip(&quiet, tl_object_local(ctx, path));
    bool holds = zip ? zip_name_locate(zip, "data.pkl", ZIP_FL_NODIR) < 0 : has_extension(ctx, path, "zip");
    tl_ctx_close(&quiet);
    return holds;
}

bool tl_files_hold_data(tl_ctx *ctx, const char *path)
{
    const char *group;
    path = split_group(ctx, path, &group);
    bool is_folder = tl_path_is_address(path)
                         ? !tl_has_ending(path, "ckpt") && !tl_has_ending(path, "safetensors") &&
                               !tl_object_is_file(ctx, path)
                         : tl_path_is_folder(path);
    if (is_folder || is_pattern(path) || tl_signature_named_as_data(ctx, path))
        return true;
    tl_file_format format = tl_files_format(ctx, path);
    return format == TL_ZIP ? zip_holds_data(ctx, path) : format != TL_NO_FORMAT;
}

static int64_t modified_ms(const struct stat *status)
{
    return status->st_mtim.tv_sec * 1000 + status->st_mtim.tv_nsec / 1000000;
}

/* The input with its present size and time. A Zarr group changes when one of its arrays' folders does. */
static tl_input stamped(tl_ctx *ctx, tl_input input)
{
    /* The version of a remote object is checked as it is fetched. This one is for the fingerprint of a
     * dataset. */
    if (tl_path_is_address(input.path)) {
        tl_version version = tl_version_known(input.path);
        const tl_zarr_files *files = input.is_zarr ? tl_zarr_files_open(ctx, input.path) : NULL;
        input.size = files ? tl_zarr_files_version(files, input.path) : version.size;
        input.modified = files ? 0 : (int64_t)version.tag ^ version.modified;
        return input;
    }

    struct stat status = {0};
    stat(input.path, &status);
    input.size = status.st_size;
    input.modified = modified_ms(&status);

    tl_paths arrays = input.is_zarr ? tl_path_glob(ctx, input.path, "*") : (tl_paths){0};
    for (size_t i = 0; i < arrays.count; i++)
        if (stat(arrays.items[i], &status) == 0)
            input.modified = TL_MAX(input.modified, modified_ms(&status));
    return input;
}

typedef struct {
    void (*add)(tl_ctx *ctx, tl_input input, void *payload);
    void *payload;
    const char *group;
    size_t count;
} collector;

static void collect(tl_ctx *ctx, collector *c, tl_input input)
{
    input.group = c->group;
    c->add(ctx, stamped(ctx, input), c->payload);
    c->count++;
}

static void collect_entries(tl_ctx *ctx, collector *c, const char *path)
{
    tl_scope labelled = tl_scope_labelled(ctx, path);
    zip_t *zip = tl_unpack_open_zip(ctx, tl_object_local(ctx, path));
    for (zip_int64_t i = 0; zip && tl_ok(ctx) && i < zip_get_num_entries(zip, 0); i++) {
        tl_scope scope = tl_scope_open(ctx);
        const char *name = zip_get_name(zip, (zip_uint64_t)i, 0);
        tl_file_format format = name ? tl_unpack_entry_format(ctx, zip, i) : TL_NO_FORMAT;
        if (format == TL_NETCDF || format == TL_GRIB ||
            (format == TL_COMPRESSED && tl_signature_named_as_data(ctx, name)))
            collect(ctx, c,
                    (tl_input){.path = path, .name = tl_format(ctx, "%s (%s)", path, name), .entry = i});
        tl_scope_close(ctx, scope);
    }
    tl_scope_close(ctx, labelled);
}

#define NOT_AS_NAMED                                                                                         \
    "is neither netCDF nor GRIB, whatever its name says; copy it again. tlkit reads " TL_DATA_FORMATS

/* Passes over what is no data, such as notes and indexes. */
static bool collect_file(tl_ctx *ctx, const char *path, void *payload)
{
    tl_file_format format = tl_files_format(ctx, path);
    if (format == TL_ZIP)
        collect_entries(ctx, payload, path);
    else if (format != TL_NO_FORMAT)
        collect(ctx, payload,
                (tl_input){.path = path, .name = path, .entry = -1, .is_zarr = format == TL_ZARR});
    else
        tl_check(ctx, !tl_signature_named_as_data(ctx, path), "%s " NOT_AS_NAMED, path);
    return true;
}

void tl_files_find_inputs(tl_ctx *ctx, const char *path,
                          void (*add)(tl_ctx *ctx, tl_input input, void *payload), void *payload)
{
    collector c = {.add = add, .payload = payload};
    tl_files_walk(ctx, split_group(ctx, path, &c.group), collect_file, &c);
    tl_check(
        ctx, c.count > 0,
        "%s is not a dataset, and has no netCDF, Zarr or GRIB file; check the path, and copy a Zarr folder "
        "with its hidden files. tlkit reads " TL_DATA_FORMATS,
        path);
}

tl_open_input tl_files_open(tl_ctx *ctx, const tl_input *input)
{
    tl_input now = stamped(ctx, *input);
    tl_check(ctx, now.size == input->size && now.modified == input->modified,
             "it has changed since it was first read; start again");
    if (input->is_zarr)
        return (tl_open_input){.path = input->path, .store = tl_zarr_group_open(ctx, input->path)};

    const char *local = tl_object_local(ctx, input->path);
    const char *stored = input->entry >= 0 ? tl_unpack_entry(ctx, local, input->entry) : local;
    tl_open_input file = {.path = tl_files_plain(ctx, stored)};
    if (file.path != local)
        file.temporary = file.path;
    if (stored != local && stored != file.path)
        remove(stored);

    tl_file_format format = format_of_file(ctx, file.path);
    if (format == TL_NETCDF)
        file.store = tl_netcdf_open_group(ctx, file.path, input->group);
    else if (tl_require(ctx, format == TL_GRIB, "it " NOT_AS_NAMED) &&
             tl_require(ctx, !*input->group, "it is GRIB, and has no group %s; check the path", input->group))
        file.stream = tl_file_open(ctx, file.path, NULL);
    return file;
}

void tl_files_ahead(const tl_input *input)
{
    if (tl_path_is_address(input->path) && !input->is_zarr)
        tl_ahead_fetch((tl_object_range){.address = input->path, .size = TL_TO_THE_END});
}
