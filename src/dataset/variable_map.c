#include "dataset/variable_map.h"

#include "base/date.h"
#include "base/text.h"
#include "catalog/fractions.h"
#include "dataset/plausible.h"
#include "dataset/wind_axes.h"

bool tl_has_period(const char *name, tl_meaning meaning)
{
    return meaning.period > 0 || tl_is_accumulation(name);
}

tl_statistics tl_statistics_over(const tl_field *field, int64_t own_period, int64_t period)
{
    double n = field->meaning.process == TL_SUM && own_period > 0 ? (double)period / (double)own_period : 1;
    tl_statistics s = field->statistics;
    return (tl_statistics){n * s.mean, n * s.stdev, n * s.minimum, n * s.maximum};
}

int tl_field_of(const tl_dataset *dataset, const tl_variable *variable)
{
    int field = tl_dataset_field(dataset, variable->name);
    if (field < 0 && variable->former_name)
        field = tl_dataset_field(dataset, variable->former_name);
    if (field >= 0 || !(tl_equal(variable->name, "z") || tl_after(variable->name, "z_")))
        return field;
    /* A height gives the geopotential. */
    char height[64];
    snprintf(height, sizeof height, "%s%s", variable->name[1] ? "gh" : "orog", variable->name + 1);
    field = tl_dataset_field(dataset, height);
    return field >= 0 && *dataset->fields[field].meaning.units ? field : -1;
}

const char *tl_units_key(tl_ctx *ctx, tl_variable_map_rules rules, const tl_field *field)
{
    return rules.global
               ? tl_format(ctx, "data.units.%s", field->name)
               : tl_format(ctx, "domains.%s.units.%s", rules.domain ? rules.domain : "NAME", field->name);
}

static void settle_period(tl_ctx *ctx, const tl_dataset *dataset, const tl_variable *variable,
                          tl_variable_map_rules rules, tl_variable_map *feed)
{
    const tl_field *field = &dataset->fields[feed->field];
    int64_t wanted = variable->meaning.period > 0 ? variable->meaning.period : rules.timestep;
    bool finer = dataset->frequency > 0 && dataset->frequency < wanted;
    feed->period = field->meaning.period > 0  ? field->meaning.period
                   : finer || field->unstated ? rules.unstated_period
                                              : wanted;
    const char *step = tl_format(ctx, "%s", tl_duration_label((double)wanted).text);
    if (!tl_require(ctx, feed->period > 0,
                    "%s has dates every %s and does not say over which period %s is accumulated, where the "
                    "model has %s; set data.accumulated_over, to %s or %s for instance%s",
                    dataset->path, tl_duration_label((double)dataset->frequency).text, field->name, step,
                    finer ? tl_duration_label((double)dataset->frequency).text : "1h", step,
                    field->unstated
                        ? " (ERA5 has 1h, however far apart its dates are); sums since a forecast's start or "
                          "since midnight need tl-dataset create --accumulated-over"
                        : ""))
        return;
    bool adds_up = finer && wanted % feed->period == 0 && feed->period % dataset->frequency == 0 &&
                   wanted / feed->period <= TL_MAX_TERMS && field->meaning.process != TL_OTHER_PROCESS;
    if (tl_require(ctx, feed->period == wanted || adds_up,
                   "%s has %s over periods of %s, but the model has it over %s, and the dataset's dates do "
                   "not add up to that; accumulate it over %s, and say so in variables_metadata",
                   dataset->path, field->name, tl_duration_label((double)feed->period).text, step, step))
        feed->terms = (int)(wanted / feed->period);
}

/* How far values of this size are from the model's, as the logarithm of a ratio. */
static double misfit(const tl_variable *variable, tl_statistics s, tl_conversion to)
{
    return fabs(log(hypot(s.mean * to.scale + to.offset, s.stdev * to.scale) /
                    hypot(variable->mean, variable->stdev)));
}

/* Checkpoints of Anemoi's seldom give units. A region then follows its globe, and the model's statistics tell
 * those of most variables. "" if neither does. */
static const char *units_wanted(tl_ctx *ctx, const tl_variable *variable, tl_variable_map_rules rules)
{
    if (*variable->meaning.units)
        return variable->meaning.units;
    int in_globe = rules.globe ? tl_field_of(rules.globe, variable) : -1;
    if (in_globe >= 0 && rules.globe->fields[in_globe].fed && *rules.globe->fields[in_globe].meaning.units)
        return rules.globe->fields[in_globe].meaning.units;
    return tl_plausible_for(ctx, variable).units;
}

static void settle_units(tl_ctx *ctx, const tl_dataset *dataset, const tl_variable *variable,
                         tl_variable_map_rules rules, int index)
{
    const tl_field *field = &dataset->fields[index];
    const char *found = field->meaning.units, *wanted = units_wanted(ctx, variable, rules),
               *parameter = tl_parameter_of(ctx, variable->name, NULL);
    /* Otherwise the model has either these units or the data's, whichever fit its statistics better. */
    bool height = tl_equal(parameter, "z") && !tl_equal(tl_parameter_of(ctx, field->name, NULL), "z");
    bool certain = *variable->meaning.units || height || (*wanted && field->statement);
    /* A dry or a flat region fits the statistics badly in any units, so it takes far more to overrule them
     * there. */
    double head_start = *wanted && !rules.global ? log(200) : 0;
    wanted = *wanted ? wanted : tl_usual_units(parameter);

    const tl_conversion none = {1, 0};
    tl_conversion to = none;
    if (*found && *wanted) {
        bool known =
            tl_units_convert(ctx, found, wanted, variable->name, &to) ||
            (variable->former_name && tl_units_convert(ctx, found, wanted, variable->former_name, &to));
        tl_check(
            ctx, known || !(*variable->meaning.units || field->statement),
            "%s has %s in %s, but the model has it in %s; convert the data or, if those are not its units, "
            "set %s",
            dataset->path, field->name, found, wanted, tl_units_key(ctx, rules, field));
        /* A model may have been trained on fractions that were labelled as percentages. */
        certain &= !(tl_is_percent(wanted) && tl_equal(found, TL_FRACTION_UNITS) && variable->mean < 1);
        if (!certain && !(misfit(variable, field->statistics, to) <
                          head_start + misfit(variable, field->statistics, none)))
            to = none;
    }
    if (tl_converts(to))
        tl_note(ctx, "converted   %s from %s to %s, for %s", field->name, found, wanted, dataset->path);
    tl_dataset_convert(ctx, dataset, index, wanted, to);
}

/* One name may stand for two things: a model level and a pressure, or a mean and a sum. */
static void check_meaning(tl_ctx *ctx, const tl_dataset *dataset, const tl_variable *variable,
                          const tl_field *field)
{
    tl_meaning found = field->meaning, wanted = variable->meaning;
    bool leveled = found.level_type && wanted.level_type && tl_among(found.level_type, "pl ml") &&
                   tl_among(wanted.level_type, "pl ml");
    tl_check(ctx, !leveled || tl_equal(found.level_type, wanted.level_type),
             "%s has %s on a %s level, but the model has it on a %s level; give that level, or list it under "
             "variables.drop",
             dataset->path, field->name, *found.level_type == 'm' ? "model" : "pressure",
             *wanted.level_type == 'm' ? "model" : "pressure");

    bool processed = found.period > 0 && wanted.period > 0 && found.process != TL_OTHER_PROCESS &&
                     wanted.process != TL_OTHER_PROCESS;
    tl_check(ctx, !processed || found.process == wanted.process || field->statement,
             "%s has the %s of %s, but the model has its %s; give that, or list it under variables.drop",
             dataset->path, tl_process_names[found.process], field->name, tl_process_names[wanted.process]);
}

static void check_field(tl_ctx *ctx, const tl_dataset *dataset, const tl_variable *variable,
                        tl_variable_map_rules rules, tl_variable_map *feed)
{
    const tl_field *field = &dataset->fields[feed->field];
    tl_wind_axes_check(ctx, dataset, field, variable);
    check_meaning(ctx, dataset, variable, field);
    settle_units(ctx, dataset, variable, rules, feed->field);
    if (tl_has_period(variable->name, variable->meaning) ||
        (variable->former_name && tl_has_period(variable->former_name, variable->meaning)))
        settle_period(ctx, dataset, variable, rules, feed);
}

enum { COMPUTED, SUMMED, MASKED, ABSENT, LISTS };

tl_variable_map *tl_variable_maps_new(tl_ctx *ctx, const tl_dataset *dataset, const tl_variables *variables,
                                      tl_variable_map_rules rules)
{
    tl_variable_map *feeds = TL_NEW(ctx, tl_variable_map, (size_t)variables->count);
    char lists[LISTS][400] = {""};
    for (int v = 0; tl_ok(ctx) && v < variables->count; v++) {
        const tl_variable *variable = &variables->items[v];
        tl_variable_map *feed = &feeds[v];
        *feed = (tl_variable_map){.field = tl_field_of(dataset, variable), .terms = 1};
        if (dataset->described)
            continue;
        bool optional = rules.global ? variable->regional : tl_json_has(rules.may_lack, variable->name);
        if (optional && feed->field >= 0 && dataset->fields[feed->field].typical.empty && !rules.global)
            feed->field = -1;
        if (rules.inputs_only && variable->role == TL_DIAGNOSTIC) {
            feed->masked = feed->field < 0 && optional;
            feed->field = -1;
            continue;
        }
        if (feed->field >= 0)
            check_field(ctx, dataset, variable, rules, feed);
        else if (variable->role == TL_FORCING)
            feed->compute = tl_forcing_named(variable->name);
        feed->masked = feed->field < 0 && !feed->compute && optional;
        char *list = feed->compute     ? lists[COMPUTED]
                     : feed->masked    ? lists[MASKED]
                     : feed->field < 0 ? lists[ABSENT]
                     : feed->terms > 1 ? lists[SUMMED]
                                       : NULL;
        if (list)
            snprintf(list + strlen(list), sizeof *lists - strlen(list), "%s%s", *list ? ", " : "",
                     variable->name);
    }
    tl_check(ctx, !*lists[ABSENT],
             "%s lacks variables that the model needs: %s; give their other names under variables.rename, or "
             "list them under variables.drop%s",
             dataset->path, lists[ABSENT], rules.global ? "" : " or domains.NAME.may_lack");
    static const char *const verbs[] = {"computed", "summed", "masked"};
    for (int list = 0; tl_ok(ctx) && list < ABSENT; list++)
        if (*lists[list])
            tl_note(ctx, "%-11s %s, for %s", verbs[list], lists[list], dataset->path);
    return feeds;
}
