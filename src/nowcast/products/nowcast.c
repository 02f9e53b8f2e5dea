#include "nowcast/products/nowcast.h"

#include "base/text.h"
#include "nowcast/products/footprint.h"
#include "nowcast/products/movie.h"
#include "nowcast/products/netcdf.h"
#include "nowcast/products/options.h"
#include "nowcast/radar/files.h"
#include "nowcast/settings.h"
#include "recipe/input_files.h"

#include <math.h>

enum { SHOWN_MEMBERS = 3 };

/* What is kept of the members, which are written as they come. */
typedef struct {
    tl_nowcast_netcdf *file;
    const tl_stop *stop;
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
    json_array_append_new(c->intensities, tl_json_real(tl_sampling_mean_intensity(frames, c->size)));

    if (arrived > c->noted + 10) {
        c->noted = arrived;
        tl_note(ctx, "nowcast     %d/%d members in %s", member + 1, c->members,
                tl_duration_label(arrived - c->began).text);
    }
    c->writing_seconds += tl_clock() - arrived;
    tl_check(ctx, member + 1 == c->members || !tl_stop_requested(c->stop),
             "a signal has stopped the nowcast");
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

/* `faults` are those of the context. */
static const char *remark_on(tl_ctx *ctx, const tl_nowcaster *nowcaster, const tl_nowcast_request *request,
                             const char *faults)
{
    const tl_sampling *sampling = &request->sampling;
    const char *remark = tl_format(ctx, "%d member%s, %s", request->members, request->members > 1 ? "s" : "",
                                   tl_sampling_text(ctx, nowcaster, sampling));
    if (sampling->constraint)
        remark =
            tl_format(ctx, "%s, guided to an %s of %.3g", remark, sampling->constraint, sampling->target);
    return *faults ? tl_format(ctx, "%s; %s", remark, faults) : remark;
}

/* NULL for a file that is not wanted. */
static tl_draft *open_draft(tl_ctx *ctx, const char *path)
{
    if (!path)
        return NULL;
    tl_path_make_folder(ctx, tl_path_parent(ctx, path));
    return tl_draft_open(ctx, path);
}

static void add_members(tl_ctx *ctx, tl_panels *panels, const collector *c, int most, const float *mean)
{
    for (int m = 0; m < TL_MIN(c->members, most); m++)
        tl_panels_add(panels, tl_format(ctx, "member %d", m), c->shown + (size_t)m * c->size);
    if (c->members > 1)
        tl_panels_add(panels, "mean", mean);
}

/* This is the only place where frames after the start are read. */
static void publish_picture(tl_ctx *ctx, tl_draft *draft, tl_panels panels, const collector *c,
                            const float *mean)
{
    tl_panels_add(&panels, "truth", tl_init_time_read(ctx, panels.start, 1, panels.leads));
    add_members(ctx, &panels, c, SHOWN_MEMBERS, mean);
    tl_picture_publish(ctx, tl_panels_draw(ctx, &panels), draft, TL_NOWCAST_COMMAND);
}

static void publish_animation(tl_ctx *ctx, tl_draft *draft, tl_panels panels, const collector *c,
                              const float *mean)
{
    add_members(ctx, &panels, c, 1, mean);
    tl_movie_publish(ctx, &panels, draft, TL_NOWCAST_COMMAND);
}

static json_t *result_of(tl_ctx *ctx, tl_init_time start, tl_nowcast_outputs outputs, int members)
{
    const tl_nowcaster *nowcaster = start.set.nowcaster;
    const tl_echo_terms *echo = &tl_echoes[nowcaster->domain.radar->echo];
    json_t *result = tl_json_own(ctx, json_pack("{ss ss? ss?}", "output", outputs.netcdf, "picture",
                                                outputs.picture, "animation", outputs.animation));
    json_object_set_new(result, "date", json_string(tl_date_label(start.time).text));
    json_object_set_new(result, "members", json_integer(members));
    json_object_set_new(result, "steps", json_integer(nowcaster->frames));
    json_object_set_new(result, "rows", json_integer(nowcaster->domain.rows));
    json_object_set_new(result, "columns", json_integer(nowcaster->domain.columns));
    json_object_set_new(result, "variable", json_string(echo->name));
    json_object_set_new(result, "units", json_string(echo->units));
    return result;
}

void tl_nowcast_protect_inputs(tl_ctx *ctx, const tl_nowcaster *nowcaster, tl_overwrite *overwrite)
{
    tl_overwrite_add_input(ctx, overwrite, nowcaster->path);
    tl_recipe_protect_inputs(ctx, overwrite, nowcaster->recipe);
}

json_t *tl_nowcast_from(tl_ctx *ctx, const tl_nowcast_context *context, tl_nowcast_request request)
{
    tl_init_time start = context->start;
    const tl_nowcaster *nowcaster = start.set.nowcaster;
    const tl_radar *radar = nowcaster->domain.radar;
    tl_named thresholds = tl_nowcast_options_thresholds(ctx, radar->echo, request.thresholds);
    tl_nowcast_outputs outputs = tl_nowcast_outputs_name(ctx, request.outputs, start.time);
    tl_nowcast_outputs_check(ctx, request.overwrite, outputs, radar->path);
    tl_footprint_require(ctx, nowcaster, 0);

    json_t *attributes = describe(ctx, start, &request.sampling);
    json_object_update(attributes, request.attributes);
    tl_nowcast_context_describe(ctx, context, attributes);
    if (tl_ok(ctx) && request.sampling.constraint)
        settle_guidance(ctx, start, context->values, &request, attributes);
    if (!tl_ok(ctx))
        return NULL;
    const char *faults = tl_nowcast_context_remark(ctx, context);
    if (*faults)
        tl_note(ctx, "context     of %s: %s", tl_date_label(start.time).text, faults);

    /* All files are opened before sampling, so that one that cannot be written shows at once. */
    collector c = {.stop = request.stop,
                   .members = request.members,
                   .size = (size_t)nowcaster->frames * tl_nowcaster_pixels(nowcaster)};
    c.file = tl_nowcast_netcdf_create(ctx, outputs.netcdf, start, request.members, thresholds, attributes);
    c.shown = TL_NEW(ctx, float, SHOWN_MEMBERS * c.size);
    c.intensities = tl_json_own(ctx, json_array());
    tl_draft *picture = open_draft(ctx, outputs.picture), *animation = open_draft(ctx, outputs.animation);
    tl_radar_files_close(radar->files);

    request.sampling.seed = tl_init_time_seed(start, request.sampling.seed);
    c.began = c.noted = tl_clock();
    tl_sampler_members(ctx, nowcaster, &request.sampling, context->values, 0, request.members, take_member,
                       &c);
    double sampling_seconds = tl_clock() - c.began - c.writing_seconds;

    const float *mean = tl_nowcast_netcdf_publish(ctx, c.file);
    tl_panels panels = {.start = start,
                        .remark = remark_on(ctx, nowcaster, &request, faults),
                        .context = context->values,
                        .leads = nowcaster->frames};
    if (picture && tl_ok(ctx))
        publish_picture(ctx, picture, panels, &c, mean);
    if (animation && tl_ok(ctx))
        publish_animation(ctx, animation, panels, &c, mean);

    json_t *result = result_of(ctx, start, outputs, request.members);
    json_object_set_new(result, "sampling_seconds", json_real(sampling_seconds));
    json_object_set(result, "intensities", c.intensities);
    json_object_update(result, attributes);
    return tl_ok(ctx) ? result : NULL;
}

json_t *tl_nowcast(tl_ctx *ctx, const tl_nowcaster *nowcaster, tl_nowcast_request request)
{
    /* A mistake in an option shows before one in the data. */
    tl_nowcast_options_thresholds(ctx, nowcaster->domain.radar->echo, request.thresholds);
    tl_init_time start =
        tl_init_time_choose(ctx, tl_event_set_all(ctx, nowcaster), request.date, request.event);
    if (!tl_ok(ctx))
        return NULL;

    tl_nowcast_protect_inputs(ctx, nowcaster, request.overwrite);
    tl_nowcast_context context = tl_nowcast_context_read(ctx, start);
    return tl_nowcast_from(ctx, &context, request);
}
