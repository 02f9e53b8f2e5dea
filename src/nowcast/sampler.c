#include "nowcast/sampler.h"

#include "nowcast/evolution/members.h"
#include "nowcast/latent/members.h"

tl_anticipation tl_sampler_anticipate(tl_ctx *ctx, const tl_nowcaster *nowcaster, const float *context)
{
    if (tl_nowcast_model_evolves(nowcaster->model))
        return tl_evolution_anticipate(ctx, nowcaster, context);
    return tl_latent_anticipate(ctx, nowcaster, context);
}

void tl_sampler_members(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_sampling *sampling,
                        const float *context, int first, int count, tl_member_sink *sink, void *payload)
{
    if (tl_nowcast_model_evolves(nowcaster->model))
        tl_evolution_members(ctx, nowcaster, sampling, context, first, count, sink, payload);
    else
        tl_latent_members(ctx, nowcaster, sampling, context, first, count, sink, payload);
}
