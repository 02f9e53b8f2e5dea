#include "nowcast/products/nowcast.h"

#include "base/quantile.h"
#include "base/seal.h"
#include "base/text.h"
#include "forecast/dated_path.h"
#include "formats/netcdf_seal.h"
#include "nowcast/products/netcdf.h"
#include "nowcast/products/options.h"
#include "nowcast/products/panels.h"
#include "nowcast/settings.h"
#include "recipe/input_files.h"

#include <fnmatch.h>
#include <math.h>
#include <strings.h>

#define COMMAND "tl-nowcast"

enum { SHOWN_MEMBERS = 3 };

/* What is kept of the members, which are written as they come. */
typedef struct {
    tl_nowcast_netcdf *file;
    int members;
    size_t size;         /* the values of one member */
    float *shown;        /* [SHOWN_MEMBERS, size], for the picture */
    json_t *intensities; /* each member's mean */
    double began, noted; /* seconds of tl_clock */
    double writing_seconds;
} collector;

static void take_member(tl_ctx *ctx, int member, const float *frames, void *payload)
{
    collector *c = payload;
    double arrived = tl_clock();
    tl_nowcast_netcdf_add(ctx, c->file, member, frames);
    if (member < SHOWN_MEMBERS)
        memcpy(c->shown + (size_t)member * c->size, frames, c->size * sizeof *frames);
    json_array_append_new(c->intensities, tl_json_real(tl_sampler_mean_intensity(frames, c->size)));

    if (arrived > c->noted + 10) {
        c->noted = arrived;
        tl_note(ctx, "nowcast     %d/%d members in %s", member + 1, c->members,
                tl_duration_label(arrived - c->began).text);
    }
    c->writing_seconds += tl_clock() - arrived;
}

/* Whether the output would be among the files that `data`, a folder or a pattern, stands for. */
static bool lies_among(tl_ctx *ctx, const char *output, const char *data)
{
    const char *real_output = tl_path_resolve(ctx, output), *real_data = tl_path_resolve(ctx, data);
    if (tl_path_exists(data))
        return tl_after(real_output, tl_format(ctx, "%s/", real_data)) != NULL;

    int flags = FNM_PATHNAME | FNM_LEADING_DIR;
    return fnmatch(real_data, real_output, flags) == 0 ||
           fnmatch(data, tl_path_absolute(ctx, NULL, output), flags) == 0;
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

static void check_output(tl_ctx *ctx, tl_overwrite *overwrite, const char *path, tl_output_kind kind)
{
    tl_check(ctx, tl_is_utf8(path), "%s is not valid UTF-8; choose another name", path);
    tl_overwrite_check(ctx, overwrite, path, kind);
}

static void check_outputs(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_nowcast_request *request)
{
    tl_overwrite_add_input(ctx, request->overwrite, nowcaster->path);
    tl_recipe_protect_inputs(ctx, request->overwrite, nowcaster->recipe);

    check_output(ctx, request->overwrite, request->output,
                 (tl_output_kind){.what = "a nowcast", .is_earlier = is_nowcast});
    if (request->picture)
        check_output(
            ctx, request->overwrite, request->picture,
            (tl_output_kind){.what = "a picture", .is_earlier = is_picture, .payload = request->output});

    /* tlkit would pass over a nowcast among observations, but other readers of the archive would not. */
    const char *data = nowcaster->domain.radar->path;
    if (lies_among(ctx, request->output, data))
        tl_fail_usage(ctx, "--output would lie among the radar files of %s; choose another folder", data);
}

/* Puts the date into both paths. The picture's becomes NULL if none is wanted. */
static void name_outputs(tl_ctx *ctx, tl_nowcast_request *request, int64_t time)
{
    const char *output = tl_dated_path(ctx, request->output, time, false), *picture = request->picture;
    request->output = output;
    if (!tl_has_ending(output, "nc") && !tl_has_ending(output, "nc4"))
        tl_fail_usage(ctx, "--output is '%s'; nowcasts are netCDF, so end it with .nc", output);
    else if (!picture)
        request->picture = tl_format(ctx, "%.*spng", (int)(tl_last_part(output) - output), output);
    else if (strcasecmp(picture, "none") == 0)
        request->picture = NULL;
    else if (tl_has_ending(picture, "png"))
        request->picture = tl_dated_path(ctx, picture, time, false);
    else
        tl_fail_usage(ctx, "--picture is '%s'; end it with .png, or give none", picture);
}

/* What both the file's attributes and the result say, apart from the guidance. */
static json_t *describe(tl_ctx *ctx, tl_init_time start, const tl_sampling *sampling)
{
    const tl_nowcaster *nowcaster = start.set.nowcaster;
    json_t *attributes = tl_sampling_json(ctx, nowcaster, sampling);
    json_t *names = json_pack("{ss* ss*}", "event", tl_init_time_event(start), "run_id", nowcaster->run_id);
    tl_check(ctx, names, "the name of the event is not valid UTF-8");
    json_object_update_new(attributes, names);
    return attributes;
}

/* Completes the target and the strength of the guidance, and adds to the attributes how they came about. */
static void settle_guidance(tl_ctx *ctx, tl_init_time start, const float *context,
                            tl_nowcast_request *request, json_t *attributes)
{
    const tl_nowcaster *nowcaster = start.set.nowcaster;
    const tl_radar *radar = nowcaster->domain.radar;
    tl_sampling *sampling = &request->sampling;

    if (!isnan(request->sigmas)) {
        tl_anticipation expected = tl_sampler_anticipate(ctx, nowcaster, context);
        sampling->target = fmax(expected.mean + request->sigmas * expected.deviation, 0);
        json_object_set_new(attributes, "anticipated_mean", tl_json_real(expected.mean));
        json_object_set_new(attributes, "anticipated_deviation", tl_json_real(expected.deviation));
        json_object_set_new(attributes, "sigmas", json_real(request->sigmas));
    }
    if (tl_equal(sampling->constraint, "energy")) {
        if (!tl_require(ctx, radar->energy,
                        "--conserve-energy is for the N-body simulation, and %s has no energy", radar->path))
            return;
        sampling->target = radar->energy[tl_radar_frame(radar, start.set.events[start.event], start.time)];
    }
    if (isnan(sampling->strength))
        sampling->strength = tl_nowcast_settings(nowcaster->recipe)->nowcast.guidance;

    json_object_set_new(attributes, "constraint", json_string(sampling->constraint));
    json_object_set_new(attributes, "target", tl_json_real(sampling->target));
    json_object_set_new(attributes, "strength", json_real(sampling->strength));
}

static const char *remark_on(tl_ctx *ctx, const tl_nowcast_request *request)
{
    const tl_sampling *sampling = &request->sampling;
    const char *remark =
        tl_format(ctx, "%d member%s, %s sampler with %d steps", request->members,
                  request->members > 1 ? "s" : "", tl_sampler_name(sampling), sampling->steps);
    if (!sampling->constraint)
        return remark;
    return tl_format(ctx, "%s, guided to an %s of %.3g", remark, sampling->constraint, sampling->target);
}

/* This is the only place where frames after the start are read. */
static void publish_picture(tl_ctx *ctx, tl_draft *draft, tl_panels *panels, const collector *c,
                            const float *mean)
{
    tl_panels_add(panels, "truth", tl_init_time_read(ctx, panels->start, 1, panels->leads));
    for (int m = 0; m < TL_MIN(c->members, SHOWN_MEMBERS); m++)
        tl_panels_add(panels, tl_format(ctx, "member %d", m), c->shown + (size_t)m * c->size);
    if (c->members > 1)
        tl_panels_add(panels, "mean", mean);
    tl_picture_publish(ctx, tl_panels_draw(ctx, panels), draft, COMMAND);
}

static json_t *result_of(tl_ctx *ctx, tl_init_time start, const tl_nowcast_request *request)
{
    const tl_nowcaster *nowcaster = start.set.nowcaster;
    const tl_echo_terms *echo = &tl_echoes[nowcaster->domain.radar->echo];
    json_t *result = tl_json_own(ctx, json_object());
    json_object_set_new(result, "output", json_string(request->output));
    json_object_set_new(result, "picture", request->picture ? json_string(request->picture) : json_null());
    json_object_set_new(result, "date", json_string(tl_date_label(start.time).text));
    json_object_set_new(result, "members", json_integer(request->members));
    json_object_set_new(result, "steps", json_integer(nowcaster->frames));
    json_object_set_new(result, "rows", json_integer(nowcaster->domain.rows));
    json_object_set_new(result, "columns", json_integer(nowcaster->domain.columns));
    json_object_set_new(result, "variable", json_string(echo->name));
    json_object_set_new(result, "units", json_string(echo->units));
    return result;
}

json_t *tl_nowcast(tl_ctx *ctx, const tl_nowcaster *nowcaster, tl_nowcast_request request)
{
    tl_named thresholds =
        tl_nowcast_options_thresholds(ctx, nowcaster->domain.radar->echo, request.thresholds);
    tl_init_time start =
        tl_init_time_choose(ctx, tl_event_set_all(ctx, nowcaster), request.date, request.event);
    if (!tl_ok(ctx))
        return NULL;
    name_outputs(ctx, &request, start.time);
    check_outputs(ctx, nowcaster, &request);

    size_t pixels = tl_nowcaster_pixels(nowcaster);
    const float *context = tl_init_time_read_context(ctx, start);
    tl_check(ctx, !tl_is_all_nan(context + (size_t)(nowcaster->context - 1) * pixels, pixels),
             "the frame at %s is masked everywhere; choose another --date", tl_date_label(start.time).text);
    json_t *attributes = describe(ctx, start, &request.sampling);
    if (tl_ok(ctx) && request.sampling.constraint)
        settle_guidance(ctx, start, context, &request, attributes);
    if (!tl_ok(ctx))
        return NULL;

    /* Both files are opened before sampling, so that one that cannot be written shows at once. */
    collector c = {.members = request.members, .size = (size_t)nowcaster->frames * pixels};
    c.file = tl_nowcast_netcdf_create(ctx, request.output, start, request.members, thresholds, attributes);
    c.shown = TL_NEW(ctx, float, SHOWN_MEMBERS * c.size);
    c.intensities = tl_json_own(ctx, json_array());
    tl_draft *picture = NULL;
    if (request.picture) {
        tl_path_make_folder(ctx, tl_path_parent(ctx, request.picture));
        picture = tl_draft_open(ctx, request.picture);
    }

    request.sampling.seed = tl_init_time_seed(start, request.sampling.seed);
    c.began = c.noted = tl_clock();
    tl_sampler_members(ctx, nowcaster, &request.sampling, context, 0, request.members, take_member, &c);
    double sampling_seconds = tl_clock() - c.began - c.writing_seconds;

    const float *mean = tl_nowcast_netcdf_publish(ctx, c.file);
    if (picture && tl_ok(ctx)) {
        tl_panels panels = {.start = start,
                            .remark = remark_on(ctx, &request),
                            .context = context,
                            .leads = nowcaster->frames};
        publish_picture(ctx, picture, &panels, &c, mean);
    }

    json_t *result = result_of(ctx, start, &request);
    json_object_set_new(result, "sampling_seconds", json_real(sampling_seconds));
    json_object_set(result, "intensities", c.intensities);
    json_object_update(result, attributes);
    return tl_ok(ctx) ? result : NULL;
}
