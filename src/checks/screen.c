#include "checks/screen.h"

#include "base/date.h"
#include "dataset/forcings.h"

/* A value is an outlier once it is so many of the model's deviations from its mean, and so many times further
 * from it than the extreme of a typical date. On a side with a long tail, as rain has, it takes more. */
enum { DEVIATIONS = 100, DEVIATIONS_OF_A_TAIL = 10000, TIMES_THE_TYPICAL = 10 };
/* The statistics of a global field hardly change from date to date, if it has so many points. */
enum { POINTS_OF_A_GLOBE = 1000 };

/* How far from the model's mean a value may lie on one side. */
static double allowed_distance(const tl_limits *limits, double deviations, double typical_extreme)
{
    return fmax(deviations * limits->stdev, TIMES_THE_TYPICAL * fabs(typical_extreme - limits->mean));
}

/* Of an unknown variable it is assumed, unless typical dates have negative values and no zeros. */
static bool may_have_long_tail(const tl_limits *limits)
{
    const tl_typical *typical = &limits->typical;
    if (limits->plausible.behaviour != TL_UNKNOWN_BEHAVIOUR)
        return !tl_plausible_varies_everywhere(&limits->plausible);
    return typical->dates == 0 || typical->zeros > 0 || typical->minimum >= 0;
}

static void set_statistical_limits(tl_limits *limits)
{
    const tl_typical *typical = &limits->typical;
    bool upper_tail = may_have_long_tail(limits);
    bool lower_tail = upper_tail && !(typical->minimum >= 0);

    /* Only typical dates tell how much more a fine grid varies than the model's data did. */
    double usual = typical->dates > 0 ? DEVIATIONS : 10 * DEVIATIONS;
    double below = lower_tail ? DEVIATIONS_OF_A_TAIL : usual,
           above = upper_tail ? DEVIATIONS_OF_A_TAIL : usual;
    limits->lowest = limits->mean - allowed_distance(limits, below, typical->minimum);
    limits->highest = limits->mean + allowed_distance(limits, above, typical->maximum);
}

/* Whether a field that is the same at all points would be damage. */
static bool must_vary(const tl_limits *limits)
{
    const tl_typical *typical = &limits->typical;
    bool continuous = tl_plausible_varies_everywhere(&limits->plausible);
    if (typical->dates == 0)
        return continuous && limits->stdev > 0;
    return typical->stdev > 0 && (continuous || limits->global || typical->steady);
}

tl_limits tl_screen_loose_limits(const tl_variable *variable)
{
    return (tl_limits){
        .plausible = {.units = "", .lowest = -TL_ABSURD, .highest = TL_ABSURD, .bias = INFINITY},
        .lowest = -INFINITY,
        .highest = INFINITY,
        .mean = variable->mean,
        .stdev = variable->stdev};
}

tl_limits tl_screen_limits(tl_ctx *ctx, const tl_variable *variable, const tl_field *field, int part)
{
    tl_limits limits = tl_screen_loose_limits(variable);
    limits.typical = field->typical;

    /* What was common in the model's own data is possible, whatever the variable is called. */
    tl_plausible plausible = tl_plausible_for(ctx, variable);
    plausible.lowest = fmax(fmin(plausible.lowest, variable->mean - 6 * variable->stdev), -TL_ABSURD);
    plausible.highest = fmin(fmax(plausible.highest, variable->mean + 6 * variable->stdev), TL_ABSURD);
    limits.plausible = plausible;

    if (variable->stdev > 0)
        set_statistical_limits(&limits);

    /* A computed forcing may well be constant, as the insolation is at night. */
    if (!tl_forcing_named(variable->name)) {
        limits.global =
            part == TL_GLOBE && field->typical.points >= POINTS_OF_A_GLOBE && field->typical.dates > 0;
        limits.must_vary = must_vary(&limits);
    }
    return limits;
}

static const tl_damage no_damage = {.kind = TL_NO_DAMAGE};

static tl_damage screen_value(const tl_limits *limits, double value)
{
    if (isnan(value))
        return limits->refuses_nan ? (tl_damage){.kind = TL_HAS_NAN} : no_damage;
    if (value < limits->plausible.lowest)
        return (tl_damage){.kind = TL_IMPOSSIBLE, .value = value, .expected = limits->plausible.lowest};
    if (value > limits->plausible.highest)
        return (tl_damage){.kind = TL_IMPOSSIBLE, .value = value, .expected = limits->plausible.highest};
    if (value < limits->lowest)
        return (tl_damage){.kind = TL_OUTLYING, .value = value, .expected = limits->lowest};
    if (value > limits->highest)
        return (tl_damage){.kind = TL_OUTLYING, .value = value, .expected = limits->highest};
    return no_damage;
}

/* The mean and the standard deviation of a global field hardly change from date to date. */
static tl_damage screen_global_statistics(const tl_limits *limits, tl_statistics values)
{
    const tl_typical *typical = &limits->typical;
    double allowed = fmax(0.5 * hypot(typical->stdev, fmax(limits->stdev, 0)), 10 * typical->mean_spread);
    if (fabs(values.mean - typical->mean) > allowed)
        return (tl_damage){.kind = TL_ODD_MEAN, .value = values.mean, .expected = typical->mean};

    bool odd_spread = values.stdev > 4 * typical->stdev || values.stdev < typical->stdev / 5;
    if (odd_spread && tl_plausible_varies_everywhere(&limits->plausible))
        return (tl_damage){.kind = TL_ODD_SPREAD, .value = values.stdev, .expected = typical->stdev};
    return no_damage;
}

static tl_damage screen_summary(const tl_limits *limits, const tl_field_summary *summary, size_t count)
{
    if (summary->nans == count)
        return limits->needs_value ? (tl_damage){.kind = TL_EMPTY} : no_damage;
    if (limits->must_vary && summary->values.minimum == summary->values.maximum)
        return (tl_damage){.kind = TL_CONSTANT, .value = summary->values.minimum};

    const tl_typical *typical = &limits->typical;
    double zeros = (double)summary->zeros / (double)count;
    if (typical->dates > 0 && tl_plausible_varies_everywhere(&limits->plausible) &&
        zeros > typical->zeros + 0.3)
        return (tl_damage){.kind = TL_ZEROED, .value = zeros, .expected = typical->zeros};

    return limits->global ? screen_global_statistics(limits, summary->values) : no_damage;
}

static tl_damage screen_all_points(const tl_limits *limits, const float *field, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        tl_damage damage = screen_value(limits, field[i]);
        if (damage.kind)
            return damage;
    }
    return no_damage;
}

tl_damage tl_screen_points(const tl_limits *limits, const float *field, const int32_t *index, size_t count)
{
    /* Nearly all values pass this quicker test. */
    double lowest = fmax(limits->plausible.lowest, limits->lowest);
    double highest = fmin(limits->plausible.highest, limits->highest);
    for (size_t i = 0; i < count; i++) {
        double value = field[index[i]];
        if (value >= lowest && value <= highest)
            continue;
        tl_damage damage = screen_value(limits, value);
        if (damage.kind)
            return damage;
    }
    return no_damage;
}

tl_damage tl_screen_field(const tl_limits *limits, const tl_field_summary *summary, const float *field,
                          size_t count, const tl_part *part)
{
    bool has_bad_value = summary->nans < count && (screen_value(limits, summary->values.minimum).kind ||
                                                   screen_value(limits, summary->values.maximum).kind);
    bool has_bad_nan = summary->nans > 0 && limits->refuses_nan;
    if (has_bad_value || has_bad_nan) {
        tl_damage damage = part ? tl_screen_points(limits, field, part->index, part->count)
                                : screen_all_points(limits, field, count);
        if (damage.kind)
            return damage;
    }

    /* Bad values outside the part reach no model, but they have spoilt the summary. */
    return has_bad_value ? no_damage : screen_summary(limits, summary, count);
}

const char *tl_screen_describe(tl_ctx *ctx, const tl_damage *damage, const char *variable)
{
    tl_label date = tl_date_label(damage->time);
    double value = damage->value, expected = damage->expected;
    switch (damage->kind) {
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
                         damage->kind == TL_ODD_MEAN ? "mean" : "deviation", value, date.text, expected);
    default:
        return tl_format(ctx,
                         "%s that differs from the global dataset's by %.3g at %s, where up to %.3g is usual",
                         variable, value, date.text, expected);
    }
}
