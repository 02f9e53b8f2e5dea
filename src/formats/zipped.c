/* libzip reads the archive's directory. It serves one thread and cannot say where an entry lies, so it is
 * asked for an entry's first byte, and the place that it reads is noted. The entry is then read without
 * libzip. */
#include "formats/zipped.h"

#include "base/file.h"
#include "base/text.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zip.h>
#include <zlib.h>

enum { MAX_JSON_BYTES = 64 << 20, BLOCK = 1 << 18 };

/* What libzip reads from, and its own state. They change only under the mutex. */
typedef struct {
    pthread_mutex_t mutex;
    zip_t *zip;
    const tl_opened *file;
    size_t position, last_read; /* where the next read starts, and where the last one did */
    zip_error_t error;
} cursor;

struct tl_zipped {
    const char *path;
    cursor *cursor;
    json_t *entries; /* from each file's path within the store to its index in the archive */
};

static zip_int64_t serve(void *payload, void *data, zip_uint64_t size, zip_source_cmd_t command)
{
    cursor *c = payload;
    switch (command) {
    case ZIP_SOURCE_READ: {
        ssize_t count = pread(fileno(c->file->stream), data, size, (off_t)c->position);
        c->last_read = c->position;
        c->position += (size_t)TL_MAX(count, 0);
        return count;
    }
    case ZIP_SOURCE_SEEK: {
        zip_int64_t to = zip_source_seek_compute_offset(c->position, c->file->size, data, size, &c->error);
        c->position = (size_t)TL_MAX(to, 0);
        return TL_MIN(to, 0);
    }
    case ZIP_SOURCE_TELL:
        return (zip_int64_t)c->position;
    case ZIP_SOURCE_STAT:
        *(zip_stat_t *)data = (zip_stat_t){.valid = ZIP_STAT_SIZE, .size = c->file->size};
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&c->error, data, size);
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    default:
        return 0;
    }
}

static void close_zip(void *zip)
{
    zip_discard(zip);
}

static cursor *open_cursor(tl_ctx *ctx, const char *path)
{
    cursor *c = TL_NEW(ctx, cursor, 1);
    *c = (cursor){.mutex = PTHREAD_MUTEX_INITIALIZER, .file = tl_opened_new(ctx, path)};
    char magic[4];
    if (!tl_ok(ctx) || !tl_file_read_at(c->file->stream, 0, magic, sizeof magic) ||
        memcmp(magic, "PK\3\4", sizeof magic) != 0)
        return c;

    zip_source_t *source = zip_source_function_create(serve, c, NULL);
    if (source)
        c->zip = tl_own(ctx, zip_open_from_source(source, ZIP_RDONLY, NULL), close_zip);
    if (!c->zip)
        zip_source_free(source);
    return c;
}

/* The folder of the outermost group, as the start of an entry's name; NULL if there is no group. */
static const char *top_folder(tl_ctx *ctx, zip_t *zip)
{
    const char *top = NULL;
    for (zip_int64_t i = 0; i < zip_get_num_entries(zip, 0); i++) {
        const char *name = zip_get_name(zip, (zip_uint64_t)i, ZIP_FL_ENC_RAW);
        const char *slash = name ? strrchr(name, '/') : NULL, *base = slash ? slash + 1 : name;
        if (name && tl_among(base, ".zgroup zarr.json") && (!top || (size_t)(base - name) < strlen(top)))
            top = tl_format(ctx, "%.*s", (int)(base - name), name);
    }
    return top;
}

const tl_zipped *tl_zipped_open(tl_ctx *ctx, const char *path)
{
    if (!tl_ok(ctx) || !tl_path_is_file(path))
        return NULL;
    tl_scope scope = tl_scope_open(ctx);
    cursor *c = open_cursor(ctx, path);
    const char *top = c->zip ? top_folder(ctx, c->zip) : NULL;
    if (!top) {
        tl_scope_close(ctx, scope);
        return NULL;
    }

    /* Zarr writes a file again by adding another entry of that name, so the last one counts. */
    tl_zipped *zipped = TL_NEW(ctx, tl_zipped, 1);
    *zipped = (tl_zipped){
        .path = tl_format(ctx, "%s", path), .cursor = c, .entries = tl_json_own(ctx, json_object())};
    for (zip_int64_t i = 0; i < zip_get_num_entries(c->zip, 0); i++) {
        const char *name = zip_get_name(c->zip, (zip_uint64_t)i, ZIP_FL_ENC_RAW);
        if (name && tl_after(name, top))
            json_object_set_new_nocheck(zipped->entries, name + strlen(top), json_integer(i));
    }
    tl_scope_merge(ctx, scope);
    return zipped;
}

/* NULL if the archive has no such file. */
static const json_t *entry_at(const tl_zipped *zipped, const char *path)
{
    const char *within = tl_after(path, zipped->path);
    return within && *within == '/' ? json_object_get(zipped->entries, within + 1) : NULL;
}

bool tl_zipped_has(const tl_zipped *zipped, const char *path)
{
    return zipped ? entry_at(zipped, path) != NULL : tl_path_exists(path);
}

static int by_text(const void *one, const void *other)
{
    return strcmp(*(char *const *)one, *(char *const *)other);
}

tl_paths tl_zipped_list(tl_ctx *ctx, const tl_zipped *zipped, const char *path)
{
    if (!zipped)
        return tl_path_glob(ctx, path, "*");

    json_t *names = tl_json_own(ctx, json_object()), *value;
    const char *name;
    json_object_foreach (zipped->entries, name, value)
        if (*name && *name != '.')
            json_object_setn_nocheck(names, name, strcspn(name, "/"), json_true());

    tl_paths paths = {.items = TL_NEW(ctx, char *, json_object_size(names))};
    json_object_foreach (names, name, value)
        paths.items[paths.count++] = tl_format(ctx, "%s/%s", path, name);
    qsort(paths.items, paths.count, sizeof *paths.items, by_text);
    return paths;
}

typedef struct {
    zip_stat_t status;
    size_t offset; /* of the entry's bytes as they are stored */
    bool found;
} entry;

static entry locate(const tl_zipped *zipped, const char *path)
{
    const json_t *listed = entry_at(zipped, path);
    if (!listed)
        return (entry){0};

    cursor *c = zipped->cursor;
    zip_uint64_t index = (zip_uint64_t)json_integer_value(listed);
    entry e = {0};
    char first_byte;
    pthread_mutex_lock(&c->mutex);
    zip_file_t *file = zip_fopen_index(c->zip, index, ZIP_FL_COMPRESSED);
    if (file) {
        e.found = zip_stat_index(c->zip, index, 0, &e.status) == 0 && zip_fread(file, &first_byte, 1) == 1 &&
                  c->position == c->last_read + 1 && e.status.comp_size <= c->file->size - c->last_read;
        e.offset = c->last_read;
        zip_fclose(file);
    }
    pthread_mutex_unlock(&c->mutex);
    return e;
}

bool tl_zipped_is_compressed(const tl_zipped *zipped, const char *path)
{
    entry e = zipped ? locate(zipped, path) : (entry){0};
    return e.found && e.status.comp_method == ZIP_CM_DEFLATE;
}

/* Returns whether the entry unpacks to its stated size and checksum. */
static bool unpack(tl_ctx *ctx, FILE *archive, entry e, FILE *out)
{
    unsigned char *packed = TL_NEW(ctx, unsigned char, BLOCK),
                  *unpacked = TL_NEW(ctx, unsigned char, BLOCK);
    z_stream z = {0};
    uLong checksum = 0;
    int status = inflateInit2(&z, -MAX_WBITS);
    while (status == Z_OK && z.total_out <= e.status.size && tl_ok(ctx)) {
        if (z.avail_in == 0) {
            z.next_in = packed;
            z.avail_in = (uInt)TL_MIN(e.status.comp_size - z.total_in, BLOCK);
            if (!tl_file_read_at(archive, e.offset + z.total_in, packed, z.avail_in))
                break;
        }
        z.next_out = unpacked;
        z.avail_out = BLOCK;
        status = inflate(&z, Z_NO_FLUSH);

        size_t count = BLOCK - z.avail_out;
        checksum = crc32_z(checksum, unpacked, count);
        tl_check(ctx, fwrite(unpacked, 1, count, out) == count && fflush(out) == 0,
                 "cannot unpack a zipped store: %s; unzip it", strerror(errno));
    }
    inflateEnd(&z);
    return status == Z_STREAM_END && z.total_out == e.status.size && checksum == e.status.crc;
}

static void close_stream(void *stream)
{
    fclose(stream);
}

tl_zipped_file tl_zipped_find(tl_ctx *ctx, const tl_zipped *zipped, const char *path, size_t limit)
{
    tl_zipped_file file = {0};
    if (!zipped) {
        file.stream = tl_file_open(ctx, path, &file.size);
        return file;
    }

    entry e = locate(zipped, path);
    FILE *archive = zipped->cursor->file->stream;
    if (!tl_require(ctx, e.found, "%s is damaged or encrypted; copy the dataset again, or unzip it", path))
        return file;
    if (e.status.comp_method == ZIP_CM_STORE)
        return (tl_zipped_file){.stream = archive, .offset = e.offset, .size = e.status.comp_size};

    tl_check(ctx, e.status.comp_method == ZIP_CM_DEFLATE,
             "%s is compressed by another method than deflate; zip the dataset with zip -0", path);
    tl_check(ctx, e.status.size <= limit, "%s unpacks to over %zu bytes, so it is damaged; copy it again",
             path, limit);
    FILE *out =
        tl_ok(ctx) ? tl_own(ctx, fdopen(memfd_create("chunk", MFD_CLOEXEC), "w+"), close_stream) : NULL;
    tl_check(ctx, out, "cannot unpack %s: %s; unzip the dataset", path, strerror(errno));
    if (tl_require(ctx, unpack(ctx, archive, e, out), "%s is damaged; copy the dataset again", path))
        file = (tl_zipped_file){.stream = out, .size = e.status.size};
    return file;
}

json_t *tl_zipped_read_json(tl_ctx *ctx, const tl_zipped *zipped, const char *path)
{
    if (!zipped)
        return tl_json_read(ctx, path);

    tl_scope scope = tl_scope_open(ctx);
    tl_zipped_file file = tl_zipped_find(ctx, zipped, path, MAX_JSON_BYTES);
    json_t *json = NULL;
    if (tl_require(ctx, file.size <= MAX_JSON_BYTES, "%s is over the limit of %d bytes", path,
                   MAX_JSON_BYTES)) {
        char *text = TL_NEW(ctx, char, file.size + 1);
        tl_check(ctx, tl_file_read_at(file.stream, file.offset, text, file.size), "cannot read %s", path);
        json = json_incref(tl_json_parse(ctx, text, file.size, path));
    }
    tl_scope_close(ctx, scope);
    return tl_json_own(ctx, json);
}
