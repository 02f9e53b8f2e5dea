#include "stations/variables.h"

#include "producers/spellings.h"

#include <strings.h>

int tl_station_variables_find(const tl_station_variables *variables, const char *name)
{
    for (int v = 0; v < variables->count; v++)
        if (strcasecmp(variables->names[v], name) == 0)
            return v;
    for (int v = 0; v < variables->count; v++)
        if (strcasecmp(variables->items[v].name, name) == 0)
            return v;
    return -1;
}

/* The parameter that a model's variable is, by its name or its former one; or NULL. */
static const tl_station_parameter *parameter_of(tl_ctx *ctx, const tl_variable *variable)
{
    tl_level level = {.kind = TL_SINGLE_LEVEL};
    const char *known = tl_spellings_parameter(ctx, tl_producer_tables_load(ctx), variable->name, "", &level),
               *detail;
    const tl_station_parameter *parameter =
        tl_station_parameter_named(known ? tl_short_name(ctx, known, level, &detail) : variable->name);
    return parameter || !variable->former_name ? parameter
                                               : tl_station_parameter_named(variable->former_name);
}

static void adopt_parameter(tl_ctx *ctx, const tl_station_variables *variables, tl_variable *variable)
{
    const tl_station_parameter *parameter = parameter_of(ctx, variable);
    if (!parameter)
        return;
    if (tl_station_variables_find(variables, parameter->name) < 0)
        variable->name = parameter->name;
    if (parameter->has_period)
        variable->meaning.process = parameter->process;

    tl_conversion unused;
    if (!*variable->meaning.units)
        variable->meaning.units = parameter->units;
    else if (!tl_units_convert(ctx, variable->meaning.units, parameter->units, parameter->name, &unused))
        variable->name = tl_format(ctx, "%s in %s", variable->name, variable->meaning.units);
}

tl_station_variables tl_station_variables_new(tl_ctx *ctx, const tl_variable *outputs, int count)
{
    static const char *const related[][2] = {{"10u", "m s-1"},     {"10v", "m s-1"},   {"10si", "m s-1"},
                                             {"10wdir", "degree"}, {"100si", "m s-1"}, {"2t", "K"},
                                             {"2d", "K"},          {"2r", "%"},        {"2sh", "kg kg-1"}};
    size_t most = (size_t)count + TL_COUNT(related);
    tl_station_variables all = {.items = TL_NEW(ctx, tl_variable, most),
                                .names = TL_NEW(ctx, const char *, most),
                                .count = count};
    for (int v = 0; v < count; v++) {
        all.items[v] = outputs[v];
        all.names[v] = outputs[v].name;
    }
    for (int v = 0; v < count; v++)
        adopt_parameter(ctx, &all, &all.items[v]);

    for (size_t r = 0; r < TL_COUNT(related); r++) {
        if (tl_station_variables_find(&all, related[r][0]) >= 0)
            continue;
        all.names[all.count] = related[r][0];
        all.items[all.count++] = (tl_variable){.name = related[r][0],
                                               .role = TL_DIAGNOSTIC,
                                               .mean = NAN,
                                               .stdev = NAN,
                                               .meaning.units = related[r][1]};
    }
    return all;
}

/* A variable without units is taken to be in those of the formula. */
static bool convert(tl_ctx *ctx, const char *from, const char *to, tl_conversion *conversion)
{
    *conversion = TL_SAME_UNITS;
    return !*from || !*to || tl_units_convert(ctx, from, to, "", conversion);
}

tl_station_formula tl_station_formula_find(tl_ctx *ctx, const tl_station_variables *variables, int variable,
                                           const bool *available)
{
    const tl_variable *target = &variables->items[variable];
    tl_formulas formulas = tl_formulas_for(ctx, target->name);
    for (const tl_variable_formula *f = formulas.items; f < formulas.items + formulas.count; f++) {
        tl_station_formula found = {.formula = f};
        bool suits = true;
        for (size_t i = 0; suits && i < f->n_inputs; i++) {
            int input = found.inputs[i] = tl_station_variables_find(variables, f->inputs[i].name);
            suits =
                input >= 0 && available[input] &&
                convert(ctx, variables->items[input].meaning.units, f->inputs[i].units, &found.to_formula[i]);
        }
        if (suits && convert(ctx, f->units, target->meaning.units, &found.from_formula))
            return found;
    }
    return (tl_station_formula){0};
}

void tl_station_formula_fill(const tl_station_formula *formula, const float *const *fields, size_t sites,
                             float *values)
{
    const tl_variable_formula *f = formula->formula;
    for (size_t s = 0; f && s < sites; s++) {
        if (!isnan(values[s]))
            continue;
        float inputs[TL_MAX_FORMULA_INPUTS];
        for (size_t i = 0; i < f->n_inputs; i++)
            inputs[i] = (float)(fields[formula->inputs[i]][s] * formula->to_formula[i].scale +
                                formula->to_formula[i].offset);
        values[s] = (float)(f->compute(inputs, f->saturation) * formula->from_formula.scale +
                            formula->from_formula.offset);
    }
}
