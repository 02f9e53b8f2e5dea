#include "checks/scale.h"

#include "base/date.h"
#include "base/lists.h"
#include "base/text.h"
#include "dataset/plausible.h"

static const double gravity = 9.80665;

/* The other units that data commonly comes in. */
static const struct {
    const char *model, *others;
} common_units[] = {
    {"m s-1", "knot km/h cm/s"},
    {"Pa", "hPa kPa"},
    {"K", "degC degF"},
    {"m2 s-2", "m dam km"},
    {"m", "mm cm"},
    {"mm", "m cm"},
    {"1", "%"},
    {"%", "1"},
    {"kg kg-1", "g/kg"},
    {"Pa s-1", "hPa/s hPa/h"},
};

/* Two periods with a meaning of their own: the one that the data was read with, and a rate per second. */
enum { AS_READ = 0, PER_SECOND = 1 };

/* Values that have the statistics `found`, where `expected` would be right. */
typedef struct {
    tl_mapped_variable mapped;
    const char *model_units;
    tl_statistics found, expected;
} mismatch;

/* A guess at what the data really holds. */
typedef struct {
    const char *units; /* NULL if they are the model's */
    int64_t period;    /* of its sums: seconds, AS_READ or PER_SECOND */
    double misfit;     /* what it leaves unexplained, as the logarithm of a ratio */
} guess;

static double rms_of(tl_statistics statistics)
{
    return hypot(statistics.mean, statistics.stdev);
}

static double nearest_power_of_ten(double factor)
{
    return pow(10, round(log10(factor)));
}

static double misfit_after(const mismatch *m, tl_conversion to)
{
    double mean = m->found.mean * to.scale + to.offset, stdev = m->found.stdev * fabs(to.scale);
    bool offset_gives_wrong_sign = to.offset != 0 && mean * m->expected.mean < 0;
    return fabs(log(hypot(mean, stdev) / rms_of(m->expected))) + (offset_gives_wrong_sign ? 1 : 0);
}

static void keep_better(guess *best, guess other)
{
    if (other.misfit < best->misfit)
        *best = other;
}

/* Tries the units with each period that sums commonly have. Of two guesses that fit, the simpler one wins. */
static void try_units(const mismatch *m, const char *units, tl_conversion to, guess *best)
{
    static const int64_t periods[] = {PER_SECOND, 3600, 10800, 21600, 43200, 86400};
    if (units)
        keep_better(best, (guess){.units = units, .period = AS_READ, .misfit = misfit_after(m, to)});

    int64_t as_read = m->mapped.map->period;
    if (as_read <= 0 || m->mapped.variable->meaning.process != TL_SUM)
        return;
    double penalty = units ? 0.5 : 0;
    for (size_t i = 0; i < TL_COUNT(periods); i++) {
        if (periods[i] == as_read)
            continue;
        tl_conversion both = {.scale = to.scale * ((double)as_read / (double)periods[i]),
                              .offset = to.offset};
        keep_better(best,
                    (guess){.units = units, .period = periods[i], .misfit = misfit_after(m, both) + penalty});
    }
}

/* If nothing fits, the guess has the model's units and the period AS_READ. */
static guess best_guess(tl_ctx *ctx, const mismatch *m)
{
    /* A guess has to explain most of the difference, and nearly as well as a plain power of ten does. */
    tl_conversion power = {.scale = nearest_power_of_ten(rms_of(m->expected) / rms_of(m->found))};
    guess best = {.misfit = fmin(0.4 * misfit_after(m, TL_SAME_UNITS), 0.3 + misfit_after(m, power))};
    try_units(m, NULL, TL_SAME_UNITS, &best);

    for (size_t row = 0; row < TL_COUNT(common_units); row++) {
        if (!tl_equal(m->model_units, common_units[row].model))
            continue;
        tl_words others = tl_split(ctx, common_units[row].others, " ");
        for (size_t i = 0; i < others.count; i++) {
            tl_conversion to;
            if (tl_units_convert(ctx, others.items[i], m->model_units, m->mapped.variable->name, &to))
                try_units(m, others.items[i], to, &best);
        }
    }
    return best;
}

static const char *units_key(tl_ctx *ctx, tl_mapped_variable mapped)
{
    return tl_variable_map_units_key(ctx, mapped.rules, tl_mapped_field(mapped));
}

static const char *explain_period(tl_ctx *ctx, tl_mapped_variable mapped, guess g)
{
    int64_t model_period = mapped.map->period * mapped.map->terms;
    tl_label period = tl_duration_label((double)g.period), wanted = tl_duration_label((double)model_period);
    const char *in_units = g.units ? tl_format(ctx, " in %s", g.units) : "";
    const char *cause = tl_format(ctx, "it is likely a sum over %s%s, where the model has %s", period.text,
                                  in_units, wanted.text);

    bool adds_up = g.period % TL_MAX(mapped.dataset->frequency, 1) == 0 && model_period % g.period == 0;
    if (!adds_up || mapped.rules.global)
        return tl_format(ctx, "%s; give sums over %s, or set variables.drop=%s", cause, wanted.text,
                         mapped.variable->name);

    const char *and_units = g.units ? tl_format(ctx, " and %s=%s", units_key(ctx, mapped), g.units) : "";
    return tl_format(ctx, "%s; if so, set domains.%s.accumulated_over=%s%s", cause, mapped.rules.domain,
                     period.text, and_units);
}

static const char *explain_rate(tl_ctx *ctx, const mismatch *m, guess g)
{
    tl_conversion to = TL_SAME_UNITS;
    if (g.units)
        tl_units_convert(ctx, g.units, m->model_units, m->mapped.variable->name, &to);
    return tl_format(ctx, "it is likely a rate per second, where the model has a sum; if so, set %s=x%.6g",
                     units_key(ctx, m->mapped), to.scale * (double)m->mapped.map->period);
}

/* Rounds the factor to a power of ten, or to gravity, where it is near one. */
static double round_factor(double factor)
{
    double power = nearest_power_of_ten(factor);
    double tolerance = fabs(log10(factor)) > 1.5 ? 1 : 0.4;
    if (fabs(log(factor / power)) > tolerance)
        return factor;
    if (power == 10)
        return gravity;
    return power == 0.1 ? 1 / gravity : power;
}

/* For data that no known units or period explain. */
static const char *explain_factor(tl_ctx *ctx, const mismatch *m)
{
    double factor = rms_of(m->expected) / rms_of(m->found);
    bool near_ten = fabs(fabs(log10(factor)) - 1) < 0.2;
    bool geopotential = tl_equal(tl_parameter_of(ctx, m->mapped.variable->name, NULL), "z");

    const char *cause = "it likely has other units";
    if (near_ten && geopotential)
        cause = "it is likely a height in metres for a geopotential, or the reverse";
    double rounded = near_ten && !geopotential ? nearest_power_of_ten(factor) : round_factor(factor);
    return tl_format(ctx, "%s; if so, set %s=x%.6g", cause, units_key(ctx, m->mapped), rounded);
}

static const char *explain(tl_ctx *ctx, const mismatch *m)
{
    guess g = best_guess(ctx, m);
    if (g.period == PER_SECOND)
        return explain_rate(ctx, m, g);
    if (g.period != AS_READ)
        return explain_period(ctx, m->mapped, g);
    if (g.units)
        return tl_format(ctx, "it is likely in %s, where the model has %s; if so, set %s=%s", g.units,
                         m->model_units, units_key(ctx, m->mapped), g.units);
    return explain_factor(ctx, m);
}

const char *tl_scale_explain(tl_ctx *ctx, tl_mapped_variable mapped, tl_statistics found,
                             tl_statistics expected)
{
    const tl_field *field = tl_mapped_field(mapped);
    if (field->units_override)
        return tl_format(
            ctx,
            "%s is '%s', which seems wrong for this data; correct it or set it to null, or, " TL_IF_RIGHT,
            units_key(ctx, mapped), field->units_override);

    /* A setting replaces the units that the files give, so it has to start from the stored numbers. */
    const char *preamble = "";
    if (field->converted) {
        preamble = "its files state wrong units, and ";
        found = (tl_statistics){.mean = (found.mean - field->conversion.offset) / field->conversion.scale,
                                .stdev = found.stdev / field->conversion.scale};
    }

    mismatch m = {.mapped = mapped,
                  .model_units = tl_plausible_for(ctx, mapped.variable).units,
                  .found = found,
                  .expected = expected};
    return tl_format(ctx, "%s%s; or, " TL_IF_RIGHT, preamble, explain(ctx, &m));
}

bool tl_scale_is_vouched_for(const tl_field *field)
{
    return field->units_override && tl_equal(field->units_override, "x1");
}

/* Those of the field, once it is summed over the model's period. */
static tl_statistics statistics_of(tl_mapped_variable mapped)
{
    return tl_field_statistics_over(tl_mapped_field(mapped), 1, mapped.map->terms);
}

static bool is_comparable(tl_mapped_variable mapped)
{
    if (mapped.map->field < 0 || tl_scale_is_vouched_for(tl_mapped_field(mapped)))
        return false;
    tl_statistics data = statistics_of(mapped);
    return mapped.variable->stdev > 0 && data.stdev > 0 && isfinite(rms_of(data));
}

/* How many times larger or smaller than the model's the values are. Of an amount such as rain the mean
 * counts, since only that is the same on all grids. */
static double size_factor(tl_mapped_variable mapped, const tl_plausible *plausible)
{
    tl_statistics data = statistics_of(mapped);
    const tl_variable *model = mapped.variable;
    bool is_amount = plausible->behaviour == TL_INTERMITTENT && data.mean > 0 && model->mean > 0;
    double ratio = is_amount ? data.mean / model->mean : rms_of(data) / hypot(model->mean, model->stdev);
    return fmax(ratio, 1 / ratio);
}

/* The normaliser of a stretched model may have its region's statistics, which say little of the globe's. It
 * has the globe's if most variables of the right size also vary as much as they do in the global dataset. */
static bool model_has_global_statistics(tl_ctx *ctx, const tl_mapped_variable *all, int count)
{
    int right_size = 0, vary_alike = 0;
    for (int v = 0; v < count; v++) {
        tl_plausible plausible = tl_plausible_for(ctx, all[v].variable);
        if (!is_comparable(all[v]) || size_factor(all[v], &plausible) > plausible.factor)
            continue;
        right_size++;
        vary_alike += fabs(log(statistics_of(all[v]).stdev / all[v].variable->stdev)) < log(1.4);
    }
    return 4 * vary_alike >= 3 * right_size;
}

/* Whether no season, grid or model explains the difference between two global sets of statistics. */
static bool differs_globally(tl_ctx *ctx, tl_mapped_variable mapped)
{
    if (tl_forcing_named(mapped.variable->name))
        return false;

    /* Gradients grow as the grid gets finer, and the stratosphere has strong seasons. */
    int level;
    const char *parameter = tl_parameter_of(ctx, mapped.variable->name, &level);
    double leeway = 1;
    if (tl_among(parameter, "vo d w"))
        leeway = 10;
    else if (level >= 0 && level < 150)
        leeway = 2;

    tl_plausible plausible = tl_plausible_for(ctx, mapped.variable);
    return size_factor(mapped, &plausible) > leeway * plausible.factor;
}

/* A region's climate differs from the globe's, so only a difference that no climate makes is refused: Celsius
 * for kelvin, hPa for Pa, mm for m. A region may vary far less than the globe, as a desert's rain does, but
 * not far more. Forcings such as latitude say where a region is, and may differ by any amount. */
static void check_variable(tl_ctx *ctx, tl_mapped_variable mapped, bool both_global)
{
    const tl_variable *model = mapped.variable;
    tl_statistics data = statistics_of(mapped);
    double shift = fabs(data.mean - model->mean) / fmax(model->stdev, data.stdev);
    double ratio = data.stdev / model->stdev;
    if (mapped.rules.global)
        ratio = fmax(ratio, 1 / ratio);

    bool may_be_climate = model->role == TL_FORCING || (shift < 10 && ratio < 200);
    bool wrong = !may_be_climate || (both_global && differs_globally(ctx, mapped));
    /* A variable that the globe has too has been compared with it, which tells more. */
    bool compared = mapped.rules.globe && tl_variable_map_find_field(mapped.rules.globe, model) >= 0;
    bool doubtful = model->role != TL_FORCING && !compared && (shift > 2 || ratio > 4);

    const char *facts =
        tl_format(ctx, "%s has %s with mean %g and deviation %g, but the model has %g and %g",
                  mapped.dataset->path, model->name, data.mean, data.stdev, model->mean, model->stdev);
    tl_statistics expected = {.mean = model->mean, .stdev = model->stdev};
    if (wrong && !mapped.rules.any_statistics)
        tl_fail(ctx, "%s: %s", facts, tl_scale_explain(ctx, mapped, data, expected));
    else if (wrong || doubtful)
        tl_note(ctx, "warning     %s", facts);
}

static void check_land_fraction(tl_ctx *ctx, tl_mapped_variable mapped)
{
    bool model_has_fraction = tl_equal(mapped.variable->name, "lsm") && mapped.variable->mean < 1;
    if (!model_has_fraction || mapped.map->field < 0 || mapped.rules.any_statistics)
        return;

    double maximum = statistics_of(mapped).maximum;
    if (maximum > 1.5)
        tl_fail(ctx,
                "%s has lsm up to %g, where the model has a fraction of land; convert the data, or set "
                "data.check_statistics=false",
                mapped.dataset->path, maximum);
}

void tl_scale_check(tl_ctx *ctx, const tl_dataset *dataset, const tl_variables *variables,
                    const tl_variable_map *maps, tl_variable_map_rules rules)
{
    if (!tl_ok(ctx) || dataset->described)
        return;

    tl_mapped_variable *all = TL_NEW(ctx, tl_mapped_variable, (size_t)variables->count);
    for (int v = 0; v < variables->count; v++)
        all[v] = (tl_mapped_variable){
            .dataset = dataset, .variable = &variables->items[v], .map = &maps[v], .rules = rules};

    bool both_global = rules.global && model_has_global_statistics(ctx, all, variables->count);
    for (int v = 0; tl_ok(ctx) && v < variables->count; v++) {
        check_land_fraction(ctx, all[v]);
        if (is_comparable(all[v]))
            check_variable(ctx, all[v], both_global);
    }
}
