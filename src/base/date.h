/* date.h: times are seconds since 1970, UTC. */
#pragma once
#include "base/ctx.h"

/* Both ends belong to it. */
typedef struct {
    int64_t first, last;
} tl_period;

/* Year first: 2024, 2024-03, 2024-03-01, 2024/3/1, 20240301, 2024030106, 2024-03-01T06, 2024-03-01 06:00:00Z,
 * or with an offset such as +01:00. Also 1 Mar 2024 and March 1, 2024. A year, month or day stands for all of
 * it. */
bool tl_date_parse(const char *text, tl_period *period);
/* "6h", "1.5 days", "1h30m", "6:00:00", Slurm's "1-12:00:00", "PT6H" or a number of hours. 0 if it is none of
 * them. */
int64_t tl_duration_parse(const char *text);

typedef struct {
    char text[32];
} tl_label;

/* 2024-03-01T06:00:00 */
tl_label tl_date_label(int64_t time);
/* "45s", "3m20s", "6h", "2h05m" */
tl_label tl_duration_label(double seconds);

int64_t tl_now_ms(void);
/* Seconds from an arbitrary origin, for measuring. */
double tl_clock(void);
