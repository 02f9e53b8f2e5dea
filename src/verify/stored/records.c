#include "verify/stored/records.h"

#include "base/date.h"
#include "forecast/dated_path.h"

#include <fnmatch.h>
#include <stdlib.h>

#define DATE_MARK "{date}"

/* Starts that only the names of the files tell */

static const char *with_wildcards(tl_ctx *ctx, const char *pattern)
{
    for (const char *mark = strstr(pattern, DATE_MARK); mark; mark = strstr(pattern, DATE_MARK))
        pattern = tl_format(ctx, "%.*s[12][0-9][0-9][0-9][01][0-9][0-3][0-9][0-2]*[0-9]%s",
                            (int)(mark - pattern), pattern, mark + strlen(DATE_MARK));
    return pattern;
}

/* The start that gives this path, or a folder above it, from the pattern; or TL_TIMELESS. */
static int64_t start_in_path(tl_ctx *ctx, const char *pattern, const char *path)
{
    enum { TO_THE_HOUR = 10, TO_THE_MINUTE = 12 };
    for (const char *at = path; *at; at++) {
        for (int length = TO_THE_MINUTE; length >= TO_THE_HOUR; length -= 2) {
            tl_period date;
            if (strspn(at, "0123456789") < (size_t)length ||
                !tl_date_parse(tl_format(ctx, "%.*s", length, at), &date))
                continue;
            const char *expected = tl_dated_path(ctx, pattern, date.first, false);
            if (fnmatch(expected, path, 0) == 0 || fnmatch(tl_format(ctx, "%s*", expected), path, 0) == 0)
                return date.first;
        }
    }
    return TL_TIMELESS;
}

/* Returns [input]: the start in its name if none of its fields has a lead, and otherwise TL_TIMELESS. */
static const int64_t *named_starts(tl_ctx *ctx, const tl_catalog *catalog, const tl_requested_files *files)
{
    bool *has_leads = TL_NEW(ctx, bool, catalog->n_inputs);
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++)
        for (const tl_field_record *r = s->records; r < s->records + s->count; r++)
            has_leads[catalog->origins[r->origin].input] |= r->lead > 0;

    int64_t *starts = TL_NEW(ctx, int64_t, catalog->n_inputs);
    for (size_t i = 0; i < catalog->n_inputs; i++) {
        tl_scope scope = tl_scope_open(ctx);
        starts[i] = TL_TIMELESS;
        for (int p = 0; !has_leads[i] && starts[i] == TL_TIMELESS && p < files->count; p++)
            if (strstr(files->paths[p], DATE_MARK))
                starts[i] = start_in_path(ctx, files->paths[p], catalog->inputs[i].path);
        tl_scope_close(ctx, scope);
    }
    return starts;
}

/* Keeping the forecasts */

bool tl_stored_records_are_static(const tl_field_series *series)
{
    return tl_is_static(series->name);
}

static int lattice_of(const tl_catalog *catalog, const tl_field_record *record)
{
    return catalog->origins[record->origin].lattice;
}

static void keep_one_for_each_grid(tl_ctx *ctx, const tl_catalog *catalog, tl_field_series *series)
{
    bool *seen = TL_NEW(ctx, bool, catalog->n_lattices);
    size_t kept = 0;
    for (size_t i = 0; i < series->count; i++) {
        int lattice = lattice_of(catalog, &series->records[i]);
        if (!seen[lattice])
            series->records[kept++] = series->records[i];
        seen[lattice] = true;
    }
    series->count = kept;
}

static int by_start(const void *one, const void *other)
{
    return TL_COMPARE(tl_start_of(one), tl_start_of(other));
}

size_t tl_stored_records_find(const tl_field_series *series, int64_t start)
{
    size_t low = 0, high = series->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (tl_start_of(&series->records[middle]) < start)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void sort_by_start(tl_field_series *series)
{
    qsort(series->records, series->count, sizeof *series->records, by_start);
    for (size_t first = 0; first < series->count;) {
        size_t end = first + 1;
        while (end < series->count && by_start(&series->records[first], &series->records[end]) == 0)
            end++;
        tl_series_sort(&(tl_field_series){.records = series->records + first, .count = end - first});
        first = end;
    }
}

/* named: [input], as named_starts gives it. */
static void keep_forecasts(const tl_catalog *catalog, const int64_t *named, tl_field_series *series)
{
    size_t kept = 0;
    for (size_t i = 0; !series->identity.problem && i < series->count; i++) {
        tl_field_record record = series->records[i];
        int64_t start = named[catalog->origins[record.origin].input];
        if (start != TL_TIMELESS && record.time > start && record.time - start < INT32_MAX)
            record.lead = (int32_t)(record.time - start);
        if (record.lead > 0)
            series->records[kept++] = record;
    }
    series->count = kept;
    sort_by_start(series);
}

tl_catalog *tl_stored_records_open(tl_ctx *ctx, const tl_requested_files *files)
{
    const char **paths = TL_NEW(ctx, const char *, (size_t)files->count);
    for (int p = 0; p < files->count; p++)
        paths[p] = with_wildcards(ctx, files->paths[p]);
    tl_catalog *catalog = tl_catalog_open_forecasts(ctx, paths, (size_t)files->count);
    if (!catalog)
        return NULL;

    const int64_t *named = named_starts(ctx, catalog, files);
    bool has_forecasts = false;
    for (tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++) {
        if (tl_stored_records_are_static(s)) {
            keep_one_for_each_grid(ctx, catalog, s);
            continue;
        }
        if (s->identity.problem)
            tl_note(ctx, "warning     %s of %s cannot be read, since %s", s->name, files->name,
                    s->identity.problem);
        keep_forecasts(catalog, named, s);
        has_forecasts |= s->count > 0;
    }

    tl_check(ctx, has_forecasts,
             "no field states a lead time, so they are analyses or do not say when they start; give files "
             "with a forecast_reference_time, or put " DATE_MARK " into the path where the names have the "
             "start, as 2024030106");
    return tl_ok(ctx) ? catalog : NULL;
}

/* Grids */

/* The lattice of the most fields that change with time. */
static int main_lattice(tl_ctx *ctx, const tl_catalog *catalog)
{
    size_t *counts = TL_NEW(ctx, size_t, catalog->n_lattices);
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++)
        for (size_t i = 0; !tl_stored_records_are_static(s) && i < s->count; i++)
            counts[lattice_of(catalog, &s->records[i])]++;

    size_t best = 0;
    for (size_t g = 1; g < catalog->n_lattices; g++)
        if (counts[g] > counts[best])
            best = g;
    return (int)best;
}

static double latitudes_spanned(const tl_lattice *lattice)
{
    double south = 90, north = -90;
    for (size_t i = 0; lattice->latitudes && i < lattice->count; i++) {
        south = fmin(south, lattice->latitudes[i]);
        north = fmax(north, lattice->latitudes[i]);
    }
    return north - south;
}

/* A lattice of another size on which the files repeat fields of the main one; or -1. */
static int second_lattice(const tl_catalog *catalog, int main)
{
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++) {
        for (size_t i = 1; !tl_stored_records_are_static(s) && i < s->count; i++) {
            const tl_field_record *a = &s->records[i - 1], *b = &s->records[i];
            int one = lattice_of(catalog, a), other = lattice_of(catalog, b);
            bool is_repeated = a->time == b->time && a->lead == b->lead && a->member == b->member;
            bool differ = catalog->lattices[one].count != catalog->lattices[other].count;
            if (is_repeated && differ && (one == main || other == main))
                return one == main ? other : one;
        }
    }
    return -1;
}

/* Whether a series belongs to the part with this lattice. Fields on other grids than the model's are passed
 * over, but for winds, which may be staggered, and the terrain, which may come from a larger grid. */
static bool belongs(tl_ctx *ctx, const tl_catalog *catalog, const tl_field_series *series, int lattice)
{
    bool northward;
    if (series->count > 0 && (tl_among(series->name, "z orog lsm") || series->identity.vector ||
                              tl_other_component(ctx, series->name, &northward)))
        return true;
    for (size_t i = 0; !tl_stored_records_are_static(series) && i < series->count; i++)
        if (lattice_of(catalog, &series->records[i]) == lattice)
            return true;
    return false;
}

/* The records that do not lie on the `foreign` lattice, which may be -1. */
static tl_catalog part_of(tl_ctx *ctx, const tl_catalog *catalog, int lattice, int foreign)
{
    tl_catalog part = *catalog;
    part.series = TL_NEW(ctx, tl_field_series, catalog->n_series);
    part.n_series = 0;
    for (const tl_field_series *s = catalog->series; s < catalog->series + catalog->n_series; s++) {
        tl_field_series own = *s;
        if (foreign >= 0) {
            own.records = TL_NEW(ctx, tl_field_record, s->count);
            own.count = 0;
            for (size_t i = 0; i < s->count; i++)
                if (lattice_of(catalog, &s->records[i]) != foreign)
                    own.records[own.count++] = s->records[i];
        }
        if (tl_stored_records_are_static(s))
            own.count = TL_MIN(own.count, 1);
        if (belongs(ctx, catalog, &own, lattice))
            part.series[part.n_series++] = own;
    }
    return part;
}

int tl_stored_records_split(tl_ctx *ctx, const tl_catalog *catalog, tl_catalog parts[2])
{
    int main = main_lattice(ctx, catalog), second = second_lattice(catalog, main);
    if (second < 0) {
        parts[0] = part_of(ctx, catalog, main, -1);
        return 1;
    }

    bool main_is_wider =
        latitudes_spanned(&catalog->lattices[main]) > latitudes_spanned(&catalog->lattices[second]);
    int region = main_is_wider ? second : main, globe = main_is_wider ? main : second;
    parts[0] = part_of(ctx, catalog, region, globe);
    parts[1] = part_of(ctx, catalog, globe, region);
    return 2;
}
