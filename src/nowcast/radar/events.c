/* Putting frames in the order of time, and dividing them into events. Declared in files.h. */
#include "base/lists.h"
#include "base/text.h"
#include "nowcast/radar/files.h"

#include <math.h>
#include <stdlib.h>

enum { HOUR = 3600, DAY = 86400, LONGEST_EVENT = 2 * DAY, TICK = 30 };

static int64_t day_of(int64_t time)
{
    return time / DAY - (time % DAY < 0);
}

/* Also orders SEVIR's events, by their first frames. */
static int compare_frames(const void *one, const void *other)
{
    const tl_frame *a = one, *b = other;
    int order = TL_COMPARE(a->time, b->time);
    order = order || !a->id ? order : strcmp(a->id, b->id);
    return order ? order : a->file != b->file ? TL_COMPARE(a->file, b->file) : TL_COMPARE(a->index, b->index);
}

/* The commonest gap in multiples of `unit`, and of equals the shortest; 0 if there is none. */
static int64_t usual_gap(tl_ctx *ctx, const tl_frame *frames, size_t count, int64_t unit)
{
    tl_scope scope = tl_scope_open(ctx);
    int64_t *gaps = TL_NEW(ctx, int64_t, count), usual = 0;
    for (size_t f = 1; f < count; f++)
        gaps[f] = (frames[f].time - frames[f - 1].time + unit / 2) / unit * unit;
    qsort(gaps, count, sizeof *gaps, tl_compare_times);
    for (size_t f = 1, run = 0, longest = 0; f < count; f++) {
        run = gaps[f] == 0 ? 0 : gaps[f] == gaps[f - 1] ? run + 1 : 1;
        usual = run > longest ? gaps[f] : usual;
        longest = TL_MAX(run, longest);
    }
    tl_scope_close(ctx, scope);
    return usual;
}

static int64_t past_beat(int64_t time, int64_t step)
{
    return ((time + step / 2) % step + step) % step - step / 2;
}

/* Files may have the second at which a scan began. If nearly all are within seconds of a beat, they get its
 * times, since windows are made of frames that are exactly a step apart. */
static void steady_times(tl_ctx *ctx, tl_frame *frames, size_t count)
{
    int64_t step = usual_gap(ctx, frames, count, TICK), slack = TL_MIN(step / 10, TICK);
    size_t near = 0;
    for (size_t f = 0; step > 0 && f < count; f++)
        near += llabs(past_beat(frames[f].time, step)) <= slack;
    for (size_t f = 0; 10 * near >= 9 * count && f < count; f++)
        if (llabs(past_beat(frames[f].time, step)) <= slack)
            frames[f].time -= past_beat(frames[f].time, step);
}

static bool same_values(tl_ctx *ctx, tl_radar_files *files, const tl_frame *a, const tl_frame *b,
                        size_t count)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t pixels = tl_composite_pixels(&files->first);
    float *values = TL_NEW(ctx, float, 2 * pixels);
    bool same = true;
    for (size_t f = 0; same && tl_ok(ctx) && f < count; f++) {
        tl_frame_read(ctx, files, a + f, true, values);
        tl_frame_read(ctx, files, b + f, true, values + pixels);
        for (size_t i = 0; i < pixels; i++)
            same &= values[i] == values[pixels + i] || (isnan(values[i]) && isnan(values[pixels + i]));
    }
    tl_scope_close(ctx, scope);
    return same;
}

/* `unit` frames stand or go together. SEVIR has different events under one id. */
static void drop_copies(tl_ctx *ctx, tl_radar_files *files, size_t unit)
{
    size_t kept = unit;
    for (size_t f = unit; tl_ok(ctx) && f < files->n_frames; f += unit) {
        const tl_frame *frame = &files->frames[f], *last = &files->frames[kept - unit];
        bool twin = frame->time == last->time && (!frame->id || tl_equal(frame->id, last->id));
        if (twin && same_values(ctx, files, last, frame, unit)) {
            files->n_duplicates += unit;
            continue;
        }
        tl_check(
            ctx, !twin || frame->id,
            "%s and %s have different frames for %s; remove one, or choose one kind of file with a pattern",
            files->paths[last->file], files->paths[frame->file], tl_date_label(frame->time).text);
        memmove(&files->frames[kept], frame, unit * sizeof *frame);
        kept += unit;
    }
    files->n_frames = kept;
}

/* Marks the frames that begin an event, and counts them. */
static size_t mark_starts(const tl_radar *radar, bool *starts)
{
    const int64_t *times = radar->times;
    size_t unit = radar->files->first.event_frames, count = 0;
    int64_t widest = TL_MAX(HOUR, 3 * radar->step);
    for (size_t first = 0, end; first < radar->n_frames; first = end) {
        for (end = first + TL_MAX(unit, 1);
             !unit && end < radar->n_frames && times[end] - times[end - 1] <= widest;)
            end++;
        bool daily = radar->echo == TL_BRIGHTNESS || times[end - 1] - times[first] > LONGEST_EVENT;
        for (size_t f = first; f < end; f++)
            count += starts[f] = f == first || (daily && day_of(times[f]) != day_of(times[f - 1]));
    }
    return count;
}

static void divide(tl_ctx *ctx, tl_radar *radar)
{
    bool *starts = tl_calloc(radar->n_frames, sizeof *starts);
    tl_event *events = TL_NEW(ctx, tl_event, mark_starts(radar, starts));
    for (size_t f = 0; f < radar->n_frames; f++) {
        const char *id = radar->files->frames[f].id;
        if (starts[f])
            events[radar->n_events++] =
                (tl_event){f, 0, id ? id : tl_format(ctx, "%s", tl_date_label(radar->times[f]).text)};
        events[radar->n_events - 1].count++;
    }
    radar->events = events;
    free(starts);
}

/* A sum whose file does not give its period is over that of the others. The step is no guide, since hourly
 * sums are often issued every five minutes: only tl-inspect, which has no settings, goes by it. */
static void settle_periods(tl_ctx *ctx, tl_radar_files *files, int64_t step)
{
    int32_t period = 0;
    for (size_t f = 0; period == 0 && f < files->n_frames; f++)
        period = files->frames[f].period;
    if (period == 0 && !files->options.key && step > 0)
        tl_note(ctx, "%s does not say over what time it sums %s; these rates take it to be the step of %s",
                files->first.path, files->first.variable, tl_duration_label((double)step).text);
    period =
        period ? period : (int32_t)TL_MIN(files->options.key ? files->options.summed_over : step, INT32_MAX);
    tl_check(ctx, period > 0, "%s has sums in %s, and does not say over what time; set %s, such as 5m",
             files->first.path, files->first.units, tl_radar_setting(ctx, &files->options, "summed_over"));
    for (size_t f = 0; f < files->n_frames; f++)
        files->frames[f].period = files->frames[f].period ? files->frames[f].period : period;
}

void tl_radar_order(tl_ctx *ctx, tl_radar *radar)
{
    tl_radar_files *files = radar->files;
    size_t unit = TL_MAX(files->first.event_frames, 1);
    qsort(files->frames, files->n_frames / unit, unit * sizeof(tl_frame), compare_frames);
    if (unit == 1)
        steady_times(ctx, files->frames, files->n_frames);
    radar->step = usual_gap(ctx, files->frames, unit > 1 ? unit : files->n_frames, 1);
    if (files->first.measure == TL_AMOUNT)
        settle_periods(ctx, files, radar->step);
    drop_copies(ctx, files, unit);
    radar->n_frames = files->n_frames;
    int64_t *times = TL_NEW(ctx, int64_t, radar->n_frames);
    float *energy = radar->echo == TL_BRIGHTNESS ? TL_NEW(ctx, float, radar->n_frames) : NULL;
    for (size_t f = 0; f < radar->n_frames; f++) {
        times[f] = files->frames[f].time;
        if (energy)
            energy[f] = files->frames[f].energy;
    }
    radar->times = times;
    radar->energy = energy;
    divide(ctx, radar);
}
