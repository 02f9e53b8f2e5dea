#include "stations/parameters.h"

#include <math.h>

#define TEMPERATURE                                                                                          \
    .units = "K", .harp_units = "K", .lowest = 178, .highest = 335,                                          \
    .signs = {{"K", 180, 340}, {"degC", -75, 50}}
#define PRESSURE .units = "Pa", .harp_units = "hPa", .signs = {{"Pa", 30000, 115000}, {"hPa", 300, 1150}}
#define WIND .units = "m s-1", .harp_units = "m/s"
#define CLOUD .units = "1", .harp_units = "oktas", .highest = 1.01, .signs = {{"1", 0, 1}, {"%", 11, 100}}

/* The limits lie a little beyond the world's records. */
static const tl_station_parameter parameters[] = {
    {"2t", TEMPERATURE, .vobs = "TT", .harp = "T2m", .gross = 20, .correction = TL_BY_LAPSE_RATE,
     .aliases = "t tt ta temp temperature air_temperature air_temp tair t_2m temp_2m"},
    {"2d", TEMPERATURE, .vobs = "TD", .harp = "Td2m", .gross = 25,
     .aliases = "td dpt dewpoint dew_point dewpoint_2m dew_point_2m dwpt"},
    {"mx2t", TEMPERATURE, .vobs = "TX", .harp = "Tmax", .gross = 20, .correction = TL_BY_LAPSE_RATE,
     .has_period = true, .process = TL_MAXIMUM, .aliases = "tx tmax max_temperature temperature_max"},
    {"mn2t", TEMPERATURE, .vobs = "TN TM", .harp = "Tmin", .gross = 20, .correction = TL_BY_LAPSE_RATE,
     .has_period = true, .process = TL_MINIMUM, .aliases = "tn tmin min_temperature temperature_min"},
    {"2r", "%", "r rh humidity relh", "RH", "RH2m", "percent", .lowest = 0.5, .highest = 105,
     .signs = {{"1", 0, 1.05}, {"%", 5, 105}}},
    {"2sh", "kg kg-1", "q qq q2m", "QQ", "Q2m", "kg/kg", .highest = 0.045,
     .signs = {{"kg kg-1", 0, 0.045}, {"g kg-1", 0.1, 45}}},
    {"10si", WIND, .vobs = "FF", .harp = "S10m", .highest = 80, .gross = 30,
     .aliases = "ws ff s10m wind windspeed wspd ws10 ws10m"},
    {"10u", WIND, .harp = "U10m", .lowest = -80, .highest = 80, .gross = 30, .aliases = "u u10m"},
    {"10v", WIND, .harp = "V10m", .lowest = -80, .highest = 80, .gross = 30, .aliases = "v v10m"},
    {"10fg", WIND, .vobs = "GX", .harp = "Gmax", .highest = 98, .gross = 45, .has_period = true,
     .process = TL_MAXIMUM, .aliases = "fg fx gmax gust wind_gust wind_speed_of_gust"},
    {"10wdir", "degree", "wdir dd wd d10m wind_dir winddirection", "DD", "D10m", "degrees", .highest = 360,
     .signs = {{"degree", 37, 360}}},
    {"msl", PRESSURE, .vobs = "PS", .harp = "Pmsl", .lowest = 86000, .highest = 109500, .gross = 2000,
     .aliases = "qff sea_level_pressure pressure_msl msl_pressure"},
    {"sp", PRESSURE, .vobs = "PSS", .harp = "Ps", .lowest = 30000, .highest = 110000, .gross = 3000,
     .correction = TL_BY_WEIGHT_OF_AIR, .aliases = "qfe pss station_pressure"},
    {"tp", "m", "rr rain rainfall precip precipitation prcp pcp accpcp", "PE", "Pcp", "kg/m^2", .highest = 2,
     .signs = {{"m", 0, 0.05}, {"mm", 0.099, 2000}}, .has_period = true, .process = TL_SUM},
    {"tcc", CLOUD, .vobs = "NN", .harp = "CCtot", .aliases = "nn cctot cloud cloud_cover"},
    {"lcc", CLOUD, .vobs = "LC", .harp = "CClow", .aliases = "cclow low_cloud_cover"},
    {"mcc", CLOUD, .vobs = "MC", .harp = "CCmed", .aliases = "ccmed medium_cloud_cover"},
    {"hcc", CLOUD, .vobs = "HC", .harp = "CChigh", .aliases = "cchigh high_cloud_cover"},
    {"vis", "m", "visibility visibility_in_air", "VI", "vis", "m", .highest = 5e5},
};

typedef enum { BY_NAME, BY_ALIAS, BY_VOBS, BY_HARP } naming;

static const tl_station_parameter *find(const char *name, naming by)
{
    for (const tl_station_parameter *p = parameters; p < parameters + TL_COUNT(parameters); p++) {
        const char *lists[] = {
            [BY_NAME] = p->name, [BY_ALIAS] = p->aliases, [BY_VOBS] = p->vobs, [BY_HARP] = p->harp};
        if (lists[by] && tl_among(name, lists[by]))
            return p;
    }
    return NULL;
}

const tl_station_parameter *tl_station_parameter_named(const char *name)
{
    return find(name, BY_NAME);
}

const tl_station_parameter *tl_station_parameter_of_alias(const char *alias)
{
    const tl_station_parameter *named = find(alias, BY_NAME);
    return named ? named : find(alias, BY_ALIAS);
}

const tl_station_parameter *tl_station_parameter_of_vobs(const char *name)
{
    return find(name, BY_VOBS);
}

const tl_station_parameter *tl_station_parameter_of_harp(const char *name)
{
    return find(name, BY_HARP);
}

bool tl_station_parameter_allows(const tl_station_parameter *parameter, double value, int64_t period)
{
    if (!(value >= parameter->lowest && value <= parameter->highest))
        return false;

    /* The heaviest rains on record, in metres, grow with about the root of their hours. */
    bool is_rain = parameter->has_period && parameter->process == TL_SUM && period > 0;
    return !is_rain || value <= 0.4 * sqrt((double)period / 3600);
}

bool tl_is_missing_code(float value)
{
    static const float codes[] = {9,    99,      99.9F, 99.99F, 990,   999,   999.9F,
                                  9999, 9999.9F, 99999, 999999, 32767, 32768, 9999999};
    for (size_t c = 0; c < TL_COUNT(codes); c++)
        if (fabsf(value) == codes[c])
            return true;
    return fabsf(value) >= 1e15F;
}
