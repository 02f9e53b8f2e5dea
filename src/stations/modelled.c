#include "stations/modelled.h"

tl_modelled tl_modelled_new(tl_ctx *ctx, const tl_station_variables *variables, const bool *has,
                            tl_sampler sampler)
{
    tl_modelled model = {.variables = variables,
                         .sampler = sampler,
                         .has = has,
                         .formulas = TL_NEW(ctx, tl_station_formula, (size_t)variables->count),
                         .temperature = tl_station_variables_find(variables, "2t")};
    for (int v = 0; v < variables->count; v++)
        if (!has[v])
            model.formulas[v] = tl_station_formula_find(ctx, variables, v, has);

    if (!has[model.temperature] ||
        !tl_units_convert(ctx, variables->items[model.temperature].meaning.units, "K", "", &model.to_kelvin))
        model.temperature = -1;
    return model;
}

static bool takes_temperature(const tl_modelled *model, int variable)
{
    const tl_station_parameter *parameter =
        tl_station_parameter_named(model->variables->items[variable].name);
    return model->temperature >= 0 && parameter && parameter->correction == TL_BY_WEIGHT_OF_AIR;
}

void tl_modelled_mark_outputs(const tl_modelled *model, int variable, bool *needed)
{
    const tl_station_formula *formula = &model->formulas[variable];
    for (size_t i = 0; formula->formula && i < formula->formula->n_inputs; i++)
        needed[formula->inputs[i]] = true;
    needed[variable] |= model->has[variable];
    if (model->has[variable] && takes_temperature(model, variable))
        needed[model->temperature] = true;
}

void tl_modelled_values(tl_ctx *ctx, const tl_modelled *model, int variable, const float *const *outputs,
                        float *values)
{
    size_t sites = model->sampler.sites->count;
    for (size_t s = 0; s < sites; s++)
        values[s] = model->has[variable] ? outputs[variable][s] : NAN;
    if (!model->has[variable]) {
        tl_station_formula_fill(&model->formulas[variable], outputs, sites, values);
        return;
    }

    tl_scope scope = tl_scope_open(ctx);
    float *kelvins = takes_temperature(model, variable) ? TL_NEW(ctx, float, sites) : NULL;
    for (size_t s = 0; kelvins && s < sites; s++)
        kelvins[s] =
            (float)(outputs[model->temperature][s] * model->to_kelvin.scale + model->to_kelvin.offset);
    tl_sampler_correct(&model->sampler, tl_station_parameter_named(model->variables->items[variable].name),
                       kelvins, values);
    tl_scope_close(ctx, scope);
}
