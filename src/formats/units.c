#include "formats/units.h"

#include "base/text.h"
#include "formats/short_names.h"

#include <ctype.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <udunits2.h>

enum { MAX_UNITS = 100 };

/* Removes what differs between spellings of one unit: "m s**-1" and "m s^-1" both become "ms-1". */
static const char *bare_units(tl_ctx *ctx, const char *units)
{
    char *bare = tl_format(ctx, "%s", units), *to = bare;
    for (const char *c = units; *c; c++)
        if (!strchr(" *^._", *c))
            *to++ = (char)tolower((unsigned char)*c);
    *to = '\0';

    /* A divisor becomes a negative power: "kg/m2" becomes "kgm-2". */
    char *slash = strrchr(bare, '/');
    if (!slash || !slash[1])
        return bare;
    *slash = '\0';
    bool has_power = isdigit((unsigned char)to[-1]);
    int divisor_length = (int)(to - slash) - 1 - has_power;
    return tl_format(ctx, "%s%.*s-%c", bare, divisor_length, slash + 1, has_power ? to[-1] : '1');
}

/* Translates spellings of weather files that UDUNITS-2 does not know, or takes for something else: to it,
 * "mb" is a millibarn and "C" a coulomb. */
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

    double offset = cv_convert_double(converter, 0);
    double scale = (cv_convert_double(converter, 0x1p20) - offset) / 0x1p20;
    bool linear =
        isfinite(scale) && scale != 0 &&
        fabs(cv_convert_double(converter, 3) - 3 * scale - offset) <= 1e-9 * (fabs(scale) + fabs(offset));
    cv_free(converter);
    if (linear)
        *conversion = (tl_conversion){.scale = fabs(scale - 1) < 1e-12 ? 1 : scale, .offset = offset};
    return linear;
}

/* Tries the units as they are, and then multiplied and divided by the bridge, unless that is NULL. */
static bool convert_in(ut_system *system, const char *from, const char *to, const char *bridge,
                       tl_conversion *conversion)
{
    ut_unit *old = ut_parse(system, from, UT_UTF8), *new = ut_parse(system, to, UT_UTF8);
    ut_unit *factor = bridge && old ? ut_parse(system, bridge, UT_UTF8) : NULL;
    ut_unit *ways[] = {old, factor ? ut_multiply(old, factor) : NULL, factor ? ut_divide(old, factor) : NULL};

    bool found = false;
    for (size_t i = 0; i < TL_COUNT(ways); i++) {
        found = found || linear_conversion(ways[i], new, conversion);
        ut_free(ways[i]);
    }
    ut_free(new);
    ut_free(factor);
    return found;
}

/* UDUNITS-2 serves one thread at a time. Its database is read at the first use. */
static bool convert(tl_ctx *ctx, const char *from, const char *to, const char *bridge,
                    tl_conversion *conversion)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static ut_system *system;
    pthread_mutex_lock(&mutex);
    ut_set_error_message_handler(ut_ignore);
    if (!system)
        system = ut_read_xml(NULL);

    tl_check(ctx, system, "cannot read the database of UDUNITS-2; set UDUNITS2_XML_PATH to its udunits2.xml");
    bool found = tl_ok(ctx) && convert_in(system, from, to, bridge, conversion);
    pthread_mutex_unlock(&mutex);
    return found;
}

/* Whether the units are a product of powers. The rest of UDUNITS-2's grammar (origins, logarithms, dates) is
 * no unit of a field. */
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

/* The density of water links its depth to its mass per area, and gravity links a height to its geopotential.
 */
static const char *bridge_of(const char *parameter)
{
    if (tl_is_water(parameter))
        return "1000 kg m-3";
    return tl_among(parameter, "z gh orog") ? "9.80665 m s-2" : NULL;
}

bool tl_units_convert(tl_ctx *ctx, const char *from, const char *to, const char *name,
                      tl_conversion *conversion)
{
    *conversion = (tl_conversion){.scale = 1};
    tl_scope scope = tl_scope_open(ctx);
    const char *bridge = bridge_of(tl_parameter_of(ctx, name, NULL));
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
