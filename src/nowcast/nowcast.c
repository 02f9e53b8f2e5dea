#include "nowcast/nowcast.h"

#include "base/seal.h"
#include "base/text.h"
#include "forecast/forecast.h"
#include "formats/netcdf_seal.h"
#include "nowcast/netcdf.h"
#include "nowcast/options.h"
#include "nowcast/panels.h"
#include "recipe/input_files.h"

#include <fnmatch.h>
#include <math.h>
#include <strings.h>

#define COMMAND "tl-nowcast"

enum { SHOWN_MEMBERS = 3 };

typedef struct {
    tl_ensemble_file *file;
    size_t size; /* of a member */
    int members;
    float *shown; /* the first few */
    json_t *intensities;
    double began, noted, writing;
} collector;

static void take_member(tl_ctx *ctx, int member, const float *frames, void *payload)
{
    collector *c = payload;
    double arrived = tl_clock();
    tl_ensemble_file_add(ctx, c->file, member, frames);
    if (member < SHOWN_MEMBERS)
        memcpy(c->shown + (size_t)member * c->size, frames, c->size * sizeof *frames);
    json_array_append_new(c->intensities, tl_json_real(tl_mean_intensity(frames, c->size)));
    if (arrived > c->noted + 10) {
        c->noted = arrived;
        tl_note(ctx, "nowcast     %d/%d members in %s", member + 1, c->members,
                tl_duration_label(arrived - c->began).text);
    }
    c->writing += tl_clock() - arrived;
}

/* tlkit would pass over a nowcast among observations, but other readers of the archive would not. */
static void keep_apart(tl_ctx *ctx, const char *data, const char *output)
{
    const char *real = tl_path_resolve(ctx, output);
    int flags = FNM_PATHNAME | FNM_LEADING_DIR;
    if (tl_path_exists(data) ? tl_after(real, tl_format(ctx, "%s/", tl_path_resolve(ctx, data))) != NULL
                             : fnmatch(tl_path_resolve(ctx, data), real, flags) == 0 ||
                                   fnmatch(data, tl_path_absolute(ctx, NULL, output), flags) == 0)
        tl_fail_usage(ctx, "--output would lie among the radar files of %s; choose another folder", data);
}

static bool is_nowcast(tl_ctx *ctx, const char *path, const void *unused)
{
    (void)unused;
    return tl_netcdf_seal_content(ctx, path) == TL_NETCDF_NOWCAST;
}

/* The first release's picture has no seal, and is known only by the nowcast that it came with. */
static bool is_picture(tl_ctx *ctx, const char *path, const void *nowcast)
{
    tl_bytes file = tl_file_map(ctx, path);
    return tl_seal_check(ctx, file, TL_SEAL_PNG, COMMAND) == TL_SEAL_INTACT ||
           (tl_seal_bare_png_width(file) > 0 && is_nowcast(ctx, nowcast, NULL));
}

static void check_outputs(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_nowcast_request *request)
{
    const char *paths[] = {request->output, request->picture};
    const tl_output_kind kinds[] = {{"a nowcast", is_nowcast, NULL},
                                    {"a picture", is_picture, request->output}};
    tl_overwrite_spare(ctx, request->overwrite, nowcaster->path);
    tl_recipe_protect_inputs(ctx, request->overwrite, nowcaster->recipe);

    for (size_t p = 0; p < TL_COUNT(paths) && paths[p]; p++) {
        tl_check(ctx, tl_is_utf8(paths[p]), "%s is not valid UTF-8; choose another name", paths[p]);
        tl_overwrite_check(ctx, request->overwrite, paths[p], kinds[p]);
    }
    keep_apart(ctx, nowcaster->coverage.radar->path, request->output);
}

/* The picture becomes NULL if none is wanted. */
static void name_outputs(tl_ctx *ctx, tl_nowcast_request *request, int64_t time)
{
    const char *output = request->output = tl_dated_path(ctx, request->output, time, false),
               *picture = request->picture, *ending = tl_last_part(output);
    if (ending == output || (strcasecmp(ending, "nc") != 0 && strcasecmp(ending, "nc4") != 0))
        tl_fail_usage(ctx, "--output is '%s'; nowcasts are netCDF, so end it with .nc", output);
    else if (!picture)
        request->picture = tl_format(ctx, "%.*spng", (int)(ending - output), output);
    else if (strcasecmp(picture, "none") == 0)
        request->picture = NULL;
    else if (strchr(picture, '.') && strcasecmp(tl_last_part(picture), "png") == 0)
        request->picture = tl_dated_path(ctx, picture, time, false);
    else
        tl_fail_usage(ctx, "--picture is '%s'; end it with .png, or give none", picture);
}

/* Sets the target, and notes in `facts` how it came about. */
static void aim(tl_ctx *ctx, tl_origin origin, const float *context, tl_nowcast_request *request,
                json_t *facts)
{
    const tl_nowcaster *nowcaster = origin.holdings.nowcaster;
    const tl_radar *radar = nowcaster->coverage.radar;
    tl_sampling *sampling = &request->sampling;
    if (!isnan(request->sigmas)) {
        tl_anticipation expected = tl_anticipate(ctx, nowcaster, context);
        sampling->target = fmax(expected.mean + request->sigmas * expected.deviation, 0);
        json_object_update_new(facts, json_pack("{so so sf}", "anticipated_mean", tl_json_real(expected.mean),
                                                "anticipated_deviation", tl_json_real(expected.deviation),
                                                "sigmas", request->sigmas));
    }
    if (tl_equal(sampling->constraint, "energy") &&
        tl_require(ctx, radar->energy, "--conserve-energy is for the N-body simulation, and %s has no energy",
                   radar->path))
        sampling->target =
            radar->energy[tl_radar_frame(radar, origin.holdings.events[origin.event], origin.time)];
    if (isnan(sampling->strength))
        sampling->strength = nowcaster->recipe->nowcast.guidance;
    json_object_update_new(facts, json_pack("{ss so sf}", "constraint", sampling->constraint, "target",
                                            tl_json_real(sampling->target), "strength", sampling->strength));
}

/* What both the file's attributes and the result say. */
static json_t *facts_of(tl_ctx *ctx, tl_origin origin, const tl_sampling *sampling)
{
    const tl_nowcaster *nowcaster = origin.holdings.nowcaster;
    const tl_nowcast_domain *coverage = &nowcaster->coverage;
    json_t *facts = tl_json_own(
        ctx, json_pack("{ss ss* ss* ss si sI so}", "domain", coverage->name, "event", tl_origin_event(origin),
                       "run_id", nowcaster->run_id, "sampler", tl_sampler_name(sampling), "sampler_steps",
                       sampling->steps, "seed", (json_int_t)sampling->seed, "pixel_km",
                       tl_json_real(coverage->radar->pixel_km * coverage->pooling)));
    tl_check(ctx, facts, "the name of the domain or of the event is not valid UTF-8");
    return facts;
}

static void draw(tl_ctx *ctx, tl_draft *picture, tl_panels sheet, const tl_nowcast_request *request,
                 const collector *c, const float *mean)
{
    const tl_sampling *sampling = &request->sampling;
    sheet.remark = tl_format(ctx, "%d member%s, %s sampler with %d steps%s", c->members,
                             c->members > 1 ? "s" : "", tl_sampler_name(sampling), sampling->steps,
                             sampling->constraint ? tl_format(ctx, ", guided to an %s of %.3g",
                                                              sampling->constraint, sampling->target)
                                                  : "");
    tl_panels_add(&sheet, "truth", tl_origin_read(ctx, sheet.origin, 1, sheet.leads));
    for (int m = 0; m < TL_MIN(c->members, SHOWN_MEMBERS); m++)
        tl_panels_add(&sheet, tl_format(ctx, "member %d", m), c->shown + (size_t)m * c->size);
    if (c->members > 1)
        tl_panels_add(&sheet, "mean", mean);
    tl_panels_write(ctx, picture->stream, &sheet);
    tl_seal_add(ctx, picture, TL_SEAL_PNG, COMMAND);
    tl_draft_publish(ctx, picture);
}

json_t *tl_nowcast(tl_ctx *ctx, const tl_nowcaster *nowcaster, tl_nowcast_request request)
{
    tl_echo echo = nowcaster->coverage.radar->echo;
    tl_named thresholds = tl_choose_thresholds(ctx, echo, request.thresholds);
    tl_origin origin = tl_choose_origin(ctx, tl_all_holdings(ctx, nowcaster), request.date, request.event);
    if (!tl_ok(ctx))
        return NULL;
    name_outputs(ctx, &request, origin.time);
    check_outputs(ctx, nowcaster, &request);
    size_t pixels = tl_pixels(nowcaster), size = (size_t)nowcaster->frames * pixels;
    const float *context = tl_origin_read(ctx, origin, 1 - nowcaster->context, nowcaster->context);
    tl_check(ctx, !tl_is_blank(context + (size_t)(nowcaster->context - 1) * pixels, pixels),
             "the frame at %s is masked everywhere; choose another --date", tl_date_label(origin.time).text);
    json_t *facts = facts_of(ctx, origin, &request.sampling);
    if (tl_ok(ctx) && request.sampling.constraint)
        aim(ctx, origin, context, &request, facts);
    if (!tl_ok(ctx))
        return NULL;

    collector c = {tl_ensemble_file_create(ctx, request.output, origin, request.members, thresholds, facts),
                   size, request.members, TL_NEW(ctx, float, SHOWN_MEMBERS * size),
                   .intensities = tl_json_own(ctx, json_array())};
    if (request.picture)
        tl_make_folder(ctx, tl_path_parent(ctx, request.picture));
    tl_draft *picture = request.picture ? tl_draft_open(ctx, request.picture) : NULL;
    request.sampling.seed = tl_origin_seed(origin, request.sampling.seed);
    c.began = c.noted = tl_clock();
    tl_nowcast_members(ctx, nowcaster, &request.sampling, context, 0, request.members, take_member, &c);
    double seconds = tl_clock() - c.began - c.writing;
    const float *mean = tl_ensemble_file_publish(ctx, c.file);
    /* Only now is the truth read. */
    if (picture && tl_ok(ctx))
        draw(ctx, picture, (tl_panels){origin, .context = context, .leads = nowcaster->frames}, &request, &c,
             mean);
    json_t *result = tl_json_own(
        ctx, json_pack("{ss ss? ss si si si si ss ss sf sO}", "output", request.output, "picture",
                       request.picture, "date", tl_date_label(origin.time).text, "members", request.members,
                       "steps", nowcaster->frames, "rows", nowcaster->coverage.rows, "columns",
                       nowcaster->coverage.columns, "variable", tl_echoes[echo].name, "units",
                       tl_echoes[echo].units, "sampling_seconds", seconds, "intensities", c.intensities));
    json_object_update(result, facts);
    return tl_ok(ctx) ? result : NULL;
}
