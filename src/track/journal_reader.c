#include "track/journal_reader.h"

#include "base/file.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static json_t *value_json(double value)
{
    if (isnan(value))
        return json_string("NaN");
    if (isinf(value))
        return json_string(value > 0 ? "Infinity" : "-Infinity");
    return json_real(value);
}

json_t *tl_row_json(tl_row row)
{
    return json_pack("{ss sI so sI}", "key", row.key, "step", (json_int_t)row.step, "value",
                     value_json(row.value), "timestamp", (json_int_t)row.timestamp);
}

/* A value is a number, or a string that spells one, such as "NaN". */
static bool parse_value(const json_t *json, double *value)
{
    if (!json_is_string(json)) {
        *value = json_number_value(json);
        return json_is_number(json);
    }

    char *end;
    *value = strtod(json_string_value(json), &end);
    return json_string_length(json) > 0 && !*end;
}

const char *tl_row_line(tl_ctx *ctx, tl_row row)
{
    return tl_json_text(ctx, tl_json_own(ctx, tl_row_json(row)), JSON_REAL_PRECISION(15));
}

bool tl_row_parse(const json_t *json, tl_row *row)
{
    const json_t *step = tl_json_at(json, "step"), *timestamp = tl_json_at(json, "timestamp");
    *row = (tl_row){.key = tl_json_string(json, "key", ""),
                    .step = json_integer_value(step),
                    .timestamp = json_integer_value(timestamp)};
    bool has_value = parse_value(tl_json_at(json, "value"), &row->value);
    return has_value && *row->key && json_is_integer(step) && json_is_integer(timestamp) &&
           row->timestamp >= 0;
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

    /* A last line without its line break is still being written, or was cut short by a crash. */
    while (fgets(line, sizeof reader->line, reader->stream) && !feof(reader->stream)) {
        reader->start = reader->end;
        reader->end = ftello(reader->stream);
        size_t length = strlen(line);
        bool is_blank = length > 0 && strspn(line, " \t\r\n") == length;
        if (is_blank)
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
