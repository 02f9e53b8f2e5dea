#include "dataset/variable_map.h"

#include "base/date.h"
#include "base/text.h"
#include "catalog/fractions.h"
#include "dataset/name_list.h"
#include "dataset/plausible.h"
#include "dataset/wind_axes.h"

/* The field "orog" for the variable "z", or "gh_500" for "z_500". It counts only if it has units to convert.
 */
static int height_field_of(const tl_dataset *dataset, const char *name)
{
    char height[64] = "orog";
    const char *level = tl_after(name, "z_");
    if (level)
        snprintf(height, sizeof height, "gh_%s", level);
    else if (!tl_equal(name, "z"))
        return -1;

    int field = tl_dataset_field(dataset, height);
    return field >= 0 && *dataset->fields[field].meaning.units ? field : -1;
}

int tl_variable_map_find_field(const tl_dataset *dataset, const tl_variable *variable)
{
    int field = tl_dataset_field(dataset, variable->name);
    if (field < 0 && variable->former_name)
        field = tl_dataset_field(dataset, variable->former_name);
    return field >= 0 ? field : height_field_of(dataset, variable->name);
}

const char *tl_variable_map_units_key(tl_ctx *ctx, tl_variable_map_rules rules, const tl_field *field)
{
    if (rules.global)
        return tl_format(ctx, "data.units.%s", field->name);
    return tl_format(ctx, "domains.%s.units.%s", rules.domain ? rules.domain : "NAME", field->name);
}

/* A variable of the model, and the field that has been found for it. */
typedef struct {
    const tl_dataset *dataset;
    const tl_field *field;
    const tl_variable *variable;
    tl_variable_map_rules rules;
} candidate;

/* Periods */

static bool is_finer_than(const tl_dataset *dataset, int64_t period)
{
    return dataset->frequency > 0 && dataset->frequency < period;
}

/* The period that the field's values cover, where the model wants that of `wanted`. 0 if it is unknown. */
static int64_t field_period(const candidate *c, int64_t wanted)
{
    if (c->field->meaning.period > 0)
        return c->field->meaning.period;
    if (c->field->period_unknown || is_finer_than(c->dataset, wanted))
        return c->rules.unstated_period;
    return wanted;
}

static void refuse_unknown_period(tl_ctx *ctx, const candidate *c, int64_t wanted)
{
    tl_label frequency = tl_duration_label((double)c->dataset->frequency);
    tl_label model = tl_duration_label((double)wanted);
    const char *example = is_finer_than(c->dataset, wanted) ? frequency.text : "1h";
    const char *advice = "";
    if (c->field->period_unknown)
        advice = " (ERA5 has 1h, however far apart its dates are); sums since a forecast's start or since "
                 "midnight need tl-dataset create --accumulated-over";

    tl_fail(ctx,
            "%s has dates every %s and does not say over which period %s is accumulated, where the model has "
            "%s; set data.accumulated_over, to %s or %s for instance%s",
            c->dataset->path, frequency.text, c->field->name, model.text, example, model.text, advice);
}

/* Whether several of the field's periods make up the one that is wanted. */
static bool adds_up(const candidate *c, int64_t period, int64_t wanted)
{
    return is_finer_than(c->dataset, wanted) && wanted % period == 0 && period % c->dataset->frequency == 0 &&
           wanted / period <= TL_MAX_TERMS && c->field->meaning.process != TL_OTHER_PROCESS;
}

static void match_period(tl_ctx *ctx, const candidate *c, tl_variable_map *map)
{
    int64_t wanted = c->variable->meaning.period > 0 ? c->variable->meaning.period : c->rules.timestep;
    map->period = field_period(c, wanted);
    if (map->period <= 0) {
        refuse_unknown_period(ctx, c, wanted);
        return;
    }

    tl_label own = tl_duration_label((double)map->period), model = tl_duration_label((double)wanted);
    if (tl_require(ctx, map->period == wanted || adds_up(c, map->period, wanted),
                   "%s has %s over periods of %s, but the model has it over %s, and the dataset's dates do "
                   "not add up to that; accumulate it over %s, and say so in variables_metadata",
                   c->dataset->path, c->field->name, own.text, model.text, model.text))
        map->terms = (int)(wanted / map->period);
}

/* Units */

/* The model's units as far as they are known, or "". Anemoi's checkpoints seldom give any. A region then
 * follows its globe, and the model's statistics tell the units of most variables. */
static const char *known_model_units(tl_ctx *ctx, const candidate *c)
{
    if (*c->variable->meaning.units)
        return c->variable->meaning.units;

    const tl_dataset *globe = c->rules.globe;
    int in_globe = globe ? tl_variable_map_find_field(globe, c->variable) : -1;
    if (in_globe >= 0 && globe->fields[in_globe].in_use && *globe->fields[in_globe].meaning.units)
        return globe->fields[in_globe].meaning.units;
    return tl_plausible_for(ctx, c->variable).units;
}

/* How far the converted field's size is from the model's, as the logarithm of a ratio. */
static double misfit(const candidate *c, tl_conversion to)
{
    tl_statistics data = c->field->statistics;
    double size = hypot(data.mean * to.scale + to.offset, data.stdev * to.scale);
    return fabs(log(size / hypot(c->variable->mean, c->variable->stdev)));
}

/* The model is taken to have either the units `wanted` or those of the data. Unless that is certain,
 * whichever fit its statistics better win. `wanted` is either `known` to be the model's, or only usual for
 * the variable. */
static bool should_convert(tl_ctx *ctx, const candidate *c, const char *wanted, bool known, tl_conversion to)
{
    const tl_variable *variable = c->variable;
    bool height_for_geopotential = tl_equal(tl_parameter_of(ctx, variable->name, NULL), "z") &&
                                   !tl_equal(tl_parameter_of(ctx, c->field->name, NULL), "z");
    bool certain = *variable->meaning.units || height_for_geopotential || (known && c->field->units_override);

    /* A model may have been trained on fractions that were labelled as percentages. */
    bool may_be_mislabelled = tl_fractions_is_percent(wanted) &&
                              tl_equal(c->field->meaning.units, TL_FRACTION_UNITS) && variable->mean < 1;
    if (certain && !may_be_mislabelled)
        return true;

    /* A dry or a flat region fits the statistics badly in any units, so there it takes far more to overrule
     * units that are known. */
    double head_start = known && !c->rules.global ? log(200) : 0;
    return misfit(c, to) < head_start + misfit(c, TL_SAME_UNITS);
}

/* Units that cannot be converted are an error only if the model or a setting has given them. */
static tl_conversion conversion_to(tl_ctx *ctx, const candidate *c, const char *wanted)
{
    const tl_variable *variable = c->variable;
    const char *found = c->field->meaning.units;
    tl_conversion to = TL_SAME_UNITS;
    bool convertible =
        tl_units_convert(ctx, found, wanted, variable->name, &to) ||
        (variable->former_name && tl_units_convert(ctx, found, wanted, variable->former_name, &to));

    /* A run of an earlier release has taken the units from the label that a table now corrects. */
    convertible |=
        c->field->former_units && !c->field->units_override && tl_equal(c->field->former_units, wanted);

    if (!convertible && (*variable->meaning.units || c->field->units_override))
        tl_fail(ctx,
                "%s has %s in %s, but the model has it in %s; convert the data or, if those are not its "
                "units, set %s",
                c->dataset->path, c->field->name, found, wanted,
                tl_variable_map_units_key(ctx, c->rules, c->field));
    return to;
}

static void match_units(tl_ctx *ctx, const candidate *c, const tl_variable_map *map)
{
    const char *found = c->field->meaning.units, *wanted = known_model_units(ctx, c);
    bool known = *wanted;
    if (!known)
        wanted = tl_usual_units(tl_parameter_of(ctx, c->variable->name, NULL));

    tl_conversion to = TL_SAME_UNITS;
    if (*found && *wanted && (!c->field->rescaled || c->field->units_override))
        to = conversion_to(ctx, c, wanted);
    if (!should_convert(ctx, c, wanted, known, to))
        to = TL_SAME_UNITS;

    if (tl_converts(to))
        tl_note(ctx, "converted   %s from %s to %s, for %s", c->field->name, found, wanted, c->dataset->path);
    tl_dataset_convert(ctx, c->dataset, map->field, wanted, to);
}

/* Meanings */

/* "pressure" or "model", or NULL for any other type of level. */
static const char *level_word(tl_meaning meaning)
{
    if (meaning.level_type && tl_equal(meaning.level_type, "pl"))
        return "pressure";
    if (meaning.level_type && tl_equal(meaning.level_type, "ml"))
        return "model";
    return NULL;
}

static bool has_known_process(tl_meaning meaning)
{
    return meaning.period > 0 && meaning.process != TL_OTHER_PROCESS;
}

/* One name may stand for two things: a model level and a pressure level, or a mean and a sum. */
static void check_meaning(tl_ctx *ctx, const candidate *c)
{
    tl_meaning found = c->field->meaning, wanted = c->variable->meaning;
    const char *found_level = level_word(found), *wanted_level = level_word(wanted);
    if (found_level && wanted_level && !tl_equal(found_level, wanted_level))
        tl_fail(ctx,
                "%s has %s on a %s level, but the model has it on a %s level; give that level, or list it "
                "under variables.drop",
                c->dataset->path, c->field->name, found_level, wanted_level);

    bool other_process =
        has_known_process(found) && has_known_process(wanted) && found.process != wanted.process;
    if (other_process && !c->field->units_override)
        tl_fail(ctx,
                "%s has the %s of %s, but the model has its %s; give that, or list it under variables.drop",
                c->dataset->path, tl_process_names[found.process], c->field->name,
                tl_process_names[wanted.process]);
}

/* All variables */

static void match_field(tl_ctx *ctx, const candidate *c, tl_variable_map *map)
{
    const tl_variable *variable = c->variable;
    tl_wind_axes_check(ctx, c->dataset, c->field, variable);
    check_meaning(ctx, c);
    match_units(ctx, c, map);
    if (tl_meaning_has_period(variable->name, variable->meaning) ||
        (variable->former_name && tl_meaning_has_period(variable->former_name, variable->meaning)))
        match_period(ctx, c, map);
}

static bool is_skipped(const tl_variable *variable, tl_variable_map_rules rules)
{
    return rules.inputs_only && variable->role == TL_DIAGNOSTIC;
}

tl_variable_map tl_variable_map_new(tl_ctx *ctx, const tl_dataset *dataset, const tl_variable *variable,
                                    tl_variable_map_rules rules)
{
    tl_variable_map map = {.field = tl_variable_map_find_field(dataset, variable), .terms = 1};
    if (dataset->described)
        return map;

    /* A region's field that is all NaN counts as absent, if it may be. */
    bool optional = rules.global ? variable->regional : tl_json_has(rules.may_lack, variable->name);
    if (optional && !rules.global && map.field >= 0 && dataset->fields[map.field].typical.empty)
        map.field = -1;

    if (is_skipped(variable, rules))
        return (tl_variable_map){.field = -1, .terms = 1, .masked = optional && map.field < 0};

    if (map.field >= 0) {
        candidate c = {
            .dataset = dataset, .field = &dataset->fields[map.field], .variable = variable, .rules = rules};
        match_field(ctx, &c, &map);
        return map;
    }

    if (variable->role == TL_FORCING)
        map.compute = tl_forcing_named(variable->name);
    map.masked = optional && !map.compute;
    return map;
}

typedef enum { COMPUTED, SUMMED, MASKED, ABSENT, AS_STORED, ORIGINS } origin;

static origin origin_of(tl_variable_map map)
{
    if (map.compute)
        return COMPUTED;
    if (map.masked)
        return MASKED;
    if (map.field < 0)
        return ABSENT;
    return map.terms > 1 ? SUMMED : AS_STORED;
}

/* Refuses variables that are absent, and notes those that are not read as they are stored. */
static void report_origins(tl_ctx *ctx, const tl_dataset *dataset, const tl_variables *variables,
                           const tl_variable_map *maps, tl_variable_map_rules rules)
{
    char names[ORIGINS][400] = {""};
    for (int v = 0; v < variables->count; v++)
        if (!is_skipped(&variables->items[v], rules))
            tl_name_list_add(names[origin_of(maps[v])], sizeof *names, variables->items[v].name);

    if (!tl_require(ctx, !*names[ABSENT],
                    "%s lacks variables that the model needs: %s; give what tl-inspect BASE DATASET shows "
                    "them to follow from, give their other names under "
                    "variables.rename, or list them under variables.drop%s",
                    dataset->path, names[ABSENT], rules.global ? "" : " or domains.NAME.may_lack"))
        return;

    static const char *const verbs[] = {[COMPUTED] = "computed", [SUMMED] = "summed", [MASKED] = "masked"};
    for (size_t i = 0; i < TL_COUNT(verbs); i++)
        if (*names[i])
            tl_note(ctx, "%-11s %s, for %s", verbs[i], names[i], dataset->path);
}

tl_variable_map *tl_variable_maps_new(tl_ctx *ctx, const tl_dataset *dataset, const tl_variables *variables,
                                      tl_variable_map_rules rules)
{
    tl_variable_map *maps = TL_NEW(ctx, tl_variable_map, (size_t)variables->count);
    for (int v = 0; tl_ok(ctx) && v < variables->count; v++)
        maps[v] = tl_variable_map_new(ctx, dataset, &variables->items[v], rules);
    if (tl_ok(ctx) && !dataset->described)
        report_origins(ctx, dataset, variables, maps, rules);
    return maps;
}
