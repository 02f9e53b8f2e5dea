#include "checks/screen.h"

#include "base/date.h"
#include "dataset/forcings.h"

/* A value is an outlier once it is so many of the model's deviations from its mean, and so many times further
 * from it than the extreme of a typical date. On a side with a long tail, as rain has, it takes more. */
enum { DEVIATIONS = 100, DEVIATIONS_OF_A_TAIL = 10000, TIMES_THE_TYPICAL = 10 };
/* The statistics of a global field hardly change from date to date, if it has so many points. */
enum { POINTS_OF_A_GLOBE = 1000 };

static double reach(double deviations, const tl_limits *limits, double typical_extreme)
{
    return fmax(deviations * limits->stdev, TIMES_THE_TYPICAL * fabs(typical_extreme - limits->mean));
}

static void set_statistical_limits(tl_limits *limits)
{
    const tl_typical *typical = &limits->typical;
    bool continuous = tl_varies_everywhere(&limits->nature);
    bool tailed = !continuous && (limits->nature.texture != TL_UNKNOWN_TEXTURE || typical->dates == 0 ||
                                  typical->zeros > 0 || typical->minimum >= 0);
    /* Without other dates to tell how much more a fine grid varies than the model's data did. */
    double usual = typical->dates > 0 ? DEVIATIONS : 10 * DEVIATIONS;
    bool falls_far = tailed && !(typical->minimum >= 0);

    limits->lowest = limits->mean - reach(falls_far ? DEVIATIONS_OF_A_TAIL : usual, limits, typical->minimum);
    limits->highest = limits->mean + reach(tailed ? DEVIATIONS_OF_A_TAIL : usual, limits, typical->maximum);
}

tl_limits tl_limits_of(tl_ctx *ctx, const tl_variable *variable, const tl_field *field, bool global,
                       bool weather)
{
    tl_limits limits = {.nature = {.units = "", .lowest = -TL_ABSURD, .highest = TL_ABSURD, .bias = INFINITY},
                        .lowest = -INFINITY,
                        .highest = INFINITY,
                        .mean = variable->mean,
                        .stdev = variable->stdev};
    if (!weather)
        return limits;

    limits.typical = field->typical;
    limits.nature = tl_plausible_for(ctx, variable);
    /* What was common in the model's own data is possible, whatever the variable is called. */
    limits.nature.lowest = fmax(fmin(limits.nature.lowest, variable->mean - 6 * variable->stdev), -TL_ABSURD);
    limits.nature.highest =
        fmin(fmax(limits.nature.highest, variable->mean + 6 * variable->stdev), TL_ABSURD);
    if (variable->stdev > 0)
        set_statistical_limits(&limits);
    if (tl_forcing_named(variable->name))
        return limits;

    bool continuous = tl_varies_everywhere(&limits.nature);
    limits.global = global && field->typical.points >= POINTS_OF_A_GLOBE && field->typical.dates > 0;
    limits.must_vary = field->typical.dates > 0 ? field->typical.stdev > 0 &&
                                                      (continuous || limits.global || field->typical.steady)
                                                : continuous && variable->stdev > 0;
    return limits;
}

static tl_damage screen_value(const tl_limits *limits, double value)
{
    const tl_plausible *nature = &limits->nature;
    if (isnan(value))
        return (tl_damage){.flaw = limits->refuses_nan ? TL_HAS_NAN : TL_SOUND};
    if (value < nature->lowest || value > nature->highest)
        return (tl_damage){.flaw = TL_IMPOSSIBLE,
                           .value = value,
                           .expected = value < nature->lowest ? nature->lowest : nature->highest};
    if (value < limits->lowest || value > limits->highest)
        return (tl_damage){.flaw = TL_OUTLYING,
                           .value = value,
                           .expected = value < limits->lowest ? limits->lowest : limits->highest};
    return (tl_damage){.flaw = TL_SOUND};
}

static tl_damage screen_whole_field(const tl_limits *limits, const tl_digest *digest, size_t count)
{
    const tl_typical *typical = &limits->typical;
    tl_statistics s = digest->values;
    double zeros = (double)digest->zeros / (double)count;
    if (digest->nans == count)
        return (tl_damage){.flaw = limits->needs_value ? TL_EMPTY : TL_SOUND};
    if (limits->must_vary && s.minimum == s.maximum)
        return (tl_damage){.flaw = TL_CONSTANT, .value = s.minimum};
    if (typical->dates > 0 && tl_varies_everywhere(&limits->nature) && zeros > typical->zeros + 0.3)
        return (tl_damage){.flaw = TL_ZEROED, .value = zeros, .expected = typical->zeros};
    if (!limits->global)
        return (tl_damage){.flaw = TL_SOUND};

    if (fabs(s.mean - typical->mean) >
        fmax(0.5 * hypot(typical->stdev, fmax(limits->stdev, 0)), 10 * typical->mean_spread))
        return (tl_damage){.flaw = TL_ODD_MEAN, .value = s.mean, .expected = typical->mean};
    if (tl_varies_everywhere(&limits->nature) &&
        (s.stdev > 4 * typical->stdev || s.stdev < typical->stdev / 5))
        return (tl_damage){.flaw = TL_ODD_SPREAD, .value = s.stdev, .expected = typical->stdev};
    return (tl_damage){.flaw = TL_SOUND};
}

tl_damage tl_screen_field(const tl_limits *limits, const tl_digest *digest, const float *field, size_t count,
                          const tl_part *part)
{
    bool beyond = digest->nans < count && (screen_value(limits, digest->values.minimum).flaw ||
                                           screen_value(limits, digest->values.maximum).flaw);
    bool suspect = beyond || (digest->nans > 0 && limits->refuses_nan);
    for (size_t i = 0; suspect && i < (part ? part->count : count); i++) {
        tl_damage damage = screen_value(limits, field[part ? (size_t)part->index[i] : i]);
        if (damage.flaw)
            return damage;
    }
    /* Values that no model sees have spoilt the digest. */
    return beyond ? (tl_damage){.flaw = TL_SOUND} : screen_whole_field(limits, digest, count);
}

tl_damage tl_screen_points(const tl_limits *limits, const float *field, const int32_t *index, size_t count)
{
    double lowest = fmax(limits->nature.lowest, limits->lowest),
           highest = fmin(limits->nature.highest, limits->highest);
    for (size_t i = 0; i < count; i++) {
        double value = field[index[i]];
        if (value >= lowest && value <= highest)
            continue;
        tl_damage damage = screen_value(limits, value);
        if (damage.flaw)
            return damage;
    }
    return (tl_damage){.flaw = TL_SOUND};
}

const char *tl_damage_words(tl_ctx *ctx, const tl_damage *damage, const char *variable)
{
    tl_label date = tl_date_label(damage->time);
    double value = damage->value, expected = damage->expected;
    switch (damage->flaw) {
    case TL_HAS_NAN:
        return tl_format(ctx, "NaN in the input %s at %s", variable, date.text);
    case TL_EMPTY:
        return tl_format(ctx, "nothing but NaN in the input %s at %s", variable, date.text);
    case TL_IMPOSSIBLE:
        return tl_format(ctx, "%s = %g at %s, which is impossible (the limit is %g)", variable, value,
                         date.text, expected);
    case TL_OUTLYING:
        return tl_format(ctx, "%s = %g at %s, which is far outside its statistics (the limit is %.3g)",
                         variable, value, date.text, expected);
    case TL_CONSTANT:
        return tl_format(ctx, "%s = %g at every point at %s", variable, value, date.text);
    case TL_ZEROED:
        return tl_format(ctx, "%s = 0 at %.0f%% of the points at %s, and on other dates at %.0f%%", variable,
                         100 * value, date.text, 100 * expected);
    case TL_ODD_MEAN:
    case TL_ODD_SPREAD:
        return tl_format(ctx, "%s with a %s of %g at %s, and on other dates of %g", variable,
                         damage->flaw == TL_ODD_MEAN ? "mean" : "deviation", value, date.text, expected);
    default:
        return tl_format(ctx,
                         "%s that differs from the global dataset's by %.3g at %s, where up to %.3g is usual",
                         variable, value, date.text, expected);
    }
}
