#include "catalog/series.h"

#include "base/text.h"

#include <stdlib.h>
#include <strings.h>

static const char *whole_name(tl_ctx *ctx, const char *parameter, tl_level level)
{
    const char *detail, *name = tl_short_name(ctx, parameter, level, &detail);
    return tl_format(ctx, "%s/%s", name, detail);
}

void tl_series_apply_habit(tl_ctx *ctx, tl_field_identity *identity, const tl_habit *habit)
{
    identity->saturation = habit->saturation;
    if (habit->units && !tl_equal(habit->units, identity->units)) {
        identity->former.units = identity->former.units ? identity->former.units : identity->units;
        identity->units = habit->units;
    }

    const char *parameter = habit->parameter ? habit->parameter : identity->parameter;
    tl_level level = habit->level ? *habit->level : identity->level;
    identity->is_grid_direction = habit->axes == TL_AXES_OF_GRID && strstr(parameter, "wdir");
    if ((!habit->parameter && !habit->level) ||
        tl_equal(whole_name(ctx, parameter, level), whole_name(ctx, identity->parameter, identity->level)))
        return;

    /* A wind that is known only by its name stays one under any other. */
    bool northward;
    const char *other = identity->vector ? NULL : tl_other_component(ctx, identity->parameter, &northward);
    if (other) {
        identity->vector = northward ? other : identity->parameter;
        identity->along_y = northward;
    }

    if (!identity->former.parameter) {
        identity->former.parameter = identity->parameter;
        identity->former.level = identity->level;
    }
    identity->parameter = parameter;
    identity->level = level;
}

bool tl_series_would_mislead(const tl_field_series *series, const char *name)
{
    /* Many files call the vertical velocity in m/s w, and the units tell the two apart. */
    if (!series->identity.former.parameter || tl_equal(series->identity.parameter, "wz"))
        return false;
    int level;
    char parameter[16];
    snprintf(parameter, sizeof parameter, "%.*s", tl_split_level(name, &level), name);
    return tl_is_parameter(parameter) && (level >= 0 || !tl_is_upper_air(parameter));
}

void tl_series_add_alias(tl_field_series *series, const char *alias)
{
    if (alias && *alias && !tl_equal(alias, series->name) && !tl_json_has(series->aliases, alias))
        json_array_append_new(series->aliases, json_string(alias));
}

static int compare_records(const void *one, const void *other)
{
    const tl_field_record *a = one, *b = other;
    int64_t keys[][2] = {{a->time, b->time},   {a->member, b->member}, {a->lead, b->lead},
                         {a->span, b->span},   {a->rank, b->rank},     {a->origin, b->origin},
                         {a->where, b->where}, {a->part, b->part}};
    for (size_t i = 0; i < TL_COUNT(keys); i++)
        if (keys[i][0] != keys[i][1])
            return TL_COMPARE(keys[i][0], keys[i][1]);
    return 0;
}

void tl_series_sort(tl_field_series *series)
{
    qsort(series->records, series->count, sizeof *series->records, compare_records);
}

bool tl_series_answers(const tl_field_series *series, const char *name)
{
    return strcasecmp(series->name, name) == 0 || tl_json_has(series->aliases, name) ||
           tl_json_has(series->former_names, name) || strcasecmp(series->identity.parameter, name) == 0;
}

size_t tl_series_find(const tl_field_series *series, int64_t time, int member)
{
    size_t low = 0, high = series->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const tl_field_record *record = &series->records[middle];
        if (record->time < time || (record->time == time && record->member < member))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int32_t tl_series_assumed_span(int64_t accumulated_over, const tl_field_record *record)
{
    enum { DAY = 86400 };
    if (record->time == TL_TIMELESS)
        return 0;
    if (accumulated_over == TL_SINCE_START)
        return record->lead;
    /* The sum at midnight is that of the whole day before. */
    if (accumulated_over == TL_SINCE_MIDNIGHT)
        return (int32_t)(((record->time - 1) % DAY + DAY) % DAY + 1);
    return (int32_t)accumulated_over;
}

typedef struct {
    const tl_field_series *series;
    int member;
    int64_t period, least_lead;
    tl_series_term *terms;
    int tries_left; /* since the ways of tiling a period can be very many */
} search;

typedef struct {
    const tl_field_record *begin, *end;
} record_range;

/* The searched member's records of one time, by rising lead. */
static record_range records_at(const search *s, int64_t time)
{
    const tl_field_record *records = s->series->records;
    return (record_range){records + tl_series_find(s->series, time, s->member),
                          records + tl_series_find(s->series, time, s->member + 1)};
}

/* The record of the same forecast whose period has the same start, and ends `by` seconds earlier; or NULL. */
static const tl_field_record *find_shorter(const search *s, const tl_field_record *whole, int64_t by)
{
    record_range earlier = records_at(s, whole->time - by);
    for (const tl_field_record *r = earlier.begin; r < earlier.end; r++)
        if (r->span == whole->span - by && (whole->lead == 0 || r->lead == whole->lead - by))
            return r;
    return NULL;
}

/* A mean counts by its share of the period. */
static tl_series_term term_of(const search *s, const tl_field_record *record, double sign)
{
    bool is_mean = s->series->identity.process == TL_MEAN;
    return (tl_series_term){.record = record,
                            .weight = is_mean ? sign * record->span / (double)s->period : sign};
}

/* Appends terms for the `left` seconds before `time` to the `count` that there are. Returns the number of all
 * terms, or 0 if those seconds cannot be covered. */
static size_t cover(search *s, int64_t time, int64_t left, size_t count)
{
    record_range found = records_at(s, time);
    for (const tl_field_record *r = found.begin; count < TL_MAX_TERMS && r < found.end; r++) {
        if (r->span == left && r->lead >= s->least_lead) {
            s->terms[count] = term_of(s, r, 1);
            return count + 1;
        }
    }

    tl_process process = s->series->identity.process;
    for (const tl_field_record *r = found.begin;
         count + 2 <= TL_MAX_TERMS && r < found.end && s->tries_left > 0; r++) {
        s->tries_left--;
        if (r->span == 0 || r->lead < s->least_lead || process == TL_OTHER_PROCESS)
            continue;
        s->terms[count] = term_of(s, r, 1);

        /* A sum or a mean that is too long loses its first part. */
        const tl_field_record *first_part =
            r->span > left && process <= TL_MEAN ? find_shorter(s, r, left) : NULL;
        if (first_part) {
            s->terms[count + 1] = term_of(s, first_part, -1);
            return count + 2;
        }

        /* One that is too short is joined by earlier ones. */
        size_t all = r->span < left ? cover(s, time - r->span, left - r->span, count + 1) : 0;
        if (all > 0)
            return all;
    }
    return 0;
}

size_t tl_series_terms(const tl_field_series *series, int64_t time, int member, int64_t period,
                       int64_t least_lead, tl_series_term terms[TL_MAX_TERMS])
{
    search s = {.series = series,
                .member = member,
                .period = period,
                .least_lead = least_lead,
                .terms = terms,
                .tries_left = 16 * TL_MAX_TERMS};
    if (period > 0)
        return cover(&s, time, period, 0);

    record_range found = records_at(&s, time);
    for (const tl_field_record *r = found.begin; r < found.end; r++) {
        if (r->lead >= least_lead) {
            terms[0] = (tl_series_term){.record = r, .weight = 1};
            return 1;
        }
    }
    return 0;
}
