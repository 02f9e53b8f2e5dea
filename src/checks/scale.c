#include "checks/scale.h"

#include "base/date.h"
#include "base/lists.h"
#include "base/text.h"
#include "dataset/plausible.h"

/* Units that data comes in, by those of the model. */
static const char *const other_units[][2] = {{"m s-1", "knot km/h cm/s"},
                                             {"Pa", "hPa kPa"},
                                             {"K", "degC degF"},
                                             {"m2 s-2", "m dam km"},
                                             {"m", "mm cm"},
                                             {"mm", "m cm"},
                                             {"1", "%"},
                                             {"%", "1"},
                                             {"kg kg-1", "g/kg"},
                                             {"Pa s-1", "hPa/s hPa/h"}};

/* A guess at what the data holds. */
typedef struct {
    const char *units; /* NULL if they are the model's */
    int64_t period;    /* of its sums; 0 if it is the one that was taken, and 1 for a rate per second */
    double misfit;     /* that is left: the logarithm of a ratio */
} guess;

static double size_of(tl_statistics s)
{
    return hypot(s.mean, s.stdev);
}

static double misfit_after(tl_conversion to, tl_statistics found, tl_statistics expected)
{
    double mean = found.mean * to.scale + to.offset, stdev = found.stdev * fabs(to.scale);
    return fabs(log(hypot(mean, stdev) / size_of(expected))) + (mean * expected.mean < 0 && to.offset != 0);
}

/* Tries the units with each period that sums commonly have. Of two guesses that fit, the simpler wins. */
static void try_units(tl_suspect suspect, const char *units, tl_conversion to, tl_statistics found,
                      tl_statistics expected, guess *best)
{
    static const int64_t periods[] = {0, 1, 3600, 10800, 21600, 43200, 86400};
    int64_t taken = suspect.feed->period;
    bool summed = taken > 0 && suspect.variable->meaning.process == TL_SUM;
    for (size_t i = !units; i < (summed ? TL_COUNT(periods) : 1); i++) {
        tl_conversion both = {to.scale * (periods[i] ? (double)taken / (double)periods[i] : 1), to.offset};
        double misfit = misfit_after(both, found, expected) + (units && periods[i] ? 0.5 : 0);
        if (periods[i] != taken || !periods[i])
            *best = misfit < best->misfit ? (guess){units, periods[i], misfit} : *best;
    }
}

static guess best_guess(tl_ctx *ctx, tl_suspect suspect, const char *model_units, tl_statistics found,
                        tl_statistics expected)
{
    /* A guess has to explain most of the difference, and nearly as well as a plain power of ten does. */
    double power = pow(10, round(log10(size_of(expected) / size_of(found))));
    guess best = {.misfit = fmin(0.4 * misfit_after((tl_conversion){1, 0}, found, expected),
                                 0.3 + misfit_after((tl_conversion){power, 0}, found, expected))};
    try_units(suspect, NULL, (tl_conversion){1, 0}, found, expected, &best);
    for (size_t row = 0; row < TL_COUNT(other_units); row++) {
        tl_words others =
            tl_split(ctx, tl_equal(model_units, other_units[row][0]) ? other_units[row][1] : NULL, " ");
        for (size_t i = 0; i < others.count; i++) {
            tl_conversion to;
            if (tl_units_convert(ctx, others.items[i], model_units, suspect.variable->name, &to))
                try_units(suspect, others.items[i], to, found, expected, &best);
        }
    }
    return best;
}

static const char *explain_period(tl_ctx *ctx, tl_suspect suspect, guess g)
{
    const tl_field *field = &suspect.dataset->fields[suspect.feed->field];
    tl_label period = tl_duration_label((double)g.period),
             wanted = tl_duration_label((double)(suspect.feed->period * suspect.feed->terms));
    const char *cause = tl_format(ctx, "it is likely a sum over %s%s%s, where the model has %s", period.text,
                                  g.units ? " in " : "", g.units ? g.units : "", wanted.text);
    bool adds_up = g.period % TL_MAX(suspect.dataset->frequency, 1) == 0 &&
                   suspect.feed->period * suspect.feed->terms % g.period == 0 && !suspect.rules.global;
    if (!adds_up)
        return tl_format(ctx, "%s; give sums over %s, or set variables.drop=%s", cause, wanted.text,
                         suspect.variable->name);
    return tl_format(
        ctx, "%s; if so, set domains.%s.accumulated_over=%s%s", cause, suspect.rules.domain, period.text,
        g.units ? tl_format(ctx, " and %s=%s", tl_units_key(ctx, suspect.rules, field), g.units) : "");
}

/* The factor, rounded to a power of ten or to gravity where it is near one. */
static double round_factor(double factor)
{
    const double gravity = 9.80665;
    double power = pow(10, round(log10(factor)));
    if (fabs(log(factor / power)) > (fabs(log10(factor)) > 1.5 ? 1 : 0.4))
        return factor;
    return power == 10 ? gravity : power == 0.1 ? 1 / gravity : power;
}

const char *tl_explain_scale(tl_ctx *ctx, tl_suspect suspect, tl_statistics found, tl_statistics expected)
{
    const tl_field *field = &suspect.dataset->fields[suspect.feed->field];
    const char *key = tl_units_key(ctx, suspect.rules, field),
               *units = tl_plausible_for(ctx, suspect.variable).units;
    if (field->statement)
        return tl_format(
            ctx,
            "%s is '%s', which seems wrong for this data; correct it or set it to null, or, " TL_IF_RIGHT,
            key, field->statement);

    /* A statement replaces what the files say, so it has to start from the stored numbers. */
    const char *label = "";
    if (field->converted) {
        label = "its files state wrong units, and ";
        found = (tl_statistics){.mean = (found.mean - field->conversion.offset) / field->conversion.scale,
                                .stdev = found.stdev / field->conversion.scale};
    }
    guess g = best_guess(ctx, suspect, units, found, expected);
    if (g.period > 1)
        return tl_format(ctx, "%s%s; or, " TL_IF_RIGHT, label, explain_period(ctx, suspect, g));
    if (g.units && g.period == 0)
        return tl_format(ctx,
                         "%sit is likely in %s, where the model has %s; if so, set %s=%s; or, " TL_IF_RIGHT,
                         label, g.units, units, key, g.units);

    double factor = size_of(expected) / size_of(found);
    bool geopotential = tl_equal(tl_parameter_of(ctx, suspect.variable->name, NULL), "z");
    const char *cause = geopotential && fabs(fabs(log10(factor)) - 1) < 0.2
                            ? "it is likely a height in metres for a geopotential, or the reverse"
                            : "it likely has other units";
    if (g.period == 1) {
        tl_conversion to = {1, 0};
        if (g.units)
            tl_units_convert(ctx, g.units, units, suspect.variable->name, &to);
        factor = to.scale * (double)suspect.feed->period;
        cause = "it is likely a rate per second, where the model has a sum";
    } else {
        factor = geopotential || fabs(fabs(log10(factor)) - 1) > 0.2 ? round_factor(factor)
                                                                     : pow(10, round(log10(factor)));
    }
    return tl_format(ctx, "%s%s; if so, set %s=x%.6g; or, " TL_IF_RIGHT, label, cause, key, factor);
}

bool tl_is_vouched_for(const tl_field *field)
{
    return field->statement && tl_equal(field->statement, "x1");
}

static tl_statistics statistics_of(tl_suspect suspect)
{
    return tl_statistics_over(&suspect.dataset->fields[suspect.feed->field], 1, suspect.feed->terms);
}

static bool is_comparable(tl_suspect suspect)
{
    return suspect.feed->field >= 0 && !tl_is_vouched_for(&suspect.dataset->fields[suspect.feed->field]) &&
           suspect.variable->stdev > 0 && statistics_of(suspect).stdev > 0 &&
           isfinite(size_of(statistics_of(suspect)));
}

/* How many times larger or smaller than the model's the values are. Of an amount such as rain the mean
 * counts, since only that is the same on all grids. */
static double disparity(tl_suspect suspect, const tl_plausible *nature)
{
    tl_statistics data = statistics_of(suspect);
    const tl_variable *model = suspect.variable;
    bool amounts = nature->texture == TL_INTERMITTENT && data.mean > 0 && model->mean > 0;
    double ratio = amounts ? data.mean / model->mean : size_of(data) / hypot(model->mean, model->stdev);
    return fmax(ratio, 1 / ratio);
}

/* The normaliser of a stretched model may have its region's statistics, which say little of the globe's. It
 * has the globe's if most variables of the right size also vary as much as they do there. */
static bool has_global_statistics(tl_ctx *ctx, tl_suspect first, int count)
{
    int witnesses = 0, alike = 0;
    for (int v = 0; v < count; v++) {
        tl_suspect suspect = {first.dataset, first.variable + v, first.feed + v, first.rules};
        tl_plausible nature = tl_plausible_for(ctx, suspect.variable);
        if (!is_comparable(suspect) || disparity(suspect, &nature) > nature.factor)
            continue;
        witnesses++;
        alike += fabs(log(statistics_of(suspect).stdev / suspect.variable->stdev)) < log(1.4);
    }
    return 4 * alike >= 3 * witnesses;
}

/* Whether no season, grid or model explains the difference between two global sets of statistics. */
static bool differs_globally(tl_ctx *ctx, tl_suspect suspect)
{
    int level;
    tl_plausible nature = tl_plausible_for(ctx, suspect.variable);
    const char *parameter = tl_parameter_of(ctx, suspect.variable->name, &level);
    /* The stratosphere has strong seasons, and gradients grow as the grid gets finer. */
    double leeway = tl_among(parameter, "vo d w") ? 10 : level >= 0 && level < 150 ? 2 : 1;
    return !tl_forcing_named(suspect.variable->name) && disparity(suspect, &nature) > leeway * nature.factor;
}

/* A region's climate differs from the globe's, so only a difference that no climate makes is refused: Celsius
 * for kelvin, hPa for Pa, mm for m. A region may vary far less than the globe, as a desert's rain does, but
 * not far more. Forcings such as latitude say where a region is, and may differ by any amount. */
static void check_variable(tl_ctx *ctx, tl_suspect suspect, bool both_global)
{
    const tl_variable *model = suspect.variable;
    tl_statistics data = statistics_of(suspect);
    double shift = fabs(data.mean - model->mean) / fmax(model->stdev, data.stdev),
           ratio = data.stdev / model->stdev;
    ratio = suspect.rules.global ? fmax(ratio, 1 / ratio) : ratio;
    bool climatic = model->role == TL_FORCING || (shift < 10 && ratio < 200);
    bool wrong = !climatic || (both_global && differs_globally(ctx, suspect));

    const char *facts =
        tl_format(ctx, "%s has %s with mean %g and deviation %g, but the model has %g and %g",
                  suspect.dataset->path, model->name, data.mean, data.stdev, model->mean, model->stdev);
    /* A variable that the globe has too has been compared with it, which tells more. */
    bool compared = suspect.rules.globe && tl_field_of(suspect.rules.globe, model) >= 0;
    if (wrong && !suspect.rules.any_statistics)
        tl_fail(ctx, "%s: %s", facts,
                tl_explain_scale(ctx, suspect, data,
                                 (tl_statistics){.mean = model->mean, .stdev = model->stdev}));
    else if (wrong || (model->role != TL_FORCING && !compared && (shift > 2 || ratio > 4)))
        tl_note(ctx, "warning     %s", facts);
}

void tl_check_statistics(tl_ctx *ctx, const tl_dataset *dataset, const tl_variables *variables,
                         const tl_variable_map *feeds, tl_variable_map_rules rules)
{
    if (!tl_ok(ctx) || dataset->described)
        return;
    bool both_global =
        rules.global &&
        has_global_statistics(ctx, (tl_suspect){dataset, variables->items, feeds, rules}, variables->count);
    for (int v = 0; tl_ok(ctx) && v < variables->count; v++) {
        tl_suspect suspect = {dataset, &variables->items[v], &feeds[v], rules};
        bool fraction =
            feeds[v].field >= 0 && tl_equal(suspect.variable->name, "lsm") && suspect.variable->mean < 1;
        tl_check(ctx, rules.any_statistics || !fraction || !(statistics_of(suspect).maximum > 1.5),
                 "%s has lsm up to %g, where the model has a fraction of land; convert the data, or set "
                 "data.check_statistics=false",
                 dataset->path, statistics_of(suspect).maximum);
        if (is_comparable(suspect))
            check_variable(ctx, suspect, both_global);
    }
}
