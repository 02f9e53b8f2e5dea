#include "stations/observed.h"

#include "stations/read.h"

static bool is_direction(const tl_station_variables *variables, int variable)
{
    return tl_equal(variables->items[variable].name, "10wdir");
}

/* Returns [variable]. Pressure and specific humidity are read only for their own sake. */
static const bool *with_inputs(tl_ctx *ctx, const tl_station_variables *variables, const bool *wanted)
{
    size_t count = (size_t)variables->count;
    bool *is_read = tl_duplicate(ctx, wanted, count, sizeof(bool)), *may_serve = TL_NEW(ctx, bool, count);
    for (size_t v = 0; v < count; v++)
        may_serve[v] = tl_among(variables->items[v].name, "10u 10v 10si 10wdir 100u 100v 2t 2d 2r");

    for (int v = 0; v < variables->count; v++) {
        tl_station_formula found =
            wanted[v] ? tl_station_formula_find(ctx, variables, v, may_serve) : (tl_station_formula){0};
        for (size_t i = 0; found.formula && i < found.formula->n_inputs; i++)
            is_read[found.inputs[i]] = true;
        if (wanted[v] && is_direction(variables, v))
            is_read[tl_station_variables_find(variables, "10si")] = true;
    }
    return is_read;
}

tl_observed tl_observed_read(tl_ctx *ctx, const tl_station_variables *variables, const bool *wanted,
                             tl_words paths, const char *columns)
{
    size_t count = (size_t)variables->count;
    tl_observed observed = {.variables = variables,
                            .reported = TL_NEW(ctx, const tl_variable *, count),
                            .formulas = TL_NEW(ctx, tl_station_formula, count),
                            .speed = tl_station_variables_find(variables, "10si")};

    const bool *is_read = with_inputs(ctx, variables, wanted);
    tl_variable *to_read = TL_NEW(ctx, tl_variable, count);
    int n_read = 0;
    for (size_t v = 0; v < count; v++) {
        if (is_read[v]) {
            observed.reported[v] = &to_read[n_read];
            to_read[n_read++] = variables->items[v];
        }
    }
    observed.reports = tl_reports_read(ctx, paths, tl_heading_rules_new(ctx, to_read, n_read, columns));

    bool *is_reported = TL_NEW(ctx, bool, count);
    for (size_t v = 0; v < count; v++) {
        is_reported[v] = is_read[v] && tl_reports_about(observed.reports, observed.reported[v])->is_reported;
        if (!is_reported[v])
            observed.reported[v] = NULL;
    }
    for (int v = 0; v < variables->count; v++)
        if (is_read[v])
            observed.formulas[v] = tl_station_formula_find(ctx, variables, v, is_reported);
    return observed;
}

static float *as_reported(tl_ctx *ctx, const tl_observed *observed, tl_observed_query query,
                          tl_report_faults *faults)
{
    size_t sites = observed->reports->sites->count;
    float *values = TL_NEW(ctx, float, sites);
    const tl_variable *variable = observed->reported[query.variable];
    for (size_t s = 0; !variable && s < sites; s++)
        values[s] = NAN;
    if (variable)
        tl_reports_get(observed->reports,
                       (tl_report_query){.variable = variable, .time = query.time, .period = query.period},
                       values, faults);
    return values;
}

float *tl_observed_values(tl_ctx *ctx, const tl_observed *observed, tl_observed_query query,
                          tl_report_faults *faults)
{
    /* In m/s. The WMO's standard scores leave out the directions of weaker winds, which are erratic. */
    const float least_speed = 3;
    size_t sites = observed->reports->sites->count;
    float *values = as_reported(ctx, observed, query, faults);

    tl_scope scope = tl_scope_open(ctx);
    tl_report_faults of_others = {0};
    const tl_station_formula *formula = &observed->formulas[query.variable];
    const float **inputs = TL_NEW(ctx, const float *, (size_t)observed->variables->count);
    for (size_t i = 0; formula->formula && i < formula->formula->n_inputs; i++)
        inputs[formula->inputs[i]] =
            as_reported(ctx, observed,
                        (tl_observed_query){.variable = formula->inputs[i], .time = query.time}, &of_others);
    tl_station_formula_fill(formula, inputs, sites, values);

    if (is_direction(observed->variables, query.variable)) {
        query.variable = observed->speed;
        const float *speeds = tl_observed_values(ctx, observed, query, &of_others);
        for (size_t s = 0; s < sites; s++)
            values[s] = speeds[s] < least_speed ? NAN : values[s];
    }
    tl_scope_close(ctx, scope);
    return values;
}
