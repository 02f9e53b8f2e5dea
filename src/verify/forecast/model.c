#include "verify/forecast/model.h"

#include "forecast/metadata.h"
#include "forecast/outputs.h"
#include "geo/spline.h"

tl_verified_model tl_verified_model_of_job(tl_ctx *ctx, const char *name, tl_job *job)
{
    const tl_source *source = &job->domains->source;
    return (tl_verified_model){
        .name = name, .job = job, .grid = source->grid, .variables = tl_forecast_metadata(ctx, source)};
}

/* The model's output that is the wanted variable, or -1. In files, a height stands in for a geopotential. */
static int find_output(tl_ctx *ctx, const tl_verified_model *model, const tl_variable *wanted)
{
    int output = tl_same_output(model->variables, wanted);
    if (!model->stored)
        return output;

    for (int p = 0; output < 0 && p < TL_PARTS; p++) {
        const tl_dataset *dataset = model->grid->parts[p].dataset;
        int field = dataset ? tl_variable_map_find_field(dataset, wanted) : -1;
        if (field >= 0)
            output = tl_variables_find(model->variables, dataset->fields[field].name);
    }
    const char *height = tl_after(wanted->name, "gh_");
    if (output < 0 && height)
        output = tl_variables_find(model->variables, tl_format(ctx, "z_%s", height));
    if (output < 0)
        return -1;

    /* One name may stand for a model level or a pressure level, and for a mean or a sum. */
    tl_meaning own = model->variables->items[output].meaning, other = wanted->meaning;
    bool both_have_levels = own.level_type && tl_among(own.level_type, "pl ml") && other.level_type &&
                            tl_among(other.level_type, "pl ml");
    if (both_have_levels && !tl_equal(own.level_type, other.level_type))
        return -1;
    bool both_have_processes = own.period > 0 && own.process != TL_OTHER_PROCESS && other.period > 0 &&
                               other.process != TL_OTHER_PROCESS;
    return both_have_processes && own.process != other.process ? -1 : output;
}

static tl_model_outputs find_components(tl_ctx *ctx, const tl_verified_model *model, const tl_variable *u,
                                        const tl_variable *v)
{
    tl_model_outputs found = {.outputs = {find_output(ctx, model, u), find_output(ctx, model, v)}};
    found.count = found.outputs[0] >= 0 && found.outputs[1] >= 0 ? 2 : 0;
    return found;
}

tl_model_outputs tl_verified_model_find(tl_ctx *ctx, const tl_verified_model *model,
                                        const tl_quantity *quantity)
{
    const tl_variable *whole = quantity->parts[0], speed = {.name = quantity->name};
    if (quantity->parts[1]) {
        tl_model_outputs components = find_components(ctx, model, quantity->parts[0], quantity->parts[1]);
        if (components.count > 0)
            return components;
        whole = &speed;
    }

    int output = find_output(ctx, model, whole);
    if (output >= 0)
        return (tl_model_outputs){.count = 1, .outputs = {output}};
    if (!tl_among(quantity->name, "10si 100si"))
        return (tl_model_outputs){0};

    int digits = (int)strspn(quantity->name, "01");
    return find_components(ctx, model,
                           &(tl_variable){.name = tl_format(ctx, "%.*su", digits, quantity->name)},
                           &(tl_variable){.name = tl_format(ctx, "%.*sv", digits, quantity->name)});
}

/* The standard deviation of the model's variable over that of the wanted one, for the same period. */
static double spread_ratio(const tl_variable *own, tl_conversion to, const tl_variable *wanted)
{
    bool are_sums = own->meaning.process == TL_SUM && own->meaning.period > 0 && wanted->meaning.period > 0;
    double terms = are_sums ? (double)wanted->meaning.period / (double)own->meaning.period : 1;
    return own->stdev * fabs(to.scale) * terms / wanted->stdev;
}

static bool means_agree(const tl_variable *own, tl_conversion to, const tl_variable *wanted)
{
    return fabs(own->mean * to.scale + to.offset - wanted->mean) <
           10 * fmax(own->stdev * fabs(to.scale), wanted->stdev);
}

static void check_checkpoint_units(tl_ctx *ctx, const tl_variable *own, const tl_variable *wanted)
{
    double ratio = spread_ratio(own, TL_SAME_UNITS, wanted);
    tl_check(ctx,
             !(own->stdev > 0 && wanted->stdev > 0) ||
                 (fmax(ratio, 1 / ratio) < 50 && means_agree(own, TL_SAME_UNITS, wanted)),
             "the checkpoints have %s in different units, to judge by their statistics; leave it out of "
             "--variables",
             own->name);
}

/* A few fields of a region may vary far less than the globe does over years, as rain in a dry week does, but
 * not far more. Where no units are stated, less has to be doubted too. */
static void check_stored_units(tl_ctx *ctx, const tl_verified_model *model, const tl_variable *own,
                               tl_conversion to, const tl_variable *wanted)
{
    const double widest = 100;
    if (!(own->stdev > 0 && wanted->stdev > 0))
        return;
    double ratio = spread_ratio(own, to, wanted);
    bool fits = ratio < widest && (*own->meaning.units || ratio > 1 / widest) && means_agree(own, to, wanted);
    tl_check(ctx, fits,
             "--forecasts %s has %s with mean %g and deviation %g, where %g and %g are expected; state its "
             "right units in the files, or leave it out of --variables",
             model->name, own->name, own->mean * to.scale + to.offset, own->stdev * fabs(to.scale),
             wanted->mean, wanted->stdev);
}

tl_conversion tl_verified_model_conversion(tl_ctx *ctx, const tl_verified_model *model, int output,
                                           const tl_quantity *quantity)
{
    const tl_variable *own = tl_output(model->variables, output), *wanted = quantity->parts[0];
    tl_conversion to = TL_SAME_UNITS;
    if (model->job) {
        check_checkpoint_units(ctx, own, wanted);
        return to;
    }

    tl_stored_measure(ctx, model->stored, output);
    const char *units = own->meaning.units;
    if (*units && *quantity->units && !tl_equal(units, quantity->units))
        tl_check(ctx, tl_units_convert(ctx, units, quantity->units, wanted->name, &to),
                 "--forecasts %s has %s in %s, which cannot be converted to %s; leave it out of --variables",
                 model->name, own->name, units, quantity->units);
    check_stored_units(ctx, model, own, to, wanted);
    return to;
}

bool tl_verified_model_sums_to(const tl_verified_model *model, int output, int64_t period, int64_t spacing)
{
    tl_meaning own = tl_output(model->variables, output)->meaning;
    int64_t step = model->job->domains->source.timestep;
    if (period == 0 || own.period == 0 || own.period == period)
        return true;
    return own.period == step && period % step == 0 && period <= spacing && own.process != TL_OTHER_PROCESS;
}

tl_vec *tl_places_of_grid(tl_ctx *ctx, const tl_cutout *grid)
{
    tl_vec *places = TL_NEW(ctx, tl_vec, grid->count);
    size_t count = 0;
    for (const tl_part *part = grid->parts; part < grid->parts + TL_PARTS; part++)
        for (size_t i = 0; i < part->count; i++)
            places[count++] = part->places[i];
    return places;
}

static float *at_same_places(tl_ctx *ctx, const tl_spline *spline, const float *field, size_t count)
{
    if (!field)
        return NULL;
    float *values = TL_NEW(ctx, float, count);
    tl_spline_apply(ctx, spline, field, values);
    return values;
}

tl_terrain tl_verified_model_terrain(tl_ctx *ctx, const tl_verified_model *model, const tl_cutout *analysed)
{
    if (model->job)
        return tl_terrain_of_grid(ctx, model->grid);
    tl_terrain terrain = tl_stored_terrain(ctx, model->stored);
    size_t count = model->grid->count;
    if ((terrain.metres && terrain.land) || !analysed || count > analysed->count)
        return terrain;

    const tl_spline *spline = tl_spline_new(ctx, tl_places_of_grid(ctx, analysed), analysed->count,
                                            tl_places_of_grid(ctx, model->grid), count);
    if (tl_spline_interpolates(spline))
        return terrain;
    tl_terrain theirs = tl_terrain_of_grid(ctx, analysed);
    if (!terrain.metres)
        terrain.metres = at_same_places(ctx, spline, theirs.metres, count);
    if (!terrain.land)
        terrain.land = at_same_places(ctx, spline, theirs.land, count);
    return terrain;
}
