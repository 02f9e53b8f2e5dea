#include "catalog/unpack.h"

#include "base/json.h"
#include "base/random.h"
#include "base/temporary.h"
#include "base/text.h"
#include "formats/codecs/compression.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

enum { BLOCK = TL_HEAD_BYTES, MAX_ENTRIES = 1 << 16, MAX_KEPT_BYTES = 512 << 20 };
static const uint64_t max_unpacked = (uint64_t)64 << 30;

/* Temporary files */

typedef struct {
    const char *path;
    FILE *stream;
    uint64_t size;
} temporary;

static const char *temporary_name(tl_ctx *ctx)
{
    const char *folder = tl_environment("TMPDIR");
    return tl_format(ctx, "%s/tlkit-%s", folder ? folder : "/tmp", tl_random_id(ctx));
}

static int create_private(const char *path)
{
    return open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static void close_stream(void *stream)
{
    fclose(stream);
}

static void check_written(tl_ctx *ctx, const temporary *file, bool written)
{
    tl_check(ctx, written, "cannot unpack it to %s: %s; unpack it yourself, or set TMPDIR", file->path,
             strerror(errno));
}

/* `path` is a temporary name that an outer scope owns. */
static temporary create(tl_ctx *ctx, const char *path)
{
    int descriptor = tl_ok(ctx) ? create_private(path) : -1;
    temporary file = {.path = path,
                      .stream = tl_own(ctx, descriptor >= 0 ? fdopen(descriptor, "w+") : NULL, close_stream)};
    check_written(ctx, &file, file.stream);
    return file;
}

static void append(tl_ctx *ctx, temporary *file, tl_bytes bytes)
{
    file->size += bytes.size;
    if (tl_require(ctx, file->size <= max_unpacked, "it unpacks to over 64 GiB; unpack it yourself"))
        check_written(ctx, file,
                      fwrite(bytes.data, 1, bytes.size, file->stream) == bytes.size &&
                          fflush(file->stream) == 0);
}

/* What has been unpacked. Indexing and reading each open a file, and bzip2 takes thirty times as long as a
 * copy. The contents follow each other in one file without a name, which nothing can leave behind. */
static struct {
    pthread_mutex_t mutex;
    pid_t owner; /* a forked process shares the file, so it only reads */
    int descriptor;
    off_t size;
    json_t *places; /* from a compressed file's identity to the offset and the size of its content */
} kept = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* Appends to `to`, and leaves the position of `from` as it is. */
static bool copy_range(int from, off_t offset, off_t size, int to)
{
    for (off_t end = offset + size; offset < end;)
        if (sendfile(to, from, &offset, (size_t)(end - offset)) <= 0)
            return false;
    return true;
}

static void keep(tl_ctx *ctx, const char *identity, const temporary *file)
{
    pthread_mutex_lock(&kept.mutex);
    if (!kept.places) {
        const char *path = temporary_name(ctx);
        kept.descriptor = create_private(path);
        unlink(path);
        kept.owner = getpid();
        kept.places = json_object();
    }

    off_t size = (off_t)file->size;
    if (kept.owner == getpid() && kept.size + size <= MAX_KEPT_BYTES) {
        if (copy_range(fileno(file->stream), 0, size, kept.descriptor)) {
            json_object_set_new_nocheck(kept.places, identity,
                                        json_pack("[II]", (json_int_t)kept.size, (json_int_t)size));
            kept.size += size;
        } else {
            kept.owner = 0; /* The disk is full, so nothing more is kept. */
        }
    }
    pthread_mutex_unlock(&kept.mutex);
}

/* Returns whether the content was kept, and is now in the file. */
static bool restore(tl_ctx *ctx, const char *identity, const temporary *file)
{
    json_int_t offset = 0, size = 0;
    pthread_mutex_lock(&kept.mutex);
    bool found = json_unpack(json_object_get(kept.places, identity), "[II]", &offset, &size) == 0;
    pthread_mutex_unlock(&kept.mutex);
    if (found)
        check_written(ctx, file, copy_range(kept.descriptor, offset, size, fileno(file->stream)));
    return found;
}

/* Compressed files */

typedef struct {
    FILE *stream;
    tl_decoder *decoder;
    char *packed, *unpacked; /* a block each */
    tl_flow flow;
} source;

static bool refill(source *s)
{
    s->flow.in = s->packed;
    s->flow.in_left = fread(s->packed, 1, BLOCK, s->stream);
    return s->flow.in_left > 0;
}

static source open_source(tl_ctx *ctx, const char *path)
{
    source s = {.stream = tl_file_open(ctx, path, NULL),
                .packed = TL_NEW(ctx, char, BLOCK),
                .unpacked = TL_NEW(ctx, char, BLOCK)};
    if (s.stream)
        refill(&s);
    s.decoder = tl_decoder_new(ctx, tl_compression_of(s.packed, s.flow.in_left));
    return s;
}

/* Only the last block is shorter than the others. */
static tl_bytes next_block(tl_ctx *ctx, source *s)
{
    s->flow.out = s->unpacked;
    s->flow.out_left = BLOCK;
    bool sound = tl_ok(ctx) && tl_decoder_run(s->decoder, &s->flow);
    while (sound && s->flow.out_left > 0 && s->flow.in_left == 0 && refill(s))
        sound = tl_decoder_run(s->decoder, &s->flow);

    tl_check(ctx, sound && (s->flow.out_left == 0 || (tl_decoder_is_whole(s->decoder) && !ferror(s->stream))),
             "it is compressed, and truncated or damaged; copy it again");
    return (tl_bytes){.data = s->unpacked, .size = tl_ok(ctx) ? BLOCK - s->flow.out_left : 0};
}

static tl_file_format format_within(tl_bytes head)
{
    tl_file_format format = tl_signature_format(head);
    return format == TL_NETCDF || format == TL_GRIB ? format : TL_NO_FORMAT;
}

tl_file_format tl_unpack_format(tl_ctx *ctx, const char *path)
{
    tl_scope scope = tl_scope_open(ctx);
    source s = open_source(ctx, path);
    tl_file_format format = format_within(next_block(ctx, &s));
    tl_scope_close(ctx, scope);
    return format;
}

/* Returns false if the content is neither netCDF nor GRIB. */
static bool decompress(tl_ctx *ctx, const char *path, temporary *file)
{
    source s = open_source(ctx, path);
    tl_bytes block = next_block(ctx, &s);
    if (!format_within(block))
        return false;

    append(ctx, file, block);
    while (block.size == BLOCK) {
        block = next_block(ctx, &s);
        append(ctx, file, block);
    }
    return tl_ok(ctx);
}

static const char *identity_of(tl_ctx *ctx, const char *path)
{
    struct stat status = {0};
    stat(path, &status);
    return tl_format(ctx, "%ju %jd %jd.%ld %s", (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                     (intmax_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec, path);
}

const char *tl_unpack_file(tl_ctx *ctx, const char *path)
{
    const char *name = temporary_name(ctx);
    tl_temporary_own(ctx, name);

    tl_scope scope = tl_scope_open(ctx);
    const char *identity = identity_of(ctx, path);
    temporary file = create(ctx, name);
    bool done = tl_ok(ctx) && restore(ctx, identity, &file);
    if (!done && decompress(ctx, path, &file)) {
        keep(ctx, identity, &file);
        done = true;
    }
    tl_scope_close(ctx, scope);
    return done && tl_ok(ctx) ? name : NULL;
}

/* ZIP files */

static void close_zip(void *zip)
{
    zip_discard(zip);
}

static void close_entry(void *entry)
{
    zip_fclose(entry);
}

zip_t *tl_unpack_open_zip(tl_ctx *ctx, const char *path)
{
    zip_t *zip = tl_ok(ctx) ? tl_own(ctx, zip_open(path, ZIP_RDONLY, NULL), close_zip) : NULL;
    tl_check(ctx, zip && zip_get_num_entries(zip, 0) <= MAX_ENTRIES,
             "it is a ZIP file that is truncated, damaged or has over %d entries", MAX_ENTRIES);
    return tl_ok(ctx) ? zip : NULL;
}

static size_t read_entry(void *entry, char *bytes, size_t size)
{
    zip_int64_t count = zip_fread(entry, bytes, size);
    return (size_t)TL_MAX(count, 0);
}

tl_file_format tl_unpack_entry_format(tl_ctx *ctx, zip_t *zip, int64_t index)
{
    zip_file_t *entry = tl_own(ctx, zip_fopen_index(zip, (zip_uint64_t)index, 0), close_entry);
    tl_file_format format = entry ? tl_signature_read(ctx, read_entry, entry) : TL_NO_FORMAT;
    tl_check(ctx, entry && zip_error_code_zip(zip_file_get_error(entry)) == ZIP_ER_OK,
             "cannot read its entry %lld; unzip it, or copy it again", (long long)index + 1);
    return format;
}

const char *tl_unpack_entry(tl_ctx *ctx, const char *path, int64_t index)
{
    const char *name = temporary_name(ctx);
    tl_temporary_own(ctx, name);

    tl_scope scope = tl_scope_open(ctx);
    zip_t *zip = tl_unpack_open_zip(ctx, path);
    zip_stat_t status = {0};
    zip_file_t *entry = NULL;
    if (zip && zip_stat_index(zip, (zip_uint64_t)index, 0, &status) == 0)
        entry = tl_own(ctx, zip_fopen_index(zip, (zip_uint64_t)index, 0), close_entry);
    tl_check(ctx, entry && status.size <= max_unpacked, "it is damaged, or unpacks to over 64 GiB; unzip it");

    /* An entry that unpacks to more than its stated size is damaged. */
    temporary file = create(ctx, name);
    char *block = TL_NEW(ctx, char, BLOCK);
    for (zip_int64_t length = 1; entry && tl_ok(ctx) && length > 0;) {
        length = zip_fread(entry, block, BLOCK);
        if (tl_require(ctx, length >= 0 && file.size + (uint64_t)length <= status.size,
                       "it is damaged; copy it again"))
            append(ctx, &file, (tl_bytes){.data = block, .size = (size_t)length});
    }
    tl_scope_close(ctx, scope);
    return name;
}
