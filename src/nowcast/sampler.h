/* sampler.h: the members of a nowcast on a whole composite, from either kind of nowcaster. */
#pragma once
#include "nowcast/nowcaster.h"
#include "nowcast/sampling.h"

/* Estimates the mean intensity to come from the context alone, which is [context, rows, columns] with NaN
 * where it is masked. */
tl_anticipation tl_sampler_anticipate(tl_ctx *ctx, const tl_nowcaster *nowcaster, const float *context);

/* Makes the members first, first + 1 and so on, in order, a few at a time. A member's noise depends on the
 * seed and its number alone. */
void tl_sampler_members(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_sampling *sampling,
                        const float *context, int first, int count, tl_member_sink *sink, void *payload);
