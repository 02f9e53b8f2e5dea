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

/* Of a few frames, spread evenly from the first to the last. */
static void describe_values(tl_ctx *ctx, const tl_radar *radar, json_t *report)
{
    size_t pixels = (size_t)radar->rows * (size_t)radar->columns, count = TL_MIN(radar->n_frames, SAMPLES);
    float *values = TL_NEW(ctx, float, pixels);
    double seen = 0, total = 0, maximum = NAN;
    for (size_t s = 0; s < count; s++) {
        tl_radar_read(ctx, radar, s * (radar->n_frames - 1) / TL_MAX(count - 1, 1), 1, values);
        for (size_t i = 0; i < pixels; i++) {
            seen += !isnan(values[i]);
            total += isnan(values[i]) ? 0 : values[i];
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
    double a, b;
    tl_radar_relation(&files->options, first, &a, &b);
    if (first->measure == TL_DECIBELS || first->measure == TL_FACTOR)
        json_object_update_new(report, json_pack("{sf sf}", "zr_a", a, "zr_b", b));
    if (first->measure == TL_AMOUNT)
        json_object_set_new(report, "period", json_string(tl_duration_label(files->frames->period).text));
    if (files->catalogue)
        json_object_set_new(report, "catalogue", json_string(files->catalogue));
    if (files->n_duplicates)
        json_object_set_new(report, "duplicate_frames", json_integer((json_int_t)files->n_duplicates));
    if (files->n_passed_over)
        json_object_set_new(report, "files_passed_over", json_integer((json_int_t)files->n_passed_over));
}

json_t *tl_radar_describe(tl_ctx *ctx, const tl_radar *radar)
{
    if (!tl_ok(ctx))
        return NULL;
    const tl_radar_files *files = radar->files;
    json_t *report = tl_json_own(
        ctx,
        json_pack("{ss ss ss sI ss ss ss ss s[ii] so sI so}", "kind", "radar", "path", radar->path, "format",
                  radar->format, "files", (json_int_t)files->n_paths, "variable", files->first.variable,
                  "stored_units", files->first.units, "quantity", tl_echoes[radar->echo].name, "units",
                  tl_echoes[radar->echo].units, "shape", radar->rows, radar->columns, "pixel_km",
                  tl_json_real(radar->pixel_km), "frames", (json_int_t)radar->n_frames, "step",
                  radar->step ? json_string(tl_duration_label((double)radar->step).text) : json_null()));
    if (!tl_require(ctx, report, "the path %s is not valid UTF-8; rename it", radar->path))
        return NULL;
    tl_scope scope = tl_scope_open(ctx);
    describe_files(files, report);
    tl_radar_places middle = tl_radar_locate(ctx, radar, TL_MIN(radar->rows, radar->columns));
    json_object_set_new(report, "has_places", json_boolean(middle.latitude));
    if (middle.mapping)
        json_object_set(report, "grid_mapping", (json_t *)middle.mapping);
    describe_values(ctx, radar, report);
    describe_events(radar, report);
    tl_scope_close(ctx, scope);
    return tl_ok(ctx) ? report : NULL;
}

tl_radar_options tl_radar_plain(const char *variable)
{
    return (tl_radar_options){variable, NAN, NAN, NAN, NULL, 0};
}

/* In the first event that has the time. */
static int64_t find_frame(tl_ctx *ctx, const tl_radar *radar, const int64_t *time, const tl_event **event)
{
    for (*event = radar->events; *event < radar->events + radar->n_events; ++*event) {
        int64_t frame = time ? tl_radar_frame(radar, *event, *time) : radar->n_frames == 1 ? 0 : -1;
        if (frame >= 0)
            return frame;
    }
    tl_report(ctx, time ? TL_FAILED : TL_USAGE, "%s has frames from %s to %s%s%s; choose one with --date",
              radar->path, tl_date_label(radar->times[0]).text,
              tl_date_label(radar->times[radar->n_frames - 1]).text, time ? ", and none at " : "",
              time ? tl_date_label(*time).text : "");
    return -1;
}

/* "3", "3:9", "3:" or ":", which ends before its second number. */
static bool parse_range(const char *text, long length, long range[2])
{
    char *end;
    range[0] = strtol(text, &end, 10);
    range[1] = TL_MIN(range[0], length) + 1;
    if (*end == ':')
        range[1] = *++end ? strtol(end, &end, 10) : length;
    return !*end && range[0] >= 0 && range[0] < range[1] && range[1] <= length;
}

static void add_pixels(tl_ctx *ctx, const tl_radar *radar, const char *text, const float *values,
                       json_t *report)
{
    tl_words parts = tl_split(ctx, text, ",");
    long rows[2], columns[2];
    if (parts.count != 2 || !parse_range(parts.items[0], radar->rows, rows) ||
        !parse_range(parts.items[1], radar->columns, columns) ||
        (rows[1] - rows[0]) * (columns[1] - columns[0]) > MAX_VALUES) {
        tl_fail_usage(
            ctx,
            "--pixels is '%s'; give a row below %d and a column below %d, such as 3,4, or ranges such "
            "as 0:10,0:20 of at most %d pixels",
            text, radar->rows, radar->columns, MAX_VALUES);
        return;
    }
    json_t *table = tl_json_own(ctx, json_array());
    for (long row = rows[0]; row < rows[1]; row++) {
        json_t *line = json_array();
        for (long column = columns[0]; column < columns[1]; column++)
            json_array_append_new(line, tl_json_real(values[row * radar->columns + column]));
        json_array_append_new(table, line);
    }
    bool several = strchr(text, ':');
    json_object_set(report, several ? "values" : "value",
                    several ? table : json_array_get(json_array_get(table, 0), 0));
}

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
        best = chord < least ? i : best;
        least = fmin(chord, least);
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
    bool as_echo = !probe.variable;
    const tl_radar *radar = tl_radar_open(ctx, path, tl_radar_plain(probe.variable));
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
    float *values = TL_NEW(ctx, float, (size_t)radar->rows * (size_t)radar->columns);
    tl_frame_read(ctx, files, &files->frames[frame], as_echo, values);
    if (radar->energy)
        json_object_set_new(report, "energy", tl_json_real(radar->energy[frame]));
    if (probe.pixels)
        add_pixels(ctx, radar, probe.pixels, values, report);
    else
        json_object_set_new(report, "value", tl_json_real(values[add_nearest(ctx, radar, probe, report)]));
    return tl_ok(ctx) ? report : NULL;
}
