/* journal.h: metrics.jsonl, which has a line for each value and each key and step once. */
#pragma once
#include "base/json.h"

typedef struct {
    const char *key;
    int64_t step, timestamp; /* milliseconds since 1970 */
    double value;
} tl_row;

/* Characters that MLflow refuses in a key become underscores. */
const char *tl_mlflow_key(tl_ctx *ctx, const char *key);
/* A new reference. NaN and the infinities become the strings that MLflow uses. */
json_t *tl_row_json(tl_row row);
/* Borrows the key. False if it is no row. */
bool tl_row_parse(const json_t *json, tl_row *row);

/* Reads up to `limit` whole lines from *offset on, and moves it past them. A file that does not exist is
 * empty. */
size_t tl_journal_read(tl_ctx *ctx, const char *path, int64_t *offset, tl_row *rows, size_t limit);

/* NULL takes no rows. */
typedef struct tl_journal tl_journal;

/* For appending, from `step` on. A line that a crash cut short is removed. */
tl_journal *tl_journal_open(tl_ctx *ctx, const char *path, int64_t step);
/* Does nothing if the journal had the key and step when it was opened: a resumed run repeats the steps after
 * its checkpoint. The key passes through tl_mlflow_key. */
void tl_journal_log(tl_ctx *ctx, tl_journal *journal, const char *key, int64_t step, double value);
/* Hands the rows to the system and, if `durable`, waits until they are on disk. */
void tl_journal_flush(tl_ctx *ctx, tl_journal *journal, bool durable);
