#include "formats/units.h"

#include "base/text.h"
#include "formats/short_names.h"

#include <ctype.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>
#include <udunits2.h>

enum { MAX_UNITS = 100, DAY = 86400 };

/* Without what only spelling changes: "m s**-1" and "m s^-1" both become "ms-1". */
static const char *bare_units(tl_ctx *ctx, const char *units)
{
    char *bare = tl_format(ctx, "%s", units), *to = bare;
    for (const char *c = units; *c; c++)
        if (!strchr(" *^._", *c))
            *to++ = (char)tolower((unsigned char)*c);
    *to = '\0';
    char *slash = strrchr(bare, '/');
    if (!slash || !slash[1])
        return bare;
    *slash = '\0';
    bool has_power = isdigit((unsigned char)to[-1]);
    return tl_format(ctx, "%s%.*s-%c", bare, (int)(to - slash) - 1 - has_power, slash + 1,
                     has_power ? to[-1] : '1');
}

/* What weather files write, and UDUNITS-2 does not know or takes for something else: a millibarn, a coulomb.
 */
static const char *proper_units(tl_ctx *ctx, const char *units)
{
    static const char *const spellings[][2] = {
        {"1", "(0-1) 0-1 0to1 ~ - fraction proportion numeric dimensionless"},
        {"m", "gpm mofwaterequivalent mofwater"},
        {"hPa", "mb hpa"},
        {"Pa", "pa"},
        {"K", "k degk degreesk"},
        {"degC", "c degc degreec degreesc degreecelsius degreescelsius"},
        {"degree", "deg degreetrue degreestrue"},
        {"knot", "kt kts kn"}};
    for (size_t i = 0; i < TL_COUNT(spellings); i++)
        if (tl_among(bare_units(ctx, units), spellings[i][1]))
            return spellings[i][0];
    return units;
}

/* UDUNITS-2 also converts to reciprocal and logarithmic units, which no conversion here describes. */
static bool linear_conversion(ut_unit *from, ut_unit *to, tl_conversion *conversion)
{
    cv_converter *converter = from && to ? ut_get_converter(from, to) : NULL;
    if (!converter)
        return false;
    double offset = cv_convert_double(converter, 0),
           scale = (cv_convert_double(converter, 0x1p20) - offset) / 0x1p20;
    bool linear =
        isfinite(scale) && scale != 0 &&
        fabs(cv_convert_double(converter, 3) - 3 * scale - offset) <= 1e-9 * (fabs(scale) + fabs(offset));
    cv_free(converter);
    if (linear)
        *conversion = (tl_conversion){fabs(scale - 1) < 1e-12 ? 1 : scale, offset};
    return linear;
}

/* `bridge` is a quantity by which the values may be multiplied or divided on the way, or NULL. */
static bool convert(tl_ctx *ctx, const char *from, const char *to, const char *bridge,
                    tl_conversion *conversion)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static ut_system *system;
    pthread_mutex_lock(&mutex);
    ut_set_error_message_handler(ut_ignore);
    system = system ? system : ut_read_xml(NULL);
    bool found = false;
    if (tl_require(ctx, system,
                   "cannot read the database of UDUNITS-2; set UDUNITS2_XML_PATH to its udunits2.xml")) {
        ut_unit *old = ut_parse(system, from, UT_UTF8), *new = ut_parse(system, to, UT_UTF8),
                *factor = bridge && old ? ut_parse(system, bridge, UT_UTF8) : NULL;
        ut_unit *ways[] = {old, factor ? ut_multiply(old, factor) : NULL,
                           factor ? ut_divide(old, factor) : NULL};
        for (size_t i = 0; i < TL_COUNT(ways); i++) {
            found = found || linear_conversion(ways[i], new, conversion);
            ut_free(ways[i]);
        }
        ut_free(new);
        ut_free(factor);
    }
    pthread_mutex_unlock(&mutex);
    return found;
}

/* A product of powers. The rest of UDUNITS-2's grammar (origins, logarithms, dates) is no unit of a field. */
static bool is_plain(const char *units)
{
    int digits = 0;
    for (const char *c = units; *c; c++) {
        digits = isdigit((unsigned char)*c) ? digits + 1 : 0;
        if (digits > 6 || (unsigned char)*c < ' ' || strchr("@:", *c))
            return false;
    }
    static const char *const words[] = {"since", "after", "from", "ref", "(re"};
    for (size_t i = 0; i < TL_COUNT(words); i++)
        if (strcasestr(units, words[i]))
            return false;
    return *units && strlen(units) <= MAX_UNITS;
}

bool tl_units_convert(tl_ctx *ctx, const char *from, const char *to, const char *name,
                      tl_conversion *conversion)
{
    *conversion = (tl_conversion){1, 0};
    tl_scope scope = tl_scope_open(ctx);
    const char *parameter = tl_parameter_of(ctx, name, NULL);
    const char *bridge = tl_is_water(parameter)             ? "1000 kg m-3"
                         : tl_among(parameter, "z gh orog") ? "9.80665 m s-2"
                                                            : NULL;
    from = proper_units(ctx, from);
    to = proper_units(ctx, to);
    bool found = tl_equal(bare_units(ctx, from), bare_units(ctx, to)) ||
                 (is_plain(from) && is_plain(to) && convert(ctx, from, to, bridge, conversion));
    tl_scope_close(ctx, scope);
    return found;
}

const char *tl_units_standard(tl_ctx *ctx, const char *units)
{
    const char *proper = proper_units(ctx, units);
    tl_conversion unused;
    return is_plain(proper) && convert(ctx, proper, proper, NULL, &unused) ? proper : "";
}

bool tl_may_vanish(tl_ctx *ctx, const char *name, const char *units)
{
    const char *usual = tl_usual_units(tl_parameter_of(ctx, name, NULL));
    if (tl_is_static(name) || tl_is_accumulation(name))
        return true;
    if (*usual)
        return tl_equal(usual, "1");

    /* Rain in mm/h is a speed too, as far as its units go. */
    tl_conversion to;
    bool is_speed = tl_units_convert(ctx, units, "m s-1", "", &to) && to.scale > 0.1;
    return !is_speed && !tl_units_convert(ctx, units, "K", "", &to) &&
           !tl_units_convert(ctx, units, "Pa", "", &to);
}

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

/* "1900-01-01", "1-1-1 00:00:0.0", "1970-01-01T00:00:00Z" or "1992-10-8 15:15:42.5 -6:00". */
static bool parse_origin(const char *text, origin *o)
{
    int hour = 0, minute = 0, second = 0, zone_hours = 0, zone_minutes = 0;
    skip(&text, " ");
    if (!(take(&text, &o->year) && skip(&text, "-/") && take(&text, &o->month) && skip(&text, "-/") &&
          take(&text, &o->day)))
        return false;
    if (skip(&text, " T_") && take(&text, &hour) && skip(&text, ":") && take(&text, &minute) &&
        skip(&text, ":"))
        take(&text, &second);
    double fraction = *text == '.' ? strtod(text, NULL) : 0;
    if (skip(&text, "."))
        skip(&text, "0123456789");
    skip(&text, " ");
    text += *text == 'Z' ? 1 : strncasecmp(text, "UTC", 3) == 0 || strncasecmp(text, "GMT", 3) == 0 ? 3 : 0;
    int sign = *text == '-' ? -1 : 1;
    skip(&text, "+-");
    if (take(&text, &zone_hours) && skip(&text, ":"))
        take(&text, &zone_minutes);
    zone_minutes += zone_hours >= 100 ? zone_hours / 100 * 60 + zone_hours % 100 : zone_hours * 60;
    o->seconds = hour * 3600 + (minute - sign * zone_minutes) * 60 + second + fraction;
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

/* seconds: since 1970 in years of 365 days. */
static double from_no_leap(double seconds)
{
    double years = floor(seconds / (365.0 * DAY)), rest = seconds - years * 365 * DAY;
    double february_end = 59.0 * DAY;
    int year = 1970 + (int)years;
    return rest < february_end ? midnight(year, 1, 1) + rest : midnight(year, 3, 1) + rest - february_end;
}

void tl_times_decode(tl_ctx *ctx, const char *units, const char *calendar, double *values, size_t count)
{
    const char *since = strcasestr(units, " since ");
    const char *unit = tl_lower(ctx, tl_format(ctx, "%.*s", since ? (int)(since - units) : 0, units));
    calendar = tl_lower(ctx, *calendar ? calendar : "standard");
    bool no_leap = tl_among(calendar, "noleap 365_day");
    origin o = {0};
    tl_conversion length = {0};
    tl_check(ctx, no_leap || tl_among(calendar, "standard gregorian proleptic_gregorian"),
             "its calendar is %s, whose dates are not those of real weather; convert it to the standard "
             "calendar, with xarray's convert_calendar for instance",
             calendar);
    if (!tl_require(
            ctx,
            since && parse_origin(since + strlen(" since "), &o) &&
                tl_units_convert(ctx, unit, "s", "", &length) && length.scale <= 7 * DAY,
            "its times are in '%s'; give them in units of a fixed length, such as 'hours since 2000-01-01'",
            units))
        return;
    double start = no_leap ? (o.year - 1970) * 365.0 * DAY + midnight(1970, o.month, o.day)
                           : midnight(o.year, o.month, o.day);
    if (tl_among(calendar, "standard gregorian") && start < midnight(1582, 10, 15))
        start += julian_lag(o) * (double)DAY;
    for (size_t i = 0; i < count; i++) {
        double seconds = round(start + o.seconds + values[i] * length.scale);
        values[i] = !(fabs(seconds) < 5e10) ? NAN : no_leap ? from_no_leap(seconds) : seconds;
    }
}
