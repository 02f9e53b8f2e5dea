/* Finding files, telling their formats by their content, and opening them. Declared in scan.h. */
#include "catalog/scan.h"

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <zip.h>

enum { HEAD = 1024, MAX_DEPTH = 16, MAX_INPUTS = 1 << 22, MAX_ENTRIES = 1 << 16 };
static const zip_uint64_t max_unpacked = (zip_uint64_t)64 << 30;

/* GRIB may follow the header of a bulletin. */
static tl_file_format format_of_head(const char *head, size_t size)
{
    if (size >= 8 && (memcmp(head, "\x89HDF\r\n\x1a\n", 8) == 0 ||
                      (memcmp(head, "CDF", 3) == 0 && head[3] > 0 && head[3] <= 5)))
        return TL_NETCDF;
    if (size >= 8 && memcmp(head, "PK\3\4", 4) == 0)
        return TL_ZIP;
    const char *grib = memmem(head, size, "GRIB", 4);
    return grib && grib + 8 <= head + size && (grib[7] == 1 || grib[7] == 2) ? TL_GRIB : TL_NO_FORMAT;
}

static tl_file_format format_of(tl_ctx *ctx, const char *path)
{
    if (tl_is_folder(path))
        return tl_is_zarr(path) ? TL_ZARR : TL_NO_FORMAT;
    tl_scope scope = tl_scope_open(ctx);
    FILE *stream = tl_file_open(ctx, path, NULL);
    char head[HEAD];
    tl_file_format format = stream ? format_of_head(head, fread(head, 1, sizeof head, stream)) : TL_NO_FORMAT;
    tl_scope_close(ctx, scope);
    return format;
}

static bool is_named_as_data(const char *path)
{
    return tl_among(tl_last_part(path), "nc nc4 netcdf grib grib1 grib2 grb grb1 grb2");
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
    return tl_require(ctx, zip && zip_get_num_entries(zip, 0) <= MAX_ENTRIES,
                      "%s is a ZIP file that is truncated, damaged or has over %d entries", path, MAX_ENTRIES)
               ? zip
               : NULL;
}

static bool is_pattern(const char *path)
{
    return !tl_path_exists(path) && strpbrk(path, "*?[");
}

bool tl_is_archive(tl_ctx *ctx, const char *path)
{
    if (tl_is_folder(path) || is_pattern(path) || is_named_as_data(path))
        return true;
    tl_scope scope = tl_scope_open(ctx);
    tl_file_format format = format_of(ctx, path);
    bool found = format == TL_NETCDF || format == TL_GRIB;
    zip_t *zip = format == TL_ZIP ? tl_own(ctx, zip_open(path, ZIP_RDONLY, NULL), close_zip) : NULL;
    for (zip_int64_t i = 0; zip && i < zip_get_num_entries(zip, 0); i++) {
        const char *name = zip_get_name(zip, (zip_uint64_t)i, 0);
        found |= name && is_named_as_data(name);
    }
    tl_scope_close(ctx, scope);
    return found;
}

static int64_t modified_ms(const struct stat *status)
{
    return status->st_mtim.tv_sec * 1000 + status->st_mtim.tv_nsec / 1000000;
}

/* A Zarr group changes when one of its arrays' folders does. */
static tl_input stamped(tl_ctx *ctx, tl_input input)
{
    struct stat status = {0};
    stat(input.path, &status);
    input.size = status.st_size;
    input.modified = modified_ms(&status);
    tl_paths arrays = input.format == TL_ZARR ? tl_glob(ctx, input.path, "*") : (tl_paths){0};
    for (size_t i = 0; i < arrays.count; i++)
        if (stat(arrays.items[i], &status) == 0)
            input.modified = TL_MAX(input.modified, modified_ms(&status));
    return input;
}

static void add_input(tl_ctx *ctx, tl_catalog *catalog, const char *path, tl_file_format format,
                      int64_t entry, const char *entry_name)
{
    if (!tl_require(ctx, catalog->n_inputs < MAX_INPUTS, "there are over %d files", MAX_INPUTS))
        return;
    path = tl_format(&catalog->own, "%s", path);
    const char *name = entry_name ? tl_format(&catalog->own, "%s (%s)", path, entry_name) : path;
    catalog->inputs =
        tl_grow(catalog->inputs, &catalog->capacities[0], catalog->n_inputs + 1, sizeof(tl_input));
    catalog->inputs[catalog->n_inputs++] = stamped(ctx, (tl_input){path, name, entry, .format = format});
}

static void add_entries(tl_ctx *ctx, tl_catalog *catalog, const char *path)
{
    zip_t *zip = open_zip(ctx, path);
    for (zip_int64_t i = 0; zip && tl_ok(ctx) && i < zip_get_num_entries(zip, 0); i++) {
        tl_scope scope = tl_scope_open(ctx);
        zip_file_t *entry = tl_own(ctx, zip_fopen_index(zip, (zip_uint64_t)i, 0), close_entry);
        const char *name = zip_get_name(zip, (zip_uint64_t)i, 0);
        char head[HEAD];
        zip_int64_t size = entry && name ? zip_fread(entry, head, sizeof head) : -1;
        tl_file_format format = format_of_head(head, (size_t)TL_MAX(size, 0));
        tl_check(ctx, size >= 0, "cannot read entry %lld of %s; unzip it, or copy it again", (long long)i + 1,
                 path);
        if (format == TL_NETCDF || format == TL_GRIB)
            add_input(ctx, catalog, path, format, i, name);
        tl_scope_close(ctx, scope);
    }
}

/* Passes over what is no data, such as notes and indexes. */
static void add_path(tl_ctx *ctx, tl_catalog *catalog, const char *path, int depth)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_file_format format = format_of(ctx, path);
    if (format == TL_ZIP) {
        add_entries(ctx, catalog, path);
    } else if (format != TL_NO_FORMAT) {
        add_input(ctx, catalog, path, format, -1, NULL);
    } else if (!tl_is_folder(path)) {
        tl_check(ctx, !is_named_as_data(path),
                 "%s is neither netCDF nor GRIB, whatever its name says; copy it again", path);
    } else if (tl_require(ctx, depth < MAX_DEPTH, "%s lies over %d folders deep; does a link lead back?",
                          path, MAX_DEPTH)) {
        tl_paths entries = tl_glob(ctx, path, "*");
        for (size_t i = 0; tl_ok(ctx) && i < entries.count; i++)
            add_path(ctx, catalog, entries.items[i], depth + 1);
    }
    tl_scope_close(ctx, scope);
}

void tl_add_inputs(tl_ctx *ctx, tl_catalog *catalog, const char *path)
{
    size_t before = catalog->n_inputs;
    if (is_pattern(path)) {
        glob_t found = {0};
        glob(path, 0, NULL, &found);
        for (size_t i = 0; tl_ok(ctx) && i < found.gl_pathc; i++)
            add_path(ctx, catalog, found.gl_pathv[i], 0);
        globfree(&found);
    } else if (tl_require(ctx, tl_path_exists(path), "%s does not exist; check the path", path)) {
        add_path(ctx, catalog, path, 0);
    }
    tl_check(
        ctx, catalog->n_inputs > before,
        "%s is not a dataset, and has no netCDF, Zarr or GRIB file; check the path, and copy a Zarr folder "
        "with its hidden files",
        path);
}

static void remove_file(void *path)
{
    remove(path);
}

static const char *unpack(tl_ctx *ctx, const tl_input *input)
{
    enum { BLOCK = 1 << 20 };
    const char *folder = getenv("TMPDIR");
    char *path = tl_format(ctx, "%s/tlkit-%s", folder && *folder ? folder : "/tmp", tl_random_id(ctx));
    tl_own(ctx, path, remove_file);
    tl_scope scope = tl_scope_open(ctx);
    zip_t *zip = open_zip(ctx, input->path);
    zip_stat_t status = {0};
    zip_file_t *entry = zip && zip_stat_index(zip, (zip_uint64_t)input->entry, 0, &status) == 0
                            ? tl_own(ctx, zip_fopen_index(zip, (zip_uint64_t)input->entry, 0), close_entry)
                            : NULL;
    tl_check(ctx, entry && status.size <= max_unpacked, "it is damaged, or unpacks to over 64 GiB; unzip it");
    FILE *out = entry && tl_ok(ctx) ? fopen(path, "wbxe") : NULL;
    char *block = TL_NEW(ctx, char, BLOCK);
    bool written = out;
    zip_int64_t size = 0;
    for (zip_uint64_t done = 0; written && done <= status.size && (size = zip_fread(entry, block, BLOCK)) > 0;
         done += (zip_uint64_t)size)
        written = fwrite(block, 1, (size_t)size, out) == (size_t)size;
    written = out && fclose(out) == 0 && written;
    tl_check(ctx, written, "cannot unpack it to %s: %s; unzip it, or set TMPDIR", path, strerror(errno));
    tl_check(ctx, size == 0, "it is damaged; copy it again");
    tl_scope_close(ctx, scope);
    return path;
}

tl_open_input tl_input_open(tl_ctx *ctx, const tl_input *input)
{
    tl_input now = stamped(ctx, *input);
    tl_check(ctx, now.size == input->size && now.modified == input->modified,
             "it has changed since it was first read; start again");
    tl_open_input file = {.temporary = input->entry >= 0 ? unpack(ctx, input) : NULL};
    file.path = file.temporary ? file.temporary : input->path;
    if (input->format == TL_GRIB)
        file.stream = tl_file_open(ctx, file.path, NULL);
    else
        file.store = (input->format == TL_ZARR ? tl_zarr_group_open : tl_netcdf_open)(ctx, file.path);
    return file;
}
