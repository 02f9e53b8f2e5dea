#include "checkpoint/training_dates.h"

#include "base/text.h"

#include <stdlib.h>

enum { MOST_PERIODS = 32 };

/* The open end of a period becomes a date that can be written and read. */
static json_t *date_json(int64_t time)
{
    const int64_t year_1000 = -30610224000, year_10000 = 253402300800;
    return json_string(tl_date_label(TL_MIN(TL_MAX(time, year_1000), year_10000 - 1)).text);
}

static void set_period(json_t *object, tl_period period)
{
    json_object_set_new(object, "first", date_json(period.first));
    json_object_set_new(object, "last", date_json(period.last));
}

/* False if the object, which may be NULL, has none. */
static bool get_period(const json_t *object, tl_period *period)
{
    tl_period first, last;
    if (!tl_date_parse(tl_json_string(object, "first", ""), &first) ||
        !tl_date_parse(tl_json_string(object, "last", ""), &last))
        return false;
    *period = (tl_period){first.first, last.last};
    return true;
}

static json_t *append_row(json_t *rows, tl_trainer trainer)
{
    const char *const keys[] = {"run_id", "domain", "part", "simulation"};
    const char *const texts[] = {trainer.run_id, trainer.domain, trainer.part, trainer.simulation};
    json_t *row = json_object();
    for (size_t k = 0; k < TL_COUNT(keys); k++)
        if (texts[k] && *texts[k])
            json_object_set_new(row, keys[k], json_string(texts[k]));
    json_array_append_new(rows, row);
    return row;
}

void tl_training_dates_add(json_t *rows, tl_trainer trainer, tl_period period)
{
    if (period.first > period.last)
        return;
    json_t *row = append_row(rows, trainer);
    set_period(row, period);

    if (trainer.held_out) {
        json_object_set_new(row, "held_out", json_object());
        set_period(json_object_get(row, "held_out"), *trainer.held_out);
    }
}

void tl_training_dates_add_unknown(json_t *rows, const char *run_id)
{
    append_row(rows, (tl_trainer){.run_id = run_id});
}

typedef struct {
    tl_period ends; /* the last date before it, and the first after it */
    bool kept_out;
} gap;

static int most_telling_first(const void *one, const void *other)
{
    const gap *a = one, *b = other;
    if (a->kept_out != b->kept_out)
        return TL_COMPARE(b->kept_out, a->kept_out);
    int order = TL_COMPARE(b->ends.last - b->ends.first, a->ends.last - a->ends.first);
    return order != 0 ? order : TL_COMPARE(a->ends.first, b->ends.first);
}

static int earliest_first(const void *one, const void *other)
{
    const gap *a = one, *b = other;
    return TL_COMPARE(a->ends.first, b->ends.first);
}

void tl_training_dates_add_all(tl_ctx *ctx, json_t *rows, tl_trainer trainer, tl_periods periods,
                               const tl_period *kept_out)
{
    if (periods.count == 0)
        return;

    tl_scope scope = tl_scope_open(ctx);
    gap *gaps = TL_NEW(ctx, gap, periods.count);
    size_t n_gaps = 0;
    int64_t last = periods.items->last;
    for (const tl_period *period = periods.items; period < periods.items + periods.count; period++) {
        tl_period ends = {last, period->first};
        if (ends.first < ends.last)
            gaps[n_gaps++] = (gap){ends, kept_out && tl_periods_overlap(ends, *kept_out)};
        last = TL_MAX(last, period->last);
    }

    qsort(gaps, n_gaps, sizeof *gaps, most_telling_first);
    n_gaps = TL_MIN(n_gaps, MOST_PERIODS - 1);
    qsort(gaps, n_gaps, sizeof *gaps, earliest_first);

    int64_t first = periods.items->first;
    for (size_t g = 0; g < n_gaps; g++) {
        tl_training_dates_add(rows, trainer, (tl_period){first, gaps[g].ends.first});
        first = gaps[g].ends.last;
    }
    tl_training_dates_add(rows, trainer, (tl_period){first, last});
    tl_scope_close(ctx, scope);
}

static bool same_value(const json_t *a, const json_t *b, const char *key)
{
    const json_t *one = json_object_get(a, key), *other = json_object_get(b, key);
    return one == other || json_equal(one, other);
}

/* Whether a row adds nothing to another. One row without dates stands for all such. */
static bool is_covered(const json_t *row, const json_t *by)
{
    tl_period inner, outer;
    bool has_inner = get_period(row, &inner), has_outer = get_period(by, &outer);
    if (!has_inner || !has_outer)
        return has_inner == has_outer;
    return outer.first <= inner.first && inner.last <= outer.last && same_value(row, by, "simulation") &&
           same_value(row, by, "held_out");
}

void tl_training_dates_merge(json_t *rows, const json_t *more)
{
    size_t known = json_array_size(rows);
    for (size_t m = 0; m < json_array_size(more); m++) {
        json_t *row = json_array_get(more, m);
        bool covered = false;
        for (size_t k = 0; !covered && k < known; k++)
            covered = is_covered(row, json_array_get(rows, k));
        if (!covered)
            json_array_append(rows, row);
    }
}

json_t *tl_training_dates_overlaps(tl_ctx *ctx, const json_t *rows, tl_scored scored)
{
    const tl_periods periods = scored.periods;
    json_t *overlaps = tl_json_own(ctx, json_array());
    for (size_t r = 0; r < json_array_size(rows); r++) {
        json_t *row = json_array_get(rows, r);
        tl_period trained, held_out, common = {INT64_MAX, INT64_MIN};
        bool same_calendar =
            tl_equal(tl_json_string(row, "simulation", ""), scored.simulation ? scored.simulation : "");
        if (!same_calendar || !get_period(row, &trained))
            continue;

        bool holds_out = get_period(tl_json_at(row, "held_out"), &held_out);
        for (const tl_period *period = periods.items; period < periods.items + periods.count; period++) {
            if (!tl_periods_overlap(*period, trained) || (holds_out && tl_periods_overlap(*period, held_out)))
                continue;
            common.first = TL_MIN(common.first, TL_MAX(period->first, trained.first));
            common.last = TL_MAX(common.last, TL_MIN(period->last, trained.last));
        }

        tl_trainer trainer = {.run_id = tl_json_string(row, "run_id", NULL),
                              .domain = tl_json_string(row, "domain", NULL),
                              .part = tl_json_string(row, "part", NULL)};
        tl_training_dates_add(overlaps, trainer, common);
    }
    return overlaps;
}

const json_t *tl_training_dates_unknown(const json_t *rows)
{
    for (size_t r = 0; r < json_array_size(rows); r++)
        if (!get_period(json_array_get(rows, r), &(tl_period){0}))
            return json_array_get(rows, r);
    return NULL;
}
