#include "forecast/arrays.h"

#include "base/quantile.h"

#include <string.h>

typedef struct {
    float *values;       /* [point], physical: the latest that the caller has given */
    int lead;            /* of those */
    tl_forcing *formula; /* NULL unless it follows from place and time */
    bool can_go_on; /* the formula gives what the caller has given; without one, the values are constant */
} forcing_history;

typedef struct {
    tl_session_data data;
    const tl_inference *inference;
    const tl_source *source;
    size_t points;
    const float *inputs;
    bool *masked[TL_PARTS];    /* [variable]: the part has no values of it, and need not have */
    forcing_history *forcings; /* [forcing] */
} arrays;

static int part_of(const arrays *a, size_t point)
{
    return point < a->inference->job->domains->layout.graph->n_regional ? TL_REGION : TL_GLOBE;
}

static int64_t time_at(const arrays *a, int lead)
{
    return a->data.start + lead * a->source->timestep;
}

static int first_lead(const arrays *a)
{
    return 1 - a->source->input_times;
}

static const float *input_field(const arrays *a, int member, int lead, int variable)
{
    size_t state = (size_t)(member * a->source->input_times + lead - first_lead(a));
    return a->inputs + (state * (size_t)a->source->variables->n_inputs + (size_t)variable) * a->points;
}

static bool is_same(float one, float other)
{
    return one == other || (isnan(one) && isnan(other));
}

static bool are_same(const float *one, const float *other, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!is_same(one[i], other[i]))
            return false;
    return true;
}

static const float *computed_field(tl_ctx *ctx, const arrays *a, tl_forcing *formula, int lead)
{
    const tl_cutout *grid = a->source->grid;
    tl_moment moment = tl_moment_at(time_at(a, lead));
    float *field = TL_NEW(ctx, float, a->points);
    for (size_t i = 0; i < a->points; i++)
        field[i] = (float)formula(&moment, TL_RADIANS(grid->latitudes[i]), TL_RADIANS(grid->longitudes[i]));
    return field;
}

/* Refuses values that no state may hold: infinite ones, and NaN that nothing fills in. */
static void check_field(tl_ctx *ctx, const arrays *a, int v, int lead, const float *field)
{
    const tl_variable *variable = &a->source->variables->items[v];
    bool is_filled = !isnan(variable->fill) || a->source->policy.nan_inputs == TL_FILL_NAN;
    for (size_t i = 0; tl_ok(ctx) && i < a->points; i++) {
        if (isinf(field[i] * variable->mul + variable->add))
            tl_fail_usage(ctx, "the input %s is %g at point %zu of %s; give a value that can be weather",
                          variable->name, field[i], i, tl_date_label(time_at(a, lead)).text);
        if (isnan(field[i]) && !is_filled && !a->masked[part_of(a, i)][v])
            tl_fail_usage(
                ctx, "the input %s is NaN at point %zu of %s; give a value, or set data.missing_inputs=mean",
                variable->name, i, tl_date_label(time_at(a, lead)).text);
    }
}

/* Normalises a field into its column of a state, and fills in NaN, unless copy_into_gaps will. */
static void set_column(const arrays *a, int v, const float *field, float *state)
{
    const tl_variable *variable = &a->source->variables->items[v];
    size_t width = (size_t)a->source->variables->count;
    float fill = isnan(variable->fill) ? tl_variable_normalised_mean(variable) : variable->fill;
    if (variable->fill_from)
        fill = NAN;
    for (size_t i = 0; i < a->points; i++)
        state[i * width + (size_t)v] = isnan(field[i]) ? fill : field[i] * variable->mul + variable->add;
}

/* For the first `count` variables, once their columns are set. */
static void copy_into_gaps(const arrays *a, int count, float *state)
{
    for (int v = 0; v < count; v++)
        if (a->source->variables->items[v].fill_from)
            tl_variables_fill_by_copy(a->source->variables, v, state, NULL, a->points);
}

static bool is_left_to_compute(const arrays *a, int v, const float *field)
{
    return v < a->source->variables->n_forcings && a->forcings[v].formula && tl_is_all_nan(field, a->points);
}

static void read_inputs(tl_ctx *ctx, tl_session_data *data, int member, int lead, float *state)
{
    const arrays *a = (arrays *)data;
    int own = a->inference->members_have_own_inputs ? member : 0;
    for (int v = 0; v < a->source->variables->n_inputs; v++) {
        const float *field = input_field(a, own, lead, v);
        if (is_left_to_compute(a, v, field))
            field = computed_field(ctx, a, a->forcings[v].formula, lead);
        set_column(a, v, field, state);
    }
    copy_into_gaps(a, a->source->variables->n_inputs, state);
}

/* The field of a forcing at a later lead: as given for that lead, else computed, else as given before. */
static const float *later_forcing(tl_ctx *ctx, const arrays *a, int v, int lead)
{
    const forcing_history *forcing = &a->forcings[v];
    const char *name = a->source->variables->items[v].name;
    if (forcing->lead == lead)
        return forcing->values;

    if (forcing->formula) {
        tl_check(ctx, forcing->can_go_on,
                 "the forcing %s is not given for %s, and its earlier values are not those that tlkit would "
                 "compute; give it for each step",
                 name, tl_date_label(time_at(a, lead)).text);
        return computed_field(ctx, a, forcing->formula, lead);
    }
    tl_check(
        ctx, forcing->can_go_on || a->inference->hold_forcings,
        "the forcing %s is not given for %s, is not known to be constant, and cannot be computed; give it "
        "for each step, or keep its latest values with hold_forcings",
        name, tl_date_label(time_at(a, lead)).text);
    return forcing->values;
}

static void read_forcings(tl_ctx *ctx, tl_session_data *data, int lead, float *state)
{
    const arrays *a = (arrays *)data;
    for (int v = 0; v < a->source->variables->n_forcings; v++)
        set_column(a, v, later_forcing(ctx, a, v, lead), state);
    copy_into_gaps(a, a->source->variables->n_forcings, state);
}

static bool follows_formula(tl_ctx *ctx, const arrays *a, tl_forcing *formula, int lead, const float *field)
{
    const float tolerance = 0.02F; /* these forcings lie between -1 and 1 */
    const float *computed = computed_field(ctx, a, formula, lead);
    for (size_t i = 0; i < a->points; i++)
        if (fabsf(field[i] - computed[i]) >= tolerance)
            return false;
    return true;
}

static void record_forcing(tl_ctx *ctx, arrays *a, int v, int lead, const float *field)
{
    forcing_history *forcing = &a->forcings[v];
    tl_scope scope = tl_scope_open(ctx);
    if (forcing->formula)
        forcing->can_go_on &= follows_formula(ctx, a, forcing->formula, lead, field);
    else if (lead > first_lead(a))
        forcing->can_go_on &= are_same(forcing->values, field, a->points);
    tl_scope_close(ctx, scope);

    memcpy(forcing->values, field, a->points * sizeof *field);
    forcing->lead = lead;
}

static void begin_forcings(tl_ctx *ctx, arrays *a)
{
    const tl_variables *variables = a->source->variables;
    a->forcings = TL_NEW(ctx, forcing_history, (size_t)variables->n_forcings);
    for (int v = 0; v < variables->n_forcings; v++) {
        tl_forcing *formula = tl_forcing_named(variables->items[v].name);
        /* One input time cannot show that a forcing is constant. */
        a->forcings[v] = (forcing_history){.values = TL_NEW(ctx, float, a->points),
                                           .formula = formula,
                                           .can_go_on = formula || a->source->input_times > 1};
        for (int lead = first_lead(a); lead <= 0; lead++)
            record_forcing(ctx, a, v, lead, input_field(a, 0, lead, v));
    }
}

/* As with datasets, the globe may lack the model's regional variables, and the region those under may_lack.
 * No array shows whether a diagnostic variable is lacking, so one that may be is taken to be. */
static void find_masked(tl_ctx *ctx, arrays *a)
{
    const tl_domain *domain = a->inference->job->domains;
    const tl_variables *variables = a->source->variables;
    size_t regional = domain->layout.graph->n_regional;
    for (int p = 0; p < TL_PARTS; p++)
        a->masked[p] = TL_NEW(ctx, bool, (size_t)variables->count);

    for (int v = 0; v < variables->count; v++) {
        a->masked[TL_REGION][v] = tl_json_has(domain->recipe->may_lack, variables->items[v].name);
        a->masked[TL_GLOBE][v] = variables->items[v].regional;
        if (v < variables->n_inputs) {
            const float *field = input_field(a, 0, 0, v);
            a->masked[TL_REGION][v] &= tl_is_all_nan(field, regional);
            a->masked[TL_GLOBE][v] &= tl_is_all_nan(field + regional, a->points - regional);
        }
    }
}

/* The same holes as tl_outputs_find_holes gives for datasets. */
static bool *find_holes(tl_ctx *ctx, const arrays *a)
{
    const tl_variables *variables = a->source->variables;
    size_t outputs = (size_t)variables->n_outputs;
    bool *holes = TL_NEW(ctx, bool, a->points * outputs);
    for (int v = variables->n_forcings; v < variables->count; v++) {
        bool is_imputed = tl_variable_keeps_holes(&variables->items[v]);
        const float *earliest = is_imputed ? input_field(a, 0, first_lead(a), v) : NULL;
        for (size_t i = 0; i < a->points; i++)
            holes[i * outputs + (size_t)(v - variables->n_forcings)] =
                a->masked[part_of(a, i)][v] || (is_imputed && isnan(earliest[i]));
    }
    return holes;
}

/* The members share their holes and their later forcings, so in those their inputs must agree. */
static void check_against_first_member(tl_ctx *ctx, const arrays *a, int member, int lead, int v)
{
    const float *first = input_field(a, 0, lead, v), *own = input_field(a, member, lead, v);
    bool is_forcing = v < a->source->variables->n_forcings;
    for (size_t i = 0; tl_ok(ctx) && i < a->points; i++) {
        bool agrees = is_forcing ? is_same(first[i], own[i]) : !isnan(first[i]) == !isnan(own[i]);
        if (!agrees)
            tl_fail_usage(
                ctx,
                "members 0 and %d differ in %s at point %zu; give all members the same forcings, and "
                "NaN at the same points",
                member, a->source->variables->items[v].name, i);
    }
}

static void check_member(tl_ctx *ctx, const arrays *a, int member)
{
    for (int lead = first_lead(a); lead <= 0; lead++) {
        for (int v = 0; v < a->source->variables->n_inputs; v++) {
            const float *field = input_field(a, member, lead, v);
            if (!is_left_to_compute(a, v, field))
                check_field(ctx, a, v, lead, field);
            if (member > 0)
                check_against_first_member(ctx, a, member, lead, v);
        }
    }
}

tl_session_data *tl_arrays_data(tl_ctx *ctx, const tl_inference *inference, int64_t start,
                                const float *inputs)
{
    if (!tl_ok(ctx))
        return NULL;
    const tl_source *source = &inference->job->domains->source;
    arrays *a = TL_NEW(ctx, arrays, 1);
    *a = (arrays){.data = {.start = start, .read_inputs = read_inputs, .read_forcings = read_forcings},
                  .inference = inference,
                  .source = source,
                  .points = source->grid->count,
                  .inputs = inputs};
    find_masked(ctx, a);
    begin_forcings(ctx, a);
    a->data.holes = find_holes(ctx, a);

    int members = inference->members_have_own_inputs ? inference->job->forecast_members : 1;
    for (int member = 0; member < members; member++)
        check_member(ctx, a, member);
    return tl_ok(ctx) ? &a->data : NULL;
}

void tl_arrays_set_forcings(tl_ctx *ctx, tl_session_data *data, int lead, const float *forcings)
{
    arrays *a = (arrays *)data;
    int count = a->source->variables->n_forcings;
    for (int v = 0; v < count; v++) {
        const float *field = forcings + (size_t)v * a->points;
        if (!tl_is_all_nan(field, a->points))
            check_field(ctx, a, v, lead, field);
    }

    for (int v = 0; tl_ok(ctx) && v < count; v++) {
        const float *field = forcings + (size_t)v * a->points;
        if (!tl_is_all_nan(field, a->points))
            record_forcing(ctx, a, v, lead, field);
    }
}
