/* date.h: dates and durations. A time is in seconds since 1970, UTC. */
#pragma once
#include "base/ctx.h"

/* A range of times that includes both its ends. */
typedef struct {
    int64_t first, last;
} tl_period;

static inline bool tl_periods_overlap(tl_period a, tl_period b)
{
    return a.first <= b.last && b.first <= a.last;
}

/* Reads a date with the year first: 2024, 2024-03, 2024-03-01, 2024/3/1, 20240301, 2024030106, 2024-03-01T06,
 * 2024-03-01 06:00:00Z, or a time with an offset such as +01:00. It also reads 1 Mar 2024 and March 1, 2024.
 * A year, month or day gives the period from its first second to its last. Returns false if the text is no
 * date. */
bool tl_date_parse(const char *text, tl_period *period);
/* Reads "6h", "1.5 days", "1h30m", "6:00:00", Slurm's "1-12:00:00", "PT6H" or a bare number of hours. Returns
 * seconds, or 0 if the text is none of these. */
int64_t tl_duration_parse(const char *text);

/* A short text that is returned by value. */
typedef struct {
    char text[32];
} tl_label;

/* Formats a time as 2024-03-01T06:00:00. */
tl_label tl_date_label(int64_t time);
/* Formats a duration as "45s", "3m20s", "6h" or "2h05m". */
tl_label tl_duration_label(double seconds);

/* Milliseconds since 1970, by the system's clock. */
int64_t tl_now_ms(void);
/* Seconds from an arbitrary origin, by a clock that never goes back. */
double tl_clock(void);
/* As Anemoi spells a duration: a whole number of hours, minutes or seconds, whichever is largest, such as
 * "6h". */
const char *tl_duration_for_anemoi(tl_ctx *ctx, int64_t seconds);
