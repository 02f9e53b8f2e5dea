#include "nowcast/motion/advection.h"

#include "base/threads.h"

tl_position *tl_advection_begin(tl_ctx *ctx, int rows, int columns)
{
    tl_position *origins = TL_NEW(ctx, tl_position, (size_t)rows * (size_t)columns), *next = origins;
    for (int row = 0; row < rows; row++)
        for (int column = 0; column < columns; column++)
            *next++ = (tl_position){(float)row, (float)column};
    return origins;
}

typedef struct {
    const tl_motion *motion;
    tl_position *origins;
} tracing;

static void trace_back(void *payload, int64_t begin, int64_t end)
{
    const tracing *t = payload;
    for (tl_position *at = t->origins + begin; at < t->origins + end; at++) {
        tl_position velocity = tl_motion_at(t->motion, *at);
        tl_position halfway = {at->row - velocity.row / 2, at->column - velocity.column / 2};
        velocity = tl_motion_at(t->motion, halfway);
        *at = (tl_position){at->row - velocity.row, at->column - velocity.column};
    }
}

void tl_advection_trace(tl_ctx *ctx, const tl_motion *motion, tl_position *origins, size_t count)
{
    tl_parallel_for(ctx, (int64_t)count, 2048, trace_back, &(tracing){.motion = motion, .origins = origins});
}

void tl_advection_extrapolate(tl_ctx *ctx, tl_echo echo, tl_frames context, int leads, float *out)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_motion motion = tl_motion_estimate(ctx, echo, context);
    tl_image echoes = tl_image_new(ctx, context.rows, context.columns);
    size_t pixels = tl_image_size(echoes);
    const float *last = context.values + (size_t)(context.count - 1) * pixels;
    for (size_t i = 0; i < pixels; i++)
        echoes.values[i] = isnan(last[i]) ? 0 : last[i];

    tl_position *origins = tl_advection_begin(ctx, context.rows, context.columns);
    for (int lead = 0; lead < leads; lead++) {
        tl_advection_trace(ctx, &motion, origins, pixels);
        for (size_t i = 0; i < pixels; i++) {
            bool inside = tl_image_contains(echoes, origins[i]);
            float value = inside ? tl_image_interpolate(echoes, tl_image_locate(echoes, origins[i])) : 0;
            *out++ = isnan(last[i]) ? NAN : value;
        }
    }
    tl_scope_close(ctx, scope);
}
