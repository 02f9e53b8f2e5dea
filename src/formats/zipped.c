/* libzip reads the archive's directory. It serves one thread and cannot say where an entry lies, so it is
 * asked for an entry's first byte, and the place that it reads is noted. The entry is then read without
 * libzip. */
#include "formats/zipped.h"

#include "base/file.h"
#include "base/text.h"
#include "remote/object.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zip.h>
#include <zlib.h>

enum { BLOCK = 1 << 18 };
/* libzip reads a few bytes at a time. Of a remote archive, so many are fetched at once from its directory,
 * and from the header of an entry. */
enum { DIRECTORY_WINDOW = 1 << 20, HEADER_WINDOW = 1 << 10 };

/* What libzip reads from, and its own state. They change only under the mutex. */
typedef struct {
    pthread_mutex_t mutex;
    zip_t *zip;
    tl_extent archive;
    size_t position, last_read; /* where the next read starts, and where the last one did */
    zip_error_t error;

    /* For a remote archive: */
    tl_ctx *ctx; /* of the present caller */
    char *window;
    size_t window_start, window_size, window_room;
} cursor;

struct tl_zipped {
    const char *path;
    cursor *cursor;
    json_t *entries; /* from each file's path within the store to its index in the archive */
};

static bool is_in_window(const cursor *c)
{
    return c->position >= c->window_start && c->position < c->window_start + c->window_size;
}

/* Reads at the cursor's position, as pread does. */
static ssize_t read_at_position(cursor *c, char *data, size_t size)
{
    if (!c->window)
        return pread(fileno(c->archive.stream), data, size, (off_t)c->position);

    if (!is_in_window(c)) {
        tl_object_range range = {
            .address = c->archive.address, .offset = c->position, .size = c->window_room};
        c->window_start = c->position;
        c->window_size = tl_object_read(c->ctx, range, c->window);
    }
    size_t count = TL_MIN(size, c->window_start + c->window_size - c->position);
    memcpy(data, c->window + (c->position - c->window_start), count);
    return tl_ok(c->ctx) ? (ssize_t)count : -1;
}

static zip_int64_t serve(void *payload, void *data, zip_uint64_t size, zip_source_cmd_t command)
{
    cursor *c = payload;
    switch (command) {
    case ZIP_SOURCE_READ: {
        ssize_t count = read_at_position(c, data, size);
        c->last_read = c->position;
        c->position += (size_t)TL_MAX(count, 0);
        return count;
    }
    case ZIP_SOURCE_SEEK: {
        zip_int64_t to = zip_source_seek_compute_offset(c->position, c->archive.size, data, size, &c->error);
        c->position = (size_t)TL_MAX(to, 0);
        return TL_MIN(to, 0);
    }
    case ZIP_SOURCE_TELL:
        return (zip_int64_t)c->position;
    case ZIP_SOURCE_STAT:
        *(zip_stat_t *)data = (zip_stat_t){.valid = ZIP_STAT_SIZE, .size = c->archive.size};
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
    *c = (cursor){.mutex = PTHREAD_MUTEX_INITIALIZER, .ctx = ctx, .window_room = TL_OBJECT_HEAD};
    if (tl_path_is_address(path)) {
        c->archive = (tl_extent){.address = tl_format(ctx, "%s", path),
                                 .size = (size_t)tl_object_version(ctx, path).size};
        c->window = TL_NEW(ctx, char, DIRECTORY_WINDOW);
    } else {
        const tl_opened *file = tl_opened_new(ctx, path);
        c->archive = (tl_extent){.stream = file->stream, .size = file->size};
    }
    char magic[4];
    if (!tl_ok(ctx) || read_at_position(c, magic, sizeof magic) != sizeof magic ||
        memcmp(magic, "PK\3\4", sizeof magic) != 0)
        return c;

    c->window_room = DIRECTORY_WINDOW;
    zip_source_t *source = zip_source_function_create(serve, c, NULL);
    if (source)
        c->zip = tl_own(ctx, zip_open_from_source(source, ZIP_RDONLY, NULL), close_zip);
    if (!c->zip)
        zip_source_free(source);
    c->window_room = HEADER_WINDOW;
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
    if (!tl_ok(ctx))
        return NULL;
    tl_scope scope = tl_scope_open(ctx);
    cursor *c = open_cursor(ctx, path);
    const char *top = c->zip ? top_folder(ctx, c->zip) : NULL;
    if (!top || !tl_ok(ctx)) {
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

const json_t *tl_zipped_entries(const tl_zipped *zipped)
{
    return zipped->entries;
}

bool tl_zipped_has(const tl_zipped *zipped, const char *path)
{
    return entry_at(zipped, path) != NULL;
}

typedef struct {
    zip_stat_t status;
    tl_extent stored; /* its bytes as they are stored */
    bool found;
} entry;

static entry locate(tl_ctx *ctx, const tl_zipped *zipped, const char *path)
{
    const json_t *listed = entry_at(zipped, path);
    if (!listed)
        return (entry){0};

    cursor *c = zipped->cursor;
    zip_uint64_t index = (zip_uint64_t)json_integer_value(listed);
    entry e = {0};
    char first_byte;
    pthread_mutex_lock(&c->mutex);
    c->ctx = ctx;
    zip_file_t *file = zip_fopen_index(c->zip, index, ZIP_FL_COMPRESSED);
    if (file) {
        e.found = zip_stat_index(c->zip, index, 0, &e.status) == 0 && zip_fread(file, &first_byte, 1) == 1 &&
                  c->position == c->last_read + 1 && e.status.comp_size <= c->archive.size - c->last_read;
        e.stored = tl_extent_part(c->archive, c->last_read, e.status.comp_size);
        zip_fclose(file);
    }
    pthread_mutex_unlock(&c->mutex);
    return e;
}

void tl_zipped_ahead(tl_ctx *ctx, const tl_zipped *zipped, const char *path)
{
    entry e = locate(ctx, zipped, path);
    if (e.found)
        tl_extent_ahead(e.stored);
}

bool tl_zipped_is_compressed(tl_ctx *ctx, const tl_zipped *zipped, const char *path)
{
    entry e = locate(ctx, zipped, path);
    return e.found && e.status.comp_method == ZIP_CM_DEFLATE;
}

/* Returns whether the entry unpacks to its stated size and checksum. */
static bool unpack(tl_ctx *ctx, entry e, FILE *out)
{
    tl_extent stored = tl_extent_fetch(ctx, e.stored);
    unsigned char *packed = TL_NEW(ctx, unsigned char, BLOCK),
                  *unpacked = TL_NEW(ctx, unsigned char, BLOCK);
    z_stream z = {0};
    uLong checksum = 0;
    int status = inflateInit2(&z, -MAX_WBITS);
    while (status == Z_OK && z.total_out <= e.status.size && tl_ok(ctx)) {
        if (z.avail_in == 0) {
            z.next_in = packed;
            z.avail_in = (uInt)TL_MIN(e.status.comp_size - z.total_in, BLOCK);
            if (!tl_file_read_at(stored.stream, stored.offset + z.total_in, packed, z.avail_in))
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

tl_extent tl_zipped_find(tl_ctx *ctx, const tl_zipped *zipped, const char *path, size_t limit)
{
    entry e = locate(ctx, zipped, path);
    if (!tl_require(ctx, e.found, "%s is damaged or encrypted; copy the dataset again, or unzip it", path))
        return (tl_extent){0};
    if (e.status.comp_method == ZIP_CM_STORE) {
        e.stored.has_crc = true;
        e.stored.crc = e.status.crc;
        return e.stored;
    }

    tl_check(ctx, e.status.comp_method == ZIP_CM_DEFLATE,
             "%s is compressed by another method than deflate; zip the dataset with zip -0", path);
    tl_check(ctx, e.status.size <= limit, "%s unpacks to over %zu bytes, so it is damaged; copy it again",
             path, limit);
    FILE *out =
        tl_ok(ctx) ? tl_own(ctx, fdopen(memfd_create("chunk", MFD_CLOEXEC), "w+"), close_stream) : NULL;
    tl_check(ctx, out, "cannot unpack %s: %s; unzip the dataset", path, strerror(errno));
    if (!tl_require(ctx, unpack(ctx, e, out), "%s is damaged; copy the dataset again", path))
        return (tl_extent){0};
    return (tl_extent){.stream = out, .size = e.status.size};
}
