#include "api/info.h"

#include "forecast/metadata.h"
#include "job/points.h"

const tlkit_dataset_info *tl_info_of_dataset(tl_ctx *ctx, const tl_dataset *dataset)
{
    tlkit_points *points = TL_NEW(ctx, tlkit_points, 1);
    *points = (tlkit_points){.count = dataset->n_points,
                             .latitudes = dataset->latitudes,
                             .longitudes = dataset->longitudes,
                             .rows = dataset->rows,
                             .columns = dataset->columns};

    const tlkit_variable **variables = TL_NEW(ctx, const tlkit_variable *, dataset->n_fields);
    for (size_t f = 0; f < dataset->n_fields; f++) {
        const tl_field *field = &dataset->fields[f];
        tlkit_variable *variable = TL_NEW(ctx, tlkit_variable, 1);
        *variable = (tlkit_variable){.name = field->name,
                                     .units = field->meaning.units,
                                     .period = TL_MAX(field->meaning.period, 0),
                                     .mean = field->statistics.mean,
                                     .stdev = field->statistics.stdev};
        variables[f] = variable;
    }

    tlkit_dataset_info *info = TL_NEW(ctx, tlkit_dataset_info, 1);
    *info = (tlkit_dataset_info){.points = points,
                                 .n_variables = dataset->n_fields,
                                 .variables = variables,
                                 .n_dates = dataset->n_dates,
                                 .dates = dataset->dates,
                                 .missing = dataset->missing,
                                 .n_members = dataset->n_members};
    return info;
}

static const tlkit_variable *const *model_variables(tl_ctx *ctx, const tl_variables *all)
{
    static const tlkit_role roles[TL_ROLES] = {
        [TL_FORCING] = TLKIT_FORCING, [TL_PROGNOSTIC] = TLKIT_PROGNOSTIC, [TL_DIAGNOSTIC] = TLKIT_DIAGNOSTIC};
    const tlkit_variable **variables = TL_NEW(ctx, const tlkit_variable *, (size_t)all->count);
    for (int v = 0; v < all->count; v++) {
        const tl_variable *own = &all->items[v];
        tlkit_variable *variable = TL_NEW(ctx, tlkit_variable, 1);
        *variable = (tlkit_variable){.name = own->name,
                                     .units = own->meaning.units,
                                     .role = roles[own->role],
                                     .period = TL_MAX(own->meaning.period, 0),
                                     .mean = own->mean,
                                     .stdev = own->stdev};
        variables[v] = variable;
    }
    return variables;
}

static const tlkit_domain *domain_info(tl_ctx *ctx, const char *name, const tl_cutout *grid,
                                       size_t n_regional)
{
    tlkit_points *points = TL_NEW(ctx, tlkit_points, 1);
    *points = (tlkit_points){.count = grid->count,
                             .latitudes = grid->latitudes,
                             .longitudes = grid->longitudes,
                             .n_regional = n_regional,
                             .output_mask = grid->output_mask};

    tlkit_domain *domain = TL_NEW(ctx, tlkit_domain, 1);
    *domain = (tlkit_domain){.name = name ? name : "", .points = points};
    return domain;
}

static const tlkit_model_info *model_info(tl_ctx *ctx, const tl_checkpoint *checkpoint,
                                          const tl_variables *variables, const tlkit_domain *const *domains,
                                          size_t n_domains)
{
    const tl_model_config *config = checkpoint->config;
    tlkit_model_info *info = TL_NEW(ctx, tlkit_model_info, 1);
    *info = (tlkit_model_info){.n_variables = (size_t)variables->count,
                               .variables = model_variables(ctx, variables),
                               .n_forcings = (size_t)variables->n_forcings,
                               .n_inputs = (size_t)variables->n_inputs,
                               .n_outputs = (size_t)variables->n_outputs,
                               .timestep = config->timestep,
                               .input_times = (size_t)config->input_times,
                               .is_ensemble = config->noise.channels > 0,
                               .n_domains = n_domains,
                               .domains = domains,
                               .run_id = tl_json_string(checkpoint->description, "run_id", ""),
                               .training_step = tl_json_int(checkpoint->description, "step", 0)};
    return info;
}

/* A graph has its domain's name only if there are several. That of an only one is in the recipe, if tlkit has
 * trained it. */
static const char *domain_name(tl_ctx *ctx, const tl_checkpoint *checkpoint, const tl_graph *graph)
{
    if (graph->domain || !checkpoint->file)
        return graph->domain;
    const json_t *names = tl_domain_names(ctx, tl_json_at(checkpoint->description, "recipe"));
    return json_string_value(json_array_get(names, 0));
}

const tlkit_model_info *tl_info_of_checkpoint(tl_ctx *ctx, const tl_checkpoint *checkpoint)
{
    const tlkit_domain **domains = TL_NEW(ctx, const tlkit_domain *, checkpoint->n_graphs);
    for (size_t g = 0; g < checkpoint->n_graphs; g++) {
        const tl_graph *graph = &checkpoint->graphs[g];
        domains[g] = domain_info(ctx, domain_name(ctx, checkpoint, graph), tl_points_of_graph(ctx, graph),
                                 graph->n_regional);
    }
    return model_info(ctx, checkpoint, &checkpoint->config->variables, domains, checkpoint->n_graphs);
}

const tlkit_model_info *tl_info_of_job(tl_ctx *ctx, const tl_job *job)
{
    const tl_domain *own = job->domains;
    const tlkit_domain **domains = TL_NEW(ctx, const tlkit_domain *, 1);
    domains[0] = domain_info(ctx, own->recipe->name, own->layout.grid, own->layout.graph->n_regional);
    return model_info(ctx, job->base, tl_forecast_metadata(ctx, &own->source), domains, 1);
}
