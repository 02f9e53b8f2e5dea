#include "forecast/writers/netcdf_terms.h"

#include "base/text.h"
#include "forecast/metadata.h"

#include <ctype.h>
#include <stdlib.h>

/* By ECMWF's short names. The first row whose units are of the variable's kind is taken. */
static const struct {
    const char *parameters, *units, *standard_name;
} standard_names[] = {
    {"t 2t mx2t mn2t mx2t3 mn2t3 mx2t6 mn2t6", "K", "air_temperature"},
    {"dpt 2d", "K", "dew_point_temperature"},
    {"pt", "K", "air_potential_temperature"},
    {"skt", "K", "surface_temperature"},
    {"sst", "K", "sea_surface_temperature"},
    {"sot stl1 stl2 stl3 stl4", "K", "soil_temperature"},
    {"u 10u 100u 200u", "m s-1", "eastward_wind"},
    {"v 10v 100v 200v", "m s-1", "northward_wind"},
    {"ws 10si 100si", "m s-1", "wind_speed"},
    {"10fg 10fg3 10fg6 i10fg", "m s-1", "wind_speed_of_gust"},
    {"w", "Pa s-1", "lagrangian_tendency_of_air_pressure"},
    {"w wz", "m s-1", "upward_air_velocity"},
    {"vo", "s-1", "atmosphere_relative_vorticity"},
    {"d", "s-1", "divergence_of_wind"},
    {"q 2sh", "1", "specific_humidity"},
    {"r 2r", "1", "relative_humidity"},
    {"z", "m2 s-2", "geopotential"},
    {"z gh", "m", "geopotential_height"},
    {"orog", "m2 s-2", "surface_geopotential"},
    {"orog", "m", "surface_altitude"},
    {"msl", "Pa", "air_pressure_at_mean_sea_level"},
    {"sp", "Pa", "surface_air_pressure"},
    {"pres", "Pa", "air_pressure"},
    {"tp", "m", "lwe_thickness_of_precipitation_amount"},
    {"tp", "kg m-2", "precipitation_amount"},
    {"tp tprate prate", "kg m-2 s-1", "precipitation_flux"},
    {"cp", "m", "lwe_thickness_of_convective_precipitation_amount"},
    {"cp", "kg m-2", "convective_precipitation_amount"},
    {"lsp", "m", "lwe_thickness_of_stratiform_precipitation_amount"},
    {"lsp", "kg m-2", "stratiform_precipitation_amount"},
    {"sf", "m", "lwe_thickness_of_snowfall_amount"},
    {"sf", "kg m-2", "snowfall_amount"},
    {"ro", "kg m-2", "runoff_amount"},
    {"tcw", "kg m-2", "atmosphere_mass_content_of_water"},
    {"tcwv", "kg m-2", "atmosphere_mass_content_of_water_vapor"},
    {"tcc", "1", "cloud_area_fraction"},
    {"lcc", "1", "low_type_cloud_area_fraction"},
    {"mcc", "1", "medium_type_cloud_area_fraction"},
    {"hcc", "1", "high_type_cloud_area_fraction"},
    {"lsm", "1", "land_area_fraction"},
    {"ci siconc", "1", "sea_ice_area_fraction"},
    {"ssrd", "J m-2", "integral_wrt_time_of_surface_downwelling_shortwave_flux_in_air"},
    {"ssrd", "W m-2", "surface_downwelling_shortwave_flux_in_air"},
    {"strd", "J m-2", "integral_wrt_time_of_surface_downwelling_longwave_flux_in_air"},
    {"strd", "W m-2", "surface_downwelling_longwave_flux_in_air"},
    {"cape", "J kg-1", "atmosphere_convective_available_potential_energy"},
    {"blh", "m", "atmosphere_boundary_layer_thickness"},
    {"vis", "m", "visibility_in_air"},
    {"swh", "m", "sea_surface_wave_significant_height"},
};

static const char *standard_name_of(tl_ctx *ctx, const char *parameter, const char *units)
{
    tl_conversion unused;
    for (size_t i = 0; *units && i < TL_COUNT(standard_names); i++)
        if (tl_among(parameter, standard_names[i].parameters) &&
            tl_units_convert(ctx, units, standard_names[i].units, "", &unused))
            return standard_names[i].standard_name;
    return "";
}

/* `number` is the one at the end of the variable's name, or -1. */
static tl_level level_of(const char *parameter, int number, const char *type)
{
    if (number >= 0 && type && tl_equal(type, "pl"))
        return (tl_level){.kind = TL_PRESSURE_LEVEL, .value = number};
    if (number >= 0 && type && tl_equal(type, "ml"))
        return (tl_level){.kind = TL_MODEL_LEVEL, .value = number};
    if (number >= 0 && type && tl_equal(type, "hl"))
        return (tl_level){.kind = TL_HEIGHT_LEVEL, .value = number};

    /* A known name such as 10u begins with its height in metres. */
    if (number < 0 && isdigit((unsigned char)*parameter) && *tl_usual_units(parameter))
        return (tl_level){.kind = TL_HEIGHT_LEVEL, .value = (double)strtol(parameter, NULL, 10)};
    return (tl_level){.kind = TL_SINGLE_LEVEL};
}

static const char *long_name_of(tl_ctx *ctx, const char *name, const tl_cf_terms *terms)
{
    if (!*terms->standard_name)
        return name;
    char *words = tl_format(ctx, "%s", terms->standard_name);
    for (char *c = words; *c; c++)
        if (*c == '_')
            *c = ' ';

    double level = terms->level.value;
    switch (terms->level.kind) {
    case TL_PRESSURE_LEVEL:
        return tl_format(ctx, "%s at %g hPa", words, level);
    case TL_HEIGHT_LEVEL:
        return tl_format(ctx, "%s at %g m", words, level);
    case TL_MODEL_LEVEL:
        return tl_format(ctx, "%s on model level %g", words, level);
    default:
        return words;
    }
}

static tl_cf_terms terms_by_name(tl_ctx *ctx, const char *name, tl_meaning meaning)
{
    static const char *const methods[] = {[TL_SUM] = "sum",
                                          [TL_MEAN] = "mean",
                                          [TL_MAXIMUM] = "maximum",
                                          [TL_MINIMUM] = "minimum",
                                          [TL_OTHER_PROCESS] = ""};
    int number;
    const char *parameter = tl_bare_name(ctx, name, meaning, &number);
    /* Without a level, z is that of the ground. */
    if (number < 0 && tl_equal(parameter, "z"))
        parameter = "orog";

    tl_cf_terms terms = {.units = tl_units_standard(ctx, meaning.units),
                         .method = tl_is_state(parameter) ? "point" : "",
                         .level = level_of(parameter, number, meaning.level_type)};
    if (meaning.period > 0)
        terms.method = methods[meaning.process];
    terms.standard_name = standard_name_of(ctx, parameter, terms.units);
    terms.long_name = long_name_of(ctx, name, &terms);
    return terms;
}

tl_cf_terms tl_cf_terms_of(tl_ctx *ctx, const tl_variable *variable)
{
    tl_cf_terms terms = terms_by_name(ctx, variable->name, variable->meaning);
    if (*terms.standard_name || !variable->former_name)
        return terms;
    tl_cf_terms former = terms_by_name(ctx, variable->former_name, variable->meaning);
    return *former.standard_name ? former : terms;
}
