/* The constants and the formulas of humidity are those of the IFS documentation (CY47R3, part IV, chapter
 * 12), which earthkit-meteo and so Anemoi's filters follow too. */
#include "dataset/derived/formulas.h"

#include "base/lists.h"

#include <math.h>
#include <stdlib.h>

static const float gravity = 9.80665f;              /* m s-2 */
static const float dry_gas_constant = 287.0597f;    /* J kg-1 K-1 */
static const float epsilon = 0.621981f;             /* the gas constant of dry air over that of vapour */
static const float triple_point = 273.16f;          /* K */
static const float triple_point_pressure = 611.21f; /* Pa */
static const float all_ice = 250.16f;               /* K, below which the mixed phase has no water */
static const float degree = (float)(M_PI / 180);

/* Humidity. Pressures are in Pa, and temperatures in K. */

/* The coefficients of Tetens's formula. */
typedef struct {
    float a3, a4;
} phase;

static const phase water = {.a3 = 17.502f, .a4 = 32.19f}, ice = {.a3 = 22.587f, .a4 = -0.7f};

static float pressure_over(phase surface, float temperature)
{
    return triple_point_pressure *
           expf(surface.a3 * (temperature - triple_point) / (temperature - surface.a4));
}

static float saturation_pressure(float temperature, tl_saturation saturation)
{
    if (saturation == TL_OVER_WATER || temperature >= triple_point)
        return pressure_over(water, temperature);
    if (saturation == TL_OVER_ICE || temperature <= all_ice)
        return pressure_over(ice, temperature);

    float warmth = (temperature - all_ice) / (triple_point - all_ice), liquid = warmth * warmth;
    return liquid * pressure_over(water, temperature) + (1 - liquid) * pressure_over(ice, temperature);
}

/* Packing and interpolation leave some humidities slightly below zero. */
static float vapour_of_relative(float percent, float temperature, tl_saturation saturation)
{
    return (percent < 0 ? 0 : percent / 100) * saturation_pressure(temperature, saturation);
}

static float vapour_of_specific(float specific, float pressure)
{
    return pressure * specific / (epsilon + (1 - epsilon) * specific);
}

static float specific_of_vapour(float vapour, float pressure)
{
    return epsilon * vapour / (pressure - (1 - epsilon) * vapour);
}

/* Air without vapour has no dew point, so it gets that of a trace, which is 168 K. */
static float dew_point_of_vapour(float vapour)
{
    const float trace = 1e-3f;
    float exponent = logf((vapour < trace ? trace : vapour) / triple_point_pressure);
    return (exponent * water.a4 - water.a3 * triple_point) / (exponent - water.a3);
}

/* The hydrostatic pressure velocity, -rho g w. */
static float omega(float upward, float temperature, float specific, float pressure)
{
    float virtual_temperature = temperature * (1 + (1 / epsilon - 1) * specific);
    return -pressure / (dry_gas_constant * virtual_temperature) * gravity * upward;
}

/* The formulas. Their inputs are those of their rows in the table below. */

static float dpt_from_r(const float *in, tl_saturation saturation)
{
    return dew_point_of_vapour(vapour_of_relative(in[0], in[1], saturation));
}

static float dpt_from_q(const float *in, tl_saturation saturation)
{
    (void)saturation;
    return dew_point_of_vapour(vapour_of_specific(in[0], in[1]));
}

static float q_from_r(const float *in, tl_saturation saturation)
{
    return specific_of_vapour(vapour_of_relative(in[0], in[1], saturation), in[2]);
}

static float q_from_dpt(const float *in, tl_saturation saturation)
{
    (void)saturation;
    return specific_of_vapour(pressure_over(water, in[0]), in[1]);
}

static float r_from_dpt(const float *in, tl_saturation saturation)
{
    return 100 * pressure_over(water, in[0]) / saturation_pressure(in[1], saturation);
}

static float r_from_q(const float *in, tl_saturation saturation)
{
    return 100 * vapour_of_specific(in[0], in[2]) / saturation_pressure(in[1], saturation);
}

static float w_from_q(const float *in, tl_saturation saturation)
{
    (void)saturation;
    return omega(in[0], in[1], in[2], in[3]);
}

static float w_from_r(const float *in, tl_saturation saturation)
{
    return omega(in[0], in[1], specific_of_vapour(vapour_of_relative(in[2], in[1], saturation), in[3]),
                 in[3]);
}

static float w_of_dry_air(const float *in, tl_saturation saturation)
{
    (void)saturation;
    return omega(in[0], in[1], 0, in[2]);
}

/* A direction is where the wind comes from, clockwise from north. */
static float eastward(const float *in, tl_saturation saturation)
{
    (void)saturation;
    return -in[0] * sinf(in[1] * degree);
}

static float northward(const float *in, tl_saturation saturation)
{
    (void)saturation;
    return -in[0] * cosf(in[1] * degree);
}

static float speed(const float *in, tl_saturation saturation)
{
    (void)saturation;
    return sqrtf(in[0] * in[0] + in[1] * in[1]);
}

static float direction(const float *in, tl_saturation saturation)
{
    (void)saturation;
    return fmodf(atan2f(in[0], in[1]) / degree + 180, 360);
}

/* The conversion of the input's units does all the work. */
static float unchanged(const float *in, tl_saturation saturation)
{
    (void)saturation;
    return in[0];
}

static const struct {
    const char *parameter, *inputs;
    float (*compute)(const float *inputs, tl_saturation saturation);
} rows[] = {
    {"u", "ws wdir", eastward},       {"v", "ws wdir", northward},    {"ws", "u v", speed},
    {"wdir", "u v", direction},       {"dpt", "r t", dpt_from_r},     {"dpt", "q pres", dpt_from_q},
    {"q", "r t pres", q_from_r},      {"q", "dpt pres", q_from_dpt},  {"r", "dpt t", r_from_dpt},
    {"r", "q t pres", r_from_q},      {"w", "wz t q pres", w_from_q}, {"w", "wz t r pres", w_from_r},
    {"w", "wz t pres", w_of_dry_air}, {"z", "gh", unchanged},
};

static const char *units_of(const char *parameter)
{
    static const char *const others[][2] = {
        {"wdir", "degree"}, {"wz", "m s-1"}, {"pres", "Pa"}, {"gh", "m2 s-2"}};
    for (size_t i = 0; i < TL_COUNT(others); i++)
        if (tl_equal(parameter, others[i][0]))
            return others[i][1];
    return tl_usual_units(parameter);
}

/* The level of "q_850", "2d" or "u_80m". A name without digits is that of the ground. */
static tl_level level_in(const char *name)
{
    int number;
    tl_split_level(name, &number);
    if (number >= 0)
        return (tl_level){.kind = TL_PRESSURE_LEVEL, .value = number};

    const char *digits = name + strcspn(name, "0123456789");
    if (!*digits)
        return (tl_level){.kind = TL_SINGLE_LEVEL};
    /* strtod would take the e of a name for an exponent. */
    return (tl_level){.kind = TL_HEIGHT_LEVEL, .value = (double)strtol(digits, NULL, 10)};
}

static const char *name_at(tl_ctx *ctx, const char *parameter, tl_level level)
{
    if (tl_equal(parameter, "pres") && level.kind == TL_HEIGHT_LEVEL && level.value <= 2)
        return "sp";
    if (tl_equal(parameter, "gh") && level.kind == TL_SINGLE_LEVEL)
        return "orog";
    const char *detail;
    return tl_short_name(ctx, parameter, level, &detail);
}

static tl_variable_formula formula_at(tl_ctx *ctx, size_t row, tl_level level)
{
    tl_words parameters = tl_split(ctx, rows[row].inputs, " ");
    tl_variable_formula formula = {
        .units = units_of(rows[row].parameter), .n_inputs = parameters.count, .compute = rows[row].compute};
    for (size_t i = 0; i < parameters.count; i++)
        formula.inputs[i] = (tl_formula_input){.name = name_at(ctx, parameters.items[i], level),
                                               .units = units_of(parameters.items[i]),
                                               .parameter = parameters.items[i]};

    /* A screen's humidity refers to water, as observations do. Aloft, ECMWF's refers to the mixed phase. */
    bool is_of_screen = level.kind != TL_PRESSURE_LEVEL && level.value <= 2;
    if (tl_equal(rows[row].parameter, "r") || tl_among("r", rows[row].inputs))
        formula.saturation = is_of_screen ? TL_OVER_WATER : TL_OVER_MIXED_PHASE;
    return formula;
}

tl_formulas tl_formulas_for(tl_ctx *ctx, const char *name)
{
    tl_level level = level_in(name);
    tl_formulas found = {.items = TL_NEW(ctx, tl_variable_formula, TL_COUNT(rows))};
    for (size_t row = 0; row < TL_COUNT(rows); row++)
        if (tl_equal(name, name_at(ctx, rows[row].parameter, level)))
            found.items[found.count++] = formula_at(ctx, row, level);
    return found;
}
