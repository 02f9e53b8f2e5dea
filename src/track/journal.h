/* journal.h: metrics.jsonl, which has a line for each value and each key and step once. */
#pragma once
#include "track/journal_reader.h"
#include "track/keys.h"

/* Moves the rows after `step` from the journal of a run's folder to a file in the folder `into`. Does nothing
 * if there are none, and a crash leaves all or none of it done. The next sync replaces the run on any server
 * that has such rows. A tl_journal that was opened before must take no more rows. */
void tl_journal_rewind(tl_ctx *ctx, const char *folder, int64_t step, const char *into);

/* A journal that is open for writing. NULL stands for one that drops all rows. */
typedef struct tl_journal tl_journal;

/* Opens it for appending rows from `step` on. A line that a crash cut short is removed. */
tl_journal *tl_journal_open(tl_ctx *ctx, const char *path, int64_t step);
/* The key passes through tl_mlflow_key. A resumed run repeats the steps after its checkpoint: a row that the
 * journal has already is left out. If its value differs beyond rounding, the run has taken another course,
 * and the old row and those after it move to the folder "abandoned". Keys under system/ and throughput/ may
 * differ freely. */
void tl_journal_log(tl_ctx *ctx, tl_journal *journal, const char *key, int64_t step, double value);
/* Hands the rows to the system and, if `durable`, waits until they are on disk. */
void tl_journal_flush(tl_ctx *ctx, tl_journal *journal, bool durable);
