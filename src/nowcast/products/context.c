#include "nowcast/products/context.h"

#include "base/quantile.h"
#include "nowcast/motion/motion.h"

#include <string.h>

/* Shares of the pixels that any frame of the context has. Filters of clutter mask a few in every frame. */
static const double whole_coverage = 0.97, least_coverage = 0.5;

static const struct {
    const char *key, *remark;
} terms[TL_FRAME_STATES] = {[TL_PARTIAL_FRAME] = {"partial_frames", "partly masked"},
                            [TL_REPEATED_FRAME] = {"repeated_frames", "repeats the frame before"},
                            [TL_FILLED_FRAME] = {"filled_frames", "filled in"}};

static const tl_nowcaster *nowcaster_of(const tl_nowcast_context *context)
{
    return context->start.set.nowcaster;
}

static float *frame_of(const tl_nowcast_context *context, int frame)
{
    return context->values + (size_t)frame * tl_nowcaster_pixels(nowcaster_of(context));
}

static tl_label date_of(const tl_nowcast_context *context, int frame)
{
    const tl_nowcaster *nowcaster = nowcaster_of(context);
    return tl_date_label(context->start.time - (nowcaster->context - 1 - frame) * nowcaster->timestep);
}

/* [frame]: its share of the pixels that are unmasked in any frame. */
static const double *coverages(tl_ctx *ctx, const tl_nowcast_context *context)
{
    int count = nowcaster_of(context)->context;
    size_t pixels = tl_nowcaster_pixels(nowcaster_of(context)), covered = 0;
    double *shares = TL_NEW(ctx, double, (size_t)count);
    for (size_t i = 0; i < pixels; i++) {
        bool in_any = false;
        for (int f = 0; f < count; f++) {
            bool seen = !isnan(context->values[(size_t)f * pixels + i]);
            shares[f] += seen;
            in_any |= seen;
        }
        covered += in_any;
    }

    for (int f = 0; f < count; f++)
        shares[f] /= (double)TL_MAX(covered, 1);
    return shares;
}

static bool repeats(const tl_nowcast_context *context, int frame)
{
    size_t pixels = tl_nowcaster_pixels(nowcaster_of(context));
    const float *values = frame_of(context, frame);
    /* Bytes are compared, so that masked pixels are equal too. */
    if (frame == 0 ||
        memcmp((const char *)values, (const char *)(values - pixels), pixels * sizeof *values) != 0)
        return false;

    for (size_t i = 0; i < pixels; i++)
        if (values[i] > 0)
            return true;
    return false;
}

/* Sets the states. Earlier frames that cover less than the share `needed` are marked to be filled. */
static void judge(tl_ctx *ctx, tl_nowcast_context *context, double needed)
{
    int latest = nowcaster_of(context)->context - 1;
    const double *shares = coverages(ctx, context);
    context->states = TL_NEW(ctx, tl_frame_state, (size_t)latest + 1);
    for (int f = 0; f <= latest; f++) {
        if (f < latest && shares[f] < needed)
            context->states[f] = TL_FILLED_FRAME;
        else if (repeats(context, f))
            context->states[f] = TL_REPEATED_FRAME;
        else if (shares[f] < whole_coverage)
            context->states[f] = TL_PARTIAL_FRAME;
    }
}

static bool has_latest(const tl_nowcast_context *context)
{
    const tl_nowcaster *nowcaster = nowcaster_of(context);
    return !tl_is_all_nan(frame_of(context, nowcaster->context - 1), tl_nowcaster_pixels(nowcaster));
}

tl_nowcast_context tl_nowcast_context_read(tl_ctx *ctx, tl_init_time start)
{
    tl_nowcast_context context = {.start = start, .values = tl_init_time_read_context(ctx, start)};
    tl_check(ctx, has_latest(&context), "the frame at %s is masked everywhere; choose another --date",
             tl_date_label(start.time).text);
    judge(ctx, &context, 0);
    return context;
}

/* The times of the frames in this state, with commas between them. */
static const char *list_frames(tl_ctx *ctx, const tl_nowcast_context *context, tl_frame_state state)
{
    const char *list = "";
    for (int f = 0; f < nowcaster_of(context)->context; f++)
        if (context->states[f] == state)
            list = tl_format(ctx, "%s%s%s", list, *list ? ", " : "", date_of(context, f).text);
    return list;
}

/* The nearest frame that is not to be filled, from `frame` on in the direction -1 or 1; or -1. */
static int nearest_observed(const tl_nowcast_context *context, int frame, int direction)
{
    for (; frame >= 0 && frame < nowcaster_of(context)->context; frame += direction)
        if (context->states[frame] != TL_FILLED_FRAME)
            return frame;
    return -1;
}

/* The motion over all the steps from one frame to the other. */
static tl_motion motion_between(tl_ctx *ctx, const tl_nowcast_context *context, int earlier, int later)
{
    const tl_nowcast_domain *domain = &nowcaster_of(context)->domain;
    size_t pixels = tl_nowcaster_pixels(nowcaster_of(context));
    float *pair = TL_NEW(ctx, float, 2 * pixels);
    memcpy(pair, frame_of(context, earlier), pixels * sizeof *pair);
    memcpy(pair + pixels, frame_of(context, later), pixels * sizeof *pair);
    return tl_motion_estimate(
        ctx, domain->radar->echo,
        (tl_frames){.values = pair, .count = 2, .rows = domain->rows, .columns = domain->columns});
}

/* The motion is that across the gap or, before the first observed frame, that between the first two. */
static void fill(tl_ctx *ctx, const tl_nowcast_context *context, int frame)
{
    int next = nearest_observed(context, frame, 1);
    int earlier = nearest_observed(context, frame, -1), later = next;
    if (earlier < 0) {
        earlier = next;
        later = nearest_observed(context, next + 1, 1);
    }
    tl_scope scope = tl_scope_open(ctx);
    tl_motion motion = motion_between(ctx, context, earlier, later);
    float share = (float)(next - frame) / (float)(later - earlier);

    const tl_nowcast_domain *domain = &nowcaster_of(context)->domain;
    tl_image source = {.rows = domain->rows, .columns = domain->columns, .values = frame_of(context, next)};
    float *values = frame_of(context, frame);
    for (size_t i = 0; tl_ok(ctx) && i < tl_image_size(source); i++) {
        size_t row = i / (size_t)source.columns, column = i % (size_t)source.columns;
        tl_position here = {(float)row, (float)column}, velocity = tl_motion_at(&motion, here);
        tl_position then = {here.row + share * velocity.row, here.column + share * velocity.column};
        float moved = tl_image_interpolate(source, tl_image_locate(source, then));
        values[i] = isnan(moved) || isnan(source.values[i]) ? source.values[i] : moved;
    }
    tl_scope_close(ctx, scope);
}

/* An earlier frame that cannot be read is masked, and a note says why. */
static void read_leniently(tl_ctx *ctx, const tl_nowcast_context *context, int frame)
{
    const tl_nowcaster *nowcaster = nowcaster_of(context);
    int step = frame + 1 - nowcaster->context;
    size_t pixels = tl_nowcaster_pixels(nowcaster);
    tl_scope scope = tl_scope_open(ctx);
    float *values = frame_of(context, frame);
    memcpy(values, tl_init_time_read(ctx, context->start, step, 1), pixels * sizeof *values);

    if (!tl_ok(ctx) && step < 0) {
        tl_note(ctx, "passed over %s", tl_recover(ctx));
        for (size_t i = 0; i < pixels; i++)
            values[i] = NAN;
    }
    tl_scope_close(ctx, scope);
}

tl_nowcast_context tl_nowcast_context_mend(tl_ctx *ctx, tl_init_time start)
{
    int count = start.set.nowcaster->context;
    tl_nowcast_context context = {
        .start = start,
        .values = TL_NEW(ctx, float, (size_t)count * tl_nowcaster_pixels(start.set.nowcaster))};
    for (int f = 0; tl_ok(ctx) && f < count; f++)
        read_leniently(ctx, &context, f);
    tl_check(ctx, has_latest(&context), "its frame is masked everywhere");
    judge(ctx, &context, least_coverage);

    int lacking = 0;
    for (int f = 0; f < count; f++)
        lacking += context.states[f] == TL_FILLED_FRAME;
    tl_check(ctx, lacking == 0 || (2 * lacking <= count && count - lacking >= 2),
             "it needs %d frames, %s apart, and too many are missing or mostly masked: %s", count,
             tl_duration_label((double)start.set.nowcaster->timestep).text,
             list_frames(ctx, &context, TL_FILLED_FRAME));

    for (int f = 0; tl_ok(ctx) && f < count; f++)
        if (context.states[f] == TL_FILLED_FRAME)
            fill(ctx, &context, f);
    return context;
}

void tl_nowcast_context_describe(tl_ctx *ctx, const tl_nowcast_context *context, json_t *fields)
{
    for (tl_frame_state state = TL_SOUND_FRAME + 1; state < TL_FRAME_STATES; state++) {
        const char *list = list_frames(ctx, context, state);
        if (*list)
            json_object_set_new(fields, terms[state].key, json_string(list));
    }
}

const char *tl_nowcast_context_remark(tl_ctx *ctx, const tl_nowcast_context *context)
{
    const char *remark = "";
    for (int f = 0; f < nowcaster_of(context)->context; f++) {
        tl_label date = date_of(context, f);
        if (context->states[f] != TL_SOUND_FRAME)
            remark = tl_format(ctx, "%s%s%.5s %s", remark, *remark ? ", " : "", strchr(date.text, 'T') + 1,
                               terms[context->states[f]].remark);
    }
    return remark;
}
