#include "loader/integrity.h"

#include "base/lists.h"

#include <inttypes.h>
#include <stdlib.h>

/* The source must have the date. */
static size_t date_index(const tl_source *source, int64_t time)
{
    return (size_t)tl_dataset_date(tl_source_dataset(source, TL_GLOBE), time);
}

static tl_logged_date *entry_at(const tl_source *source, int64_t time)
{
    return &source->date_log->dates[date_index(source, time)];
}

static void refuse_other_data(tl_ctx *ctx, const tl_dataset *dataset, const char *difference, int64_t time)
{
    tl_fail(ctx,
            "%s is not the data that the run began with: it has %s %s; restore the data and use tl-train "
            "--resume, or go on with this data in a new run, with tl-fork",
            dataset->path, difference, tl_date_label(time).text);
}

void tl_integrity_check_unchanged(tl_ctx *ctx, const tl_source *source, const tl_reading *reading)
{
    if (!tl_ok(ctx))
        return;
    const tl_logged_date *known = entry_at(source, reading->time);
    if (!known->has_checksums)
        return;

    for (int part = 0; part < TL_PARTS; part++) {
        const tl_dataset *dataset = tl_source_dataset(source, part);
        if (dataset && known->checksums[part] != reading->checksums[part])
            refuse_other_data(ctx, dataset, "other values at", reading->time);
    }
}

void tl_integrity_require(tl_ctx *ctx, const tl_source *source, const tl_reading *reading)
{
    tl_integrity_check_unchanged(ctx, source, reading);
    if (reading->damage.kind)
        tl_source_refuse_damage(ctx, source, &reading->damage, NULL);
}

void tl_integrity_record(tl_ctx *ctx, const tl_source *source, const tl_reading *reading, bool drawn)
{
    tl_integrity_check_unchanged(ctx, source, reading);
    if (!tl_ok(ctx))
        return;

    tl_date_log *log = source->date_log;
    size_t date = date_index(source, reading->time);
    const tl_damage *damage = &reading->damage;
    bool new_damage = damage->kind && !log->dates[date].damage;
    if (new_damage && damage->kind == TL_HAS_NAN && source->policy.nan_inputs == TL_REFUSE_NAN) {
        log->dates[date].has_checksums = false;
        tl_fail(ctx, "%s; repair the data, or set data.missing_inputs to skip or to mean",
                tl_source_describe_damage(ctx, source, damage));
        return;
    }

    tl_date_log_add(log, date, reading);
    if (new_damage)
        tl_note(ctx, "damaged     %s; the date counts as missing (%zu so far)",
                tl_source_describe_damage(ctx, source, damage), log->n_damaged);

    if (!drawn || tl_date_log_is_confirmed(log, date))
        tl_date_log_confirm(log);
    if (drawn)
        tl_date_log_mark_drawn(log, date);
}

tl_samples tl_integrity_use_dates(tl_ctx *ctx, const tl_source *source, tl_samples samples)
{
    tl_date_log *log = source->date_log;
    bool *needed = TL_NEW(ctx, bool, log->count);
    for (size_t s = 0; s < samples.count; s++)
        for (int lead = 1 - source->input_times; lead <= samples.steps; lead++)
            needed[date_index(source, samples.times[s] + lead * source->timestep)] = true;

    tl_samples dates = {.times = TL_NEW(ctx, int64_t, log->count)};
    for (size_t d = 0; d < log->count; d++) {
        if (!needed[d])
            continue;
        tl_date_log_mark_used(log, d);
        dates.times[dates.count++] = tl_source_dataset(source, TL_GLOBE)->dates[d];
    }
    return dates;
}

bool tl_integrity_was_intact(const tl_source *source, int64_t time)
{
    const tl_logged_date *entry = entry_at(source, time);
    return entry->has_checksums && !entry->damage;
}

bool tl_integrity_is_intact(const tl_source *source, int64_t time, int steps)
{
    if (source->date_log->n_damaged == 0)
        return true;
    for (int lead = 1 - source->input_times; lead <= steps; lead++)
        if (entry_at(source, time + lead * source->timestep)->damage)
            return false;
    return true;
}

size_t tl_integrity_damaged_count(const tl_source *source)
{
    return source->date_log->n_damaged;
}

/* `which` says what the total counts. */
static void refuse_too_much_damage(tl_ctx *ctx, const tl_source *source, size_t damaged, size_t total,
                                   const char *which)
{
    const tl_damage *example = source->date_log->first_damage;
    tl_fail(ctx,
            "%zu of %zu %s are damaged, which is over %g%%. For instance, %s; repair the data, or leave them "
            "all out with data.max_damaged=1%s",
            damaged, total, which, 100 * source->policy.max_damaged,
            tl_source_describe_damage(ctx, source, example), tl_source_damage_remedy(example));
}

void tl_integrity_limit_damage(tl_ctx *ctx, const tl_source *source)
{
    enum { ALWAYS_ALLOWED = 2 };
    const tl_date_log *log = source->date_log;
    double share = source->policy.max_damaged;
    double allowed = fmax(share * (double)log->n_used, ALWAYS_ALLOWED);

    /* Of the dates that were drawn so far, more may be damaged by chance: up to three standard deviations. */
    double expected = share * (double)log->n_drawn;
    double allowed_of_drawn = expected + 3 * sqrt(expected) + ALWAYS_ALLOWED;

    if ((double)log->n_damaged > allowed)
        refuse_too_much_damage(ctx, source, log->n_damaged, log->n_used, "dates");
    else if ((double)log->n_drawn_damaged > allowed_of_drawn)
        refuse_too_much_damage(ctx, source, log->n_drawn_damaged, log->n_drawn, "dates that were read");
}

static bool is_listed(const json_t *list, const json_t *item)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), item))
            return true;
    return false;
}

void tl_integrity_list_damage(tl_ctx *ctx, const tl_source *source, json_t *list)
{
    for (size_t d = 0; d < source->date_log->count; d++) {
        const tl_damage *damage = source->date_log->dates[d].damage;
        if (!damage)
            continue;

        const char *name = source->variables->items[damage->variable].name;
        json_t *item =
            tl_json_own(ctx, json_pack("{ss ss ss ss}", "date", tl_date_label(damage->time).text, "dataset",
                                       tl_source_dataset(source, damage->part)->path, "variable", name,
                                       "reason", tl_screen_describe(ctx, damage, name)));
        if (!is_listed(list, item))
            json_array_append(list, item);
    }
}

/* The JSON is one text with a word for each date: "time:region:globe" with checksums in hexadecimal, or the
 * time alone if the date is damaged. */
json_t *tl_integrity_json(const tl_source *source)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;

    const tl_date_log *log = source->date_log;
    for (size_t d = 0; d < log->count; d++) {
        const tl_logged_date *entry = &log->dates[d];
        int64_t time = tl_source_dataset(source, TL_GLOBE)->dates[d];
        if (tl_date_log_is_confirmed(log, d))
            fprintf(stream, "%" PRId64 ":%" PRIx32 ":%" PRIx32 " ", time, entry->checksums[TL_REGION],
                    entry->checksums[TL_GLOBE]);
        else if (entry->damage)
            fprintf(stream, "%" PRId64 " ", time);
    }
    fclose(stream);

    json_t *json = json_stringn(text, size);
    free(text);
    return json;
}

/* `text` is ":region:globe". Fails if the data lacks the date. */
static void restore_checksums(tl_ctx *ctx, const tl_source *source, int64_t time, char *text)
{
    for (int part = 0; part < TL_PARTS; part++)
        if (!tl_source_has(source, part, time))
            refuse_other_data(ctx, tl_source_dataset(source, part), "no data for", time);
    if (!tl_ok(ctx))
        return;

    tl_logged_date *entry = entry_at(source, time);
    for (int part = 0; part < TL_PARTS; part++) {
        const char *digits = *text ? text + 1 : text;
        entry->checksums[part] = (uint32_t)strtoul(digits, &text, 16);
    }
    entry->has_checksums = true;
}

tl_restored_dates tl_integrity_restore(tl_ctx *ctx, const tl_source *source, const json_t *stored)
{
    tl_words words = tl_split(ctx, json_string_value(stored), " ");
    tl_restored_dates dates = {.intact = {.times = TL_NEW(ctx, int64_t, words.count)},
                               .damaged = {.times = TL_NEW(ctx, int64_t, words.count)}};
    for (size_t w = 0; w < words.count; w++) {
        char *checksums;
        int64_t time = strtoll(words.items[w], &checksums, 10);
        /* A damaged file may hold any number, and periods are subtracted from it. */
        time = TL_MAX(TL_MIN(time, INT64_MAX / 4), INT64_MIN / 4);

        if (*checksums) {
            restore_checksums(ctx, source, time, checksums);
            dates.intact.times[dates.intact.count++] = time;
        } else if (tl_source_has(source, TL_PARTS, time)) {
            dates.damaged.times[dates.damaged.count++] = time;
        }
    }
    return tl_ok(ctx) ? dates : (tl_restored_dates){0};
}
