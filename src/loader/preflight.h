/* preflight.h: reads dates before they are needed, to find early what is wrong with them. All ranks make
 * these calls, and share the reading. A `key` is the setting that names the dates, for messages. */
#pragma once
#include "loader/source.h"

/* Refuses a period of which the data gives only a small part, and warns of any other shortfall. A period that
 * `only_bounds` the dates, and does not ask for all of them, is never refused. */
void tl_preflight_coverage(tl_ctx *ctx, const tl_source *source, tl_period period, tl_samples samples,
                           const char *key, bool only_bounds);

/* Screens all dates of the samples, and keeps the samples that have no damaged date. Refuses data that is
 * mostly damaged. Unless `key` is NULL, it also refuses a variable that has next to no values on these dates.
 */
void tl_preflight_keep_intact(tl_ctx *ctx, const tl_source *source, tl_samples *samples, const char *key);
/* The same without a key, and without reading again the dates that were found intact before. */
void tl_preflight_screen_rest(tl_ctx *ctx, const tl_source *source, tl_samples *samples);
/* Makes the same refusals from a part of the dates, and logs their checksums. It is for training samples,
 * which are screened as they are drawn. */
void tl_preflight_samples(tl_ctx *ctx, const tl_source *source, tl_samples samples, const char *key);
/* For a resumed run: takes over the checksums that its checkpoint has `stored`, and reads a part of those
 * dates again, to refuse other data. */
void tl_preflight_resume(tl_ctx *ctx, const tl_source *source, const json_t *stored);
