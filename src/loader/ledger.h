/* ledger.h: what is known of each date of a source: that it is damaged, or the checksum that its values had.
 * All ranks keep the same ledger. */
#pragma once
#include "loader/source.h"

tl_ledger *tl_ledger_new(tl_ctx *ctx, size_t n_global_dates);

/* Fills in the readings that other ranks have made. Each is made by one rank, and zeroed on the others. */
void tl_share_readings(tl_ctx *ctx, tl_reading *readings, size_t count);
/* Fails if the date was sound and now has other values. */
void tl_ledger_check(tl_ctx *ctx, const tl_source *source, const tl_reading *reading);
/* The same, and fails if it is damaged. */
void tl_require_sound(tl_ctx *ctx, const tl_source *source, const tl_reading *reading);
/* Checks the reading and records it. Notes damage that is new. No loader of the source may run if there is
 * any. With `drawn`, the date is one of a random sample, which tells how many more may be damaged. */
void tl_ledger_enter(tl_ctx *ctx, const tl_source *source, const tl_reading *reading, bool drawn);
/* Counts the samples' dates among those that are in use. Returns them, in order. */
tl_samples tl_ledger_use(tl_ctx *ctx, const tl_source *source, tl_samples samples);

/* Whether no date of the sample is known to be damaged. */
bool tl_is_sound(const tl_source *source, int64_t time, int steps);
size_t tl_damaged_count(const tl_source *source);
/* Fails if more dates are damaged than the policy allows. */
void tl_limit_damage(tl_ctx *ctx, const tl_source *source);
/* Fails, with the remedies. `extent` says how many more dates are like that, and may be NULL. */
void tl_refuse_damage(tl_ctx *ctx, const tl_source *source, const tl_damage *damage, const char *extent);
/* Appends `date`, `dataset`, `variable` and `reason` of each damaged date to the list, unless it has them. */
void tl_list_damage(tl_ctx *ctx, const tl_source *source, json_t *list);

/* A new reference, for a checkpoint. */
json_t *tl_ledger_json(const tl_source *source);
/* Takes over the checksums of one, whose dates the data must still have. Sets the dates that were sound and
 * those that were damaged, in order. */
void tl_ledger_restore(tl_ctx *ctx, const tl_source *source, const json_t *stored, tl_samples *sound,
                       tl_samples *damaged);
