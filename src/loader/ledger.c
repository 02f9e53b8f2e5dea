#include "loader/ledger.h"

#include "base/lists.h"
#include "parallel/comm.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    uint32_t checksums[TL_PARTS];
    bool sound, used, drawn;
    size_t serial;           /* in the order in which checksums were taken; 0 for a stored one */
    const tl_damage *damage; /* NULL unless it is known to be damaged */
} entry;

struct tl_ledger {
    entry *entries; /* [date of the global dataset] */
    size_t count, used, damaged, drawn, drawn_damaged;
    const tl_damage *first;
    /* Serials. A checksum is confirmed once a confirmed date has been read again after it. Until then it may
     * be of data that has replaced the run's, and storing it would keep the run from resuming on its own. */
    size_t latest, confirmed;
};

static void release(void *object)
{
    const tl_ledger *ledger = object;
    for (size_t d = 0; d < ledger->count; d++)
        free((void *)ledger->entries[d].damage);
}

tl_ledger *tl_ledger_new(tl_ctx *ctx, size_t n_global_dates)
{
    tl_ledger *ledger = TL_NEW(ctx, tl_ledger, 1);
    *ledger = (tl_ledger){TL_NEW(ctx, entry, n_global_dates), .count = n_global_dates};
    return tl_own(ctx, ledger, release);
}

static const tl_dataset *globe_of(const tl_source *source)
{
    return source->grid->parts[TL_GLOBE].dataset;
}

/* Of a date that the source has. */
static entry *entry_at(const tl_source *source, int64_t time)
{
    return &source->ledger->entries[tl_dataset_date(globe_of(source), time)];
}

void tl_share_readings(tl_ctx *ctx, tl_reading *readings, size_t count)
{
    enum { TIME, MADE, REGION, GLOBE, FLAW, PART, VARIABLE, TERM, VALUE, EXPECTED, PASSED, NUMBERS };
    if (tl_comm_own().size == 1)
        return;
    tl_scope scope = tl_scope_open(ctx);
    double (*rows)[NUMBERS] = tl_alloc(ctx, count, sizeof *rows);
    for (size_t i = 0; i < count; i++) {
        const tl_reading *r = &readings[i];
        const double row[NUMBERS] = {(double)r->time,
                                     r->made,
                                     r->checksums[TL_REGION],
                                     r->checksums[TL_GLOBE],
                                     r->damage.flaw,
                                     r->damage.part,
                                     r->damage.variable,
                                     (double)r->damage.time,
                                     r->damage.value,
                                     r->damage.expected,
                                     r->passed};
        memcpy(rows[i], row, sizeof row);
    }

    tl_comm_sum(ctx, *rows, count * NUMBERS);
    for (size_t i = 0; tl_ok(ctx) && i < count; i++) {
        const double *row = rows[i];
        readings[i] = (tl_reading){(int64_t)row[TIME],
                                   row[MADE] > 0,
                                   {(uint32_t)row[REGION], (uint32_t)row[GLOBE]},
                                   .damage = {(tl_flaw)row[FLAW], (int)row[PART], (int)row[VARIABLE],
                                              (int64_t)row[TERM], row[VALUE], row[EXPECTED]},
                                   .passed = (int)row[PASSED]};
    }
    tl_scope_close(ctx, scope);
}

static void refuse_other_data(tl_ctx *ctx, const tl_dataset *dataset, const char *difference, int64_t time)
{
    tl_fail(ctx,
            "%s is not the data that the run began with: it has %s %s; restore the data and use tl-train "
            "--resume, "
            "or go on with this data in a new run, with tl-fork",
            dataset->path, difference, tl_date_label(time).text);
}

void tl_ledger_check(tl_ctx *ctx, const tl_source *source, const tl_reading *reading)
{
    const entry *known = tl_ok(ctx) ? entry_at(source, reading->time) : NULL;
    for (int p = 0; known && known->sound && p < TL_PARTS; p++)
        if (known->checksums[p] != reading->checksums[p] && source->grid->parts[p].dataset)
            refuse_other_data(ctx, source->grid->parts[p].dataset, "other values at", reading->time);
}

static const char *describe(tl_ctx *ctx, const tl_source *source, const tl_damage *damage)
{
    return tl_format(ctx, "%s has %s", source->grid->parts[damage->part].dataset->path,
                     tl_damage_words(ctx, damage, source->variables->items[damage->variable].name));
}

/* The setting under which such a date is taken, as the end of a list of remedies. */
static const char *way_to_accept(const tl_damage *damage)
{
    if (damage->flaw == TL_HAS_NAN || damage->flaw == TL_EMPTY)
        return ", or fill the gaps with data.missing_inputs=mean";
    return fabs(damage->value) > TL_ABSURD ? "" : ", or, if that is real weather, set data.check_dates=false";
}

void tl_refuse_damage(tl_ctx *ctx, const tl_source *source, const tl_damage *damage, const char *extent)
{
    tl_fail(ctx, "%s%s; repair the data or choose other dates%s", describe(ctx, source, damage),
            extent ? extent : "", way_to_accept(damage));
}

void tl_require_sound(tl_ctx *ctx, const tl_source *source, const tl_reading *reading)
{
    tl_ledger_check(ctx, source, reading);
    if (reading->damage.flaw)
        tl_refuse_damage(ctx, source, &reading->damage, NULL);
}

static void enter_damage(tl_ctx *ctx, const tl_source *source, entry *e, const tl_damage *damage)
{
    if (damage->flaw == TL_HAS_NAN && source->policy.nan_inputs == TL_REFUSE_NAN) {
        tl_fail(ctx, "%s; repair the data, or set data.missing_inputs to skip or to mean",
                describe(ctx, source, damage));
        return;
    }
    tl_ledger *ledger = source->ledger;
    e->damage = memcpy(tl_calloc(1, sizeof *damage), damage, sizeof *damage);
    ledger->first = ledger->first ? ledger->first : e->damage;
    ledger->damaged++;
    tl_note(ctx, "damaged     %s; the date counts as missing (%zu so far)", describe(ctx, source, damage),
            ledger->damaged);
}

void tl_ledger_enter(tl_ctx *ctx, const tl_source *source, const tl_reading *reading, bool drawn)
{
    tl_ledger_check(ctx, source, reading);
    if (!tl_ok(ctx))
        return;
    entry *e = entry_at(source, reading->time);
    if (reading->damage.flaw && !e->damage) {
        e->sound = false;
        enter_damage(ctx, source, e, &reading->damage);
    } else if (!e->damage && !e->sound) {
        memcpy(e->checksums, reading->checksums, sizeof e->checksums);
        e->sound = true;
        e->serial = ++source->ledger->latest;
    }
    if (!drawn || (e->sound && e->serial <= source->ledger->confirmed))
        source->ledger->confirmed = source->ledger->latest;
    if (drawn && !e->drawn) {
        e->drawn = true;
        source->ledger->drawn++;
        source->ledger->drawn_damaged += e->damage != NULL;
    }
}

tl_samples tl_ledger_use(tl_ctx *ctx, const tl_source *source, tl_samples samples)
{
    tl_ledger *ledger = source->ledger;
    tl_samples dates = {.times = TL_NEW(ctx, int64_t, ledger->count)};
    bool *touched = TL_NEW(ctx, bool, ledger->count);
    for (size_t s = 0; s < samples.count; s++)
        for (int lead = 1 - source->input_times; lead <= samples.steps; lead++)
            touched[entry_at(source, samples.times[s] + lead * source->timestep) - ledger->entries] = true;

    for (size_t d = 0; d < ledger->count; d++) {
        if (!touched[d])
            continue;
        ledger->used += !ledger->entries[d].used;
        ledger->entries[d].used = true;
        dates.times[dates.count++] = globe_of(source)->dates[d];
    }
    return dates;
}

bool tl_is_sound(const tl_source *source, int64_t time, int steps)
{
    for (int lead = 1 - source->input_times; source->ledger->damaged > 0 && lead <= steps; lead++)
        if (entry_at(source, time + lead * source->timestep)->damage)
            return false;
    return true;
}

size_t tl_damaged_count(const tl_source *source)
{
    return source->ledger->damaged;
}

void tl_limit_damage(tl_ctx *ctx, const tl_source *source)
{
    enum { ALWAYS_ALLOWED = 2 };
    const tl_ledger *ledger = source->ledger;
    /* Of the dates that were drawn so far, more may be damaged by chance: up to three deviations. */
    double share = source->policy.max_damaged, expected = share * (double)ledger->drawn;
    bool of_all = (double)ledger->damaged > fmax(share * (double)ledger->used, ALWAYS_ALLOWED),
         of_drawn = (double)ledger->drawn_damaged > expected + 3 * sqrt(expected) + ALWAYS_ALLOWED;
    if (of_all || of_drawn)
        tl_fail(
            ctx,
            "%zu of %zu dates%s are damaged, which is over %g%%. For instance, %s; repair the data, or leave "
            "them all out with data.max_damaged=1%s",
            of_all ? ledger->damaged : ledger->drawn_damaged, of_all ? ledger->used : ledger->drawn,
            of_all ? "" : " that were read", 100 * share, describe(ctx, source, ledger->first),
            way_to_accept(ledger->first));
}

void tl_list_damage(tl_ctx *ctx, const tl_source *source, json_t *list)
{
    for (const entry *e = source->ledger->entries; e < source->ledger->entries + source->ledger->count; e++) {
        if (!e->damage)
            continue;
        const char *name = source->variables->items[e->damage->variable].name;
        json_t *item =
            tl_json_own(ctx, json_pack("{ss ss ss ss}", "date", tl_date_label(e->damage->time).text,
                                       "dataset", source->grid->parts[e->damage->part].dataset->path,
                                       "variable", name, "reason", tl_damage_words(ctx, e->damage, name)));
        bool listed = false;
        for (size_t i = 0; i < json_array_size(list); i++)
            listed |= json_equal(json_array_get(list, i), item) != 0;
        if (!listed)
            json_array_append(list, item);
    }
}

/* The JSON is one text with a word for each date: "time:region:globe" with checksums in hexadecimal, or the
 * time alone if it is damaged. */
json_t *tl_ledger_json(const tl_source *source)
{
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;
    for (size_t d = 0; d < source->ledger->count; d++) {
        const entry *e = &source->ledger->entries[d];
        if (e->sound && e->serial <= source->ledger->confirmed)
            fprintf(stream, "%" PRId64 ":%" PRIx32 ":%" PRIx32 " ", globe_of(source)->dates[d],
                    e->checksums[TL_REGION], e->checksums[TL_GLOBE]);
        else if (e->damage)
            fprintf(stream, "%" PRId64 " ", globe_of(source)->dates[d]);
    }
    fclose(stream);
    json_t *json = json_stringn(text, size);
    free(text);
    return json;
}

void tl_ledger_restore(tl_ctx *ctx, const tl_source *source, const json_t *stored, tl_samples *sound,
                       tl_samples *damaged)
{
    tl_words words = tl_split(ctx, json_string_value(stored), " ");
    *sound = (tl_samples){.times = TL_NEW(ctx, int64_t, words.count)};
    *damaged = (tl_samples){.times = TL_NEW(ctx, int64_t, words.count)};
    for (size_t w = 0; tl_ok(ctx) && w < words.count; w++) {
        char *rest;
        int64_t time = TL_MAX(TL_MIN(strtoll(words.items[w], &rest, 10), INT64_MAX / 4), INT64_MIN / 4);
        if (!*rest && tl_source_has(source, TL_PARTS, time))
            damaged->times[damaged->count++] = time;
        if (!*rest)
            continue;
        for (int p = 0; p < TL_PARTS; p++)
            if (!tl_source_has(source, p, time))
                refuse_other_data(ctx, source->grid->parts[p].dataset, "no data for", time);
        if (!tl_ok(ctx))
            return;

        entry *e = entry_at(source, time);
        for (int p = 0; p < TL_PARTS; p++)
            e->checksums[p] = (uint32_t)strtoul(rest + (*rest != '\0'), &rest, 16);
        e->sound = true;
        sound->times[sound->count++] = time;
    }
}
