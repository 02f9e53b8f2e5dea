#include "nowcast/init_times.h"

#include "base/random.h"
#include "base/text.h"
#include "forecast/init_times.h"

#include <math.h>
#include <strings.h>

tl_holdings tl_all_holdings(tl_ctx *ctx, const tl_nowcaster *nowcaster)
{
    const tl_radar *radar = nowcaster->coverage.radar;
    const tl_event **events = TL_NEW(ctx, const tl_event *, radar->n_events);
    for (size_t e = 0; e < radar->n_events; e++)
        events[e] = &radar->events[e];
    return (tl_holdings){nowcaster, events, radar->n_events};
}

tl_holdings tl_held_out_holdings(const tl_nowcaster *nowcaster)
{
    return (tl_holdings){nowcaster, nowcaster->coverage.held_out, nowcaster->coverage.n_held_out};
}

bool tl_events_stand_apart(const tl_radar *radar)
{
    return radar->echo != TL_RAIN_RATE;
}

static const tl_radar *radar_of(tl_holdings holdings)
{
    return holdings.nowcaster->coverage.radar;
}

/* Or -1. */
static int64_t frame_at(tl_origin origin, int step)
{
    const tl_radar *radar = radar_of(origin.holdings);
    const tl_event *const *events = origin.holdings.events;
    int64_t time = origin.time + step * origin.holdings.nowcaster->timestep;
    size_t e = origin.event;
    if (!tl_events_stand_apart(radar)) {
        while (e > 0 && time < radar->times[events[e]->first])
            e--;
        while (e + 1 < origin.holdings.count && time >= radar->times[events[e + 1]->first])
            e++;
    }
    return tl_radar_frame(radar, events[e], time);
}

bool tl_origin_has(tl_origin origin, int leads)
{
    for (int step = leads; step > -origin.holdings.nowcaster->context; step--)
        if (frame_at(origin, step) < 0)
            return false;
    return true;
}

float *tl_origin_read(tl_ctx *ctx, tl_origin origin, int first, int count)
{
    const tl_nowcast_domain *coverage = &origin.holdings.nowcaster->coverage;
    size_t pixels = tl_pixels(origin.holdings.nowcaster);
    float *frames = TL_NEW(ctx, float, (size_t)count * pixels), *to = frames;
    for (int step = first; step < first + count; step++, to += pixels) {
        int64_t frame = frame_at(origin, step);
        if (frame >= 0)
            tl_radar_read(ctx, coverage->radar, (size_t)frame, coverage->pooling, to);
        for (size_t i = 0; frame < 0 && i < pixels; i++)
            to[i] = NAN;
    }
    return frames;
}

const char *tl_origin_event(tl_origin origin)
{
    return tl_events_stand_apart(radar_of(origin.holdings)) ? origin.holdings.events[origin.event]->name
                                                            : NULL;
}

uint64_t tl_origin_seed(tl_origin origin, uint64_t seed)
{
    tl_random random = tl_random_stream(seed, (uint64_t)origin.time);
    for (const char *c = tl_origin_event(origin); c && *c; c++)
        random = tl_random_stream(tl_random_bits(&random), (unsigned char)*c);
    return tl_random_bits(&random);
}

bool tl_is_blank(const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!isnan(values[i]))
            return false;
    return true;
}

/* SEVIR has different events under one name. */
static tl_holdings events_named(tl_ctx *ctx, tl_holdings holdings, const char *name)
{
    if (!tl_events_stand_apart(radar_of(holdings)))
        tl_fail_usage(ctx, "--event is for SEVIR and the N-body simulation; give only --date");
    const tl_event **named = TL_NEW(ctx, const tl_event *, holdings.count);
    size_t count = 0;
    for (size_t e = 0; e < holdings.count; e++)
        if (strcasecmp(holdings.events[e]->name, name) == 0)
            named[count++] = holdings.events[e];
    if (count > 0)
        return (tl_holdings){holdings.nowcaster, named, count};
    tl_fail_usage(ctx, "%s has no event '%.100s'; its %zu events run from %s to %s", radar_of(holdings)->path,
                  name, holdings.count, holdings.events[0]->name, holdings.events[holdings.count - 1]->name);
    return holdings;
}

/* Of all frames or, with `whole`, of those that have their context. Without one, its event is past the last.
 */
static tl_origin latest(tl_holdings holdings, bool whole)
{
    tl_origin best = {holdings, holdings.count, INT64_MIN};
    for (size_t e = holdings.count; e-- > 0;) {
        const int64_t *times = radar_of(holdings)->times + holdings.events[e]->first;
        for (size_t f = holdings.events[e]->count; f > 0 && times[f - 1] > best.time; f--)
            if (!whole || tl_origin_has((tl_origin){holdings, e, times[f - 1]}, 0))
                best = (tl_origin){holdings, e, times[f - 1]};
    }
    return best;
}

static const char *advice(tl_ctx *ctx, tl_holdings holdings)
{
    tl_origin works = latest(holdings, true);
    if (works.event == holdings.count)
        return "no date has them all";
    const char *event = tl_origin_event(works);
    return tl_format(ctx, "the latest that works is --date %s%s%s", tl_date_label(works.time).text,
                     event ? " --event " : "", event ? event : "");
}

/* In the event that has the context, else in one that has the frame, else in the first. */
static tl_origin at_date(tl_ctx *ctx, tl_holdings holdings, const char *text)
{
    tl_period date = tl_date_option(ctx, "date", text);
    if (date.last - date.first >= 86400)
        tl_fail_usage(ctx, "--date is '%s'; give a time, like 2024-03-01T06:35, or latest", text);
    tl_origin found = {holdings, 0, date.first};
    bool whole = false;
    for (tl_origin o = found; o.event < holdings.count; o.event++) {
        if (tl_radar_frame(radar_of(holdings), holdings.events[o.event], o.time) < 0)
            continue;
        if (whole && tl_origin_has(o, 0) &&
            !tl_equal(holdings.events[found.event]->name, holdings.events[o.event]->name))
            tl_fail_usage(ctx, "the events %s and %s both have the date %s; choose one with --event",
                          holdings.events[found.event]->name, holdings.events[o.event]->name,
                          tl_date_label(o.time).text);
        found = whole ? found : o;
        whole = tl_origin_has(found, 0);
    }
    return found;
}

tl_origin tl_choose_origin(tl_ctx *ctx, tl_holdings holdings, const char *date, const char *event)
{
    const tl_nowcaster *nowcaster = holdings.nowcaster;
    if (event)
        holdings = events_named(ctx, holdings, event);
    tl_origin origin =
        date && strcasecmp(date, "latest") != 0 ? at_date(ctx, holdings, date) : latest(holdings, false);
    for (int step = 0; tl_ok(ctx) && step > -nowcaster->context; step--)
        tl_check(ctx, frame_at(origin, step) >= 0,
                 "%s has no frame at %s, and a nowcast from %s needs %d frames, %s apart; %s",
                 radar_of(holdings)->path, tl_date_label(origin.time + step * nowcaster->timestep).text,
                 tl_date_label(origin.time).text, nowcaster->context,
                 tl_duration_label((double)nowcaster->timestep).text, advice(ctx, holdings));
    return origin;
}
