#include "track/journal.h"

#include "base/date.h"
#include "base/file.h"
#include "base/text.h"
#include "plot/loss_curve.h"
#include "track/rewind.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

json_t *tl_row_json(tl_row row)
{
    json_t *value = isfinite(row.value) ? json_real(row.value)
                                        : json_string(isnan(row.value) ? "NaN"
                                                      : row.value > 0  ? "Infinity"
                                                                       : "-Infinity");
    return json_pack("{ss sI so sI}", "key", row.key, "step", (json_int_t)row.step, "value", value,
                     "timestamp", (json_int_t)row.timestamp);
}

bool tl_row_parse(const json_t *json, tl_row *row)
{
    const json_t *value = tl_json_at(json, "value"), *step = tl_json_at(json, "step"),
                 *timestamp = tl_json_at(json, "timestamp");
    char *end = "";
    *row =
        (tl_row){tl_json_string(json, "key", ""), json_integer_value(step), json_integer_value(timestamp),
                 json_is_string(value) ? strtod(json_string_value(value), &end) : json_number_value(value)};
    return *row->key && json_is_integer(step) && json_is_integer(timestamp) && row->timestamp >= 0 && !*end &&
           (json_is_number(value) || json_string_length(value) > 0);
}

tl_journal_reader *tl_journal_reader_open(tl_ctx *ctx, const char *path, int64_t offset)
{
    tl_journal_reader *reader = TL_NEW(ctx, tl_journal_reader, 1);
    reader->path = path;
    reader->stream = tl_path_exists(path) ? tl_file_open(ctx, path, NULL) : NULL;
    tl_journal_seek(ctx, reader, offset);
    return reader;
}

void tl_journal_seek(tl_ctx *ctx, tl_journal_reader *reader, int64_t offset)
{
    reader->start = reader->end = offset;
    if (!reader->stream)
        return;
    struct stat status;
    tl_check(ctx,
             fstat(fileno(reader->stream), &status) == 0 && offset <= status.st_size &&
                 fseeko(reader->stream, offset, SEEK_SET) == 0,
             "%s has become shorter; restore it", reader->path);
}

bool tl_journal_next(tl_ctx *ctx, tl_journal_reader *reader, tl_row *row)
{
    char *line = reader->line;
    if (!tl_ok(ctx) || !reader->stream)
        return false;

    while (fgets(line, sizeof reader->line, reader->stream) && !feof(reader->stream)) {
        reader->start = reader->end;
        reader->end = ftello(reader->stream);
        size_t length = strlen(line);
        if (length > 0 && strspn(line, " \t\r\n") == length)
            continue;
        bool whole = length > 0 && line[length - 1] == '\n';
        const json_t *json = whole ? tl_json_own(ctx, tl_json_load(line, length, NULL)) : NULL;
        return tl_require(
            ctx, tl_row_parse(json, row),
            "%s: the line at byte %lld is not a row of key, step, value and timestamp; remove it",
            reader->path, (long long)reader->start);
    }
    tl_check(ctx, !ferror(reader->stream), "cannot read %s: %s", reader->path, strerror(errno));
    return false;
}

size_t tl_journal_read(tl_ctx *ctx, const char *path, int64_t *offset, tl_row *rows, size_t limit)
{
    tl_journal_reader *reader = tl_journal_reader_open(ctx, path, *offset);
    size_t count = 0;
    while (count < limit && tl_journal_next(ctx, reader, &rows[count]))
        count++;
    *offset = reader->end;
    return count;
}

struct tl_journal {
    const char *path;
    FILE *stream;
    json_t *earlier; /* the rows that may be repeated, from "step key" to [byte offset, value as text] */
    int64_t length;  /* of the file when those were read */
};

static void close_journal(void *object)
{
    tl_journal *journal = object;
    if (journal->stream)
        fclose(journal->stream);
    journal->stream = NULL;
}

static void check_written(tl_ctx *ctx, const tl_journal *journal, bool written)
{
    tl_check(ctx, written, "cannot write %s: %s", journal->path, strerror(errno));
}

static const char *identity(tl_ctx *ctx, const char *key, int64_t step)
{
    return tl_format(ctx, "%lld %s", (long long)step, key);
}

/* Another processor or number of ranks rounds otherwise, but gives the same rate. */
static bool is_same_value(tl_row row, double earlier)
{
    double tolerance = tl_equal(row.key, TL_KEY_RATE) ? 1e-12 : 1e-4;
    if (!isfinite(earlier))
        return isnan(earlier) ? isnan(row.value) : row.value == earlier;
    return fabs(row.value - earlier) <= tolerance * fabs(earlier);
}

/* Notes the rows from `step` on, and opens the file after its last whole line. */
static void attach(tl_ctx *ctx, tl_journal *journal, int64_t step)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_journal_reader *reader = tl_journal_reader_open(ctx, journal->path, 0);
    json_object_clear(journal->earlier);
    for (bool more = true; more;) {
        tl_scope line = tl_scope_open(ctx);
        tl_row row;
        more = tl_journal_next(ctx, reader, &row);
        if (more && row.step >= step)
            json_object_set_new(
                journal->earlier, identity(ctx, row.key, row.step),
                json_pack("[Is]", (json_int_t)reader->start, tl_format(ctx, "%a", row.value)));
        tl_scope_close(ctx, line);
    }
    journal->length = reader->end;
    tl_scope_close(ctx, scope);

    close_journal(journal);
    journal->stream = tl_ok(ctx) ? fopen(journal->path, "ae") : NULL;
    check_written(ctx, journal, journal->stream && ftruncate(fileno(journal->stream), journal->length) == 0);
}

tl_journal *tl_journal_open(tl_ctx *ctx, const char *path, int64_t step)
{
    tl_journal *journal = tl_own(ctx, TL_NEW(ctx, tl_journal, 1), close_journal);
    journal->path = tl_format(ctx, "%s", path);
    journal->earlier = tl_json_own(ctx, json_object());
    attach(ctx, journal, step);
    return tl_ok(ctx) ? journal : NULL;
}

/* Whether the journal has the row from an earlier attempt. One with another value makes way. */
static bool is_repeated(tl_ctx *ctx, tl_journal *journal, tl_row row)
{
    const json_t *earlier = json_object_get(journal->earlier, identity(ctx, row.key, row.step));
    if (!earlier)
        return false;
    bool of_machine = tl_after(row.key, "system/") || tl_after(row.key, "throughput/");
    if (of_machine || is_same_value(row, strtod(json_string_value(json_array_get(earlier, 1)), NULL)))
        return true;

    const char *into = tl_format(ctx, "%s/abandoned", tl_path_parent(ctx, journal->path));
    tl_cut cut = {row.step, json_integer_value(json_array_get(earlier, 0)), journal->length};
    tl_note(ctx,
            "journal     %s at step %lld differs from the earlier attempt's, whose later rows move to %s",
            row.key, (long long)row.step, into);
    tl_journal_flush(ctx, journal, true);
    tl_rewind(ctx, journal->path, cut, into);
    attach(ctx, journal, row.step);
    return false;
}

void tl_journal_log(tl_ctx *ctx, tl_journal *journal, const char *key, int64_t step, double value)
{
    if (!tl_ok(ctx) || !journal)
        return;
    tl_scope scope = tl_scope_open(ctx);
    tl_row row = {tl_mlflow_key(ctx, key), step, tl_now_ms(), value};
    if (!is_repeated(ctx, journal, row)) {
        const char *text = tl_json_text(ctx, tl_json_own(ctx, tl_row_json(row)), JSON_REAL_PRECISION(15));
        check_written(ctx, journal, journal->stream && fprintf(journal->stream, "%s\n", text) > 0);
    }
    tl_scope_close(ctx, scope);
}

void tl_journal_flush(tl_ctx *ctx, tl_journal *journal, bool durable)
{
    /* A rewind that failed has closed the stream, after flushing it. */
    if (tl_ok(ctx) && journal && journal->stream)
        check_written(ctx, journal,
                      fflush(journal->stream) == 0 && (!durable || fsync(fileno(journal->stream)) == 0));
}
