#include "formats/short_names.h"

#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>

const char *const tl_process_names[] = {[TL_SUM] = "accumulation",
                                        [TL_MEAN] = "average",
                                        [TL_MAXIMUM] = "maximum",
                                        [TL_MINIMUM] = "minimum",
                                        [TL_OTHER_PROCESS] = "other"};

const char *const tl_saturation_names[] = {[TL_UNSTATED_SATURATION] = "",
                                           [TL_OVER_WATER] = "water",
                                           [TL_OVER_MIXED_PHASE] = "mixed",
                                           [TL_OVER_ICE] = "ice"};

tl_saturation tl_saturation_named(const char *name)
{
    tl_saturation saturation = TL_OVER_ICE;
    while (saturation > TL_UNSTATED_SATURATION && !tl_equal(name, tl_saturation_names[saturation]))
        saturation--;
    return saturation;
}

/* Other names are those of cfgrib, the Climate Data Store, CMIP, NCEP and MET Norway, in lower case. */
static const struct {
    const char *name, *units, *standard_names, *other_names;
} parameters[] = {
    {"t", "K", "air_temperature", "ta air temperature tmp"},
    {"u", "m s-1", "eastward_wind x_wind grid_eastward_wind", "ua uwnd ugrd u_component_of_wind"},
    {"v", "m s-1", "northward_wind y_wind grid_northward_wind", "va vwnd vgrd v_component_of_wind"},
    {"w", "Pa s-1", "lagrangian_tendency_of_air_pressure", "wap omega vvel vertical_velocity"},
    {"q", "kg kg-1", "specific_humidity", "hus shum spfh"},
    {"r", "%", "relative_humidity", "hur rhum rh"},
    {"z", "m2 s-2", "geopotential surface_geopotential", "geopotential_at_surface"},
    {"gh", "m", "geopotential_height", "zg hgt"},
    {"vo", "s-1", "atmosphere_relative_vorticity", "vorticity"},
    {"d", "s-1", "divergence_of_wind", "divergence"},
    {"ws", "m s-1", "wind_speed", ""},
    {"wdir", "", "wind_from_direction", "wind_direction"},
    {"dpt", "K", "dew_point_temperature", "dewpoint_temperature"},
    {"2t", "K", "", "t2m t2 tas"},
    {"2d", "K", "", "d2m td2m td_2m tdps"},
    {"2r", "%", "", "r2 rh2m hurs relhum_2m"},
    {"2sh", "kg kg-1", "", "sh2 q2 huss qv_2m"},
    {"10u", "m s-1", "", "u10 uas"},
    {"10v", "m s-1", "", "v10 vas"},
    {"100u", "m s-1", "", "u100"},
    {"100v", "m s-1", "", "v100"},
    {"10si", "m s-1", "", "si10 sfcwind"},
    {"10wdir", "", "", "wdir10"},
    {"10fg", "m s-1", "", "fg10"},
    {"msl", "Pa", "air_pressure_at_mean_sea_level air_pressure_at_sea_level",
     "psl slp mslp prmsl pmsl mean_sea_level_pressure"},
    {"sp", "Pa", "surface_air_pressure", "ps psfc surface_pressure"},
    {"skt", "K", "", "skin_temperature"},
    {"sst", "K", "sea_surface_temperature", ""},
    {"tp", "m", "precipitation_amount lwe_thickness_of_precipitation_amount",
     "total_precipitation precipitation_amount_acc apcp tot_prec"},
    {"cp", "m", "convective_precipitation_amount lwe_thickness_of_convective_precipitation_amount",
     "acpcp convective_precipitation"},
    {"lsp", "m", "", "large_scale_precipitation"},
    {"sf", "m", "snowfall_amount lwe_thickness_of_snowfall_amount", "snowfall snowfall_amount_acc"},
    {"tcc", "1", "", "clt total_cloud_cover cloud_area_fraction"},
    {"tcw", "kg m-2", "", "total_column_water"},
    {"tcwv", "kg m-2", "", "prw total_column_water_vapour"},
    {"lsm", "1", "land_binary_mask land_area_fraction", "land_sea_mask sftlf fr_land"},
    {"orog", "m", "surface_altitude", "orography hsurf"},
};

static const char *look_up(const char *name)
{
    for (size_t i = 0; i < TL_COUNT(parameters); i++)
        if (tl_equal(name, parameters[i].name) || tl_among(name, parameters[i].other_names))
            return parameters[i].name;
    return tl_parameter_standard(name);
}

const char *tl_parameter_standard(const char *standard_name)
{
    for (size_t i = 0; i < TL_COUNT(parameters); i++)
        if (tl_among(standard_name, parameters[i].standard_names))
            return parameters[i].name;
    return NULL;
}

bool tl_is_parameter(const char *name)
{
    for (size_t i = 0; i < TL_COUNT(parameters); i++)
        if (tl_equal(name, parameters[i].name))
            return true;
    return false;
}

const char *tl_usual_units(const char *parameter)
{
    for (size_t i = 0; i < TL_COUNT(parameters); i++)
        if (tl_equal(parameter, parameters[i].name))
            return parameters[i].units;
    return "";
}

/* The parts of a name such as "10m_u_component_of_wind", "x_wind_10m", "t850", "t_850hpa" or "x_wind_pl". */
typedef struct {
    const char *stem, *digits, *unit; /* the last two may be "" */
    bool separated;                   /* an underscore ends the stem */
} name_parts;

static name_parts split_name(tl_ctx *ctx, const char *name)
{
    size_t start = strcspn(name, "0123456789"), length = strspn(name + start, "0123456789");
    const char *rest = name + start + length;
    const char *after_height = start == 0 ? tl_after(rest, "m_") : NULL;

    char *stem = after_height ? tl_format(ctx, "%s", after_height) : tl_format(ctx, "%.*s", (int)start, name);
    char *last = strrchr(stem, '_');
    bool separated = last && !last[1];
    if (separated || (last && tl_among(last, "_pl _ml")))
        *last = '\0';

    return (name_parts){.stem = stem,
                        .digits = tl_format(ctx, "%.*s", (int)length, name + start),
                        .unit = after_height ? "m" : rest,
                        .separated = separated};
}

static bool names_a_height(tl_ctx *ctx, name_parts parts, const char *long_name)
{
    if (*parts.unit)
        return tl_equal(parts.unit, "m");
    return strstr(long_name, tl_format(ctx, "%s metre", parts.digits)) ||
           strstr(long_name, tl_format(ctx, "%s m ", parts.digits));
}

/* Without a unit, digits are a pressure only after an underscore, or if they are a usual level. */
static bool names_a_pressure(name_parts parts)
{
    if (*parts.unit)
        return tl_among(parts.unit, "hpa mb");
    return parts.separated ||
           tl_among(parts.digits, "50 70 100 150 200 250 300 400 500 600 700 800 850 900 925 950 975 1000");
}

/* Returns the upper-air parameter of a name that has a level or a kind of level in it, or NULL. */
static const char *with_level(tl_ctx *ctx, const char *name, const char *long_name, tl_level *level)
{
    name_parts parts = split_name(ctx, name);
    const char *parameter = look_up(parts.stem);
    if (!parameter || !tl_is_upper_air(parameter) || strlen(parts.digits) > 4)
        return NULL;
    if (!*parts.digits)
        return parameter;

    bool is_height = names_a_height(ctx, parts, long_name);
    if (!is_height && !names_a_pressure(parts))
        return NULL;
    *level = (tl_level){.kind = is_height ? TL_HEIGHT_LEVEL : TL_PRESSURE_LEVEL,
                        .value = strtod(parts.digits, NULL)};
    return parameter;
}

const char *tl_parameter_named(tl_ctx *ctx, const char *name, const char *long_name, tl_level *level)
{
    name = tl_lower(ctx, name);
    if (tl_among(name, "u10 v10 u100 v100") && strstr(long_name, "hPa"))
        name = tl_format(ctx, "%shpa", name);

    const char *parameter = look_up(name);
    return parameter ? parameter : with_level(ctx, name, long_name, level);
}

static const char *name_at_height(tl_ctx *ctx, const char *parameter, double metres)
{
    static const char *const named[][2] = {{"t_2m", "2t"},     {"dpt_2m", "2d"},       {"r_2m", "2r"},
                                           {"q_2m", "2sh"},    {"u_10m", "10u"},       {"v_10m", "10v"},
                                           {"ws_10m", "10si"}, {"wdir_10m", "10wdir"}, {"u_100m", "100u"},
                                           {"v_100m", "100v"}, {"ws_100m", "100si"},   {"u_200m", "200u"},
                                           {"v_200m", "200v"}};
    const char *name = tl_format(ctx, "%s_%gm", parameter, metres);
    for (size_t i = 0; i < TL_COUNT(named); i++)
        if (tl_equal(name, named[i][0]))
            return named[i][1];
    return name;
}

const char *tl_short_name(tl_ctx *ctx, const char *parameter, tl_level level, const char **detail)
{
    *detail = "";
    if (level.kind == TL_PRESSURE_LEVEL || level.kind == TL_MODEL_LEVEL) {
        *detail = level.kind == TL_MODEL_LEVEL ? "ml" : "";
        return tl_format(ctx, "%s_%g", parameter, level.value);
    }

    if (level.kind == TL_SINGLE_LEVEL ||
        (level.kind == TL_HEIGHT_LEVEL && isdigit((unsigned char)*parameter)))
        return parameter;

    if (tl_is_upper_air(parameter))
        return level.kind == TL_HEIGHT_LEVEL ? name_at_height(ctx, parameter, level.value)
                                             : tl_format(ctx, "%s_%s", parameter, level.label);
    *detail = level.kind == TL_HEIGHT_LEVEL ? tl_format(ctx, "%gm", level.value) : level.label;
    return parameter;
}

/* Returns the length of the name without its level, which is a number of at most `max_digits` after the last
 * underscore. `level` becomes that number, or -1 if there is none. */
static int length_before_level(const char *name, size_t max_digits, int *level)
{
    const char *last = strrchr(name, '_');
    size_t digits = last ? strspn(last + 1, "0123456789") : 0;
    if (digits == 0 || digits > max_digits || last[1 + digits]) {
        *level = -1;
        return (int)strlen(name);
    }
    *level = (int)strtol(last + 1, NULL, 10);
    return (int)(last - name);
}

int tl_split_level(const char *name, int *level)
{
    return length_before_level(name, 8, level);
}

const char *tl_parameter_of(tl_ctx *ctx, const char *name, int *level)
{
    int found;
    int length = length_before_level(name, 5, &found);
    if (level)
        *level = found;
    return found < 0 ? name : tl_format(ctx, "%.*s", length, name);
}

const char *tl_other_component(tl_ctx *ctx, const char *name, bool *northward)
{
    char *other = tl_format(ctx, "%s", name), *letter = other + strspn(other, "0123456789");
    const char *stem = tl_format(ctx, "%.*s", (int)strcspn(letter, "_"), letter);
    if (!tl_among(stem, "u v ugust vgust ustm vstm uflx vflx u10n v10n"))
        return NULL;

    *northward = *letter == 'v';
    *letter = *northward ? 'u' : 'v';
    return other;
}

bool tl_is_upper_air(const char *parameter)
{
    return tl_among(parameter, "t u v w wz q r z gh vo d pv pt ws wdir dpt pres absv tke o3 cc clwc ciwc");
}

bool tl_is_state(const char *parameter)
{
    return *tl_usual_units(parameter) && !tl_is_accumulation(parameter) && !tl_equal(parameter, "10fg");
}

bool tl_is_precipitation(const char *name)
{
    return tl_among(name, "tp cp lsp sf");
}

bool tl_is_water(const char *name)
{
    return tl_is_precipitation(name) || tl_among(name, "ro sro ssro e pev es sd smlt csf lsf tcw tcwv pwat");
}

bool tl_is_accumulation(const char *name)
{
    return tl_is_precipitation(name) ||
           tl_among(name,
                    "ro sro ssro pev smlt csf lsf ssr ssrd str strd tisr tsr ttr fdir sshf slhf ewss nsss");
}

bool tl_is_static(const char *name)
{
    return tl_among(name, "lsm z orog h sdor slor sdfor isor anor slt cl dl cvl cvh tvl tvh");
}
