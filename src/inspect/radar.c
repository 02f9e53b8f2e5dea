#include "inspect/radar.h"

#include "base/lists.h"
#include "base/text.h"
#include "geo/sphere.h"
#include "nowcast/radar/files.h"

#include <stdlib.h>

enum { MAX_LISTED = 20, SAMPLES = 8, MAX_VALUES = 1 << 22 };

static json_t *date_json(int64_t time)
{
    return json_string(tl_date_label(time).text);
}

/* Returns the number of frames that are missing within the event, and adds its gaps to `gaps`. */
static size_t count_missing(const tl_radar *radar, const tl_event *event, size_t *gaps)
{
    size_t missing = 0;
    for (size_t f = event->first + 1; radar->step > 0 && f < event->first + event->count; f++) {
        int64_t steps = (radar->times[f] - radar->times[f - 1] + radar->step / 2) / radar->step;
        missing += (size_t)TL_MAX(steps - 1, 0);
        *gaps += steps > 1;
    }
    return missing;
}

static void describe_events(const tl_radar *radar, json_t *report)
{
    json_t *listed = json_array();
    size_t gaps = 0, missing = 0;
    int64_t last = radar->times[0];
    for (const tl_event *e = radar->events; e < radar->events + radar->n_events; e++) {
        size_t absent = count_missing(radar, e, &gaps);
        int64_t end = radar->times[e->first + e->count - 1];
        missing += absent;
        last = TL_MAX(last, end);

        if (e < radar->events + MAX_LISTED)
            json_array_append_new(listed,
                                  json_pack("{ss so so sI sI}", "name", e->name, "first",
                                            date_json(radar->times[e->first]), "last", date_json(end),
                                            "frames", (json_int_t)e->count, "missing", (json_int_t)absent));
    }

    json_object_update_new(report, json_pack("{so so sI sI sI so}", "first", date_json(radar->times[0]),
                                             "last", date_json(last), "gaps", (json_int_t)gaps,
                                             "missing_frames", (json_int_t)missing, "events",
                                             (json_int_t)radar->n_events, "first_events", listed));
}

/* The masked share, mean and maximum of a few frames, spread evenly from the first to the last. */
static void describe_values(tl_ctx *ctx, const tl_radar *radar, json_t *report)
{
    size_t pixels = (size_t)radar->rows * (size_t)radar->columns, count = TL_MIN(radar->n_frames, SAMPLES);
    float *values = TL_NEW(ctx, float, pixels);
    double seen = 0, total = 0, maximum = NAN;
    for (size_t s = 0; s < count; s++) {
        tl_radar_read(ctx, radar, s * (radar->n_frames - 1) / TL_MAX(count - 1, 1), 1, values);
        for (size_t i = 0; i < pixels; i++) {
            if (isnan(values[i]))
                continue;
            seen++;
            total += values[i];
            maximum = fmax(maximum, values[i]);
        }
    }

    json_object_update_new(report, json_pack("{sI sf so so}", "sampled_frames", (json_int_t)count,
                                             "masked_share", 1 - seen / (double)(count * pixels), "mean",
                                             tl_json_real(total / seen), "maximum", tl_json_real(maximum)));
}

static void describe_files(const tl_radar_files *files, json_t *report)
{
    const tl_composite *first = &files->first;
    tl_zr_relation zr = tl_radar_files_relation(files, first);
    if (first->measure == TL_DECIBELS || first->measure == TL_FACTOR)
        json_object_update_new(report, json_pack("{sf sf}", "zr_a", zr.a, "zr_b", zr.b));
    if (first->measure == TL_AMOUNT)
        json_object_set_new(report, "period", json_string(tl_duration_label(files->frames->period).text));

    if (files->catalogue)
        json_object_set_new(report, "catalogue", json_string(files->catalogue));
    if (files->n_duplicates)
        json_object_set_new(report, "duplicate_frames", json_integer((json_int_t)files->n_duplicates));
    if (files->n_passed_over)
        json_object_set_new(report, "files_passed_over", json_integer((json_int_t)files->n_passed_over));
}

static void describe_places(tl_ctx *ctx, const tl_radar *radar, json_t *report)
{
    /* Pooling the whole frame into a pixel or two shows whether there are places, without
     * computing them all. */
    tl_radar_places pooled = tl_radar_locate(ctx, radar, TL_MIN(radar->rows, radar->columns));
    json_object_set_new(report, "has_places", json_boolean(pooled.latitude));
    if (pooled.mapping)
        json_object_set(report, "grid_mapping", (json_t *)pooled.mapping);
}

json_t *tl_radar_describe(tl_ctx *ctx, const tl_radar *radar)
{
    if (!tl_ok(ctx))
        return NULL;

    const tl_radar_files *files = radar->files;
    json_t *step = radar->step ? json_string(tl_duration_label((double)radar->step).text) : json_null();
    json_t *report = tl_json_own(
        ctx,
        json_pack("{ss ss ss sI ss ss ss ss s[ii] so sI so}", "kind", "radar", "path", radar->path, "format",
                  radar->format, "files", (json_int_t)files->n_paths, "variable", files->first.variable,
                  "stored_units", files->first.units, "quantity", tl_echoes[radar->echo].name, "units",
                  tl_echoes[radar->echo].units, "shape", radar->rows, radar->columns, "pixel_km",
                  tl_json_real(radar->pixel_km), "frames", (json_int_t)radar->n_frames, "step", step));
    if (!tl_require(ctx, report, "the path %s is not valid UTF-8; rename it", radar->path))
        return NULL;

    tl_scope scope = tl_scope_open(ctx);
    describe_files(files, report);
    describe_places(ctx, radar, report);
    describe_values(ctx, radar, report);
    describe_events(radar, report);
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) ? report : NULL;
}

tl_radar_options tl_radar_plain(const char *variable)
{
    return (tl_radar_options){.variable = variable, .zr_a = NAN, .zr_b = NAN, .pixel_km = NAN};
}

json_t *tl_radar_describe_instead(tl_ctx *ctx, const char *path, json_t *report)
{
    const char *reason = tl_ok(ctx) ? tl_json_string(report, "no_dataset", NULL) : ctx->message;
    if (!reason || !tl_radar_detect_unplaced(path))
        return report;

    /* If this fails too, the first outcome stands. */
    tl_ctx attempt = {.log = ctx->log};
    const tl_radar *radar = tl_radar_open(&attempt, path, tl_radar_plain(NULL));
    json_t *description = radar ? json_incref(tl_radar_describe(&attempt, radar)) : NULL;
    tl_ctx_close(&attempt);
    if (!description)
        return report;

    json_object_set_new(description, "no_dataset", json_string(reason));
    tl_recover(ctx);
    return tl_json_own(ctx, description);
}

/* The frame at this time, in the first event that has it; or -1 after an error. Sets that event. */
static int64_t find_frame(tl_ctx *ctx, const tl_radar *radar, const int64_t *time, const tl_event **event)
{
    *event = radar->events;
    if (!time && radar->n_frames == 1)
        return 0;
    for (size_t e = 0; time && e < radar->n_events; e++) {
        *event = &radar->events[e];
        int64_t frame = tl_radar_frame(radar, *event, *time);
        if (frame >= 0)
            return frame;
    }

    const char *known =
        tl_format(ctx, "%s has frames from %s to %s", radar->path, tl_date_label(radar->times[0]).text,
                  tl_date_label(radar->times[radar->n_frames - 1]).text);
    if (time)
        tl_fail(ctx, "%s, and none at %s; choose one with --date", known, tl_date_label(*time).text);
    else
        tl_fail_usage(ctx, "%s; choose one with --date", known);
    return -1;
}

typedef struct {
    long begin, end;
} pixel_range;

/* Reads "3", "3:9", "3:" or ":". A range ends before its second number. Returns false unless it lies within
 * `length` pixels. */
static bool parse_range(const char *text, long length, pixel_range *range)
{
    char *rest;
    range->begin = strtol(text, &rest, 10);
    range->end = TL_MIN(range->begin, length) + 1;
    if (*rest == ':') {
        rest++;
        range->end = *rest ? strtol(rest, &rest, 10) : length;
    }
    return !*rest && range->begin >= 0 && range->begin < range->end && range->end <= length;
}

static void add_pixels(tl_ctx *ctx, const tl_radar *radar, const char *text, const float *values,
                       json_t *report)
{
    tl_words parts = tl_split(ctx, text, ",");
    pixel_range rows, columns;
    if (parts.count != 2 || !parse_range(parts.items[0], radar->rows, &rows) ||
        !parse_range(parts.items[1], radar->columns, &columns) ||
        (rows.end - rows.begin) * (columns.end - columns.begin) > MAX_VALUES) {
        tl_fail_usage(
            ctx,
            "--pixels is '%s'; give a row below %d and a column below %d, such as 3,4, or ranges such "
            "as 0:10,0:20 of at most %d pixels",
            text, radar->rows, radar->columns, MAX_VALUES);
        return;
    }

    json_t *table = tl_json_own(ctx, json_array());
    for (long row = rows.begin; row < rows.end; row++) {
        json_t *line = json_array();
        for (long column = columns.begin; column < columns.end; column++)
            json_array_append_new(line, tl_json_real(values[row * radar->columns + column]));
        json_array_append_new(table, line);
    }

    if (strchr(text, ':'))
        json_object_set(report, "values", table);
    else
        json_object_set(report, "value", json_array_get(json_array_get(table, 0), 0));
}

/* Describes the pixel that is nearest to the probe's place, and returns its index. */
static size_t add_nearest(tl_ctx *ctx, const tl_radar *radar, tl_radar_probe probe, json_t *report)
{
    tl_radar_places places = tl_radar_locate(ctx, radar, 1);
    if (!tl_require(ctx, places.latitude,
                    "%s gives its pixels no places; choose one with --pixels ROW,COLUMN", radar->path))
        return 0;

    tl_vec place = tl_unit(TL_RADIANS(probe.latitude), TL_RADIANS(probe.longitude));
    size_t best = 0, columns = (size_t)radar->columns;
    double least = INFINITY;
    for (size_t i = 0; i < (size_t)radar->rows * columns; i++) {
        double chord =
            tl_chord(place, tl_unit(TL_RADIANS(places.latitude[i]), TL_RADIANS(places.longitude[i])));
        if (chord < least) {
            best = i;
            least = chord;
        }
    }

    json_object_update_new(report,
                           json_pack("{so so so sI sI}", "latitude", tl_json_real(places.latitude[best]),
                                     "longitude", tl_json_real(places.longitude[best]), "distance_km",
                                     tl_json_real(round(2000 * TL_EARTH_KM * asin(least / 2)) / 1000), "row",
                                     (json_int_t)(best / columns), "column", (json_int_t)(best % columns)));
    return best;
}

json_t *tl_radar_value(tl_ctx *ctx, const char *path, tl_radar_probe probe)
{
    bool as_echo = !probe.options.variable;
    const tl_radar *radar = tl_radar_open(ctx, path, probe.options);
    const tl_event *event;
    int64_t frame = radar ? find_frame(ctx, radar, probe.time, &event) : -1;
    if (frame < 0)
        return NULL;

    tl_radar_files *files = radar->files;
    const tl_echo_terms *terms = &tl_echoes[radar->echo];
    json_t *report =
        tl_json_own(ctx, json_pack("{ss so ss ss}", "variable", as_echo ? terms->name : files->first.variable,
                                   "date", date_json(radar->times[frame]), "event", event->name, "units",
                                   as_echo ? terms->units : files->first.units));
    if (radar->energy)
        json_object_set_new(report, "energy", tl_json_real(radar->energy[frame]));

    float *values = TL_NEW(ctx, float, (size_t)radar->rows * (size_t)radar->columns);
    tl_radar_files_read(ctx, files, &files->frames[frame], as_echo ? TL_AS_ECHO : TL_IN_FILE_UNITS, values);
    if (probe.pixels)
        add_pixels(ctx, radar, probe.pixels, values, report);
    else
        json_object_set_new(report, "value", tl_json_real(values[add_nearest(ctx, radar, probe, report)]));
    return tl_ok(ctx) ? report : NULL;
}
