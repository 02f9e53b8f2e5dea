#include "nowcast/training/clips.h"

#include "base/memory.h"
#include "base/random.h"
#include "nowcast/settings.h"

#include <math.h>
#include <stdlib.h>

/* A clip tries at most this many places for its crop. */
enum { TRIES = 16 };

typedef struct {
    int64_t time;
    const tl_event *event;
} window;

static int earlier(const void *one, const void *other)
{
    const window *a = one, *b = other;
    return a->time != b->time ? TL_COMPARE(a->time, b->time) : TL_COMPARE(a->event, b->event);
}

static bool has_no_gap(const tl_radar *radar, window start, int length, int64_t timestep)
{
    for (int frame = 1; frame < length; frame++)
        if (tl_radar_frame(radar, start.event, start.time + frame * timestep) < 0)
            return false;
    return true;
}

tl_clip_windows tl_clip_windows_find(tl_ctx *ctx, const tl_recipe *recipe, size_t domain,
                                     const tl_radar *radar, int length, tl_event_filter *takes)
{
    tl_clip_windows windows = {.times = TL_NEW(ctx, int64_t, radar->n_frames),
                               .events = TL_NEW(ctx, const tl_event *, radar->n_frames)};
    tl_scope scope = tl_scope_open(ctx);
    window *found = TL_NEW(ctx, window, radar->n_frames);
    for (const tl_event *event = radar->events; event < radar->events + radar->n_events; event++) {
        if (!takes(recipe, domain, radar, event))
            continue;
        for (size_t frame = event->first; frame < event->first + event->count; frame++) {
            window start = {.time = radar->times[frame], .event = event};
            if (has_no_gap(radar, start, length, tl_nowcast_settings(recipe)->nowcast.timestep))
                found[windows.count++] = start;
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

/* Frame f lies in slot f modulo the number of slots. */
struct tl_frame_cache {
    const tl_recipe *recipe;
    const tl_nowcast_domain *domain;
    tl_read_ahead *ahead;
    tl_frame_ledger *ledger;
    double waited; /* seconds */
    size_t slots, pixels;
    size_t *held;  /* [slot]: its frame plus one, or 0 if it is empty */
    float *values; /* [slot, pixel] */
};

tl_frame_cache *tl_frame_cache_new(tl_ctx *ctx, const tl_recipe *recipe, const tl_nowcast_domain *domain,
                                   tl_read_ahead *ahead, tl_frame_ledger *ledger, int64_t bytes)
{
    size_t pixels = (size_t)domain->rows * (size_t)domain->columns;
    size_t affordable = TL_MAX((size_t)bytes / (pixels * sizeof(float)), 1);
    size_t slots = TL_MIN(affordable, domain->radar->n_frames);

    tl_frame_cache *cache = TL_NEW(ctx, tl_frame_cache, 1);
    *cache = (tl_frame_cache){.recipe = recipe,
                              .domain = domain,
                              .ahead = ahead,
                              .ledger = ledger,
                              .slots = slots,
                              .pixels = pixels,
                              .held = TL_NEW(ctx, size_t, slots),
                              .values = tl_memory_map(ctx, (int64_t)(slots * pixels * sizeof(float)))};
    return cache;
}

double tl_frame_cache_waited(const tl_frame_cache *cache)
{
    return cache->waited;
}

void tl_clip_expect(const tl_frame_cache *cache, const tl_clip *clip, int64_t time)
{
    int64_t frame = tl_radar_frame(cache->domain->radar, clip->event, time);
    if (frame >= 0 && cache->held[(size_t)frame % cache->slots] != (size_t)frame + 1)
        tl_read_ahead_request(cache->ahead, (size_t)frame);
}

/* NULL if the event has no frame at that time, and after an error. */
static const float *frame_at(tl_ctx *ctx, tl_frame_cache *cache, const tl_event *event, int64_t time)
{
    int64_t frame = tl_radar_frame(cache->domain->radar, event, time);
    if (frame < 0 || !tl_ok(ctx))
        return NULL;

    size_t slot = (size_t)frame % cache->slots;
    float *values = cache->values + slot * cache->pixels;
    if (cache->held[slot] != (size_t)frame + 1) {
        double began = tl_clock();
        tl_read_ahead_take(ctx, cache->ahead, (size_t)frame, values);
        tl_frame_ledger_check(ctx, cache->ledger, (size_t)frame, values);
        cache->waited += tl_clock() - began;
    }
    cache->held[slot] = tl_ok(ctx) ? (size_t)frame + 1 : 0;
    return tl_ok(ctx) ? values : NULL;
}

void tl_clip_read(tl_ctx *ctx, tl_frame_cache *cache, const tl_clip *clip, int64_t time, float *out)
{
    tl_crop_cut(cache->domain, frame_at(ctx, cache, clip->event, time), clip->crop, out);
}

static int places_along(int length, int crop, bool on_lattice)
{
    return 1 + (int)tl_divide_up(TL_MAX(length - crop, 0), on_lattice ? crop / 2 : 1);
}

static int draw_place(tl_random *random, int length, int crop, bool on_lattice)
{
    int gaps = places_along(length, crop, on_lattice) - 1;
    return gaps > 0 ? (int)tl_random_index(random, (size_t)gaps + 1) * (length - crop) / gaps : 0;
}

int64_t tl_clip_variants(const tl_recipe *recipe, const tl_nowcast_domain *domain)
{
    int crop = tl_nowcast_settings(recipe)->nowcast.crop;
    return (int64_t)places_along(domain->rows, crop, true) * places_along(domain->columns, crop, true) *
           (tl_nowcast_settings(recipe)->nowcast.augment ? TL_SYMMETRIES : 1);
}

/* The chance, from 0 to 1, with which a crop is accepted. It grows with the shares of its pixels that are not
 * masked and that are wet. `frame` may be NULL. */
static double acceptance_of(const tl_nowcast_domain *domain, const float *frame, tl_crop crop)
{
    int rows = TL_MIN(crop.side, domain->rows), columns = TL_MIN(crop.side, domain->columns);
    float faint = tl_value_of(domain->radar->echo, 0.05F);
    int seen = 0, wet = 0;
    for (int row = crop.row; frame && row < crop.row + rows; row++) {
        const float *values = frame + (size_t)row * (size_t)domain->columns + crop.column;
        for (int i = 0; i < columns; i++) {
            seen += !isnan(values[i]);
            wet += values[i] > faint;
        }
    }
    return fmin(2.0 * seen / rows / columns, 1) * fmin(0.05 + 5.0 * wet / rows / columns, 1);
}

/* Takes the first place that is accepted, or else the best of those that it tried. The choice looks at the
 * context alone, so the model's view of what follows a context stays unbiased. */
static void place_crop(tl_ctx *ctx, tl_frame_cache *cache, tl_clip_rule rule, tl_random *random,
                       tl_clip *clip)
{
    const tl_nowcast_domain *domain = cache->domain;
    const float *frame =
        frame_at(ctx, cache, clip->event,
                 clip->time + rule.judged * tl_nowcast_settings(cache->recipe)->nowcast.timestep);
    double best = -1;
    for (int attempt = 0; attempt < TRIES; attempt++) {
        tl_crop crop = clip->crop;
        crop.row = draw_place(random, domain->rows, crop.side, rule.on_lattice);
        crop.column = draw_place(random, domain->columns, crop.side, rule.on_lattice);

        double acceptance = acceptance_of(domain, frame, crop);
        bool accepted = tl_random_uniform(random, 0, 1) < acceptance;
        if (accepted || acceptance > best) {
            clip->crop = crop;
            best = acceptance;
        }
        if (accepted)
            return;
    }
}

static double draw_phase(tl_clip_rule rule, tl_random *random)
{
    /* The golden ratio keeps the phase apart from the order of the windows. */
    if (rule.validation)
        return fmod(0.5 + 0.6180339887498949 * (double)rule.number, 1);
    return ((double)(rule.number % rule.batch) + tl_random_uniform(random, 0, 1)) / (double)rule.batch;
}

/* Sets `random` to the clip's stream, from which the place of its crop is drawn next. */
static tl_clip draw_window(const tl_frame_cache *cache, const tl_clip_windows *windows, tl_clip_rule rule,
                           tl_random *random)
{
    int side = tl_nowcast_settings(cache->recipe)->nowcast.crop;
    *random = tl_random_stream(rule.seed, (uint64_t)rule.number);
    size_t index = rule.validation ? (size_t)rule.number * windows->count / (size_t)rule.batch
                                   : tl_random_index(random, windows->count);

    tl_clip clip = {.event = windows->events[index], .time = windows->times[index], .crop = {.side = side}};
    clip.key = tl_random_bits(random);
    if (tl_nowcast_settings(cache->recipe)->nowcast.augment && !rule.validation)
        clip.crop.symmetry = (int)tl_random_index(random, TL_SYMMETRIES);
    clip.phase = draw_phase(rule, random);
    return clip;
}

tl_clip tl_clip_foresee(const tl_frame_cache *cache, const tl_clip_windows *windows, tl_clip_rule rule)
{
    tl_random random;
    return draw_window(cache, windows, rule, &random);
}

tl_clip tl_clip_draw(tl_ctx *ctx, tl_frame_cache *cache, const tl_clip_windows *windows, tl_clip_rule rule)
{
    tl_random random;
    tl_clip clip = draw_window(cache, windows, rule, &random);
    if (cache->domain->rows > clip.crop.side || cache->domain->columns > clip.crop.side)
        place_crop(ctx, cache, rule, &random, &clip);
    return clip;
}
