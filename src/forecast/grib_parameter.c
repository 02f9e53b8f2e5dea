/* From a variable's name and units to a parameter, a level and GRIB's units. Declared in grib_parts.h. */
#include "forecast/grib_parts.h"

#include "base/text.h"
#include "forecast/metadata.h"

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
        tl_grib_writer_status(ctx, key, codes_get_string(message, key, text, &size));
    return text;
}

static bool set_text(tl_ctx *ctx, codes_handle *message, const char *key, const char *text)
{
    size_t size = strlen(text);
    return tl_ok(ctx) && codes_set_string(message, key, text, &size) == 0 &&
           tl_equal(text_of(ctx, message, key), text);
}

/* ecCodes' name for the kind of a numbered level. */
static const char *level_kind(tl_ctx *ctx, const tl_variable *variable, const char *parameter, int level)
{
    static const char *const kinds[][2] = {
        {"pl", "isobaricInhPa"}, {"ml", "hybrid"}, {"hl", "heightAboveGround"}};
    const char *stated = variable->meaning.level_type;
    if (tl_among(parameter, "sot vsw"))
        return "soilLayer";
    for (size_t k = 0; stated && k < TL_COUNT(kinds); k++)
        if (tl_equal(stated, kinds[k][0]))
            return kinds[k][1];

    tl_check(ctx, !stated, "%s is on a level of the type %s, which GRIB2 output does not have; write netCDF",
             variable->name, stated);
    tl_check(
        ctx, tl_is_usual_pressure(level),
        "the level of %s is no usual pressure in hPa, and neither the model nor the data says what it is; "
        "write netCDF",
        variable->name);
    return "isobaricInhPa";
}

static void set_level(tl_ctx *ctx, codes_handle *message, const char *kind, long level)
{
    bool soil = tl_equal(kind, "soilLayer");
    tl_check(ctx, set_text(ctx, message, "typeOfLevel", kind), "ecCodes has no level %s; write netCDF", kind);
    TL_GRIB_SET("scaleFactorOfFirstFixedSurface", 0);
    TL_GRIB_SET("scaledValueOfFirstFixedSurface", soil                              ? TL_MAX(level - 1, 0)
                                                  : tl_equal(kind, "isobaricInhPa") ? level * 100
                                                                                    : level);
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

tl_conversion tl_grib_writer_parameter(tl_ctx *ctx, codes_handle *message, const tl_variable *variable)
{
    int level;
    const char *name = tl_bare_name(ctx, tl_format(ctx, "%.100s", variable->name), variable->meaning, &level);
    const char *kind = level < 0 ? NULL : level_kind(ctx, variable, name, level);
    if (kind)
        set_level(ctx, message, kind, level);

    bool known = set_shared_name(ctx, message, name, variable) || set_text(ctx, message, "shortName", name);
    tl_check(ctx,
             known && !tl_among(name, "unknown ~") &&
                 (!kind || tl_equal(kind, text_of(ctx, message, "typeOfLevel"))),
             "GRIB2 has no parameter for %s" RENAME, variable->name);
    tl_conversion conversion = conversion_of(ctx, message, variable, name);
    tl_check(ctx, !isnan(conversion.scale), "%s is in %s, and GRIB2's parameter of that name is in %s" RENAME,
             variable->name, variable->meaning.units, text_of(ctx, message, "units"));
    return conversion;
}
