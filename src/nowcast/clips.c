#include "nowcast/clips.h"

#include "base/memory.h"
#include "base/random.h"

#include <math.h>
#include <stdlib.h>

enum { SYMMETRIES = 8, TRIES = 16 };

typedef struct {
    int64_t time;
    const tl_event *event;
} window;

static int earlier(const void *one, const void *other)
{
    const window *a = one, *b = other;
    return a->time != b->time ? TL_COMPARE(a->time, b->time) : TL_COMPARE(a->event, b->event);
}

tl_windows tl_windows_of(tl_ctx *ctx, const tl_recipe *recipe, size_t domain, const tl_radar *radar,
                         int length, bool held_out)
{
    tl_windows windows = {0, TL_NEW(ctx, int64_t, radar->n_frames),
                          TL_NEW(ctx, const tl_event *, radar->n_frames)};
    tl_scope scope = tl_scope_open(ctx);
    window *found = TL_NEW(ctx, window, radar->n_frames);
    for (const tl_event *event = radar->events; event < radar->events + radar->n_events; event++) {
        if (!(held_out ? tl_is_held_out : tl_is_trained_on)(recipe, domain, radar, event))
            continue;
        for (const int64_t *time = radar->times + event->first;
             time < radar->times + event->first + event->count; time++) {
            int whole = 1;
            while (whole < length &&
                   tl_radar_frame(radar, event, *time + whole * recipe->nowcast.timestep) >= 0)
                whole++;
            if (whole == length)
                found[windows.count++] = (window){*time, event};
        }
    }
    qsort(found, windows.count, sizeof *found, earlier);
    for (size_t i = 0; i < windows.count; i++) {
        windows.times[i] = found[i].time;
        windows.events[i] = found[i].event;
    }
    tl_scope_close(ctx, scope);
    return windows;
}

/* Frame f lies in slot f modulo their number. */
struct tl_reel {
    const tl_recipe *recipe;
    const tl_nowcast_domain *coverage;
    tl_frame_ledger *ledger;
    size_t slots, pixels;
    size_t *held; /* [slot]: its frame plus one */
    float *values;
};

tl_reel *tl_reel_new(tl_ctx *ctx, const tl_recipe *recipe, const tl_nowcast_domain *coverage,
                     tl_frame_ledger *ledger, int64_t bytes)
{
    tl_reel *reel = TL_NEW(ctx, tl_reel, 1);
    size_t pixels = (size_t)coverage->rows * (size_t)coverage->columns,
           slots = TL_MIN(TL_MAX((size_t)bytes / (pixels * sizeof(float)), 1), coverage->radar->n_frames);
    *reel = (tl_reel){recipe,
                      coverage,
                      ledger,
                      slots,
                      pixels,
                      TL_NEW(ctx, size_t, slots),
                      tl_map(ctx, (int64_t)(slots * pixels * sizeof(float)))};
    return reel;
}

/* NULL if there is none, and after an error. */
static const float *frame_at(tl_ctx *ctx, tl_reel *reel, const tl_event *event, int64_t time)
{
    int64_t frame = tl_radar_frame(reel->coverage->radar, event, time);
    if (frame < 0 || !tl_ok(ctx))
        return NULL;
    size_t slot = (size_t)frame % reel->slots;
    if (reel->held[slot] != (size_t)frame + 1)
        tl_frame_ledger_read(ctx, reel->ledger, (size_t)frame, reel->values + slot * reel->pixels);
    reel->held[slot] = tl_ok(ctx) ? (size_t)frame + 1 : 0;
    return tl_ok(ctx) ? reel->values + slot * reel->pixels : NULL;
}

void tl_clip_read(tl_ctx *ctx, tl_reel *reel, const tl_clip *clip, int64_t time, float *out)
{
    const float *frame = frame_at(ctx, reel, clip->event, time);
    int crop = reel->recipe->nowcast.crop, rows = reel->coverage->rows, columns = reel->coverage->columns;
    for (int i = 0; i < crop; i++) {
        for (int j = 0; j < crop; j++) {
            int down = clip->symmetry & 4 ? j : i, across = clip->symmetry & 4 ? i : j,
                row = clip->row + (clip->symmetry & 2 ? crop - 1 - down : down),
                column = clip->column + (clip->symmetry & 1 ? crop - 1 - across : across);
            *out++ = frame && row < rows && column < columns
                         ? frame[(size_t)row * (size_t)columns + (size_t)column]
                         : NAN;
        }
    }
}

static int places_along(int length, int crop, bool on_lattice)
{
    return 1 + (int)tl_units(TL_MAX(length - crop, 0), on_lattice ? crop / 2 : 1);
}

static int draw_place(tl_random *random, int length, int crop, bool on_lattice)
{
    int gaps = places_along(length, crop, on_lattice) - 1;
    return gaps > 0 ? (int)tl_random_index(random, (size_t)gaps + 1) * (length - crop) / gaps : 0;
}

int64_t tl_clip_variants(const tl_reel *reel)
{
    int crop = reel->recipe->nowcast.crop;
    return (int64_t)places_along(reel->coverage->rows, crop, true) *
           places_along(reel->coverage->columns, crop, true) *
           (reel->recipe->nowcast.augment ? SYMMETRIES : 1);
}

/* From 0 to 1. It looks at the context alone, so the model's view of what follows a context stays unbiased.
 */
static double appeal_of(const tl_reel *reel, const float *frame, int top, int left)
{
    int crop = reel->recipe->nowcast.crop, rows = TL_MIN(crop, reel->coverage->rows),
        columns = TL_MIN(crop, reel->coverage->columns);
    float faint = tl_value_of(reel->coverage->radar->echo, 0.05F);
    int seen = 0, wet = 0;
    for (int row = top; frame && row < top + rows; row++) {
        for (const float *v = frame + (size_t)row * (size_t)reel->coverage->columns + left,
                         *end = v + columns;
             v < end; v++) {
            seen += !isnan(*v);
            wet += *v > faint;
        }
    }
    return fmin(2.0 * seen / rows / columns, 1) * fmin(0.05 + 5.0 * wet / rows / columns, 1);
}

tl_clip tl_clip_draw(tl_ctx *ctx, tl_reel *reel, const tl_windows *windows, tl_pick_rule rule)
{
    const tl_recipe *recipe = reel->recipe;
    tl_random random = tl_random_stream(rule.seed, (uint64_t)rule.number);
    size_t index = rule.validation ? (size_t)rule.number * windows->count / (size_t)rule.batch
                                   : tl_random_index(&random, windows->count);
    tl_clip clip = {windows->events[index], .time = windows->times[index]};
    clip.key = tl_random_bits(&random);
    clip.symmetry =
        recipe->nowcast.augment && !rule.validation ? (int)tl_random_index(&random, SYMMETRIES) : 0;
    /* The golden ratio keeps the phase apart from the order of the windows. */
    clip.phase = rule.validation ? fmod(0.5 + 0.6180339887498949 * (double)rule.number, 1)
                                 : ((double)(rule.number % rule.batch) + tl_random_uniform(&random, 0, 1)) /
                                       (double)rule.batch;
    if (reel->coverage->rows <= recipe->nowcast.crop && reel->coverage->columns <= recipe->nowcast.crop)
        return clip;
    const float *frame = frame_at(ctx, reel, clip.event, clip.time + rule.judged * recipe->nowcast.timestep);
    double best = -1;
    for (int attempt = 0; attempt < TRIES; attempt++) {
        int row = draw_place(&random, reel->coverage->rows, recipe->nowcast.crop, rule.on_lattice);
        int column = draw_place(&random, reel->coverage->columns, recipe->nowcast.crop, rule.on_lattice);
        double appeal = appeal_of(reel, frame, row, column);
        bool taken = tl_random_uniform(&random, 0, 1) < appeal;
        if (taken || appeal > best) {
            clip.row = row;
            clip.column = column;
            best = appeal;
        }
        if (taken)
            break;
    }
    return clip;
}
