#include "track/journal.h"

#include "base/date.h"
#include "base/file.h"
#include "base/text.h"
#include "track/rewind.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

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

/* Another processor, or another number of ranks, rounds a metric differently, but gives the same learning
 * rate. */
static bool is_same_value(tl_row row, double earlier)
{
    double tolerance = tl_equal(row.key, TL_KEY_RATE) ? 1e-12 : 1e-4;
    if (!isfinite(earlier))
        return isnan(earlier) ? isnan(row.value) : row.value == earlier;
    return fabs(row.value - earlier) <= tolerance * fabs(earlier);
}

/* Remembers the rows from `step` on, and opens the file for appending after its last whole line. */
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

/* Whether the journal has the row from an earlier attempt. If that attempt gave another value, its rows from
 * there on are moved out of the journal, and the result is false. */
static bool is_repeated(tl_ctx *ctx, tl_journal *journal, tl_row row)
{
    const json_t *earlier = json_object_get(journal->earlier, identity(ctx, row.key, row.step));
    if (!earlier)
        return false;

    bool of_machine = tl_after(row.key, "system/") || tl_after(row.key, "throughput/");
    if (of_machine || is_same_value(row, strtod(json_string_value(json_array_get(earlier, 1)), NULL)))
        return true;

    const char *into = tl_format(ctx, "%s/abandoned", tl_path_parent(ctx, journal->path));
    tl_cut cut = {.first_step = row.step,
                  .from = json_integer_value(json_array_get(earlier, 0)),
                  .until = journal->length};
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
    tl_row row = {.key = tl_mlflow_key(ctx, key), .step = step, .timestamp = tl_now_ms(), .value = value};
    if (!is_repeated(ctx, journal, row)) {
        const char *text = tl_row_line(ctx, row);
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

void tl_journal_rewind(tl_ctx *ctx, const char *folder, int64_t step, const char *into)
{
    tl_rewind(ctx, tl_format(ctx, "%s/metrics.jsonl", folder),
              (tl_cut){.first_step = step + 1, .until = INT64_MAX}, into);
}
