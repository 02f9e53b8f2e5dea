#include "loader/preflight.h"

#include "checks/typical.h"
#include "loader/integrity.h"
#include "loader/source_ahead.h"
#include "parallel/comm.h"

#include <time.h>

/* Coverage */

/* Such a period is typed as a name, "2024" or "2024-03", which stands for whatever the data has of it. */
static bool is_year_or_month(tl_period period)
{
    struct tm first, end;
    if (!gmtime_r(&(time_t){period.first}, &first) || !gmtime_r(&(time_t){period.last + 1}, &end))
        return false;

    int months = 12 * (end.tm_year - first.tm_year) + end.tm_mon - first.tm_mon;
    bool whole_months = first.tm_mday == 1 && end.tm_mday == 1;
    return whole_months && (months == 1 || (months == 12 && first.tm_mon == 0));
}

/* The seconds between samples: the model's step, or the spacing of a dataset that is coarser. */
static int64_t sample_spacing(const tl_source *source)
{
    int64_t spacing = source->timestep;
    for (int part = 0; part < TL_PARTS; part++) {
        const tl_dataset *dataset = tl_source_dataset(source, part);
        if (dataset)
            spacing = TL_MAX(spacing, dataset->frequency);
    }
    return spacing;
}

/* Data that is finer than the model's step gives more samples than it needs, so each interval counts once. */
static size_t count_intervals(tl_samples samples, int64_t start, int64_t spacing)
{
    size_t count = 0;
    for (size_t s = 0; s < samples.count; s++)
        if (s == 0 || (samples.times[s] - start) / spacing != (samples.times[s - 1] - start) / spacing)
            count++;
    return count;
}

void tl_preflight_coverage(tl_ctx *ctx, const tl_source *source, tl_period period, tl_samples samples,
                           const char *key, bool only_bounds)
{
    if (!tl_ok(ctx))
        return;
    int64_t before = (source->input_times - 1) * source->timestep, after = samples.steps * source->timestep;
    tl_period given = {.first = samples.times[0] - before, .last = samples.times[samples.count - 1] + after};

    /* An open end of the period asks for no more than the data has. */
    const int64_t far = (int64_t)1 << 40;
    bool open_start = period.first<-far, open_end = period.last> far;
    tl_period asked = {.first = open_start ? given.first : period.first,
                       .last = open_end ? given.last : period.last};

    int64_t spacing = sample_spacing(source);
    int64_t expected = (asked.last - asked.first - before - after) / spacing + 1;
    size_t found = count_intervals(samples, asked.first, spacing);
    double coverage = (double)found / (double)expected;
    if (coverage >= 0.9)
        return;

    const char *facts = tl_format(ctx, "%s has room for %lld samples, but the data gives %zu, from %s to %s",
                                  key, (long long)expected, found, tl_date_label(given.first).text,
                                  tl_date_label(given.last).text);
    bool asks_for_what_there_is = only_bounds || (open_start && open_end) || is_year_or_month(asked);
    if (coverage >= source->policy.min_coverage || asks_for_what_there_is)
        tl_note(ctx, "warning     %s", facts);
    else
        tl_fail(ctx,
                "%s (%s); give the rest of the data, ask for the dates that it has, or set "
                "data.min_coverage=0",
                facts, tl_source_dates_text(ctx, source));
}

/* Screening ahead */

typedef struct {
    tl_reading *readings;
    size_t count, n_damaged;
    double *with_values; /* [part, variable]: on how many dates it has any values */
} scan;

/* The ranks read the dates in turn, and all get all readings. The scan is empty after an error. */
static scan scan_dates(tl_ctx *ctx, const tl_source *source, tl_samples dates)
{
    size_t n_counts = TL_PARTS * (size_t)source->variables->count;
    scan s = {.readings = TL_NEW(ctx, tl_reading, dates.count),
              .with_values = TL_NEW(ctx, double, n_counts)};

    tl_comm comm = tl_comm_own();
    tl_scope scope = tl_scope_open(ctx);
    char *scratch = TL_NEW(ctx, char, tl_source_scratch_bytes(source));
    size_t ranks = (size_t)comm.size, ahead = (size_t)comm.rank;
    for (size_t d = (size_t)comm.rank; tl_ok(ctx) && d < dates.count; d += ranks) {
        for (; ahead < TL_MIN(d + TL_DATES_AHEAD * ranks, dates.count); ahead += ranks)
            tl_source_ahead(source, dates.times[ahead]);
        s.readings[d] = (tl_reading){.time = dates.times[d], .with_values = s.with_values};
        tl_source_read_screened(ctx, source, &s.readings[d], 0, NULL, scratch);
    }
    tl_scope_close(ctx, scope);

    tl_reading_share(ctx, s.readings, dates.count);
    tl_comm_sum(ctx, s.with_values, n_counts);
    s.count = tl_ok(ctx) ? dates.count : 0;
    for (size_t d = 0; d < s.count; d++)
        s.n_damaged += s.readings[d].damage.kind != TL_NO_DAMAGE;
    return s;
}

static void log_readings(tl_ctx *ctx, const tl_source *source, scan s)
{
    for (size_t d = 0; d < s.count; d++)
        tl_integrity_record(ctx, source, &s.readings[d], false);
}

/* Does nothing if the scan has no damage. */
static void refuse_first_damage(tl_ctx *ctx, const tl_source *source, scan s, const char *extent)
{
    for (size_t d = 0; tl_ok(ctx) && d < s.count; d++)
        if (s.readings[d].damage.kind)
            tl_source_refuse_damage(ctx, source, &s.readings[d].damage, extent);
}

/* `others` counts dates that are known to be intact, and are not in the scan. */
static void refuse_mostly_damaged(tl_ctx *ctx, const tl_source *source, scan s, size_t others)
{
    size_t count = s.count + others;
    double allowed = fmax(0.5, source->policy.max_damaged) * (double)count;
    if (s.n_damaged == count || (double)s.n_damaged > allowed)
        refuse_first_damage(
            ctx, source, s,
            tl_format(ctx, ", and %zu of the %zu dates that were read are damaged", s.n_damaged, count));
}

static void check_has_values(tl_ctx *ctx, const tl_source *source, scan s, int part, int v, const char *key)
{
    /* One date is always forgiven, since the first of a record has no sums. */
    double with_values = s.with_values[part * source->variables->count + v], total = (double)s.count;
    if (with_values + 1 >= 0.9 * total)
        return;

    const tl_dataset *dataset = tl_source_dataset(source, part);
    const char *facts =
        tl_format(ctx, "%s has nothing but NaN in %s on %.0f of %zu dates of %s", dataset->path,
                  source->variables->items[v].name, total - with_values, s.count, key);
    bool may_be_masked = part == TL_REGION && dataset->fields[source->maps[part][v].field].typical.empty;
    if (with_values == 0 || with_values + 1 < source->policy.min_coverage * total)
        tl_fail(ctx, "%s; repair it, or list it under variables.drop%s", facts,
                may_be_masked ? " or domains.NAME.may_lack" : "");
    else
        tl_note(ctx, "warning     %s", facts);
}

/* A NaN target adds no loss and no score, so a variable without values would be left out in silence. */
static void refuse_empty_variables(tl_ctx *ctx, const tl_source *source, scan s, const char *key)
{
    if (!key || s.count == 0)
        return;
    for (int part = 0; part < TL_PARTS; part++) {
        const tl_variable_map *maps = source->maps[part];
        for (int v = 0; maps && v < source->variables->count; v++)
            if (maps[v].field >= 0)
                check_has_values(ctx, source, s, part, v, key);
    }
}

/* Keeps all dates of a small dataset, and a few of a large one's, evenly spread. Overwrites the list. */
static tl_samples affordable_dates(const tl_source *source, tl_samples dates)
{
    double values = 0;
    for (int part = 0; part < TL_PARTS; part++) {
        const tl_dataset *dataset = tl_source_dataset(source, part);
        if (dataset)
            values += (double)dataset->n_fields * (double)dataset->n_points;
    }

    size_t count = TL_MIN(dates.count, tl_typical_sample_size(values / 4, 8, SIZE_MAX / 2));
    for (size_t d = 0; d < count; d++)
        dates.times[d] = dates.times[(2 * d + 1) * dates.count / (2 * count)];
    return (tl_samples){.times = dates.times, .count = count};
}

/* Overwrites the list. */
static tl_samples without_intact_dates(const tl_source *source, tl_samples dates)
{
    tl_samples left = {.times = dates.times};
    for (size_t d = 0; d < dates.count; d++)
        if (!tl_integrity_was_intact(source, dates.times[d]))
            left.times[left.count++] = dates.times[d];
    return left;
}

static void keep_intact_samples(tl_ctx *ctx, const tl_source *source, scan s, tl_samples *samples)
{
    size_t kept = 0;
    for (size_t i = 0; i < samples->count; i++)
        if (tl_integrity_is_intact(source, samples->times[i], samples->steps))
            samples->times[kept++] = samples->times[i];
    samples->count = kept;
    if (kept == 0)
        refuse_first_damage(ctx, source, s, ", and no sample is left");
}

void tl_preflight_keep_intact(tl_ctx *ctx, const tl_source *source, tl_samples *samples, const char *key)
{
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    scan s = scan_dates(ctx, source, tl_integrity_use_dates(ctx, source, *samples));
    for (size_t d = 0; d < s.count; d++)
        tl_integrity_check_unchanged(ctx, source, &s.readings[d]);
    refuse_mostly_damaged(ctx, source, s, 0);
    refuse_empty_variables(ctx, source, s, key);
    log_readings(ctx, source, s);
    keep_intact_samples(ctx, source, s, samples);
    tl_scope_close(ctx, scope);
}

void tl_preflight_screen_rest(tl_ctx *ctx, const tl_source *source, tl_samples *samples)
{
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    tl_samples dates = tl_integrity_use_dates(ctx, source, *samples);
    scan s = scan_dates(ctx, source, without_intact_dates(source, dates));
    refuse_mostly_damaged(ctx, source, s, dates.count - s.count);
    log_readings(ctx, source, s);
    keep_intact_samples(ctx, source, s, samples);
    tl_scope_close(ctx, scope);
}

void tl_preflight_samples(tl_ctx *ctx, const tl_source *source, tl_samples samples, const char *key)
{
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    tl_samples dates = affordable_dates(source, tl_integrity_use_dates(ctx, source, samples));
    scan s = scan_dates(ctx, source, dates);
    refuse_mostly_damaged(ctx, source, s, 0);
    refuse_empty_variables(ctx, source, s, key);

    /* Damage is logged only as training meets it, so that it counts alike whatever the size of the data. */
    for (size_t d = 0; d < s.count; d++)
        if (!s.readings[d].damage.kind)
            tl_integrity_record(ctx, source, &s.readings[d], false);
    tl_scope_close(ctx, scope);
}

void tl_preflight_resume(tl_ctx *ctx, const tl_source *source, const json_t *stored)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_restored_dates dates = tl_integrity_restore(ctx, source, stored);
    log_readings(ctx, source, scan_dates(ctx, source, affordable_dates(source, dates.intact)));
    /* All damaged dates are read again, since they may have been repaired. */
    log_readings(ctx, source, scan_dates(ctx, source, dates.damaged));
    tl_scope_close(ctx, scope);
}
