/* integrity.h: keeps a run from using damaged dates, or data that has changed since the run began. It works
 * on the source's log of dates, which all ranks keep alike. */
#pragma once
#include "loader/source.h"

/* Fails if the date has been read before, and had other values then. */
void tl_integrity_check_unchanged(tl_ctx *ctx, const tl_source *source, const tl_reading *reading);
/* Fails if the date has changed, or is damaged. */
void tl_integrity_require(tl_ctx *ctx, const tl_source *source, const tl_reading *reading);
/* Checks that the date has not changed, logs the reading, and notes damage that is new. If it has damage, no
 * loader of the source may be running. A date that is `drawn` belongs to a random sample, which tells how
 * many more may be damaged. */
void tl_integrity_record(tl_ctx *ctx, const tl_source *source, const tl_reading *reading, bool drawn);
/* Counts the dates of the samples among those that are in use. Returns these dates, in order. */
tl_samples tl_integrity_use_dates(tl_ctx *ctx, const tl_source *source, tl_samples samples);

/* Whether the date has been read, and had no damage. */
bool tl_integrity_was_intact(const tl_source *source, int64_t time);
/* Whether no date of the sample is known to be damaged. */
bool tl_integrity_is_intact(const tl_source *source, int64_t time, int steps);
size_t tl_integrity_damaged_count(const tl_source *source);
/* Fails if more dates are damaged than the policy allows. */
void tl_integrity_limit_damage(tl_ctx *ctx, const tl_source *source);
/* Appends an object with `date`, `dataset`, `variable` and `reason` to the list for each damaged date, unless
 * the list has it already. */
void tl_integrity_list_damage(tl_ctx *ctx, const tl_source *source, json_t *list);

/* Returns a new reference to the checksums and the damaged dates, for a checkpoint. */
json_t *tl_integrity_json(const tl_source *source);

typedef struct {
    tl_samples intact, damaged; /* dates, in order */
} tl_restored_dates;

/* Takes over the checksums that tl_integrity_json has stored. The data must still have their dates. */
tl_restored_dates tl_integrity_restore(tl_ctx *ctx, const tl_source *source, const json_t *stored);
