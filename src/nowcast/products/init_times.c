#include "nowcast/products/init_times.h"

#include "base/random.h"
#include "base/text.h"
#include "forecast/init_times.h"

#include <math.h>
#include <strings.h>

tl_event_set tl_event_set_all(tl_ctx *ctx, const tl_nowcaster *nowcaster)
{
    const tl_radar *radar = nowcaster->domain.radar;
    const tl_event **events = TL_NEW(ctx, const tl_event *, radar->n_events);
    for (size_t e = 0; e < radar->n_events; e++)
        events[e] = &radar->events[e];
    return (tl_event_set){.nowcaster = nowcaster, .events = events, .count = radar->n_events};
}

tl_event_set tl_event_set_held_out(const tl_nowcaster *nowcaster)
{
    return (tl_event_set){
        .nowcaster = nowcaster, .events = nowcaster->domain.held_out, .count = nowcaster->domain.n_held_out};
}

static const tl_radar *radar_of(tl_event_set set)
{
    return set.nowcaster->domain.radar;
}

/* The events of SEVIR and of the N-body simulation are each a place of its own, so no window of frames may
 * leave its event. Those of a radar network are stretches of time at one place. */
static bool events_are_places(tl_event_set set)
{
    return radar_of(set)->echo != TL_RAIN_RATE;
}

/* The radar's frame at so many steps from the start, or -1. */
static int64_t frame_at(tl_init_time start, int step)
{
    const tl_radar *radar = radar_of(start.set);
    const tl_event *const *events = start.set.events;
    int64_t time = start.time + step * start.set.nowcaster->timestep;

    size_t e = start.event;
    if (!events_are_places(start.set)) {
        while (e > 0 && time < radar->times[events[e]->first])
            e--;
        while (e + 1 < start.set.count && time >= radar->times[events[e + 1]->first])
            e++;
    }
    return tl_radar_frame(radar, events[e], time);
}

bool tl_init_time_has_frames(tl_init_time start, int leads)
{
    for (int step = leads; step > -start.set.nowcaster->context; step--)
        if (frame_at(start, step) < 0)
            return false;
    return true;
}

float *tl_init_time_read(tl_ctx *ctx, tl_init_time start, int first, int count)
{
    const tl_nowcast_domain *domain = &start.set.nowcaster->domain;
    size_t pixels = tl_nowcaster_pixels(start.set.nowcaster);
    float *frames = TL_NEW(ctx, float, (size_t)count * pixels);

    for (int f = 0; f < count; f++) {
        float *values = frames + (size_t)f * pixels;
        int64_t frame = frame_at(start, first + f);
        if (frame >= 0) {
            tl_radar_read(ctx, domain->radar, (size_t)frame, domain->pooling, values);
        } else {
            for (size_t i = 0; i < pixels; i++)
                values[i] = NAN;
        }
    }
    return frames;
}

float *tl_init_time_read_context(tl_ctx *ctx, tl_init_time start)
{
    int context = start.set.nowcaster->context;
    return tl_init_time_read(ctx, start, 1 - context, context);
}

const char *tl_init_time_event(tl_init_time start)
{
    return events_are_places(start.set) ? start.set.events[start.event]->name : NULL;
}

uint64_t tl_init_time_seed(tl_init_time start, uint64_t seed)
{
    tl_random random = tl_random_stream(seed, (uint64_t)start.time);
    for (const char *c = tl_init_time_event(start); c && *c; c++)
        random = tl_random_stream(tl_random_bits(&random), (unsigned char)*c);
    return tl_random_bits(&random);
}

/* There may be several, since SEVIR has different events under one name. */
static tl_event_set events_named(tl_ctx *ctx, tl_event_set set, const char *name)
{
    if (!events_are_places(set))
        tl_fail_usage(ctx, "--event is for SEVIR and the N-body simulation; give only --date");

    const tl_event **named = TL_NEW(ctx, const tl_event *, set.count);
    size_t count = 0;
    for (size_t e = 0; e < set.count; e++)
        if (strcasecmp(set.events[e]->name, name) == 0)
            named[count++] = set.events[e];
    if (count > 0)
        return (tl_event_set){.nowcaster = set.nowcaster, .events = named, .count = count};

    tl_fail_usage(ctx, "%s has no event '%.100s'; its %zu events run from %s to %s", radar_of(set)->path,
                  name, set.count, set.events[0]->name, set.events[set.count - 1]->name);
    return set;
}

typedef enum { ANY_FRAME, WITH_CONTEXT } frame_choice;

/* The latest such frame. If there is none, the result's event is one past the last. */
static tl_init_time latest(tl_event_set set, frame_choice choice)
{
    tl_init_time best = {.set = set, .event = set.count, .time = INT64_MIN};
    for (size_t remaining = set.count; remaining > 0; remaining--) {
        size_t e = remaining - 1;
        const int64_t *times = radar_of(set)->times + set.events[e]->first;
        for (size_t f = set.events[e]->count; f > 0 && times[f - 1] > best.time; f--) {
            tl_init_time start = {.set = set, .event = e, .time = times[f - 1]};
            if (choice == ANY_FRAME || tl_init_time_has_frames(start, 0))
                best = start;
        }
    }
    return best;
}

tl_init_time tl_init_time_latest(tl_event_set set)
{
    return latest(set, ANY_FRAME);
}

/* The end of the message about a missing frame. */
static const char *suggest_start(tl_ctx *ctx, tl_event_set set)
{
    tl_init_time start = latest(set, WITH_CONTEXT);
    if (start.event == set.count)
        return "no date has them all";

    const char *event = tl_init_time_event(start);
    return tl_format(ctx, "the latest that works is --date %s%s", tl_date_label(start.time).text,
                     event ? tl_format(ctx, " --event %s", event) : "");
}

/* The start lies in the event that has its whole context; failing that, in one that has its frame; failing
 * that, in the first. */
static tl_init_time at_date(tl_ctx *ctx, tl_event_set set, const char *text)
{
    tl_period date = tl_date_option(ctx, "date", text);
    if (date.last - date.first >= 86400)
        tl_fail_usage(ctx, "--date is '%s'; give a time, like 2024-03-01T06:35, or latest", text);

    tl_init_time found = {.set = set, .event = 0, .time = date.first};
    bool found_context = false;
    for (size_t e = 0; e < set.count; e++) {
        tl_init_time start = {.set = set, .event = e, .time = date.first};
        if (tl_radar_frame(radar_of(set), set.events[e], start.time) < 0)
            continue;

        bool has_context = tl_init_time_has_frames(start, 0);
        if (!found_context) {
            found = start;
            found_context = has_context;
        } else if (has_context && !tl_equal(set.events[found.event]->name, set.events[e]->name)) {
            tl_fail_usage(ctx, "the events %s and %s both have the date %s; choose one with --event",
                          set.events[found.event]->name, set.events[e]->name, tl_date_label(start.time).text);
        }
    }
    return found;
}

tl_init_time tl_init_time_choose(tl_ctx *ctx, tl_event_set set, const char *date, const char *event)
{
    const tl_nowcaster *nowcaster = set.nowcaster;
    if (event)
        set = events_named(ctx, set, event);
    bool wants_latest = !date || strcasecmp(date, "latest") == 0;
    tl_init_time start = wants_latest ? latest(set, ANY_FRAME) : at_date(ctx, set, date);

    for (int step = 0; tl_ok(ctx) && step > -nowcaster->context; step--)
        tl_check(ctx, frame_at(start, step) >= 0,
                 "%s has no frame at %s, and a nowcast from %s needs %d frames, %s apart; %s",
                 radar_of(set)->path, tl_date_label(start.time + step * nowcaster->timestep).text,
                 tl_date_label(start.time).text, nowcaster->context,
                 tl_duration_label((double)nowcaster->timestep).text, suggest_start(ctx, set));
    return start;
}
