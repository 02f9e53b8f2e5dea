/* Declared in verify.h. */
#include "nowcast/verify.h"

#include "base/memory.h"
#include "base/text.h"
#include "forecast/init_times.h"
#include "nowcast/ancestry.h"
#include "nowcast/domain.h"
#include "nowcast/options.h"
#include "verify/forecast/models.h"

static void check_alike(tl_ctx *ctx, const tl_nowcaster *one, const tl_nowcaster *first)
{
    const tl_nowcast_domain *own = &one->coverage, *other = &first->coverage;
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

static void open_nowcasters(tl_ctx *ctx, const tl_verification *request, tl_contest *contest)
{
    for (int c = 0; tl_ok(ctx) && c < request->count; c++) {
        const tl_nowcaster *nowcaster = contest->nowcasters[c] =
            tl_nowcaster_open(ctx, request->paths[c], request->settings, request->domain);
        if (!tl_ok(ctx))
            return;
        tl_scope scope = tl_scope_labelled(ctx, request->paths[c]);
        check_alike(ctx, nowcaster, contest->nowcasters[0]);
        tl_scope_close(ctx, scope);
        contest->leads = c > 0 ? TL_MIN(contest->leads, nowcaster->frames) : nowcaster->frames;
        contest->systems[c].members = request->members;
    }
}

/* The event of the holdings that has the frame, or one past the last. */
static size_t event_with(tl_holdings holdings, size_t frame, size_t guess)
{
    for (size_t i = 0; i < holdings.count; i++) {
        const tl_event *event = holdings.events[(guess + i) % holdings.count];
        if (frame >= event->first && frame < event->first + event->count)
            return (guess + i) % holdings.count;
    }
    return holdings.count;
}

/* Whether each checkpoint holds out the whole window at this frame. `at` has the last ones that were tried.
 */
static bool suits_all(const tl_contest *contest, size_t frame, tl_origin *at)
{
    for (int c = 0; c < contest->count; c++) {
        tl_holdings holdings = tl_held_out_holdings(contest->nowcasters[c]);
        at[c] = (tl_origin){holdings, event_with(holdings, frame, at[c].event),
                            holdings.nowcaster->coverage.radar->times[frame]};
        if (at[c].event == holdings.count || !tl_origin_has(at[c], contest->leads))
            return false;
    }
    return true;
}

/* Counts them and, if there is room for them, keeps them. */
static void find_starts(tl_contest *contest, int64_t every)
{
    const tl_nowcast_domain *coverage = &contest->nowcasters[0]->coverage;
    tl_origin at[TL_MOST_CHECKPOINTS] = {0};
    contest->n_starts = 0;
    for (size_t e = 0; e < coverage->n_held_out; e++) {
        const tl_event *event = coverage->held_out[e];
        for (size_t frame = event->first; frame < event->first + event->count; frame++) {
            int64_t past = (coverage->radar->times[frame] % every + every) % every;
            if (past >= TL_MAX(coverage->radar->step, 1) || !suits_all(contest, frame, at))
                continue;
            if (contest->origins)
                memcpy(contest->origins + contest->n_starts * (size_t)contest->count, at,
                       (size_t)contest->count * sizeof *at);
            contest->n_starts++;
        }
    }
}

/* The errors of one event hang together, so a block is one event or a run of them. */
static void form_blocks(tl_ctx *ctx, tl_contest *contest)
{
    int *block_of = contest->block_of = TL_NEW(ctx, int, contest->n_starts), events = 1;
    const tl_origin *o = contest->origins;
    for (size_t s = 1; s < contest->n_starts; s++, o += contest->count) {
        events += o[contest->count].event != o->event;
        block_of[s] = events - 1;
    }
    contest->blocks = TL_MIN(events, TL_MOST_BLOCKS);
    for (size_t s = 0; s < contest->n_starts; s++)
        block_of[s] = block_of[s] * contest->blocks / events;
}

static tl_leakage leakage_of(tl_ctx *ctx, const tl_contest *contest, int system)
{
    const tl_event **events = TL_NEW(ctx, const tl_event *, contest->n_starts);
    for (size_t s = 0; s < contest->n_starts; s++) {
        tl_origin origin = contest->origins[s * (size_t)contest->count + (size_t)system];
        events[s] = origin.holdings.events[origin.event];
    }

    const tl_nowcaster *nowcaster = contest->nowcasters[system];
    return tl_leakage_of_nowcaster(ctx, nowcaster->checkpoint, contest->systems[system].name,
                                   tl_event_dates(ctx, nowcaster->coverage.radar, events, contest->n_starts));
}

static size_t choose_example(tl_ctx *ctx, const tl_contest *contest, const char *text)
{
    if (!text)
        return contest->n_starts / 2;
    tl_period wanted = tl_date_option(ctx, "case", text);
    for (size_t s = 0; s < contest->n_starts; s++) {
        int64_t time = contest->origins[s * (size_t)contest->count].time;
        if (time >= wanted.first && time <= wanted.last)
            return s;
    }
    tl_fail_usage(
        ctx, "--case is '%s', which is none of the starts; they run from %s to %s", text,
        tl_date_label(contest->origins->time).text,
        tl_date_label(contest->origins[(contest->n_starts - 1) * (size_t)contest->count].time).text);
    return 0;
}

tl_contest *tl_contest_new(tl_ctx *ctx, const tl_verification *request, tl_sampling sampling)
{
    tl_contest *contest = TL_NEW(ctx, tl_contest, 1);
    *contest = (tl_contest){request->count, .systems = tl_name_systems(ctx, request), .sampling = sampling,
                            .members = request->members};
    int64_t every = tl_duration_option(ctx, "every", request->every, 1);
    open_nowcasters(ctx, request, contest);
    const tl_nowcaster *first = contest->nowcasters[0];
    if (!tl_ok(ctx) || !first)
        return NULL;
    contest->thresholds = tl_choose_thresholds(ctx, first->coverage.radar->echo, request->thresholds);
    int64_t bytes = (int64_t)(tl_pixels(first) * sizeof(float)) * contest->leads * request->members;
    tl_check(ctx, bytes < tl_available_bytes(ctx, ""),
             "the members of one start need %s, which is more than there is; give fewer --members",
             tl_bytes_label(bytes).text);
    find_starts(contest, every);
    tl_check(
        ctx, contest->n_starts > 0,
        "the events that %s out have no %d frames in a row, %s apart%s; give other dates as split.validate",
        request->count > 1 ? "all checkpoints hold" : "are held", first->context + contest->leads,
        tl_duration_label((double)first->timestep).text, request->every ? ", that suit --every" : "");
    if (!tl_require(ctx, contest->n_starts <= TL_MAX_STARTS,
                    "there are %zu starts, and at most %d are scored; give --every, or fewer dates",
                    contest->n_starts, TL_MAX_STARTS))
        return NULL;
    contest->origins = TL_NEW(ctx, tl_origin, contest->n_starts * (size_t)request->count);
    find_starts(contest, every);
    form_blocks(ctx, contest);
    for (int c = 0; c < request->count; c++)
        contest->systems[c].leakage = leakage_of(ctx, contest, c);
    contest->example = choose_example(ctx, contest, request->example);
    contest->sums = TL_NEW(ctx, double,
                           (size_t)(contest->blocks * (request->count + 1) * contest->leads) *
                               tl_skill_sums(&contest->thresholds));
    return tl_ok(ctx) ? contest : NULL;
}
