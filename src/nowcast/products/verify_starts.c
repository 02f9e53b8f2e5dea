#include "nowcast/products/verify_starts.h"

#include "base/text.h"
#include "forecast/init_times.h"
#include "nowcast/ancestry.h"
#include "nowcast/domain.h"
#include "nowcast/products/footprint.h"
#include "nowcast/products/options.h"

static void check_alike(tl_ctx *ctx, const tl_nowcaster *one, const tl_nowcaster *first)
{
    const tl_nowcast_domain *own = &one->domain, *other = &first->domain;
    tl_check(ctx, tl_equal(own->radar->path, other->radar->path),
             "its data is %s, but that of %s is %s; give domains.%s.dataset and split.validate for both",
             own->radar->path, first->path, other->radar->path, other->name);
    tl_check(ctx, own->pooling == other->pooling,
             "its pixels are %d of the radar's across, but those of %s are %d; verify them apart",
             own->pooling, first->path, other->pooling);
    tl_check(ctx, one->timestep == first->timestep, "its step is %s, but that of %s is %s; verify them apart",
             tl_duration_label((double)one->timestep).text, first->path,
             tl_duration_label((double)first->timestep).text);
    tl_check(ctx, own->n_held_out > 0,
             "no event of %s is held out; give the dates to score as split.validate", own->radar->path);
}

static void open_nowcasters(tl_ctx *ctx, const tl_verify_request *request, tl_verify_starts *shared)
{
    for (int c = 0; tl_ok(ctx) && c < shared->count; c++) {
        shared->nowcasters[c] = tl_nowcaster_open(ctx, request->paths[c], request->settings, request->domain);
        if (!tl_ok(ctx))
            return;

        tl_scope scope = tl_scope_labelled(ctx, request->paths[c]);
        check_alike(ctx, shared->nowcasters[c], shared->nowcasters[0]);
        tl_scope_close(ctx, scope);
    }
}

/* A nowcast is scored as one quantity in one area, at the leads that all nowcasters have. */
static void describe_frames(tl_ctx *ctx, const tl_verify_request *request, const tl_verify_starts *shared,
                            tl_accumulator *accumulator)
{
    const tl_nowcaster *first = shared->nowcasters[0];
    const tl_nowcast_domain *domain = &first->domain;
    accumulator->timestep = first->timestep;
    accumulator->leads = first->frames;
    for (int c = 1; c < shared->count; c++)
        accumulator->leads = TL_MIN(accumulator->leads, shared->nowcasters[c]->frames);

    tl_area *area = TL_NEW(ctx, tl_area, 1);
    *area = tl_area_of_image(ctx, domain->name, (size_t)domain->rows, (size_t)domain->columns);
    accumulator->areas = (tl_areas){.items = area, .count = 1};

    const tl_echo_terms *echo = &tl_echoes[domain->radar->echo];
    tl_named thresholds = tl_nowcast_options_thresholds(ctx, domain->radar->echo, request->thresholds);
    tl_quantity *quantity = TL_NEW(ctx, tl_quantity, 1);
    *quantity = (tl_quantity){
        .name = echo->name, .units = echo->units, .n_thresholds = thresholds.count, .level = -1};
    memcpy(quantity->thresholds, thresholds.numbers, sizeof quantity->thresholds);
    accumulator->quantities = (tl_quantities){.items = quantity, .count = 1};
}

/* The event of the set that has the frame, or one past the last. The search begins at `guess`. */
static size_t event_with(tl_event_set set, size_t frame, size_t guess)
{
    for (size_t i = 0; i < set.count; i++) {
        size_t e = (guess + i) % set.count;
        if (frame >= set.events[e]->first && frame < set.events[e]->first + set.events[e]->count)
            return e;
    }
    return set.count;
}

/* Whether every nowcaster holds out the context and the leads around this frame. `starts` is [nowcaster]. It
 * has the starts that were tried last, and gets those at this frame. */
static bool suits_all(const tl_verify_starts *shared, size_t frame, int leads, tl_init_time *starts)
{
    for (int c = 0; c < shared->count; c++) {
        tl_event_set set = tl_event_set_held_out(shared->nowcasters[c]);
        size_t event = event_with(set, frame, starts[c].event);
        starts[c] =
            (tl_init_time){.set = set, .event = event, .time = set.nowcaster->domain.radar->times[frame]};
        if (event == set.count || !tl_init_time_has_frames(starts[c], leads))
            return false;
    }
    return true;
}

/* Returns how many starts there are, of which it keeps no more than can be scored. */
static size_t find_starts(tl_ctx *ctx, tl_verify_starts *shared, int leads, int64_t every)
{
    const tl_nowcast_domain *domain = &shared->nowcasters[0]->domain;
    size_t frames = 0, per_start = (size_t)shared->count;
    for (size_t e = 0; e < domain->n_held_out; e++)
        frames += domain->held_out[e]->count;
    shared->starts = TL_NEW(ctx, tl_init_time, TL_MIN(frames, TL_MAX_STARTS) * per_start);

    tl_init_time tried[TL_MOST_CHECKPOINTS] = {0};
    size_t count = 0;
    for (size_t e = 0; e < domain->n_held_out; e++) {
        const tl_event *event = domain->held_out[e];
        for (size_t frame = event->first; frame < event->first + event->count; frame++) {
            int64_t since_multiple = (domain->radar->times[frame] % every + every) % every;
            if (since_multiple >= TL_MAX(domain->radar->step, 1))
                continue;
            if (!suits_all(shared, frame, leads, tried))
                continue;

            if (count < TL_MAX_STARTS)
                memcpy(shared->starts + count * per_start, tried, per_start * sizeof *tried);
            count++;
        }
    }
    return count;
}

static void choose_starts(tl_ctx *ctx, const tl_verify_request *request, tl_verify_starts *shared,
                          int64_t every, tl_accumulator *accumulator)
{
    const tl_nowcaster *first = shared->nowcasters[0];
    size_t count = find_starts(ctx, shared, accumulator->leads, every);
    tl_check(
        ctx, count > 0,
        "the events that %s out have no %d frames in a row, %s apart%s; give other dates as split.validate",
        shared->count > 1 ? "all checkpoints hold" : "are held", first->context + accumulator->leads,
        tl_duration_label((double)first->timestep).text, request->every ? ", that suit --every" : "");
    if (!tl_require(ctx, count <= TL_MAX_STARTS,
                    "there are %zu starts, and at most %d are scored; give --every, or fewer dates", count,
                    TL_MAX_STARTS))
        return;

    int64_t *times = TL_NEW(ctx, int64_t, count);
    size_t *events = TL_NEW(ctx, size_t, count);
    for (size_t s = 0; s < count; s++) {
        times[s] = tl_verify_starts_get(shared, s, 0).time;
        events[s] = tl_verify_starts_get(shared, s, 0).event;
    }
    accumulator->starts = times;
    accumulator->n_starts = count;
    accumulator->blocks = tl_bootstrap_blocks_by_event(ctx, events, count);
}

static tl_leakage leakage_of(tl_ctx *ctx, const tl_verify_starts *shared, const tl_accumulator *accumulator,
                             int c)
{
    const tl_event **events = TL_NEW(ctx, const tl_event *, accumulator->n_starts);
    for (size_t s = 0; s < accumulator->n_starts; s++) {
        tl_init_time start = tl_verify_starts_get(shared, s, c);
        events[s] = start.set.events[start.event];
    }

    const tl_nowcaster *nowcaster = shared->nowcasters[c];
    tl_scored scored = tl_event_dates(ctx, nowcaster->domain.radar, events, accumulator->n_starts);
    return tl_leakage_of_nowcaster(ctx, nowcaster->checkpoint, accumulator->systems.items[c].name, scored);
}

static tl_systems list_systems(tl_ctx *ctx, const tl_verify_request *request)
{
    static const char *const names[TL_NOWCAST_BASELINES] = {[TL_EXTRAPOLATION] = "extrapolation",
                                                            [TL_NO_RAIN] = "no rain"};
    tl_systems systems = tl_systems_new(ctx, request, TL_PERSISTENCE + 1);
    tl_system *items = TL_NEW(ctx, tl_system, (size_t)systems.n_models + TL_NOWCAST_BASELINES);
    systems.items = memcpy(items, systems.items, (size_t)systems.count * sizeof *items);

    for (int b = TL_EXTRAPOLATION; tl_ok(ctx) && b < TL_NOWCAST_BASELINES; b++) {
        items[systems.count++] = (tl_system){.name = names[b], .members = 1};
        for (int model = 0; model < systems.n_models; model++)
            if (tl_equal(items[model].name, names[b]))
                items[model].name = tl_format(ctx, "%s (%d)", names[b], model + 1);
    }
    return systems;
}

tl_verify_starts tl_verify_starts_open(tl_ctx *ctx, const tl_verify_request *request,
                                       tl_accumulator *accumulator)
{
    tl_verify_starts shared = {.count = request->count};
    accumulator->systems = list_systems(ctx, request);
    int64_t every = tl_duration_option(ctx, "every", request->every, 1);
    open_nowcasters(ctx, request, &shared);
    if (!tl_ok(ctx) || !shared.nowcasters[0])
        return shared;

    describe_frames(ctx, request, &shared, accumulator);
    for (int c = 0; c < shared.count; c++)
        tl_footprint_require(ctx, shared.nowcasters[c], request->members);
    choose_starts(ctx, request, &shared, every, accumulator);

    for (int c = 0; tl_ok(ctx) && c < shared.count; c++) {
        accumulator->systems.items[c].members = request->members;
        accumulator->systems.items[c].leakage = leakage_of(ctx, &shared, accumulator, c);
    }
    return shared;
}
