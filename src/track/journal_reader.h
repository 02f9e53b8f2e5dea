/* journal_reader.h: the rows of a journal, and reading them. */
#pragma once
#include "base/json.h"

typedef struct {
    const char *key;
    int64_t step, timestamp; /* milliseconds since 1970 */
    double value;
} tl_row;

/* Returns a new reference. NaN and the infinities become the strings that MLflow uses. */
json_t *tl_row_json(tl_row row);
/* The row as a line of a journal, without the line's end. */
const char *tl_row_line(tl_ctx *ctx, tl_row row);
/* Returns false if the JSON is no row. The row borrows the JSON's key. */
bool tl_row_parse(const json_t *json, tl_row *row);

/* Reads the version of a journal that it opened, even if a rewind replaces that meanwhile. */
typedef struct {
    const char *path;
    FILE *stream;       /* NULL if there is no such file, which counts as empty */
    int64_t start, end; /* byte offsets of the last line read */
    char line[4096];
} tl_journal_reader;

tl_journal_reader *tl_journal_reader_open(tl_ctx *ctx, const char *path, int64_t offset);
void tl_journal_seek(tl_ctx *ctx, tl_journal_reader *reader, int64_t offset);
/* Reads the next row. Returns false if no whole line is left. */
bool tl_journal_next(tl_ctx *ctx, tl_journal_reader *reader, tl_row *row);
/* Reads up to `limit` rows from *offset on, and moves it past them. */
size_t tl_journal_read(tl_ctx *ctx, const char *path, int64_t *offset, tl_row *rows, size_t limit);
