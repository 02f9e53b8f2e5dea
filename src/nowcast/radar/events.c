#include "nowcast/radar/events.h"

#include "base/date.h"
#include "base/lists.h"
#include "base/text.h"
#include "nowcast/radar/files.h"

#include <math.h>
#include <stdlib.h>

enum { HALF_MINUTE = 30, HOUR = 3600, DAY = 86400, LONGEST_EVENT = 2 * DAY };

/* Also orders SEVIR's events, by their first frames. */
static int compare_frames(const void *one, const void *other)
{
    const tl_frame *a = one, *b = other;
    if (a->time != b->time)
        return TL_COMPARE(a->time, b->time);
    if (a->id && !tl_equal(a->id, b->id))
        return strcmp(a->id, b->id);
    if (a->file != b->file)
        return TL_COMPARE(a->file, b->file);
    return TL_COMPARE(a->index, b->index);
}

/* The commonest gap between frames, rounded to a multiple of `unit` seconds. Of equally common ones it is the
 * shortest, and 0 if there is none. */
static int64_t usual_gap(tl_ctx *ctx, const tl_frame *frames, size_t count, int64_t unit)
{
    tl_scope scope = tl_scope_open(ctx);
    int64_t *gaps = TL_NEW(ctx, int64_t, count);
    for (size_t f = 1; f < count; f++)
        gaps[f] = (frames[f].time - frames[f - 1].time + unit / 2) / unit * unit;
    qsort(gaps, count, sizeof *gaps, tl_compare_times);

    int64_t usual = 0;
    size_t run = 0, longest = 0;
    for (size_t f = 1; f < count; f++) {
        run = gaps[f] == gaps[f - 1] ? run + 1 : 1;
        if (gaps[f] != 0 && run > longest) {
            usual = gaps[f];
            longest = run;
        }
    }
    tl_scope_close(ctx, scope);
    return usual;
}

/* The seconds from the nearest multiple of the step to the time. */
static int64_t past_beat(int64_t time, int64_t step)
{
    return ((time + step / 2) % step + step) % step - step / 2;
}

/* Files may have the second at which a scan began. If nine tenths of them are within seconds of a beat, those
 * get its times, since windows are made of frames that are exactly a step apart. */
static void round_to_beat(tl_ctx *ctx, tl_frame *frames, size_t count)
{
    int64_t step = usual_gap(ctx, frames, count, HALF_MINUTE), slack = TL_MIN(step / 10, HALF_MINUTE);
    if (step <= 0)
        return;

    size_t near = 0;
    for (size_t f = 0; f < count; f++)
        near += llabs(past_beat(frames[f].time, step)) <= slack;
    if (10 * near < 9 * count)
        return;

    for (size_t f = 0; f < count; f++)
        if (llabs(past_beat(frames[f].time, step)) <= slack)
            frames[f].time -= past_beat(frames[f].time, step);
}

/* The period of sums that do not give one: that of the others, or else the setting. The step is a poor guide,
 * since hourly sums are often issued every five minutes. Only tl-inspect, which has no settings,
 * goes by it. */
static int32_t assumed_period(tl_ctx *ctx, const tl_radar_files *files, int64_t step)
{
    for (size_t f = 0; f < files->n_frames; f++)
        if (files->frames[f].period != 0)
            return files->frames[f].period;
    if (files->options.key)
        return (int32_t)TL_MIN(files->options.summed_over, INT32_MAX);

    if (step > 0)
        tl_note(ctx, "%s does not say over what time it sums %s; these rates take it to be the step of %s",
                files->first.path, files->first.variable, tl_duration_label((double)step).text);
    return (int32_t)TL_MIN(step, INT32_MAX);
}

static void complete_periods(tl_ctx *ctx, tl_radar_files *files, int64_t step)
{
    int32_t period = assumed_period(ctx, files, step);
    const char *remedy = files->options.key
                             ? tl_format(ctx, "set %s.summed_over, such as 5m", files->options.key)
                             : "give a rate for its units, such as --stored-units mm/5min";
    tl_check(ctx, period > 0, "%s has sums in %s, and does not say over what time; %s", files->first.path,
             files->first.units, remedy);
    for (size_t f = 0; f < files->n_frames; f++)
        if (files->frames[f].period == 0)
            files->frames[f].period = period;
}

/* Compares `count` frames from `a` on with as many from `b` on. */
static bool same_values(tl_ctx *ctx, tl_radar_files *files, const tl_frame *a, const tl_frame *b,
                        size_t count)
{
    tl_scope scope = tl_scope_open(ctx);
    size_t pixels = tl_composite_pixels(&files->first);
    float *ours = TL_NEW(ctx, float, pixels), *theirs = TL_NEW(ctx, float, pixels);
    bool same = true;
    for (size_t f = 0; same && tl_ok(ctx) && f < count; f++) {
        tl_radar_files_read(ctx, files, a + f, TL_AS_ECHO, ours);
        tl_radar_files_read(ctx, files, b + f, TL_AS_ECHO, theirs);
        for (size_t i = 0; i < pixels; i++)
            same &= ours[i] == theirs[i] || (isnan(ours[i]) && isnan(theirs[i]));
    }
    tl_scope_close(ctx, scope);
    return same;
}

/* Frames stay or go in groups of `group`. Two different frames for one time are an error, except in SEVIR,
 * which has different events under one id. */
static void drop_copies(tl_ctx *ctx, tl_radar_files *files, size_t group)
{
    size_t kept = group;
    for (size_t f = group; tl_ok(ctx) && f < files->n_frames; f += group) {
        const tl_frame *frame = &files->frames[f], *last = &files->frames[kept - group];
        bool twin = frame->time == last->time && (!frame->id || tl_equal(frame->id, last->id));
        if (twin && same_values(ctx, files, last, frame, group)) {
            files->n_duplicates += group;
            continue;
        }

        tl_check(
            ctx, !twin || frame->id,
            "%s and %s have different frames for %s; remove one, or choose one kind of file with a pattern",
            files->paths[last->file], files->paths[frame->file], tl_date_label(frame->time).text);
        memmove(&files->frames[kept], frame, group * sizeof *frame);
        kept += group;
    }
    files->n_frames = kept;
}

int64_t tl_events_order(tl_ctx *ctx, tl_radar_files *files)
{
    /* The frames of one of SEVIR's events stay together. */
    size_t group = TL_MAX(files->first.event_frames, 1);
    qsort(files->frames, files->n_frames / group, group * sizeof(tl_frame), compare_frames);
    if (group == 1)
        round_to_beat(ctx, files->frames, files->n_frames);

    int64_t step = usual_gap(ctx, files->frames, group > 1 ? group : files->n_frames, 1);
    if (files->first.measure == TL_AMOUNT)
        complete_periods(ctx, files, step);
    drop_copies(ctx, files, group);
    return step;
}

static int64_t day_of(int64_t time)
{
    return time / DAY - (time % DAY < 0);
}

/* The end of the run of frames that starts at `first`: one of SEVIR's events, or frames without
 * a long gap. */
static size_t end_of_run(const tl_radar_files *files, size_t first, int64_t step)
{
    if (files->first.event_frames)
        return first + files->first.event_frames;

    int64_t widest_gap = TL_MAX(HOUR, 3 * step);
    size_t end = first + 1;
    while (end < files->n_frames && files->frames[end].time - files->frames[end - 1].time <= widest_gap)
        end++;
    return end;
}

/* Marks the frames that begin an event, and counts them. Long runs, and those of the simulation, are cut at
 * each midnight. */
static size_t mark_starts(const tl_radar_files *files, int64_t step, bool *starts)
{
    const tl_frame *frames = files->frames;
    size_t count = 0, first = 0;
    while (first < files->n_frames) {
        size_t end = end_of_run(files, first, step);
        bool daily =
            files->first.echo == TL_BRIGHTNESS || frames[end - 1].time - frames[first].time > LONGEST_EVENT;
        for (size_t f = first; f < end; f++) {
            starts[f] = f == first || (daily && day_of(frames[f].time) != day_of(frames[f - 1].time));
            count += starts[f];
        }
        first = end;
    }
    return count;
}

tl_event *tl_events_divide(tl_ctx *ctx, const tl_radar_files *files, int64_t step, size_t *count)
{
    bool *starts = tl_calloc(files->n_frames, sizeof *starts);
    tl_event *events = TL_NEW(ctx, tl_event, mark_starts(files, step, starts));

    *count = 0;
    for (size_t f = 0; f < files->n_frames; f++) {
        const tl_frame *frame = &files->frames[f];
        if (starts[f]) {
            const char *name = frame->id ? frame->id : tl_format(ctx, "%s", tl_date_label(frame->time).text);
            events[(*count)++] = (tl_event){.first = f, .name = name};
        }
        events[*count - 1].count++;
    }
    free(starts);
    return events;
}
