/* From a variable's name and units to a parameter, a level and GRIB's units. Declared in grib_out_parts.h. */
#include "data/grib_out_parts.h"

#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <udunits2.h>

#define RENAME "; rename it to an ECMWF short name, or write netCDF"

/* Names of several parameters. The first is the one of ECMWF's forecasts, and the second has other units. */
static const struct {
    const char *name;
    long first, second;
    double most; /* a deviation above this is not in the first one's units */
} shared_names[] = {{"tp", 228, 228228, 0.05}, {"cp", 143, 228143, 0.05}, {"lsp", 142, 3062, 0.05},
                    {"sf", 144, 228144, 0.05}, {"ro", 205, 228205, 0.05}, {"sd", 141, 228141, 10},
                    {"tcc", 164, 228164, 1},   {"lcc", 186, 3073, 1},     {"mcc", 187, 3074, 1},
                    {"hcc", 188, 3075, 1},     {"al", 174, 260509, 1},    {"sst", 34, 0, 0},
                    {"ssr", 176, 0, 0},        {"str", 177, 0, 0},        {"tsr", 178, 0, 0},
                    {"ttr", 179, 0, 0},        {"asn", 32, 0, 0},         {"sro", 8, 0, 0}};

static char *text_of(tl_ctx *ctx, const codes_handle *message, const char *key)
{
    size_t size = 256;
    char *text = TL_NEW(ctx, char, size);
    if (tl_ok(ctx))
        tl_grib_out_status(ctx, key, codes_get_string(message, key, text, &size));
    return text;
}

static bool set_text(tl_ctx *ctx, codes_handle *message, const char *key, const char *text)
{
    size_t size = strlen(text);
    return tl_ok(ctx) && codes_set_string(message, key, text, &size) == 0 &&
           tl_equal(text_of(ctx, message, key), text);
}

static void free_unit(void *unit)
{
    ut_free(unit);
}

/* ECMWF's own spellings are not UDUNITS-2's. */
static const char *plain_units(const char *units)
{
    if (tl_after(units, "m of water"))
        return "m";
    if (tl_equal(units, "deg C"))
        return "degC";
    if (tl_among(units, "Degree degree_true") || tl_equal(units, "Degree true"))
        return "degree";
    return tl_equal(units, "(0 - 1)") || tl_among(units, "(0-1) ~ Proportion Numeric dimensionless") ? "1"
           : tl_equal(units, "gpm")                                                                  ? "m"
                                                                                                     : units;
}

/* mul is NaN if there is no way from one to the other. */
static tl_grib_scale convert(tl_ctx *ctx, const char *from, const char *to)
{
    if (!*from || tl_equal(from = plain_units(from), to = plain_units(to)))
        return (tl_grib_scale){1, 0};
    /* Reading the database takes longer than writing a message. */
    static ut_system *system;
    if (!system) {
        ut_set_error_message_handler(ut_ignore);
        system = ut_read_xml(NULL);
    }
    tl_grib_scale scale = {NAN, 0};
    if (!tl_require(ctx, system, "UDUNITS-2 cannot read its database; set UDUNITS2_XML_PATH to udunits2.xml"))
        return scale;
    cv_converter *converter = ut_get_converter(tl_own(ctx, ut_parse(system, from, UT_UTF8), free_unit),
                                               tl_own(ctx, ut_parse(system, to, UT_UTF8), free_unit));
    if (!converter)
        return scale;
    double zero = cv_convert_double(converter, 0), one = cv_convert_double(converter, 1) - zero;
    /* UDUNITS-2 also converts a unit to its reciprocal. */
    if (isfinite(zero))
        scale = (tl_grib_scale){one, zero};
    cv_free(converter);
    return scale;
}

static bool is_pressure_level(long level)
{
    return level > 0 && level <= 1100 &&
           (level <= 3 || level == 5 || level == 7 || level == 15 || level % 10 == 0 || level % 25 == 0);
}

/* Takes the level off the name. */
static void set_level(tl_ctx *ctx, codes_handle *message, char *name, const char *whole)
{
    char *bar = strrchr(name, '_');
    size_t digits = bar ? strspn(bar + 1, "0123456789") : 0;
    if (digits == 0 || digits > 8 || bar[1 + digits])
        return;
    long level = strtol(bar + 1, NULL, 10);
    *bar = '\0';
    bool soil = tl_among(name, "sot vsw");
    /* Names do not tell model levels from pressure levels, but their numbers do. */
    tl_check(
        ctx, soil || is_pressure_level(level),
        "the level of %s is no usual pressure in hPa, and GRIB2 output has no other levels; write netCDF",
        whole);
    tl_check(ctx, set_text(ctx, message, "typeOfLevel", soil ? "soilLayer" : "isobaricInhPa"),
             "ecCodes has no level for %s; write netCDF", whole);
    TL_GRIB_SET("scaleFactorOfFirstFixedSurface", 0);
    TL_GRIB_SET("scaledValueOfFirstFixedSurface", soil ? TL_MAX(level - 1, 0) : level * 100);
    if (soil) {
        TL_GRIB_SET("scaleFactorOfSecondFixedSurface", 0);
        TL_GRIB_SET("scaledValueOfSecondFixedSurface", level);
    }
}

static tl_grib_scale scale_of(tl_ctx *ctx, const codes_handle *message, const tl_variable *variable)
{
    return convert(ctx, variable->meaning.units, text_of(ctx, message, "units"));
}

/* False if the name is not one of them. Prefers the parameter that leaves the values as they are. */
static bool set_shared_name(tl_ctx *ctx, codes_handle *message, const char *name, const tl_variable *variable)
{
    for (size_t n = 0; n < TL_COUNT(shared_names); n++) {
        if (!tl_equal(name, shared_names[n].name))
            continue;
        TL_GRIB_SET("paramId", shared_names[n].first);
        double mul = scale_of(ctx, message, variable).mul;
        bool other = *variable->meaning.units ? isnan(mul) || tl_among(variable->meaning.units, "% percent")
                                              : variable->stdev > shared_names[n].most;
        if (shared_names[n].second && other)
            TL_GRIB_SET("paramId", shared_names[n].second);
        return true;
    }
    return false;
}

tl_grib_scale tl_grib_out_parameter(tl_ctx *ctx, codes_handle *message, const tl_variable *variable)
{
    char *name = tl_format(ctx, "%.100s", variable->name);
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    /* netCDF moves a leading number to the end. */
    size_t letters = strcspn(name, "0123456789");
    if (tl_among(name, "t2m d2m u10 v10 u100 v100 si10 fg10"))
        name = tl_format(ctx, "%.*s%.*s", (int)strspn(name + letters, "0123456789"), name + letters,
                         (int)letters, name);
    size_t length = strlen(name);
    set_level(ctx, message, name, variable->name);
    const char *level = text_of(ctx, message, "typeOfLevel");
    bool known = set_shared_name(ctx, message, name, variable) || set_text(ctx, message, "shortName", name);
    tl_check(ctx,
             known && !tl_among(name, "unknown ~") &&
                 (strlen(name) == length || tl_equal(level, text_of(ctx, message, "typeOfLevel"))),
             "GRIB2 has no parameter for %s" RENAME, variable->name);
    tl_grib_scale scale = scale_of(ctx, message, variable);
    tl_check(ctx, !isnan(scale.mul), "%s is in %s, and GRIB2's parameter of that name is in %s" RENAME,
             variable->name, variable->meaning.units, text_of(ctx, message, "units"));
    return scale;
}
