#include "formats/torch_write.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <zip.h>

/* Noon of 2 January 1980. With this time on each entry, the same model gives the same file. It also marks the
 * entries as tlkit's, since torch and numpy give theirs no date, or 1 January. */
enum { ENTRY_TIME = 315662400 };

struct tl_torch_writer {
    tl_draft *draft;
    const char *scratch; /* in a temporary folder, which also holds the file that libzip makes on the way */
    zip_t *zip;          /* NULL once it is written */
};

typedef struct {
    tl_ctx *ctx;
    tl_content content;
    tl_scope scope; /* of the bytes */
    const char *bytes;
    size_t done;
} entry;

static void discard(void *object)
{
    tl_torch_writer *archive = object;
    if (archive->zip)
        zip_discard(archive->zip);
}

tl_torch_writer *tl_torch_writer_new(tl_ctx *ctx, const char *path)
{
    tl_torch_writer *archive = TL_NEW(ctx, tl_torch_writer, 1);
    archive->draft = tl_draft_name(ctx, path);
    const char *folder = tl_draft_name(ctx, path)->temporary;
    archive->scratch = tl_format(ctx, "%s/archive", folder);

    if (tl_require(ctx, mkdir(folder, 0777) == 0, "cannot write %s: %s", path, strerror(errno)))
        archive->zip = zip_open(archive->scratch, ZIP_CREATE | ZIP_EXCL, NULL);
    tl_check(ctx, archive->zip, "cannot write %s", path);
    return tl_own(ctx, archive, discard);
}

/* libzip's source of an entry. It makes the bytes when libzip opens the entry, and frees them when it closes
 * it. */
static zip_int64_t serve(void *payload, void *data, zip_uint64_t length, zip_source_cmd_t command)
{
    entry *e = payload;
    switch (command) {
    case ZIP_SOURCE_OPEN:
        e->scope = tl_scope_open(e->ctx);
        e->bytes = e->content.make ? e->content.make(e->ctx, e->content.payload) : e->content.payload;
        e->done = 0;
        return tl_ok(e->ctx) ? 0 : -1;
    case ZIP_SOURCE_READ:
        length = TL_MIN(length, e->content.size - e->done);
        if (length > 0)
            memcpy(data, e->bytes + e->done, length);
        e->done += length;
        return (zip_int64_t)length;
    case ZIP_SOURCE_CLOSE:
        tl_scope_close(e->ctx, e->scope);
        return 0;
    case ZIP_SOURCE_STAT:
        zip_stat_init(data);
        *(zip_stat_t *)data = (zip_stat_t){
            .valid = ZIP_STAT_SIZE | ZIP_STAT_MTIME, .size = e->content.size, .mtime = ENTRY_TIME};
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
        memcpy(data, (int[]){ZIP_ER_READ, 0}, sizeof(int[2]));
        return sizeof(int[2]);
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_READABLE;
    default:
        /* An entry may be gone by the time that libzip frees its source. */
        return 0;
    }
}

void tl_torch_writer_add(tl_ctx *ctx, tl_torch_writer *archive, const char *name, tl_content content)
{
    if (!tl_ok(ctx))
        return;

    entry *e = TL_NEW(ctx, entry, 1);
    *e = (entry){.ctx = ctx, .content = content};

    zip_source_t *source = zip_source_function(archive->zip, serve, e);
    zip_int64_t index = source ? zip_file_add(archive->zip, name, source, ZIP_FL_ENC_UTF_8) : -1;
    if (index < 0)
        zip_source_free(source);
    tl_check(ctx,
             index >= 0 && zip_set_file_compression(archive->zip, (zip_uint64_t)index, ZIP_CM_STORE, 0) == 0,
             "cannot write %s: %s", archive->draft->path, zip_strerror(archive->zip));
}

tl_draft *tl_torch_writer_write(tl_ctx *ctx, tl_torch_writer *archive)
{
    if (tl_require(ctx, zip_close(archive->zip) == 0, "cannot write %s: %s", archive->draft->path,
                   zip_strerror(archive->zip)))
        archive->zip = NULL;
    tl_check(ctx, rename(archive->scratch, archive->draft->temporary) == 0, "cannot write %s: %s",
             archive->draft->path, strerror(errno));
    return archive->draft;
}

/* ZIP keeps the writer's local time, and no time zone is over 14 hours from UTC. */
static bool has_our_time(zip_t *zip, zip_uint64_t index)
{
    zip_stat_t status;
    struct tm local;
    return zip_stat_index(zip, index, 0, &status) == 0 && localtime_r(&status.mtime, &local) &&
           labs(timegm(&local) - ENTRY_TIME) <= 14L * 3600;
}

bool tl_torch_writer_is_ours(tl_ctx *ctx, const char *path)
{
    tl_torch_writer *archive = tl_own(ctx, TL_NEW(ctx, tl_torch_writer, 1), discard);
    archive->zip = zip_open(path, ZIP_RDONLY, NULL);
    zip_int64_t count = archive->zip ? zip_get_num_entries(archive->zip, 0) : 0;
    for (zip_int64_t i = 0; i < count; i++)
        if (!has_our_time(archive->zip, (zip_uint64_t)i))
            return false;
    return count > 0;
}
