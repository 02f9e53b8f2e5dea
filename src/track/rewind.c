#include "track/rewind.h"

#include "base/date.h"
#include "base/file.h"
#include "base/text.h"

static const char *list_path(tl_ctx *ctx, const char *journal_path)
{
    return tl_format(ctx, "%s/rewinds.json", tl_path_parent(ctx, journal_path));
}

static bool still_has_row(const tl_journal_reader *reader, int64_t offset, const char *row)
{
    char line[sizeof reader->line];
    return reader->stream && fseeko(reader->stream, offset, SEEK_SET) == 0 &&
           fgets(line, sizeof line, reader->stream) && tl_equal(line, row);
}

json_t *tl_rewind_list(tl_ctx *ctx, tl_journal_reader *reader)
{
    json_t *done = tl_json_own(ctx, json_array());
    const char *path = list_path(ctx, reader->path);
    if (!tl_path_exists(path))
        return done;

    const json_t *listed = tl_json_at(tl_json_read(ctx, path), "rewinds");
    tl_check(ctx, json_is_array(listed), "%s has no list of rewinds; restore it", path);
    for (size_t i = 0; i < json_array_size(listed); i++) {
        json_t *rewind = json_array_get(listed, i);
        json_int_t time, step, offset;
        const char *row;
        bool valid = json_unpack(rewind, "{sI sI sI ss}", "time", &time, "step", &step, "offset", &offset,
                                 "row", &row) == 0;
        if (!tl_require(ctx, valid, "%s: rewind %zu is damaged; restore the file", path, i + 1) ||
            still_has_row(reader, offset, row))
            break;
        json_array_append(done, rewind);
    }
    tl_journal_seek(ctx, reader, 0);
    return done;
}

/* Reads one row into reader->line. False at the end of the journal. */
static bool next_line(tl_ctx *ctx, tl_journal_reader *reader, tl_cut cut, bool *is_cut)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_row row;
    bool found = tl_journal_next(ctx, reader, &row);
    *is_cut = found && row.step >= cut.first_step && reader->start >= cut.from && reader->start < cut.until;
    tl_scope_close(ctx, scope);
    return found;
}

/* Byte for byte, since what has been sent to a server is known by offsets. */
static void copy_start(tl_ctx *ctx, tl_journal_reader *reader, int64_t bytes, tl_draft *to)
{
    char block[1 << 14];
    tl_journal_seek(ctx, reader, 0);
    for (int64_t done = 0; tl_ok(ctx) && done < bytes; done += (int64_t)sizeof block) {
        size_t size = TL_MIN(sizeof block, (size_t)(bytes - done));
        tl_check(ctx, fread(block, 1, size, reader->stream) == size, "cannot read %s", reader->path);
        tl_draft_write(ctx, to, block, size);
    }
    tl_journal_seek(ctx, reader, bytes);
}

/* The reader has just read the first row of the cut. */
static void move_rows(tl_ctx *ctx, tl_journal_reader *reader, tl_cut cut, const char *into)
{
    int64_t offset = reader->start;
    json_t *rewind =
        json_pack("{sI sI sI ss}", "time", (json_int_t)tl_now_ms(), "step", (json_int_t)cut.first_step - 1,
                  "offset", (json_int_t)offset, "row", reader->line);
    json_t *rewinds = tl_rewind_list(ctx, reader);
    json_array_append_new(rewinds, rewind);

    tl_path_make_folder(ctx, into);
    tl_draft *kept = tl_draft_open(ctx, reader->path);
    tl_draft *abandoned =
        tl_draft_open(ctx, tl_format(ctx, "%s/metrics-%zu.jsonl", into, json_array_size(rewinds)));
    copy_start(ctx, reader, offset, kept);
    for (bool is_cut; next_line(ctx, reader, cut, &is_cut);)
        tl_draft_write(ctx, is_cut ? abandoned : kept, reader->line, strlen(reader->line));

    tl_draft_publish(ctx, abandoned);
    tl_json_write(ctx, list_path(ctx, reader->path), tl_json_own(ctx, json_pack("{sO}", "rewinds", rewinds)));
    tl_draft_publish(ctx, kept);
}

void tl_rewind(tl_ctx *ctx, const char *path, tl_cut cut, const char *into)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_journal_reader *reader = tl_journal_reader_open(ctx, path, cut.from);
    bool is_cut = false;
    while (!is_cut && next_line(ctx, reader, cut, &is_cut))
        continue;
    if (is_cut)
        move_rows(ctx, reader, cut, into);
    tl_scope_close(ctx, scope);
}
