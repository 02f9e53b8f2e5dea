/* times.h: dates and times of day as tables spell them. */
#pragma once
#include "base/ctx.h"

/* Of a date whose year comes last. */
typedef enum { TL_ORDER_UNKNOWN, TL_DAY_FIRST, TL_MONTH_FIRST } tl_date_order;

typedef struct {
    int64_t seconds; /* since 1970 or, of a time of day, since midnight; in the zone that the text has */
    bool has_clock;  /* the text has a time of day */
    bool has_zone;
    int offset; /* of the zone, in seconds east of UTC */
} tl_table_time;

/* Reads what tl_date_parse does, 1/3/2024 and 01.03.24, a spreadsheet's serial number, and seconds or
 * milliseconds since 1970. A time of day may follow a date. */
bool tl_times_parse_date(const char *text, tl_date_order order, tl_table_time *stamp);
/* Reads 6, 0600, 06:00, 6:00:00 AM or 24:00, and perhaps a zone. */
bool tl_times_parse_clock(const char *text, tl_table_time *stamp);
/* Reads Z, UTC, GMT, +01:00, -0330 or UTC+1. */
bool tl_times_parse_zone(const char *text, int *offset);

/* Whether the text starts with a date whose year comes last. If so, `order` becomes the only one that it can
 * have, if there is one. With dots, the day is always first. */
bool tl_times_find_order(const char *text, tl_date_order *order);
