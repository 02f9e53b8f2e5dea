#include "loader/audit.h"

#include "loader/ledger.h"
#include "parallel/comm.h"

#include <time.h>

/* Such a period is typed as a name, "2024" or "2024-03", which stands for whatever the data has of it. */
static bool is_year_or_month(tl_period period)
{
    struct tm first, end;
    if (!gmtime_r(&(time_t){period.first}, &first) || !gmtime_r(&(time_t){period.last + 1}, &end))
        return false;
    int months = 12 * (end.tm_year - first.tm_year) + end.tm_mon - first.tm_mon;
    return first.tm_mday == 1 && end.tm_mday == 1 && (months == 1 || (months == 12 && first.tm_mon == 0));
}

void tl_check_shortfall(tl_ctx *ctx, const tl_source *source, tl_period period, tl_samples samples,
                        const char *key, bool only_bounds)
{
    if (!tl_ok(ctx))
        return;
    const int64_t open_end = (int64_t)1 << 40;
    const tl_dataset *global = source->grid->parts[TL_GLOBE].dataset,
                     *regional = source->grid->parts[TL_REGION].dataset;
    int64_t before = (source->input_times - 1) * source->timestep, after = samples.steps * source->timestep;
    tl_period given = {samples.times[0] - before, samples.times[samples.count - 1] + after},
              asked = {period.first < -open_end ? given.first : period.first,
                       period.last > open_end ? given.last : period.last};
    int64_t spacing = TL_MAX(TL_MAX(global->frequency, regional ? regional->frequency : 1), source->timestep),
            expected = (asked.last - asked.first - before - after) / spacing + 1;
    /* Data that is finer than the model's step gives more samples than it needs. */
    size_t found = 0;
    for (size_t s = 0; s < samples.count; s++)
        found += s == 0 ||
                 (samples.times[s] - asked.first) / spacing != (samples.times[s - 1] - asked.first) / spacing;
    double coverage = (double)found / (double)expected;
    if (coverage >= 0.9)
        return;

    const char *facts = tl_format(ctx, "%s has room for %lld samples, but the data gives %zu, from %s to %s",
                                  key, (long long)expected, found, tl_date_label(given.first).text,
                                  tl_date_label(given.last).text);
    bool names_no_dates = period.first < -open_end && period.last > open_end;
    if (coverage >= source->policy.min_coverage || only_bounds || names_no_dates || is_year_or_month(asked))
        tl_note(ctx, "warning     %s", facts);
    else
        tl_fail(ctx,
                "%s (%s%s%s); give the rest of the data, ask for the dates that it has, or set "
                "data.min_coverage=0",
                facts, tl_describe_dates(ctx, global), regional ? "; " : "",
                regional ? tl_describe_dates(ctx, regional) : "");
}

typedef struct {
    tl_reading *readings;
    size_t count, damaged;
    double *with_values; /* [part, variable]: on how many dates */
} scan;

static scan scan_dates(tl_ctx *ctx, const tl_source *source, tl_samples dates)
{
    size_t columns = TL_PARTS * (size_t)source->variables->count;
    scan s = {TL_NEW(ctx, tl_reading, dates.count), dates.count, 0, TL_NEW(ctx, double, columns)};
    tl_comm comm = tl_comm_own();
    tl_scope scope = tl_scope_open(ctx);
    char *room = TL_NEW(ctx, char, tl_source_room(source));
    for (size_t d = (size_t)comm.rank; tl_ok(ctx) && d < dates.count; d += (size_t)comm.size) {
        s.readings[d] = (tl_reading){dates.times[d], .with_values = s.with_values};
        tl_source_read_screened(ctx, source, &s.readings[d], 0, NULL, room);
    }
    tl_scope_close(ctx, scope);

    tl_share_readings(ctx, s.readings, s.count);
    tl_comm_sum(ctx, s.with_values, columns);
    s.count = tl_ok(ctx) ? s.count : 0;
    for (size_t d = 0; d < s.count; d++)
        s.damaged += s.readings[d].damage.flaw != TL_SOUND;
    return s;
}

static void refuse_mostly_damaged(tl_ctx *ctx, const tl_source *source, scan s)
{
    if (s.damaged < s.count && (double)s.damaged <= fmax(0.5, source->policy.max_damaged) * (double)s.count)
        return;
    for (size_t d = 0; tl_ok(ctx) && d < s.count; d++)
        if (s.readings[d].damage.flaw)
            tl_refuse_damage(
                ctx, source, &s.readings[d].damage,
                tl_format(ctx, ", and %zu of the %zu dates that were read are damaged", s.damaged, s.count));
}

/* A NaN target adds no loss and no score, so a variable without values would be left out in silence. */
static void refuse_empty_variables(tl_ctx *ctx, const tl_source *source, scan s, const char *key)
{
    const tl_variables *variables = source->variables;
    for (int p = 0; key && s.count > 0 && p < TL_PARTS; p++) {
        for (int v = 0; source->feeds[p] && v < variables->count; v++) {
            const char *path = source->grid->parts[p].dataset->path, *name = variables->items[v].name;
            double dates = s.with_values[p * variables->count + v];
            /* The first date of a record has no sums. */
            if (source->feeds[p][v].field < 0 || dates + 1 >= 0.9 * (double)s.count)
                continue;
            bool may_be_masked =
                p == TL_REGION &&
                source->grid->parts[p].dataset->fields[source->feeds[p][v].field].typical.empty;
            if (dates == 0 || dates + 1 < source->policy.min_coverage * (double)s.count)
                tl_fail(ctx,
                        "%s has nothing but NaN in %s on %.0f of %zu dates of %s; repair it, or list it "
                        "under variables.drop%s",
                        path, name, (double)s.count - dates, s.count, key,
                        may_be_masked ? " or domains.NAME.may_lack" : "");
            else
                tl_note(ctx, "warning     %s has nothing but NaN in %s on %.0f of %zu dates of %s", path,
                        name, (double)s.count - dates, s.count, key);
        }
    }
}

/* Evenly spread: all of a small dataset's, and a few of a large one's. */
static tl_samples thin_out(const tl_source *source, tl_samples dates)
{
    double values = 0;
    for (const tl_part *part = source->grid->parts; part < source->grid->parts + TL_PARTS; part++)
        values += part->dataset ? (double)part->dataset->n_fields * (double)part->dataset->n_points : 0;
    size_t count = TL_MIN(dates.count, tl_sample_size(values / 4, 8, SIZE_MAX / 2));
    for (size_t d = 0; d < count; d++)
        dates.times[d] = dates.times[(2 * d + 1) * dates.count / (2 * count)];
    return (tl_samples){dates.times, .count = count};
}

void tl_keep_sound_samples(tl_ctx *ctx, const tl_source *source, tl_samples *samples, const char *key)
{
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    scan s = scan_dates(ctx, source, tl_ledger_use(ctx, source, *samples));
    for (size_t d = 0; d < s.count; d++)
        tl_ledger_check(ctx, source, &s.readings[d]);
    refuse_mostly_damaged(ctx, source, s);
    refuse_empty_variables(ctx, source, s, key);
    for (size_t d = 0; d < s.count; d++)
        tl_ledger_enter(ctx, source, &s.readings[d], false);

    size_t kept = 0;
    for (size_t i = 0; i < samples->count; i++)
        if (tl_is_sound(source, samples->times[i], samples->steps))
            samples->times[kept++] = samples->times[i];
    for (size_t d = 0; kept == 0 && d < s.count; d++)
        if (s.readings[d].damage.flaw)
            tl_refuse_damage(ctx, source, &s.readings[d].damage, ", and no sample is left");
    samples->count = kept;
    tl_scope_close(ctx, scope);
}

void tl_audit_samples(tl_ctx *ctx, const tl_source *source, tl_samples samples, const char *key)
{
    if (!tl_ok(ctx))
        return;
    tl_scope scope = tl_scope_open(ctx);
    scan s = scan_dates(ctx, source, thin_out(source, tl_ledger_use(ctx, source, samples)));
    refuse_mostly_damaged(ctx, source, s);
    refuse_empty_variables(ctx, source, s, key);
    /* Damage is counted as training meets it, in the same way whatever the size of the data. */
    for (size_t d = 0; d < s.count; d++)
        if (!s.readings[d].damage.flaw)
            tl_ledger_enter(ctx, source, &s.readings[d], false);
    tl_scope_close(ctx, scope);
}

static void read_again(tl_ctx *ctx, const tl_source *source, tl_samples dates)
{
    scan s = scan_dates(ctx, source, dates);
    for (size_t d = 0; d < s.count; d++)
        tl_ledger_enter(ctx, source, &s.readings[d], false);
}

void tl_audit_ledger(tl_ctx *ctx, const tl_source *source, const json_t *stored)
{
    tl_scope scope = tl_scope_open(ctx);
    tl_samples sound, damaged;
    tl_ledger_restore(ctx, source, stored, &sound, &damaged);
    read_again(ctx, source, thin_out(source, sound));
    /* They may have been repaired. */
    read_again(ctx, source, damaged);
    tl_scope_close(ctx, scope);
}
