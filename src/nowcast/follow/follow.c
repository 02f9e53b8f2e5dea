#include "nowcast/follow/follow.h"

#include "base/text.h"
#include "formats/store.h"
#include "nowcast/follow/recent.h"
#include "nowcast/follow/watch.h"
#include "nowcast/products/options.h"

#include <math.h>
#include <poll.h>

/* The attribute with the hash of all that a nowcast follows from. */
#define SOURCE_HASH "source_sha256"

/* Seconds between two polls, of sweeping in one, and of sweeping in one until the first sweep has ended. */
static const double poll_time = 0.25, sweep_time = 0.005, first_sweep_time = 0.25;
/* A nowcast waits so many seconds for files that are settling. */
static const double patience = 3;
/* No file is written before its frame is measured, so older files need not be opened. Clocks may be so many
 * seconds off. */
static const double clock_error = 86400;
/* Beyond its context, the files of so many steps are kept, among which a stray one stands out. */
enum { SPARE_STEPS = 6 };

/* A nowcast that has been made, or could be. */
typedef struct {
    int64_t start;
    size_t filled; /* frames of its context */
    char source[65];
} product;

typedef struct {
    const tl_nowcaster *loaded;
    tl_nowcast_request request;
    tl_recent *recent;
    tl_watch *watch;

    double
        due; /* by tl_clock: when the files that have changed are used at the latest; INFINITY if none has */
    product latest;
    double latest_at; /* by tl_clock: when the start last moved on */
    bool has_noted_stall;
    char obstacle[sizeof((tl_ctx){0}.message)]; /* the last that was noted */

    json_int_t n_nowcasts;
    json_t *summary;
} follower;

static product product_of(tl_ctx *ctx, const follower *f, const tl_nowcast_context *context)
{
    const tl_nowcaster *nowcaster = context->start.set.nowcaster;
    const tl_nowcast_request *request = &f->request;
    const tl_sampling *sampling = &request->sampling;
    tl_bytes frames = {(const char *)context->values,
                       (size_t)nowcaster->context * tl_nowcaster_pixels(nowcaster) * sizeof(float)};
    const char *source =
        tl_format(ctx, "%s %s %d %s %d %s %a %a %a", tl_sha256(ctx, frames), nowcaster->run_id,
                  tl_json_int(nowcaster->checkpoint->description, "step", 0),
                  tl_json_text(ctx, tl_sampling_json(ctx, nowcaster, sampling), 0), request->members,
                  request->thresholds ? request->thresholds : "", sampling->target, sampling->strength,
                  request->sigmas);

    product made = {.start = context->start.time};
    snprintf(made.source, sizeof made.source, "%s", tl_sha256(ctx, (tl_bytes){source, strlen(source)}));
    for (int frame = 0; frame < nowcaster->context; frame++)
        made.filled += context->states[frame] == TL_FILLED_FRAME;
    return made;
}

/* What an earlier process has left under the names for this start. Without one, its start is INT64_MIN. */
static product product_on_disk(tl_ctx *ctx, const follower *f, int64_t start)
{
    product found = {.start = INT64_MIN};
    tl_nowcast_outputs outputs = tl_nowcast_outputs_name(ctx, f->request.outputs, start);
    if (!tl_nowcast_outputs_are_whole(outputs))
        return found;

    tl_ctx quiet = {0};
    tl_store *store = tl_netcdf_open(&quiet, outputs.netcdf);
    const tl_array *reference = store ? tl_store_array(store, "forecast_reference_time") : NULL;
    bool was_followed = reference && reference->rank == 0 && tl_json_at(store->attributes, SOURCE_HASH);
    const double *time = was_followed ? tl_store_read_all(&quiet, store, reference) : NULL;
    if (time && fabs(*time) < 1e15) {
        found.start = (int64_t)*time;
        found.filled = tl_split(&quiet, tl_json_string(store->attributes, "filled_frames", NULL), ",").count;
        snprintf(found.source, sizeof found.source, "%s", tl_json_string(store->attributes, SOURCE_HASH, ""));
    }
    tl_ctx_close(&quiet);
    return found;
}

/* A nowcast is made again from other frames, but never from fewer, as when old files are cleared away. */
static bool supersedes(product fresh, product old)
{
    if (fresh.start != old.start)
        return fresh.start > old.start;
    return fresh.filled <= old.filled && !tl_equal(fresh.source, old.source);
}

static void move_on(tl_ctx *ctx, follower *f, product made, const char *verb)
{
    int64_t timestep = f->loaded->timestep, age = tl_now_ms() / 1000 - made.start;
    const char *old = age > 2 * timestep
                          ? tl_format(ctx, ", whose frame is %s old", tl_duration_label((double)age).text)
                          : "";
    tl_note(ctx, "%-11s %s from %s%s", verb,
            tl_nowcast_outputs_name(ctx, f->request.outputs, made.start).netcdf,
            tl_date_label(made.start).text, old);

    if (made.start > f->latest.start) {
        f->latest_at = tl_clock();
        f->has_noted_stall = false;
    }
    f->latest = made;
    *f->obstacle = '\0';
}

static void publish(tl_ctx *ctx, follower *f, const tl_nowcast_context *context)
{
    product fresh = product_of(ctx, f, context);
    if (!tl_ok(ctx) || !supersedes(fresh, f->latest))
        return;
    product on_disk = f->n_nowcasts == 0 ? product_on_disk(ctx, f, fresh.start) : f->latest;
    if (!supersedes(fresh, on_disk)) {
        move_on(ctx, f, on_disk, "kept");
        return;
    }

    tl_nowcast_request request = f->request;
    request.attributes = tl_json_own(ctx, json_pack("{ss}", SOURCE_HASH, fresh.source));
    json_t *result = tl_nowcast_from(ctx, context, request);
    if (result) {
        f->n_nowcasts++;
        json_object_set(f->summary, "latest", result);
        move_on(ctx, f, fresh, "wrote");
    }
}

/* Turns an error that lies in the data into a note, since other data will come. */
static void wait_out(tl_ctx *ctx, follower *f)
{
    const char *obstacle = tl_recover(ctx);
    if (!tl_equal(obstacle, f->obstacle))
        tl_note(ctx, "waiting     %s", obstacle);
    snprintf(f->obstacle, sizeof f->obstacle, "%s", obstacle);
}

/* NULL if the files allow no nowcast yet. It fails only if the model does not suit them. */
static const tl_nowcast_context *latest_context(tl_ctx *ctx, follower *f)
{
    tl_radar *radar = tl_recent_open(ctx, f->recent);
    if (!radar) {
        tl_check(ctx, false, "%s has no composite yet", f->loaded->recipe->domains->dataset);
        wait_out(ctx, f);
        return NULL;
    }

    /* A few files with gaps between them do not tell the network's step, and a single one may be a stray. */
    radar->step = 0;
    const tl_nowcaster *nowcaster = tl_nowcaster_on(ctx, f->loaded, radar);
    if (!nowcaster) {
        if (radar->n_frames == 1)
            wait_out(ctx, f);
        return NULL;
    }

    tl_init_time start = tl_init_time_latest(tl_event_set_all(ctx, nowcaster));
    tl_nowcast_context *context = TL_NEW(ctx, tl_nowcast_context, 1);
    tl_scope scope =
        tl_scope_labelled(ctx, tl_format(ctx, "no nowcast from %s", tl_date_label(start.time).text));
    *context = tl_nowcast_context_mend(ctx, start);
    tl_scope_merge(ctx, scope);
    if (tl_ok(ctx))
        return context;
    wait_out(ctx, f);
    return NULL;
}

/* A file that changes meanwhile comes up again once it has settled. */
static void use_files(tl_ctx *ctx, follower *f)
{
    const tl_nowcast_context *context = latest_context(ctx, f);
    if (context && tl_recent_is_unchanged(f->recent))
        publish(ctx, f, context);

    if (ctx->status == TL_FAILED && tl_stop_requested(f->request.stop))
        tl_recover(ctx);
    else if (ctx->status == TL_FAILED && !tl_recent_is_unchanged(f->recent))
        wait_out(ctx, f);
}

static void note_stall(tl_ctx *ctx, follower *f)
{
    double waited = tl_clock() - f->latest_at;
    if (f->has_noted_stall || waited < 2 * (double)f->loaded->timestep)
        return;
    f->has_noted_stall = true;
    tl_note(ctx, "stalled     there has been no new nowcast for %s", tl_duration_label(waited).text);
}

/* One look at the folder, and the nowcast that follows from it. */
static void take_turn(tl_ctx *ctx, follower *f, bool is_first)
{
    tl_recent_news news = tl_recent_review(ctx, f->recent);
    if (news.was_emptied)
        tl_watch_rewind(f->watch);
    if (news.has_changed || is_first)
        f->due = fmin(f->due, tl_clock() + patience);
    tl_check(ctx, !news.defeat || news.is_settling, "%s", news.defeat);

    if (tl_ok(ctx) && isfinite(f->due) && (!news.is_settling || tl_clock() >= f->due)) {
        f->due = INFINITY;
        use_files(ctx, f);
    }
    note_stall(ctx, f);
}

/* What is wrong with the options shows before any file has come. */
static void check_request(tl_ctx *ctx, const tl_nowcaster *loaded, const tl_nowcast_request *request)
{
    if (request->date || request->event)
        tl_fail_usage(ctx, "--follow starts from the latest frame; leave --date and --event out");
    tl_nowcast_options_thresholds(ctx, TL_RAIN_RATE, request->thresholds);
    tl_nowcast_protect_inputs(ctx, loaded, request->overwrite);
    tl_nowcast_outputs_check(ctx, request->overwrite, tl_nowcast_outputs_name(ctx, request->outputs, 0),
                             loaded->recipe->domains->dataset);
}

json_t *tl_follow(tl_ctx *ctx, const tl_nowcaster *loaded, tl_nowcast_request request)
{
    const char *input = loaded->recipe->domains->dataset;
    check_request(ctx, loaded, &request);
    tl_stop stop = tl_stop_new(true);
    tl_stop_catch_signals(&stop);
    request.stop = &stop;

    follower f = {.loaded = loaded,
                  .request = request,
                  .recent = tl_recent_new(ctx, input, loaded->reading,
                                          (loaded->context + SPARE_STEPS) * loaded->timestep),
                  .due = INFINITY,
                  .latest.start = INT64_MIN,
                  .latest_at = tl_clock(),
                  .summary = tl_json_own(ctx, json_pack("{sn}", "latest"))};
    f.watch = tl_watch_new(ctx, input, tl_recent_offer, f.recent);
    if (tl_ok(ctx))
        tl_note(ctx, "following   %s", input);

    bool has_swept = false;
    while (tl_ok(ctx) && !tl_stop_requested(&stop)) {
        tl_scope scope = tl_scope_open(ctx);
        bool is_first = !has_swept;
        double began = tl_clock();
        tl_watch_ignore_before(f.watch, tl_recent_horizon(f.recent) - clock_error);
        has_swept = tl_watch_poll(ctx, f.watch, is_first ? first_sweep_time : sweep_time);
        if (has_swept)
            take_turn(ctx, &f, is_first);
        tl_scope_close(ctx, scope);
        poll(NULL, 0, (int)(1000 * fmax(began + poll_time - tl_clock(), 0)));
    }

    json_object_set_new(f.summary, "nowcasts", json_integer(f.n_nowcasts));
    return tl_ok(ctx) ? f.summary : NULL;
}
