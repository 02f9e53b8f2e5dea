#include "verify/forecast/quantities.h"

#include "dataset/name_list.h"
#include "forecast/outputs.h"
#include "verify/forecast/truth.h"
#include "verify/stations/choices.h"

/* Each variable is as the first model that has it describes it. */
static tl_variables variables_of_files(tl_ctx *ctx, const tl_verified_model *models, int count)
{
    size_t most = 0;
    for (int m = 0; m < count; m++)
        most += (size_t)models[m].variables->count;

    tl_variables all = {.items = TL_NEW(ctx, tl_variable, most)};
    for (int m = 0; m < count; m++) {
        for (int v = 0; v < models[m].variables->count; v++) {
            const tl_variable *variable = &models[m].variables->items[v];
            if (tl_variables_find(&all, variable->name) >= 0 || tl_forcing_named(variable->name))
                continue;
            if (!*variable->meaning.units)
                tl_stored_measure(ctx, models[m].stored, v);
            all.items[all.count++] = *variable;
        }
    }
    all.n_outputs = all.count;
    return all;
}

tl_variables *tl_verified_variables(tl_ctx *ctx, const tl_verified_model *reference, const tl_cutout *truth,
                                    const tl_verified_model *models, int count)
{
    tl_variables *variables = TL_NEW(ctx, tl_variables, 1);
    if (!reference) {
        *variables = truth ? tl_truth_variables(ctx, truth) : variables_of_files(ctx, models, count);
        return variables;
    }

    *variables = reference->job->base->config->variables;
    variables->items = tl_duplicate(ctx, variables->items, (size_t)variables->count, sizeof(tl_variable));
    for (tl_variable *v = variables->items; v < variables->items + variables->count; v++) {
        int output = tl_same_output(reference->variables, v);
        if (output >= 0)
            v->meaning.period = tl_output(reference->variables, output)->meaning.period;
    }
    return variables;
}

/* Whether the model has the quantity, and if that covers a period, says which. */
static bool gives(tl_ctx *ctx, const tl_schedule *schedule, const tl_verified_model *model,
                  const tl_quantity *quantity)
{
    tl_model_outputs found = tl_verified_model_find(ctx, model, quantity);
    const tl_variable *wanted = quantity->parts[0];
    if (found.count == 0 || !tl_meaning_has_period(wanted->name, wanted->meaning))
        return found.count > 0;
    if (tl_output(model->variables, found.outputs[0])->meaning.period > 0)
        return true;

    const char *problem =
        tl_format(ctx, "%s has %s as an instant, and not over a period", model->name, quantity->name);
    if (tl_stored_period_is_unknown(model->stored, found.outputs[0]))
        problem = tl_format(ctx,
                            "the files of %s do not say over which period %s is summed; give "
                            "--accumulated-over %s=6h, or =start, for instance",
                            model->name, quantity->name, model->name);
    if (schedule->request->variables)
        tl_fail(ctx, "%s", problem);
    else
        tl_note(ctx, "warning     %s", problem);
    return false;
}

/* Without --variables, a quantity that no files have is left out, since there is nothing to compare. */
static void keep_those_of_files(tl_ctx *ctx, tl_schedule *schedule)
{
    tl_quantities *quantities = &schedule->quantities;
    char lacking[TL_MOST_CHECKPOINTS][400] = {""};
    bool has_any[TL_MOST_CHECKPOINTS] = {0};
    int kept = 0;
    for (int q = 0; q < quantities->count; q++) {
        bool has[TL_MOST_CHECKPOINTS] = {0}, is_kept = schedule->request->variables != NULL;
        for (int m = 0; m < schedule->n_models; m++) {
            has[m] = schedule->models[m].stored &&
                     gives(ctx, schedule, &schedule->models[m], &quantities->items[q]);
            has_any[m] |= has[m];
            is_kept |= has[m];
        }
        for (int m = 0; is_kept && m < schedule->n_models; m++)
            if (!has[m])
                tl_name_list_add(lacking[m], sizeof lacking[m], quantities->items[q].name);
        if (is_kept)
            quantities->items[kept++] = quantities->items[q];
    }
    quantities->count = kept;

    for (int m = 0; m < schedule->n_models; m++) {
        const tl_verified_model *model = &schedule->models[m];
        if (!model->stored)
            continue;
        char own[400] = "";
        for (int v = 0; v < model->variables->count; v++)
            tl_name_list_add(own, sizeof own, model->variables->items[v].name);
        if (tl_require(
                ctx, has_any[m],
                "--forecasts %s has none of the variables that are scored, but %s; give files that have "
                "some, or other --variables",
                model->name, own) &&
            *lacking[m])
            tl_note(ctx, "warning     %s has no scores of %s, which its files lack", model->name, lacking[m]);
    }
}

void tl_verified_quantities_choose(tl_ctx *ctx, tl_schedule *schedule, const tl_variables *variables,
                                   const tl_verified_model *reference)
{
    const tl_verify_request *request = schedule->request;
    if (!tl_require(ctx, variables->n_outputs > 0, "the analyses have no variable that changes with time"))
        return;
    schedule->quantities = tl_station_choices_of_grid(ctx, request, variables);

    /* Most of Anemoi's checkpoints state no units, but their data or their statistics tell them. */
    for (int q = 0; reference && q < schedule->quantities.count; q++) {
        tl_quantity *quantity = &schedule->quantities.items[q];
        int output = tl_same_output(reference->variables, quantity->parts[0]);
        if (output >= 0)
            quantity->units = tl_output(reference->variables, output)->meaning.units;
    }
    if (request->n_forecasts > 0)
        keep_those_of_files(ctx, schedule);
}

static void set_period(tl_variable *variable, int64_t period)
{
    int64_t own = variable->meaning.period;
    if (own > 0 && variable->meaning.process == TL_SUM) {
        variable->mean *= (double)period / (double)own;
        variable->stdev *= (double)period / (double)own;
    }
    variable->meaning.period = period;
}

void tl_verified_quantities_settle_periods(tl_ctx *ctx, tl_schedule *schedule, tl_variables *variables)
{
    bool *is_irreconcilable = TL_NEW(ctx, bool, (size_t)variables->count);
    for (int v = variables->n_forcings; v < variables->count; v++) {
        tl_variable *variable = &variables->items[v];
        if (!tl_meaning_has_period(variable->name, variable->meaning))
            continue;
        int64_t period =
            tl_schedule_period(ctx, schedule, &(tl_quantity){.name = variable->name, .parts = {variable}});
        is_irreconcilable[v] = period == 0;
        if (period > 0)
            set_period(variable, period);
    }

    tl_quantities *quantities = &schedule->quantities;
    int kept = 0;
    for (const tl_quantity *q = quantities->items; q < quantities->items + quantities->count; q++) {
        if (!is_irreconcilable[q->parts[0] - variables->items])
            quantities->items[kept++] = *q;
        else if (schedule->request->variables || quantities->count == 1)
            tl_fail(
                ctx,
                "the models have %s over periods that add up to no shared one; leave it out of --variables",
                q->name);
        else
            tl_note(ctx, "warning     %s is left out, since the models' periods add up to no shared one",
                    q->name);
    }
    quantities->count = kept;
    tl_check(ctx, kept > 0, "the models have no variable over the same period; verify them apart");
}
