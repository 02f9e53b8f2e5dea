#include "catalog/files.h"

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "formats/zipped.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

enum { HEAD_BYTES = 1024, MAX_DEPTH = 16, MAX_ENTRIES = 1 << 16 };
static const zip_uint64_t max_unpacked = (zip_uint64_t)64 << 30;

typedef struct {
    tl_file_visitor *visit;
    void *payload;
} walker;

static bool has_extension(tl_ctx *ctx, const char *path, const char *extensions)
{
    return tl_among(tl_lower(ctx, tl_last_part(path)), extensions);
}

/* Of what a folder or a pattern holds. A link that leads nowhere is kept, so that its reader reports it. */
static bool is_passed_over(tl_ctx *ctx, const char *path)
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
        goes_on = is_passed_over(ctx, paths.items[i]) || walk(ctx, w, paths.items[i], depth);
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
    return !tl_path_exists(path) && strpbrk(path, "*?[");
}

void tl_files_walk(tl_ctx *ctx, const char *path, tl_file_visitor *visit, void *payload)
{
    walker w = {.visit = visit, .payload = payload};
    tl_scope scope = tl_scope_open(ctx);
    if (tl_path_exists(path)) {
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

static tl_file_format format_of_head(const char *head, size_t size)
{
    if (size < 8)
        return TL_NO_FORMAT;

    bool classic = memcmp(head, "CDF", 3) == 0 && head[3] > 0 && head[3] <= 5;
    if (classic || memcmp(head, "\x89HDF\r\n\x1a\n", 8) == 0)
        return TL_NETCDF;
    if (memcmp(head, "PK\3\4", 4) == 0)
        return TL_ZIP;

    /* GRIB may follow the header of a WMO bulletin. Its eighth byte is the edition. */
    const char *grib = memmem(head, size, "GRIB", 4);
    return grib && grib + 8 <= head + size && (grib[7] == 1 || grib[7] == 2) ? TL_GRIB : TL_NO_FORMAT;
}

static tl_file_format format_of(tl_ctx *ctx, const char *path)
{
    if (tl_path_is_folder(path))
        return tl_zarr_exists(path) ? TL_ZARR : TL_NO_FORMAT;

    tl_scope scope = tl_scope_open(ctx);
    FILE *stream = tl_file_open(ctx, path, NULL);
    char head[HEAD_BYTES];
    size_t size = stream ? fread(head, 1, sizeof head, stream) : 0;
    tl_file_format format = format_of_head(head, size);
    if (format == TL_ZIP && tl_zipped_open(ctx, path))
        format = TL_ZARR;
    tl_scope_close(ctx, scope);
    return format;
}

static bool is_named_as_data(tl_ctx *ctx, const char *path)
{
    return has_extension(ctx, path, "nc nc4 netcdf grib grib1 grib2 grb grb1 grb2");
}

static void close_zip(void *zip)
{
    zip_discard(zip);
}

static void close_entry(void *entry)
{
    zip_fclose(entry);
}

static zip_t *open_zip(tl_ctx *ctx, const char *path)
{
    zip_t *zip = tl_ok(ctx) ? tl_own(ctx, zip_open(path, ZIP_RDONLY, NULL), close_zip) : NULL;
    tl_check(ctx, zip && zip_get_num_entries(zip, 0) <= MAX_ENTRIES,
             "%s is a ZIP file that is truncated, damaged or has over %d entries", path, MAX_ENTRIES);
    return tl_ok(ctx) ? zip : NULL;
}

/* A checkpoint of PyTorch is a ZIP file too, so the names of the entries decide. */
static bool zip_holds_data(tl_ctx *ctx, const char *path)
{
    tl_scope scope = tl_scope_open(ctx);
    zip_t *zip = tl_own(ctx, zip_open(path, ZIP_RDONLY, NULL), close_zip);
    bool found = false;
    for (zip_int64_t i = 0; zip && !found && i < zip_get_num_entries(zip, 0); i++) {
        const char *name = zip_get_name(zip, (zip_uint64_t)i, 0);
        found = name && is_named_as_data(ctx, name);
    }
    tl_scope_close(ctx, scope);
    return found;
}

bool tl_files_hold_data(tl_ctx *ctx, const char *path)
{
    if (tl_path_is_folder(path) || is_pattern(path) || is_named_as_data(ctx, path))
        return true;
    tl_file_format format = format_of(ctx, path);
    return format == TL_ZIP ? zip_holds_data(ctx, path) : format != TL_NO_FORMAT;
}

static int64_t modified_ms(const struct stat *status)
{
    return status->st_mtim.tv_sec * 1000 + status->st_mtim.tv_nsec / 1000000;
}

/* The input with its present size and time. A Zarr group changes when one of its arrays' folders does. */
static tl_input stamped(tl_ctx *ctx, tl_input input)
{
    struct stat status = {0};
    stat(input.path, &status);
    input.size = status.st_size;
    input.modified = modified_ms(&status);

    tl_paths arrays = input.format == TL_ZARR ? tl_path_glob(ctx, input.path, "*") : (tl_paths){0};
    for (size_t i = 0; i < arrays.count; i++)
        if (stat(arrays.items[i], &status) == 0)
            input.modified = TL_MAX(input.modified, modified_ms(&status));
    return input;
}

typedef struct {
    void (*add)(tl_ctx *ctx, tl_input input, void *payload);
    void *payload;
    size_t count;
} collector;

static void collect(tl_ctx *ctx, collector *c, tl_input input)
{
    c->add(ctx, stamped(ctx, input), c->payload);
    c->count++;
}

static void collect_entries(tl_ctx *ctx, collector *c, const char *path)
{
    zip_t *zip = open_zip(ctx, path);
    for (zip_int64_t i = 0; zip && tl_ok(ctx) && i < zip_get_num_entries(zip, 0); i++) {
        tl_scope scope = tl_scope_open(ctx);
        zip_file_t *entry = tl_own(ctx, zip_fopen_index(zip, (zip_uint64_t)i, 0), close_entry);
        const char *name = zip_get_name(zip, (zip_uint64_t)i, 0);
        char head[HEAD_BYTES];
        zip_int64_t size = entry && name ? zip_fread(entry, head, sizeof head) : -1;
        tl_check(ctx, size >= 0, "cannot read entry %lld of %s; unzip it, or copy it again", (long long)i + 1,
                 path);

        tl_file_format format = format_of_head(head, (size_t)TL_MAX(size, 0));
        if (format == TL_NETCDF || format == TL_GRIB) {
            const char *label = tl_format(ctx, "%s (%s)", path, name);
            collect(ctx, c, (tl_input){.path = path, .name = label, .entry = i, .format = format});
        }
        tl_scope_close(ctx, scope);
    }
}

/* Passes over what is no data, such as notes and indexes. */
static bool collect_file(tl_ctx *ctx, const char *path, void *payload)
{
    tl_file_format format = format_of(ctx, path);
    if (format == TL_ZIP)
        collect_entries(ctx, payload, path);
    else if (format != TL_NO_FORMAT)
        collect(ctx, payload, (tl_input){.path = path, .name = path, .entry = -1, .format = format});
    else
        tl_check(ctx, !is_named_as_data(ctx, path),
                 "%s is neither netCDF nor GRIB, whatever its name says; copy it again", path);
    return true;
}

void tl_files_find_inputs(tl_ctx *ctx, const char *path,
                          void (*add)(tl_ctx *ctx, tl_input input, void *payload), void *payload)
{
    collector c = {.add = add, .payload = payload};
    tl_files_walk(ctx, path, collect_file, &c);
    tl_check(
        ctx, c.count > 0,
        "%s is not a dataset, and has no netCDF, Zarr or GRIB file; check the path, and copy a Zarr folder "
        "with its hidden files",
        path);
}

static void remove_file(void *path)
{
    remove(path);
}

/* An entry that unpacks to more than its stated `size` is damaged. */
static void copy_entry(tl_ctx *ctx, zip_file_t *entry, zip_uint64_t size, const char *path)
{
    enum { BLOCK = 1 << 20 };
    char *block = TL_NEW(ctx, char, BLOCK);
    FILE *out = fopen(path, "wbxe");
    bool written = out;
    zip_int64_t length = 0;
    for (zip_uint64_t done = 0; written && done <= size; done += (zip_uint64_t)length) {
        length = zip_fread(entry, block, BLOCK);
        if (length <= 0)
            break;
        written = fwrite(block, 1, (size_t)length, out) == (size_t)length;
    }
    if (out && fclose(out) != 0)
        written = false;

    tl_check(ctx, written, "cannot unpack it to %s: %s; unzip it, or set TMPDIR", path, strerror(errno));
    tl_check(ctx, length == 0, "it is damaged; copy it again");
}

/* Returns the path of a temporary file. */
static const char *unpack(tl_ctx *ctx, const tl_input *input)
{
    const char *folder = tl_environment("TMPDIR");
    char *path = tl_format(ctx, "%s/tlkit-%s", folder ? folder : "/tmp", tl_random_id(ctx));
    tl_own(ctx, path, remove_file);

    tl_scope scope = tl_scope_open(ctx);
    zip_t *zip = open_zip(ctx, input->path);
    zip_stat_t status = {0};
    zip_file_t *entry = NULL;
    if (zip && zip_stat_index(zip, (zip_uint64_t)input->entry, 0, &status) == 0)
        entry = tl_own(ctx, zip_fopen_index(zip, (zip_uint64_t)input->entry, 0), close_entry);
    if (tl_require(ctx, entry && status.size <= max_unpacked,
                   "it is damaged, or unpacks to over 64 GiB; unzip it"))
        copy_entry(ctx, entry, status.size, path);
    tl_scope_close(ctx, scope);
    return path;
}

tl_open_input tl_files_open(tl_ctx *ctx, const tl_input *input)
{
    tl_input now = stamped(ctx, *input);
    tl_check(ctx, now.size == input->size && now.modified == input->modified,
             "it has changed since it was first read; start again");

    tl_open_input file = {.path = input->path};
    if (input->entry >= 0)
        file.path = file.temporary = unpack(ctx, input);

    if (input->format == TL_GRIB)
        file.stream = tl_file_open(ctx, file.path, NULL);
    else if (input->format == TL_ZARR)
        file.store = tl_zarr_group_open(ctx, file.path);
    else
        file.store = tl_netcdf_open(ctx, file.path);
    return file;
}
