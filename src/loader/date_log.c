#include "loader/date_log.h"

#include <stdlib.h>
#include <string.h>

static void release(void *object)
{
    const tl_date_log *log = object;
    for (size_t d = 0; d < log->count; d++)
        free((void *)log->dates[d].damage);
}

tl_date_log *tl_date_log_new(tl_ctx *ctx, size_t n_dates)
{
    tl_date_log *log = TL_NEW(ctx, tl_date_log, 1);
    *log = (tl_date_log){.dates = TL_NEW(ctx, tl_logged_date, n_dates), .count = n_dates};
    return tl_own(ctx, log, release);
}

static void add_damage(tl_date_log *log, tl_logged_date *entry, const tl_damage *damage)
{
    /* It has to outlive the scope in which it is found. */
    tl_damage *copy = tl_calloc(1, sizeof *copy);
    *copy = *damage;

    entry->damage = copy;
    entry->has_checksums = false;
    if (!log->first_damage)
        log->first_damage = copy;
    log->n_damaged++;
}

void tl_date_log_add(tl_date_log *log, size_t date, const tl_reading *reading)
{
    tl_logged_date *entry = &log->dates[date];
    if (entry->damage)
        return;

    if (reading->damage.kind) {
        add_damage(log, entry, &reading->damage);
    } else if (!entry->has_checksums) {
        memcpy(entry->checksums, reading->checksums, sizeof entry->checksums);
        entry->has_checksums = true;
        log->latest_serial++;
        entry->serial = log->latest_serial;
    }
}

void tl_date_log_mark_used(tl_date_log *log, size_t date)
{
    if (!log->dates[date].used)
        log->n_used++;
    log->dates[date].used = true;
}

void tl_date_log_mark_drawn(tl_date_log *log, size_t date)
{
    tl_logged_date *entry = &log->dates[date];
    if (entry->drawn)
        return;

    entry->drawn = true;
    log->n_drawn++;
    if (entry->damage)
        log->n_drawn_damaged++;
}

void tl_date_log_confirm(tl_date_log *log)
{
    log->confirmed_serial = log->latest_serial;
}

bool tl_date_log_is_confirmed(const tl_date_log *log, size_t date)
{
    return log->dates[date].has_checksums && log->dates[date].serial <= log->confirmed_serial;
}
