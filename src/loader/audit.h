/* audit.h: reading dates before they are needed, to find what is wrong with them early. All ranks make these
 * calls, and share the reading. */
#pragma once
#include "loader/source.h"

/* Refuses a period of which the data gives only a small part, and notes any other shortfall. `key` names it.
 * One that `only_bounds` the dates is never refused.
 */
void tl_check_shortfall(tl_ctx *ctx, const tl_source *source, tl_period period, tl_samples samples,
                        const char *key, bool only_bounds);

/* Screens all dates of the samples, and keeps the samples that are sound. Refuses data that is mostly
 * damaged. Unless `key` is NULL, it also refuses a variable that has no value at all in the dates which that
 * names. */
void tl_keep_sound_samples(tl_ctx *ctx, const tl_source *source, tl_samples *samples, const char *key);
/* For samples that are screened as they are drawn: the same refusals from a part of their dates, whose
 * checksums go into the ledger. */
void tl_audit_samples(tl_ctx *ctx, const tl_source *source, tl_samples samples, const char *key);
/* Takes over a stored ledger, and reads a part of its dates again, to refuse other data. */
void tl_audit_ledger(tl_ctx *ctx, const tl_source *source, const json_t *stored);
