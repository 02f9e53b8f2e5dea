#include "forecast/writers/grib_parameter.h"

#include "base/text.h"
#include "forecast/metadata.h"
#include "forecast/writers/grib_style.h"

#define RENAME "; rename it to an ECMWF short name, or write netCDF"

/* Short names that several parameters have. */
typedef struct {
    const char *name;
    long usual; /* the parameter of ECMWF's forecasts */
    long other; /* the same in other units, such as kg m-2 for metres or per cent for a fraction; or 0 */
    double most_stdev; /* where units are not stated, a larger deviation means the other parameter's */
} shared_name;

static const shared_name shared_names[] = {
    {"tp", .usual = 228, .other = 228228, .most_stdev = 0.05},
    {"cp", .usual = 143, .other = 228143, .most_stdev = 0.05},
    {"lsp", .usual = 142, .other = 3062, .most_stdev = 0.05},
    {"sf", .usual = 144, .other = 228144, .most_stdev = 0.05},
    {"ro", .usual = 205, .other = 228205, .most_stdev = 0.05},
    {"sd", .usual = 141, .other = 228141, .most_stdev = 10},
    {"tcc", .usual = 164, .other = 228164, .most_stdev = 1},
    {"lcc", .usual = 186, .other = 3073, .most_stdev = 1},
    {"mcc", .usual = 187, .other = 3074, .most_stdev = 1},
    {"hcc", .usual = 188, .other = 3075, .most_stdev = 1},
    {"al", .usual = 174, .other = 260509, .most_stdev = 1},
    {"sst", .usual = 34},
    {"ssr", .usual = 176},
    {"str", .usual = 177},
    {"tsr", .usual = 178},
    {"ttr", .usual = 179},
    {"asn", .usual = 32},
    {"sro", .usual = 8},
};

static char *text_of(tl_ctx *ctx, const codes_handle *message, const char *key)
{
    size_t size = 256;
    char *text = TL_NEW(ctx, char, size);
    if (tl_ok(ctx))
        tl_grib_keys_check(ctx, key, codes_get_string(message, key, text, &size));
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
    static const struct {
        const char *in_mars, *in_eccodes;
    } kinds[] = {{"pl", "isobaricInhPa"}, {"ml", "hybrid"}, {"hl", "heightAboveGround"}};
    const char *stated = variable->meaning.level_type;
    if (tl_among(parameter, "sot vsw"))
        return "soilLayer";
    for (size_t k = 0; stated && k < TL_COUNT(kinds); k++)
        if (tl_equal(stated, kinds[k].in_mars))
            return kinds[k].in_eccodes;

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
    tl_check(ctx, set_text(ctx, message, "typeOfLevel", kind), "ecCodes has no level %s; write netCDF", kind);
    TL_GRIB_SET("scaleFactorOfFirstFixedSurface", 0);
    if (tl_equal(kind, "soilLayer")) {
        /* Layer n lies between the surfaces n - 1 and n. */
        TL_GRIB_SET("scaledValueOfFirstFixedSurface", TL_MAX(level - 1, 0));
        TL_GRIB_SET("scaleFactorOfSecondFixedSurface", 0);
        TL_GRIB_SET("scaledValueOfSecondFixedSurface", level);
    } else {
        bool in_pascals = tl_equal(kind, "isobaricInhPa");
        TL_GRIB_SET("scaledValueOfFirstFixedSurface", in_pascals ? level * 100 : level);
    }
}

/* From the variable's units to those of the message's parameter. The scale is NaN if there is no conversion.
 * `name` is as for tl_units_convert. */
static tl_conversion conversion_of(tl_ctx *ctx, const codes_handle *message, const tl_variable *variable,
                                   const char *name)
{
    const char *from = variable->meaning.units, *to = text_of(ctx, message, "units");
    tl_conversion conversion = {.scale = 1};
    if (!*from || tl_equal(from, to) || tl_units_convert(ctx, from, to, name, &conversion))
        return conversion;
    return (tl_conversion){.scale = NAN};
}

/* The numbers that WMO leaves to each centre mean other things at another one. Without a centre, ecCodes
 * takes them to be ECMWF's. */
static bool suits_centre(const codes_handle *message, long centre)
{
    enum { FIRST_LOCAL = 192 };
    static const char *const keys[] = {"discipline", "parameterCategory", "parameterNumber"};
    bool is_local = false;
    for (size_t k = 0; message && k < TL_COUNT(keys); k++) {
        long number = 0;
        is_local |= codes_get_long(message, keys[k], &number) == 0 && number >= FIRST_LOCAL;
    }
    return !is_local || centre == TL_GRIB_ECMWF || centre == TL_GRIB_UNSTATED;
}

/* Prefers the parameter that leaves the values as they are. A variable without units may get those of the
 * usual one. */
static void set_shared_name(tl_ctx *ctx, codes_handle *message, const shared_name *shared,
                            tl_variable *variable, long centre)
{
    TL_GRIB_SET("paramId", shared->usual);

    const char *units = variable->meaning.units;
    bool has_other_units = variable->stdev > shared->most_stdev;
    if (*units)
        has_other_units =
            isnan(conversion_of(ctx, message, variable, "").scale) || tl_among(units, "% percent");
    if (!*units && !has_other_units)
        variable->meaning.units = text_of(ctx, message, "units");
    if (shared->other && (has_other_units || !suits_centre(message, centre)))
        TL_GRIB_SET("paramId", shared->other);
}

/* False if ecCodes does not know the name. */
static bool set_name(tl_ctx *ctx, codes_handle *message, const char *name, tl_variable *variable, long centre)
{
    for (size_t n = 0; n < TL_COUNT(shared_names); n++) {
        if (tl_equal(name, shared_names[n].name)) {
            set_shared_name(ctx, message, &shared_names[n], variable, centre);
            return true;
        }
    }
    return set_text(ctx, message, "shortName", name) && !tl_among(name, "unknown ~");
}

tl_conversion tl_grib_parameter_set(tl_ctx *ctx, codes_handle *message, const tl_variable *variable,
                                    long centre)
{
    int level;
    const char *name = tl_bare_name(ctx, tl_format(ctx, "%.100s", variable->name), variable->meaning, &level);
    const char *kind = level < 0 ? NULL : level_kind(ctx, variable, name, level);
    if (kind)
        set_level(ctx, message, kind, level);

    /* A parameter that has a level of its own, such as 2t, replaces the one that was set. */
    tl_variable described = *variable;
    bool is_known = set_name(ctx, message, name, &described, centre);
    bool keeps_level = !kind || tl_equal(kind, text_of(ctx, message, "typeOfLevel"));
    tl_check(ctx, is_known && keeps_level, "GRIB2 has no parameter for %s" RENAME, variable->name);

    tl_conversion conversion = conversion_of(ctx, message, &described, name);
    tl_check(ctx, !isnan(conversion.scale), "%s is in %s, and GRIB2's parameter of that name is in %s" RENAME,
             variable->name, variable->meaning.units, text_of(ctx, message, "units"));

    tl_check(
        ctx, suits_centre(message, centre),
        "only ECMWF's own tables have a parameter for %s; leave it out of --variables, or leave out --centre",
        variable->name);
    TL_GRIB_SET("centre", centre);
    return conversion;
}
