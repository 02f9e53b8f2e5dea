/* rewind.h: takes the rows of an abandoned course out of a journal, and keeps the list of such rewinds in
 * rewinds.json beside it.
 *
 * A rewind enters the list first, with the first row that it takes and that row's place. Then one rename
 * replaces the journal. It counts only once that row is gone, so neither a crash nor a reader in between
 * finds a list and a journal that disagree. */
#pragma once
#include "track/journal_reader.h"

/* The rows of `first_step` or later that start in a range of bytes. */
typedef struct {
    int64_t first_step, from, until;
} tl_cut;

/* Moves the rows of the cut to <into>/metrics-<number of the rewind>.jsonl. Does nothing if there are none.
 */
void tl_rewind(tl_ctx *ctx, const char *path, tl_cut cut, const char *into);

/* Returns the rewinds that led to the reader's version of the journal, oldest first. Each has a "time" in
 * milliseconds since 1970, the last "step" that kept all its rows, and the "offset" up to which no byte
 * changed. Moves the reader. */
json_t *tl_rewind_list(tl_ctx *ctx, tl_journal_reader *reader);
