#include "track/journal.h"

#include "base/date.h"
#include "base/file.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_LINE = 4096, MAX_KEY = 250 };

const char *tl_mlflow_key(tl_ctx *ctx, const char *key)
{
    char *clean = tl_format(ctx, "%.*s", MAX_KEY, key);
    for (char *c = clean; *c; c++) {
        bool segment_start = c == clean || c[-1] == '/';
        if (!isalnum((unsigned char)*c) &&
            (!strchr("_-./ ", *c) || (segment_start && strchr("./", *c)) || (*c == '/' && !c[1])))
            *c = '_';
    }
    return clean;
}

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

size_t tl_journal_read(tl_ctx *ctx, const char *path, int64_t *offset, tl_row *rows, size_t limit)
{
    size_t size = 0, count = 0;
    FILE *stream = tl_path_exists(path) ? tl_file_open(ctx, path, &size) : NULL;
    if (!stream || !tl_require(ctx, (size_t)*offset <= size && fseeko(stream, *offset, SEEK_SET) == 0,
                               "%s has become shorter; restore it", path))
        return 0;
    char line[MAX_LINE];
    while (count < limit && fgets(line, sizeof line, stream) && !feof(stream)) {
        size_t length = strlen(line);
        if (strspn(line, " \t\r\n") < length || length == 0) {
            const json_t *json = length > 0 && line[length - 1] == '\n'
                                     ? tl_json_own(ctx, tl_json_load(line, length, NULL))
                                     : NULL;
            if (!tl_require(
                    ctx, tl_row_parse(json, &rows[count]),
                    "%s: the line at byte %lld is not a row of key, step, value and timestamp; remove it",
                    path, (long long)*offset))
                break;
            count++;
        }
        *offset = ftello(stream);
    }
    return count;
}

struct tl_journal {
    const char *path;
    FILE *stream;
    json_t *present; /* "step key" */
};

static void close_stream(void *stream)
{
    fclose(stream);
}

static void check_written(tl_ctx *ctx, const tl_journal *journal, bool written)
{
    tl_check(ctx, written, "cannot write %s: %s", journal->path, strerror(errno));
}

static const char *identity(tl_ctx *ctx, const char *key, int64_t step)
{
    return tl_format(ctx, "%lld %s", (long long)step, key);
}

tl_journal *tl_journal_open(tl_ctx *ctx, const char *path, int64_t step)
{
    tl_journal *journal = TL_NEW(ctx, tl_journal, 1);
    *journal = (tl_journal){tl_format(ctx, "%s", path), NULL, tl_json_own(ctx, json_object())};
    int64_t length = 0;
    for (size_t count = 1; count > 0 && tl_ok(ctx);) {
        tl_scope scope = tl_scope_open(ctx);
        tl_row rows[256];
        count = tl_journal_read(ctx, path, &length, rows, TL_COUNT(rows));
        for (size_t i = 0; i < count; i++)
            if (rows[i].step >= step)
                json_object_set_new(journal->present, identity(ctx, rows[i].key, rows[i].step), json_true());
        tl_scope_close(ctx, scope);
    }
    if (!tl_ok(ctx))
        return NULL;
    journal->stream = tl_own(ctx, fopen(path, "ae"), close_stream);
    check_written(ctx, journal, journal->stream && ftruncate(fileno(journal->stream), length) == 0);
    return tl_ok(ctx) ? journal : NULL;
}

void tl_journal_log(tl_ctx *ctx, tl_journal *journal, const char *key, int64_t step, double value)
{
    if (!tl_ok(ctx) || !journal)
        return;
    tl_scope scope = tl_scope_open(ctx);
    const char *clean = tl_mlflow_key(ctx, key);
    if (!json_object_get(journal->present, identity(ctx, clean, step))) {
        const json_t *row = tl_json_own(ctx, tl_row_json((tl_row){clean, step, tl_now_ms(), value}));
        check_written(ctx, journal,
                      fprintf(journal->stream, "%s\n", tl_json_text(ctx, row, JSON_REAL_PRECISION(15))) > 0);
    }
    tl_scope_close(ctx, scope);
}

void tl_journal_flush(tl_ctx *ctx, tl_journal *journal, bool durable)
{
    if (tl_ok(ctx) && journal)
        check_written(ctx, journal,
                      fflush(journal->stream) == 0 && (!durable || fsync(fileno(journal->stream)) == 0));
}
