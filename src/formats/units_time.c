/* CF's units of time, such as "hours since 1900-01-01". Declared in units.h. */
#include "formats/units.h"

#include "base/text.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>

enum { DAY = 86400 };

typedef struct {
    int year, month, day;
    double seconds; /* since that day's midnight in UTC */
} origin;

/* Takes the number at the start of the text, if there is one of at most four digits. */
static bool take(const char **text, int *number)
{
    size_t length = strspn(*text, "0123456789");
    if (length == 0 || length > 4)
        return false;
    *number = (int)strtol(*text, NULL, 10);
    *text += length;
    return true;
}

static bool skip(const char **text, const char *characters)
{
    size_t length = strspn(*text, characters);
    *text += length;
    return length > 0;
}

/* Takes "Z", "UTC", "GMT" or an offset such as "-6:00" or "+0130", if the text starts with one. Returns the
 * minutes east of UTC. */
static int take_zone(const char **text)
{
    if (**text == 'Z')
        *text += 1;
    else if (strncasecmp(*text, "UTC", 3) == 0 || strncasecmp(*text, "GMT", 3) == 0)
        *text += 3;

    int sign = **text == '-' ? -1 : 1;
    skip(text, "+-");
    int hours = 0, minutes = 0;
    if (take(text, &hours) && skip(text, ":"))
        take(text, &minutes);
    if (hours >= 100) { /* without a colon */
        minutes += hours % 100;
        hours /= 100;
    }
    return sign * (hours * 60 + minutes);
}

/* Reads "1900-01-01", "1-1-1 00:00:0.0", "1970-01-01T00:00:00Z" or "1992-10-8 15:15:42.5 -6:00". */
static bool parse_origin(const char *text, origin *o)
{
    skip(&text, " ");
    bool has_day = take(&text, &o->year) && skip(&text, "-/") && take(&text, &o->month) &&
                   skip(&text, "-/") && take(&text, &o->day);
    if (!has_day)
        return false;

    int hour = 0, minute = 0, second = 0;
    if (skip(&text, " T_") && take(&text, &hour) && skip(&text, ":") && take(&text, &minute) &&
        skip(&text, ":"))
        take(&text, &second);
    double fraction = *text == '.' ? strtod(text, NULL) : 0;
    if (skip(&text, "."))
        skip(&text, "0123456789");

    skip(&text, " ");
    int zone_minutes = take_zone(&text);
    o->seconds = hour * 3600 + (minute - zone_minutes) * 60 + second + fraction;
    return !*text && o->month >= 1 && o->month <= 12 && o->day >= 1 && o->day <= 31 && hour <= 24 &&
           minute < 60;
}

static double midnight(int year, int month, int day)
{
    return (double)timegm(&(struct tm){.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day});
}

/* How many days a Julian date falls after the Gregorian one of the same name. */
static int julian_lag(origin o)
{
    int year = o.year - (o.month <= 2);
    return year / 100 - year / 400 - 2;
}

/* Converts seconds since 1970 in a calendar without leap days to those of the same date in the real one. */
static double from_no_leap(double seconds)
{
    double years = floor(seconds / (365.0 * DAY)), rest = seconds - years * 365 * DAY;
    double february_end = 59.0 * DAY;
    int year = 1970 + (int)years;
    return rest < february_end ? midnight(year, 1, 1) + rest : midnight(year, 3, 1) + rest - february_end;
}

static bool lacks_leap_days(const char *calendar)
{
    return tl_among(calendar, "noleap 365_day");
}

/* The origin in seconds since 1970, counted in its own calendar. CF's standard calendar is Julian before
 * 1582. */
static double origin_seconds(origin o, const char *calendar)
{
    if (lacks_leap_days(calendar))
        return (o.year - 1970) * 365.0 * DAY + midnight(1970, o.month, o.day) + o.seconds;

    double start = midnight(o.year, o.month, o.day);
    if (tl_among(calendar, "standard gregorian") && start < midnight(1582, 10, 15))
        start += julian_lag(o) * (double)DAY;
    return start + o.seconds;
}

void tl_units_decode_times(tl_ctx *ctx, const char *units, const char *calendar, double *values, size_t count)
{
    calendar = tl_lower(ctx, *calendar ? calendar : "standard");
    bool no_leap = lacks_leap_days(calendar);
    tl_check(ctx, no_leap || tl_among(calendar, "standard gregorian proleptic_gregorian"),
             "its calendar is %s, whose dates are not those of real weather; convert it to the standard "
             "calendar, with xarray's convert_calendar for instance",
             calendar);

    const char *since = strcasestr(units, " since ");
    const char *unit = tl_lower(ctx, tl_format(ctx, "%.*s", since ? (int)(since - units) : 0, units));
    origin o = {0};
    tl_conversion to_seconds = {0};
    if (!tl_require(
            ctx,
            since && parse_origin(since + strlen(" since "), &o) &&
                tl_units_convert(ctx, unit, "s", "", &to_seconds) && to_seconds.scale <= 7 * DAY,
            "its times are in '%s'; give them in units of a fixed length, such as 'hours since 2000-01-01'",
            units))
        return;

    const double furthest = 5e10; /* seconds from 1970, or about 1600 years */
    double start = origin_seconds(o, calendar);
    for (size_t i = 0; i < count; i++) {
        double seconds = round(start + values[i] * to_seconds.scale);
        if (fabs(seconds) < furthest)
            values[i] = no_leap ? from_no_leap(seconds) : seconds;
        else
            values[i] = NAN;
    }
}
