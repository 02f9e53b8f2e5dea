/* date_log.h: what is known of each date of a record: that it is damaged, or the checksums that its values
 * had. Dates are indices. The log only keeps facts; loader/integrity.h acts on them. */
#pragma once
#include "loader/reading.h"

typedef struct {
    bool has_checksums; /* it has been read, and was not damaged */
    uint32_t checksums[TL_PARTS];
    size_t serial; /* counts the checksums in the order in which they were taken; 0 for stored ones */
    const tl_damage *damage; /* NULL unless it is known to be damaged */
    bool used;               /* a sample needs it */
    bool drawn;              /* training has drawn it at random */
} tl_logged_date;

typedef struct {
    tl_logged_date *dates;
    size_t count, n_used, n_damaged, n_drawn, n_drawn_damaged;
    const tl_damage *first_damage;
    /* A checksum that training takes is confirmed once a confirmed date has been read again after it. Until
     * then it may be of data that has replaced the run's, and storing it would keep the run from resuming on
     * its own data. */
    size_t latest_serial, confirmed_serial;
} tl_date_log;

tl_date_log *tl_date_log_new(tl_ctx *ctx, size_t n_dates);

/* Keeps the reading's damage or its checksums, unless the date has them already. */
void tl_date_log_add(tl_date_log *log, size_t date, const tl_reading *reading);
void tl_date_log_mark_used(tl_date_log *log, size_t date);
void tl_date_log_mark_drawn(tl_date_log *log, size_t date);

/* Confirms all checksums that have been taken so far. */
void tl_date_log_confirm(tl_date_log *log);
bool tl_date_log_is_confirmed(const tl_date_log *log, size_t date);
