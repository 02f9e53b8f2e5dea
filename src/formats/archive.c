#include "formats/archive.h"

#include "remote/object.h"

#include <unistd.h>
#include <zip.h>

static void close_zip(void *zip)
{
    zip_discard(zip);
}

/* libzip takes over the descriptor, unless it fails. */
static zip_t *open_zip(const tl_opened *opened)
{
    int descriptor = dup(fileno(opened->stream));
    zip_t *zip = descriptor >= 0 ? zip_fdopen(descriptor, 0, NULL) : NULL;
    if (!zip && descriptor >= 0)
        close(descriptor);
    return zip;
}

tl_archive tl_archive_open(tl_ctx *ctx, const char *path, uint64_t max_compression)
{
    tl_archive archive = {.opened = tl_opened_new(ctx, tl_object_local(ctx, path)),
                          .max_compression = max_compression};
    if (tl_ok(ctx))
        archive.zip = tl_own(ctx, open_zip(archive.opened), close_zip);
    tl_check(ctx, archive.zip, "the file is truncated or damaged; copy it again");
    return archive;
}

int64_t tl_archive_find(const tl_archive *archive, const char *name)
{
    return zip_name_locate(archive->zip, name, 0);
}

const char *tl_archive_name(const tl_archive *archive, int64_t index)
{
    return zip_get_name(archive->zip, (zip_uint64_t)index, 0);
}

uint64_t tl_archive_size(tl_ctx *ctx, const tl_archive *archive, int64_t index, const char *name)
{
    zip_stat_t status = {0};
    bool good = tl_require(ctx,
                           index >= 0 && zip_stat_index(archive->zip, (zip_uint64_t)index, 0, &status) == 0 &&
                               status.size / archive->max_compression <= archive->opened->size,
                           "its entry %s is missing or damaged; copy the file again", name);
    return good ? status.size : 0;
}

void tl_archive_read(tl_ctx *ctx, const tl_archive *archive, int64_t index, void *bytes, uint64_t size)
{
    if (!tl_ok(ctx))
        return;

    zip_file_t *entry = zip_fopen_index(archive->zip, (zip_uint64_t)index, 0);
    char beyond; /* libzip compares the checksum on reaching the end */
    tl_check(ctx,
             entry && zip_fread(entry, bytes, size) == (zip_int64_t)size && zip_fread(entry, &beyond, 1) == 0,
             "its entry %s is damaged (%s); copy the file again", tl_archive_name(archive, index),
             entry ? zip_file_strerror(entry) : zip_strerror(archive->zip));
    if (entry)
        zip_fclose(entry);
}
