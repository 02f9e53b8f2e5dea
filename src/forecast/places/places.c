#include "forecast/places/places.h"

#include "forecast/terrain.h"

/* By default, the outputs and what stations report in their place. */
static const char *usual_names(tl_ctx *ctx, const tl_modelled *model)
{
    const char *names = "";
    for (int v = 0; v < model->variables->count; v++)
        if (model->has[v] ||
            (tl_modelled_gives(model, v) && tl_among(model->variables->names[v], "10si 10wdir 2r")))
            names = tl_format(ctx, "%s,%s", names, model->variables->names[v]);
    return names;
}

/* Sets the form's variables, and returns [variable of the model]: whether it is among them. */
static const bool *choose_variables(tl_ctx *ctx, tl_place_forecast *f, const char *typed)
{
    const tl_station_variables *all = f->model.variables;
    tl_variables *chosen = TL_NEW(ctx, tl_variables, 1);
    chosen->items = TL_NEW(ctx, tl_variable, (size_t)all->count);
    int *indices = TL_NEW(ctx, int, (size_t)all->count);
    bool *is_chosen = TL_NEW(ctx, bool, (size_t)all->count);

    tl_words names =
        tl_split(ctx, typed && !tl_equal(typed, "all") ? typed : usual_names(ctx, &f->model), ", ");
    for (size_t n = 0; n < names.count; n++) {
        int v = tl_station_variables_find(all, names.items[n]);
        if (v < 0 || !tl_modelled_gives(&f->model, v)) {
            tl_fail_usage(ctx, "--variables names %.100s, which the model does not give; it gives %.500s",
                          names.items[n], usual_names(ctx, &f->model) + 1);
        } else if (!is_chosen[v]) {
            is_chosen[v] = true;
            indices[chosen->count] = v;
            chosen->items[chosen->count] = all->items[v];
            chosen->items[chosen->count++].name = all->names[v];
        }
    }
    if (chosen->count == 0)
        tl_fail_usage(ctx, "--variables names none");
    chosen->n_outputs = chosen->count;
    f->table.form.variables = chosen;
    f->table.chosen = indices;
    return is_chosen;
}

/* Leaves out the sites that the model does not cover. */
static void place_model(tl_ctx *ctx, tl_place_forecast *f, tl_sampler_method method)
{
    const tl_sites *all = f->table.observed.reports->sites;
    const tl_cutout *grid = f->table.form.source->grid;
    tl_terrain terrain = tl_terrain_of_grid(ctx, grid);
    tl_sampler sampler = tl_sampler_new(ctx, method, all, grid, terrain.metres, terrain.land);

    tl_sites *covered = TL_NEW(ctx, tl_sites, 1);
    covered->items = TL_NEW(ctx, tl_station_site, all->count);
    int32_t *indices = TL_NEW(ctx, int32_t, all->count);
    for (size_t s = 0; s < all->count; s++) {
        if (sampler.cells[s].count == 0)
            continue;
        indices[covered->count] = (int32_t)s;
        sampler.cells[covered->count] = sampler.cells[s];
        sampler.ground[covered->count] = sampler.ground[s];
        covered->items[covered->count++] = all->items[s];
    }
    tl_check(ctx, covered->count > 0,
             "none of the %zu places lies within the model's area; are latitude and longitude swapped?",
             all->count);
    if (tl_ok(ctx) && covered->count < all->count)
        tl_note(ctx, "warning     %zu of %zu places are left out, since they lie outside the model's area",
                all->count - covered->count, all->count);

    f->table.form.sites = sampler.sites = covered;
    f->table.ground = sampler.ground;
    f->table.reported_site = indices;
    f->model.sampler = sampler;
}

/* Directions have no plain mean, spread or quantiles. */
static tl_quantities summarised_quantities(tl_ctx *ctx, const tl_variables *variables, const char *thresholds)
{
    tl_quantities all = tl_quantities_new(ctx, variables, NULL, thresholds);
    int kept = 0;
    for (int q = 0; q < all.count; q++)
        if (!tl_equal(all.items[q].name, "10wdir"))
            all.items[kept++] = all.items[q];
    all.count = kept;
    return all;
}

static void make_room(tl_ctx *ctx, tl_place_forecast *f)
{
    const tl_forecast_form *form = &f->table.form;
    size_t count = (size_t)f->model.variables->count, sites = form->sites->count;
    bool *is_needed = TL_NEW(ctx, bool, count);
    for (int v = 0; v < form->variables->count; v++)
        tl_modelled_mark_outputs(&f->model, f->table.chosen[v], is_needed);
    f->is_needed = is_needed;
    f->field = TL_NEW(ctx, float, form->source->grid->count);
    f->outputs = TL_NEW(ctx, float *, count);
    for (size_t v = 0; v < count; v++)
        f->outputs[v] = is_needed[v] ? TL_NEW(ctx, float, sites) : NULL;

    double values =
        (double)form->steps * tl_place_table_members(&f->table) * form->variables->count * (double)sites;
    if (tl_require(ctx, values <= 0x1p30,
                   "one start's values at the places would take over 4 GiB; give fewer --variables, "
                   "--members or --steps"))
        f->table.values = TL_NEW(ctx, float, (size_t)values);
}

tl_place_forecast *tl_place_forecast_new(tl_ctx *ctx, tl_forecast_form form, tl_place_request request)
{
    tl_sampler_method method = tl_sampler_method_of(ctx, request.options);
    tl_station_variables *all = TL_NEW(ctx, tl_station_variables, 1);
    *all = tl_station_variables_new(ctx, tl_output(form.variables, 0), form.variables->n_outputs);
    bool *has = memset(TL_NEW(ctx, bool, (size_t)all->count), true, (size_t)form.variables->n_outputs);

    tl_place_forecast *f = TL_NEW(ctx, tl_place_forecast, 1);
    f->table.form = form;
    f->model = tl_modelled_new(ctx, all, has, (tl_sampler){0});
    const bool *is_chosen = choose_variables(ctx, f, request.variables);
    if (!tl_ok(ctx))
        return NULL;
    f->table.form.quantities = summarised_quantities(ctx, f->table.form.variables, request.thresholds);

    const bool *wanted = request.with_reports ? is_chosen : TL_NEW(ctx, bool, (size_t)all->count);
    f->table.observed = tl_observed_read(
        ctx, all, wanted, (tl_words){.items = (char **)&request.path, .count = 1}, request.options.columns);
    if (tl_ok(ctx))
        place_model(ctx, f, method);
    if (tl_ok(ctx))
        make_room(ctx, f);
    return tl_ok(ctx) ? f : NULL;
}

void tl_place_forecast_take(tl_ctx *ctx, const tl_outputs *outputs, void *forecast)
{
    const tl_place_forecast *f = forecast;
    for (int o = 0; tl_ok(ctx) && o < outputs->source->variables->n_outputs; o++) {
        if (!f->is_needed[o])
            continue;
        tl_outputs_fields(ctx, outputs, o, 1, f->field);
        tl_sampler_interpolate(&f->model.sampler, f->field, f->outputs[o]);
    }
    for (int v = 0; v < f->table.form.variables->count; v++)
        tl_modelled_values(ctx, &f->model, f->table.chosen[v], (const float *const *)f->outputs,
                           tl_place_table_values(&f->table, outputs->lead, outputs->member, v));
}
