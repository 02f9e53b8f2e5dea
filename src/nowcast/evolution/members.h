/* members.h: the members of an evolution nowcaster. The network passes once over each lead, however many
 * members there are. The functions are those of nowcast/sampler.h. */
#pragma once
#include "nowcast/nowcaster.h"
#include "nowcast/sampling.h"

tl_anticipation tl_evolution_anticipate(tl_ctx *ctx, const tl_nowcaster *nowcaster, const float *context);
void tl_evolution_members(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_sampling *sampling,
                          const float *context, int first, int count, tl_member_sink *sink, void *payload);
