/* From a variable's name and units to a parameter, a level and GRIB's units. Declared in grib_out_parts.h. */
#include "data/grib_out_parts.h"

#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>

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

/* The scale is NaN if there is no way. `name` is as for tl_units_convert. */
static tl_conversion conversion_of(tl_ctx *ctx, const codes_handle *message, const tl_variable *variable,
                                   const char *name)
{
    const char *from = variable->meaning.units, *to = text_of(ctx, message, "units");
    tl_conversion conversion = {1, 0};
    return !*from || tl_equal(from, to) || tl_units_convert(ctx, from, to, name, &conversion)
               ? conversion
               : (tl_conversion){NAN, 0};
}

/* False if the name is not one of them. Prefers the parameter that leaves the values as they are. */
static bool set_shared_name(tl_ctx *ctx, codes_handle *message, const char *name, const tl_variable *variable)
{
    for (size_t n = 0; n < TL_COUNT(shared_names); n++) {
        if (!tl_equal(name, shared_names[n].name))
            continue;
        TL_GRIB_SET("paramId", shared_names[n].first);
        double scale = conversion_of(ctx, message, variable, "").scale;
        bool other = *variable->meaning.units ? isnan(scale) || tl_among(variable->meaning.units, "% percent")
                                              : variable->stdev > shared_names[n].most;
        if (shared_names[n].second && other)
            TL_GRIB_SET("paramId", shared_names[n].second);
        return true;
    }
    return false;
}

tl_conversion tl_grib_out_parameter(tl_ctx *ctx, codes_handle *message, const tl_variable *variable)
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
    tl_conversion conversion = conversion_of(ctx, message, variable, name);
    tl_check(ctx, !isnan(conversion.scale), "%s is in %s, and GRIB2's parameter of that name is in %s" RENAME,
             variable->name, variable->meaning.units, text_of(ctx, message, "units"));
    return conversion;
}
